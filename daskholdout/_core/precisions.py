"""The private interval of a difference of two average precisions. docs/guarantee.md has the proof.

Arrays have a column for each bin of a score, in rising order, and a row for the negatives and one for the
positives. Sums are in units of rows. Each bound holds however the scores lie within a bin.
NaN is no bound. The proof needs a positive ahead wherever there is a guess, and bets above -1. A bin that
breaks either gives NaN, so no sum over the bins may skip a NaN or an empty bin.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from daskholdout._arrays import Floats
from daskholdout._core.inequalities import binomial, penalty

# Portions of an end's chance to miss. Fan, Grama and Liu's inequality has the rest.
_BANDS_PORTION, _HAZARDS_PORTION, _TOTALS_PORTION = 0.05, 0.15, 0.05
_BETS_ON_TOTALS = np.array([2, 0.7, 0.2, 0.05])[:, None]
# These set the main bet, and affect only the width.
_USUAL_ERROR, _USUAL_ROOM, _LEAST_ROOM, _MOST_ODDS = 12, 7, 3, 1
_ROUNDS = 6
# On the guessing split the guess is exact, so a forecast moves it by some standard errors. It also adds a few
# rows for each nat of the level, since the top of a ranking varies much from split to split.
_DOUBT, _SPARE_ROWS = 2, 3.5


class Curve(NamedTuple):
    """One score's histogram, with a public guess of its precision."""

    counts: Floats
    is_one_score: NDArray[np.bool_]
    guess: Floats  # from 0 to 1, or NaN in the top bins, which have too few rows

    @property
    def most_above(self) -> Floats:
        """The most rows that score at least as high as a point in each bin."""
        return np.cumsum(self.counts[:, ::-1], axis=1)[:, ::-1]

    @property
    def least_above(self) -> Floats:
        return self.most_above - self.counts * ~self.is_one_score

    @property
    def precision(self) -> Floats:
        above = self.most_above
        return np.asarray(above[1] / np.maximum(1e-9, above.sum(axis=0)))

    @property
    def average_precision(self) -> float:
        """With each bin as one threshold."""
        return float(np.sum(self.counts[1] * self.precision) / self.counts[1].sum())

    @property
    def residuals(self) -> Floats:
        """How far each class's label is from the guess, or 0 at the top."""
        return np.nan_to_num(np.array([self.guess, 1 - self.guess]))

    @property
    def influence(self) -> Floats:
        """The sample's estimate of what a negative takes from the sum of precisions, and a positive adds."""
        hazard = self.counts[1] / np.maximum(1e-9, self.most_above.sum(axis=0))
        influence = np.cumsum(self.residuals * hazard, axis=1)
        influence[1] += np.where(np.isnan(self.guess), self.precision, self.guess)
        return influence


class _Influence(NamedTuple):
    """Bounds on the population's influence of one score."""

    total: Floats  # the least and the most that its signed sum over the sample's rows can be
    error: Floats  # for each class, the root of its summed squared distance from `Curve.influence`
    largest: Floats  # for each class


def _precisions(least: Floats, most: Floats) -> Floats:
    """The least and the most precision, for numbers of rows between these."""
    low, high = least[1] / (least[1] + most[0]), most[1] / (most[1] + least[0])
    return np.array([np.nan_to_num(low), np.nan_to_num(high, nan=1)])


def _bands(curve: Curve, level: float) -> Floats:
    """Bounds on the population's precision in each bin."""
    size = curve.counts.sum()
    shares = np.array([curve.least_above / size, 1 - curve.most_above / size])
    each = np.array(level + math.log(8 * len(curve.guess) / _BANDS_PORTION))
    least, mirrored = np.fmax(0, binomial(np.clip(shares, 0, 1), size, each, exact=False))
    return _precisions(least, 1 - mirrored)


def _total(curve: Curve, bands: Floats, level: float) -> Floats:
    """Bounds on the sum of the population's influence over the sample's rows."""
    is_top, positives = np.isnan(curve.guess), curve.counts[1]
    corners = bands[:, None] * (1 - curve.guess / _precisions(curve.least_above, curve.most_above))
    gains = np.where(is_top, 0, [corners.min(axis=(0, 1)), -corners.max(axis=(0, 1))])
    wealth = np.sum(positives * np.log1p(_BETS_ON_TOTALS[..., None] * gains), axis=2)
    each = level + math.log(2 * len(_BETS_ON_TOTALS) / _TOTALS_PORTION)
    least, mirrored = np.fmax.reduce((wealth - each) / _BETS_ON_TOTALS)
    guessed = np.sum(positives * np.where(is_top, bands, curve.guess), axis=1)
    return np.array([guessed[0] + least, guessed[1] - mirrored])


def _hazards(curve: Curve, level: float) -> tuple[Floats, Floats]:
    """Bounds on the residuals' integral against the population's cumulative hazard, up to each bin."""
    bets = 3.0 ** np.arange(3 + int(math.log(curve.counts.sum() + 1, 9)))[:, None, None]
    each = level + math.log(8 * len(bets) / _HAZARDS_PORTION)

    def least(steps: Floats) -> Floats:
        gains = np.log1p(bets * np.where(np.isnan(curve.guess), 0, steps))
        return np.asarray(np.fmax.reduce((np.cumsum(curve.counts[1] * gains, axis=2) - each) / bets))

    through = np.fmax(0, least(curve.residuals / curve.most_above.sum(axis=0)))
    low = np.where(curve.is_one_score, through, np.insert(through[:, :-1], 0, 0, axis=1))
    return low, -least(-curve.residuals / curve.least_above.sum(axis=0))


def _influence(curve: Curve, level: float) -> _Influence:
    bands, estimate = _bands(curve, level), curve.influence
    ends = np.array(_hazards(curve, level))
    ends[:, 1] += np.where(np.isnan(curve.guess), bands, curve.guess)
    error = np.sqrt(np.sum(curve.counts * abs(ends - estimate).max(axis=0) ** 2, axis=1))
    return _Influence(_total(curve, bands, level), error, ends[1].max(axis=1))


def _deviation(odds: float, room: Floats, squares: Floats, level: float) -> Floats:
    """A bound on a centred sum with these squares, whose terms are at least -b for an unknown b <= room.

    The bet is odds / (1 + odds b), for a b of at least `_LEAST_ROOM`. The bound is convex in b, and so is
    largest at an end.
    """
    ends = np.maximum(_LEAST_ROOM, [np.zeros(2), room])
    bets = odds / (1 + odds * ends)
    return np.asarray(np.max(level / bets + bets * squares * penalty(bets * ends), axis=0))


def _as_foretold(curve: Curve) -> Curve:
    error = np.sqrt(curve.guess * (1 - curve.guess) / curve.most_above.sum(axis=0))
    return curve._replace(guess=np.maximum(curve.guess / 2, curve.guess - _DOUBT * error))


def reaches(
    curves: tuple[Curve, ...], sizes: Floats, squares: Floats, foretold: float, level: float, exact: bool
) -> Floats:
    """How far below and above the sample's difference its interval must reach.

    `squares` is each class's sum of squares of the first influence minus the second, about the difference for
    the positives. `foretold` is a public forecast of their total. Only a forecast is not `exact`, or has
    other `sizes` than the curves.
    """
    a, b = (one._replace(counts=one.counts * (sizes / one.counts.sum(axis=1))[:, None]) for one in curves)
    first, second = (_influence(one if exact else _as_foretold(one), level) for one in (a, b))
    estimate = a.average_precision - b.average_precision
    signed = np.array([estimate, -estimate])
    lead = np.array([first.total[0] - second.total[1], second.total[0] - first.total[1]])
    largest = np.array([first.largest, second.largest])
    room = np.maximum(largest[:, 0], largest[::-1, 1] + signed)
    negatives, positives = np.sqrt(squares) + first.error + second.error

    main = level - math.log1p(-_BANDS_PORTION - _HAZARDS_PORTION - _TOTALS_PORTION)
    odds = math.sqrt(2 * main) / (math.sqrt(foretold) + _USUAL_ERROR)
    odds = min(_MOST_ODDS, odds * (1 + odds * _USUAL_ROOM / 3))
    # The squares are about the unknown difference. Each bound on that gives a closer one. An end misses only
    # if the difference lies on its side of the estimate, so `room` holds with the estimate in its place.
    reach = 1 + signed
    for _ in range(_ROUNDS):
        most = negatives**2 + (positives + reach * np.sqrt(sizes[1])) ** 2
        reach = np.fmin(reach, np.maximum(0, signed - (lead - _deviation(odds, room, most, main)) / sizes[1]))
    return reach if exact else reach + _SPARE_ROWS * level / sizes[1]
