"""How wide the next interval would be, for a mean that is near normal. It needs no data."""

import math

import numpy as np
from scipy.special import ndtri_exp

from daskholdout._core.account import ESTIMATES, Account
from daskholdout._mechanisms.reusable import policy

_PLAIN_Z = 1.959964


def times_plain(account: Account, memory: policy.Memory, n_guess: int, n: int) -> float:
    """The width of one more query's interval, over that of a plain holdout's single-use 95% interval."""
    weight = account.weights(np.array([ESTIMATES]), np.ones(1))
    level = account.levels(weight)
    z = min(policy.MOST_Z, policy.centre_z(weight, level, np.ones(1))[0] + memory.extra_z)
    return float(z * math.sqrt(1 + n / n_guess) - ndtri_exp(-level[0])) / _PLAIN_Z
