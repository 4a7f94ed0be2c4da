"""The ledger's promises, under load and when things die."""

import itertools
import random
import shlex
import signal
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import pytest
from distributed import Client, Security
from service.processes import FORKS, PATIENCE, Cluster, free_ports, until, with_own_mounts
from service.team import ask_until_stopped, costly, free, g, write_splits, x, y

import daskholdout as dh
from daskholdout import errors
from daskholdout._service import transport
from daskholdout._service.tokens import Tokens

pytestmark = pytest.mark.filterwarnings("ignore:The study is spending fast")


def test_sixteen_clients_never_exceed_the_budget_and_the_ledger_replays(serve, create, client):
    budget = 100
    server = serve(create(budget=budget))
    start, results = FORKS.Barrier(16), FORKS.Queue()
    for number in range(16):
        given = (server.url, server.token(f"analyst{number}"), number, start, results)
        FORKS.Process(target=ask_until_stopped, args=given, daemon=True).start()
    received = [answer for _ in range(16) for answer in results.get(timeout=PATIENCE)]

    history = server.custodian().history()
    assert sum(answer.spent for answer in received) == server.custodian().verify().spent == budget
    assert {answer.query for answer in received} == {answer.query for answer in history}
    assert all(answer in history for answer in received)
    assert len({answer.who for answer in history}) > 8
    assert server.metric("rounds_total") < server.metric("requests_total", route="/v1/batches")

    with closing(sqlite3.connect(server.folder / "ledger.sqlite")) as ledger:
        rows = ledger.execute("SELECT batch, query FROM answers ORDER BY id").fetchall()
        # The last batch may have been cut short, and its discarded checks took weight too.
        [[stopped]] = ledger.execute("SELECT min(id) FROM batches WHERE stop_kind IS NOT NULL")
    batches = [
        [dh.Query.from_json(text) for _, text in its]
        for at, its in groupby(rows, itemgetter(0))
        if at < stopped
    ]
    with dh.open(create(budget=budget), client=client) as alone:
        again = [answer for batch in batches for answer in alone.ask_many(batch)]
    assert len(again) > budget / 2 and again == history[: len(again)]


def test_a_hundred_kills_lose_no_answer_and_spend_nothing_twice(
    create, processes, cluster, client, monkeypatch
):
    monkeypatch.setattr(transport, "_LONGEST_PAUSE", 0.05)
    monkeypatch.setattr(transport, "_FIRST_PAUSE", 0.02)
    folder, [port] = create(budget=10**6), free_ports(1)
    token, _ = Tokens(folder).create("ada")
    received, numbers, is_over, chance = [], itertools.count(), threading.Event(), random.Random(1)

    def start():
        options = [f"--port={port}", f"--scheduler={cluster.address}"]
        return processes.start("daskholdout", "serve", folder, *options, environment=cluster.environment)

    def load(study):
        with study:
            while not is_over.is_set():
                first, second = next(numbers), next(numbers)
                with pytest.raises(errors.MaxSpendReached) as stop:
                    study.ask_many([free(first), costly(first), costly(second)], max_spend=1)
                received.append(stop.value.answers)

    process = start()
    studies = [dh.connect(process.url, token=token) for _ in range(4)]
    with ThreadPoolExecutor(len(studies)) as pool:
        loads = [pool.submit(load, study) for study in studies]
        try:
            for _ in range(100):
                # Timed by how long this machine takes to give a first reply, which is when commits happen.
                process.said('"listening"')
                before, started = len(received), time.monotonic()
                until(lambda: len(received) > before or any(each.done() for each in loads), 0.001)  # noqa: B023
                time.sleep(chance.random() ** 3 * (time.monotonic() - started) / 2)
                process.kill()
                assert process.exit_code() == -signal.SIGKILL
                process = start()
        finally:
            is_over.set()
        for each in loads:
            each.result()

    with dh.open(folder, client=client) as study:
        answers = [answer for batch in received for answer in batch]
        assert len(received) >= 100 and {len(batch) for batch in received} == {2}
        by_time = lambda answer: (answer.time, answer.query, answer.value, answer.low)  # noqa: E731
        assert sorted(answers, key=by_time) == sorted(study.history(), key=by_time)
        assert study.verify().spent == len(received)
    # Some kills fell between a commit and its reply.
    assert any(batch[0].repeat for batch in received)


def test_a_full_disk_releases_nothing(create, processes, cluster, tmp_path):
    private = with_own_mounts()
    folder, disk = create(), tmp_path / "disk"
    disk.mkdir()
    mount = shlex.join(["mount", "-t", "tmpfs", "-o", "size=2m", "small", str(disk)])
    token, _ = Tokens(folder).create("keeper", "custodian")
    script = f'{mount}; cp -r "$0"/. "$1"; exec daskholdout serve "$1" --port=0 --scheduler={cluster.address}'
    process = processes.start(*private, script, folder, disk, environment=cluster.environment, fork=False)
    filler = Path(f"/proc/{process.pid}/root{disk}/filler")
    with dh.connect(process.url, token=token) as study:
        first = study.ask(costly(0))
        with pytest.raises(OSError, match="No space"):
            filler.write_bytes(bytes(4 << 20))
        for query in (costly(1), free(1)):
            with pytest.raises(errors.StudyError, match=r"disk is full.*Nothing was released"):
                study.ask(query)
        assert (study.history(), study.status().checks) == ([first], 1)
        filler.unlink()
        assert study.ask(costly(1)).spent == 1
        assert study.verify().spent == 2


def test_killed_workers_and_a_killed_scheduler_change_no_bit(serve, create, processes, tls, client, tmp_path):
    splits, cluster = write_splits(tmp_path / "large", 400_000), Cluster(processes, tls)
    cluster.add_worker("first"), cluster.add_worker("second")
    server = serve(create(splits=splits), cluster=cluster)
    study, probe = server.connect(), server.http()
    batches = [
        [
            dh.mean(x * x * power, by=g),
            dh.mean(x / power, range=(0, 1)).using(precise=True),
            dh.accuracy(y, x > 1 / power),
        ]
        for power in (2, 3, 4, 5)
    ]
    key, certificate = str(tls / "dask" / "tls.key"), str(tls / "dask" / "tls.crt")
    security = Security(
        require_encryption=True, tls_ca_file=certificate, tls_client_cert=certificate, tls_client_key=key
    )
    answers = [study.ask_many(batches[0])]
    with closing(Client(cluster.address, security=security, set_as_default=False)) as watcher:
        # First one of two workers, then the only one.
        for victim, batch in zip(cluster.workers[:2], batches[1:3], strict=True):
            victim.send(signal.SIGSTOP)
            future = study.submit(batch)
            until(lambda: any(watcher.processing([("first", "second")[len(answers) - 1]]).values()))
            assert not future.done()
            victim.kill()
            if victim is cluster.workers[1]:
                cluster.add_worker("third")
            answers.append(future.result(PATIENCE))

        cluster.workers[2].send(signal.SIGSTOP)
        doomed = study.submit(batches[3])
        until(lambda: any(watcher.processing(["third"]).values()))

    cluster.scheduler.kill()
    cluster.workers[2].kill()
    until(lambda: probe.get("/health/ready").status_code == 503)
    assert (probe.get("/health").status_code, study.status().spent) == (200, 3)
    cluster.start_scheduler()
    cluster.add_worker("fourth")
    with pytest.raises(errors.EngineError, match=r"[Nn]othing was spent"):
        doomed.result(PATIENCE)
    until(lambda: probe.get("/health/ready").is_success)
    answers.append(study.ask_many(batches[3]))

    with dh.open(create(splits=splits), client=client) as undisturbed:
        assert answers == [undisturbed.ask_many(batch) for batch in batches]
