"""The difference of two metrics, taken row by row wherever that is possible."""

import math
from dataclasses import replace

from daskholdout._core.scale import UNIT, Range
from daskholdout._mechanisms.statistics import Statistic, Tree, joined
from daskholdout._metrics.averages import Average
from daskholdout._metrics.profile import each
from daskholdout._metrics.rows import Composite, Rows, both_known
from daskholdout._metrics.sums import Term, as_mean, weighted_sum
from daskholdout._metrics.variance import RSquared, divided_by_variance
from daskholdout._query.dtypes import BOOLEAN
from daskholdout._query.expr import Expr, as_node
from daskholdout._query.measures import Mean, Ranking

_UNPAIRED = "not paired row by row, so the interval is wide"
_SCATTER_OF_TWO = 0.7


def shared_range(a: Statistic, b: Statistic) -> Mean | None:
    """If the sides are clipped differently, a mean whose range holds both."""
    first, second = (
        side.origin[:2] if isinstance(side.origin, RSquared) else as_mean(side) for side in (a, b)
    )
    if not first or not second or first[0][2:] == second[0][2:]:
        return None
    (x, _), (y, _) = first, second
    span = Range(min(x.range.low, y.range.low), max(x.range.high, y.range.high))
    return x._replace(range=span, is_open=x.is_open or y.is_open)


def paired(rows: Rows, a: Statistic, b: Statistic) -> Statistic:
    """The statistic a - b. Where two models mostly agree their difference varies little, so it is sharp."""
    difference = _on_same_rows(rows, a, b) or _by_parts(rows, a, b)
    return replace(
        difference,
        note=joined(difference.note, a.note, b.note),
        outer=(a.bounds[0] - b.bounds[1], a.bounds[1] - b.bounds[0]),
        if_moved=joined(a.if_moved, b.if_moved),
        left_out=joined(a.left_out, b.left_out),
        is_read_off=a.is_read_off,
        scatter=a.scatter * (_SCATTER_OF_TWO if a.is_read_off else 1),
    )


def _by_parts(rows: Rows, a: Statistic, b: Statistic) -> Statistic:
    span = a.range[0] - b.range[1], a.range[1] - b.range[0]
    x, y = a.origin, b.origin
    if isinstance(x, Composite) and isinstance(y, Composite) and len(x.mains) == len(y.mains):
        mains = each(lambda pair: paired(rows, *pair), list(zip(x.mains, y.mains, strict=True)))
        tree: Tree = "add", *[main.tree for main in mains], x.rest, ("neg", y.rest)
        # For a metric at an estimated threshold the paired form can be the wider one, so intersect the two.
        tree = ("both", ("add", a.tree, ("neg", b.tree)), tree) if a.is_read_off else tree
        return Statistic(tree, span, rows.options, None, joined(*(main.note for main in mains)))
    terms: list[Term] = [(1.0, a), (-1.0, b)]
    overlap, absent = 2, None
    if isinstance(x, Average) and isinstance(y, Average):
        terms, overlap, absent = _by_class(rows, x, y), x.overlap + y.overlap, 0.0
    tree, is_paired = weighted_sum(rows, terms, overlap, absent)
    is_paired = is_paired or min(coefficient for coefficient, _ in terms) >= 0
    return Statistic(tree, span, rows.options, None, None if is_paired else _UNPAIRED)


def _by_class(rows: Rows, a: Average, b: Average) -> list[Term]:
    (weights, ours), (their_weights, theirs) = (zip(*side.terms, strict=True) for side in (a, b))
    if weights == their_weights:
        pairs = each(lambda pair: _on_same_rows(rows, *pair), list(zip(ours, theirs, strict=True)))
        if None not in pairs:
            return [(weight, pair) for weight, pair in zip(weights, pairs, strict=True) if pair]
    return [*a.terms, *[(-weight, part) for weight, part in b.terms]]


def _on_same_rows(rows: Rows, a: Statistic, b: Statistic) -> Statistic | None:
    if isinstance(a.tree, Ranking) and isinstance(b.tree, Ranking):
        has_same_rows = (a.tree.positive, a.tree.where) == (b.tree.positive, b.tree.where)
        if rows.profile.by_lectures_rule or not has_same_rows:
            return None
        ranking = a.tree.minus(b.tree)
        return Statistic(ranking, ranking.range, rows.options)
    is_r2 = (
        isinstance(a.origin, RSquared) and isinstance(b.origin, RSquared) and a.origin.label == b.origin.label
    )
    first, second = (side.origin[:2] if is_r2 else as_mean(side) for side in (a, b))
    if not first or not second or a.link == "f1":
        return None
    if (first[0].where, first[1]) != (second[0].where, second[1]):
        return None
    rows, x, y = replace(rows, where=first[0].where, weight=first[1]), first[0], second[0]
    if is_r2:
        # Over one variance, the difference is that of the squared errors.
        return Statistic(
            divided_by_variance(rows, y.minus(x), a.origin.label), (-math.inf, math.inf), rows.options
        )
    difference = _of_means(rows, x, y)
    if a.link != "sqrt":
        return difference
    # sqrt(a) - sqrt(b) is (a - b) / (sqrt(a) + sqrt(b)).
    roots = each(lambda pair: _root_on_shared_rows(rows, *pair), [(x, y), (y, x)])
    quotient = "mul", difference.tree, ("inverse", ("minor", ("add", *roots)))
    # Two perfect models leave 0 / 0, and then the difference itself is the estimate.
    return Statistic(("or_else", quotient, difference.tree), (-b.range[1], a.range[1]), rows.options)


def _root_on_shared_rows(rows: Rows, own: Mean, other: Mean) -> Tree:
    return "sqrt", rows.mean(
        as_node(both_known(Expr(own.value), Expr(other.value))), own.range, own.is_open
    ).tree


def _of_means(rows: Rows, a: Mean, b: Mean) -> Statistic:
    lead, _, span, is_open = a.minus(b)
    if not rows.profile.by_lectures_rule:
        return rows.mean(lead, rows.measure(Expr(lead), *span, is_open).range, is_open)
    # The lectures' rule cannot use a low variance, but does give a small mean a narrow interval. So write
    # a - b as the mean amount by which a exceeds b, minus the mean amount by which b exceeds a.
    x, y = Expr(a.value), Expr(b.value)
    if (
        a.range == b.range == UNIT
        and rows.profile.types.of(a.value) == rows.profile.types.of(b.value) == BOOLEAN
    ):
        wins = [(both_known(won & ~lost, x, y), UNIT) for won, lost in ((x, y), (y, x))]
    else:
        leads = a.minus(b), b.minus(a)
        wins = [(Expr(each.value).clip(0.0), Range(0.0, max(each.range.high, 1e-300))) for each in leads]
    won, lost = (rows.mean(as_node(value), span, is_open).tree for value, span in wins)
    return Statistic(("add", won, ("neg", lost)), span, rows.options)
