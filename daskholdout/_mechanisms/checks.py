"""The one transition that every mechanism shares.

A check is fixed before the holdout is seen. It names a band of means that is free to confirm and
a grid on which to reveal any other mean. It has exactly one verdict:

    confirmed   the mean lies in the band; a tie confirms     free
    corrected   it does not; its cell is revealed             spends 1
    void        the slice is smaller than its floor           spends 1

`confirms` and `cell_of` are the only code that reads a holdout total. All that follows is computed from the
`Outcome`, which holds nothing but what may be released.
"""

import itertools
from dataclasses import dataclass
from math import ceil, log, sqrt
from typing import Literal, NamedTuple

from daskholdout._mechanisms import bounds
from daskholdout._mechanisms.scale import Range, U
from daskholdout.errors import BudgetExhausted, MarginTooSmall

Verdict = Literal["confirmed", "corrected", "void"]

# A value is rounded to the scale at most twice, by half a step each time: for its row, and for its unit.
ROUNDING = 1 / U + 1e-15
_JUMPS = 12


class Check(NamedTuple):
    floor: int
    guess: int
    least: int
    most: int
    cells: int

    @classmethod
    def around(cls, floor: int, guess: int, tolerance: int) -> "Check":
        return cls(floor, guess, guess - tolerance, guess + tolerance, bounds.cells(tolerance))

    @classmethod
    def paid(cls, floor: int, guess: int, tolerance: int) -> "Check":
        """A check with an empty band, which therefore always reveals a cell."""
        return cls(floor, guess, 1, 0, bounds.cells(tolerance))

    @classmethod
    def beyond(cls, floor: int, threshold: int, upward: bool) -> "Check":
        """AboveThreshold: one side is free, and the other spends without revealing more."""
        return cls(floor, threshold, *((threshold, U) if upward else (0, threshold)), 1)

    @property
    def cost(self) -> float:
        """The log of the number of outcomes that spend: each cell, and void."""
        return log(self.cells + 1)


class Outcome(NamedTuple):
    check: Check
    number: int
    charge: float
    verdict: Verdict
    cell: int | None = None

    @property
    def estimate(self) -> float | None:
        if self.verdict == "confirmed":
            return self.check.guess / U
        return None if self.cell is None else (self.cell + 0.5) / self.check.cells

    @property
    def revealed(self) -> tuple[float, float]:
        """What the verdict says of the holdout's own mean."""
        _, _, least, most, cells = self.check
        if self.verdict == "confirmed":
            return band(least, most)
        if self.cell is None:
            return 0.0, 1.0
        if cells == 1 and least <= most:
            return (most / U, 1.0) if least <= 0 else (0.0, least / U)
        return self.cell / cells, (self.cell + 1) / cells

    @property
    def interval(self) -> tuple[float, float]:
        """Bounds on the population's mean."""
        return interval(*self.revealed, self.check.floor, self.charge)


def band(least: int, most: int) -> tuple[float, float]:
    return max(0, least) / U, min(U, most) / U


def interval(least: float, most: float, floor: int, charge: float) -> tuple[float, float]:
    """Bounds on the population's mean, from bounds on the holdout's."""
    return (
        max(0.0, bounds.lower(least, floor, charge) - ROUNDING),
        min(1.0, bounds.upper(most, floor, charge) + ROUNDING),
    )


def nearest(total: int, count: int) -> int:
    """The point of the scale that is nearest to the mean."""
    return (2 * total + count) // (2 * count)


def confirms(floor: int, least: int, most: int, total: int, count: int) -> bool:
    return count >= floor and count * least <= total <= count * most


def cell_of(total: int, count: int, cells: int) -> int:
    return min(cells - 1, cells * total // (count * U))


@dataclass(slots=True)
class Account:
    """All that a study's past contributes to its next interval."""

    budget: int
    delta: float
    checks: int = 0
    spent: int = 0
    cost: float = 0.0

    @property
    def halted(self) -> bool:
        return self.spent >= self.budget

    @property
    def next_charge(self) -> float:
        return bounds.charge(self.checks + 1, self.spent, self.cost, self.delta)

    def next_charges(self, count: int) -> list[float]:
        """If none of these checks is spent."""
        spent, cost, delta = self.spent, self.cost, self.delta
        return [bounds.charge(self.checks + step, spent, cost, delta) for step in range(1, count + 1)]

    def require_room(self) -> None:
        if self.halted:
            raise BudgetExhausted(
                f"The budget of {self.budget} wrong guesses is spent. Raise it or move to a fresh holdout."
            )

    def decide(self, check: Check, total: int, count: int) -> Outcome:
        self.require_room()
        charge = self.next_charge
        self.checks += 1
        if confirms(check.floor, check.least, check.most, total, count):
            return Outcome(check, self.checks, charge, "confirmed")
        self.spent += 1
        self.cost += check.cost
        if count < check.floor:
            return Outcome(check, self.checks, charge, "void")
        return Outcome(check, self.checks, charge, "corrected", cell_of(total, count, check.cells))


def confirmed_margin(floor: int, guess: int, tolerance: int, charge: float) -> float:
    """How far from the guess the interval reaches if the guess is confirmed."""
    low, high = Outcome(Check.around(floor, guess, tolerance), 0, charge, "confirmed").interval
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


def margin_check(floor: int, guess: int, margin: float, span: Range, charge: float) -> Check:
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
    check = Check.around(floor, guess, tolerance)
    # By Pinsker's inequality no interval reaches further than this root beyond its cell.
    half_cell = share - sqrt(charge / (2 * floor)) - ROUNDING
    return check._replace(cells=cells_within(half_cell)) if half_cell > ROUNDING else check


def cells_within(reach: float) -> int:
    """The fewest cells whose every point is within `reach` of a centre. A single cell would mean a gate."""
    return max(2, ceil(0.5 / reach))


def out_of_reach(margin: float, least: float) -> MarginTooSmall:
    return MarginTooSmall(
        f"A margin of {margin:g} is out of reach: the least possible is now {least * 1.001:.4g}. "
        "Ask for well over that, since a margin near it leaves almost no room for the guess to be off."
    )
