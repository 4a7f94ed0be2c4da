import itertools
import math
from fractions import Fraction

import mpmath
import numpy as np
import pytest

from daskholdout._core.bands import Band, BandAccount
from daskholdout._core.scale import U
from daskholdout._mechanisms import multisets
from daskholdout._mechanisms.guessers import is_above
from daskholdout._mechanisms.median import VersionSpace
from daskholdout._mechanisms.weights import Weights
from daskholdout.errors import UsageError


def play(guesser, histogram, queries, after_correction=lambda: None):
    """Runs the queries through real checks, and returns the account and the corrections."""
    n, (tolerance, budget) = int(histogram.sum()), guesser.limits
    account, corrections = BandAccount(0.05), []
    for values in queries:
        guess, total = guesser.guess(values), int(values @ histogram)
        outcome = account.decide(Band.around(n, guess, tolerance), total, n)
        assert abs(outcome.estimate - total / (n * U)) <= tolerance / U
        if outcome.verdict == "corrected":
            assert is_above(outcome) == (total > n * guess)
            corrections.append((values, guess, is_above(outcome)))
            guesser.correct(*corrections[-1])
            after_correction()
    assert account.spent < budget
    return account, corrections


def adversary(guesser, histogram, rounds, seed=0):
    """Knows the holdout, and asks what is wrong by the least, so that each correction teaches little."""
    rng, n = np.random.default_rng(seed), histogram.sum()
    for _ in range(rounds):
        pool = [*rng.integers(0, 2, (8, len(histogram))) * U, *rng.integers(0, U + 1, (8, len(histogram)))]
        gaps = [
            abs(guesser.guess(values) - values @ histogram / n) - guesser.limits.tolerance for values in pool
        ]
        yield pool[min(range(len(pool)), key=lambda at: (gaps[at] <= 0, abs(gaps[at])))]


def orderings(space):
    whole = math.factorial(space.points)
    return sum(whole // math.prod(map(math.factorial, counts)) for counts in space.counts.T.tolist())


@pytest.mark.parametrize(("points", "cells"), [(1, 1), (5, 1), (1, 4), (4, 2), (6, 4)])
def test_multisets_are_listed_once_each_in_any_stretches(points, cells):
    members = multisets.Multisets(points, cells)
    listed = np.hstack(
        [members.between(0, members.size // 3), members.between(members.size // 3, members.size)]
    )
    expected = [each for each in itertools.product(range(points + 1), repeat=cells) if sum(each) == points]
    assert sorted(map(tuple, listed.T.tolist())) == expected
    assert multisets.count(points, cells) == len(expected)


@pytest.mark.parametrize("cells", [2, 3, 4])
def test_the_guess_is_the_lower_median_of_all_ordered_datasets(cells):
    rng = np.random.default_rng(cells)
    for _ in range(20):
        space = VersionSpace(cells, n=100, queries=2, tolerance=0.47)
        datasets = np.array(list(itertools.product(range(cells), repeat=space.points)))
        while len(datasets):
            values = rng.integers(0, 3, cells) * (U // 2) if rng.random() < 0.7 else rng.integers(0, U, cells)
            totals = values[datasets].sum(axis=1)
            median, above = int(np.sort(totals)[(len(totals) - 1) // 2]), rng.random() < 0.5
            guess = space.guess(values)
            assert abs(guess - Fraction(median, space.points)) <= 0.5
            space.correct(values, guess, above)
            datasets = datasets[totals > median if above else totals < median]
            assert orderings(space) == len(datasets)


def test_the_counterexample_to_the_lectures_update_does_not_halt():
    space = VersionSpace(2, n=768, queries=100, tolerance=0.25)
    assert (space.points, space.limits.budget) == (48, 49)
    assert VersionSpace(2, n=768, queries=100).limits.tolerance / U == pytest.approx(0.25, abs=1e-3)
    account, _ = play(space, np.array([8, 760]), [np.array([0, U])] * 100)
    assert account.checks == 100
    # The lectures keep every dataset within the tolerance of the answer 7/8, and their median stays wrong.
    kept = [ones for ones in range(49) if abs(ones / 48 - 7 / 8) <= 0.25]
    below = np.cumsum([math.comb(48, ones) for ones in kept])
    assert abs(kept[np.argmax(2 * below >= below[-1])] / 48 - 760 / 768) > 0.25


@pytest.mark.parametrize("histogram", [[8, 760], [0, 0, 500], [290, 5, 0, 5]])
def test_median_oracle_never_halts_and_each_correction_halves(histogram):
    histogram = np.array(histogram)
    space = VersionSpace(len(histogram), n=int(histogram.sum()), queries=40)
    weights = [len(histogram) ** space.points]
    play(space, histogram, adversary(space, histogram, 40), lambda: weights.append(orderings(space)))
    assert len(weights) > 5
    assert all(0 < 2 * after <= before for before, after in itertools.pairwise(weights))


def test_a_large_version_space_is_refused_with_a_way_out():
    with pytest.raises(
        UsageError, match=f"{math.comb(102, 11):,} datasets.*MultiplicativeWeights"
    ) as refusal:
        VersionSpace(12, n=9768, queries=100)
    offered = float(str(refusal.value).rpartition("tolerance=")[2].rstrip("."))
    assert multisets.count(VersionSpace(12, n=9768, queries=100, tolerance=offered).points, 12) <= 5e6
    with pytest.raises(UsageError, match=r"about 10\^\d+ datasets"):
        VersionSpace(10**7, n=10**12, queries=10**9)


@pytest.mark.parametrize("start", [None, "wrong", "right"])
def test_weights_never_halt_and_replay_exactly(start):
    histogram = np.array([900, 0, 0, 90, 10, 0, 0, 0])
    counts = {None: None, "wrong": histogram[::-1], "right": histogram}[start]
    guesser = Weights(8, tolerance=0.05, start=counts)
    account, corrections = play(guesser, histogram, adversary(guesser, histogram, 400))
    prior = np.ones(8) if counts is None else counts / 1000 + 0.05 / 32
    shares, seen = histogram / 1000, histogram > 0
    entropy = np.sum(shares[seen] * np.log(shares[seen] * prior.sum() / prior[seen]))
    assert account.spent <= entropy / (2 * 0.05**2) < guesser.limits.budget
    assert account.spent == 0 if start == "right" else account.spent > 50

    replayed = Weights(8, tolerance=0.05, start=counts)
    for correction in corrections:
        replayed.correct(*correction)
    probe = np.arange(8) * (U // 8)
    tilts = sum((values if above else -values for values, _, above in corrections), np.zeros(8, int))
    with mpmath.workdps(40):
        exact = [
            float(p) * mpmath.exp(mpmath.mpf(0.2) * int(t) / U) for p, t in zip(prior, tilts, strict=True)
        ]
        assert abs(guesser.guess(probe) - mpmath.fdot(exact, probe.tolist()) / mpmath.fsum(exact)) < 0.51
    assert replayed.guess(probe) == guesser.guess(probe)


def test_weights_find_one_cell_in_a_million():
    histogram = np.zeros(10**6, np.int64)
    histogram[123_456] = 1
    guesser = Weights(10**6, tolerance=0.25)
    account, _ = play(guesser, histogram, [histogram * U] * 20)
    # Each correction multiplies the cell's odds by e, until they pass 3 to 1.
    assert account.spent == math.ceil(math.log(3 * (10**6 - 1)))
    assert guesser.limits.budget == 111


def test_a_weight_that_underflows_recovers():
    guesser, values = Weights(2, tolerance=0.25), np.array([0, U])
    for above in [False] * 2000 + [True] * 2000:
        guesser.correct(values, guesser.guess(values), above)
    assert guesser.guess(values) == U // 2
