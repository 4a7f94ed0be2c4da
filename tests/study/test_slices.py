"""`weakest_slices` finds what was planted, by any kind of metric, and reads the holdout only to ask."""

import datetime as dt

import numpy as np
import pandas as pd
import pytest
from service.team import in_this_process
from sklearn.metrics import roc_auc_score
from sklearn.tree import DecisionTreeClassifier

import daskholdout as dh
from benchmarks import slices as benchmark
from daskholdout import errors
from daskholdout._service.tokens import Tokens

ACCURACY = dh.accuracy("y", "said")
COLUMNS = ["age", "city", "store", "is_new", "day", "noise"]


def rows(seed, is_weak, count=12_000):
    """The score tells much of the label, but nothing on the weak rows."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "age": rng.integers(18, 78, count),
            "city": rng.choice(["Oslo", "Rome", "Lima", "O'Hare", None], count),
            "store": rng.integers(100, 125, count),
            "is_new": rng.random(count) < 0.3,
            "day": [dt.date(2025, 1, 1) + dt.timedelta(int(day)) for day in rng.integers(0, 200, count)],
            "noise": rng.normal(size=count).astype("float32"),
            "y": rng.random(count) < 0.4,
            "weight": rng.integers(1, 4, count),
        }
    )
    signal, noise = np.where(table.y, 1.0, -1.0), rng.normal(size=count)
    score = 1 / (1 + np.exp(-(np.where(is_weak(table), 0, 1.3) * signal + noise)))
    return table.assign(score=score, said=score > 0.5, old=1.0 * signal + noise > 0)


@pytest.fixture
def planting(make_study):
    return lambda is_weak: make_study(rows(0, is_weak, 500), rows(2, is_weak), rows(1, is_weak))


def in_oslo(table):
    return table.city == "Oslo"


@pytest.mark.parametrize(
    ("is_weak", "text"),
    [
        (lambda table: table.city == "O'Hare", '''city == "O'Hare"'''),
        (lambda table: table.city.isna(), "city.is_null()"),
        (lambda table: table.store == 107, "store == 107"),
        (lambda table: ~table.is_new & (table.city == "Rome"), None),
        (lambda table: table.age.between(30, 41), None),
        (lambda table: (table.age >= 60) & (table.noise < 0), None),
        (lambda table: table.day >= dt.date(2025, 6, 14), None),
    ],
)
def test_the_first_slice_is_the_planted_one(planting, evaluate, is_weak, text):
    study, holdout = planting(is_weak), rows(2, is_weak)
    slices = study.weakest_slices(ACCURACY, columns=COLUMNS)
    first, planted = slices.confirmed[0], is_weak(holdout)
    chosen = np.array(evaluate(holdout, slices.conditions[first].fill_null(False))[0])
    assert (chosen & planted).sum() > 0.85 * (chosen | planted).sum()
    assert first == (text or first) == next(iter(slices)) and len(slices.confirmed) == 1
    is_right = holdout.y == holdout.said
    assert slices[first].low <= is_right[chosen].mean() - is_right[~chosen].mean() <= slices[first].high < 0
    assert study.verify().spent == 0


def test_several_weaknesses_come_once_each_with_the_strongest_first(planting):
    study = planting(lambda table: in_oslo(table) | (table.store == 107))
    assert study.weakest_slices(ACCURACY, columns=COLUMNS).confirmed == ["city == 'Oslo'", "store == 107"]
    before = study.status()
    assert [*study.weakest_slices(ACCURACY, columns=COLUMNS, top=1)] == ["city == 'Oslo'"]
    assert study.status() == before


def test_any_metric_that_is_made_of_means_can_be_searched_by(planting):
    study, number = planting(in_oslo), dh.col("y").cast(float)
    metrics = [
        dh.f1("y", "said"),
        dh.precision("y", "said", where=dh.col("age") > 30),
        dh.balanced_accuracy("y", "said"),
        dh.accuracy("y", "said", sample_weight="weight"),
        dh.log_loss("y", "score"),
        dh.root_mean_squared_error(number, "score"),
        dh.r2(number, "score"),
    ]
    for metric in metrics:
        assert study.weakest_slices(metric, columns=COLUMNS, top=1).confirmed == ["city == 'Oslo'"], metric
    errs = dh.rate(dh.col("y") != dh.col("said"))
    assert study.weakest_slices(errs, columns="city", better="lower").confirmed == ["city == 'Oslo'"]
    [answer] = study.weakest_slices(dh.roc_auc("y", "score"), columns=COLUMNS, top=1).values()
    holdout = rows(2, in_oslo)
    others, oslo = (roc_auc_score(part.y, part.score) for _, part in holdout.groupby(in_oslo(holdout)))
    assert answer.name == "city == 'Oslo'" and answer.low <= oslo - others <= answer.high < 0


def test_no_slice_is_asked_about_that_only_seems_weak_to_first_order(make_study, flights):
    table = flights.dropna(subset="arr_delay").sample(24_000, random_state=0)
    table = table[["dep_delay"]].assign(late=table.arr_delay > 15)
    study = make_study(None, table[12_000:], table[:12_000])
    slices = study.weakest_slices(dh.roc_auc("late", "dep_delay"), columns=["dep_delay"])
    assert slices.confirmed and all(answer.guess < 0 for answer in slices.values())


def test_a_comparison_finds_where_the_better_model_is_the_worse(planting):
    study, lead = planting(lambda table: table.store == 107), dh.compare(ACCURACY, dh.accuracy("y", "old"))
    assert study.ask(lead).decision == "better"
    slices = study.weakest_slices(lead, columns=COLUMNS)
    assert slices.confirmed == ["store == 107"]
    store = rows(2, lambda table: table.store == 107).query("store == 107")
    assert slices["store == 107"].low <= (store.y == store.said).mean() - (store.y == store.old).mean()


def test_a_server_gives_the_same_for_a_model(planting):
    study, train = planting(in_oslo), rows(0, in_oslo, 500)
    metric = dh.accuracy("y", dh.predict(DecisionTreeClassifier(max_depth=1).fit(train[["score"]], train.y)))
    token = Tokens(study.folder).create("ada", "analyst", None)[0]
    with in_this_process(study.folder) as url, dh.connect(url, token=token) as remote:
        slices = remote.weakest_slices(metric, columns=COLUMNS)
        with pytest.raises(errors.QueryError, match="Did you mean 'city'"):
            remote.weakest_slices(metric, columns=["City"])
    assert slices.confirmed == ["city == 'Oslo'"] and slices == study.weakest_slices(metric, columns=COLUMNS)


def test_a_quirk_of_a_few_units_is_no_weak_slice(make_study):
    def clustered(seed):
        rng = np.random.default_rng(seed)
        traits = {f"t{at}": rng.random(400) for at in range(5)} | {"city": rng.choice([*"abcd"], 400)}
        units = pd.DataFrame(traits | {"user": 400 * seed + np.arange(400), "y": True})
        units["said"] = rng.random(400) > np.where(units.city == "a", 0.6, 0.15)
        return units.loc[units.index.repeat(30)].reset_index(drop=True)

    study = make_study(clustered(0), clustered(1), clustered(2), unit="user")
    slices = study.weakest_slices(ACCURACY)
    assert [*slices] == slices.confirmed == ["city == 'a'"]
    with pytest.raises(errors.QueryError, match=r"uses dh.unit_size\(\), so it cannot be searched by"):
        study.weakest_slices(dh.accuracy("y", "said", sample_weight=1 / dh.unit_size()))


def test_a_ranking_is_searched_by_the_columns_of_whole_units(make_study):
    def searches(seed):
        rng = np.random.default_rng(seed)
        units = pd.DataFrame({"search": 2000 * seed + np.arange(2000), "hour": rng.random(2000)})
        units["city"] = rng.choice([*"abcd"], 2000)
        rows = units.loc[units.index.repeat(8)].reset_index(drop=True)
        rows["clicked"], rows["price"] = rng.random(len(rows)) < 0.3, rng.random(len(rows))
        rows["old"] = rng.normal(2.0 * rows.clicked)
        return rows.assign(new=rng.normal(np.where(rows.city == "a", 0.5, 2.5) * rows.clicked))

    study = make_study(searches(0), searches(1), searches(2), unit="search")
    new, old = (dh.ndcg("clicked", score, k=3) for score in ("new", "old"))
    for query in (new, dh.compare(new, old), dh.mean_reciprocal_rank("clicked", "new")):
        slices = study.weakest_slices(query)
        assert [*slices] == slices.confirmed == ["city == 'a'"]
    with pytest.raises(errors.QueryError, match="'price' varies within a unit"):
        study.weakest_slices(new, columns=["hour", "price"])
    assert study.verify().spent == 0


def test_the_search_is_the_same_whatever_the_holdout_has(make_study):
    study = make_study(rows(0, in_oslo, 500), rows(2, lambda table: table.age > 60), rows(1, in_oslo))
    slices = study.weakest_slices(ACCURACY, columns=COLUMNS, top=1)
    assert [*slices] == ["city == 'Oslo'"] and not slices and not slices.confirmed


def test_a_perfect_model_has_no_slices_and_asks_nothing(planting):
    study = planting(in_oslo)
    slices = study.weakest_slices(dh.accuracy("y", "y"))
    assert (len(slices), study.status().checks) == (0, 0) and "No slice stands out" in repr(slices)


def test_mistakes_are_refused_for_free(planting):
    study = planting(in_oslo)
    for metric, options, words in [
        ("accuracy", {}, "is not a query"),
        (dh.accuracy("y", "said", by="city"), {}, "without by="),
        (dh.gate(ACCURACY, at_least=0.5), {}, "one metric or one comparison"),
        (dh.mean("score"), {}, "weak either way"),
        (dh.quantile("score", 0.5), {"better": "lower"}, "cannot be searched by"),
        (dh.average_precision("y", "score"), {}, "cannot be searched by"),
        (dh.accuracy("y", "said", where=dh.col("age") < 0), {}, "undefined"),
        (ACCURACY, {"better": "lower"}, "better"),
        (ACCURACY, {"columns": []}, "names of some columns"),
        (ACCURACY, {"columns": [dh.col("age")]}, "names of some columns"),
        (ACCURACY, {"top": 0}, "top"),
        (ACCURACY, {"top": 21}, "at most 20"),
    ]:
        with pytest.raises(errors.UsageError, match=words):
            study.weakest_slices(metric, **options)
    assert study.status().checks == 0


def test_the_benchmark_finds_a_planted_pair_and_confirms_nothing_else():
    is_found, _, wear = benchmark.one_run(0, "a pair", 9000)
    _, is_any, wear_without = benchmark.one_run(0, "none", 9000)
    assert is_found and not is_any and max(wear, wear_without) < 1.5
