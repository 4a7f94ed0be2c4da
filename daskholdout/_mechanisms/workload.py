"""A class of counting queries over a grid, held by the few axes that each query reads."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from daskholdout._arrays import Ints
from daskholdout.errors import QueryError

MAX_ENTRIES = 50_000_000


class Block(NamedTuple):
    """The queries that read the same axes. A query's support is the cells that it counts."""

    axes: tuple[int, ...]
    positions: Sequence[int]  # of its queries in the workload
    supports: Sequence[NDArray[np.int32]]

    @classmethod
    def of(cls, axes: tuple[int, ...], positions: Sequence[int], rows: Iterable[NDArray[Any]]) -> "Block":
        supports, entries = [], 0
        for row in rows:
            supports.append(np.flatnonzero(row).astype(np.int32))
            if (entries := entries + len(supports[-1])) > MAX_ENTRIES:
                raise QueryError(
                    f"Queries on the same columns hold in over {MAX_ENTRIES:,} cells in all. "
                    "Release fewer queries, or let each read fewer columns."
                )
        return cls(axes, positions, supports)

    def atoms(self, cells: int) -> Ints:
        """A label for each cell of the table, shared by those that no query of the block tells apart."""
        labels, used = np.zeros(cells, np.int64), 1
        for support in self.supports:
            split = np.unique(labels[support], return_inverse=True)[1] if len(support) > 1 else 0
            labels[support] = used + split
            used += len(support)
        return _renumbered(labels)


@dataclass(frozen=True, eq=False)
class Workload:
    shape: tuple[int, ...]
    blocks: Sequence[Block]

    @property
    def cells(self) -> int:
        return math.prod(self.shape)

    @property
    def queries(self) -> int:
        return sum(len(block.positions) for block in self.blocks)

    def table_shape(self, axes: tuple[int, ...]) -> tuple[int, ...]:
        """The shape in which a table over these axes broadcasts to the grid."""
        return tuple(size if at in axes else 1 for at, size in enumerate(self.shape))

    def table(self, histogram: NDArray[Any], axes: tuple[int, ...]) -> NDArray[Any]:
        """The histogram summed over all other axes, flat."""
        table, before = histogram, 1
        # One axis at a time from the front, which NumPy does many times faster than all at once.
        for at, size in enumerate(self.shape):
            if at in axes:
                before *= size
            else:
                table = np.einsum("abc->ac", table.reshape(before, size, -1))
        return table.ravel()

    def totals(self, histogram: Ints) -> Ints:
        """How many rows each query counts."""
        totals = np.zeros(self.queries, np.int64)
        for block in self.blocks:
            table = self.table(histogram, block.axes)
            totals[block.positions] = [table[support].sum() for support in block.supports]
        return totals

    def atoms(self, enough: int) -> Ints:
        """A label for each cell, shared by those that no query tells apart. Stops past `enough` labels."""
        labels = np.zeros(self.shape, np.int64)
        for block in self.blocks:
            shape = self.table_shape(block.axes)
            own = block.atoms(math.prod(shape)).reshape(shape)
            labels = _renumbered(labels * (own.max() + 1) + own)
            if labels.max() >= enough:
                break
        return labels.ravel()

    def columns(self, cells: Ints) -> NDArray[np.bool_]:
        """Whether each query holds in each of these cells."""
        matrix = np.zeros((self.queries, len(cells)), np.bool_)
        indices = np.unravel_index(cells, self.shape)
        for block in self.blocks:
            places = np.ravel_multi_index(indices, self.table_shape(block.axes), mode="clip")
            matrix[block.positions] = [np.isin(places, support) for support in block.supports]
        return matrix


def _renumbered(labels: Ints) -> Ints:
    return np.unique(labels, return_inverse=True)[1].reshape(labels.shape)
