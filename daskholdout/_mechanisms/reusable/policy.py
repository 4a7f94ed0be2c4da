"""How narrow a cell is worth its price, and what chance each surprise is given.

Nothing here bears on validity: the accountant prices whatever menus it is offered. The constants are tuned
on the flights, with `benchmarks.validity`.
"""

import math
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
from scipy.special import entr, ndtr, ndtri_exp

from daskholdout._arrays import Floats
from daskholdout._core.account import ESTIMATES, Account

# A centre cell reaches z standard deviations from the guess.
LEAST_Z, MOST_Z, PRECISE_Z, ANCHOR_Z = 0.7, 5.0, 0.5, 0.8
APPETITE = 10.5  # a cell's expected price, in nats, is about this times its check's weight and interest
GATE_APPETITE = 0.3  # gates get wider, cheaper cells, since a separate outcome tests their limit
FIRST_ANCHOR_AT = 4  # members of a family. Each further anchor takes a family twice as large
_PLAIN_Z = 1.959964
_LIGHT_TAIL = 0.15
_KEPT = 0.92
_THRIFTY_Z = 6.0
_DOUBT_FOR_WEIGHT, _MOST_LEAST_DOUBT, _MOST_DOUBT = 0.2, 0.01, 0.6
_FREE_OVERRUN, _COUNTED_OVERRUN, _Z_FOR_A_NAT = 3.0, 4.0, 0.3


def outer_width(z: Floats) -> Floats:
    """The width of the cells around the centre cell, in standard deviations."""
    return np.minimum(2, 2 * z)


@cache
def _prices() -> tuple[Floats, Floats]:
    """A grid of z, and the expected price of the cell at each."""
    z = np.linspace(0.25, MOST_Z + 0.5, 106)
    beyond = ndtr(-(z[:, None] + outer_width(z)[:, None] * np.arange(20)))
    return z, entr(1 - 2 * beyond[:, 0]) + 2 * entr(-np.diff(beyond)).sum(axis=1)


def expected_price(z: Floats) -> Floats:
    return np.interp(z, *_prices())


def centre_z(weight: Floats, level: Floats, interest: Floats) -> Floats:
    """How many standard deviations the centre cell reaches. A narrow one is sharper, but costs more.

    A cell's price follows its weight, so all cells together cost a few nats, most of them early. Far in the
    tail a little more width saves most of the price, so large batches pay less than their weight. A cell much
    finer than the reach beyond it would gain nothing.
    """
    grid, prices = _prices()
    thrift = 1 + (grid / _THRIFTY_Z) ** 4
    z = np.interp(-np.log(APPETITE * weight * interest), -np.log(prices * thrift), grid)
    return np.clip(np.maximum(z, 0.07 * np.sqrt(level)), LEAST_Z, MOST_Z)


def least_doubt(weight: Floats, interest: Floats) -> Floats:
    return np.minimum(_MOST_LEAST_DOUBT, _DOUBT_FOR_WEIGHT * weight * interest)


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
        self.outcomes, self.count = kept * self.outcomes + outcomes, kept * self.count + was_last_a_surprise
        self.since = 0 if was_last_a_surprise else self.since + outcomes


@dataclass
class Memory:
    """What the policy carries from batch to batch. All of it follows from released outcomes."""

    cells: Surprises = field(default_factory=Surprises)
    reaches: Surprises = field(default_factory=Surprises)
    sides: Surprises = field(default_factory=Surprises)
    overrun: float = 0.0  # the nats by which confirmed cells have cost more than was predicted
    decisions: int = 0
    paid_for_decisions: float = 0.0
    anchors: int = 0

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> "Memory":
        surprises: Any = {name: Surprises(**data.get(name, {})) for name in ("cells", "reaches", "sides")}
        return cls(**data | surprises)

    def to_data(self) -> dict[str, Any]:
        return {
            name: vars(each) if isinstance(each, Surprises) else each for name, each in vars(self).items()
        }

    @property
    def extra_z(self) -> float:
        """How much to widen cells when guesses have been a little off.

        Such guesses spend no budget, but in narrow cells they would run up the price.
        """
        return _Z_FOR_A_NAT * max(0.0, self.overrun - _FREE_OVERRUN)

    def tail(self, checks: int) -> float:
        """How heavy a tail to assume beyond the guessing split's values: 0 is none, 1 is to the range's end.

        Hoping for a light tail is a good bet on one check, but not on many at once, nor after it has failed.
        """
        return min(1.0, _LIGHT_TAIL * (math.sqrt(checks) + 2 * self.reaches.count))

    def note_overrun(self, nats: float) -> None:
        self.overrun = max(-1.0, self.overrun + min(_COUNTED_OVERRUN, nats))

    @property
    def left_for_decisions(self) -> float:
        return 3 + 1.5 * math.log1p(self.decisions) - self.paid_for_decisions


def times_plain(account: Account, memory: Memory, n_guess: int, n: int) -> float:
    """The width of one more query's interval, over that of a plain holdout's single-use 95% interval."""
    weight = account.weights(np.array([ESTIMATES]), np.ones(1))
    level = account.levels(weight)
    z = min(MOST_Z, centre_z(weight, level, np.ones(1))[0] + memory.extra_z)
    return float(z * math.sqrt(1 + n / n_guess) - ndtri_exp(-level[0])) / _PLAIN_Z
