"""Multiplicative weights: guess from a distribution over the cells, and tilt it toward each correction.

With step 4η, a correction lowers the relative entropy from the holdout to the distribution by more than 2η².
That entropy starts at no more than -ln of the least starting share, and is never negative.
"""

import math

import numpy as np

from daskholdout import _arguments as arguments
from daskholdout._arrays import Floats, Ints
from daskholdout._core.scale import U
from daskholdout._mechanisms.guessers import Limits, checked_tolerance, on_scale
from daskholdout.errors import UsageError

_LN2 = 0.6931471805599453
_TAYLOR = [1 / math.factorial(power) for power in range(12, -1, -1)]
_STEP = 1 << 14


class Weights:
    def __init__(self, cells: int, *, tolerance: float, start: Ints | None = None) -> None:
        """`start` is train's histogram. A little of the uniform is mixed in, to rule no cell out."""
        cells, tolerance = arguments.whole("cells", cells), checked_tolerance(tolerance)
        self._prior: Floats | float = 1.0
        entropy = math.log(cells)
        if start is not None:
            if start.shape != (cells,) or start.min() < 0 or not (rows := int(start.sum())):
                raise UsageError(f"start must hold {cells:,} counts, not all zero.")
            # The mixture moves a first guess by less than a quarter of the tolerance.
            self._prior = start / rows + tolerance / (4 * cells)
            entropy = math.log((1 + tolerance / 4) / self._prior.min())
        self.limits = Limits(on_scale(tolerance), math.floor(entropy / (2 * tolerance**2)) + 1)
        self._rate = 4 * tolerance / U
        # Exponents are summed as integers, so a weight that underflows can still recover.
        self._tilts = np.zeros(cells, np.int64)
        self._shares: tuple[Floats, int] | None = None

    def guess(self, values: Ints) -> int:
        """The weighted mean. Floats are only multiplied cell by cell, so every machine gets the same bits."""
        if self._shares is None:
            weights = self._prior * _exp((self._tilts - self._tilts.max()) * self._rate)
            weights = weights / weights.max()
            rough = int((weights * U).astype(np.int64).sum())
            weights *= 2.0**61 / rough
            self._shares = weights, int((weights * U).astype(np.int64).sum())
        weights, whole = self._shares
        return (2 * U * int((weights * values).astype(np.int64).sum()) + whole) // (2 * whole)

    def correct(self, values: Ints, guess: int, above: bool) -> None:
        self._tilts += values if above else -values
        self._shares = None


def _exp(exponents: Floats) -> Floats:
    """exp of numbers up to 0, from +, * and ldexp alone: the last bit of NumPy's depends on the processor."""
    result = np.empty_like(exponents)
    for start in range(0, len(exponents), _STEP):
        part = np.maximum(exponents[start : start + _STEP], -600.0)
        halvings = np.rint(part / _LN2)
        part -= halvings * _LN2
        series = np.full_like(part, _TAYLOR[0])
        for coefficient in _TAYLOR[1:]:
            series *= part
            series += coefficient
        result[start : start + _STEP] = np.ldexp(series, halvings.astype(np.int32))
    return result
