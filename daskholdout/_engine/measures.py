"""What the engine can be asked for, and what it gives back."""

import hashlib
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from daskholdout._mechanisms import bounds
from daskholdout._mechanisms.scale import UNIT, Range
from daskholdout._query.nodes import Node

MAX_GROUPS = 2000


class Mean(NamedTuple):
    """The sums of `value` on the fixed-point scale, over rows where it is not null and `where` is true."""

    value: Node
    where: Node | None
    range: Range

    @property
    def text(self) -> str:
        return f"{self.value.text} {self.where and self.where.text} {self.range.low!r} {self.range.high!r}"

    @property
    def covers_every_row(self) -> bool:
        return self.where is None and self.value.never_null


class Sums(NamedTuple):
    size: int
    total: int
    squares: int

    @property
    def variance(self) -> float:
        return bounds.variance(*self)


class Extent(NamedTuple):
    """The least and greatest finite value, or None if there is none."""

    value: Node

    @property
    def text(self) -> str:
        return f"extent {self.value.text}"


class Ranking(NamedTuple):
    """The AUC of `score`, binned at `edges`, as the sums of a mean over the rarer class."""

    positive: Node
    score: Node
    where: Node | None
    edges: bytes  # of float64, since bytes remember their hash

    @property
    def range(self) -> Range:
        return UNIT

    @property
    def covers_every_row(self) -> bool:
        return False

    @property
    def text(self) -> str:
        edges = hashlib.sha256(self.edges).hexdigest()
        return f"auc {self.positive.text} {self.score.text} {self.where and self.where.text} {edges}"


Measure = Mean | Ranking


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
