"""Reading the holdout takes time that others can see. So nothing is read for a batch that is not recorded."""

import math
import os
import threading
from types import SimpleNamespace

import numpy as np
import pytest

import daskholdout as dh
from daskholdout import _interruption, errors
from daskholdout._engine.engine import Engine
from daskholdout._engine.tasks import Failure
from daskholdout._query.query import spec_of
from daskholdout._study import answering
from daskholdout._study.batch import Batch
from daskholdout._study.scanner import Scanner

pytestmark = pytest.mark.filterwarnings("ignore::daskholdout.errors.HoldoutWarning")

x = dh.col("x")


def rows(seed, count=3000):
    rng = np.random.default_rng(seed)
    return {"id": seed * count + np.arange(count), "x": rng.random(count), "y": rng.random(count) < 0.5}


def batch(query, **fields):
    return Batch([spec_of(query)], [None], **fields)


@pytest.fixture
def study(make_study):
    return make_study(rows(0), rows(1), budget=10)


@pytest.fixture
def looks(monkeypatch):
    """The requests of each scan of the holdout. An exception in `faults` ends the next one."""

    class Looks(list):
        def __init__(self):
            self.faults = []

    def scan(engine, requests, splits, types):
        requests = list(requests)
        if "holdout" in splits and requests:
            seen.append(requests)
            if seen.faults:
                raise seen.faults.pop()
        return real(engine, requests, splits, types)

    seen, real = Looks(), Engine._scan
    monkeypatch.setattr(Engine, "_scan", scan)
    return seen


@pytest.mark.parametrize(
    ("refused", "kind"),
    [
        (dh.rate(x > 0.5).using(margin=1e-6), errors.MarginTooSmall),
        (dh.mean(x, where=x < 0), errors.QueryError),
        (dh.rate(x > 0.5).using(guess=7), errors.QueryError),
        (dh.mean("nothing"), errors.QueryError),
    ],
)
def test_a_free_refusal_reads_no_holdout(study, looks, refused, kind):
    with pytest.raises(kind):
        study.ask_many([dh.mean(x), refused])
    assert not looks and study.status().nats == 0


def test_a_study_that_is_spent_or_retired_reads_no_holdout(make_study, looks):
    study = make_study(rows(0), rows(1), budget=1)
    study.ask(dh.mean(x), precise=True)
    with pytest.raises(errors.BudgetExhausted):
        study.ask(dh.mean(x * x))
    study.preview(dh.mean(x * x))
    study.retire()
    with pytest.raises(errors.StudyError, match="retired"):
        study.ask(dh.mean(x * x))
    assert len(looks) == 1


def test_the_scans_are_the_same_whatever_the_holdout_has(make_study, looks):
    queries = [dh.mean(x), dh.mean(x, by="y"), dh.compare(dh.roc_auc("y", x), dh.roc_auc("y", -x))]
    scans = []
    for changes in ({}, {"x": np.r_[1e9, rows(1)["x"][1:]]}, {"y": np.ones(3000, bool)}):
        make_study(rows(0), rows(1) | changes).ask_many(queries)
        scans.append(list(map(len, looks)))
        looks.clear()
    assert scans[0] and scans[0] == scans[1] == scans[2]


def test_a_shared_scan_leaves_out_the_queries_of_a_token_that_may_not_ask(study, looks):
    batches = [batch(dh.rate(x > 0.5), who="ada"), batch(dh.rate(x > 0.6), who="eve", share=0)]
    answered, stopped = study._backend.answer_together(batches)
    assert answered.answers and isinstance(stopped.stop, errors.BudgetExhausted)
    assert list(map(len, looks)) == [1]


@pytest.mark.parametrize("fault", [KeyboardInterrupt(), Failure("lost")], ids=["Ctrl-C", "a failed scan"])
def test_one_abandoned_batch_is_free_and_further_ones_are_not(study, looks, fault):
    def abandon(cut):
        looks.faults.append(fault)
        with pytest.raises((KeyboardInterrupt, errors.EngineError)):
            study.ask(dh.rate(x > cut))
        return study.status().nats

    assert [abandon(0.1), abandon(0.1)] == [0, 0]
    study.ask(dh.rate(x > 0.1))
    before = study.status().nats
    assert [abandon(cut) - before for cut in (0.2, 0.3, 0.4)] == pytest.approx(np.arange(3) * math.log(2))
    assert (study.verify().answers, study.status().spent) == (1, 0)


def test_a_cancel_of_a_shared_scan_counts_against_whoever_cancelled(study, looks):
    (cancelled := threading.Event()).set()
    for cut in (0.1, 0.2):
        honest = batch(dh.rate(x < cut), who="ada", cancelled=threading.Event())
        looks.faults.append(_interruption.Cancelled())
        with pytest.raises(_interruption.Cancelled):
            study._backend.answer_together([honest, batch(dh.rate(x > cut), who="eve", cancelled=cancelled)])
        study._backend.answer(honest)
    assert study._backend.paid_by("eve") == pytest.approx(math.log(2))
    assert study._backend.paid_by("ada") < 0.5


def test_a_refusal_that_another_batch_brings_about_counts_as_abandoned(study):
    with pytest.raises(errors.MarginTooSmall) as refusal:
        study.ask(dh.rate(x > 0.5), margin=1e-6)
    least = float(str(refusal.value).split("now ")[1].split(". ")[0])
    wrong, tight = dh.mean(x).using(guess=0.9, tolerance=1e-3), dh.rate(x > 0.5).using(margin=least)
    _, refused = study._backend.answer_together([batch(wrong), batch(tight, who="eve")])
    assert isinstance(refused, errors.MarginTooSmall)
    assert study._backend._ledger.has_unfinished_work()


def test_the_same_failure_is_paid_for_once(study):
    def crashing(frame):
        return os._exit(3) if (frame.id == 4321).any() else frame.x

    query, nats = dh.mean(dh.predict(crashing, via="python", columns=["id", "x"]), range=(0, 1)), []
    for request_id in ("nightly-7", "nightly-7", None):
        with pytest.raises(errors.EngineError):
            study.ask(query, request_id=request_id)
        nats.append(study.status().nats)
    assert nats[0] == nats[1] == nats[2] > 1
    assert study.verify().checks == 0


def test_one_stray_value_is_neither_told_nor_dear(make_study):
    stray = 2.0**31 - 1
    study = make_study(rows(0), rows(1) | {"x": np.r_[stray, rows(1)["x"][1:]]})
    answer = study.ask(dh.mean(x))
    assert answer.low <= stray / 3000 <= answer.high and abs(answer.value * 3000 / stray - 1) > 1e-3
    assert study.status().nats < 20


def test_a_batch_of_too_many_parts_is_refused_before_it_is_laid_out(make_study, looks, monkeypatch):
    study, built, build = make_study(rows(0, 8000), rows(1, 8000)), [], answering.screened
    monkeypatch.setattr(answering, "screened", lambda *given: built.append(made := build(*given)) or made)
    with pytest.raises(errors.QueryError, match="more than 100,000 parts"):
        study.ask_many([dh.rate(x > at / 1000, by=dh.col("id") % 2000) for at in range(1000)])
    assert not looks and len(built) == 51


def test_a_long_name_of_a_group_is_refused(make_study):
    study = make_study(*(rows(seed) | {"note": ["a" * 5000, "b"] * 1500} for seed in (0, 1)))
    with pytest.raises(errors.QueryError, match="too long"):
        study.ask(dh.mean(x, by="note"))


@pytest.mark.parametrize("method", ["ask_many", "preview", "finish"])
def test_a_time_limit_refuses_for_free_while_a_batch_is_planned(study, looks, method):
    with _interruption.limited(0, lambda: False), pytest.raises(errors.EngineError, match="limit of 0 s"):
        getattr(study, method)([dh.mean(x)])
    assert not looks and study.status().nats == 0


def test_neither_a_slow_scan_nor_anothers_cancel_fails_a_batch_that_is_being_decided(study, monkeypatch):
    def slow(scanner, measures):
        scanned = holdout(scanner, measures)
        clock.monotonic = lambda: 150
        cancelled.set()
        return scanned

    holdout, cancelled, clock = Scanner.holdout, threading.Event(), SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(Scanner, "holdout", slow)
    monkeypatch.setattr(_interruption, "time", clock)
    with _interruption.limited(100, cancelled.is_set):
        assert study._backend.answer(batch(dh.rate(x > 0.5), cancelled=threading.Event())).answers
    assert study.status().nats < 0.5
