"""The difference of two metrics, taken row by row wherever that is possible."""

import math
from dataclasses import replace

from daskholdout._core.scale import UNIT, Range
from daskholdout._mechanisms.statistics import Statistic, Tree, joined
from daskholdout._query.dtypes import BOOLEAN
from daskholdout._query.expr import Expr
from daskholdout._query.measures import Mean, Ranking
from daskholdout._study.facts import each
from daskholdout._study.recipes.regression import RSquared, over_variance
from daskholdout._study.recipes.rows import Rows, both_known
from daskholdout._study.recipes.sums import MacroAverage, Term, as_mean, weighted_sum

_UNPAIRED = "not paired row by row, so the interval is wide"


def cap_of(statistic: Statistic) -> float:
    return statistic.origin.mean.range.high if isinstance(statistic.origin, RSquared) else statistic.span[1]


def paired(rows: Rows, a: Statistic, b: Statistic) -> Statistic:
    """Where two models mostly agree their difference varies little, and its interval is narrow."""
    if (difference := _on_same_rows(rows, a, b)) is not None:
        return replace(difference, note=joined(a.note, b.note))
    terms: list[Term] = [(1.0, a), (-1.0, b)]
    overlap, absent = 2, None
    if isinstance(a.origin, MacroAverage) and isinstance(b.origin, MacroAverage):
        terms, overlap, absent = _by_class(rows, a.origin, b.origin), a.origin.overlap + b.origin.overlap, 0.0
    tree, is_paired = weighted_sum(rows, terms, overlap, absent)
    note = joined(
        None if is_paired or min(terms, key=lambda term: term[0])[0] > 0 else _UNPAIRED, a.note, b.note
    )
    return Statistic(tree, (a.range[0] - b.range[1], a.range[1] - b.range[0]), rows.options, None, note)


def _by_class(rows: Rows, a: MacroAverage, b: MacroAverage) -> list[Term]:
    if len(a.parts) == len(b.parts):
        pairs = each(lambda pair: _on_same_rows(rows, *pair), list(zip(a.parts, b.parts, strict=True)))
        if None not in pairs:
            return [(1 / len(pairs), pair) for pair in pairs if pair]
    return [(sign / len(side.parts), part) for sign, side in ((1, a), (-1, b)) for part in side.parts]


def _on_same_rows(rows: Rows, a: Statistic, b: Statistic) -> Statistic | None:
    if isinstance(a.tree, Ranking) and isinstance(b.tree, Ranking):
        if rows.facts.by_lectures_rule or (a.tree.positive, a.tree.where) != (b.tree.positive, b.tree.where):
            return None
        ranking = a.tree._replace(scores=a.tree.scores + b.tree.scores)
        return Statistic(ranking, ranking.range, rows.options)
    is_r2 = (
        isinstance(a.origin, RSquared) and isinstance(b.origin, RSquared) and a.origin.label == b.origin.label
    )
    first, second = (side.origin[:2] if is_r2 else as_mean(side) for side in (a, b))
    if (
        not first
        or not second
        or (first[0].where, first[1]) != (second[0].where, second[1])
        or a.link == "f1"
    ):
        return None
    rows, x, y = replace(rows, where=first[0].where, weight=first[1]), first[0], second[0]
    if is_r2:
        # Over one variance, the difference is that of the squared errors.
        tree = over_variance(rows, *_lead(y, x), a.origin.label)
        return Statistic(tree, (-math.inf, math.inf), rows.options)
    difference = _of_means(rows, x, y)
    if a.link != "sqrt":
        return difference
    # sqrt(a) - sqrt(b) is (a - b) / (sqrt(a) + sqrt(b)).
    roots = each(lambda pair: _root_on_shared_rows(rows, *pair), [(x, y), (y, x)])
    quotient = "mul", difference.tree, ("inverse", ("minor", ("add", *roots)))
    # Two perfect models leave 0 / 0, and then the difference itself is the estimate.
    return Statistic(("or_else", quotient, difference.tree), (-b.range[1], a.range[1]), rows.options)


def _root_on_shared_rows(rows: Rows, own: Mean, other: Mean) -> Tree:
    return "sqrt", rows.mean(both_known(Expr(own.value), Expr(other.value))._node, own.range).tree


def _lead(a: Mean, b: Mean) -> tuple[Expr, Range]:
    x, y = (Expr(side.value).cast(float).clip(*side.range) for side in (a, b))
    return x - y, Range(a.range.low - b.range.high, a.range.high - b.range.low)


def _of_means(rows: Rows, a: Mean, b: Mean) -> Statistic:
    lead, span = _lead(a, b)
    if not rows.facts.by_lectures_rule:
        return rows.mean(lead._node, rows.measure(lead, *span).range)
    # That rule knows no variance, but its interval is narrow for a small mean: how much each side wins by.
    x, y = Expr(a.value), Expr(b.value)
    if a.range == b.range == UNIT and rows.facts.types.of(a.value) == rows.facts.types.of(b.value) == BOOLEAN:
        wins = [(both_known(won & ~lost, x, y), UNIT) for won, lost in ((x, y), (y, x))]
    else:
        wins = [(lead, Range(0.0, max(span.high, 1e-300))) for lead, span in (_lead(a, b), _lead(b, a))]
    won, lost = (rows.mean(value._node, span).tree for value, span in wins)
    return Statistic(("add", won, ("neg", lost)), span, rows.options)
