"""Queries that differ only in `where=` share a run of their recipe, and get what their own would give."""

import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import daskholdout as dh
from daskholdout import errors
from daskholdout._metrics import any_slice, build

pytestmark = pytest.mark.filterwarnings("ignore::daskholdout.errors.HoldoutWarning")

g, p, v = dh.col("g"), dh.col("p"), dh.col("v")
SLICES = [g == 0, g == 1, (g == 2) & (p < 0.9), dh.col("single") == 0.1, dh.col("y")]


def rows(seed, count=6000):
    """Only group 1 has null values, and only group 0 has amounts of 0."""
    rng = np.random.default_rng(seed)
    group, chance = rng.integers(0, 3, count), rng.random(count)
    is_rare = rng.random(count) < 0.02
    return pd.DataFrame(
        {
            "g": group,
            "p": chance,
            "y": rng.random(count) < chance,
            "v": np.where(is_rare & (group == 1), np.nan, rng.normal(group, 1 + group)),
            "amount": np.where(is_rare & (group == 0), 0, 1 + rng.lognormal(size=count) * (1 + group)),
            "single": rng.choice([0.1, 0.2], count).astype("float32"),
        }
    )


def queries(where):
    said = p > 0.5
    return [
        dh.mean(p, where=where),
        dh.mean(v, where=where),
        dh.mean(p * where.cast(float), where=where, range=(0, 1)),
        dh.mean(p, where=where, by="y"),
        dh.rate(said, where=where).using(tolerance=0.2),
        dh.ratio(dh.mean(p, where=where), dh.mean("amount", where=where)),
        dh.gate(dh.accuracy("y", said, where=where), at_least=0.5),
        dh.accuracy("y", said, where=where, sample_weight="amount"),
        *[metric("y", said, where=where) for metric in (dh.accuracy, dh.precision, dh.recall, dh.f1)],
        *[metric("y", p, where=where) for metric in (dh.log_loss, dh.brier_score)],
        *[
            metric("amount", p + 2, where=where)
            for metric in (
                dh.mean_absolute_error,
                dh.root_mean_squared_error,
                dh.mean_absolute_percentage_error,
            )
        ],
    ]


def checked(study):
    with closing(sqlite3.connect(study.folder / "ledger.sqlite")) as db:
        return db.execute("SELECT keys, expressions FROM claims JOIN rounds ON rounds.id = round").fetchall()


def test_each_slice_gets_the_checks_and_the_answer_of_its_own_run(make_study, monkeypatch):
    batch, study = [query for where in SLICES for query in queries(where)], make_study(rows(1), rows(2))
    shared = study.ask_many(batch)
    assert study.verify().answers == len(batch)
    monkeypatch.setattr(any_slice, "build", lambda *_: None)
    assert shared == (other := make_study(rows(1), rows(2))).ask_many(batch)
    assert checked(study) == checked(other)


def test_a_recipe_runs_no_more_often_for_many_slices_than_for_one(make_study, monkeypatch):
    train, runs, run = rows(1), [], build._metric
    monkeypatch.setattr(build, "_metric", lambda *given: runs.append(1) or run(*given))
    make_study(train, rows(2)).ask(dh.log_loss("y", p, where=g == 0))
    for_one = len(runs)
    answers = make_study(train, rows(2)).ask_many([dh.log_loss("y", p, where=g == at) for at in range(3)])
    assert len(runs) == 2 * for_one
    expected = [metrics.log_loss(part.y, part.p) for _, part in train.groupby("g")]
    assert [answer.guess for answer in answers] == pytest.approx(expected)


@pytest.mark.parametrize("metric", [dh.mean_absolute_error, dh.mean_absolute_percentage_error])
def test_an_empty_slice_is_called_so(make_study, metric):
    with pytest.raises(errors.QueryError, match=r"2 of 2: .*where=g == 7.* slice is too small"):
        make_study(rows(1), rows(2)).ask_many([metric("amount", p, where=g == at) for at in (0, 7)])


def test_a_bad_slice_is_refused_beside_good_ones(make_study):
    with pytest.raises(errors.QueryError, match="2 of 2: where= needs boolean, but g is integer"):
        make_study(rows(1), rows(2)).ask_many([dh.mean(p, where=g == 0), dh.mean(p, where=g)])
