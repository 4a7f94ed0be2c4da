"""Ratios of means, and weighted metrics, which are ratios too. Each is held against a known population."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk

import daskholdout as dh


def draw(seed, rows=8000):
    rng = np.random.default_rng(seed)
    sales, y = rng.gamma(3, 10, rows), rng.random(rows) < 0.3
    noise = rng.normal(0, 0.2, rows)
    table = pd.DataFrame({"sales": sales, "new": sales * (1 + noise), "old": sales * (1 + 1.1 * noise)})
    table["fit"] = sales + rng.normal(0, 3, rows)
    score = rng.normal(2.2 * y)
    return table.assign(y=y, score=score, said=score > 1.4, weight=rng.lognormal(0, 1, rows))


TRAIN, VALIDATION, HOLDOUT = map(draw, range(3))
MEAN_ERROR = 0.2 * np.sqrt(2 / np.pi)


def wape(model, **scope):
    return dh.ratio(dh.mean(abs(dh.col(model) - dh.col("sales"))), dh.mean("sales"), **scope)


def test_wape_is_sharp_paired_and_gated(make_study):
    study = make_study(TRAIN, HOLDOUT, VALIDATION)
    answer = study.ask(wape("new"))
    assert MEAN_ERROR - 0.02 < answer.low < MEAN_ERROR < answer.high < MEAN_ERROR + 0.02
    duel = study.ask(dh.compare(wape("new"), wape("old"), better="lower"))
    assert duel.low < -0.1 * MEAN_ERROR < duel.high and duel.decision == "better"
    assert duel.high - duel.low < (answer.high - answer.low) / 2
    assert study.ask(dh.gate(wape("new", by="y"), at_most=0.2)).decision == "passed"
    assert study.verify().spent == 0


def test_a_ratio_of_two_groups_rates(make_study):
    impact = dh.ratio(dh.rate("said", where=~dh.col("y")), dh.rate("said", where="y"))
    [answer] = make_study(TRAIN, HOLDOUT).finish([impact])
    assert answer.value == pytest.approx(HOLDOUT.said[~HOLDOUT.y].mean() / HOLDOUT.said[HOLDOUT.y].mean())
    assert 0.08 < answer.low < 0.0808 / 0.788 < answer.high < 0.13


@pytest.mark.parametrize("shift", [30.0, 60.0], ids=["near 0", "of the other sign"])
def test_a_denominator_that_may_not_keep_its_sign_leaves_no_bounds(make_study, shift):
    holdout = HOLDOUT.assign(sales=HOLDOUT.sales - shift)
    answer = make_study(TRAIN, holdout).ask(dh.gate(dh.ratio(dh.mean("fit"), dh.mean("sales")), at_least=0.5))
    assert (answer.low, answer.high, answer.decision) == (-np.inf, np.inf, "undecided")


def test_with_lognormal_weights_intervals_are_within_6_times_plain(make_study):
    others = [draw(seed) for seed in range(10, 70)]
    study = make_study(TRAIN, HOLDOUT, VALIDATION)
    for ours, theirs, label, prediction in [
        (dh.balanced_accuracy, sk.balanced_accuracy_score, "y", "said"),
        (dh.root_mean_squared_error, sk.root_mean_squared_error, "sales", "fit"),
        (dh.roc_auc, sk.roc_auc_score, "y", "score"),
    ]:
        values = [theirs(rows[label], rows[prediction], sample_weight=rows.weight) for rows in others]
        answer = study.ask(ours(label, prediction, sample_weight="weight"))
        assert answer.low < np.mean(values) < answer.high < answer.low + 6 * 2 * 1.96 * np.std(values)
