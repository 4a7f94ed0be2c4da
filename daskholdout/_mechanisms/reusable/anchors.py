"""Models of one search are alike, so a fine check of one, the anchor, improves the guesses for the rest.

The anchor is a control variate: its guess's error, once known, predicts most of the others' errors.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from daskholdout._mechanisms.plans import Anchor, GuessSums, Past, Question
from daskholdout._mechanisms.reusable import policy
from daskholdout._query.measures import Measure

_LEAST_SHARE_OF_ROWS = 0.05
_WORTHWHILE = 0.5  # the most that a new anchor may leave of its family's variance


class Regression(NamedTuple):
    """The linear regression of one measure on its anchor, fitted on the guessing split."""

    anchor: Measure
    slope: float
    unexplained: float  # the share of the measure's variance


class Anchors(NamedTuple):
    known: dict[Measure, Anchor]  # those that earlier batches bought
    new: dict[Measure, bytes]  # those to buy in this one, with their families
    regressions: dict[Measure, Regression]


def choose(
    questions: Sequence[Question],
    sums: GuessSums,
    n_guess: int,
    past: Past,
    scan: Callable[[Iterable[Measure]], GuessSums],
) -> Anchors:
    """Choose the batch's anchors and the checks that follow them.

    `scan` sums measures on the guessing split.
    """
    families: dict[bytes, list[Measure]] = {}
    for question in questions:
        if question.family and sums[question.parts[0].tree].pooled().size >= _LEAST_SHARE_OF_ROWS * n_guess:
            families.setdefault(question.family, []).append(question.parts[0].tree)
    found, pairs = Anchors({}, {}, {}), dict[Measure, Measure]()
    bought = policy.Memory.from_data(past.memory()).anchors if families else 0
    for family, members in families.items():
        if known := past.anchor(family):
            found.known[known.measure] = known
            pairs |= dict.fromkeys(members, known.measure)
        elif past.family_size(family) + len(members) >= policy.FIRST_ANCHOR_AT << (bought + len(found.new)):
            at = _first_typical([sums[each].total / sums[each].size for each in members])
            found.new[members[at]] = family
            pairs |= dict.fromkeys(members[at + 1 :], members[at])
    differences = {member: gap for member, anchor in pairs.items() if (gap := _difference(member, anchor))}
    more = scan([*found.known, *differences.values()]) if differences else {}
    for member, difference in differences.items():
        anchor = pairs[member]
        own, theirs = _variance(member, sums), _variance(anchor, sums if anchor in sums else more)
        covariance = (own + theirs - _variance(difference, more)) / 2
        if 0 < own * theirs < math.inf and math.isfinite(covariance):
            slope = covariance / theirs
            found.regressions[member] = Regression(anchor, slope, max(0.0, 1 - slope * covariance / own))
    for anchor in list(found.new):
        left = [each.unexplained for each in found.regressions.values() if each.anchor == anchor]
        if len(left) > 1 and np.median(left) > _WORTHWHILE:
            del found.new[anchor]
    return found


def _first_typical(guesses: Sequence[float]) -> int:
    """The place of the first guess that is no outlier.

    Only later checks can follow an anchor, and an outlier would predict little about them.
    """
    low, high = np.quantile(guesses, [0.25, 0.75])
    return next((at for at, guess in enumerate(guesses) if low <= guess <= high), 0)


def _difference(a: Any, b: Any) -> Measure | None:
    """The measure a - b. Only its variance is wanted, so the effect of clipping or binning is ignored."""
    difference = a.minus(b)._replace(is_open=False)
    return difference if difference.range.high - difference.range.low < math.inf else None


def _variance(measure: Measure, sums: GuessSums) -> float:
    pooled, width = sums[measure].pooled(), measure.range.high - measure.range.low
    return pooled.variance * width * width if pooled.size else math.nan
