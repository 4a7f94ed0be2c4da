import itertools
import math

import mpmath
import pytest
from hypothesis import given
from hypothesis import strategies as st

from daskholdout import theory
from daskholdout._core import bands
from daskholdout._core.bands import Band, BandAccount, Outcome
from daskholdout._core.scale import U
from daskholdout._mechanisms import bounds
from daskholdout._theory.machines import confirmed_margin, widest_tolerance


@pytest.mark.parametrize(
    ("computed", "reference"),
    [
        (lambda: theory.transcript_count(checks=10, budget=3, outcomes=5), 16176),
        (lambda: bands.charge(1, 0, 0, 0.05), 5.37879492),
        (lambda: bands.charge(1000, 0, 0, 0.05), 15.5235170),
        (lambda: bands.charge(1000, 3, math.log(101 * 17 * 2), 0.05), 44.8930825),
        (lambda: bands.charge(10**6, 99, 99 * math.log(1001), 0.05), 1724.90589),
        (lambda: bands.upper(0, 10**4, 20), 0.00199800133),
        (lambda: bands.upper(0.01, 10**4, 20), 0.0176540721),
        (lambda: bands.lower(0.5, 10**8, 2000), 0.496837754),
        (lambda: bounds.default_tolerance(0.09, 800_000, 200_000), 0.003828125),
        (lambda: theory.theorem4_bound(n=10**6, queries=1000, budget=10), 0.0114462625),
        (
            lambda: Outcome(Band.around(10**6, round(0.9 * U), round(0.01 * U)), 1, 20, "confirmed").interval,
            (0.888010718, 0.911799038),
        ),
        (lambda: Outcome(Band(10**4, 0, 0, 0, 100), 1, 20, "corrected", 99).interval, (0.982345928, 1)),
    ],
)
def test_reference_values(computed, reference):
    assert computed() == pytest.approx(reference, rel=5e-9)


def exact_kl(x, p):
    return sum(a * mpmath.log(a / b) for a, b in ((x, p), (1 - x, 1 - p)) if a)


@given(
    st.integers(0, U) | st.integers(0, 50) | st.integers(U - 50, U),
    st.integers(0, 11).map(lambda power: 10**power),
    st.floats(1, 5000),
)
def test_ends_are_outward_and_tight_by_exact_arithmetic(point, n, charge):
    with mpmath.workdps(60):
        x = mpmath.mpf(point) / U
        for end, inward in (
            (bands.upper(point / U, n, charge), -1),
            (bands.lower(point / U, n, charge), 1),
        ):
            assert end in (0, 1) or n * exact_kl(x, mpmath.mpf(end)) >= charge
            nearer = end + inward * (1e-9 * abs(end - x) + 1e-12)
            assert (nearer - x) * inward >= 0 or n * exact_kl(x, nearer) <= charge


def histories(checks, budget, cells_after):
    """Every transcript, by running the machine on each possible holdout. Yields the charges met."""
    holdouts = [(total, 2) for total in range(0, 2 * U + 1, U // 8)] + [(0, 1)]
    seen = {}
    for sequence in itertools.product(holdouts, repeat=checks):
        account, transcript = BandAccount(0.05), ()
        for total, size in sequence:
            if account.spent == budget:
                break
            cells = cells_after(transcript)
            outcome = account.decide(Band(2, 0, 0, 0, cells), total, size)
            seen[transcript] = outcome.charge
            transcript += ((outcome.verdict, outcome.cell),)
        seen.setdefault(transcript, None)
    return seen


@pytest.mark.parametrize(("checks", "budget", "cells"), [(3, 1, 4), (3, 2, 2), (4, 2, 3), (3, 3, 1)])
def test_transcript_count_matches_enumeration(checks, budget, cells):
    finished = [
        history for history, charge in histories(checks, budget, lambda _: cells).items() if charge is None
    ]
    assert len(finished) == theory.transcript_count(checks=checks, budget=budget, outcomes=cells + 1)


def test_chances_of_a_miss_over_all_histories_add_up_to_less_than_delta():
    charges = histories(4, 4, lambda past: 1 + sum(cell or 0 for _, cell in past) % 4).values()
    total = sum(2 * math.exp(-charge) for charge in charges if charge)
    # Check i may use its own weight times 1 - 1 / (i + 1), since fewer than i checks can have been spent.
    weights = [math.log(2) * (1 / math.log(i + 1) - 1 / math.log(i + 2)) * i / (i + 1) for i in range(1, 5)]
    assert total == pytest.approx(0.05 * sum(weights))


@given(st.integers(10, 10**8), st.integers(0, U), st.floats(1e-4, 0.5), st.floats(5, 100))
def test_a_margin_gives_the_largest_tolerance_that_fits(n, guess, margin, charge):
    tolerance = widest_tolerance(n, guess, margin, charge) or 0
    assert tolerance == 0 or confirmed_margin(n, guess, tolerance, charge) <= margin
    assert tolerance == U or confirmed_margin(n, guess, tolerance + 1, charge) > margin
