"""`verify` audits the records against the data, whatever today's policy would have offered."""

import gc
import json
import shutil
import sqlite3
import weakref
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from compatibility.format_1 import FOLDER
from sklearn.linear_model import LogisticRegression
from studies import study_on

import daskholdout as dh
from daskholdout import errors
from daskholdout._core.accountant import Accountant
from daskholdout._ledger import audit
from daskholdout._ledger.encoding import claims_from, packed
from daskholdout._ledger.store import Ledger
from daskholdout._mechanisms import statistics
from daskholdout._mechanisms.reusable import cells, forecast, plan, policy

pytestmark = pytest.mark.filterwarnings("ignore::daskholdout.errors.HoldoutWarning")

x, y = dh.col("x"), dh.col("y")


def rows(seed, count=4000):
    rng = np.random.default_rng(seed)
    values = rng.random(count)
    return {"x": values, "y": values > rng.random(count), "g": rng.choice(["a", "b"], count)}


@pytest.fixture(scope="module")
def honest(tmp_path_factory, client):
    """Its rounds are a batch, a failure, and two more batches."""
    folder, accuracy = tmp_path_factory.mktemp("honest"), dh.accuracy(y, x > 0.5)
    with study_on({"train": rows(0), "holdout": rows(1)}, folder, client) as study:
        study.ask_many({"mean": dh.mean(x), "wrong": dh.mean(y).using(guess=0.1), "f1": dh.f1(y, x > 0.5)})
        with pytest.MonkeyPatch.context() as patch, pytest.raises(errors.EngineError):
            patch.setattr(Accountant, "locate", None)
            study.ask(accuracy)
        study.ask_many(
            {
                "gate": dh.gate(accuracy, at_least=0.73).using(precise=True),
                "groups": dh.gate(dh.mean(y, by="g"), at_least=0.9),
            }
        )
        study.ask_many({"r2": dh.r2(x, x * x), "auc": dh.roc_auc(y, x), "median": dh.quantile(x, 0.5)})
    return study.folder


@pytest.fixture
def copied(honest, tmp_path):
    return shutil.copytree(honest.parent, tmp_path / "copy") / "study"


@pytest.fixture
def old(tmp_path):
    return shutil.copytree(FOLDER, tmp_path / "old") / "units"


def edit(folder, change):
    with closing(sqlite3.connect(folder / "ledger.sqlite")) as db, db:
        for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'trigger'").fetchall():
            db.execute(f"DROP TRIGGER {name}")
        change(db) if callable(change) else db.execute(change)
        assert db.total_changes
        # Or a ledger that lost its last row would not open, and the audit would not be tried.
        (folder / "ledger.length").write_text("0")


def verify(folder, client):
    with dh.open(folder, client=client) as study:
        return study.verify()


def assert_detected(folder, client):
    with pytest.raises(errors.StudyError, match="edited or damaged"):
        verify(folder, client)


def test_another_policy_finds_the_ledger_honest(copied, client, monkeypatch):
    constants = [
        (module, name, value)
        for module in (policy, cells, forecast, plan, statistics)
        for name, value in vars(module).items()
        if name.isupper() and isinstance(value, float)
    ]
    assert constants
    for module, name, value in constants:
        monkeypatch.setattr(module, name, value * 0.99)
    with dh.open(copied, client=client) as study:
        assert study.verify().answers == 8
        study.ask(dh.mean(x * x))
        monkeypatch.undo()
        assert study.verify().answers == 9


@pytest.mark.parametrize(
    ("name", "step"),
    {"price": -0.01, "level": -0.1, "interval": 1e-4, "cell": 1, "widenings": 1}.items(),
)
def test_an_edited_claim_is_detected(copied, client, name, step):
    def change(db):
        claims = claims_from(db.execute("SELECT claims FROM rounds").fetchone()[0]).copy()
        claims[name][0] += step
        db.execute("UPDATE rounds SET claims = ? WHERE id = 1", (packed(*claims.buffers()),))

    edit(copied, change)
    assert_detected(copied, client)


def narrow_a_group(db):
    groups = json.loads(db.execute("SELECT groups FROM answers WHERE name = 'groups'").fetchone()[0])
    groups[1]["low"][0] += 1e-3
    db.execute("UPDATE answers SET groups = ? WHERE name = 'groups'", (json.dumps(groups),))


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE rounds SET paid = paid - 0.01 WHERE id = 4",
        "UPDATE rounds SET paid = paid - 0.01 WHERE kind = 'failed'",
        "UPDATE rounds SET batches = 1 WHERE id = 4",
        "UPDATE rounds SET expressions = replace(expressions, '0.5', '0.9') WHERE id = 1",
        "UPDATE rounds SET claims = substr(claims, 2) WHERE id = 1",
        "DELETE FROM spent_claims",
        "UPDATE answers SET low = low + 1e-4 WHERE name = 'f1'",
        "UPDATE answers SET value = value + 1e-4 WHERE name = 'mean'",
        "UPDATE answers SET low = low + 1e-4, sources = '[]' WHERE name = 'mean'",
        "UPDATE answers SET low = low + 1e-4, sources = NULL WHERE name = 'mean'",
        "UPDATE answers SET sources = sources + 1 WHERE name = 'mean'",
        "UPDATE answers SET sources = replace(sources, 'f1', 'sqrt') WHERE name = 'f1'",
        "UPDATE answers SET verdict = 'confirmed' WHERE name = 'wrong'",
        "UPDATE answers SET decision = 'failed' WHERE name = 'gate'",
        "UPDATE answers SET decision = 'passed' WHERE name = 'groups'",
        "UPDATE answers SET gate_limit = 0.7301 WHERE name = 'gate'",
        "UPDATE answers SET query = replace(query, '0.5', '0.6') WHERE name = 'f1'",
        narrow_a_group,
        "DELETE FROM rounds WHERE id = 1",
        "DELETE FROM rounds WHERE kind = 'failed'",
        "DELETE FROM rounds WHERE id = 4",
        "UPDATE claims SET round = 3 WHERE number = 1",
        "UPDATE claims SET places = X'000000006400000000000000' WHERE number = 1",
        "DELETE FROM answers WHERE name = 'median'",
        "DELETE FROM batches WHERE id = 1",
    ],
)
def test_an_edited_or_deleted_row_is_detected(copied, client, change):
    edit(copied, change)
    assert_detected(copied, client)


def test_edited_numbers_of_groups_are_detected(copied, client):
    def change(db):
        [[data]] = db.execute("SELECT numbers FROM answers WHERE numbers NOT NULL")
        numbers = np.frombuffer(data).reshape(3, -1).copy()
        numbers[1, 0] += 1e-3
        db.execute("UPDATE answers SET numbers = ? WHERE numbers NOT NULL", (numbers.tobytes(),))

    with dh.open(copied, client=client) as study:
        study.ask(dh.mean(y, by="g"))
    edit(copied, change)
    assert_detected(copied, client)


def test_a_finished_study_cannot_be_reopened_unnoticed(copied, client):
    with dh.open(copied, client=client) as study:
        study.finish([dh.mean(x)])
    edit(copied, "DELETE FROM events WHERE kind = 'retired'")
    assert_detected(copied, client)


def test_dropping_the_triggers_alone_is_no_edit(copied, old, client):
    for folder in (copied, old):
        edit(folder, "UPDATE events SET who = who")
        assert verify(folder, client).answers


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE checks SET charge = charge - 0.01 WHERE number = 3",
        "UPDATE checks SET cost = cost / 2",
        "UPDATE checks SET verdict = 'confirmed', cell = NULL, cost = NULL, cause = NULL",
        "UPDATE answers SET low = high - 1e-6 WHERE id = 1 AND edition ISNULL",
        "UPDATE answers SET decision = 'failed' WHERE decision = 'passed'",
        "DELETE FROM checks WHERE number = 1",
        "UPDATE band_checks SET cost = cost / 2",
        "DELETE FROM band_checks WHERE number = (SELECT max(number) FROM band_checks)",
    ],
)
def test_an_edit_to_format_1s_records_is_detected(old, client, change):
    if "band_checks" in change or "edition" in change:
        Ledger(old).close()
    edit(old, change)
    assert_detected(old, client)


@pytest.mark.parametrize("change", ["UPDATE rounds SET paid = paid - 0.01", "DELETE FROM rounds"])
def test_an_edit_to_the_opening_price_is_detected(old, client, change):
    Ledger(old).close()
    edit(old, change)
    assert_detected(old, client)


@pytest.fixture
def quick_collections():
    gc.freeze()
    yield
    gc.unfreeze()


def test_an_audit_holds_no_more_models_as_their_number_grows(
    make_study, client, monkeypatch, quick_collections
):
    train, read, peaks = pd.DataFrame(rows(0, 1000)), Ledger.model, []
    study, alive = make_study(train, rows(1, 1000)), weakref.WeakSet()

    def counting(ledger, digest):
        if len(alive) >= peaks[-1]:
            gc.collect()
        alive.add(model := read(ledger, digest))
        peaks[-1] = max(peaks[-1], len(alive))
        return model

    monkeypatch.setattr(audit, "MODELS_AT_ONCE", 2)
    for sizes in (range(100, 106), range(106, 116)):
        models = [LogisticRegression().fit(train[["x"]][:size], train["y"][:size]) for size in sizes]
        study.ask_many([dh.accuracy(y, dh.predict(model)) for model in models])
        with monkeypatch.context() as patch:
            patch.setattr(Ledger, "model", counting)
            peaks.append(0)
            verify(study.folder, client)
    assert 0 < peaks[1] <= peaks[0] + 2
