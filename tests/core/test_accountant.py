"""The accountant checks what it is given, and tests each outcome at its own level."""

import math

import numpy as np
import pytest
from scipy import stats

from daskholdout._core.account import Account
from daskholdout._core.accountant import NEXT_TO_ZERO, Accountant
from daskholdout._core.holdout import HoldoutSums
from daskholdout._core.intervals import BOUNDED, COUNT, RANKS, SIGNS
from daskholdout._core.scale import U
from daskholdout._core.statistics import Statistics
from daskholdout._core.sums import Sums
from daskholdout._core.tables import Claims, Means

HEADS = Sums(1000, 600 * U, 600 * U)
HALVES = Sums(1000, 500 * U, 250 * U)


def opened(sums=HEADS, checks=1, is_last=False, account=None, **changes):
    means = Means.blank(checks)
    usual = {
        "check": np.arange(checks),
        "portion": 1,
        "high": 1,
        "centre": 0.5,
        "size": 1000,
        "variance": 0.25,
    }
    for name, value in (usual | changes).items():
        means[name] = value
    statistics = Statistics(means, np.arange(checks), [], means["low"].copy(), means["high"].copy())
    accountant = Accountant(HoldoutSums(dict.fromkeys(range(checks), sums)), account or Account(0.05), None)
    accountant.open(statistics, range(checks), slice(None), np.zeros(checks, bool), is_last)
    return accountant


def one_cell(count=1):
    """A menu that is sure of its outcome, and tells nothing."""
    offered = Claims.blank(count)
    offered["centre_cell"] = offered["band"] = offered["span"] = -np.inf, np.inf
    offered["spread"] = offered["width"] = 1
    offered["reach"] = np.inf
    return offered


def covered(accountant, count=1):
    accountant.locate(one_cell(count))
    return accountant


def side(accountant, limit, chances, row=0):
    limits = np.array([[limit - max(1e-12 * limit, NEXT_TO_ZERO), limit]])
    return accountant.decide(np.array([row]), limits, np.array([chances]))["side"][0]


@pytest.mark.parametrize(
    "changes",
    [
        {"method": 9},
        {"method": -1},
        {"method": RANKS},
        {"method": SIGNS},
        {"method": COUNT, "high": 2},
        {"method": COUNT, "sums": HALVES},
        {"method": SIGNS, "low": -1, "sums": Sums(1000, 600 * U, 361 * U)},
        {"method": BOUNDED, "centre": -5},
        {"method": BOUNDED, "centre": np.nan},
        {"method": BOUNDED, "low": 1},
        {"method": BOUNDED, "high": np.inf},
        {"method": BOUNDED, "variance": -1},
        {"portion": 1.5},
        {"portion": -1},
        {"check": 1},
    ],
    ids=str,
)
def test_constants_that_would_break_an_interval_are_refused(changes):
    with pytest.raises(ValueError, match=r"not sound|does not fit"):
        opened(**changes)


def test_the_holdouts_sums_are_not_shown_with_a_tracebacks_variables():
    assert "123456" not in repr(HoldoutSums({"mean": Sums(123456, 0, 0)}))


def test_steps_out_of_turn_are_refused():
    with pytest.raises(ValueError, match="follows its cell"):
        opened().cover(one_cell())
    (offered := one_cell())["always_spends"] = True
    (accountant := opened(checks=2)).locate(offered)
    with pytest.raises(ValueError, match="one by one"):
        accountant.locate(offered)
    with pytest.raises(ValueError, match="follows its widening"):
        side(opened(), 0.5, (0.3, 0.3))
    side(accountant := covered(opened()), 0.5, (0.3, 0.3))
    with pytest.raises(ValueError, match="follows its widening"):
        side(accountant, 0.55, (0.3, 0.3))
    with pytest.raises(ValueError, match="Only a last batch"):
        opened().reveal()
    with pytest.raises(ValueError, match="not the last"):
        opened(is_last=True).locate(one_cell())


@pytest.mark.parametrize(("paid", "chance"), [(0, 0.9), (0, 0.01), (3, 0.5)])
def test_a_side_is_tested_at_its_own_level_and_paid_for(paid, chance):
    before = Account(0.05, paid).going_on()
    end = stats.beta.ppf(0.05 * math.exp(-before.paid) * chance, 150, 51)
    for limit, expected, own in ((end - 1e-6, 1, chance), (end + 1e-6, 0, 0.95 - chance)):
        accountant = covered(opened(Sums(200, 150 * U, 150 * U), account=Account(0.05, paid)))
        assert side(accountant, limit, (0.05, chance)) == expected
        assert accountant.closing().paid == pytest.approx(before.paid - math.log(own))


@pytest.mark.parametrize(("wins", "expected"), [(63, 1), (62, 0), (38, 0), (37, -1)])
def test_signs_are_tested_exactly(wins, expected):
    """Of 1,000 rows 100 differ, and the level is 5."""
    sums = Sums(1000, (wins + 450) * U, (wins + 225) * U)
    paid = 5 + math.log(0.05 * 0.4) - Account(0.05).going_on().paid
    accountant = covered(opened(sums, account=Account(0.05, paid), method=SIGNS, low=-1))
    assert side(accountant, 0, (0.4, 0.4)) == expected


def test_a_check_pays_for_the_outcomes_before_it_and_for_none_after_it():
    offered = one_cell(3)
    offered["void_chance"] = 0.5, 0.75, 0.9
    claims = (accountant := opened(checks=3)).locate(offered)
    opening = Account(0.05).going_on().level
    assert claims["level"] == pytest.approx(opening + np.log([2, 8, 80]))
    assert accountant.account.level == pytest.approx(claims["level"][-1])


def test_nothing_is_kept_of_the_checks_that_an_unusual_outcome_discards():
    """All three need widening, so the first ends the run. The second then misses its new centre cell."""
    offered, elsewhere = one_cell(3), one_cell()
    offered["centre_cell"], offered["reach"], offered["reach_doubt"] = (0.59, 0.61), 1e-3, 0.5
    elsewhere["centre_cell"], elsewhere["cell_doubt"] = (0.1, 0.2), 0.5
    first = (accountant := opened(checks=3)).locate(offered)
    assert len(first) == 1 and first["widenings"].all()
    second = accountant.locate(elsewhere)
    assert second["cell"] == 1 and second["interval"].tolist() == [[0, 1]]
    assert not (second["widenings"].any() or second["level"].any())
    with pytest.raises(ValueError, match="read-only"):
        second["price"] = 0


def test_the_reserve_caps_levels_and_not_prices():
    accountant = covered(opened(checks=2), 2)
    assert side(accountant, 0.3, (0.5, 1e-200)) == 1
    assert accountant.closing().paid > 460
    assert accountant.levels(np.zeros(1))[0] == Account(0.05).reserve_level(4)
    assert side(accountant, 0.5, (0.3, 0.3), row=1) == 1


def test_a_failed_batch_pays_for_its_error_alone():
    side(accountant := covered(opened()), 0.3, (0.5, 1e-200))
    assert accountant.closing(failed=True) == Account(0.05).failed()
