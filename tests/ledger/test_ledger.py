import json
import os
import random
import shutil
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pyarrow as pa
import pytest
from filelock import FileLock

import daskholdout as dh
from daskholdout import errors
from daskholdout._ledger import database as ledger
from daskholdout._query.query import spec_of
from daskholdout._study import coordinator
from daskholdout._study.batch import Batch

pytestmark = pytest.mark.filterwarnings("ignore::daskholdout.errors.HoldoutWarning")
x = dh.col("x")


def table(seed):
    return {"x": np.random.default_rng(seed).random(5000)}


@pytest.fixture
def study(make_study):
    return make_study(table(1), table(2), budget=5)


def paid(cut):
    return dh.mean(x > cut).using(precise=True)


def test_repeats_are_free_in_a_batch_and_after_reopening(study):
    first, again = study.ask_many([paid(0.5), paid(0.5)])
    with dh.open(study.folder) as reopened:
        later = reopened.ask(dh.Query.from_json(paid(0.5).to_json()))
        assert (reopened.status().checks, reopened.status().spent, reopened.history()) == (1, 1, [first])
    assert first == again == later
    assert [(each.repeat, each.spent) for each in (first, again, later)] == [(False, 1), (True, 0), (True, 0)]


def test_an_open_study_finds_what_another_has_answered_and_checked_since(study):
    share, gate = dh.rate(x > 0.5), dh.gate(dh.rate(x > 0.5), at_least=0.1)
    study.ask(dh.rate(x > 0.4))
    with dh.open(study.folder) as other:
        theirs = other.ask(share)
    assert (ours := study.ask(share)) == theirs and ours.repeat
    checks = study.status().checks
    assert (study.ask(gate).low, study.ask(gate).decision) == (theirs.low, "passed")
    # Only the gate's screen for nulls is new.
    assert study.status().checks == checks + 1


def test_a_request_id_replays_even_a_stop(study):
    queries, stops = [paid(0.1), paid(0.2)], []
    for _ in range(2):
        with pytest.raises(errors.MaxSpendReached) as stop:
            study.ask_many(queries, request_id="nightly-7", max_spend=1)
        stops.append(stop.value.answers)
    assert stops[0] == stops[1] == study.history()
    with pytest.raises(errors.UsageError, match="used for other queries"):
        study.ask_many(queries[::-1], request_id="nightly-7")
    assert study.status().spent == 1


def test_checks_made_before_a_stop_are_not_paid_for_twice(study):
    several = dh.histogram(x, bins=[0.2, 0.4, 0.6, 0.7, 0.8, 0.9]).using(precise=True)
    with pytest.raises(errors.BudgetExhausted):
        study.ask(several)
    assert (study.verify().answers, study.verify().spent) == (0, 5)
    study.raise_budget(10)
    assert study.ask(several).spent == 2
    assert (study.verify().answers, study.verify().spent) == (1, 7)


def test_a_retired_study_only_repeats(study):
    answer = study.ask(paid(0.5))
    with dh.open(study.folder) as custodian:
        custodian.retire()
    for refused in (lambda: study.ask(paid(0.6)), lambda: study.raise_budget(9)):
        with pytest.raises(errors.StudyError, match="retired"):
            refused()
    assert (study.ask(paid(0.5)), study.status().retired) == (answer, True)


def test_a_batch_commits_its_outcomes_and_then_its_answers(study):
    statements = []
    study._backend._ledger._db.set_trace_callback(statements.append)
    study.ask_many([dh.mean(x > cut / 100) for cut in range(100)])
    assert statements[-1] == "COMMIT"
    _, outcomes, answers = "\n".join(statements).split("BEGIN IMMEDIATE")
    assert "INTO claims" in outcomes and "INTO answers" not in outcomes and "INTO claims" not in answers
    # Only the second waits for the disk, and it takes the first along.
    assert outcomes.split()[-5:] == ["COMMIT", "PRAGMA", "synchronous", "=", "FULL"]


@pytest.mark.parametrize(
    "statement",
    [
        "DELETE FROM claims",
        "UPDATE rounds SET paid = 0",
        "UPDATE answers SET value = 0",
        "DELETE FROM events",
    ],
)
def test_the_ledger_is_append_only(study, statement):
    study.ask(paid(0.5))
    with closing(sqlite3.connect(study.folder / ledger.FILE)) as db, pytest.raises(sqlite3.IntegrityError):
        db.execute(statement)


def test_opening_never_makes_a_ledger(study):
    study.close()
    path = study.folder / ledger.FILE
    path.unlink()
    with pytest.raises(errors.StudyError, match="no study"):
        dh.open(study.folder)
    assert not path.exists()
    for content in (b"", b"not a database" * 100):
        path.write_bytes(content)
        with pytest.raises(errors.StudyError):
            dh.open(study.folder)


def test_changed_files_are_refused_until_they_are_restored(study):
    path = study.folder.parent / "holdout.parquet"
    original, stamp = path.read_bytes(), path.stat()
    study.ask(dh.mean(x))
    path.write_bytes(original[:100] + bytes([original[100] ^ 1]) + original[101:])
    os.utime(path, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    for work in (lambda: study.ask(dh.mean(x > 0.5)), study.verify):
        with pytest.raises(errors.DataChanged, match=r"holdout\.parquet"):
            work()
    path.write_bytes(original)
    assert study.ask(dh.mean(x > 0.5)).verdict == "confirmed"


def test_an_edited_manifest_is_refused(study):
    path = study.folder / "manifest.json"
    path.write_text(path.read_text().replace("holdout.parquet", "train.parquet"))
    with pytest.raises(errors.StudyError, match="not the one"):
        dh.open(study.folder)


def test_a_second_study_on_one_holdout_needs_insisting(tmp_path):
    splits = dh.split(pa.table(table(1)), tmp_path / "splits")
    with pytest.raises(errors.UsageError, match="budget"):
        dh.create(tmp_path / "first", splits=splits, budget=0)
    dh.create(tmp_path / "first", splits=splits).close()
    with pytest.raises(errors.StudyError, match="already a study"):
        dh.create(tmp_path / "first", splits=splits, reuse_holdout=True)
    with pytest.raises(errors.StudyError, match="already used"):
        dh.create(tmp_path / "second", splits=splits)
    assert not (tmp_path / "second").exists()
    dh.create(tmp_path / "second", splits=splits, reuse_holdout=True).close()


def test_a_writer_that_never_lets_go_is_reported(study, monkeypatch, client):
    monkeypatch.setattr(ledger, "WAIT_SECONDS", 0.1)
    with (
        closing(sqlite3.connect(study.folder / ledger.FILE)) as db,
        dh.open(study.folder, client=client) as second,
    ):
        db.execute("BEGIN IMMEDIATE")
        with pytest.raises(errors.StudyError, match="Another process"):
            second.ask(paid(0.5))
        db.rollback()
        assert second.ask(paid(0.5)).spent == 1


def test_every_write_waits_for_the_batches_lock_and_status_for_none_of_them(make_study, monkeypatch):
    study = make_study(*(table(seed) | {"id": seed * 5000 + np.arange(5000)} for seed in (0, 1)))
    study.ask(paid(0.5))
    is_waiting, lock = threading.Semaphore(0), ledger.Database._lock
    monkeypatch.setattr(ledger.Database, "_lock", lambda *given: is_waiting.release() or lock(*given))
    monkeypatch.setattr(coordinator, "_REPEAT_WAIT_SECONDS", 60)
    writes = [
        lambda: study.raise_budget(200),
        lambda: study.attach(pa.table({"id": range(10_000), "z": range(10_000)}), key="id"),
        lambda: study._backend.repeat(Batch([spec_of(paid(0.5))], ["a new name"])),
        study.retire,
    ]
    for write in writes:
        with ThreadPoolExecutor(1) as pool, FileLock(study.folder / "ledger.lock"):
            before, writing = study.status(), pool.submit(write)
            assert is_waiting.acquire(timeout=60)
            assert study.status() == before and not writing.done()
        writing.result()
    assert study.status().retired and study.history(name="a new name")


def test_commits_ask_macos_to_empty_the_drives_cache(study):
    [[is_on]] = study._backend._ledger.rows("PRAGMA fullfsync")
    assert is_on


def test_predictions_that_a_kill_left_unfinished_are_removed(study):
    (hidden := study.folder / "predictions" / ".0123456789abcdef").parent.mkdir()
    hidden.write_bytes(b"holdout predictions")
    dh.open(study.folder).close()
    assert not [*hidden.parent.iterdir()]


ASKER = """
import itertools, json, sys, warnings
import daskholdout as dh
warnings.simplefilter("ignore")
with dh.open(sys.argv[1]) as study:
    try:
        for step in itertools.count(int(sys.argv[2]), 3):
            cuts = [(step + at) / 1e6 for at in range(3)]
            answers = study.ask_many([dh.mean(dh.col("x") > cut).using(precise=True) for cut in cuts])
            print(json.dumps([[a.query, a.value, a.low, a.high] for a in answers]), flush=True)
    except dh.errors.BudgetExhausted as stop:
        print(json.dumps([[a.query, a.value, a.low, a.high] for a in stop.answers]), flush=True)
"""


def released(asker):
    return {
        tuple(answer)
        for line in asker.log.read_text().splitlines(True)
        if line.endswith("\n")
        for answer in json.loads(line)
    }


def recorded(study):
    return {(answer.query, answer.value, answer.low, answer.high) for answer in study.history()}


def test_kill_9_loses_no_released_answer_and_refills_nothing(make_study, processes):
    study, moments, seen = make_study(table(1), table(2), budget=10**6), random.Random(1), set()
    for wave in range(2):
        askers = [processes.start("-c", ASKER, study.folder, 100_000 * (3 * wave + at)) for at in range(3)]
        for asker in askers:
            asker.said("\n")
        for asker in askers:
            time.sleep(moments.random() / 10)
            asker.kill()
            seen |= released(asker)
        assert len(seen) >= 9 and seen <= recorded(study)
        partial = study.folder.with_name(f"wave-{wave}")
        shutil.copytree(study.folder, partial, ignore=shutil.ignore_patterns("*-wal", "*-shm"))
        with pytest.raises(errors.StudyError, match="lost its latest records"):
            dh.open(partial)
        # A kill between a batch's two commits leaves it paid for, without answers.
        assert 0 <= study.verify().spent - len(study.history()) <= 9 * (wave + 1)
        assert study.status().spent % 3 == 0


def test_processes_take_turns_and_share_one_budget(make_study, processes):
    study = make_study(table(1), table(2), budget=100)
    askers = [processes.start("-c", ASKER, study.folder, first) for first in (0, 1, 500_000)]
    assert [asker.wait() for asker in askers] == [0, 0, 0]
    seen = set().union(*map(released, askers))
    assert seen == recorded(study)
    assert len(seen) == study.verify().spent == 100
