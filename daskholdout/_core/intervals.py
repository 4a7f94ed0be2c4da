"""Private intervals. Each end misses the population's value with probability at most exp(-level).

They hold given the holdout's own counts, so a slice needs no floor. Nothing here is ever released, except
by `finish`. Values are shares of the range, and an upper end is the lower end of the mirror image.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv, ndtri_exp

from daskholdout._arrays import Floats, Ints
from daskholdout._core import formulas
from daskholdout._core.formulas import Bounds, Formula
from daskholdout._core.scale import ROUNDING
from daskholdout._core.sums import Moments

COUNT, BOUNDED, RARE_POSITIVES, RARE_NEGATIVES = range(4)
# One mean of one check, with its method's constants. All are fixed before the batch. One without a portion
# stands for rows of a kind that only the holdout has: it is 0, and `Statistics.private` covers their count.
MEAN = np.dtype(
    [("check", "<i4"), ("method", "<i4")]
    + [(name, "<f8") for name in ("portion", "low", "high", "centre", "size")]
    + [("variance", "<f8", 2)]
)
Records = NDArray[Any]

_MOST_EXACT_COUNT, _MOST_EXACT_LEVEL = 200, 600
_CHERNOFF_PORTION = 0.03
_MATERIAL = 0.25  # of a private interval's width
_MOST_ODDS = 1000  # keeps λb clear of 1, whatever floats make of it


def chernoff(mean: Floats, size: Floats, level: Floats) -> Floats:
    """A lower end by Chernoff's bound: at most the least p with size * kl(mean, p) <= level.

    It uses kl >= d² / 2m(1 - m), for the distance d and m = mean - 2d/3.
    """
    limit = 2 * level / size
    a, b = 1 + limit * 4 / 9, limit * (2 * mean - 1) / 3
    return np.asarray(mean - (b + np.sqrt(b * b + a * limit * mean * (1 - mean))) / a)


def binomial(mean: Floats, size: Floats, level: Floats, exact: bool = True) -> Floats:
    """A share's lower end: Clopper and Pearson's for few events, or Zubkov and Serov's for many.

    The second is about one event lower.
    """
    count = mean * size
    end = chernoff(np.maximum(0, mean - 1 / size), size, ndtri_exp(-level) ** 2 / 2)
    few = exact & (count >= 0.5) & (np.minimum(count, size - count) <= _MOST_EXACT_COUNT)
    if (few := few & (level <= _MOST_EXACT_LEVEL)).any():
        count, size, level = (each[few] for each in np.broadcast_arrays(np.rint(count), size, level))
        end[few] = betaincinv(count, size - count + 1, np.exp(-level))
    return end


def _bet(level: Floats, variance: Floats, room: Floats) -> Floats:
    """The λ of `bernstein`, for a mean with this variance.

    Any λ below 1 / room is valid, and this one is near the best.
    """
    s = np.sqrt(2 * level / variance)
    odds = np.minimum(s * (1 + s * room / 3), _MOST_ODDS / room)
    return odds / (1 + odds * room)


def _penalty(stake: Floats) -> Floats:
    """exp(λy - λ²y² penalty(λb)) <= 1 + λy for y >= -b, by Fan, Grama and Liu (2015)."""
    return np.where(stake < 1e-3, 0.5 / (1 - stake), (-np.log1p(-stake) - stake) / stake**2)


def bernstein(
    room: Floats, size: Floats, spread: Floats, level: Floats, variance: Floats, n: Floats
) -> Floats:
    """How far below the sample's mean the interval must reach, by an empirical Bernstein bound.

    `spread` is the sample's mean square about a centre, which is `room` above the range's lower end.
    `variance` and `n` are public forecasts, which affect only the width.
    """
    bet = _bet(level, n * variance, room)
    return level / (bet * size) + bet * spread * _penalty(bet * room)


def two_sample(room: Floats, sizes: Floats, spreads: Floats, level: Floats, variances: Floats) -> Floats:
    """As `bernstein`, for an AUC. The first row of each pair is the class that is expected to be rarer."""
    level, (m, others) = level + np.log(2), sizes
    spread, variance = ((np.sqrt(each[1]) + np.sqrt(level / (2 * m))) ** 2 for each in (spreads, variances))
    bet = _bet(level, variances[0] / m + variance / others, room / np.minimum(m, others))
    penalties = spreads[0] * _penalty(bet * room / m) / m + spread * _penalty(bet * room / others) / others
    return level / bet + bet * penalties


def mean_bounds(
    means: Records, at: Floats, sizes: Floats, spreads: Floats, level: Floats, exact: bool = True
) -> Bounds:
    """Each mean's private interval, in its own units.

    `at` holds the sample's mean twice: for the lower end, and for the upper.
    """
    at, method, ends = np.array([at[0], 1 - at[1]]), means["method"], np.empty((2, len(means)))
    if (rows := method == COUNT).any():
        ends[:, rows] = binomial(at[:, rows], sizes[0, rows], level[rows], exact)
    for rows, is_auc in ((method == BOUNDED, False), (method > BOUNDED, True)):
        if not rows.any():
            continue
        own, size, spread, variance = means[rows], sizes[:, rows], spreads[:, rows], means["variance"][rows].T
        room, main = np.array([own["centre"], 1 - own["centre"]]), level[rows] - np.log1p(-_CHERNOFF_PORTION)
        if is_auc:
            swap = own["method"] == RARE_NEGATIVES
            size, spread, variance = (np.where(swap, each[::-1], each) for each in (size, spread, variance))
            reach = two_sample(room, size, spread, main, variance)
        else:
            reach = bernstein(room, size[0], spread[0], main, variance[0], own["size"])
        # A wrong forecast ruins the bet, so a little of the chance goes to a bound that needs none.
        fewest = size.min(axis=0) if is_auc else size[0]
        fallback = chernoff(at[:, rows], fewest, level[rows] - np.log(_CHERNOFF_PORTION))
        ends[:, rows] = np.fmax(at[:, rows] - reach, fallback)
    ends, width = np.fmax(0, ends - 2 * ROUNDING), means["high"] - means["low"]
    return means["low"] + ends[0] * width, (means["high"] - ends[1] * width) * (means["portion"] > 0)


class Statistics(NamedTuple):
    """What a batch's checks estimate. A check that no formula lists is its one mean."""

    means: Records  # of MEAN, in the order of their checks. A check's portions add up to at most 1
    first: Ints  # each check's first mean
    formulas: Sequence[tuple[Formula, int, Ints]]  # each with its number of means, and its checks
    low: Floats  # the least and the most that each statistic can be
    high: Floats

    def subset(self, checks: Ints) -> tuple["Statistics", Ints]:
        """The statistics of these checks, given in rising order, and the places that their means had here."""
        if len(checks) == len(self.first):
            return self, np.arange(len(self.means))
        places = np.flatnonzero(np.isin(self.means["check"], checks))
        means = self.means[places]
        means["check"] = np.searchsorted(checks, means["check"])
        kept = [
            (formula, count, np.flatnonzero(np.isin(checks, its))) for formula, count, its in self.formulas
        ]
        kept = [each for each in kept if len(each[2])]
        first = np.searchsorted(means["check"], np.arange(len(checks)))
        return Statistics(means, first, kept, self.low[checks], self.high[checks]), places

    def value(self, shares: Floats) -> Floats:
        means = self.means["low"] + shares * (self.means["high"] - self.means["low"])
        found = means[self.first]
        for formula, count, checks in self.formulas:
            found[checks] = formulas.value(formula, [means[self.first[checks] + at] for at in range(count)])
        return np.asarray(np.where(np.isfinite(found), np.clip(found, self.low, self.high), np.nan))

    def bounds(self, lows: Floats, highs: Floats) -> Bounds:
        low, high = lows[self.first], highs[self.first]
        for formula, count, checks in self.formulas:
            places = [self.first[checks] + at for at in range(count)]
            low[checks], high[checks] = formulas.bounds(formula, [(lows[at], highs[at]) for at in places])
        return np.fmin(np.fmax(low, self.low), self.high), np.fmax(np.fmin(high, self.high), self.low)

    def private(self, sample: Moments, levels: Floats) -> tuple[Floats, Floats, Floats, Records]:
        """Each check's value on the sample, and the ends of its private interval.

        These also cover the sample's value without clipping or binning, as a wider interval is still valid.
        The last array says where that widened it materially.
        """
        means, mean, centre = self.means, sample.mean, self.means["centre"]
        level = levels[means["check"]] - np.log(means["portion"])
        spreads = np.maximum(0, sample.square - 2 * centre * mean + centre**2) + 2 * ROUNDING
        lows, highs = mean_bounds(means, np.array([mean, mean]), sample.size, spreads, level)
        (low, high), unseen = self.bounds(lows, highs), sample.size[0] * (means["portion"] == 0)
        if not (sample.moved.any() or unseen.any()):
            return self.value(mean), low, high, np.zeros(len(low), bool)
        width = means["high"] - means["low"]
        (shift, below, above), at = sample.moved * width, means["low"] + mean * width
        # Rows beyond a range are few, and so tell little of how many the population has. Hence twice.
        lows = np.fmin(lows + 2 * np.minimum(shift, 0), at + shift - below)
        highs = np.fmax(highs + 2 * np.maximum(shift, 0), at + shift + above) + unseen
        least, most = self.bounds(lows, highs)
        is_moved = np.fmax(low - least, most - high) > _MATERIAL * np.nan_to_num(high - low, posinf=0)
        return self.value(mean + sample.moved[0]), least, most, is_moved
