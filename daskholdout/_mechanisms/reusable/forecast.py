"""Predicts from the guessing split how far off each guess may be, and how wide its interval will be."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from daskholdout._arrays import Floats, Ints
from daskholdout._core import intervals
from daskholdout._core.formulas import Formula
from daskholdout._core.intervals import BOUNDED, COUNT, MEAN, RARE_NEGATIVES, RARE_POSITIVES, Statistics
from daskholdout._core.scale import UNIT
from daskholdout._core.sums import AnySums, Moments
from daskholdout._mechanisms import bounds
from daskholdout._mechanisms.statistics import Statistic
from daskholdout._query.dtypes import BOOLEAN
from daskholdout._query.measures import Mean, Measure
from daskholdout._query.typecheck import Types

_LEAST_ROOM_Z, _SIZE_ROOM, _BINNING_ROOM = 1.5, 0.55, 1.3
SIDES = np.array([[-1.0], [1.0]])


class Guesses:
    """The guessing split's sums, and the public sizes."""

    def __init__(self, sums: Mapping[Measure, AnySums], n_guess: int, n: int, types: Types | None) -> None:
        """Without `types` no value counts as a boolean, as when a unit has several rows."""
        self.sums, self.n_guess, self.n, self._types = sums, n_guess, n, types

    def methods(self, measures: Sequence[Measure]) -> list[int]:
        of = self._types.of if self._types else lambda _: None
        methods, value, method = [], None, BOUNDED
        for each in measures:
            if type(each) is not Mean:
                value, method = None, RARE_POSITIVES
            elif each.range != UNIT:
                value, method = None, BOUNDED
            elif each.value is not value:  # the groups of a query share theirs
                value, method = each.value, COUNT if of(each.value) == BOOLEAN else BOUNDED
            methods.append(method)
        return methods


class Forecast:
    """The predictions for one batch.

    A pair of ends is two rows, in the statistic's own units unless they are called shares.
    """

    def __init__(self, statistics: Statistics, guessed: Moments, n_guess: int, n: int, tail: float) -> None:
        """Fills in the constants of `statistics.means`. For `tail`, see `Memory.tail`."""
        self.statistics, self._n_guess, self._n = statistics, n_guess, n
        means, sizes = statistics.means, guessed.size
        self._share = share = np.where(sizes[0] > 0, guessed.mean, 0.5)
        self._sizes, self._variances = sizes, np.fmin(np.maximum(0, guessed.square - share**2), 0.25)
        self._size, self._variance = sizes[0], self._variances[0]
        if (is_auc := means["method"] > BOUNDED).any():
            means["method"][is_auc] = np.where(sizes[0] <= sizes[1], RARE_POSITIVES, RARE_NEGATIVES)[is_auc]
            self._size = np.where(is_auc, sizes.min(axis=0), sizes[0])
            pooled = np.fmin(self._size * (self._variances / sizes).sum(axis=0), 0.25)
            self._variance = np.where(is_auc, pooled, self._variance)
        self._room = np.array([share, 1 - share])
        self._binning = _BINNING_ROOM * is_auc * np.nan_to_num(guessed.moved[1], posinf=0)
        self._noise = (1 + n_guess / n) / self._size
        self._tails = tail * self._room
        self._tail = self._tails.max(axis=0)
        means["centre"], means["size"] = share, np.maximum(1, self._size * n / n_guess)
        means["variance"] = ((np.sqrt(self._variances) + self._tail / np.sqrt(np.maximum(1, sizes))) ** 2).T
        self.guess = statistics.value(guessed.mean)
        self.is_single = np.ones(len(self.guess), bool)
        for _, _, checks in statistics.formulas:
            self.is_single[checks] = False

    @classmethod
    def of(
        cls, checks: Sequence[Statistic], guesses: Guesses, tail: float
    ) -> tuple["Forecast", list[Measure]]:
        composite = [at for at, check in enumerate(checks) if not check.is_single]
        measures = (
            [each for check in checks for each in check.measures] if composite else [c.tree for c in checks]
        )
        means, counts = np.zeros(len(measures), MEAN), np.ones(len(checks), np.int64)
        alike: dict[Formula, list[int]] = {}
        for at in composite:
            alike.setdefault(checks[at].compiled.formula, []).append(at)
            counts[at] = len(checks[at].measures)
        first = np.cumsum(counts) - counts
        means["check"], means["portion"] = np.repeat(np.arange(len(checks)), counts), 1
        for at in (at for places in alike.values() for at in places):
            means["portion"][first[at] : first[at] + counts[at]] = checks[at].compiled.portions
        means["method"] = guesses.methods(measures)
        means["low"], means["high"] = columns([each.range for each in measures])
        formulas = [(formula, int(counts[places[0]]), np.array(places)) for formula, places in alike.items()]
        statistics = Statistics(
            means, first, formulas, *columns([check.outer or check.span for check in checks])
        )
        guessed = Moments.of(list(map(guesses.sums.__getitem__, measures)))
        return cls(statistics, guessed, guesses.n_guess, guesses.n, tail), measures

    def _ends(self, offsets: Floats) -> Floats:
        """Each statistic's least and most, if each mean may be off its guess by these shares."""
        means = self.statistics.means
        shares = np.where(self._size > 0, np.clip(self._share + SIDES * offsets, 0, 1), [[0], [1]])
        shares *= means["portion"] > 0
        return np.array(self.statistics.bounds(*means["low"] + shares * (means["high"] - means["low"])))

    def band(self) -> Floats:
        """The values that confirm each guess: each mean's tolerance, carried through the formula."""
        sizes = self._size, self._size * self._n / self._n_guess
        return self._ends(bounds.default_tolerance(self._variance, *sizes))

    def _offsets(self, z: Floats) -> Floats:
        """How far each mean may be off its guess, at z standard deviations.

        It is Wilson's bound for two samples, which takes the variance between the guess and the end.
        """
        is_count, scale = self.statistics.means["method"] == COUNT, z * z * self._noise
        slope = np.where(is_count, self._room - self._room[::-1], self._tails)
        half = scale * slope * self._n / (self._n + self._n_guess) / 2
        return np.asarray(half + np.sqrt(half * half + scale * self._variance))

    def cell(self, z: Floats) -> Floats:
        """Where the holdout's value lies unless it is over z standard deviations from the guess."""
        return self._ends(self._offsets(z[self.statistics.means["check"]]))

    def claim(self, z: Floats, levels: Floats, cell: Floats, has_room: bool = True) -> Floats:
        """Predict the private interval's ends, for a holdout within z standard deviations of the guess.

        A single mean is taken at the ends of `cell`. A formula is taken at the ends of its own centre cell.
        """
        means = self.statistics.means
        checks, width = means["check"], means["high"] - means["low"]
        z, at = z[checks], (cell[:, checks] - means["low"]) / width
        if self.statistics.formulas:
            at = np.where(self.is_single[checks], at, self._share + SIDES * self._offsets(z))
        at, z = np.clip(at, 0, 1), np.maximum(z, _LEAST_ROOM_Z) * has_room
        expected = self._sizes * self._n / self._n_guess
        scatter = np.sqrt(expected * (1 - self._sizes / self._n_guess) * (1 + self._n / self._n_guess))
        # Shrink the slice by less than z deviations, since an extreme mean and size rarely coincide.
        sizes = expected - _SIZE_ROOM * z * np.maximum(scatter, z)
        sizes = np.where(self._size > 0, np.maximum(0, sizes), 0)
        # Rows that move the mean also add to its spread. A range's end that was not reached moves nothing.
        moved = np.where(abs(at - 0.5) < 0.5, abs(at - self._share), 0).max(axis=0) * has_room
        moved = np.maximum(moved, self._offsets(z).max(axis=0))
        spreads = self._variances + self._tail * moved + moved**2
        level = levels[checks] - np.log(means["portion"])
        low, high = intervals.mean_bounds(means, at, sizes, spreads, level, False)
        if self._binning.any():
            least, most = means["low"] + (at + SIDES * self._binning) * width
            low, high = np.where(self._binning, [np.fmin(low, least), np.fmax(high, most)], [low, high])
        return np.array(self.statistics.bounds(low, high))

    def _over_means(self, function: Any, values: Floats) -> Floats:
        return np.asarray(function.reduceat(values, self.statistics.first))

    def slice_share(self) -> Floats:
        return self._over_means(np.maximum, self._sizes.sum(axis=0) / self._n_guess)

    def emptiness(self, checks: Sequence[Statistic]) -> tuple[Floats, Floats]:
        """The chance that the holdout has no rows for the statistic, and whether that would spend."""
        is_needed, first = np.ones(len(self._size), bool), self.statistics.first
        for at in np.flatnonzero(~self.is_single).tolist():
            is_needed[first[at] : first[at] + len(checks[at].measures)] = checks[at].compiled.is_needed
        chance = is_needed * np.exp(-self._size * np.log1p(self._n / self._n_guess))
        is_sure = ~is_needed | (bounds.slice_floor(self._size, self._n_guess, self._n) >= 1)
        # The points of a curve share their slices, so a sum would count each many times.
        chance = np.minimum(self._over_means(np.add, chance), 4 * self._over_means(np.maximum, chance))
        return chance, self._over_means(np.logical_and, is_sure)

    def deviation(self, checks: Ints) -> Floats:
        """The standard deviation of the holdout's value about the guess, for checks of a single mean."""
        means, at = self.statistics.means, self.statistics.first[checks]
        return np.asarray(np.sqrt(self._variance * self._noise)[at] * (means["high"] - means["low"])[at])


def columns(pairs: Sequence[tuple[float, float]]) -> Floats:
    return np.array(list(zip(*pairs, strict=True)), np.float64)
