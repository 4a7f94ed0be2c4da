"""How a scan uses a cluster, and that it never waits on one for ever."""

import logging
import math
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack

import dask
import numpy as np
import pandas as pd
import pytest
from dask.callbacks import Callback
from distributed import Client, LocalCluster, get_task_stream
from service.processes import PATIENCE, until
from studies import study_on

import daskholdout as dh
from daskholdout import errors
from daskholdout._engine import shards
from daskholdout._engine.kernel import interpreter

x = dh.col("x")
THREADS = {
    "processes": False,
    "protocol": "tcp://",
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "silence_logs": logging.CRITICAL,
}


def rows(seed, count=20_000):
    return pd.DataFrame(
        {"x": np.random.default_rng(seed).random(count), "id": np.arange(count) + seed * count}
    )


@pytest.fixture
def folder(tmp_path):
    with study_on({"train": rows(0), "holdout": rows(1)}, tmp_path, None, row_group_size=500) as study:
        return study.folder


@pytest.fixture
def endless(monkeypatch):
    """Makes the kernel repeat its rows. Tells when it has begun, and when it has stopped."""
    begun, stopped, run = threading.Event(), threading.Event(), interpreter._run

    def for_ever(*arguments):
        begun.set()
        while not interpreter.stop_flag.get()[0]:
            run(*arguments)
            time.sleep(0.001)
        stopped.set()

    monkeypatch.setattr(interpreter, "_run", for_ever)
    return begun, stopped


def test_the_number_of_tasks_follows_the_threads_and_not_the_rows(folder, monkeypatch):
    monkeypatch.setattr(shards, "_FEWEST_ROWS", 1)
    monkeypatch.setattr(shards, "_MOST_ROWS", 500)
    with (
        LocalCluster(n_workers=3, threads_per_worker=2, **THREADS) as cluster,
        Client(cluster, set_as_default=False) as client,
        dh.open(folder, client=client) as study,
    ):
        study.ask(dh.mean(x > 0.1))
        with get_task_stream(client) as stream:
            study.ask_many([dh.mean(x > at / 100) for at in range(20, 80)])
    # Each split may have a graph of its own.
    assert len(stream.data) in (6, 12) and len({task["worker"] for task in stream.data}) == 3


@pytest.mark.parametrize("workers", [0, 3])
def test_with_units_each_row_is_read_once_by_all_workers_together(tmp_path, monkeypatch, workers):
    monkeypatch.setattr(shards, "_FEWEST_ROWS", 1)
    monkeypatch.setattr(shards, "_MOST_ROWS", 4000)
    counts, read = [], shards.read
    tables = {"train": rows(0), "holdout": rows(1)}
    for table in tables.values():
        table["id"] = table.id[0] + table.id % 4000
    with ExitStack() as stack:
        cluster = workers and stack.enter_context(
            LocalCluster(n_workers=workers, threads_per_worker=1, **THREADS)
        )
        client = stack.enter_context(Client(cluster, set_as_default=False)) if workers else None
        study = stack.enter_context(study_on(tables, tmp_path, client, 500, unit="id"))
        monkeypatch.setattr(
            shards, "read", lambda *given: (counts.append(len(table)) or table for table in read(*given))
        )
        answers = [study.ask(dh.mean(x > cut)) for cut in (0.5, 0.7)]
    assert sum(counts) == 40_000
    assert [each.guess for each in answers] == pytest.approx([(rows(0).x > cut).mean() for cut in (0.5, 0.7)])


def test_an_adaptive_cluster_without_workers_scales_up(folder):
    with LocalCluster(n_workers=0, threads_per_worker=1, **THREADS) as cluster:
        cluster.adapt(minimum=0, maximum=1, interval="50ms", wait_count=100)
        with Client(cluster, set_as_default=False) as client, dh.open(folder, client=client) as study:
            assert study.ask(dh.mean(x > 0.5)).verdict == "confirmed"


@pytest.mark.parametrize("leaving", [1, 2])
def test_workers_may_have_changed_since_the_last_roll_call(folder, monkeypatch, leaving):
    monkeypatch.setattr(shards, "_FEWEST_ROWS", 100)
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **THREADS) as cluster,
        Client(cluster, set_as_default=False) as client,
        dh.open(folder, client=client) as study,
    ):
        study.ask(dh.mean(x))
        for worker in list(cluster.workers.values())[:leaving]:
            cluster.sync(worker.close)
        until(lambda: len(client.nthreads()) == 2 - leaving)
        cluster.scale(3)
        study._backend._scanner._engine.scheduler._known_until = math.inf
        assert study.ask(dh.mean(x < 0.5)).guess == (rows(0).x < 0.5).mean()


@pytest.mark.parametrize("closed", ["client", "cluster"])
def test_what_is_closed_just_after_a_roll_call_is_called_so(folder, closed):
    with (
        LocalCluster(n_workers=1, threads_per_worker=1, **THREADS) as cluster,
        Client(cluster, set_as_default=False, timeout=1) as client,
        dh.open(folder, client=client) as study,
    ):
        study.ask(dh.mean(x < 0.4))
        before = study.status()
        {"client": client, "cluster": cluster}[closed].close()
        study._backend._scanner._engine.scheduler._known_until = math.inf
        with pytest.raises(errors.EngineError, match="closed or out of reach"):
            study.ask(dh.mean(x < 0.5))
        assert study.status() == before


def test_losing_the_last_worker_in_mid_scan_is_a_free_error(folder, endless, monkeypatch):
    begun, stopped = endless
    with (
        dask.config.set({"daskholdout.worker-wait": "1s"}),
        LocalCluster(n_workers=1, threads_per_worker=1, **THREADS) as cluster,
        Client(cluster, set_as_default=False) as client,
        dh.open(folder, client=client) as study,
    ):
        doomed = study.submit([dh.mean(x > 0.5)])
        assert begun.wait(PATIENCE)
        cluster.scale(0)
        with pytest.raises(errors.EngineError, match=r"no workers for 1 s\. Nothing was spent"):
            doomed.result(PATIENCE)
        assert stopped.wait(PATIENCE) and study.status().checks == 0
        monkeypatch.undo()
        cluster.scale(1)
        until(client.nthreads)
        assert study.ask(dh.mean(x > 0.5)).verdict == "confirmed"


@pytest.mark.parametrize("has_client", [False, True])
def test_ctrl_c_stops_the_scan(folder, client, endless, ctrl_c, monkeypatch, has_client):
    begun, stopped = endless
    with dh.open(folder, client=client if has_client else None) as study, ThreadPoolExecutor() as pool:
        pool.submit(
            lambda: begun.wait(PATIENCE) and signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        )
        with pytest.raises(KeyboardInterrupt):
            study.ask(dh.mean(x > 0.5))
        assert stopped.wait(PATIENCE) and study.status().checks == 0
        monkeypatch.undo()
        assert study.ask(dh.mean(x > 0.5)).verdict == "confirmed"


def test_the_kernel_leaves_its_loop_when_it_is_told_to(evaluate, monkeypatch):
    assert evaluate({"x": [1.5]}, x * 2) == [[3.0]]
    token, seen, run = interpreter.stop_flag.set(np.ones(1, np.int64)), [], interpreter.run

    def noted(works, placed, results):
        results[:] = 7
        with pytest.raises(InterruptedError):
            run(works, placed, results)
        seen.extend(results.ravel())

    monkeypatch.setattr(interpreter, "run", noted)
    try:
        evaluate({"x": [1.5]}, x * 2)
    finally:
        interpreter.stop_flag.reset(token)
    assert set(seen) == {7}


BY_DEFAULT = """
import sys
import dask.threaded, psutil
import daskholdout as dh

graphs, get = [], dask.threaded.get
dask.threaded.get = lambda graph, *rest, **options: graphs.append(graph) or get(graph, *rest, **options)
with dh.open(sys.argv[1]) as study:
    for value in (dh.col("x") > 0.5, dh.predict(lambda t: t.x, via="python", columns=["x"])):
        graphs.clear()
        assert study.ask(dh.mean(value)).verdict == "confirmed" and graphs
    assert not psutil.Process().net_connections()
assert not psutil.Process().children()
domain = dh.Domain({"x": dh.bins([0.5])})
options = {"mechanism": dh.NetMechanism(domain, epsilon=1), "splits": sys.argv[2], "reuse_holdout": True}
with dh.create(sys.argv[2] + "/private", **options) as study:
    study.release([dh.mean(dh.col("x") >= 0.5)], epsilon=1)
assert "distributed" not in sys.modules
"""


def test_without_a_client_dasks_threads_run_every_graph(folder):
    command = [sys.executable, "-c", BY_DEFAULT, folder, folder.parent]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stderr


def test_the_callers_dask_callbacks_see_no_sums(folder):
    seen = []
    with Callback(posttask=lambda *given: seen.append(given)), dh.open(folder) as study:
        study.ask(dh.mean(x > 0.5))
    assert not seen


def test_ctrl_c_in_a_with_block_stops_submitted_batches(folder, endless):
    with pytest.raises(KeyboardInterrupt), dh.open(folder) as study:
        running, queued = study.submit([dh.mean(x > 0.5)]), study.submit([dh.mean(x > 0.6)])
        assert endless[0].wait(PATIENCE)
        raise KeyboardInterrupt
    assert isinstance(running.exception(), CancelledError) and queued.cancelled()


FORKING = """
import multiprocessing, sys
import joblib
import daskholdout as dh

def attempt(work):
    try:
        print(work().verdict, flush=True)
    except dh.errors.StudyError as error:
        print(str(error).split(".")[0].replace(sys.argv[1], "STUDY"), flush=True)

def in_a_child(work):
    child = multiprocessing.get_context("fork").Process(target=attempt, args=[work])
    child.start(), child.join()

def ask(query, folder=sys.argv[1]):
    with dh.open(folder) as study:
        return study.ask(query)

x, model = dh.col("x"), lambda k: dh.mean(dh.predict(lambda t: t.x * k, via="python", columns=["x"]))
with dh.open(sys.argv[1]) as study:
    study.ask(dh.mean(x > 0.1))
    in_a_child(lambda: study.ask(dh.mean(x > 0.2)))
    in_a_child(lambda: ask(dh.mean(x > 0.2)))
    in_a_child(lambda: study.close() or study.status())
    try:
        joblib.Parallel(2)(joblib.delayed(study.ask)(dh.mean(x > k)) for k in (0.2, 0.3))
    except Exception as error:
        print("cannot be copied or sent" in str(error.__cause__), flush=True)
    attempt(lambda: study.ask(dh.mean(x > 0.3)))
in_a_child(lambda: ask(dh.mean(x > 0.4)))
ask(model(2))
in_a_child(lambda: ask(model(3)))
in_a_child(lambda: ask(dh.mean(x > 0.5)))
with dh.open(sys.argv[1]) as study:
    print(study.verify().checks)
"""


def test_a_forked_child_answers_or_is_refused(folder):
    done = subprocess.run(
        [sys.executable, "-c", FORKING, folder], capture_output=True, text=True, timeout=PATIENCE, check=True
    )
    assert done.stdout.splitlines() == [
        "This process was forked from the one that opened the study",
        "This process was forked from one that had STUDY open",
        "This process was forked from the one that opened the study",
        "True",
        "confirmed",
        "confirmed",
        "confirmed",
        "confirmed",
        "6",
    ]
