"""How far clipping to a default range moved a mean. The scan that sums the mean finds that too."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskholdout._arrays import Floats
from daskholdout._core.scale import ROUNDING, Range
from daskholdout._engine.kernel import opcodes as oc
from daskholdout._engine.kernel.opcodes import NONE
from daskholdout._engine.lowering.core import Lowering

_STEPS = 2.0 ** (oc.LIMB_BITS * np.arange(oc.LIMBS) - oc.LIMB_PRECISION)
_RELATIVE_ERROR = 2.0 ** (oc.LIMB_BITS - oc.LIMB_PRECISION)


def lower(
    lowering: Lowering, real: int, span: Range, chosen: int, bin_of_row: int = NONE, bins: int = 1
) -> int:
    """Add the sums of what is cut off to the program, and return their first slot."""
    known = lowering.add(oc.KNOWN_FLOAT, real)
    differs = lowering.add(oc.FLOAT_EQUAL, real, lowering.clipped(real, span), known, m=True)
    beyond = lowering.add(oc.AND, differs, chosen, chosen)
    return lowering.assembler.with_range(oc.EXCESS, oc.EXCESS_SLOTS * bins, (real, beyond, bin_of_row), span)


def moved(excess: NDArray[Any], sizes: NDArray[Any]) -> Floats:
    """`Sums.moved` as three rows, from a row of slots for each mean."""
    sides = excess.astype(np.float64).reshape(-1, 2, oc.LIMBS + 1)
    below, above = (sides[..., :-1] @ _STEPS).T / np.maximum(1, sizes.astype(np.float64))
    error = ((below + above) * _RELATIVE_ERROR + ROUNDING) * sides.any(axis=(1, 2))
    return np.array([above - below, *np.where(sides[..., -1].T > 0, np.inf, error)])
