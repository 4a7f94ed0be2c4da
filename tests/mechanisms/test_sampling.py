import random
from collections import Counter
from fractions import Fraction

import mpmath
import numpy as np
import pytest
from scipy import stats

from daskholdout._mechanisms import sampling


class Scripted(random.Random):
    def __init__(self, *draws):
        self.draws, self.stops = iter(draws), []

    def randrange(self, stop):
        self.stops.append(stop)
        return next(self.draws)


def real(fraction):
    return mpmath.mpf(fraction.numerator) / fraction.denominator


@pytest.mark.parametrize(
    ("losses", "rate", "counts"),
    [
        ([0, 1], Fraction(1), None),
        ([-3, 7, 0, 7], Fraction(0.3), [1, 4, 2, 1]),
        ([0, 2, 10**6], Fraction(1000), [1, 3, 2]),
        ([5, 6], Fraction(1, 10**9), [3, 1]),
    ],
)
def test_proposals_times_acceptance_are_the_exponential_law(losses, rate, counts, monkeypatch):
    coins = {}

    def coin(exponent, doublings, source):
        source.chance = 2**doublings * mpmath.exp(-real(exponent))
        return True

    monkeypatch.setattr(sampling, "_coin", coin)
    with mpmath.workdps(50):
        sampling.exponential(losses, rate, counts, probe := Scripted(0))
        proposals = Counter()
        for draw in range(probe.stops[0]):
            at = sampling.exponential(losses, rate, counts, source := Scripted(draw))
            proposals[at] += 1
            coins[at] = source.chance
        assert len(coins) == len(losses)
        assert max(coins.values()) <= 1
        weights = [(counts[at] if counts else 1) * mpmath.exp(-real(rate) * losses[at]) for at in coins]
        ratios = [proposals[at] * coins[at] / weight for at, weight in zip(coins, weights, strict=True)]
        assert max(ratios) / min(ratios) - 1 < 1e-35


@pytest.mark.parametrize(
    ("exponent", "doublings"), [(Fraction(1), 1), (Fraction(0.37), 0), (Fraction(99), 8)]
)
def test_the_coin_turns_at_the_true_probability_to_eighty_digits(exponent, doublings):
    with mpmath.workdps(200):
        edge = int(2**doublings * mpmath.exp(-real(exponent)) * 10**80)
    for uniform, heads in [(edge - 1, True), (edge + 1, False)]:
        digits = [uniform // 10**place % 10**20 for place in (60, 40, 20, 0)]
        assert sampling._coin(exponent, doublings, Scripted(*digits)) is heads


def test_draws_follow_the_law():
    source, losses, counts = random.Random(0), [0, 1, 2, 9], [1, 2, 30, 500]
    drawn = np.bincount([sampling.exponential(losses, Fraction(3, 4), counts, source) for _ in range(5000)])
    weights = counts * np.exp(-0.75 * np.array(losses))
    assert stats.chisquare(drawn, 5000 * weights / weights.sum()).pvalue > 0.01


def test_the_default_source_is_the_operating_systems():
    assert isinstance(sampling.SECURE, random.SystemRandom)


def test_noise_is_discrete_laplace_of_the_stated_scale():
    noise = sampling.laplace(np.full(20_000, 7), 2, Fraction(1)) - 7
    law = np.diff([0, *stats.dlaplace(1 / 2).cdf(np.arange(-8, 8)), 1])
    # OpenDP takes no seed, so this fails once in a billion runs.
    assert stats.chisquare(np.bincount(np.clip(noise, -8, 8) + 8), 20_000 * law).pvalue > 1e-9
