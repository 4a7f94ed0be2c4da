"""The rows that a statistic covers, and its means over them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

from daskholdout._core.scale import UNIT, Range
from daskholdout._mechanisms.statistics import Statistic, joined
from daskholdout._query.expr import Expr, lit, when
from daskholdout._query.measures import Mean
from daskholdout._query.nodes import Node, call, chain, conjuncts
from daskholdout._query.query import Options
from daskholdout._study.facts import Facts
from daskholdout.errors import QueryError

Group = tuple[Node, ...]  # the conditions that its rows meet
Grouped = dict[tuple[Any, ...], Statistic]  # one for each group, under the parts of its name


class Weighted(NamedTuple):
    """The origin of a weighted mean."""

    mean: Mean
    weight: Node


@dataclass(slots=True)
class Rows:
    facts: Facts
    options: Options
    where: Node | None = None
    weight: Node | None = None
    least_cap: float = 0.0  # for a loss with no cap of its own: that of the other side of its comparison

    def within(self, condition: Expr) -> "Rows":
        node = condition._node
        return replace(self, where=node if self.where is None else chain("and", self.where, node))

    def weights(self) -> tuple[Expr, float]:
        """Each row's weight, and the most that it can be."""
        if self.weight is None:
            return lit(1.0), 1.0
        lightest, heaviest = self.facts.extent(self.weight)
        if lightest < 0:
            raise QueryError("sample_weight is negative on some rows of train. Weights must be at least 0.")
        if heaviest == 0:
            raise QueryError("sample_weight is 0 on every row of train. Give some rows a positive weight.")
        return Expr(self.weight).cast(float).clip(0.0, heaviest), heaviest

    def measure(self, value: Expr, low: float, high: float) -> Mean:
        """Of a value that the study has derived, and that lies between the ends by construction."""
        if not high - low < math.inf:
            raise QueryError(
                "The values are too large for a float to hold their squares or products. Rescale them."
            )
        return Mean(
            value._node, self.where, Range(low + 0.0, high + 0.0 if high > low else low + max(1, abs(low)))
        )

    def mean(self, value: Node, span: Range = UNIT) -> Statistic:
        if self.weight is None:
            return Statistic(Mean(value, self.where, span), span, self.options)
        (weight, heaviest), width = self.weights(), span.high - span.low
        share = (Expr(value).clip(*span) - span.low) / width
        reached, missed = (self.measure(weight * side, 0, heaviest) for side in (share, 1 - share))
        tree: Any = "share", reached, missed
        if not self.facts.by_lectures_rule:
            # About the guess the numerator's mean is near 0, so the denominator's error hardly counts.
            total = self.measure(both_known(weight, share), 0, heaviest)
            guess = ratio(self.facts.guesses([reached, total]))
            rest = self.measure(weight * (share - guess), -guess * heaviest, (1 - guess) * heaviest)
            tree = "add", guess, ("mul", rest, ("inverse", ("minor", total)))
        note, origin = (
            f"weights are capped at {heaviest:.4g}",
            Weighted(Mean(value, self.where, span), self.weight),
        )
        return Statistic(("add", span.low, ("mul", width, tree)), span, self.options, None, note, origin)


def ratio(pair: Sequence[float], most: float = 1.0) -> float:
    """A guess. Any would be valid, so where there is none it is 0."""
    return min(most, pair[0] / pair[1]) if pair[1] > 0 else 0.0


def with_cap(loss: Statistic, name: str) -> Statistic:
    loss.note = joined(f"each row's {name} is capped at {loss.span[1]:.4g}", loss.note)
    return loss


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


def moved(first: Statistic, groups: Sequence[Group]) -> Iterator[Statistic]:
    """The first group's statistic, which is a single mean, for each of the groups."""
    value, where, span = first.tree
    conditions = conjuncts(where)
    start = next(at for at, each in enumerate(conditions) if each is groups[0][0])
    before, after = conditions[:start], conditions[start + len(groups[0]) :]
    for group in groups:
        where = call("and", *before, *group, *after) if len(conditions) > 1 else group[0]
        yield Statistic(Mean(value, where, span), span, first.options, first.link, first.note)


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
