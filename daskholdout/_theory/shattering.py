"""Shattering and VC dimension of a class of predicates."""

import reprlib
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from daskholdout import _arguments as arguments
from daskholdout._mechanisms import matrices
from daskholdout.errors import UsageError

MAX_STEPS = 20_000_000
_QUERIES_IN_STEP = 2000


@dataclass(frozen=True)
class VCDimension:
    """The size of a largest shattered set, and its points as column numbers.

    Examples:
        >>> dh.theory.vc_dimension([[0, 0], [0, 1]]).witness
        (1,)
    """

    dimension: int
    witness: tuple[int, ...]  # the columns of a largest shattered set


def shatters(queries: ArrayLike, points: Iterable[int]) -> bool:
    """Whether each subset of these points, given as column numbers, is picked out by some query.

    Examples:
        >>> intervals = [[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [0, 1, 1]]
        >>> dh.theory.shatters(intervals, [0, 1]), dh.theory.shatters(intervals, [0, 1, 2])
        (True, False)
    """
    matrix = matrices.predicates(queries)
    if not isinstance(points, Iterable):
        raise UsageError(f"points must be a list of column numbers, not {reprlib.repr(points)}.")
    columns = sorted({arguments.whole("Each point", point, 0) for point in points})
    if columns and columns[-1] >= matrix.shape[1]:
        raise UsageError(f"There is no point {columns[-1]}. Give columns from 0 to {matrix.shape[1] - 1}.")
    return bool(len(matrices.distinct_rows(matrix[:, columns])) == 2 ** len(columns))


def vc_dimension(queries: ArrayLike) -> VCDimension:
    """The size of a largest shattered set, and that set. Rows are queries and columns are points.

    Examples:
        >>> dh.theory.vc_dimension([[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [0, 1, 1]])
        VCDimension(dimension=2, witness=(0, 1))
    """
    matrix = matrices.distinct_rows(matrices.predicates(queries))
    # A set of queries is the bits of an integer. Of points that lie in the same queries, the first will do.
    points: dict[int, int] = {}
    for at, column in enumerate(np.packbits(matrix, axis=0, bitorder="little").T):
        points.setdefault(int.from_bytes(column.tobytes(), "little"), at)
    search = _Search(len(matrix))
    search.extend((), [(1 << len(matrix)) - 1], list(points))
    return VCDimension(len(search.best), tuple(sorted(points[each] for each in search.best)))


class _Search:
    """Subsets of a shattered set are shattered, so sets grow a point at a time."""

    def __init__(self, queries: int) -> None:
        self.best: tuple[int, ...] = ()
        self._most = queries.bit_length() - 1
        self._steps, self._step = 0, 1 + queries // _QUERIES_IN_STEP

    def extend(self, chosen: tuple[int, ...], groups: list[int], candidates: list[int]) -> None:
        """Each group holds the queries that pick one subset of the chosen points."""
        if len(chosen) > len(self.best):
            self.best = chosen
        candidates = self._splitting(groups, candidates, 1 << (len(self.best) - len(chosen)))
        for at, point in enumerate(candidates):
            if min(self._most, len(chosen) + len(candidates) - at) <= len(self.best):
                return
            halves = [half for group in groups for half in (group & point, group & ~point)]
            self.extend((*chosen, point), halves, candidates[at + 1 :])

    def _splitting(self, groups: list[int], candidates: list[int], least: int) -> list[int]:
        """The points that leave each half of each group the `least` queries it needs to beat the best."""
        for size, group in sorted((group.bit_count(), group) for group in groups):
            self._steps += self._step * (len(candidates) + len(groups))
            most = size - least
            if not (
                candidates := [each for each in candidates if least <= (group & each).bit_count() <= most]
            ):
                break
        if self._steps > MAX_STEPS:
            raise UsageError(
                f"The search passed its limit of {MAX_STEPS:,} steps, with the VC dimension between "
                f"{len(self.best)} and {self._most}. Give fewer points."
            )
        return candidates
