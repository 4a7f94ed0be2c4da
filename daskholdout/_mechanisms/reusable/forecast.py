"""Predicts from the guessing split how far off each guess may be, and how wide its interval will be."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from daskholdout._arrays import Floats, Ints, clip, pairs
from daskholdout._core import intervals
from daskholdout._core.formulas import Formula
from daskholdout._core.intervals import BOUNDED, COUNT, PRECISIONS, RANKS, SIGNS, WEIGHTED_RANKS
from daskholdout._core.scale import UNIT
from daskholdout._core.statistics import Statistics
from daskholdout._core.sums import AnySums, Moments
from daskholdout._core.tables import Means
from daskholdout._mechanisms import bounds
from daskholdout._mechanisms.reusable.checks import Checks
from daskholdout._mechanisms.statistics import Tree
from daskholdout._query.dtypes import BOOLEAN
from daskholdout._query.measures import Mean, Measure
from daskholdout._query.typecheck import Types

_LEAST_ROOM_Z, _SIZE_ROOM, _MOVED_ROOM = 1.5, 0.55, 1.3
_MINOR_Z, _WEIGHT_Z = 0.5, 3.5
_REFIT_ROOM = 1.5  # how much farther from its guess a refitted model may be
SIDES = np.array([[-1.0], [1.0]])


def has_signs(tree: Tree) -> bool:
    """Whether it is a mean of values that are all -1, 0 or 1."""
    return type(tree) is Mean and tree.difference_of == "counts" and not tree.of_units


class Guesses(NamedTuple):
    """The guessing split's sums, and the public sizes."""

    sums: Mapping[Measure, AnySums]
    n_guess: int
    n: int
    types: Types
    # For a measure of a refitted model, its sums with the final fit in place of the earlier one.
    as_refitted: Mapping[Measure, AnySums] = {}

    def method(self, measure: Measure) -> int:
        if not isinstance(measure, Mean):
            return PRECISIONS if measure.is_of_precisions else WEIGHTED_RANKS if measure.weighing else RANKS
        if measure.of_units:
            return BOUNDED
        if measure.range == UNIT and self.types.of(measure.value) == BOOLEAN:
            return COUNT
        return SIGNS if has_signs(measure) else BOUNDED


class Layout(NamedTuple):
    """A batch's checks as the core takes them."""

    statistics: Statistics
    measures: list[Measure]
    columns: Ints  # each mean's place among all the groups of all the measures

    @classmethod
    def of(cls, checks: Checks, guesses: Guesses) -> "Layout":
        statistics, sizes = checks.statistics, checks.sizes
        measures = [measure for statistic in statistics for measure in statistic.measures]
        compiled = {at: each.compiled for at, each in enumerate(statistics) if type(each.tree) is tuple}
        per_entry = np.ones(len(sizes), np.int64)
        per_entry[list(compiled)] = [len(each.measures) for each in compiled.values()]
        portions, first_measures = np.ones(len(measures)), per_entry.cumsum() - per_entry
        alike: dict[Formula, list[int]] = {}
        for at, (formula, _, own, _) in compiled.items():
            portions[first_measures[at] : first_measures[at] + len(own)] = own
            alike.setdefault(formula, []).append(checks.firsts[at])
        # A formula has no groups, so a check has one mean or a mean has one check.
        taken, counts = sizes.repeat(per_entry), per_entry.repeat(sizes)
        widths = np.array([len(measure.by.groups) if measure.by else 1 for measure in measures])
        columns = (widths.cumsum() - widths).repeat(taken) + checks.group_of.repeat(counts)
        means = Means.blank(len(columns))
        means["check"], means["portion"] = np.arange(len(counts)).repeat(counts), portions.repeat(taken)
        means["method"] = np.array(list(map(guesses.method, measures))).repeat(taken)
        means["low"], means["high"] = pairs([measure.range for measure in measures]).repeat(taken, axis=1)
        formulas = [(formula, int(counts[own[0]]), np.array(own)) for formula, own in alike.items()]
        ends = pairs([each.outer or each.span for each in statistics]).repeat(sizes, axis=1)
        return cls(Statistics(means, counts.cumsum() - counts, formulas, *ends), measures, columns)

    def subset(self, checks: Ints) -> "Layout":
        statistics, means = self.statistics.subset(checks)
        return Layout(statistics, self.measures, self.columns[means])

    def moments(self, sums: Mapping[Measure, AnySums]) -> Moments:
        return Moments.of_measures(self.measures, sums).take(self.columns)


class Forecast:
    """The predictions for one batch.

    A pair of ends is two rows, in the statistic's own units unless they are called shares.
    """

    def __init__(
        self,
        statistics: Statistics,
        guessed: Moments,
        n_guess: int,
        n: int,
        tail: float,
        of_refits: Floats | None = None,
    ) -> None:
        """Fills in the constants of `statistics.means`. For `tail`, see `Memory.tail`.

        `of_refits` has the variances that refitted models give with their final fit, and NaN for other means.
        """
        self.statistics, self._guessed, self._n_guess, self._n = statistics, guessed, n_guess, n
        self._given_tail, self._of_refits = tail, of_refits
        means, sizes = statistics.means, guessed.size
        shift = np.where(np.isnan(guessed.moved[0]), 0, guessed.moved[0])
        self._share = share = np.where(sizes[0] > 0, clip(guessed.mean + shift, 0, 1), 0.5)
        self._variances = np.fmin(guessed.spreads(guessed.mean), 0.25)
        self._room_for_refits: Any = 1.0
        if of_refits is not None:
            self._variances = np.fmax(self._variances, of_refits)
            self._room_for_refits = np.where(np.isnan(of_refits[0]), 1, _REFIT_ROOM)
        self._size, self._variance = sizes[0], self._variances[0]
        self._moved = 2 * abs(shift)
        if (is_auc := means["method"] >= RANKS).any():
            self._size = np.where(is_auc, sizes.min(axis=0), sizes[0])
            pooled = self._size * (self._variances / (sizes * guessed.weight**2)).sum(axis=0)
            self._variance = np.where(is_auc, np.nan_to_num(pooled, nan=0.25), self._variance)
            self._moved = np.where(is_auc, guessed.moved[1], self._moved)
            means["disorder"] = guessed.disorder
        self._room = np.array([share, 1 - share])
        self._noise = (1 + n_guess / n) / self._size * self._room_for_refits**2
        self._tails = tail * self._room
        self._tail = np.maximum(*self._tails)
        means["centre"], means["size"] = share, np.maximum(1, self._size * n / n_guess)
        unseen = self._tail * guessed.weight / np.sqrt(np.maximum(1, sizes))
        means["variance"] = ((np.sqrt(self._variances) + unseen) ** 2).T
        means["weight"], means["weight_square"] = guessed.weight.T, guessed.weight_square.T
        if is_auc.any():
            # A weighted AUC's bet fails if the holdout's mean weight is much above this one.
            noise = (1 + n_guess / n) / np.maximum(1, sizes)
            scatter = np.sqrt(np.maximum(0, guessed.weight_square - guessed.weight**2) * noise)
            most = np.minimum(1, guessed.weight + _WEIGHT_Z * (scatter + noise))
            means["weight"] = np.where(means["method"] == WEIGHTED_RANKS, most, guessed.weight).T
        self.guess = statistics.value(guessed.mean + shift)
        self.is_single = statistics.is_single

    @classmethod
    def of(cls, layout: Layout, guesses: Guesses, tail: float) -> "Forecast":
        guessed, of_refits = layout.moments(guesses.sums), None
        if guesses.as_refitted:
            final = layout.moments({**guesses.sums, **guesses.as_refitted})
            widths = [len(one.by.groups) if one.by else 1 for one in layout.measures]
            is_refit = np.repeat([one in guesses.as_refitted for one in layout.measures], widths)[
                layout.columns
            ]
            of_refits = np.where(is_refit, np.fmin(final.spreads(final.mean), 0.25), np.nan)
        return cls(layout.statistics, guessed, guesses.n_guess, guesses.n, tail, of_refits)

    def subset(self, checks: Ints) -> "Forecast":
        statistics, means = self.statistics.subset(checks)
        of_refits = None if self._of_refits is None else self._of_refits[:, means]
        return Forecast(
            statistics, self._guessed.take(means), self._n_guess, self._n, self._given_tail, of_refits
        )

    def _ends(self, offsets: Floats) -> Floats:
        """Each statistic's least and most, if each mean may be off its guess by these shares."""
        means = self.statistics.means
        shares = np.where(self._size > 0, clip(self._share + SIDES * offsets, 0, 1), [[0], [1]])
        shares *= means["portion"] > 0
        return np.array(self.statistics.bounds(*means["low"] + shares * (means["high"] - means["low"])))

    def band(self) -> Floats:
        """The values that confirm each guess: each mean's tolerance, carried through the formula."""
        sizes = self._size, self._size * self._n / self._n_guess
        return self._ends(bounds.default_tolerance(self._variance, *sizes) * self._room_for_refits)

    def _offsets(self, z: Floats) -> Floats:
        """How far each mean may be off its guess, at z standard deviations.

        It is Wilson's bound for two samples, which takes the variance between the guess and the end.
        """
        is_count, scale = self.statistics.means["method"] == COUNT, z * z * self._noise
        slope = np.where(is_count, self._room - self._room[::-1], self._tails)
        half = scale * slope * (self._n / (self._n + self._n_guess) / 2)
        return np.asarray(half + np.sqrt(half * half + scale * self._variance))

    def _of_means(self, of_checks: NDArray[Any]) -> NDArray[Any]:
        return of_checks[..., self.statistics.means["check"]] if self.statistics.formulas else of_checks

    def _z_of_means(self, z: Floats) -> Floats:
        """A mean that only enters small terms seldom strays far just when its formula's main one does."""
        if not self.statistics.formulas:
            return z
        portions = self.statistics.means["portion"]
        is_minor = portions < self._of_means(self._over_means(np.maximum, portions))
        return np.asarray(self._of_means(z) * np.where(is_minor, _MINOR_Z, 1))

    def cell(self, z: Floats) -> Floats:
        """Where the holdout's value lies unless it is over z standard deviations from the guess."""
        return self._ends(self._offsets(self._z_of_means(z)))

    def claim(self, z: Floats, levels: Floats, cell: Floats, has_room: bool = True) -> Floats:
        """Predict the private interval's ends, for a holdout within z standard deviations of the guess.

        A single mean is taken at the ends of `cell`. A formula is taken at the ends of its own centre cell.
        """
        means, guessed = self.statistics.means, self._guessed
        width = means["high"] - means["low"]
        z, at = self._z_of_means(z), (self._of_means(cell) - means["low"]) / width
        if self.statistics.formulas:
            at = np.where(self._of_means(self.is_single), at, self._share + SIDES * self._offsets(z))
        at, z = clip(at, 0, 1), np.maximum(z, _LEAST_ROOM_Z) * has_room
        expected = guessed.size * (self._n / self._n_guess)
        scatter = np.sqrt(expected * (1 - guessed.size / self._n_guess) * (1 + self._n / self._n_guess))
        # Shrink the slice by less than z deviations, since an extreme mean and size rarely coincide.
        sizes = np.where(self._size > 0, np.maximum(0, expected - _SIZE_ROOM * z * np.maximum(scatter, z)), 0)
        # Rows that move the mean also add to its spread. A range's end that was not reached moves nothing.
        moved = np.maximum(*np.where(abs(at - 0.5) < 0.5, abs(at - self._share), 0)) * has_room
        moved = np.maximum(moved, np.maximum(*self._offsets(z)))
        spreads = self._variances + (self._tail * moved + moved**2) * guessed.weight_square
        level = self.statistics.levels_of_means(levels)
        low, high = intervals.mean_bounds(means, at, guessed._replace(size=sizes), spreads, level, False)
        if self._moved.any():
            room = _MOVED_ROOM * self._moved * width
            least, most = means["low"] + at * width
            is_auc = means["method"] >= RANKS
            low = np.where(is_auc, np.fmin(low, least - room), low - room)
            high = np.where(is_auc, np.fmax(high, most + room), high + room)
        return np.array(self.statistics.bounds(low, high))

    def differing(self) -> Floats:
        """For a difference of counts, the share and the number of holdout rows expected to differ."""
        first = self.statistics.first
        share = 4 * (self._variance + (self._share - 0.5) ** 2)[first]
        return np.array([share, share * self._size[first] * self._n / self._n_guess])

    def _over_means(self, function: Any, values: Floats) -> Floats:
        return (
            np.asarray(function.reduceat(values, self.statistics.first))
            if self.statistics.formulas
            else values
        )

    def slice_share(self) -> Floats:
        return self._over_means(np.maximum, self._guessed.size.sum(axis=0) / self._n_guess)

    def emptiness(self, checks: Checks) -> tuple[Floats, Floats]:
        """The chance that the holdout has no rows for the statistic, and whether that would spend."""
        is_needed, first = np.ones(len(self._size), bool), self.statistics.first
        for check in (check for _, _, own in self.statistics.formulas for check in own.tolist()):
            needed = checks.statistic(check).compiled.is_needed
            is_needed[first[check] : first[check] + len(needed)] = needed
        chance = is_needed * np.exp(-self._size * np.log1p(self._n / self._n_guess))
        is_sure = ~is_needed | bounds.is_sure_of_rows(self._size, self._n_guess, self._n)
        # The points of a curve share their slices, so a sum would count each many times.
        chance = np.minimum(self._over_means(np.add, chance), 4 * self._over_means(np.maximum, chance))
        return chance, self._over_means(np.logical_and, is_sure)
