"""Means, their ratios, quantiles and histograms."""

import math
import reprlib
from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np

from daskholdout import _arguments as arguments
from daskholdout._arrays import Floats
from daskholdout._core.scale import UNIT, Range
from daskholdout._mechanisms.statistics import Statistic, Tree, joined
from daskholdout._metrics.averages import Average
from daskholdout._metrics.operands import By, Operand, group_key, scope
from daskholdout._metrics.profile import each
from daskholdout._metrics.rows import Grouped, Rows, either, group_name, is_in_no_group, quotient
from daskholdout._metrics.sums import weighted_sum
from daskholdout._query.bins import bins as in_bins
from daskholdout._query.dtypes import BOOLEAN
from daskholdout._query.expr import Expr, as_node
from daskholdout._query.measures import Mean, is_value
from daskholdout._query.nodes import Node
from daskholdout._query.query import DEFAULT, Query, Spec, make, operand, spec_of
from daskholdout._query.registry import metric
from daskholdout._query.typecheck import NUMBERS
from daskholdout.errors import QueryError

__all__ = ["histogram", "mean", "quantile", "rate", "ratio"]

# In standard errors of the guessing split. The few are for when each point takes a check of its own.
_FEW_STEPS = (0, 11, 14, 19, 28, 45, 90, math.inf)
_STEPS = (*np.arange(0, 10, 0.8).tolist(), 11, 13, 15, 18, 22, 28, 45, 90, math.inf)
_RANGE_MOVED = (
    "the holdout has values beyond those of train and validation, and the interval was widened to cover "
    "them: set range=, or fit no model on validation"
)
_AS_NUMBER = (
    "Compare it with something to get a share, or turn it into a number, as .cast(float) does for text."
)


def _mean(rows: Rows, value: Node, range: Range | None = None) -> Statistic:
    dtype = rows.profile.types.expect(value, NUMBERS, "A mean", _AS_NUMBER)
    if range or dtype == BOOLEAN:
        return rows.mean(value, range or UNIT)
    span = rows.shared.range if rows.shared else rows.profile.range(value)
    statistic = rows.mean(value, span, is_open=True)
    if rows.is_decided_on:
        limit = f"counts within {span.low:.4g} to {span.high:.4g}"
        statistic.note = joined(rows.on_range("value", limit, True), statistic.note)
    statistic.outer, statistic.if_moved = (-math.inf, math.inf), either(_RANGE_MOVED, statistic.if_moved)
    return statistic


@metric(_mean, better=None)
def mean(
    value: Operand,
    *,
    where: Operand | None = None,
    range: tuple[float, float] | None = None,
    by: By | None = None,
    sample_weight: Operand | None = None,
) -> Query:
    """The mean of a number, or the share of rows where a condition holds.

    Rows are left out where `value` is null or `where` is not true. With `range`, numbers are clipped to it.

    Examples:
        >>> round(study.ask(dh.mean("amount", where=dh.col("region") == "north")).value)
        50
    """
    span = None if range is None else Range(*arguments.span("range", range, QueryError))
    return make("mean", value=operand(value), range=span, **scope(where, by, sample_weight))


def _rate(rows: Rows, condition: Node) -> Statistic:
    rows.profile.types.expect(condition, ["boolean"], "A rate", "Give it a comparison, or use dh.mean.")
    return rows.mean(condition)


@metric(_rate, better=None, is_share=True)
def rate(
    condition: Operand,
    *,
    where: Operand | None = None,
    by: By | None = None,
    sample_weight: Operand | None = None,
) -> Query:
    """The share of rows where the condition holds, among those where it is not null.

    Examples:
        >>> round(study.ask(dh.rate(dh.col("amount") > 60)).value, 2)
        0.18
    """
    return make("rate", condition=operand(condition), **scope(where, by, sample_weight))


def _ratio(rows: Rows, numerator: Spec, denominator: Spec) -> Statistic:
    """With a guess g of the ratio it is g + (a - g b) / b, whose numerator is taken row by row."""

    def side(mean: Spec) -> Statistic:
        given = {
            name: value for name, value in mean.arguments.items() if name not in ("where", "sample_weight")
        }
        return (_mean if mean.kind == "mean" else _rate)(rows.scoped(mean), **given)

    a, b = each(side, (numerator, denominator))
    span = Range(0.0 if min(a.bounds[0], b.bounds[0]) >= 0 else -math.inf, math.inf)
    above, below = each(rows.guess, (a, b))
    if math.isnan(above) or not abs(below) > 0:
        statistic = Statistic(
            ("mul", a.tree, ("mul", b.tree, ("inverse", ("square", b.tree)))), span, rows.options
        )
    else:
        guess = above / below
        terms = [(1 / below, a), (-guess / below, b)]
        tree, _ = weighted_sum(rows, terms, 2, None)
        main = Statistic(tree, (-math.inf, math.inf), rows.options, origin=Average(terms, 2))
        divisor = "mul", 1 / below, b.tree
        # Zero times an unbounded inverse has no bounds, so a divisor that may change its sign leaves none.
        statistic = quotient(guess, main, ("mul", 0.0, ("inverse", ("minor", divisor))), divisor, span)
    statistic.note = joined(a.note, b.note)
    statistic.if_moved = joined(a.if_moved, b.if_moved)
    return statistic


@metric(_ratio, better=None)
def ratio(
    numerator: Query, denominator: Query, *, where: Operand | None = None, by: By | None = None
) -> Query:
    """One `mean` or `rate` divided by another. As in SQL, each leaves out its own nulls.

    Each may have its own `where=`, `range=` and `sample_weight=`. Those given here apply to both.

    Examples:
        >>> error = abs(dh.col("fit") - dh.col("amount"))
        >>> round(study.ask(dh.ratio(dh.mean(error), dh.mean("amount"))).value, 2)  # WAPE
        0.08
    """
    for side in (numerator, denominator):
        if not isinstance(side, Query) or spec_of(side).kind not in ("mean", "rate"):
            raise QueryError(f"ratio divides one dh.mean or dh.rate by another, not {reprlib.repr(side)}.")
        if spec_of(side).options != DEFAULT:
            raise QueryError("The parts of a ratio take no options. Put .using() on the ratio.")
    a, b = spec_of(numerator), spec_of(denominator)
    if (keys := a.arguments.get("by", ())) != b.arguments.get("by", ()):
        raise QueryError("The parts of a ratio need the same by=. Give it to the ratio.")
    # What the parts share becomes the ratio's, so that one quantity has one form.
    given, shared = scope(where, by), {"by": None}
    given["by"] = (*keys, *(given["by"] or ())) or None
    if (condition := a.arguments.get("where")) and condition == b.arguments.get("where"):
        given["where"] = as_node(Expr(given["where"]) & Expr(condition)) if given["where"] else condition
        shared["where"] = None
    a, b = (spec_of(make(side.kind, **{**side.arguments, **shared})) for side in (a, b))
    return make("ratio", numerator=a, denominator=b, **given)


def _quantile(rows: Rows, value: Node, q: float) -> Statistic:
    rows.profile.types.expect(value, NUMBERS, "A quantile", _AS_NUMBER)
    histogram, number = rows.profile.distribution(value, rows.where), Expr(value)
    finite, (below, above) = float(histogram.rows.sum()), histogram.infinite
    if not (size := below + finite + above):
        return rows.mean(as_node(number < 0))

    def points_at(levels: Floats) -> list[float]:
        """The values at these quantiles. Infinities count, but the nearest finite value stands for them."""
        if not finite:
            return [0.0]
        return list(dict.fromkeys(histogram.quantiles(levels * (size / finite) - below / finite).tolist()))

    draws = rows.profile.effective_size(size)

    def read_off(steps: Sequence[float]) -> tuple[Tree, set[float]]:
        distances = np.array(steps) * (math.sqrt(q * (1 - q) / draws) + 3 / draws)
        lower, upper = points_at(q - distances)[::-1], points_at(q + distances)
        # A point can stand for several values, and the quantile may be any of them short of the next point.
        upper = sorted({*upper, *histogram.points[histogram.points > upper[0]][:1].tolist()})
        shares = [(point, number < point) for point in lower] + [(point, number <= point) for point in upper]
        pairs = [(point, Mean(as_node(share), rows.where, UNIT)) for point, share in shares]
        return ("quantile", q, *chain(*pairs)), {*lower, *upper}

    (fine, points), (coarse, few_points) = read_off(_STEPS), read_off(_FEW_STEPS)
    link = tuple(sorted(points | few_points))
    statistic = Statistic(
        ("either", fine, coarse), (-math.inf, math.inf), rows.options, link, is_read_off=True
    )
    if not below < q * size <= below + finite:
        statistic.note = "it is infinite on the analyst's own rows, and the value is only a finite stand-in"
    return statistic


@metric(_quantile, better=None)
def quantile(value: Operand, q: float, *, where: Operand | None = None, by: By | None = None) -> Query:
    """The least number that a share `q` of the values do not exceed.

    Examples:
        >>> round(study.ask(dh.quantile("amount", 0.9)).value)
        64
    """
    return make(
        "quantile", value=operand(value), q=arguments.probability("q", q, QueryError), **scope(where, by)
    )


def _histogram(rows: Rows, value: Node) -> Grouped:
    if value.op == "bin":
        rows.profile.types.of(value)
        return {
            (group_name(value, at),): rows.mean(as_node(is_value(value, at))) for at in range(len(value.args))
        }
    groups = rows.profile.groups([value], rows.where)
    conditions = {name: is_value(value, name).fill_null(False) for (name,) in groups}
    other = "(other)"
    while other in conditions:
        other = f"({other})"
    conditions[other] = is_in_no_group([value], groups)
    return {(name,): rows.mean(as_node(condition)) for name, condition in conditions.items()}


@metric(_histogram, better=None, is_table=True)
def histogram(
    value: Operand,
    *,
    bins: Iterable[float] | None = None,
    where: Operand | None = None,
    by: By | None = None,
    sample_weight: Operand | None = None,
) -> Query:
    """The share of rows in each bin, or without `bins` in each train or validation category and "(other)".

    Examples:
        >>> shares = study.ask(dh.histogram("amount", bins=[40, 60]))
        >>> {name: round(share.value, 1) for name, share in shares.items()}
        {'< 40': 0.2, '[40, 60)': 0.6, '>= 60': 0.2}
    """
    key = group_key(value if bins is None else in_bins(bins, value))
    return make("histogram", value=key, **scope(where, by, sample_weight))
