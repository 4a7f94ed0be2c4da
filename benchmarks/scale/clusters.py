"""What a cluster adds to a batch, and what it takes off."""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import duckdb
import numpy as np
import pyarrow.parquet as pq
from distributed import Client, get_task_stream
from distributed.deploy.subprocess import SubprocessCluster

import daskholdout as dh
from benchmarks.scale.parts import Rows, batch, check, seconds, small_workers, table, write_splits, x, y

_RNG = np.random.default_rng(1)
_ROUNDS = 9
_WORKERS, _MILLIONS = (8, 32), (10, 100)


def losses(size: int = 200) -> list[dh.Query]:
    """New queries that share no work, for a long scan."""
    return [dh.mean((x * scale - y) ** 2, range=(0, 1)) for scale in _RNG.random(size).tolist()]


def two_workers(folder: Path, shrink: int) -> Rows:
    yield [
        f"warm, {10 / shrink:g} million rows",
        "no cluster",
        "one worker",
        "two workers",
        "over no cluster",
        "two against one",
    ]
    dh.create(folder / "study", splits=write_splits(folder, lambda: table(250_000 // shrink), 20)).close()
    works: dict[str, Callable[[], list[dh.Query]]] = {
        "one query": lambda: batch(1),
        "100 counts": batch,
        "1000 counts": lambda: batch(1000),
        "200 losses": losses,
    }
    with ExitStack() as stack:
        clients = [None, *(stack.enter_context(small_workers(count)) for count in (1, 2))]
        studies = [stack.enter_context(dh.open(folder / "study", client=each)) for each in clients]
        for title, draw in works.items():
            rounds = [[seconds(each.ask_many, draw()) for each in studies] for _ in range(2 + _ROUNDS)]
            alone, one, two = times = np.median(rounds[2:], axis=0)
            yield [title, *(f"{each:.3f} s" for each in times), f"{two / alone:.2f}×", f"{one / two:.2f}×"]
        for study in studies:
            check(study, folder)


def splitting(folder: Path, shrink: int) -> Rows:
    """`split` in one process and on worker processes, which must put the same rows in each split."""
    yield [f"`split` of {40 / shrink:g} million rows", "time", "per million"]
    paths = [folder / f"{at}.parquet" for at in range(8)]
    for path in paths:
        pq.write_table(table(5_000_000 // shrink), path)
    contents = []
    with small_workers(2) as workers:
        # So that imports do not count.
        dh.split(paths[0], folder / "warm-up", client=workers)
        for title, client in (("no cluster", None), ("two workers", workers)):
            taken = seconds(dh.split, paths, folder / title, seed=1, client=client)
            yield [title, f"{taken:.1f} s", f"{taken * shrink / 40:.3f} s"]
            sql = "SELECT count(*), sum(hash(x, y)) FROM read_parquet(?)"
            files = [f"{folder / title / name}/*.parquet" for name in ("train", "validation", "holdout")]
            contents.append([duckdb.execute(sql, [pattern]).fetchall() for pattern in files])
    assert contents[0] == contents[1]


def many_workers(folder: Path, shrink: int) -> Rows:
    """Processor time, since these workers share a few cores. What is used when idle is taken off."""
    yield ["workers", "rows", "tasks", "scheduler", "coordinator", "all workers"]
    for millions in _MILLIONS:
        splits = write_splits(folder / str(millions), lambda: table(125_000 // shrink), 4 * millions)
        dh.create(splits / "study", splits=splits).close()
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": logging.ERROR}
    with (
        SubprocessCluster(
            n_workers=_WORKERS[0], threads_per_worker=1, worker_kwargs={"memory_limit": "1GB"}, **options
        ) as cluster,
        Client(cluster) as client,
    ):

        def used(work: Callable[[], object]) -> np.ndarray:
            """The time that passes, then the processor time of the scheduler, this process, the workers."""

            def clocks() -> np.ndarray:
                workers = sum(client.run(time.process_time).values())
                scheduler = client.run_on_scheduler(time.process_time)
                return np.array([time.perf_counter(), scheduler, time.process_time(), workers])

            before = clocks()
            work()
            return clocks() - before

        for workers in _WORKERS:
            cluster.scale(workers)
            client.wait_for_workers(workers)
            for millions in _MILLIONS:
                with dh.open(folder / str(millions) / "study", client=client) as study:
                    study.ask_many(batch(1000))
                    with get_task_stream(client) as stream:
                        study.ask_many(batch(1000))
                    batches = [batch(1000) for _ in range(_ROUNDS)]
                    busy = used(lambda study=study, batches=batches: list(map(study.ask_many, batches)))
                    idle = used(lambda busy=busy: time.sleep(busy[0]))
                    check(study, folder / str(millions))
                spent = (busy - idle * busy[0] / idle[0])[1:] / _ROUNDS
                yield [
                    str(workers),
                    f"{millions / shrink:g} million",
                    str(len(stream.data)),
                    *(f"{each:.3f} s" for each in spent),
                ]
