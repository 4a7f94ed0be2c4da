"""The difference of two metrics, taken row by row wherever that is possible."""

import math
from dataclasses import replace

from daskholdout._core.scale import UNIT, Range
from daskholdout._mechanisms.statistics import Statistic, Tree, joined, leaves
from daskholdout._metrics import precisions
from daskholdout._metrics.averages import Average
from daskholdout._metrics.profile import each
from daskholdout._metrics.rows import Composite, Rows, both_known
from daskholdout._metrics.sums import Term, as_mean, weighted_sum
from daskholdout._metrics.variance import RSquared, divided_by_variance
from daskholdout._query.dtypes import BOOLEAN
from daskholdout._query.expr import Expr, as_node
from daskholdout._query.measures import Mean, Ranking
from daskholdout._query.nodes import literal
from daskholdout.errors import QueryError

_UNPAIRED = "not paired row by row, so the interval is wide"
_ASK_AUC = "roc_auc or log_loss tells models apart on far fewer rows"
_SAME = "the two sides are the same"
_SCATTER_OF_TWO = 0.7
_LEAST_PART = 1e-3  # of the two caps' range, that a difference keeps


def shared_range(a: Statistic, b: Statistic) -> Mean | None:
    """If the sides are clipped differently, a mean whose range holds both."""
    first, second = (
        side.origin[:2] if isinstance(side.origin, RSquared) else as_mean(side) for side in (a, b)
    )
    if not first or not second or first[0][2:4] == second[0][2:4]:
        return None
    (x, _), (y, _) = first, second
    span = Range(min(x.range.low, y.range.low), max(x.range.high, y.range.high))
    return x._replace(range=span, is_open=x.is_open or y.is_open)


def paired(rows: Rows, a: Statistic, b: Statistic) -> Statistic:
    """The statistic a - b. Where two models mostly agree their difference varies little, so it is sharp."""
    if (a.tree, a.link) == (b.tree, b.link):
        nothing = Mean(literal(False), rows.where, UNIT)
        return Statistic(nothing, (0.0, 0.0), rows.options, note=_SAME, is_zero=True)
    difference = _on_same_rows(rows, a, b) or _by_parts(rows, a, b)
    # A difference with a range of its own is not clipped side by side.
    notes = joined(a.note, b.note) or ""
    kept = [
        note
        for note in notes.split("; ")
        if not (difference.outer and note.startswith(("each row's", "a unit's")))
    ]
    # Bands on a curve seldom all err the same way, but a ranking is one mean.
    rests_on_bands = a.is_read_off and not any(isinstance(one, Ranking) for one in leaves(difference.tree))
    return replace(
        difference,
        note=joined(difference.note, *kept),
        outer=(a.bounds[0] - b.bounds[1], a.bounds[1] - b.bounds[0]),
        if_moved=joined(a.if_moved, b.if_moved),
        if_undecided=_ASK_AUC if a.is_read_off and a.range == UNIT else None,
        is_read_off=a.is_read_off,
        scatter=a.scatter * _SCATTER_OF_TWO if rests_on_bands else 1.0,
    )


def _by_parts(rows: Rows, a: Statistic, b: Statistic) -> Statistic:
    span = a.range[0] - b.range[1], a.range[1] - b.range[0]
    x, y = (side.origin() if callable(side.origin) else side.origin for side in (a, b))
    if isinstance(x, Composite) and isinstance(y, Composite) and len(x.mains) == len(y.mains):
        mains = each(lambda pair: paired(rows, *pair), list(zip(x.mains, y.mains, strict=True)))
        tree: Tree = "add", *[main.tree for main in mains], x.rest, ("neg", y.rest)
        tree = ("both", ("add", a.tree, ("neg", b.tree)), tree) if x.is_rough else tree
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
        if not has_same_rows or a.tree.weighing != b.tree.weighing:
            return None
        ranking = a.tree.minus(b.tree)
        return Statistic(ranking, ranking.range, rows.options)
    if isinstance(a.origin, precisions.Scored) and isinstance(b.origin, precisions.Scored):
        return precisions.difference(rows, a, b)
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
    tree = "or_else", quotient, difference.tree
    return Statistic(
        tree, (-b.range[1], a.range[1]), rows.options, note=difference.note, outer=difference.outer
    )


def _root_on_shared_rows(rows: Rows, own: Mean, other: Mean) -> Tree:
    return "sqrt", rows.mean(
        as_node(both_known(Expr(own.value), Expr(other.value))), own.range, own.is_open
    ).tree


def _of_means(rows: Rows, a: Mean, b: Mean) -> Statistic:
    lead = a.minus(b)
    # All slices share one range, and so all groups one statistic.
    of_rows = replace(rows, where=None, weight=None)
    if lead.is_open and not rows.profile.has_units:
        span = of_rows.measure(Expr(lead.value), *lead.range, True, _LEAST_PART).range
    elif (span := lead.range).high - span.low == math.inf:
        raise QueryError("The values are too large for a float to hold their differences. Rescale them.")
    difference = rows.mean(lead.value, span, lead.is_open)
    if difference.is_single:
        types = {rows.profile.types.of(side.value) for side in (a, b)}
        are_counts = a.range == b.range == UNIT and types == {BOOLEAN}
        kind = "counts" if are_counts else "numbers"
        difference.tree = difference.tree._replace(of_units=a.of_units, difference_of=kind)
    if lead.is_open:
        limit = f"counts within {span.low:.4g} to {span.high:.4g}"
        difference.note = joined(rows.on_range("difference", limit, True), difference.note)
        difference.outer = -math.inf, math.inf
    return difference
