import json
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.metrics import accuracy_score, roc_auc_score
from typer.testing import CliRunner

import daskholdout as dh
from daskholdout._cli.app import app
from daskholdout.errors import DataChanged, DataError, HoldoutError


def draw(rows):
    rng = np.random.default_rng(0)
    score = rng.integers(0, 100, rows) / 100
    y, said = (np.where(late, "late", "ok") for late in (rng.random(rows) < score, score > 0.5))
    return pd.DataFrame({"id": rng.permutation(rows), "y": y, "said": said, "score": score})


ROWS = draw(3000)
PREDICTIONS = ROWS.drop(columns="y").sample(frac=1, random_state=0)


def thirds(rows):
    size = len(rows) // 3
    return [rows[at * size : (at + 1) * size] for at in range(3)]


@pytest.fixture
def study(make_study):
    return make_study(*thirds(ROWS[["id", "y"]]))


def assert_scores_as_sklearn(study, validation):
    assert study.ask(dh.accuracy("y", "said")).guess == pytest.approx(
        accuracy_score(validation.y, validation.said)
    )


@pytest.mark.parametrize("unit", [None, "id"])
def test_predictions_meet_their_rows_across_row_groups_and_survive_reopening(make_study, client, unit):
    rows = draw(303_000)
    _, holdout, validation = thirds(rows)
    study = make_study(*thirds(rows[["id", "y"]]), unit=unit)
    study.ask(dh.rate(dh.col("y") == "late"))
    assert study.attach(rows.drop(columns="y").sample(frac=1, random_state=0), key="id") == ["said", "score"]
    assert_scores_as_sklearn(study, validation)
    study.close()
    with dh.open(study.folder, client=client) as reopened:
        answer = reopened.finish([dh.roc_auc("y", "score", pos_label="late")])[0]
        assert answer.value == pytest.approx(roc_auc_score(holdout.y == "late", holdout.score), abs=3e-3)
        assert reopened.status().columns["said"] == "text"
        assert reopened.verify().answers == 3
    with closing(sqlite3.connect(study.folder / "ledger.sqlite")) as ledger:
        assert ledger.execute("SELECT count(*) FROM events WHERE kind = 'attached'").fetchone() == (1,)


@pytest.mark.parametrize(
    "table",
    [
        PREDICTIONS.set_index("id"),
        PREDICTIONS.astype({"id": float, "said": "category"}),
        pa.table(PREDICTIONS.astype({"id": "uint16"}).reset_index(drop=True)),
        pd.concat([PREDICTIONS, PREDICTIONS.assign(id=PREDICTIONS.id + 3000)]),
        PREDICTIONS.drop(index=range(1000)),
    ],
    ids=["index", "floats and categories", "arrow", "extra rows", "none for train"],
)
def test_tables_as_users_hold_them(study, table):
    study.attach(table, key="id", columns="said")
    assert "score" not in study.status().columns
    assert_scores_as_sklearn(study, thirds(ROWS)[2])


def test_the_command_reads_a_csv_whose_text_key_looks_like_numbers(make_study, tmp_path):
    rows = ROWS.assign(code=(ROWS.id % 100).astype(str), day=pd.Timestamp("2024-01-01"))
    rows["day"] += pd.to_timedelta(rows.id // 100, "D")
    study = make_study(*thirds(rows[["code", "day", "y"]]))
    rows[["code", "day", "said", "score"]].to_csv(
        tmp_path / "out.csv", index=False, encoding="utf-8-sig", sep=";"
    )
    command = [
        "attach",
        str(study.folder),
        str(tmp_path / "out.csv"),
        "--key",
        "code",
        "--key",
        "day",
        "--json",
    ]
    result = CliRunner().invoke(app, command)
    assert (result.exit_code, json.loads(result.stdout)) == (0, {"columns": ["said", "score"]})
    assert_scores_as_sklearn(study, thirds(rows)[2])
    again = CliRunner().invoke(app, command)
    assert again.exit_code == 2
    assert "already has a column" in again.output


def test_a_csv_with_pandas_row_numbers(study, tmp_path):
    PREDICTIONS.to_csv(tmp_path / "one.csv")
    PREDICTIONS[["id", "score"]].rename(columns={"score": "other"}).to_csv(tmp_path / "two.csv")
    assert study.attach(tmp_path / "one.csv", key="id") == ["said", "score"]
    assert study.attach(tmp_path / "two.csv", key="id") == ["other"]


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (pd.concat([PREDICTIONS, PREDICTIONS[:2]]), {}, r"\(id\) repeats 2 times"),
        (PREDICTIONS.drop(index=1500), {}, r"holdout split are missing from the table to attach\. "),
        (PREDICTIONS.drop(index=2500), {}, rf"validation split are missing.*{ROWS.id[2500]}"),
        (PREDICTIONS[:0], {}, "missing"),
        (PREDICTIONS.astype({"id": str}), {}, "integer in the study but text"),
        (PREDICTIONS.rename(columns={"id": "ID"}), {}, "no column 'id'. Did you mean 'ID'"),
        (PREDICTIONS, {"key": "said"}, "no column 'said'"),
        (PREDICTIONS, {"columns": ["scor"]}, "Did you mean 'score'"),
        (PREDICTIONS, {"columns": 3}, "list of names"),
        (PREDICTIONS.assign(score=[[0.1, 0.9]] * 3000), {}, "'score'.*one column for each"),
        (ROWS, {}, "already has a column 'y'"),
        (ROWS[["id"]], {}, "nothing but its key"),
        (ROWS.score.to_numpy(), {}, "Cannot attach a ndarray"),
        ("nowhere.parquet", {}, "nowhere.parquet"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_a_bad_table_is_refused_and_leaves_nothing(shared, table, options, message):
    with pytest.raises(HoldoutError, match=message):
        shared.attach(table, **{"key": "id", **options})
    assert list(shared.status().columns) == ["id", "y"]
    assert list(shared.folder.glob("attached/*")) == []


@pytest.fixture(scope="module")
def shared(shared_study):
    return shared_study(
        **dict(zip(["train", "holdout", "validation"], thirds(ROWS[["id", "y"]]), strict=True))
    )


def test_flights_repeat_their_date_carrier_and_number(flights, make_study):
    key = ["year", "month", "day", "carrier", "flight"]
    study = make_study(flights[key][:100], flights[key][100:200])
    with pytest.raises(DataError, match=r"repeats 24 times.*Add columns to the key"):
        study.attach(flights[[*key, "dep_delay"]], key=key)
    assert study.attach(flights[[*key, "dep_delay"]].drop_duplicates(key), key=key) == ["dep_delay"]


def test_changed_predictions_are_refused(study):
    study.attach(PREDICTIONS, key="id")
    [file] = study.folder.glob("attached/*/holdout.parquet")
    pd.read_parquet(file).assign(said="late").to_parquet(file)
    with pytest.raises(DataChanged):
        study.ask(dh.accuracy("y", "said"))
