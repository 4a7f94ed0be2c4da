"""What a scan returns: sums over independent units, which are integers on the fixed-point scale."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from daskholdout._arrays import Floats, Ints, where_true
from daskholdout._core.precisions import Curve
from daskholdout._core.scale import U

NOT_MOVED = 0.0, 0.0, 0.0
_NO_CURVES = np.empty(0, object)


class Sums(NamedTuple):
    """The sums of a mean.

    Without clipping the mean would be higher by the first number of `moved`. That may be too high by the
    second, or too low by the third. All three are shares of the range.
    """

    size: int
    total: int
    squares: int  # each square is divided by U and rounded down
    moved: tuple[float, float, float] = NOT_MOVED

    @property
    def mean(self) -> float:
        """As a share of the range, or NaN without units."""
        return self.total / (self.size * U) if self.size else math.nan

    @property
    def variance(self) -> float:
        return max(0.0, self.squares / (self.size * U) - self.mean * self.mean)

    def pooled(self) -> "Sums":
        return self


class GroupSums(NamedTuple):
    """The `Sums` of a mean with `by=`, with a column for each group."""

    table: Floats  # the sizes, totals and squares
    moved: Floats | None = None


class ClassMoments(NamedTuple):
    """One class of an AUC. A unit's placement is the share of the other class that it ranks rightly.

    All but the size are means over the units. A weight is a share of the heaviest, and 1 without weights.
    """

    size: int
    square: float  # of weight times placement
    cross: float  # of squared weight times placement
    weight: float = 1.0
    weight_square: float = 1.0


class RankSums(NamedTuple):
    """With `curves`, of a difference of average precisions.

    A class's spread about the mean is then that of the two influences' difference. A negative's weight is the
    odds of a positive, so that `pooled` has the difference's variance.
    """

    mean: float  # the AUC, or the difference of two, as a share of its range
    positives: ClassMoments
    negatives: ClassMoments
    disorder: float  # the share of pairs that a score ranks wrongly, averaged over the scores
    moved: tuple[float, float, float] = NOT_MOVED  # from the AUC of the exact scores, over all rows
    curves: tuple[Curve, ...] = ()

    def pooled(self) -> Sums:
        """The sums of a plain mean over the rarer class that has this AUC's value, and DeLong's variance."""
        classes = self.positives, self.negatives
        if not (size := min(side.size for side in classes)):
            return Sums(0, 0, 0)
        variance = sum(
            max(0.0, side.square - 2 * self.mean * side.cross + self.mean**2 * side.weight_square)
            / (side.size * side.weight**2)
            for side in classes
        )
        squares = round((size * variance + self.mean**2) * U) * size
        return Sums(size, round(self.mean * U) * size, squares, self.moved)


AnySums = Sums | GroupSums | RankSums


class SumsTable(Mapping[Any, Any]):
    """One scan's sums, with a column for each group of each measure. They are taken apart on demand."""

    def __init__(
        self,
        measures: Sequence[Any],
        starts: Ints,
        table: NDArray[Any],
        moved: Floats,
        others: dict[int, Any],
    ) -> None:
        """`starts` has each measure's first column, and `others` the results that are no sums, by place."""
        self.measures, self._starts, self._others = measures, starts, others
        self._table, self.columns = table, GroupSums(table.astype(np.float64), moved)

    @cached_property
    def _by_measure(self) -> dict[Any, Any]:
        table, moved = self.columns
        assert moved is not None
        results: list[Any] = list(map(Sums, *self._table[:, self._starts].tolist()))
        for at in where_true(moved[:, self._starts].any(axis=0)).tolist():
            results[at] = results[at]._replace(moved=tuple(moved[:, self._starts[at]].tolist()))
        for at, measure in enumerate(self.measures):
            if at in self._others:
                results[at] = self._others[at]
            elif by := getattr(measure, "by", None):
                own = slice(self._starts[at], self._starts[at] + len(by.groups))
                results[at] = GroupSums(table[:, own], moved[:, own] if moved[:, own].any() else None)
        return dict(zip(self.measures, results, strict=True))

    def __getitem__(self, measure: Any) -> Any:
        return self._by_measure[measure]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.measures)

    def __len__(self) -> int:
        return len(self.measures)


class Moments(NamedTuple):
    """Sums as shares of the range, with a column for each mean.

    The fields of `ClassMoments` have a row for each class of an AUC. A plain mean uses the first, which is
    the only one if there is no AUC.
    """

    mean: Floats  # NaN without units
    size: Floats
    square: Floats
    cross: Floats
    weight: Floats
    weight_square: Floats
    disorder: Floats
    moved: Floats
    curves: NDArray[Any] = _NO_CURVES  # each mean's `RankSums.curves` or None. It is empty if none has any

    @classmethod
    def of(cls, sums: Sequence[AnySums]) -> "Moments":
        widths = [one.table.shape[1] if type(one) is GroupSums else 1 for one in sums]
        count, rankings = sum(widths), {}
        table, moved = np.zeros((2, 3, count))
        plain: dict[int, Sums] = {}
        for one, end in zip(sums, accumulate(widths), strict=True):
            if isinstance(one, Sums):
                plain[end - 1] = one
            elif isinstance(one, RankSums):
                rankings[end - 1], moved[:, end - 1] = one, one.moved
            else:
                groups = slice(end - one.table.shape[1], end)
                table[:, groups], moved[:, groups] = one.table, 0 if one.moved is None else one.moved
        if plain:
            *integers, shifts = zip(*plain.values(), strict=True)
            table[:, list(plain)], moved[:, list(plain)] = integers, np.transpose(shifts)
        size, total, squares = table
        scale = np.where(size > 0, size * U, np.nan)
        mean, disorder = total / scale, np.zeros(count)
        classes = np.zeros((5, 1 + bool(rankings), count))
        classes[:3, 0] = size, squares / scale, mean
        classes[3:] = 1
        curves = np.empty(count, object) if any(one.curves for one in rankings.values()) else _NO_CURVES
        for at, ranking in rankings.items():
            classes[:, :, at] = np.transpose([ranking.positives, ranking.negatives])
            mean[at], disorder[at] = ranking.mean, ranking.disorder
            if ranking.curves:
                curves[at] = ranking.curves
        return cls._make([mean, *classes, disorder, moved, curves])

    @classmethod
    def of_measures(cls, measures: Sequence[Any], sums: Mapping[Any, AnySums]) -> "Moments":
        if isinstance(sums, SumsTable) and sums.measures == measures:
            return cls.of([sums.columns])
        return cls.of([sums[measure] for measure in measures])

    def take(self, columns: Any) -> "Moments":
        if isinstance(columns, np.ndarray) and np.array_equal(columns, np.arange(len(self.mean))):
            return self
        return Moments(*(field[..., columns] for field in (self if self.curves.size else self[:-1])))

    def spreads(self, centre: Floats) -> Floats:
        """For each class, the mean square of weight times the distance from the centre."""
        return np.maximum(0, self.square - 2 * centre * self.cross + centre**2 * self.weight_square)
