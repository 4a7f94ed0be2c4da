"""A confirmed answer is the metric on train, and a precise one is close to the metric on the holdout."""

import math
from functools import partial

import numpy as np
import pandas as pd
import pytest
from metrics.references import expected_calibration_error
from scipy.special import softmax
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve

import daskholdout as dh

pytestmark = pytest.mark.filterwarnings("ignore::daskholdout.errors.HoldoutWarning")

KINDS = ["cat", "dog", "owl"]
SHARES = [f"p_{kind}" for kind in KINDS]


def draw(seed, rows=12_000):
    rng = np.random.default_rng(seed)
    p = rng.integers(5, 96, rows) / 100
    y, said = rng.random(rows) < p**1.5, p > 0.55
    shares = softmax(rng.integers(0, 4, (rows, 3)) + np.array([0.5, 0, -0.5]), axis=1)
    kind = (rng.random((rows, 1)) > shares.cumsum(axis=1)[:, :2]).sum(axis=1)
    amount = rng.integers(0, 50, rows)
    frame = pd.DataFrame(
        {
            "p": p,
            "not_p": 1 - p,
            "score": rng.normal(y * 1.0) * 1e4,
            "y_bool": y,
            "said_bool": said,
            "y_int": y.astype("int8"),
            "said_int": said.astype(int),
            "y_float": y * 2.0 - 1,
            "said_float": said * 2.0 - 1,
            "y_text": np.where(y, "late", "ok"),
            "said_text": np.where(said, "late", "ok"),
            "kind": np.take(KINDS, kind),
            "said_kind": np.take(KINDS, shares.argmax(axis=1)),
            "code": kind * 10,
            "said_code": shares.argmax(axis=1) * 10,
            **dict(zip(SHARES, shares.T, strict=True)),
            "amount": amount,
            "estimate": amount * 0.9 + rng.integers(-8, 9, rows),
            "region": rng.choice(["north", "south"], rows),
            "member": rng.random(rows) < 0.5,
            "age": rng.integers(18, 70, rows),
            "weight": rng.integers(0, 7, rows) / 2,
        }
    )
    for name in ("y_text", "said_text", "said_float", "said_kind", "estimate"):
        frame[name] = frame[name].mask(rng.random(rows) < 0.005)
    return frame


TRAIN, HOLDOUT = draw(0), draw(1)
OVER_30 = [rows[rows.age > 30] for rows in (TRAIN, HOLDOUT)]


@pytest.fixture(scope="module")
def study(shared_study):
    # A scan on a cluster costs far more, and `spendthrift` sends each metric to one.
    return shared_study(train=TRAIN, holdout=HOLDOUT, client=None)


@pytest.fixture(scope="module")
def spendthrift(shared_study):
    return shared_study(train=TRAIN, holdout=HOLDOUT)


def false_positive_rate(y, said, pos_label=1, sample_weight=None):
    matrix = sk.confusion_matrix(y == pos_label, said == pos_label, sample_weight=sample_weight)
    return matrix[0, 1] / matrix[0].sum()


OF_A_CLASS = {
    dh.precision: sk.precision_score,
    dh.recall: sk.recall_score,
    dh.f1: sk.f1_score,
    dh.false_positive_rate: false_positive_rate,
}
CASES = {}


def case(ours, theirs, label, prediction, their_options=None, **options):
    name = f"{ours.__name__}({label}, {prediction if isinstance(prediction, str) else 'shares'}, {options})"
    theirs = partial(theirs, **(options if their_options is None else their_options))
    CASES[name] = (partial(ours, label, prediction, **options), theirs, label, prediction)


for form, positive in {"bool": {}, "int": {}, "float": {}, "text": {"pos_label": "late"}}.items():
    case(dh.accuracy, sk.accuracy_score, f"y_{form}", f"said_{form}")
    case(dh.brier_score, sk.brier_score_loss, f"y_{form}", "p", **positive)
    for ours, theirs in OF_A_CLASS.items():
        case(ours, theirs, f"y_{form}", f"said_{form}", **positive)
for pair in (("kind", "said_kind"), ("code", "said_code"), ("y_bool", "said_int")):
    case(dh.accuracy, sk.accuracy_score, *pair)
    case(dh.balanced_accuracy, sk.balanced_accuracy_score, *pair)
    case(dh.matthews_corrcoef, sk.matthews_corrcoef, *pair)
    for ours in (dh.precision, dh.recall, dh.f1):
        case(ours, OF_A_CLASS[ours], *pair, average="macro")
case(dh.recall, sk.recall_score, "y_int", "said_int", pos_label=0)
case(dh.precision, sk.precision_score, "y_bool", "said_bool", pos_label=False)
case(dh.f1, sk.f1_score, "kind", "said_kind", {"labels": ["dog"], "average": "macro"}, pos_label="dog")
case(dh.expected_calibration_error, expected_calibration_error, "y_int", "p", n_bins=4)
case(dh.log_loss, sk.log_loss, "y_int", "p")
case(dh.log_loss, lambda y, p, **kw: sk.log_loss(y == "late", p, **kw), "y_text", "p", {}, pos_label="late")
for ours, theirs in ((dh.log_loss, sk.log_loss), (dh.brier_score, sk.brier_score_loss)):
    case(ours, theirs, "y_int", ["not_p", "p"], labels=[0, 1])
case(dh.log_loss, sk.log_loss, "kind", SHARES, labels=KINDS)
case(dh.brier_score, sk.brier_score_loss, "kind", SHARES, labels=KINDS)
case(dh.roc_auc, sk.roc_auc_score, "y_bool", "p")
case(
    dh.roc_auc,
    lambda y, p, **kw: sk.roc_auc_score(y, p[:, 1], **kw),
    "y_int",
    ["not_p", "p"],
    {},
    labels=[0, 1],
)
case(dh.roc_auc, lambda y, p, **kw: sk.roc_auc_score(y == "ok", p, **kw), "y_text", "p", {}, pos_label="ok")
case(dh.roc_auc, sk.roc_auc_score, "kind", SHARES, {"multi_class": "ovr"}, labels=KINDS)
for name in ("mean_absolute_error", "mean_squared_error", "root_mean_squared_error"):
    case(getattr(dh, name), getattr(sk, name), "amount", "estimate")
case(dh.r2, sk.r2_score, "amount", "estimate")


def reference(name, rows, weighted=False):
    _, theirs, label, prediction = CASES[name]
    rows = rows[[label, *np.atleast_1d(prediction), "weight"]].dropna()
    y, said = (rows[each].to_numpy() for each in (label, prediction))
    y, said = (each.astype(str) if each.dtype == object else each for each in (y, said))
    return theirs(y, said, **({"sample_weight": rows.weight.to_numpy()} if weighted else {}))


def assert_confirms(answer, on_train, on_holdout):
    assert answer.verdict == "confirmed"
    assert answer.guess == pytest.approx(on_train, rel=1e-6, abs=1e-7)
    assert answer.low <= answer.value <= answer.high
    assert answer.low <= on_holdout <= answer.high


@pytest.mark.parametrize("name", CASES)
def test_a_metric_whole_sliced_and_weighted(study, name):
    ours = CASES[name][0]
    assert_confirms(study.ask(ours()), reference(name, TRAIN), reference(name, HOLDOUT))
    answer = study.ask(ours(where=dh.col("age") > 30, sample_weight="weight"))
    assert_confirms(answer, *(reference(name, rows, True) for rows in OVER_30))


LAST_OF_EACH_METRIC = list({name.partition("(")[0]: name for name in CASES}.values())


@pytest.mark.parametrize("name", LAST_OF_EACH_METRIC)
def test_a_precise_answer_is_near_the_holdouts_own(spendthrift, name):
    answer = spendthrift.ask(CASES[name][0](), precise=True)
    assert answer.verdict == "corrected"
    assert abs(answer.value - reference(name, HOLDOUT)) < (answer.high - answer.low) / 8


def test_a_last_batch_gives_every_metric_on_the_holdout(make_study):
    answers = make_study(TRAIN, HOLDOUT).finish({name: ours() for name, (ours, *_) in CASES.items()})
    for name, answer in answers.items():
        # An AUC is of the binned score, and a loss is capped at train's worst.
        assert answer.value == pytest.approx(reference(name, HOLDOUT), rel=1e-4), name


@pytest.mark.parametrize("name", LAST_OF_EACH_METRIC)
def test_a_metric_by_a_column_and_bins(study, name):
    answer = study.ask(CASES[name][0](by=["member", dh.bins([40], "age")]))
    assert list(answer) == [(False, "< 40"), (False, ">= 40"), (True, "< 40"), (True, ">= 40")]
    for (member, ages), part in answer.items():
        chosen = (
            rows[(rows.member == member) & ((rows.age < 40) == (ages == "< 40"))] for rows in (TRAIN, HOLDOUT)
        )
        assert_confirms(part, *(reference(name, rows) for rows in chosen))


def test_binning_hardly_moves_the_auc_even_in_a_thin_slice_of_the_scores(make_study):
    rng = np.random.default_rng(0)
    score = rng.normal(size=200_000)
    y = rng.random(len(score)) < 1 / (1 + np.exp(-8 * (score - 2.8)))
    study = make_study({"y": y, "score": score})
    whole, top = study.ask_many([dh.roc_auc("y", "score", where=w) for w in (None, dh.col("score") > 2.6)])
    assert whole.value == pytest.approx(sk.roc_auc_score(y, score), abs=5e-4)
    assert top.value == pytest.approx(sk.roc_auc_score(y[score > 2.6], score[score > 2.6]), abs=5e-4)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("metric", [dh.precision, dh.recall, dh.f1])
@pytest.mark.parametrize("columns", [("few", "many"), ("many", "few")])
def test_a_macro_average_counts_a_class_that_only_one_side_has(make_study, metric, columns):
    rows = pd.DataFrame({"few": list("aabba") * 400, "many": list("abbcc") * 400})
    answer = make_study(rows).ask(metric(*columns, average="macro"))
    assert answer.value == pytest.approx(OF_A_CLASS[metric](*map(rows.get, columns), average="macro"))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_balanced_accuracy_counts_only_the_labels_classes(make_study):
    rows = pd.DataFrame({"y": list("aabba") * 400, "said": list("abbcc") * 400})
    answer = make_study(rows).ask(dh.balanced_accuracy("y", "said"))
    assert answer.value == pytest.approx(sk.balanced_accuracy_score(rows.y, rows.said))


@pytest.mark.parametrize("normalize", ["all", "true", "pred"])
@pytest.mark.parametrize("weight", [None, "weight"])
def test_confusion_matrix(study, normalize, weight):
    answer = study.ask(dh.confusion_matrix("kind", "said_kind", normalize=normalize, sample_weight=weight))
    on_train, on_holdout = (
        sk.confusion_matrix(rows.kind, rows.said_kind, normalize=normalize, sample_weight=rows.get(weight))
        for rows in (TRAIN.dropna(subset="said_kind"), HOLDOUT.dropna(subset="said_kind"))
    )
    assert list(answer) == [(truth, said) for truth in KINDS for said in KINDS]
    for (_, cell), *expected in zip(answer.items(), on_train.ravel(), on_holdout.ravel(), strict=True):
        assert_confirms(cell, *expected)


@pytest.mark.parametrize("n_bins", [4, 5, 10])
def test_calibration_curve_with_probabilities_on_the_edges(study, n_bins):
    for at, metric in enumerate([dh.calibration_curve, dh.calibration_means]):
        answer = study.ask(metric("y_bool", "p", n_bins=n_bins))
        expected = (calibration_curve(rows.y_bool, rows.p, n_bins=n_bins)[at] for rows in (TRAIN, HOLDOUT))
        for (_, part), *shares in zip(answer.items(), *expected, strict=True):
            assert_confirms(part, *shares)


def test_matthews_of_a_constant_prediction_is_0(study):
    constant, said = (dh.matthews_corrcoef("y_bool", model) for model in (dh.lit(True), "said_bool"))
    alone, duel = study.ask_many([constant, dh.compare(said, constant)])
    assert alone.value == 0
    assert duel.guess == pytest.approx(sk.matthews_corrcoef(TRAIN.y_bool, TRAIN.said_bool), abs=1e-6)


def test_rate_and_weighted_mean(study):
    answer = study.ask(dh.rate(dh.col("estimate") > 20))
    assert_confirms(answer, *((rows.estimate.dropna() > 20).mean() for rows in (TRAIN, HOLDOUT)))
    answer = study.ask(dh.mean("age", sample_weight="weight"))
    assert_confirms(answer, *(np.average(rows.age, weights=rows.weight) for rows in (TRAIN, HOLDOUT)))


@pytest.mark.parametrize("column", ["score", "age", "estimate"])
@pytest.mark.parametrize("q", [0.05, 0.5, 0.9])
def test_quantile(study, column, q):
    answer = study.ask(dh.quantile(column, q, by="region"))
    for region, part in answer.items():
        values = [rows[column][rows.region == region].dropna() for rows in (TRAIN, HOLDOUT)]
        assert_confirms(part, *(np.quantile(each, q, method="inverted_cdf") for each in values))
        assert ((values[0] > part.low) & (values[0] < part.high)).mean() < 0.3


@pytest.mark.parametrize("rows", [20_000, 200_000], ids=["every value", "a sketch"])
def test_infinities_count_in_a_quantile(make_study, rows):
    rng = np.random.default_rng(0)
    values = np.choose(rng.choice(3, rows, p=[0.1, 0.6, 0.3]), [-math.inf, rng.normal(size=rows), math.inf])
    study = make_study({"x": values, "all": np.full(rows, math.inf)})
    for q in (0.2, 0.5, 0.6):
        answer, expected = study.ask(dh.quantile("x", q)), np.quantile(values, q, method="inverted_cdf")
        assert (answer.value, answer.note) == (pytest.approx(expected, rel=1e-3), None)
        assert -3 < answer.low < expected < answer.high < 3
    least, most, only = study.ask_many(
        [dh.quantile("x", 0.02), dh.quantile("x", 0.9), dh.quantile("all", 0.5)]
    )
    assert (least.low, most.high, only.high) == (-math.inf, math.inf, math.inf)
    assert least.high < -3 and most.low > 3
    assert all("infinite" in answer.note for answer in (least, most, only))


def test_an_extreme_quantile_is_unbounded_on_its_far_side(study):
    answer = study.ask(dh.quantile("score", 0.9999))
    assert np.quantile(HOLDOUT.score, 0.9) < answer.low < answer.high == math.inf


def test_histogram_of_bins_and_of_categories(study):
    answer = study.ask(dh.histogram("age", bins=[30, 50]))
    assert list(answer) == ["< 30", "[30, 50)", ">= 50"]
    expected = (np.histogram(rows.age, [0, 30, 50, 99])[0] / len(rows) for rows in (TRAIN, HOLDOUT))
    for (_, part), *shares in zip(answer.items(), *expected, strict=True):
        assert_confirms(part, *shares)
    answer = study.ask(dh.histogram("said_kind"))
    assert list(answer) == [*KINDS, None, "(other)"]
    for kind in KINDS:
        assert_confirms(answer[kind], *((rows.said_kind == kind).mean() for rows in (TRAIN, HOLDOUT)))
    assert_confirms(answer[None], *(rows.said_kind.isna().mean() for rows in (TRAIN, HOLDOUT)))
    assert_confirms(answer["(other)"], 0, 0)


def test_the_ledger_audits_every_metric(spendthrift):
    study = spendthrift
    study.ask_many([ours(by="region") for ours, *_ in map(CASES.get, LAST_OF_EACH_METRIC)])
    assert study.verify().checks == study.status().checks
