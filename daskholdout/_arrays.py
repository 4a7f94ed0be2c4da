"""Names for the arrays that recur, and small steps on them."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]


# A small batch calls these two some fifty times, and NumPy's own take several times as long on short arrays.
def where_true(flags: Any) -> Ints:
    places: Ints = flags.nonzero()[0]
    return places


def clip(values: Any, least: Any, most: Any) -> Floats:
    clipped: Floats = np.minimum(np.maximum(values, least), most)
    return clipped


def pairs(ends: Sequence[tuple[float, float]]) -> Floats:
    """The first of each, and in a second row the second."""
    return np.fromiter(chain.from_iterable(ends), np.float64, 2 * len(ends)).reshape(-1, 2).T.copy()


def ranges(starts: Ints, counts: Ints) -> Ints:
    """The integers from each start on, as many as its count, end to end."""
    ends = counts.cumsum()
    return np.asarray(np.arange(ends[-1] if len(ends) else 0) + (starts - ends + counts).repeat(counts))


def as_slice(places: Ints) -> slice | Ints:
    """For places that rise, an index that takes no copy if they have no gap."""
    first, last = int(places[0]), int(places[-1])
    return slice(first, last + 1) if last - first == len(places) - 1 else places
