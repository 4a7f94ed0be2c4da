"""The account of priced claims: the nats paid so far, and the weight that each lane has left."""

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
        """A lane has half the weight. A batch gets its turn of that; the last gets all that is left."""
        if np.bincount(lanes, portions, 2).max() > 1 + 1e-9 or portions.min() <= 0:
            raise ValueError("The portions of a lane must be positive and add up to at most 1.")
        if is_last:
            left = sum(math.log(2) / math.log(done + 2) for done in self.batches) / 2
            # Should it fail, the study goes on with that weight, though only with an error's chance.
            return np.asarray((1 - _ERROR_CHANCE) * left * portions / max(1, portions.sum()))
        return np.array([schedule(done + 1) / 2 for done in self.batches])[lanes] * portions

    def levels(self, weights: Floats) -> Floats:
        """L. Each end of a check's private interval may miss with probability exp(-L)."""
        return np.asarray(np.log(2 / (self.delta * weights)) + self.paid)

    def after(self, lanes: Ints, prices: Floats | None) -> "Account":
        """Without prices the batch failed. That is an outcome too, and the only one that it releases."""
        used = (np.bincount(lanes, minlength=2) > 0).tolist()
        turns = [schedule(done + 1) for done, is_used in zip(self.batches, used, strict=True) if is_used]
        error = _ERROR_CHANCE * sum(turns)
        price = -math.log(error) if prices is None else math.fsum(prices.tolist()) - math.log1p(-error)
        return Account(self.delta, self.paid + price, (self.batches[0] + used[0], self.batches[1] + used[1]))
