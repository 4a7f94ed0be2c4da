"""What a scan returns: integer sums on the fixed-point scale, over independent units."""

import math
from collections.abc import Sequence
from itertools import chain
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from daskholdout._arrays import Floats
from daskholdout._core.scale import U


class Sums(NamedTuple):
    size: int
    total: int
    squares: int  # each square is divided by U and rounded down

    @property
    def mean(self) -> float:
        """As a share of the range, or NaN without units."""
        return self.total / (self.size * U) if self.size else math.nan

    @property
    def variance(self) -> float:
        return max(0.0, self.squares / (self.size * U) - self.mean * self.mean)

    def pooled(self) -> "Sums":
        return self


class ClippedSums(NamedTuple):
    """The sums of a mean in which some value was clipped to the range.

    Without clipping the mean is higher by `shift`, which may be too high by `below` or too low by `above`.
    All three are shares of the range.
    """

    size: int
    total: int
    squares: int
    shift: float
    below: float
    above: float

    def pooled(self) -> Sums:
        return Sums(*self[:3])


class RankSums(NamedTuple):
    """An AUC's sums: of the positives' placements, and of the negatives'. The mean of either is the AUC.

    A row's placement is the share of the other class against which it is ranked rightly.
    """

    size: int
    total: int
    squares: int
    negatives: Sums
    binning: float = 0.0  # the most that binning may have moved the AUC, as a share of the range

    def pooled(self) -> Sums:
        """The sums of a plain mean over the rarer class that has this AUC's value, and DeLong's variance."""
        classes = Sums(*self[:3]), self.negatives
        if not (size := min(each.size for each in classes)):
            return Sums(0, 0, 0)
        auc, variance = self.total / (self.size * U), sum(each.variance / each.size for each in classes)
        return Sums(size, round(auc * U) * size, round((size * variance + auc**2) * U) * size)


AnySums = Sums | ClippedSums | RankSums


class Moments(NamedTuple):
    """Sums as shares of the range. `size` and `square` have a row for each class; a mean uses the first."""

    mean: Floats  # NaN without units
    size: Floats
    square: Floats  # the mean square, rounded up
    moved: Floats  # by clipping or binning: the rows are the `shift`, `below` and `above` of `ClippedSums`

    @classmethod
    def of(cls, sums: Sequence[AnySums]) -> "Moments":
        table, moved = np.zeros((2, len(sums), 3)), np.zeros((3, len(sums)))
        flat = np.fromiter(chain.from_iterable(map(itemgetter(0, 1, 2), sums)), np.float64, 3 * len(sums))
        table[0] = flat.reshape(-1, 3)
        for at in [at for at, each in enumerate(sums) if len(each) > 3]:
            if isinstance(each := sums[at], RankSums):
                table[1, at], moved[1:, at] = each.negatives, each.binning
            else:
                moved[:, at] = each[3:]
        size, total, squares = table.transpose(2, 0, 1)
        scale = np.where(size > 0, size * U, np.nan)
        return cls(total[0] / scale[0], size, squares / scale + 2 / U, moved)
