"""How far a holdout mean can lie from the population's, given what has been released."""

from math import ceil, comb, exp, lgamma, log, log1p, sqrt

from daskholdout._mechanisms.scale import U

_LN2 = log(2)
# Covers the floating-point error of the solver, so that its ends err outward.
_OUTWARD = 1e-13


def transcripts(checks: int, budget: int, outcomes: int) -> int:
    """The number of transcripts of `checks` checks, at most `budget` spent, each with `outcomes` outcomes."""
    return sum(comb(checks, spent) * outcomes**spent for spent in range(min(checks, budget) + 1))


def charge(number: int, spent: int, cost: float, delta: float) -> float:
    """L for check `number` (from 1), after `spent` spent checks whose ln(outcomes) add up to `cost`."""
    weight = _LN2 * log1p(1 / (number + 1)) / (log(number + 1) * log(number + 2))
    placements = lgamma(number) - lgamma(spent + 1) - lgamma(number - spent) if spent else 0.0
    return log(2 * (spent + 1) * (spent + 2) / (delta * weight)) + placements + cost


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


def mcdiarmid(sensitivity: float, n: int, charge: float) -> float:
    return sensitivity * sqrt(n * charge / 2)


def lecture_tolerance(n: int, budget: int) -> float:
    return min(1.0, sqrt(budget / n))


def theorem4(n: int, queries: int, budget: int, delta: float, tolerance: float) -> float:
    return tolerance + sqrt((budget * log((queries + 1) / tolerance) + log(2 * queries / delta)) / (2 * n))


def default_tolerance(variance: float, n_guess: float, n: float) -> float:
    """A tolerance that an honest guess misses about once in a million checks."""
    noise = 1 / n_guess + 1 / n
    return min(1.0, 5 * sqrt(variance * noise) + 12.5 * noise)


def variance(size: int, total: int, squares: int) -> float:
    """Of `size` values on the scale, as shares."""
    scale = float(size * U)
    mean = total / scale
    return max(0.0, squares / scale - mean * mean)


def slice_tolerance(size: int, total: int, squares: int, n_guess: int, n: int) -> int:
    """The default tolerance, on the scale, for a slice with these sums on the guessing split."""
    return ceil(U * default_tolerance(variance(size, total, squares), size, size * float(n) / n_guess))


def slice_floor(count: int, n_guess: int, n: int) -> int:
    """The size that a slice of `count` guessing units all but surely reaches on the holdout."""
    share = count / n_guess
    return int(n * (share - default_tolerance(share * (1 - share), n_guess, n)))


def cells(tolerance: int) -> int:
    return ceil(U / tolerance)
