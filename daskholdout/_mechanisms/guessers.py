"""What the guessers over a finite domain share. Their state depends on released corrections alone."""

import math
from typing import NamedTuple

from daskholdout import _arguments as arguments
from daskholdout._core.bands import Outcome
from daskholdout._core.scale import U
from daskholdout.errors import UsageError

LEAST_TOLERANCE = 1e-6


class Limits(NamedTuple):
    """A guesser's promise: at this tolerance, fewer than `budget` of its guesses are ever corrected."""

    tolerance: int
    budget: int


def checked_tolerance(tolerance: float) -> float:
    if (share := arguments.probability("tolerance", tolerance)) < LEAST_TOLERANCE:
        raise UsageError(f"tolerance must be at least {LEAST_TOLERANCE:g}, not {share:g}.")
    return share


def on_scale(tolerance: float) -> int:
    """The tolerance on the fixed-point scale. It is one step wider, to allow for the guess's rounding."""
    return min(U, math.ceil(tolerance * U) + 1)


def is_above(outcome: Outcome) -> bool:
    """Whether a corrected mean lies above its guess.

    It is over a tolerance from the guess and no cell is wider than that, so its whole cell is on its side.
    """
    assert outcome.cell is not None
    return (2 * outcome.cell + 1) * U > 2 * outcome.band.guess * outcome.band.cells
