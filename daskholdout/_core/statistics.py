"""What a batch's checks estimate, and each check's private interval from those of its means."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from daskholdout._arrays import Flags, Floats, Ints, clip, ranges, where_true
from daskholdout._core import formulas
from daskholdout._core.formulas import Bounds, Formula
from daskholdout._core.intervals import (
    COUNT,
    METHODS,
    PRECISIONS,
    RANKS,
    SIGNS,
    mean_bounds,
    wins_and_losses,
)
from daskholdout._core.scale import ROUNDING
from daskholdout._core.sums import Moments
from daskholdout._core.tables import Means

_MATERIAL = 0.25  # of a private interval's width


class Private(NamedTuple):
    low: Floats
    high: Floats
    is_moved: Flags  # whether covering what clipping or binning moved widened it materially


class Statistics(NamedTuple):
    """A check that no formula lists is its one mean."""

    means: Means  # in the order of their checks. A check's portions add up to at most 1
    first: Ints  # each check's first mean
    formulas: Sequence[tuple[Formula, int, Ints]]  # each with its number of means, and its checks
    low: Floats  # the least and the most that each statistic can be
    high: Floats

    @property
    def is_single(self) -> Flags:
        is_single = np.ones(len(self.first), bool)
        for _, _, checks in self.formulas:
            is_single[checks] = False
        return is_single

    @property
    def has_signs(self) -> Flags:
        return np.asarray(self.is_single & (self.means["method"][self.first] == SIGNS))

    def _counts(self) -> Ints:
        """Each check's number of means."""
        return np.concatenate([self.first[1:], [len(self.means)]]) - self.first

    def require_sound(self) -> None:
        """Refuse constants with which a private interval would not hold."""
        means, counts = self.means, self._counts()
        method, centre, low, high = (means[name] for name in ("method", "centre", "low", "high"))
        is_unit, is_signed = (low == 0) & (high == 1), (low == -1) & (high == 1)
        expected = np.ones(len(counts), np.int64)
        for _, count, checks in self.formulas:
            expected[checks] = count
        forecasts = (means[name] for name in ("size", "disorder", "variance", "weight", "weight_square"))
        faults = {
            "means must be in the order of their checks": (counts != expected).any()
            or not np.array_equal(means["check"], np.repeat(np.arange(len(counts)), counts)),
            "a method is unknown": (method < METHODS.start) | (method >= METHODS.stop),
            "a centre must be a share of its range": ~((centre >= 0) & (centre <= 1)),
            "a mean's range must be finite and not empty": ~((low < high) & np.isfinite(high - low)),
            "a method does not fit its range": np.where(method == COUNT, ~is_unit, False)
            | np.where(
                (method == SIGNS) | (method == PRECISIONS),
                ~is_signed,
                (method >= RANKS) & ~is_unit & ~is_signed,
            ),
            "a statistic's range must be in order": ~(self.low <= self.high),
            "a mean's range must lie within its statistic's": self.is_single
            & ((low[self.first] < self.low) | (high[self.first] > self.high)),
            "a forecast must not be negative": any(np.count_nonzero(each < 0) for each in forecasts),
            "a check's portions must add up to at most 1": ~(means["portion"] >= 0).all()
            or np.bincount(means["check"], means["portion"]).max() > 1 + 1e-9,
        }
        for fault, is_so in faults.items():
            if np.count_nonzero(is_so):
                raise ValueError(f"The checks are not sound: {fault}.")

    def require_fit(self, sample: Moments) -> None:
        """Refuse sums that show a method to be the wrong one for its measure."""
        method, has_rows = self.means["method"], sample.size[0] > 0
        is_wrong = (method == COUNT) & (sample.square[0] != sample.mean)
        is_wrong |= (method >= RANKS) != (sample.size[1:] > 0).any(axis=0)
        is_wrong |= (method == RANKS) & (sample.weight != 1).any(axis=0)
        is_wrong |= (method == PRECISIONS) != (sample.curves.astype(bool) if sample.curves.size else False)
        if len(rows := where_true(method == SIGNS)):
            signed = sample.take(rows)
            wins, losses = wins_and_losses(signed)
            is_wrong[rows] |= abs(signed.size[0] * (2 * signed.mean - 1) - wins + losses) > 0.01
            is_wrong[rows] |= np.minimum(wins, losses) < 0
        if (is_wrong & has_rows).any():
            raise ValueError("A method does not fit its measure's values.")

    def subset(self, checks: Ints) -> tuple["Statistics", Ints | slice]:
        """The statistics of these checks, and the places that their means had here."""
        if len(checks) == len(self.first) and (checks[1:] > checks[:-1]).all():
            return self, slice(None)
        counts = self._counts()[checks]
        places = ranges(self.first[checks], counts)
        means = self.means[places]
        means["check"] = np.repeat(np.arange(len(checks)), counts)
        renumbered = np.full(len(self.first), -1)
        renumbered[checks] = np.arange(len(checks))
        kept = [
            (formula, count, renumbered[its][renumbered[its] >= 0]) for formula, count, its in self.formulas
        ]
        kept = [entry for entry in kept if len(entry[2])]
        return Statistics(
            means, np.cumsum(counts) - counts, kept, self.low[checks], self.high[checks]
        ), places

    def value(self, shares: Floats) -> Floats:
        means = self.means["low"] + shares * (self.means["high"] - self.means["low"])
        values = means[self.first]
        for formula, count, checks in self.formulas:
            values[checks] = formulas.value(formula, [means[self.first[checks] + at] for at in range(count)])
        return np.asarray(np.where(np.isfinite(values), clip(values, self.low, self.high), np.nan))

    def bounds(self, lows: Floats, highs: Floats) -> Bounds:
        low, high = lows[self.first], highs[self.first]
        for formula, count, checks in self.formulas:
            places = [self.first[checks] + at for at in range(count)]
            low[checks], high[checks] = formulas.bounds(formula, [(lows[at], highs[at]) for at in places])
        return np.fmin(np.fmax(low, self.low), self.high), np.fmax(np.fmin(high, self.high), self.low)

    def levels_of_means(self, levels: Floats) -> Floats:
        """The levels at which each end of a check's interval, taken alone, has the check's own level."""
        if not self.formulas:
            return np.asarray(levels - np.log(self.means["portion"]))
        portions = self.means["portion"].copy()
        for formula, count, checks in self.formulas:
            places = self.first[checks][:, None] + np.arange(count)
            portions[places] /= formulas.ends_used(formula, count)
            if formulas.is_quantile_of_means(formula):
                # Counts rise with the point, so only the point next to the true quantile can miss.
                portions[places[(self.means["method"][places] == COUNT).all(axis=1)]] = 1
        return np.asarray(levels[self.means["check"]] - np.log(portions))

    def private(self, sample: Moments, levels: Floats) -> Private:
        """Each check's private interval.

        It also covers the sample's value without clipping or binning, as a wider interval is still valid.
        """
        means, mean = self.means, sample.mean
        spreads = sample.spreads(means["centre"]) + 4 * ROUNDING
        lows, highs = mean_bounds(
            means, np.array([mean, mean]), sample, spreads, self.levels_of_means(levels)
        )
        low, high = self.bounds(lows, highs)
        unseen = sample.size[0] * (means["portion"] == 0)
        if not (sample.moved.any() or unseen.any()):
            return Private(low, high, np.zeros(len(low), bool))
        width = means["high"] - means["low"]
        shift, below, above = sample.moved * width
        unclipped = means["low"] + mean * width + shift
        # Rows beyond a range are few, and so tell little of how many the population has. Hence twice.
        beyond = np.where(means["method"] < RANKS, 2 * shift, 0)
        lows = np.fmin(lows + np.minimum(beyond, 0), unclipped - below)
        highs = np.fmax(highs + np.maximum(beyond, 0), unclipped + above) + unseen
        least, most = self.bounds(lows, highs)
        is_moved = np.fmax(low - least, most - high) > _MATERIAL * np.nan_to_num(high - low, posinf=0)
        return Private(least, most, is_moved)
