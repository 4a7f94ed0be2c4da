"""A server's long scans: cancelled, timed out, or passed by."""

import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from service.processes import PATIENCE, until
from service.team import costly, free, http, in_this_process

import daskholdout as dh
from daskholdout import errors
from daskholdout._engine.assignments import Assignment
from daskholdout._engine.kernel import interpreter
from daskholdout._service.routes import asking
from daskholdout._service.tokens import Tokens
from daskholdout._study.coordinator import Coordinator


@pytest.fixture
def stall(monkeypatch):
    """Scans of the splits in `stall.splits` go on until they are stopped, or the set is emptied."""
    scan, stall = Assignment.scan, threading.Event()
    stall.splits, stall.stopped = set(), threading.Event()

    def stalled(self, job, places, sources, running):
        while stall.splits & sources.scorers.keys():
            stall.set()
            try:
                interpreter.raise_if_stopped()
            except BaseException:
                stall.stopped.set()
                raise
            time.sleep(0.005)
        return scan(self, job, places, sources, running)

    monkeypatch.setattr(Assignment, "scan", stalled)
    yield stall
    stall.splits.clear()


@pytest.fixture
def folder(create):
    folder = create()
    with dh.open(folder) as study:
        study.ask(free(0))
    return folder


def token(folder, name):
    return Tokens(folder).create(name)[0]


def test_ctrl_c_in_a_client_stops_the_servers_scan(folder, stall, ctrl_c):
    with in_this_process(folder) as url, dh.connect(url, token=token(folder, "ada")) as study:
        stall.splits.add("holdout")
        main = threading.main_thread().ident
        threading.Thread(
            target=lambda: stall.wait(PATIENCE) and signal.pthread_kill(main, signal.SIGINT)
        ).start()
        with pytest.raises(KeyboardInterrupt):
            study.ask(costly(1))
        assert stall.stopped.wait(PATIENCE)
        stall.splits.clear()
        assert (study.ask(free(2)).verdict, study.status().checks, study.status().spent) == (
            "confirmed",
            2,
            0,
        )


def test_only_its_asker_can_cancel_a_batch_and_others_go_on(folder, stall):
    ada, bob = token(folder, "ada"), token(folder, "bob")
    with (
        in_this_process(folder) as url,
        dh.connect(url, token=ada) as hers,
        dh.connect(url, token=bob) as his,
    ):
        stall.splits.add("holdout")
        doomed = hers.submit([costly(1)], request_id="same")
        assert stall.wait(PATIENCE)
        with http(url, bob) as other:
            assert other.post("/v1/cancellations", json={"request_id": "same"}).status_code == 204
            queued = his.submit([free(2)], request_id="same")
            until(lambda: "daskholdout_waiting 1" in other.get("/metrics").text)
        assert not stall.stopped.is_set()
        with http(url, ada) as own:
            own.post("/v1/cancellations", json={"request_id": "same"})
        with pytest.raises(errors.UsageError, match="was cancelled"):
            doomed.result(PATIENCE)
        stall.splits.clear()
        assert (queued.result(PATIENCE)[0].verdict, his.status().spent) == ("confirmed", 0)


@pytest.mark.parametrize("route", ["/v1/batches", "/v1/previews"])
def test_hanging_up_stops_work_that_has_no_request_id(folder, stall, route):
    with in_this_process(folder) as url, http(url, token(folder, "ada")) as raw:
        stall.splits.add("train")
        with pytest.raises(httpx.ReadTimeout):
            raw.post(
                route,
                content=f'{{"queries":[{free(1).to_json()}]}}',
                headers={"Content-Type": "application/json"},
                timeout=1,
            )
        assert stall.stopped.wait(PATIENCE) and raw.get("/v1/status").json()["checks"] == 1


def test_a_repeat_does_not_wait_behind_a_scan(folder, stall):
    with in_this_process(folder) as url, dh.connect(url, token=token(folder, "ada")) as study:
        first = study.ask_many([free(1)], request_id="first")
        stall.splits.add("holdout")
        slow = study.submit([free(2)])
        assert stall.wait(PATIENCE)
        assert [each.repeat for each in study.ask_many([free(1), free(0), free(1)])] == [True] * 3
        assert study.ask_many([free(1)], request_id="first")[0].low == first[0].low
        assert not slow.done()
        stall.splits.clear()
        assert slow.result(PATIENCE)[0].verdict == "confirmed"


def test_a_timeout_is_free_on_the_analysts_rows_and_paid_on_the_holdout(folder, stall):
    with in_this_process(folder, time_limit=1) as url, dh.connect(url, token=token(folder, "ada")) as study:
        before = study.status()
        stall.splits.add("train")
        with pytest.raises(errors.EngineError, match=r"limit of 1 s\. Nothing was spent.*--time-limit"):
            study.ask(free(1))
        assert study.status() == before
        stall.splits.symmetric_difference_update({"train", "holdout"})
        with pytest.raises(errors.EngineError, match="failed after the holdout was read"):
            study.ask(free(1))
        assert study.status().nats > before.nats + 1
        stall.splits.clear()
        assert study.ask(free(1)).verdict == "confirmed"
    with dh.open(folder) as study:
        assert study.verify().checks == 2


@pytest.fixture
def slow_reading(monkeypatch):
    """Each query takes 0.01 s to read, so a batch of 100,000 would take longer than anyone waits."""
    read, begun = asking.from_data, threading.Event()

    def slowly(*arguments):
        begun.set()
        time.sleep(0.01)
        return read(*arguments)

    monkeypatch.setattr(asking, "from_data", slowly)
    return begun


def test_a_cancel_acts_while_the_queries_are_being_read(folder, slow_reading):
    ada = token(folder, "ada")
    with in_this_process(folder) as url, dh.connect(url, token=ada) as study, http(url, ada) as raw:
        doomed = study.submit([costly(1)] * 100_000, request_id="long")
        assert slow_reading.wait(PATIENCE)
        raw.post("/v1/cancellations", json={"request_id": "long"})
        with pytest.raises(errors.UsageError, match="was cancelled"):
            doomed.result(PATIENCE)
        assert study.status().checks == 1


def test_the_limit_acts_while_the_queries_are_being_read(folder, slow_reading):
    with in_this_process(folder, time_limit=0.1) as url, dh.connect(url, token=token(folder, "ada")) as study:
        before = study.status()
        for send in (study.ask_many, study.preview):
            with pytest.raises(errors.EngineError, match=r"limit of 0\.1 s\. Nothing was spent"):
                send([costly(1)] * 10_000)
        assert study.status() == before


def test_the_status_waits_for_no_other_request(folder, monkeypatch):
    """More requests than the framework has threads, all stuck inside the ledger's reader."""
    stuck, freed = [], threading.Event()

    def history(coordinator, _):
        stuck.append(1)
        with coordinator._transaction():
            freed.wait(PATIENCE)
        return []

    monkeypatch.setattr(Coordinator, "history", history)
    bob = Tokens(folder).create("bob", share=0.5)[0]
    with (
        in_this_process(folder) as url,
        http(url, token(folder, "ada")) as raw,
        ThreadPoolExecutor(50) as pool,
    ):
        try:
            waiting = [pool.submit(raw.get, "/v1/history") for _ in range(50)]
            until(lambda: len(stuck) >= 40)
            with http(url, bob) as other:
                assert other.get("/v1/status").json()["share"] == 50
                assert "daskholdout_checks 1" in other.get("/metrics").text
            assert not any(future.done() for future in waiting)
        finally:
            freed.set()
