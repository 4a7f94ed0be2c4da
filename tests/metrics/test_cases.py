"""Small inputs that trip other tools, and queries that must be refused for free."""

import math

import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier

import daskholdout as dh
from daskholdout.errors import QueryError


def repeated(times=500, **columns):
    return {name: values * times for name, values in columns.items()}


def test_auc_with_one_class_is_undefined(make_study):
    study = make_study(repeated(y=[0, 1, 1, 1], p=[0.1, 0.9, 0.4, 0.6], g=["a", "a", "b", "b"]))
    with pytest.raises(QueryError, match=r"undefined.*lacks a class"):
        study.ask(dh.roc_auc("y", "p", where=dh.col("g") == "b"))
    with pytest.raises(QueryError, match="undefined"):
        study.ask(dh.roc_auc("y", "p", where=dh.col("g") == "c"))
    assert study.status().checks == 0
    answer = study.ask(dh.roc_auc("y", "p", by="g"))
    assert answer["a"].value == 1
    assert (answer["b"].value, answer["b"].verdict) == (None, "too_small")
    assert "class is missing" in answer["b"].note


def test_auc_with_one_class_in_the_holdout_alone_is_void(make_study):
    study = make_study(repeated(y=[0, 1], p=[0.1, 0.9]), repeated(y=[1, 1], p=[0.1, 0.9]))
    answer = study.ask(dh.roc_auc("y", "p"))
    assert (answer.value, answer.verdict, answer.low, answer.high) == (None, "void", 0, 1)


def test_a_multiclass_auc_that_lacks_a_class_has_no_value(make_study):
    study = make_study(repeated(y=["a", "b"], a=[0.8, 0.1], b=[0.1, 0.8], c=[0.1, 0.1]))
    answer = study.ask(dh.roc_auc("y", ["a", "b", "c"], labels=["a", "b", "c"]))
    assert answer.value is None
    assert "1 of 3 classes" in answer.note


def test_auc_of_tiny_scores(make_study):
    study = make_study(repeated(y=[0, 1, 0, 1], p=[1e-12, 3e-12, 2e-12, 4e-12]))
    assert study.ask(dh.roc_auc("y", "p")).value == 1


def test_text_labels_need_pos_label_and_the_error_lists_only_trains(make_study):
    train = repeated(y=["late", "ok", "ok"], said=["late", "late", "ok"])
    study = make_study(train, {name: [*values, "secret"] for name, values in train.items()})
    with pytest.raises(QueryError, match=r"'late', 'ok'\. .*pos_label="):
        study.ask(dh.precision("y", "said"))
    assert study.ask(dh.precision("y", "said", pos_label="late")).value == 0.5


def test_null_is_a_group(make_study):
    study = make_study(repeated(g=["a", "a", "b", None], y=[1, 1, 1, 1], said=[1, 0, 1, 0]))
    answer = study.ask(dh.accuracy("y", "said", by="g"))
    assert {group: part.value for group, part in answer.items()} == {"a": 0.5, "b": 1, None: 0}


@pytest.mark.filterwarnings("ignore::daskholdout.errors.HoldoutWarning")
def test_groups_of_the_holdout_alone_are_never_named(make_study):
    study = make_study(
        repeated(g=["a", "b"], y=[True, False]), repeated(g=["a", "b", "secret"], y=[True] * 3)
    )
    assert list(study.ask(dh.rate("y", by="g"))) == ["a", "b"]
    shares = study.ask(dh.histogram("g"))
    assert list(shares) == ["a", "b", "(other)"]
    assert shares["(other)"].low < 1 / 3 < shares["(other)"].high


def test_groups_of_dates_floats_and_odd_text(make_study):
    days = list(pd.to_datetime(["2024-02-29", "1969-12-31"]).date)
    study = make_study(repeated(day=days, f=[0.1, math.inf], t=["", "(other)"], y=[True, False]))
    for key, groups in {
        "day": ["2024-02-29", "1969-12-31"],
        "f": [0.1, math.inf],
        "t": ["", "(other)"],
    }.items():
        answer = study.ask(dh.rate("y", by=key))
        assert [answer[group].value for group in groups] == [1, 0]
        assert study.history(1)[0] == answer
        assert sorted(part.value for _, part in study.ask(dh.histogram(key)).items()) == [0, 0.5, 0.5]


def test_a_group_that_weighs_nothing_is_too_small(make_study):
    study = make_study(repeated(g=["a", "b", "b", "b"], w=[0, 1, 3, None], ok=[True, True, False, True]))
    answer = study.ask(dh.rate("ok", by="g", sample_weight="w"))
    assert (answer["a"].verdict, answer["b"].value) == ("too_small", pytest.approx(0.25))


def test_a_tree_compares_as_float32(make_study):
    tree = DecisionTreeClassifier().fit(pd.DataFrame({"x": [0.0, 1.0]}), ["left", "right"])
    assert tree.tree_.threshold[0] == 0.5
    assert make_study(repeated(x=[0.50000001])).ask(dh.rate(dh.predict(tree) == "left")).value == 1


def test_log_loss_is_capped_and_shows_the_cap(make_study):
    study = make_study(repeated(y=[1, 1, 0, 0], p=[0.0, 1.0, 0.0, 0.0]))
    answer = study.ask(dh.log_loss("y", "p"))
    assert answer.value == pytest.approx(-math.log(2**-52) / 4)
    assert "capped at 36.04" in repr(answer)
    answer = study.ask(dh.log_loss("y", "p", cap=8))
    assert (answer.value, answer.range) == (2, (0, 8))
    assert (
        "capped at 8" in study.ask(dh.compare(*(dh.log_loss("y", p, cap=8) for p in ("p", dh.lit(0.5))))).note
    )


def test_a_perfect_model(make_study):
    study = make_study(repeated(y=[0, 1], p=[0.0, 1.0]))
    losses = [dh.log_loss, dh.brier_score, dh.mean_absolute_error, dh.root_mean_squared_error]
    assert [answer.value for answer in study.ask_many([loss("y", "p") for loss in losses])] == [0] * 4
    assert study.ask(dh.r2("y", "p")).value == 1


def test_r2_of_a_constant_label_has_no_value(make_study):
    answer = make_study(repeated(y=[3, 3], p=[2.0, 4.0])).ask(dh.r2("y", "p"))
    assert (answer.value, answer.low) == (None, -math.inf)


def test_flights_by_destination(flights, tmp_path, client):
    flown = flights.dropna(subset="arr_delay")[["dest", "arr_delay", "dep_delay"]]
    dh.create(tmp_path / "study", splits=dh.split(flown, tmp_path / "splits", seed=1)).close()
    with dh.open(tmp_path / "study", client=client) as study:
        answer = study.ask(dh.accuracy(dh.col("arr_delay") > 15, dh.col("dep_delay") > 15, by="dest"))
    sizes = flown.dest.value_counts()
    truth = ((flown.arr_delay > 15) == (flown.dep_delay > 15)).groupby(flown.dest).mean()
    assert len(answer.groups) >= 102
    assert answer.spent == 0
    for dest, part in answer.items():
        assert part.low <= truth[dest] <= part.high
        assert (part.value is None) == (part.verdict == "too_small")
        assert sizes[dest] > 50 if part.value is not None else sizes[dest] < 700


@pytest.fixture(scope="module")
def study(shared_study):
    rng = np.random.default_rng(0)
    rows = {"y": rng.integers(0, 2, 3000), "p": rng.random(3000), "x": rng.normal(size=3000)}
    rows |= {"kind": rng.choice(list("abc"), 3000), "id": np.arange(3000), "empty": np.full(3000, np.nan)}
    return shared_study(train=rows, holdout=rows)


said = dh.col("p") > 0.5
accuracy = dh.accuracy("y", said)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: dh.accuracy("y", "p"), "a score and not a class"),
        (lambda: dh.accuracy("p", "y"), "a score and not a class"),
        (lambda: dh.accuracy("kind", "y"), "do not mix"),
        (lambda: dh.accuracy("Y", said), "no column 'Y'"),
        (lambda: dh.accuracy(np.zeros(3), said), "ndarray cannot be part of a query"),
        (lambda: dh.accuracy("y", DecisionTreeClassifier()), r"dh\.predict\(model\)"),
        (lambda: dh.roc_auc("y", DecisionTreeClassifier()), r"dh\.predict_proba\(model\)"),
        (lambda: dh.accuracy("y", "empty"), "null on 100%"),
        (lambda: dh.precision("kind", "kind"), "average='macro'"),
        (lambda: dh.precision("kind", "kind", pos_label="z"), "No row has the label 'z'"),
        (lambda: dh.precision("y", said, average="micro"), "dh.accuracy"),
        (lambda: dh.precision("y", said, average="macro", pos_label=1), "every class"),
        (lambda: dh.f1("id", "id", average="macro"), "more than"),
        (lambda: dh.f1("empty", "empty", average="macro"), "undefined"),
        (lambda: dh.confusion_matrix("empty", "empty"), "null on every row"),
        (lambda: dh.confusion_matrix(dh.col("id") % 190, dh.col("id") % 190), "more than"),
        (lambda: dh.confusion_matrix(*[dh.col("id") % 50] * 2, by=dh.col("id") % 9), "20,000 parts"),
        (lambda: dh.log_loss("y", "x"), "not a probability"),
        (lambda: dh.log_loss("y", "p", cap=0), "cap"),
        (lambda: dh.log_loss("kind", ["p", "p"]), "labels="),
        (lambda: dh.log_loss("kind", ["p", "p"], labels=["a", "b"]), "no probability for 'c'"),
        (lambda: dh.roc_auc("y", "kind"), "is text"),
        (lambda: dh.mean_squared_error("kind", "x"), "is text"),
        (lambda: dh.mean_squared_error("x", "empty"), "no finite value"),
        (lambda: dh.r2("x", "empty"), "no finite value"),
        (lambda: dh.quantile("x", 1.5), "q "),
        (lambda: dh.quantile("empty", 0.5), "undefined"),
        (lambda: dh.rate("x"), "dh.mean"),
        (lambda: dh.mean("x", sample_weight="x"), "negative"),
        (lambda: dh.mean("x", sample_weight=dh.lit(0)), "0 on every row"),
        (lambda: dh.mean("x", where="x"), "where= needs boolean"),
        (lambda: dh.mean("x", by="id"), "more than 2,000"),
        (lambda: dh.mean("x", by=dh.bins([1])), "name what they cut"),
        (lambda: dh.mean("x", by=dh.bins([1], "kind")), "is text"),
        (lambda: dh.mean("x", by="kind", where=dh.col("x") > 99), "no groups"),
        (lambda: dh.histogram("x", bins=[2, 1]), "rise strictly"),
        (lambda: dh.histogram("x", bins=10), "edges"),
        (lambda: dh.f1("y", said).using(margin=0.1), "precise=True"),
        (lambda: dh.compare(accuracy, dh.f1("y", said)), "same metric"),
        (lambda: dh.compare(accuracy, said), "takes queries"),
        (lambda: dh.gate(accuracy), "exactly one"),
        (lambda: dh.gate(accuracy, at_least=math.nan), "at_least"),
        (lambda: dh.gate(accuracy, at_least=80), "between 0 and 1"),
        (lambda: dh.gate(dh.histogram("kind"), at_most=0.5), "single metric"),
        (lambda: dh.gap(accuracy), "by="),
        (lambda: dh.ratio(accuracy, dh.mean("x")), "one dh.mean or dh.rate by another"),
        (lambda: dh.ratio(dh.mean("x", by="y"), dh.mean("p")), "the same by="),
        (lambda: dh.ratio(dh.mean("x").using(precise=True), dh.mean("p")), "take no options"),
        (lambda: dh.ratio(dh.mean("x"), dh.mean("p"), where=dh.col("x") > 99), "undefined"),
        (lambda: dh.matthews_corrcoef("y", "p"), "a score and not a class"),
        (lambda: dh.expected_calibration_error("y", "x"), "not a probability"),
        (lambda: dh.gap(dh.mean("x", by=dh.col("x") > 99)), "undefined"),
        (lambda: dh.ladder(dh.accuracy("y", said, by="kind"), name="a"), "Drop by="),
        (lambda: dh.ladder(dh.r2("x", "p"), name="a"), "one unweighted mean"),
    ],
)
def test_a_bad_query_is_refused_for_free(study, build, message):
    before = study.status()
    with pytest.raises(QueryError, match=message):
        study.ask_many([dh.mean("x"), build()])
    assert study.status() == before


def test_a_final_quantile_has_no_value_that_a_small_group_cannot_give(make_study):
    def draw(seed):
        rng = np.random.default_rng(seed)
        return pd.DataFrame({"g": np.minimum(rng.zipf(1.4, 5000), 50), "v": rng.lognormal(3, 0.6, 5000)})

    study = make_study(draw(0), holdout := draw(1))
    [answer] = study.finish([dh.quantile("v", 0.9, by="g")])
    largest = holdout.groupby("g").v.max()
    valued = {group: part.value for group, part in answer.items() if part.value is not None}
    assert 5 <= len(valued) < 50 and all(value <= largest[group] for group, value in valued.items())
    assert study.verify().answers == 1


def test_very_uneven_weights_are_named_as_the_cause_of_a_wide_interval(make_study):
    rng = np.random.default_rng(0)
    normal = rng.normal(size=(2, 5000))
    study = make_study(
        *({"y": rng.random(5000) < 0.3, "w": np.exp(z / 2), "wild": np.exp(3 * z)} for z in normal)
    )
    mild, wild = study.ask_many([dh.rate("y", sample_weight=name) for name in ("w", "wild")])
    assert "clip sample_weight" in wild.note and "clip" not in mild.note
