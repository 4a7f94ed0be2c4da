"""Queries about other queries: comparisons, gates, gaps, the leaderboard and SQL's select list."""

import reprlib
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

from daskholdout import _arguments as arguments
from daskholdout._query.nodes import Node
from daskholdout._query.query import Query, Spec, make, named, spec_of
from daskholdout._query.registry import Direction, metrics, named_in_json
from daskholdout.errors import QueryError

DECISIONS = ("compare", "gap", "gate", "ladder")


class Traits(NamedTuple):
    """The fields of an answer that follow from its query alone."""

    kind: str
    limit: float | None
    direction: str | None

    @property
    def has_limit(self) -> bool:
        """Whether the interval is held against a number: a gate's limit, or a comparison's zero."""
        return self.kind in ("compare", "gate")

    @classmethod
    def of(cls, kind: str, given: Mapping[str, Any]) -> "Traits":
        """`given` is the query's arguments, or its JSON data."""
        if kind == "gate":
            side = "at_least" if "at_least" in given else "at_most"
            return cls(kind, float(given[side]), "higher" if side == "at_least" else "lower")
        if kind not in ("compare", "ladder"):
            return of_metric(kind)
        inner = given["a" if kind == "compare" else "metric"]
        direction = of_metric(inner.kind if isinstance(inner, Spec) else inner["query"]).direction
        return cls(kind, None, direction or given.get("better") or ("higher" if kind == "ladder" else None))


@cache
def of_metric(kind: str) -> Traits:
    return Traits(kind, None, metrics()[kind].better if kind in metrics() else None)


def _metric(user: str, metric: object, takes: tuple[str, ...] = (), takes_curves: bool = False) -> Spec:
    """Check an argument of the decision `user`. `takes` names the decisions that it also accepts."""
    if not isinstance(metric, Query):
        raise QueryError(
            f"{user} takes queries, such as dh.accuracy(label, prediction), not {reprlib.repr(metric)}."
        )
    spec = spec_of(metric)
    record = metrics().get(spec.kind)
    if (record.is_table or (record.axes and not takes_curves)) if record else spec.kind not in takes:
        raise QueryError(f"{user} cannot take a {spec.kind}. Give it a single metric.")
    if spec.kind == "compare":
        _metric(user, Query(spec.arguments["a"]), takes_curves=takes_curves)
    return spec


def _direction(metric: Spec, better: object) -> object:
    """Check `better`, and return the value to store: None if the metric has a direction of its own."""
    if better is not None:
        arguments.choice("better", better, ("higher", "lower"), QueryError)
    known = of_metric(metric.kind).direction
    if known and better not in (None, known):
        raise QueryError(f"A {known} {metric.kind} is better, but better={better!r} says otherwise. Drop it.")
    return None if known else better


def grouping(query: Spec) -> tuple[Node, ...]:
    """The keys by which the query's answer is split."""
    if query.kind in ("compare", "gate"):
        return grouping(next(iter(query.arguments.values())))
    return tuple(query.arguments.get("by", ()))


def levels(metric: Spec) -> dict[str, float]:
    """The options that change what a model's metric measures, such as a pinball loss's alpha."""
    given = metric.arguments if "label" in metric.arguments else {}
    numbers = {name: value for name, value in given.items() if type(value) in (int, float)}
    return {name: number for name, number in numbers.items() if name not in ("cap", "pos_label")}


@named_in_json
def compare(a: Query, b: Query, *, better: Direction | None = None) -> Query:
    """The metric `a` minus the metric `b`, paired row by row.

    The answer's `decision` is "better" or "worse" when its interval excludes zero, and otherwise "undecided".
    For a mean, a rate or a quantile, say which way is `better`, or the decision is "higher" or "lower".

    Examples:
        >>> answer = study.ask(dh.compare(dh.accuracy("label", "pred"), dh.accuracy("label", "old")))
        >>> answer.decision, round(answer.value, 2)
        ('better', 0.07)
    """
    first, second = (_metric("compare", side, takes_curves=True) for side in (a, b))
    if (first.kind, grouping(first), levels(first)) != (second.kind, grouping(second), levels(second)):
        raise QueryError(f"compare needs the same metric and the same by= on both sides, not {a} and {b}.")
    return make("compare", a=first, b=second, better=_direction(first, better))


@named_in_json
def gate(metric: Query, *, at_least: float | None = None, at_most: float | None = None) -> Query:
    """Test whether a metric, a comparison or a gap is on the right side of a limit.

    The interval decides, never the estimate: the answer's `decision` is "passed", "failed" or "undecided".
    The answer is true only if it passed. With `by=`, every group must pass.

    Examples:
        >>> accuracy = dh.accuracy("label", "pred")
        >>> [study.ask(dh.gate(accuracy, at_least=limit)).decision for limit in (0.8, 0.95)]
        ['passed', 'failed']
    """
    if (at_least is None) == (at_most is None):
        raise QueryError("A gate takes exactly one of at_least= and at_most=.")
    name, limit = ("at_most", at_most) if at_least is None else ("at_least", at_least)
    spec = _metric("gate", metric, ("compare", "gap"), takes_curves=True)
    limit = arguments.finite(name, limit, QueryError) + 0.0
    if spec.kind in metrics() and metrics()[spec.kind].is_share and not 0 <= limit <= 1:
        percent = limit if 1 < limit <= 100 else 80
        raise QueryError(
            f"{spec.kind} lies between 0 and 1, and {name} is {limit:g}. "
            f"Write {percent:g}% as {percent / 100:g}."
        )
    return named(make("gate", metric=spec, **{name: limit}), spec.name)


@named_in_json
def gap(metric: Query) -> Query:
    """The largest value of a metric over its groups, minus the least.

    Examples:
        >>> unfairness = dh.gap(dh.recall("label", "pred", by="region"))
        >>> study.ask(dh.gate(unfairness, at_most=0.25)).decision
        'passed'
    """
    if not grouping(spec := _metric("gap", metric, ("compare",))):
        raise QueryError("A gap is between groups. Give the metric by=, as in dh.recall(y, p, by='sex').")
    return make("gap", metric=spec)


@named_in_json
def ladder(metric: Query, *, name: str, board: str = "default", better: Direction | None = None) -> Query:
    """Submit a metric to a leaderboard. It spends 1 of the budget only if it clearly beats the best so far.

    Args:
        metric: one unweighted mean or AUC, such as accuracy, F1 or a loss.
        name: the submission's name on the board.
        board: submissions compete only with those of the same board, metric, label, options and `where=`.
        better: for a mean or a rate, which is otherwise taken to be better when higher.

    Examples:
        >>> for name in ("pred", "old"):
        ...     print(study.ask(dh.ladder(dh.accuracy("label", name), name=name)).decision)
        improved
        not_improved
    """
    if grouping(spec := _metric("ladder", metric)):
        raise QueryError("A leaderboard ranks one number. Drop by=.")
    name, board = arguments.text("name", name, QueryError), arguments.text("board", board, QueryError)
    return named(make("ladder", metric=spec, name=name, board=board, better=_direction(spec, better)), name)


@named_in_json
def select(names: tuple[str, ...], metrics: tuple[Query, ...]) -> Query:
    """Several named metrics as one answer, as a SQL statement gives them."""
    if not isinstance(names, list | tuple) or not isinstance(metrics, list | tuple):
        raise QueryError("select takes a list of names and a list of queries.")
    names = tuple(arguments.text("A name", name, QueryError) for name in names)
    if not 0 < len(metrics) == len(names) == len(set(names)):
        raise QueryError("Each selected metric needs a name of its own. Give each another with AS.")
    return make("select", names=names, metrics=tuple(_metric("select", metric) for metric in metrics))
