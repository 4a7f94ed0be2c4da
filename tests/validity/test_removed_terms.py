"""The attacks fail against the rule, and succeed once any one term of its level is gone."""

import pandas as pd
import pytest
from scipy.stats import binom

from benchmarks.validity import terms
from benchmarks.validity.holdouts import DELTA

PRECISE, TIGHT, GATES, PRECISE_GATES, ONE_BATCH, MANY_BATCHES = terms.ATTACKS


def misses(runs, attack, rule):
    return pd.DataFrame(terms.removed_terms(runs, [attack], [rule])).missed.sum()


@pytest.mark.parametrize("attack", [PRECISE, TIGHT, GATES, PRECISE_GATES, MANY_BATCHES])
def test_the_rule_holds(attack):
    assert misses(20, attack, "the rule") <= 20 * DELTA


def test_a_last_batch_uses_most_of_delta_and_no_more():
    # Its true rate is just under delta, so the count needs room for chance.
    assert 200 * DELTA / 4 < misses(200, ONE_BATCH, "the rule") <= binom.isf(0.01, 200, DELTA)


@pytest.mark.parametrize(
    ("attack", "rule"),
    [
        (PRECISE, "no I"),
        (PRECISE, "cells free"),
        (TIGHT, "cells free"),
        (GATES, "no I"),
        (PRECISE_GATES, "sides free"),
        (ONE_BATCH, "no split"),
        (MANY_BATCHES, "no schedule"),
        (ONE_BATCH, "no δ"),
    ],
)
def test_the_rule_breaks_without_a_term(attack, rule):
    runs = {GATES: 30, MANY_BATCHES: 50}.get(attack, 12)
    assert misses(runs, attack, rule) > binom.isf(0.001, runs, DELTA)
