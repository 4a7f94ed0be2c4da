"""The lectures' rule, which ledger format 1 used for every study. A check has exactly one verdict:

confirmed   the mean lies in the band; a tie confirms     free
corrected   it does not; its cell is revealed             spends 1
void        the slice is smaller than its floor           spends 1
"""

from dataclasses import dataclass
from math import ceil, exp, lgamma, log, log1p, sqrt
from typing import Literal, NamedTuple

from daskholdout._core.account import schedule
from daskholdout._core.scale import ROUNDING, U

Verdict = Literal["confirmed", "corrected", "void"]
# Covers the floating-point error of the solver, so that its ends err outward.
_OUTWARD = 1e-13


def charge(number: int, spent: int, cost: float, delta: float) -> float:
    """L for check `number` (from 1), after `spent` spent checks whose ln(outcomes) add up to `cost`."""
    placements = lgamma(number) - lgamma(spent + 1) - lgamma(number - spent) if spent else 0.0
    return log(2 * (spent + 1) * (spent + 2) / (delta * schedule(number))) + placements + cost


def upper(mean: float, n: float, charge: float) -> float:
    """The greatest p with n * kl(mean, p) <= charge."""
    limit, rest = charge / n, 1 - mean
    if rest <= 0:
        return 1.0
    if mean <= 0:
        return min(1.0, 1 - exp(-limit) + _OUTWARD)
    # Each start is at or past the root, and Newton's steps on a convex function stay on that side.
    gap = min(
        limit + sqrt(limit * (limit + 2 * mean)),
        sqrt(2 * limit * (0.25 if mean < 0.5 else mean * rest)),
        rest * (1 - exp((mean * log(mean) - limit) / rest)),
    )
    if rest - gap < _OUTWARD:
        return 1.0
    while True:
        excess = -mean * log1p(gap / mean) - rest * log1p(-gap / rest) - limit
        step = excess * (mean + gap) * (rest - gap) / gap
        gap -= step
        if step < 1e-6 * min(gap, rest - gap) or step < 1e-15:
            return min(1.0, mean + gap + _OUTWARD)


def lower(mean: float, n: float, charge: float) -> float:
    """The least p with n * kl(mean, p) <= charge."""
    return 1 - upper(1 - mean, n, charge)


class Band(NamedTuple):
    floor: int
    guess: int
    least: int
    most: int
    cells: int

    @classmethod
    def around(cls, floor: int, guess: int, tolerance: int) -> "Band":
        return cls(floor, guess, guess - tolerance, guess + tolerance, ceil(U / tolerance))

    @property
    def cost(self) -> float:
        """The log of the number of outcomes that spend, which are each cell and void."""
        return log(self.cells + 1)


class Outcome(NamedTuple):
    band: Band
    number: int
    charge: float
    verdict: Verdict
    cell: int | None = None

    @property
    def estimate(self) -> float | None:
        if self.verdict == "confirmed":
            return self.band.guess / U
        return None if self.cell is None else (self.cell + 0.5) / self.band.cells

    @property
    def revealed(self) -> tuple[float, float]:
        """What the verdict says of the holdout's own mean."""
        _, _, least, most, cells = self.band
        if self.verdict == "confirmed":
            return max(0, least) / U, min(U, most) / U
        if self.cell is None:
            return 0.0, 1.0
        if cells == 1 and least <= most:
            return (most / U, 1.0) if least <= 0 else (0.0, least / U)
        return self.cell / cells, (self.cell + 1) / cells

    @property
    def interval(self) -> tuple[float, float]:
        """Bounds on the population's mean."""
        (least, most), n = self.revealed, self.band.floor
        low, high = lower(least, n, self.charge), upper(most, n, self.charge)
        return max(0.0, low - ROUNDING), min(1.0, high + ROUNDING)


def cell_of(total: int, count: int, cells: int) -> int:
    return min(cells - 1, cells * total // (count * U))


@dataclass(slots=True)
class BandAccount:
    """All that a study's past contributes to its next interval."""

    delta: float
    checks: int = 0
    spent: int = 0
    cost: float = 0.0

    @property
    def next_charge(self) -> float:
        return charge(self.checks + 1, self.spent, self.cost, self.delta)

    def decide(self, band: Band, total: int, count: int) -> Outcome:
        charge = self.next_charge
        self.checks += 1
        if count >= band.floor and count * band.least <= total <= count * band.most:
            return Outcome(band, self.checks, charge, "confirmed")
        self.spent += 1
        self.cost += band.cost
        if count < band.floor:
            return Outcome(band, self.checks, charge, "void")
        return Outcome(band, self.checks, charge, "corrected", cell_of(total, count, band.cells))
