"""Attacks that can succeed: each is run against the rule, and against the rule less one term of its level.

The level is L = ln(2 / (δ w)) + I. A run misses if any private interval does, since that is what the proof
bounds. A released interval holds the private one, and its cell's slack would hide most misses.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from benchmarks.validity.holdouts import single_use
from benchmarks.validity.ours import Ours
from benchmarks.validity.populations import Coins, generators
from daskholdout._core import intervals, menus
from daskholdout._core.account import DECISIONS, Account
from daskholdout._core.accountant import Accountant

ROWS, FEATURES, BATCHES = 2_000, 100, 15
# Each bought value takes a round of the plan, and so few already break a rule that gives them away.
_BOUGHT = 25
# A centre cell this wide is all but certain, so it costs next to nothing.
_WIDE = 0.2


class _WithoutPaid(Account):
    def levels(self, weights):
        return super().levels(weights) - self.paid


class _WithoutSplit(Account):
    """Each check has its whole batch's weight."""

    def levels(self, weights):
        return super().levels(np.full_like(weights, weights.sum()))


class _WithoutSchedule(Account):
    """Each batch has its whole lane's weight, if it had less."""

    def levels(self, weights):
        return super().levels(weights * max(1, 0.5 / weights.sum()))


class _WithoutDelta(Account):
    def levels(self, weights):
        return super().levels(weights) + np.log(self.delta)


# Each rule's account, and the menu whose outcomes it gives away.
RULES = {
    "the rule": (Account, None),
    "no I": (_WithoutPaid, None),
    "cells free": (Account, menus.cell_chance),
    "sides free": (Account, menus.side_chance),
    "no split": (_WithoutSplit, None),
    "no schedule": (_WithoutSchedule, None),
    "no δ": (_WithoutDelta, None),
}


class _Watched(Accountant):
    def __init__(self, held_out, account, free, truth):
        super().__init__(held_out, account, None)
        self._free, self._truth = free, truth

    @property
    def missed(self):
        return bool(((self._truth < self._low) | (self._truth > self._high)).any())

    def closing(self, failed=False):
        prices = self.claims["price"]
        if self._free and not self.is_last:
            prices += np.log(self._free(self.claims))
        return type(self.account)(*self.account.after(self.lanes, prices))


class Exposed(Ours):
    """Ours under one of the `RULES`. It knows whether a private interval has missed."""

    def __init__(self, rule, **options):
        super().__init__(ROWS, **options)
        kind, self._free = RULES[rule]
        self.account, self._accountants = kind(*self.account), []

    @property
    def missed(self):
        return any(each.missed for each in self._accountants)

    def _accountant(self, held_out, truth):
        self._accountants.append(_Watched(held_out, self.account, self._free, truth))
        return self._accountants[-1]


def _buy_values(holdout, coins):
    """Weight each feature by how far its answer is from the truth."""
    agreements = coins.agreements(0, _BOUGHT)
    return _finish_on_a_vote(holdout, coins, agreements, holdout.ask(coins.batch(agreements)).value - 0.5)


def _take_bits(holdout, coins, gates=FEATURES):
    """Set each gate's limit where a feature passes just if the holdout flatters it. All that is public."""
    agreements = coins.agreements(0, gates)
    weights = holdout.account.weights(np.full(gates, DECISIONS), np.full(gates, 1 / gates))
    limit = float(intervals.binomial(np.array([0.5]), ROWS, holdout.account.levels(weights)[:1], False)[0])
    passed = holdout.ask(coins.batch(agreements), at_least=limit).low >= limit
    # Only when every side is bought does a gate that did not pass tell against its feature.
    return _finish_on_a_vote(holdout, coins, agreements, passed - 0.5 * (passed.mean() > 1 / 3))


def _finish_on_a_vote(holdout, coins, agreements, weights):
    return holdout.finish(coins.batch(coins.correct(coins.lead(agreements, weights))))


def _one_batch(holdout, coins):
    return holdout.finish(coins.batch(coins.agreements(0, FEATURES)))


def _many_batches(holdout, coins):
    return holdout.ask(coins.batch(coins.agreements(0, BATCHES)))


class Attack(NamedTuple):
    analyst: Callable
    options: dict
    targets: list[str]  # the rules that it is built to break


ATTACKS = {
    "precise answers, then a vote": Attack(_buy_values, {"precise": True}, ["no I", "cells free"]),
    "tight tolerances, then a vote": Attack(
        _buy_values, {"guess": 0.5, "tolerance": 0.004}, ["no I", "cells free"]
    ),
    "gates on the edge, then a vote": Attack(_take_bits, {}, ["no I", "sides free"]),
    "precise gates on the edge, then a vote": Attack(
        partial(_take_bits, gates=_BOUGHT), {"precise": True, "tolerance": _WIDE}, ["no I", "sides free"]
    ),
    f"{FEATURES} fixed queries in one last batch": Attack(_one_batch, {}, ["no split", "no δ"]),
    f"{BATCHES} fixed queries, one by one": Attack(
        _many_batches, {"tolerance": _WIDE, "singly": True}, ["no schedule"]
    ),
}


def removed_terms(runs, attacks=ATTACKS, rules=None):
    for attack in attacks:
        analyst, options, targets = ATTACKS[attack]
        for rng in generators(runs, 8):
            coins = Coins(rng, ROWS, FEATURES)
            for rule in rules or ["the rule", *targets]:
                answers = analyst(holdout := Exposed(rule, **options), coins)
                yield {
                    "attack": attack,
                    "rule": rule,
                    "missed": float(holdout.missed),
                    "value": answers.value[-1],
                    "width": (answers.high[-1] - answers.low[-1]) / 2,
                    "single_use": single_use(0.25, ROWS),
                    "paid": holdout.paid,
                }
