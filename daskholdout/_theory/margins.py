"""Under the lectures' rule, the check whose interval stays within a margin."""

import itertools
from math import ceil, sqrt

from daskholdout._core.bands import Band, Outcome
from daskholdout._core.scale import ROUNDING, Range, U
from daskholdout._mechanisms.refusals import out_of_reach

_JUMPS = 12


def confirmed_margin(floor: int, guess: int, tolerance: int, charge: float) -> float:
    """How far from the guess the interval reaches if the guess is confirmed."""
    low, high = Outcome(Band.around(floor, guess, tolerance), 0, charge, "confirmed").interval
    return max(guess / U - low, high - guess / U)


def widest_tolerance(floor: int, guess: int, margin: float, charge: float) -> int | None:
    """The largest tolerance whose confirmed interval stays within `margin` of the guess, if any does."""
    fits, too_wide, trial = 0, U + 1, 1
    for attempt in itertools.count():
        spare = margin - confirmed_margin(floor, guess, trial, charge)
        fits, too_wide = (trial, too_wide) if spare >= 0 else (fits, trial)
        if too_wide - fits == 1:
            break
        # The interval grows about as fast as the tolerance, so a few jumps usually land on the answer.
        aim = trial + int(min(spare, 1) * U) if attempt < _JUMPS else (fits + too_wide) // 2
        trial = min(max(aim, fits + 1), too_wide - 1)
    return fits or None


def margin_check(floor: int, guess: int, margin: float, span: Range, charge: float) -> Band:
    """The cheapest check whose interval stays within `margin`, in the units of `span`, of its answer.

    The band is as wide, and the cells are as few, as the margin allows. Near an end of the range a margin
    can be in reach of the guess but not of every cell; the cells are then as wide as the tolerance.
    """
    width = span.high - span.low
    # A confirmed answer is the guess as it was given, before it was rounded to the scale.
    share = margin / width - ROUNDING
    tolerance = widest_tolerance(floor, guess, share, charge)
    if tolerance is None:
        raise out_of_reach(margin, (confirmed_margin(floor, guess, 1, charge) + ROUNDING) * width)
    check = Band.around(floor, guess, tolerance)
    # By Pinsker's inequality no interval reaches further than this root beyond its cell.
    half_cell = share - sqrt(charge / (2 * floor)) - ROUNDING
    return check._replace(cells=cells_within(half_cell)) if half_cell > ROUNDING else check


def cells_within(reach: float) -> int:
    """The fewest cells whose every point is within `reach` of a centre. There are at least two."""
    return max(2, ceil(0.5 / reach))
