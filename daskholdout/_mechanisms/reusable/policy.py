"""How narrow a cell is worth its price, and what chance each surprise is given.

Nothing here bears on validity: the accountant prices whatever menus it is offered. The constants are tuned
on the census and the flights, with `benchmarks.validity`.
"""

import math
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy.special import entr, ndtr, ndtri_exp

from daskholdout._arrays import Floats, clip
from daskholdout._core.account import Account, schedule

# A centre cell reaches z standard deviations from the guess.
LEAST_Z, MOST_Z, PRECISE_Z = 0.7, 5.0, 0.5
CELL_NATS = 0.4  # what all the cells of a study's life are expected to cost
_CELL_NATS_FOR_PAID, _FEW_NATS = 0.25, 3.0
DECISION_INTEREST = 0.2  # a decision gets a wider and cheaper cell, since its side decides it
MOST_WIDENING_DOUBT, MOST_LEARNT_WIDENINGS = 0.02, 3
_PLAIN_Z = 1.959964
_LIGHT_TAIL = 0.15
_KEPT = 0.92
_DOUBT_FOR_SHARE, _MOST_DOUBT = 0.03, 0.6
_SAME_MISS, _MOST_FAMILIES = 3.0, 50


def outer_width(level: float) -> float:
    """The width of the cells around the centre cell, in standard deviations.

    It follows the reach, since finer cells would cost nats and hardly narrow the claim.
    """
    return max(1.0, min(2.0, 0.3 * math.sqrt(level)), 0.15 * math.sqrt(level))


@cache
def _prices() -> tuple[Floats, Floats]:
    """A grid of z, and the expected price of the cell at each."""
    z = np.linspace(0.25, MOST_Z + 0.5, 106)
    beyond = ndtr(-(z[:, None] + np.arange(20)))
    return z, entr(1 - 2 * beyond[:, 0]) + 2 * entr(-np.diff(beyond)).sum(axis=1)


def expected_price(z: Floats) -> Floats:
    return np.interp(z, *_prices())


def mass_beyond(z: Floats) -> Floats:
    return np.asarray(2 * ndtr(-z))


def centre_z(share: Floats, paid: float) -> Floats:
    """How far the centre cell of a check reaches, if it may have this share of `CELL_NATS`."""
    grid, prices = _prices()
    # One more nat matters less, the more have been paid.
    nats = CELL_NATS + _CELL_NATS_FOR_PAID * max(0.0, paid - _FEW_NATS)
    return clip(np.interp(-np.log(nats * share), -np.log(prices), grid), LEAST_Z, MOST_Z)


def least_doubt(share: Floats) -> Floats:
    return _DOUBT_FOR_SHARE * share


@dataclass
class Surprises:
    """How often an outcome has been one that the guess gave next to no chance."""

    outcomes: float = 0
    count: float = 0
    since: int = 0

    def doubt(self, least: Floats) -> Floats:
        """The chance to set aside for a surprise in each of the next outcomes, if none of them is one.

        It fades once the next surprise is overdue.
        """
        if not self.count:
            return least
        ahead = np.arange(len(least))
        rate = self.count / (self.outcomes + ahead + 1)
        learnt = 1.5 * rate * self.count / (self.count + 2) / (1 + (rate * (self.since + ahead) / 2) ** 2)
        return np.minimum(_MOST_DOUBT, least + learnt)

    def note(self, outcomes: int, was_last_a_surprise: bool) -> None:
        # Each surprise fades those before it, so that the rate is a recent one.
        kept = _KEPT if was_last_a_surprise and self.count > 2 else 1
        self.outcomes = kept * self.outcomes + outcomes
        self.count = kept * self.count + was_last_a_surprise
        self.since = 0 if was_last_a_surprise else self.since + outcomes


class Miss(NamedTuple):
    """The cell in which a family's guesses have been corrected, in standard deviations from the guess."""

    low: float
    high: float
    times: int = 1


@dataclass
class Memory:
    """What the policy carries from batch to batch. All of it follows from released outcomes.

    Like models miss together. So what one surprise has shown, later menus expect, and it is paid for once.
    """

    cells: Surprises = field(default_factory=Surprises)
    reaches: Surprises = field(default_factory=Surprises)
    sides: Surprises = field(default_factory=Surprises)
    decisions: int = 0
    least_z: float = 0.0  # how far from its guess a confirmed value has been
    shifts: dict[str, float] = field(default_factory=dict)  # where each family's was, in standard deviations
    misses: dict[str, Miss] = field(default_factory=dict)
    widenings: dict[str, list[float]] = field(default_factory=dict)  # that each family has needed

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> "Memory":
        parts: Any = {name: Surprises(**data.get(name, {})) for name in ("cells", "reaches", "sides")}
        parts["misses"] = {family: Miss(*miss) for family, miss in data.get("misses", {}).items()}
        return cls(**data | parts)

    def to_data(self) -> dict[str, Any]:
        for by_family in (self.shifts, self.misses, self.widenings):
            for family in list(by_family)[:-_MOST_FAMILIES]:
                del by_family[family]
        return {
            name: vars(value) if type(value) is Surprises else value for name, value in vars(self).items()
        }

    def tail(self, checks: int) -> float:
        """How heavy a tail to assume beyond the guessing split's values: 0 is none, 1 is to the range's end.

        Hoping for a light tail is a good bet on one check, but not on many at once, nor after it has failed.
        """
        return min(1.0, _LIGHT_TAIL * (math.sqrt(checks) + 2 * self.reaches.count))

    def expected_miss(self, family: str | None) -> Miss | None:
        """One correction may be one model's own. After two alike, the next is expected there too."""
        miss = self.misses.get(family or "")
        return miss if miss and miss.times > 1 else None

    def note_miss(self, family: str, low: float, high: float) -> None:
        before = self.misses.pop(family, None)
        if before and low < before.high + _SAME_MISS and high > before.low - _SAME_MISS:
            if before.times == 1:
                before = Miss(min(low, before.low), max(high, before.high))
            elif not low <= (before.low + before.high) / 2 <= high:
                before = Miss(low, high)
            self.misses[family] = before._replace(times=before.times + 1)
        else:
            self.misses[family] = Miss(low, high)


def needed_z(account: Account) -> float:
    """How many standard errors from its limit a result must be for an exact test to decide it."""
    return float(-ndtri_exp(-max(account.level, -math.log(0.25))))


def wear(account: Account) -> float:
    """How many times clearer a difference must be to be decided than on a fresh study."""
    return needed_z(account) / needed_z(Account(account.delta))


def times_plain(account: Account, memory: Memory, n_guess: int, n: int) -> float:
    """The width of one more query's interval, over that of a plain holdout's single-use 95% interval."""
    z = min(
        MOST_Z, max(float(centre_z(np.array(schedule(account.batches + 1)), account.paid)), memory.least_z)
    )
    return (z * math.sqrt(1 + n / n_guess) + needed_z(account)) / _PLAIN_Z
