"""Queries about other queries: comparisons, gates, gaps, the leaderboard and SQL's select list."""

import reprlib
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

from daskholdout import _arguments as arguments
from daskholdout._query.nodes import Node
from daskholdout._query.query import Query, make, statistic
from daskholdout.errors import QueryError

LOWER_IS_BETTER = {
    *("false_positive_rate", "log_loss", "brier_score"),
    *("mean_absolute_error", "mean_squared_error", "root_mean_squared_error"),
}
_HIGHER_IS_BETTER = {"accuracy", "balanced_accuracy", "precision", "recall", "f1", "roc_auc", "r2"}
_SHARES = (
    "rate",
    "accuracy",
    "balanced_accuracy",
    "precision",
    "recall",
    "f1",
    "false_positive_rate",
    "roc_auc",
)
_TABLES = ("histogram", "confusion_matrix", "calibration_curve", "select")
DECISIONS = ("compare", "gap", "gate", "ladder")


class Traits(NamedTuple):
    """The fields of an answer that its query fixes."""

    kind: str
    limit: float | None
    direction: str | None

    @classmethod
    def of(cls, kind: str, given: Mapping[str, Any]) -> "Traits":
        """From a query's arguments, or from its JSON data."""
        if kind == "gate":
            side = "at_least" if "at_least" in given else "at_most"
            return cls(kind, float(given[side]), "higher" if side == "at_least" else "lower")
        if kind not in ("compare", "ladder"):
            return _of_metric(kind)
        inner = given["a" if kind == "compare" else "metric"]
        direction = _of_metric(inner._kind if isinstance(inner, Query) else inner["query"]).direction
        return cls(kind, None, direction or ("higher" if kind == "ladder" else None))


@cache
def _of_metric(kind: str) -> Traits:
    return Traits(
        kind, None, "lower" if kind in LOWER_IS_BETTER else "higher" if kind in _HIGHER_IS_BETTER else None
    )


def _metric(user: str, metric: object, refused: tuple[str, ...]) -> Query:
    if not isinstance(metric, Query):
        raise QueryError(
            f"{user} takes queries, such as dh.accuracy(label, prediction), not {reprlib.repr(metric)}."
        )
    if metric._kind in refused:
        raise QueryError(f"{user} cannot take a {metric._kind}. Give it a single metric.")
    return metric


def grouping(query: Query) -> tuple[Node, ...]:
    """The keys by which the query's answer is split."""
    if query._kind in ("compare", "gate"):
        return grouping(next(iter(query._arguments.values())))
    return tuple(query._arguments.get("by", ()))


@statistic
def compare(a: Query, b: Query) -> Query:
    """The metric `a` minus the metric `b`, paired row by row.

    The answer's `decision` is "better" or "worse" (for means and quantiles "higher" or "lower") when its
    interval excludes zero, and otherwise "undecided".
    """
    a, b = (_metric("compare", each, _TABLES + DECISIONS) for each in (a, b))
    if a._kind != b._kind or grouping(a) != grouping(b):
        raise QueryError(f"compare needs the same metric and the same by= on both sides, not {a} and {b}.")
    return make("compare", a=a, b=b)


@statistic
def gate(metric: Query, *, at_least: float | None = None, at_most: float | None = None) -> Query:
    """Decide by the interval, never by the estimate: the `decision` is "passed", "failed" or "undecided"."""
    if (at_least is None) == (at_most is None):
        raise QueryError("A gate takes exactly one of at_least= and at_most=.")
    name, limit = ("at_most", at_most) if at_least is None else ("at_least", at_least)
    metric = _metric("gate", metric, (*_TABLES, "gate", "ladder"))
    limit = arguments.finite(name, limit, QueryError) + 0.0
    if metric._kind in _SHARES and not 0 <= limit <= 1:
        raise QueryError(f"{metric._kind} lies between 0 and 1, and {name} is {limit:g}. Write 80% as 0.8.")
    return replace(make("gate", metric=metric, **{name: limit}), _name=metric._name)


@statistic
def gap(metric: Query) -> Query:
    """The largest value of a metric over its groups, minus the least."""
    if not grouping(_metric("gap", metric, (*_TABLES, "gap", "gate", "ladder"))):
        raise QueryError("A gap is between groups. Give the metric by=, as in dh.recall(y, p, by='sex').")
    return make("gap", metric=metric)


@statistic
def ladder(metric: Query, *, name: str, board: str = "default") -> Query:
    """Submit a metric to a leaderboard. It spends 1 only if it clearly beats the best so far."""
    if grouping(_metric("ladder", metric, _TABLES + DECISIONS)):
        raise QueryError("A leaderboard ranks one number. Drop by=.")
    name, board = arguments.text("name", name, QueryError), arguments.text("board", board, QueryError)
    return replace(make("ladder", metric=metric, name=name, board=board), _name=name)


@statistic
def select(names: tuple[str, ...], metrics: tuple[Query, ...]) -> Query:
    """Several named metrics as one answer, as a SQL statement gives them."""
    if not isinstance(names, list | tuple) or not isinstance(metrics, list | tuple):
        raise QueryError("select takes a list of names and a list of queries.")
    names = tuple(arguments.text("A name", name, QueryError) for name in names)
    if not 0 < len(metrics) == len(names) == len(set(names)):
        raise QueryError("Each selected metric needs a name of its own. Give each another with AS.")
    return make(
        "select",
        names=names,
        metrics=tuple(_metric("select", each, _TABLES + DECISIONS) for each in metrics),
    )
