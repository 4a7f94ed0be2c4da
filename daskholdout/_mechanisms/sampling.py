"""Exact random sampling for differential privacy.

No probability is rounded. One could round to zero on a table but not on a table that differs in one row,
and that would break the privacy guarantee.
"""

import decimal
import math
import random
from bisect import bisect_right
from collections.abc import Sequence
from fractions import Fraction
from itertools import accumulate

import numpy as np

from daskholdout._arrays import Ints

SECURE: random.Random = random.SystemRandom()
_UNDER_LOG2_E = Fraction(14426, 10000)


def exponential(
    losses: Sequence[int], rate: Fraction, counts: Sequence[int] | None = None, source: random.Random = SECURE
) -> int:
    """Draw i with probability proportional to counts[i] * exp(-rate * losses[i]).

    OpenDP's noisy max takes no counts, and their logarithm cannot be added to a score exactly. So this
    proposes by the powers of two just above the weights, and accepts with the ratio, about a half or more.
    """
    counts = counts or [1] * len(losses)
    least, most = min(losses), sum(counts).bit_length() + 8
    numerator, denominator = (rate * _UNDER_LOG2_E).as_integer_ratio()
    halvings = [min(most, (loss - least) * numerator // denominator) for loss in losses]
    ends = list(accumulate(count << (most - each) for count, each in zip(counts, halvings, strict=True)))
    while True:
        at = bisect_right(ends, source.randrange(ends[-1]))
        if _coin(rate * (losses[at] - least), halvings[at], source):
            return at


def _coin(exponent: Fraction, doublings: int, source: random.Random) -> bool:
    """True with probability 2^doublings * exp(-exponent): a uniform's digits are drawn as needed."""
    uniform, digits = 0, 0
    while True:
        uniform, digits = uniform * 10**20 + source.randrange(10**20), digits + 20
        down, up = (
            decimal.Context(digits + 5, rounding, decimal.MIN_EMIN, decimal.MAX_EMAX, traps=[])
            for rounding in (decimal.ROUND_FLOOR, decimal.ROUND_CEILING)
        )
        # Decimal's exp is correctly rounded, so its neighbours bracket the truth.
        low = down.next_minus(down.exp(down.divide(-exponent.numerator, exponent.denominator)))
        high = up.next_plus(up.exp(up.divide(-exponent.numerator, exponent.denominator)))
        if up.divide(uniform + 1, 10**digits << doublings) <= low:
            return True
        if down.divide(uniform, 10**digits << doublings) >= high:
            return False


def laplace(counts: Ints, sensitivity: int, epsilon: Fraction) -> Ints:
    """The counts with OpenDP's exact discrete Laplace noise: epsilon-private for this L1 sensitivity."""
    from opendp.domains import atom_domain, vector_domain
    from opendp.measurements import make_laplace
    from opendp.metrics import l1_distance
    from opendp.mod import GLOBAL_FEATURES

    scale = math.nextafter(float(sensitivity / epsilon), math.inf)
    # OpenDP asks callers to opt in to this constructor. The caller's own choice is put back.
    added = {"contrib"} - GLOBAL_FEATURES
    GLOBAL_FEATURES.update(added)
    try:
        measurement = make_laplace(vector_domain(atom_domain(T="i64")), l1_distance(T="i64"), scale)
        return np.array(measurement(counts.tolist()), np.int64)
    finally:
        GLOBAL_FEATURES.difference_update(added)
