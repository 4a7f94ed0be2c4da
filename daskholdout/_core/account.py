"""The study's account: the price of all that has been released, and the weight left for later checks."""

import math
from typing import NamedTuple

import numpy as np

from daskholdout._arrays import Floats, Ints

RULE = 3  # recorded with every round, so that a later rule can tell these prices from its own
ESTIMATES, DECISIONS = range(2)
_ERROR_CHANCE = 0.01  # of a batch's weight


def schedule(number: int) -> float:
    """The weight of the batch, or check, with this number. From 1 on they add up to 1."""
    return math.log(2) * math.log1p(1 / (number + 1)) / (math.log(number + 1) * math.log(number + 2))


class Account(NamedTuple):
    delta: float
    paid: float = 0.0
    batches: tuple[int, int] = (0, 0)  # so far, in each lane

    def weights(self, lanes: Ints, portions: Floats, is_last: bool = False) -> Floats:
        """Each check's weight: its part of the chance that any interval of the study misses.

        Each lane has half of all weight. A batch gets the share that `schedule` gives its number in the lane,
        and the last batch gets all that is left.
        """
        if np.bincount(lanes, portions, 2).max() > 1 + 1e-9 or portions.min() <= 0:
            raise ValueError("The portions of a lane must be positive and add up to at most 1.")
        if is_last:
            left = sum(math.log(2) / math.log(done + 2) for done in self.batches) / 2
            # Should it fail, the study goes on with that weight, though only with an error's chance.
            return np.asarray((1 - _ERROR_CHANCE) * left * portions / max(1, portions.sum()))
        return np.array([schedule(done + 1) / 2 for done in self.batches])[lanes] * portions

    def levels(self, weights: Floats) -> Floats:
        """Each check's level L. An end of its private interval may miss with probability exp(-L)."""
        return np.asarray(np.log(2 / (self.delta * weights)) + self.paid)

    def after(self, lanes: Ints, prices: Floats | None) -> "Account":
        """The account after a batch. No prices means that the batch failed, which has a price too."""
        used = (np.bincount(lanes, minlength=2) > 0).tolist()
        turns = [schedule(done + 1) for done, is_used in zip(self.batches, used, strict=True) if is_used]
        error = _ERROR_CHANCE * sum(turns)
        price = -math.log(error) if prices is None else math.fsum(prices.tolist()) - math.log1p(-error)
        return Account(self.delta, self.paid + price, (self.batches[0] + used[0], self.batches[1] + used[1]))
