"""Comparisons of average precisions. Each truth is scikit-learn's on the holdout."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score

import daskholdout as dh
from daskholdout._core.intervals import PRECISIONS, mean_bounds
from daskholdout._core.sums import ClassMoments, Moments, RankSums
from daskholdout._core.tables import Means
from daskholdout._metrics import precisions
from daskholdout._query.identity import Editions
from daskholdout._query.query import spec_of

pytestmark = pytest.mark.filterwarnings("ignore::daskholdout.errors.HoldoutWarning")


def draw(seed, rows=10_000):
    """`a` is a little better than `b`, and far better than `c`."""
    rng = np.random.default_rng(seed)
    y = rng.random(rows) < 0.24
    a = 2 * y + rng.normal(size=rows)
    b, c = (a + rng.normal(0, noise, rows) for noise in (0.3, 1))
    shop, unit = rng.choice(["m", "n"], rows), seed * rows + np.arange(rows) // 2
    return pd.DataFrame({"y": y, "a": a, "b": b, "c": c, "shop": shop, "unit": unit})


TRAIN, HOLDOUT = draw(0), draw(1)


def duel(first="a", second="b", **scope):
    return dh.compare(*(dh.average_precision("y", score, **scope) for score in (first, second)))


def truth(rows, first="a", second="b"):
    ranks = rows[[first, second]].rank()
    return average_precision_score(rows.y, ranks[first]) - average_precision_score(rows.y, ranks[second])


def is_paired(answer):
    return "not paired" not in (answer.note or "")


def test_it_is_paired_on_slices_in_groups_and_under_a_gate(make_study):
    study, in_shop = make_study(TRAIN, HOLDOUT), dict(list(HOLDOUT.groupby("shop")))
    close = study.ask(duel())
    assert close.low < truth(HOLDOUT) < close.high < close.low + 0.12
    sliced, groups, far, gate = study.ask_many(
        [duel(where=dh.col("shop") == "m"), duel(by="shop"), duel("c", "a"), dh.gate(duel(), at_least=-0.05)]
    )
    for answer, rows in [(sliced, in_shop["m"]), *((groups[shop], in_shop[shop]) for shop in "mn")]:
        assert answer.low < truth(rows) < answer.high < answer.low + 0.3
    assert (far.decision, gate.decision) == ("worse", "passed")
    assert all(map(is_paired, (close, sliced, groups["n"], far)))
    assert study.verify().answers == 5


def test_an_answer_from_before_pairing_is_of_an_earlier_edition():
    assert Editions().of(spec_of(duel()).text) == " compare 2"
    assert Editions().of(spec_of(dh.average_precision("y", "a")).text) == ""


def test_a_macro_average_is_paired_class_by_class(make_study):
    def of_three(seed):
        rng = np.random.default_rng(seed)
        kind = rng.integers(0, 3, 10_000)
        a = 2 * np.eye(3)[kind] + rng.normal(size=(10_000, 3))
        scores = np.hstack([a, a + rng.normal(0, 0.3, a.shape)])
        return pd.DataFrame(scores, columns=list("abcdef")).assign(kind=kind)

    holdout, sides = of_three(1), (list("abc"), list("def"))
    query = dh.compare(*(dh.average_precision("kind", side, labels=[0, 1, 2]) for side in sides))
    answer = make_study(of_three(0), holdout).ask(query)
    own = np.subtract(*(average_precision_score(holdout.kind, holdout[side]) for side in sides))
    assert is_paired(answer)
    assert answer.low < own < answer.high < answer.low + 0.14


def test_ties_and_infinite_scores_are_paired_too(make_study):
    def coarse(rows):
        ends = np.where(rows.b > 3, np.inf, np.where(rows.b < 0, -np.inf, rows.b))
        return rows.assign(a=np.round(rows.a.clip(upper=3)), b=ends)

    [answer] = make_study(coarse(TRAIN), coarse(HOLDOUT)).finish([duel()])
    assert answer.value == pytest.approx(truth(coarse(HOLDOUT)), abs=0.001)
    assert answer.low < truth(coarse(HOLDOUT)) < answer.high < answer.low + 0.08


@pytest.mark.parametrize("lift", [1, 30])
def test_a_score_that_memorised_the_guessing_split_is_still_bounded(make_study, monkeypatch, lift):
    memorised = TRAIN.assign(a=np.where(TRAIN.y, TRAIN.a.clip(1) * lift, TRAIN.a.clip(upper=0.9)))
    [answer] = make_study(memorised, HOLDOUT).finish([duel()])
    monkeypatch.setattr(precisions, "difference", lambda *sides: None)
    [unpaired] = make_study(memorised, HOLDOUT).finish([duel()])
    assert answer.low < truth(HOLDOUT) < answer.high < answer.low + 1.1 * (unpaired.high - unpaired.low)


@pytest.mark.parametrize(
    ("rows", "options"),
    [(300, {}), (3000, {"unit": "unit"}), (3000, {"mechanism": dh.LectureHoldout(queries=2000)})],
    ids=["few positives", "units", "the lectures' rule"],
)
def test_otherwise_each_side_has_its_own_bands(make_study, rows, options):
    answer = make_study(TRAIN[:rows], HOLDOUT[:rows], **options).ask(duel())
    assert answer.low < truth(HOLDOUT[:rows]) < answer.high
    assert "mechanism" in options or not is_paired(answer)


def test_a_class_that_the_holdout_lacks_keeps_its_whole_range():
    means = Means.blank(1)
    means["method"], means["portion"], means["centre"] = PRECISIONS, 1, 0.5
    means["low"], means["high"] = -1, 1
    nothing = ClassMoments(0, 0, 0)
    sample = Moments.of([RankSums(np.nan, nothing, nothing, 0)])
    at, spreads, level = np.array([sample.mean] * 2), sample.spreads(0.5), np.array([3.0])
    # These leave other numbers in the memory that NumPy will use next.
    [np.full((2, 1), 0.45) for _ in range(9)]
    assert mean_bounds(means, at, sample, spreads, level) == (-1, 1)


def test_an_undecided_comparison_says_what_else_to_ask(make_study):
    close, far = make_study(TRAIN, HOLDOUT).ask_many([duel(), duel("a", "c")])
    assert close.decision == "undecided" and "roc_auc or log_loss" in close.note
    assert far.decision == "better" and "roc_auc" not in (far.note or "")
