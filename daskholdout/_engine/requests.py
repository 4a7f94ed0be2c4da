"""What the engine can be asked about the analyst's own splits and about a domain, and what it gives back."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from daskholdout._query.nodes import Node

MAX_GROUPS = 2000


class Extent(NamedTuple):
    """The least and greatest finite value, or None if there is none."""

    value: Node

    @property
    def text(self) -> str:
        return f"extent {self.value.text}"


class Groups(NamedTuple):
    """The set of distinct key tuples where `where` is true, cut short once it is larger than MAX_GROUPS."""

    keys: tuple[Node, ...]
    where: Node | None

    @property
    def text(self) -> str:
        return f"groups {[key.text for key in self.keys]} {self.where and self.where.text}"


class Cells(NamedTuple):
    """The number of rows for each value of `cell`, which lies in range(size)."""

    cell: Node
    size: int


class Distribution(NamedTuple):
    """The values where `where` is true, as a `Histogram`."""

    value: Node
    where: Node | None


class Histogram(NamedTuple):
    points: NDArray[np.float64]  # ascending; each stands for the values from it up to the next
    units: NDArray[np.float64]
    infinite: tuple[float, float]  # the units at minus and at plus infinity, which have no point

    def quantiles(self, levels: ArrayLike) -> NDArray[np.float64]:
        """Of the finite values."""
        below = np.cumsum(self.units)
        return np.asarray(self.points[np.searchsorted(below[:-1], np.asarray(levels) * below[-1])])
