"""The rows that a statistic covers, and its means over them."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, TypeVar

from daskholdout._engine.measures import Mean
from daskholdout._mechanisms.scale import UNIT, Range
from daskholdout._query.expr import Expr, lit, when
from daskholdout._query.nodes import Node, call, chain, conjuncts
from daskholdout._query.query import Options
from daskholdout._study.checker import Checker
from daskholdout._study.facts import Facts, Pending
from daskholdout._study.terms import Formula, Single, Term, joined, ratio
from daskholdout.errors import QueryError

Item = TypeVar("Item")
Built = TypeVar("Built")
Group = tuple[Node, ...]  # the conditions that its rows meet


@dataclass(slots=True)
class Rows:
    facts: Facts
    options: Options
    where: Node | None = None
    weight: Node | None = None

    def within(self, condition: Expr) -> "Rows":
        node = condition._node
        return replace(self, where=node if self.where is None else chain("and", self.where, node))

    def mean(self, value: Node, span: Range = UNIT) -> Term:
        if self.weight is None:
            return Single(Mean(value, self.where, span), self.options)
        return Weighted(self, value, span)


class Weighted(Formula):
    """With x on [0, 1], the weighted mean is a / (a + b) for the plain means a of w x and b of w (1 - x)."""

    def __init__(self, rows: Rows, value: Node, span: Range) -> None:
        assert rows.weight is not None
        lightest, heaviest = rows.facts.extent(rows.weight)
        if lightest < 0:
            raise QueryError("sample_weight is negative on some rows of train. Weights must be at least 0.")
        if heaviest == 0:
            raise QueryError("sample_weight is 0 on every row of train. Give some rows a positive weight.")
        weight = Expr(rows.weight).clip(0.0, heaviest)
        share = (Expr(value).clip(*span) - span.low) / (span.high - span.low)
        parts = [
            Single(Mean((weight * side)._node, rows.where, Range(0.0, heaviest)), rows.options)
            for side in (share, 1 - share)
        ]
        super().__init__(lambda a, b: span.at(ratio(a, a + b)), parts, span, falling=[1])
        self.measure, self.weight = Mean(value, rows.where, span), rows.weight
        self.note = f"weights are capped at {heaviest:.4g}"

    def answerable(self, checker: Checker) -> bool:
        """Rows that all weigh nothing are as good as none."""
        return super().answerable(checker) and not math.isnan(self.evaluate(checker.unchecked()).value)


def with_cap(loss: Term, name: str) -> Term:
    loss.note = joined(f"each row's {name} is capped at {loss.range[1]:.4g}", loss.note)
    return loss


def each(build: Callable[[Item], Built], items: Iterable[Item]) -> list[Built]:
    """Build them all, and note every missing fact before giving up."""
    built, pending = [], False
    for item in items:
        try:
            built.append(build(item))
        except Pending:
            pending = True
    if pending:
        raise Pending
    return built


def is_value(key: Node, value: Any) -> Expr:
    """A condition that is never null for a null `value`, and otherwise null where the key is."""
    return Expr(key).is_null() if value is None else Expr(key) == value


@lru_cache(maxsize=4)
def _conditions(keys: tuple[Node, ...], groups: tuple[tuple[Any, ...], ...], _spelling: str) -> list[Group]:
    return [
        tuple(is_value(key, value)._node for key, value in zip(keys, group, strict=True)) for group in groups
    ]


def group_conditions(keys: tuple[Node, ...], groups: tuple[tuple[Any, ...], ...]) -> list[Group]:
    """A batch's queries often share their groups. The spelling tells 1, 1.0 and True apart."""
    return _conditions(keys, groups, repr(groups[0]))


def moved(first: Single, groups: Sequence[Group]) -> Iterator[Single]:
    """The first group's mean, on each group's rows."""
    assert isinstance(first.measure, Mean)
    value, where, span = first.measure
    conditions = conjuncts(where)
    start = next(at for at, each in enumerate(conditions) if each is groups[0][0])
    before, after = conditions[:start], conditions[start + len(groups[0]) :]
    for group in groups:
        where = call("and", *before, *group, *after) if len(conditions) > 1 else group[0]
        term = Single(Mean(value, where, span), first.options, first.through)
        term.note = first.note
        yield term


def group_name(key: Node, value: Any) -> Any:
    if key.op != "bin" or value is None:
        return value
    edges = [-math.inf, *sorted(edge.value for edge in key.args[1:]), math.inf]
    low, high = (f"{edge:.15g}" for edge in edges[value : value + 2])
    return f"< {high}" if low == "-inf" else f">= {low}" if high == "inf" else f"[{low}, {high})"


def both_known(value: Expr, *needed: Expr) -> Expr:
    """The value, or null wherever one of the needed expressions is."""
    known = lit(True)
    for expr in needed:
        known &= expr.is_not_null()
    return when(known).then(value)
