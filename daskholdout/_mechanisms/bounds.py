"""Tolerances and floors, and the lectures' bounds. All come from public figures."""

from math import comb, floor, log, sqrt
from typing import Any


def transcripts(checks: int, budget: int, outcomes: int) -> int:
    """The number of transcripts of `checks` checks, at most `budget` spent, each with `outcomes` outcomes."""
    return sum(comb(checks, spent) * outcomes**spent for spent in range(min(checks, budget) + 1))


def mcdiarmid(sensitivity: float, n: int, charge: float) -> float:
    return sensitivity * sqrt(n * charge / 2)


def lecture_tolerance(n: int, budget: int) -> float:
    return min(1.0, sqrt(budget / n))


def theorem4(n: int, queries: int, budget: int, delta: float, tolerance: float) -> float:
    return tolerance + sqrt((budget * log((queries + 1) / tolerance) + log(2 * queries / delta)) / (2 * n))


def default_tolerance(variance: Any, n_guess: Any, n: Any) -> Any:
    """A tolerance that an honest guess misses about once in a million checks. It takes arrays too."""
    noise = 1 / n_guess + 1 / n
    return 5 * (variance * noise) ** 0.5 + 12.5 * noise


def _least_size(count: Any, n_guess: int, n: int) -> Any:
    share = count / n_guess
    return n * (share - default_tolerance(share * (1 - share), n_guess, n))


def slice_floor(count: int, n_guess: int, n: int) -> int:
    """The size that a slice of `count` guessing units all but surely reaches on the holdout."""
    return floor(_least_size(count, n_guess, n))


def is_sure_of_rows(count: Any, n_guess: int, n: int) -> Any:
    """Whether that size is at least 1. It takes arrays too."""
    return _least_size(count, n_guess, n) >= 1
