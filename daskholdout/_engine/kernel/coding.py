"""Two-byte codes that keep the order of floats, and so decide nearly every comparison with a constant.

A grid is an array of two floats: its centre, and its buckets per unit. A code is the number of a bucket.
Any grid gives right results: a poor one only makes more rows share the constant's code, and those are
compared as floats.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskholdout._engine.kernel import machine as mc
from daskholdout._engine.kernel.machine import compiled, floats
from daskholdout._engine.kernel.opcodes import BLOCK

_LAST = 2**15 - 1


def grid_over(values: NDArray[Any]) -> NDArray[np.float64]:
    """Return a grid a little wider than the values, ignoring the outermost 1% on each side."""
    finite = np.sort(values[np.isfinite(values)]).tolist() or [0.0]
    low, high = finite[len(finite) // 100], finite[-1 - len(finite) // 100]
    width = high - low if 1e-300 < high - low < 1e300 else 1.0
    return np.array([low + width / 2, 1.5 * _LAST / width])


@mc.inlined
def code_of(x: float, centre: float, scale: float) -> int:
    """NaN gets the least code, which no number has."""
    bucket = (x - centre) * scale
    bucket = -_LAST if bucket < -_LAST else bucket
    bucket = _LAST if bucket > _LAST else bucket
    return np.int32(bucket if bucket > -math.inf else -_LAST - 1)  # type: ignore[return-value]


@compiled
def _encode(out_at: int, x: Any, grid: int) -> None:
    out, centre, scale = mc.ints16(out_at), floats(grid)[0], floats(grid)[1]
    for i in range(BLOCK):
        out[i] = code_of(x[i], centre, scale)


@compiled
def encode(out: int, a: int, width: int, grid: int) -> None:
    _encode(out, mc.floats32(a), grid) if width == 4 else _encode(out, floats(a), grid)


@mc.entry_point
def encode_column(out: int, a: int, width: int, grid: int, rows: int) -> None:
    for start in range(0, rows, BLOCK):
        encode(out + 2 * start, a + width * start, width, grid)
