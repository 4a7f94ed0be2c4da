"""The rows that a statistic covers, and its means over them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from daskholdout._core import formulas
from daskholdout._core.scale import UNIT, Range
from daskholdout._mechanisms.statistics import Statistic, Tree, compile_tree, joined
from daskholdout._metrics.profile import Profile, each, together
from daskholdout._query.expr import Expr, as_node, lit, when
from daskholdout._query.measures import HUGE, Grouping, Mean, group_conditions
from daskholdout._query.nodes import Node, call, chain, literal
from daskholdout._query.query import Options, Spec
from daskholdout._query.typecheck import NUMBERS
from daskholdout.errors import QueryError

_CAP_MOVED = (
    "the holdout has rows beyond that cap, and the interval was widened to cover them: "
    "set cap=, or fit no model on validation"
)
_WEIGHTS_MOVED = (
    "the holdout has heavier weights, and the interval was widened to cover them: clip sample_weight"
)
_UNEVEN_WEIGHTS = 0.01  # the mean weight, as a share of the heaviest

Grouped = dict[tuple[Any, ...], Statistic]  # one for each group, under the parts of its name


class Weighted(NamedTuple):
    """What a weighted mean was made from, so that a comparison can pair it."""

    mean: Mean
    weight: Node


class Composite(NamedTuple):
    """What a statistic was made from: parts that a comparison can pair, and a small rest that it cannot."""

    mains: Sequence[Statistic]
    rest: Tree
    is_rough: bool = False  # whether the rest can be so large that the unpaired form is the narrower


@dataclass(slots=True)
class Rows:
    profile: Profile
    options: Options
    where: Node | None = None
    weight: Node | None = None
    own_where: Node | None = None  # the query's, without a group's conditions
    is_decided_on: bool = False
    shared: Mean | None = None  # in a comparison, both metrics are clipped to this mean's range

    def within(self, condition: Expr) -> "Rows":
        # `replace` would take five times as long.
        where = _and(self.where, as_node(condition))
        return Rows(
            self.profile, self.options, where, self.weight, self.own_where, self.is_decided_on, self.shared
        )

    def scoped(self, metric: Spec) -> "Rows":
        """With a metric's own `where=` and `sample_weight=`."""
        given = metric.arguments
        if "where" not in given and "sample_weight" not in given:
            return self
        where, own_where = self.where, self.own_where
        if weight := given.get("sample_weight"):
            self.profile.types.expect(weight, NUMBERS, "sample_weight=")
        if own := given.get("where"):
            require_condition(own, self.profile)
            where, own_where = (_and(where, own), _and(own_where, own)) if where else (own, own)
        return Rows(self.profile, self.options, where, weight, own_where, self.is_decided_on, self.shared)

    def weights(self) -> tuple[Expr, float]:
        """Each row's weight, and the most that it can be."""
        if self.weight is None:
            return lit(1.0), 1.0
        lightest, heaviest = self.profile.extent(self.weight)
        if lightest < 0:
            raise QueryError(
                "sample_weight is negative on some rows of train or validation. Weights must be at least 0."
            )
        if heaviest == 0:
            raise QueryError(
                "sample_weight is 0 on every row of train and validation. Give some rows a positive weight."
            )
        return Expr(self.weight).cast(float).clip(-HUGE, max(heaviest, HUGE)), heaviest

    def on_weights(self) -> str | None:
        if not self.weight:
            return None
        is_uneven = 0 < self.typical_weight() < _UNEVEN_WEIGHTS
        advice = "; a few heavy weights widen the interval: clip sample_weight" * is_uneven
        return f"weights are capped at {self.weights()[1]:.4g}{advice}"

    def typical_weight(self) -> float:
        """The mean weight, as a share of the heaviest."""
        if self.weight is None:
            return 1.0
        weight, heaviest = self.weights()
        return ratio([*self.profile.guesses([Mean(as_node(weight), None, Range(0.0, heaviest))]), heaviest])

    def measure(
        self, value: Expr, low: float, high: float, is_open: bool = False, least_part: float = 1.0
    ) -> Mean:
        """The mean of a value that a recipe has derived, for use in a ratio with others over the same rows.

        The value must lie between the ends, unless the measure is open or a weight takes it beyond them.
        Those ends are seldom reached, and an interval's width follows the range. So the range shrinks to
        what train and validation have, but to no less than `least_part` of each end.
        """
        if not high - low < math.inf:
            raise QueryError(
                "The values are too large for a float to hold their squares or products. Rescale them."
            )
        node, profile = as_node(value), self.profile
        if profile.has_units:
            observed, size = together(lambda: profile.observed(node, self.where), self._rows_of_a_unit)
            least, most = profile.with_room(*observed)
            size *= min(least_part, self.typical_weight())
            low, high = min(least, low * size), max(most, high * size)
        elif least_part < 1:
            least, most = profile.with_room(*profile.observed(node, self.where))
            low, high = max(low, min(least, low * least_part)), min(high, max(most, high * least_part))
        span = Range(low + 0.0, high + 0.0 if high > low else low + max(1, abs(low)))
        is_open = is_open or bool(self.weight) or least_part < 1 or profile.has_units
        return Mean(node, self.where, span, is_open, profile.has_units)

    def _rows_of_a_unit(self) -> float:
        every_row = Mean(literal(True), self.where, UNIT)
        [rows], [units] = together(
            lambda: self.profile.sums([every_row]), lambda: self.profile.units_in([every_row])
        )
        return rows.size / units if units else 1.0

    def mean(self, value: Node, span: Range = UNIT, is_open: bool = False) -> Statistic:
        mean = Mean(value, self.where, span, is_open)
        if self.weight is None:
            return Statistic(mean, span, self.options)
        origin = Weighted(mean, self.weight)
        tree = self.profile.once(origin, lambda: self._weighted(mean))
        return Statistic(tree, span, self.options, None, self.on_weights(), origin, if_moved=_WEIGHTS_MOVED)

    def _weighted(self, mean: Mean) -> Tree:
        (weight, heaviest), (low, high) = self.weights(), mean.range
        share = (mean.number - low) / (high - low)
        reached, missed, total = each(
            lambda value: self.measure(value, 0, heaviest),
            [weight * share, weight * (1 - share), both_known(weight, share)],
        )
        # Write E[w x] / E[w] as g + E[w (x - g)] / E[w], where g is the guess. That numerator is near 0,
        # so an error in E[w] hardly counts.
        guesses, typical = together(lambda: self.profile.guesses([reached, total]), self.typical_weight)
        guess = max(0.0, ratio(guesses))
        rest = self.measure(
            weight * (share - guess), -guess * heaviest, (1 - guess) * heaviest, True, typical
        )
        centred = "add", guess, ("mul", rest, ("inverse", ("minor", total)))
        return "add", low, ("mul", high - low, ("either", centred, ("share", reached, missed)))

    def on_range(self, name: str, limit: str, is_open: bool) -> str:
        if is_open and self.profile.has_units:
            return f"a unit's total {name} counts only as far as those of train and validation reach"
        return f"each row's {name} {limit}"

    def loss(
        self,
        loss: Expr,
        name: str,
        cap: float | None,
        most: float = math.inf,
        largest: Callable[[], float] | None = None,
    ) -> Statistic:
        """The mean of a loss from 0 to `most`, clipped at the user's cap.

        Without one the cap comes from the analyst's splits, and the interval widens to cover whatever it
        clips. `largest` finds the largest loss on those splits, if the recipe has a better way.
        """
        is_open = cap is None
        if self.shared:
            cap, is_open = self.shared.range.high, self.shared.is_open
        elif cap is None:
            seen = largest() if largest else self.profile.extent(as_node(loss), is_bounded=most < math.inf)[1]
            cap = min(most, self.profile.with_room(0, seen or 1.0).high)
        if cap == math.inf:
            raise QueryError(
                "The cap is too large for a float to hold. Set a lower cap=, or rescale the values."
            )
        statistic = self.mean(as_node(loss), Range(0.0, cap), is_open)
        statistic.note = joined(self.on_range(name, f"is capped at {cap:.4g}", is_open), statistic.note)
        if is_open:
            statistic.outer = (0.0, math.inf)
            statistic.if_moved = either(_CAP_MOVED, statistic.if_moved)
        return statistic

    def unseen(self, condition: Expr) -> Tree:
        """A count of the holdout's rows that meet a condition which none of the analyst's rows meet.

        Its interval runs from 0 to that count.
        """
        return "unseen", Mean(literal(False), self.within(condition).where, UNIT)

    def has_any(self, condition: Expr) -> bool:
        """Whether any of the analyst's own rows in the query's slice meets the condition."""

        def is_met(condition: Expr) -> bool:
            return self.profile.extent(as_node(condition.fill_null(False).cast(float)))[1] > 0

        # Many slices of one value share the first scan, which nearly always finds no such row.
        return is_met(condition) and (self.own_where is None or is_met(condition & Expr(self.own_where)))

    def guess(self, statistic: Statistic) -> float:
        """The statistic's value on the guessing split, or NaN."""
        formula, measures, *_ = compile_tree(statistic.whole)
        with np.errstate(all="ignore"):
            return float(formulas.value(formula, list(np.array(self.profile.guesses(measures)))).item())


def require_condition(where: Node, profile: Profile) -> None:
    profile.types.expect(where, ["boolean"], "where=", "Give it a comparison, such as dh.col('age') > 30.")


def _and(where: Node | None, condition: Node) -> Node:
    return condition if where is None else chain("and", where, condition)


def either(*causes: str | None) -> str:
    return ", or else ".join(filter(None, causes))


def composite(mains: Sequence[Statistic], rest: Tree, span: Range) -> Statistic:
    tree, note = ("add", *[main.whole for main in mains], rest), joined(*(main.note for main in mains))
    if_moved = joined(*(main.if_moved for main in mains))
    return Statistic(tree, span, mains[0].options, None, note, Composite(mains, rest), if_moved=if_moved)


def quotient(guess: float, main: Statistic, rest: Tree, divisor: Tree, span: Range) -> Statistic:
    """guess + (main + rest) / divisor, where `main` is near 0, `rest` far smaller, and `divisor` near 1."""
    scale = "inverse", ("minor", divisor)
    tree = "add", guess, ("mul", ("add", main.tree, rest), scale)
    unpaired = "add", guess, ("mul", rest, scale), ("mul", ("minor", main.tree), ("add", scale, -1.0))
    origin = Composite([main], unpaired)
    return Statistic(tree, span, main.options, None, main.note, origin, if_moved=main.if_moved)


def ratio(pair: Sequence[float], most: float = 1.0) -> float:
    """`pair[0] / pair[1]`, capped at `most`, or 0 if the divisor is not positive or is NaN.

    The ratio only centres or scales a formula, so a poor one widens an interval but leaves it valid.
    """
    return min(most, pair[0] / pair[1]) if pair[1] > 0 else 0.0


def is_in_no_group(keys: Sequence[Node], groups: Sequence[tuple[Any, ...]]) -> Expr:
    if len(keys) > 1:
        conditions = [call("and", *group) for group in group_conditions(Grouping.of(keys, groups))]
        return ~Expr(call("or", *conditions, literal(False))).fill_null(False)
    seen = [value for (value,) in groups]
    return ~Expr(keys[0]).is_in([value for value in seen if value is not None]).fill_null(None in seen)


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
