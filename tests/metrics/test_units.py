import math

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn import metrics as sk

import daskholdout as dh
from daskholdout._data.units import Key
from daskholdout._query.dtypes import INTEGER
from daskholdout.errors import DataError, UsageError


def test_a_mean_is_over_rows_wherever_a_units_rows_lie(make_study):
    def draw(seed):
        rng = np.random.default_rng(seed)
        ids = (3000 * rng.random(160_000) ** 3).astype(int)
        x = np.where(rng.random(len(ids)) < 0.1, np.nan, ids / 3000 + rng.random(len(ids)))
        return pd.DataFrame(
            {"shop": f"shop {seed}", "till": ids, "x": x, "g": rng.choice(["a", "b"], len(ids))}
        )

    train, holdout = draw(0), draw(1)
    study = make_study(train, holdout, unit=["shop", "till"])
    assert study.status().sizes == {"train": train.till.nunique(), "holdout": holdout.till.nunique()}
    query = dh.mean("x", range=(0, 2), by="g")
    for rows, answer in ((train, study.ask(query)), (holdout, study.finish([query])[0])):
        expected = dict(rows.groupby("g").x.mean())
        assert {g: part.value for g, part in answer.items()} == pytest.approx(expected, abs=1e-6)
    assert study.verify().checks == 4


def customers(seed):
    """A score that is constant within each customer, nearly all of whom have rows of both classes."""
    rng = np.random.default_rng(seed)
    risk = np.repeat(1 / (1 + np.exp(1 - rng.normal(size=3000))), 20)
    ids = 3000 * seed + np.repeat(np.arange(3000), 20)
    return pd.DataFrame({"id": ids, "risk": risk, "y": rng.random(len(risk)) < risk, "said": risk > 0.4})


def test_a_metric_within_a_class_is_scikit_learns_and_gates_decide_on_it(make_study):
    train, holdout = customers(0), customers(1)
    study = make_study(train, holdout, unit="id")
    for ours, theirs, output in [
        (dh.roc_auc, sk.roc_auc_score, "risk"),
        (dh.recall, sk.recall_score, "said"),
        (dh.precision, sk.precision_score, "said"),
        (dh.f1, sk.f1_score, "said"),
    ]:
        own = theirs(holdout.y, holdout[output])
        answer = study.ask(ours("y", output))
        assert answer.value == pytest.approx(theirs(train.y, train[output]), abs=1e-4)
        assert own - 0.15 < answer.low < own < answer.high < own + 0.15
        assert study.ask(dh.gate(ours("y", output), at_least=own - 0.15)).decision == "passed"


def test_each_unit_counts_alike_with_one_over_its_size_as_the_weight(make_study):
    def draw(seed):
        rng = np.random.default_rng(seed)
        sizes = rng.choice([1, 3, 40], 2000)
        skill = np.repeat(np.where(sizes == 40, 0.9, 0.5), sizes)
        y, ids = rng.random(len(skill)) < 0.5, np.repeat(2000 * seed + np.arange(2000), sizes)
        return pd.DataFrame({"id": ids, "y": y, "said": y == (rng.random(len(y)) < skill)})

    holdout = draw(1)
    study, alike = make_study(draw(0), holdout, draw(2), unit="id"), 1 / dh.unit_size()
    accuracy = dh.accuracy("y", "said", sample_weight=alike)
    assert accuracy == dh.sql("accuracy(y, said, sample_weight = 1 / unit_size())")
    answer = study.ask(accuracy)
    assert 0.55 < answer.low < (0.5 + 0.5 + 0.9) / 3 < answer.high < 0.72
    recall = dh.recall("y", "said", sample_weight=1 / dh.unit_size("y").clip(1))
    *finals, by_size = study.finish([accuracy, recall, dh.accuracy("y", "said", by=dh.unit_size())])
    units, is_right = holdout.id, holdout.y == holdout.said
    own = is_right.groupby(units).mean().mean(), holdout[holdout.y].groupby("id").said.mean().mean()
    assert [final.value for final in finals] == pytest.approx(own, abs=1e-6)
    of_sizes = dict(is_right.groupby(units.map(units.value_counts())).mean())
    assert {size: part.value for size, part in by_size.items()} == pytest.approx(of_sizes, abs=1e-6)


def test_a_leaderboard_ranks_over_rows(make_study):
    train, holdout = customers(0), customers(1)
    said = {"poor": dh.col("risk") > 0.1, "good": dh.col("risk") > 0.5, "fair": dh.col("risk") > 0.3}
    board = [dh.ladder(dh.accuracy("y", model), name=name) for name, model in said.items()]
    answers = make_study(train, holdout, unit="id").ask_many(board)
    assert [answer.decision for answer in answers] == ["improved", "improved", "not_improved"]
    assert answers[1].value == pytest.approx(sk.accuracy_score(holdout.y, holdout.risk > 0.5), abs=0.01)


def test_a_score_made_from_the_public_hash_of_the_key_has_an_auc_of_one_half(make_study):
    rng, ids = np.random.default_rng(0), np.repeat(np.arange(4000), 4)
    hashes = Key.of(["id"], {"id": INTEGER}, "unit").identify(pa.table({"id": ids}))
    table = pd.DataFrame({"id": ids, "y": rng.random(len(ids)) < 0.5, "bit": hashes >> np.uint64(63)})
    [answer] = make_study(table[:8000], table[8000:], unit="id").finish([dh.roc_auc("y", "bit")])
    # With that bit as the coin, the units that count would be ranked perfectly.
    assert 0.35 < answer.low < 0.5 < answer.high < 0.65


def test_flights_by_day(flights, tmp_path, client):
    flown = flights.dropna(subset="arr_delay")[["month", "day", "arr_delay"]]
    late = flown.arr_delay > 15
    daily = late.groupby([flown.month, flown.day]).mean()
    assert daily.std() / math.sqrt(365) > 9 * late.std() / math.sqrt(len(late))

    splits = dh.split(flown, tmp_path / "splits", key=["month", "day"], holdout=0.5, validation=0, seed=1)
    dh.create(tmp_path / "days", splits=splits).close()
    dh.create(tmp_path / "rows", splits=splits, count_rows=True, reuse_holdout=True).close()
    answers = {}
    for name in ("days", "rows"):
        with dh.open(tmp_path / name, client=client) as study:
            answers[name] = study.ask(dh.rate(dh.col("arr_delay") > 15))
            assert sum(study.status().sizes.values()) == {"days": 365, "rows": len(flown)}[name]
    days, rows = answers.values()
    assert days.verdict == "confirmed"
    assert days.low <= late.mean() <= days.high
    assert days.high - days.low > 10 * (rows.high - rows.low)


@pytest.mark.filterwarnings("ignore::daskholdout.errors.HoldoutWarning")
def test_counting_clustered_rows_misses_and_counting_units_does_not(make_study):
    misses = {"id": 0, None: 0}
    for seed in range(4):
        rng = np.random.default_rng(seed)
        train, holdout = (
            {"id": np.repeat(first + np.arange(100), 1500), "ok": np.repeat(rng.random(100) < 0.5, 1500)}
            for first in (0, 100)
        )
        for unit in misses:
            answer = make_study(train, holdout, unit=unit).ask(dh.mean(dh.col("ok").fill_null(False)))
            misses[unit] += not answer.low <= 0.5 <= answer.high
    assert misses["id"] == 0
    assert misses[None] >= 3


def test_create_refuses_a_key_on_both_sides_without_naming_it(make_study):
    with pytest.raises(DataError, match=r"both train and the holdout.*key=") as caught:
        make_study({"id": ["ann", "bob"]}, {"id": ["bob", "cy"]}, unit="id")
    assert "bob" not in str(caught.value)


def test_rows_without_a_key_are_one_unit(make_study):
    with pytest.raises(DataError, match="both"):
        make_study({"id": [1, None]}, {"id": [2.0, math.nan]}, unit="id")
    study = make_study({"id": [1, 4]}, {"id": [2.0, 3.0, math.nan, None]}, unit="id")
    assert study.status().sizes == {"train": 2, "holdout": 3}


@pytest.mark.parametrize(
    ("unit", "message"), [("Id", "Did you mean 'id'"), ([], "list of names"), (3, "name")]
)
def test_a_bad_unit_is_refused(make_study, unit, message):
    with pytest.raises(UsageError, match=message):
        make_study({"id": [1]}, {"id": [2]}, unit=unit)


@pytest.mark.parametrize("storage", [pa.uint64(), pa.decimal128(38, 0)])
def test_ids_longer_than_a_float_are_units_of_their_own(storage, make_study):
    def split(first):
        ids = pa.array([10**18 + first + at // 2 for at in range(4000)], storage)
        return {"id": ids, "x": [at % 8 < 2 for at in range(4000)]}

    study = make_study(split(0), split(2000), unit="id")
    assert study.status().sizes == {"train": 2000, "holdout": 2000}
    answer = study.ask(dh.mean("x", where=dh.col("id") > 0))
    assert (answer.value, answer.verdict) == (pytest.approx(0.25), "confirmed")


def test_a_share_that_is_exactly_the_level_gives_the_quantile(make_study):
    def draw(seed):
        rng = np.random.default_rng(seed)
        return {"id": rng.integers(0, 2000, 6000) + 2000 * seed, "v": rng.permutation(6000) % 16}

    study, levels = make_study(draw(0), draw(1), unit="id"), np.arange(1, 16) / 16
    answers = study.ask_many([dh.quantile("v", level) for level in levels])
    assert [answer.guess for answer in answers] == list(range(15))
