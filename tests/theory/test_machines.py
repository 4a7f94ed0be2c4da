import itertools
import math
import re
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from daskholdout import errors, theory

FIRST_CHARGE = 5.37879492


def test_above_threshold_has_one_more_transcript_than_queries():
    transcripts = set()
    for values in itertools.product([0.2, 0.5, 0.9], repeat=5):
        machine = theory.AboveThreshold(0.5)
        transcripts.add(tuple(machine.check(value) for value in values if not machine.halted))
    assert transcripts == {(False,) * below + (True,) for below in range(5)} | {(False,) * 5}


def test_halted_machines_refuse():
    above, one = theory.AboveThreshold(0.5), theory.OneWrongGuess(n=1000)
    assert above.check(0.5)
    assert one.check(0.9, guess=0.1, tolerance=0.1).verdict == "corrected"
    with pytest.raises(errors.BudgetExhausted):
        above.check(0.1)
    with pytest.raises(errors.BudgetExhausted):
        one.check(0.5, guess=0.5, tolerance=0.1)
    assert (one.checks, one.spent, one.halted) == (1, 1, True)


@given(st.floats(0, 1), st.floats(1e-6, 1))
def test_truncation_is_within_half_a_tolerance(value, tolerance):
    assert abs(theory.truncate(value, tolerance) - value) <= tolerance / 2 + 2**-30


def test_truncation_has_no_extra_cell_at_one():
    assert theory.truncate(1.0, 0.25) == theory.truncate(0.75, 0.25) == 0.875
    assert {theory.truncate(value / 100, 0.3) for value in range(101)} == {0.125, 0.375, 0.625, 0.875}


def test_a_tie_confirms_and_one_step_more_does_not():
    machine = theory.GuessAndCheck(5, n=1000)
    assert machine.check(0.75, guess=0.5, tolerance=0.25).verdict == "confirmed"
    assert machine.check(0.75 + 2**-30, guess=0.5, tolerance=0.25).verdict == "corrected"


def test_a_statistic_of_any_sensitivity_gets_mcdiarmids_width():
    estimate = theory.GuessAndCheck(1, n=10_000).check(
        50, guess=50, tolerance=1, sensitivity=0.03, range=(0, 100)
    )
    assert estimate.high - 50 == pytest.approx(1 + 0.03 * math.sqrt(10_000 * FIRST_CHARGE / 2))
    assert 50 - estimate.low == pytest.approx(estimate.high - 50)


def test_intervals_hold_the_expectation_of_a_statistic_that_is_no_mean():
    n, kinds = 2000, 1000
    expected = kinds * (1 - (1 - 1 / kinds) ** n)
    for seed in range(100):
        distinct = len(set(np.random.default_rng(seed).integers(kinds, size=n)))
        estimate = theory.OneWrongGuess(n=n).check(
            distinct, guess=0, tolerance=2, sensitivity=1, range=(0, kinds)
        )
        assert estimate.low < expected < estimate.high < estimate.low + 160


@pytest.mark.parametrize(
    "bad",
    [
        {"value": 1.5},
        {"value": math.nan},
        {"guess": -1},
        {"tolerance": 0},
        {"tolerance": None},
        {"margin": 0.2},
        {"margin": -1, "tolerance": None},
        {"sensitivity": "1"},
        {"range": (1, 0)},
    ],
)
def test_bad_input_spends_nothing(bad):
    machine = theory.GuessAndCheck(1, n=100)
    with pytest.raises(errors.UsageError, match=next(iter(bad))):
        machine.check(**{"value": 0.9, "guess": 0.1, "tolerance": 0.1, **bad})
    assert machine.checks == 0


def test_importing_the_package_loads_nothing_heavy():
    code = (
        "import sys, daskholdout; print({'dask', 'numba', 'pyarrow', 'pandas', 'scipy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def reach(estimate):
    return max(estimate.high - estimate.value, estimate.value - estimate.low)


@given(
    st.floats(0, 1),
    st.floats(0, 1),
    st.integers(100, 10**9),
    st.floats(1.001, 50),
    st.sampled_from([None, 1, 3]),
)
def test_every_answer_is_within_a_margin_that_hoeffding_allows(value, guess, n, room, units):
    margin = room * (units or 1) * math.sqrt(FIRST_CHARGE / (2 * n))
    estimate = theory.OneWrongGuess(n=n).check(
        value, guess=guess, margin=margin, sensitivity=units and units / n
    )
    assert reach(estimate) <= margin
    assert estimate.low <= value <= estimate.high


def test_a_margin_is_in_the_querys_units_and_is_used_in_full():
    estimate = theory.OneWrongGuess(n=10_000).check(151, guess=150, margin=5, range=(100, 200))
    assert (estimate.verdict, estimate.value) == ("confirmed", 150)
    assert (estimate.low, estimate.high) == pytest.approx((145, 155))


def test_a_margin_takes_cells_as_wide_as_keep_corrections_within_it():
    n, margin = 2500, 0.05
    corrections = {
        estimate
        for value in np.linspace(0, 1, 500)
        for guess in (0.45, 0.55)
        if (estimate := theory.OneWrongGuess(n=n).check(value, guess=guess, margin=margin)).verdict
        == "corrected"
    }
    assert len(corrections) == 30
    assert max(map(reach, corrections)) <= margin
    assert max(map(reach, corrections)) > 0.98 * margin


def test_a_margin_in_reach_only_near_an_end_still_corrects_truthfully():
    estimate = theory.OneWrongGuess(n=1000).check(0.5, guess=0.001, margin=0.02)
    assert estimate.verdict == "corrected"
    assert estimate.low < 0.5 - 0.05 < 0.5 + 0.05 < estimate.high
    assert estimate.value == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize("sensitivity", [None, 0.002])
def test_a_margin_out_of_reach_is_free_and_names_one_in_reach(sensitivity):
    machine = theory.OneWrongGuess(n=1000)
    with pytest.raises(errors.MarginTooSmall) as refusal:
        machine.check(0.5, guess=0.5, margin=0.01, sensitivity=sensitivity)
    assert machine.checks == 0
    least = float(re.search(r"is now ([\d.]+)\.", str(refusal.value))[1])
    with pytest.raises(errors.MarginTooSmall):
        machine.check(0.5, guess=0.5, margin=least * 0.99, sensitivity=sensitivity)
    assert machine.check(0.5, guess=0.5, margin=least, sensitivity=sensitivity).verdict == "confirmed"


def test_a_count_on_the_edge_of_a_cell_falls_in_the_upper_one():
    for count in range(100, 2500, 100):
        estimate = theory.OneWrongGuess(n=2500).check(count / 2500, guess=float(count < 1250), tolerance=0.04)
        assert estimate.value == pytest.approx(count / 2500 + 0.02)
