"""Names for the arrays that recur."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]


def ranges(starts: Ints, counts: Ints) -> Ints:
    """The integers from each start on, as many as its count, end to end."""
    ends = np.cumsum(counts)
    return np.asarray(np.arange(ends[-1] if len(ends) else 0) + np.repeat(starts - ends + counts, counts))


def copied(records: NDArray[Any]) -> NDArray[Any]:
    """NumPy would copy the fields one by one, which takes twenty times as long."""
    return records.view(f"V{records.itemsize}").copy().view(records.dtype)
