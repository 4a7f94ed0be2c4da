"""Each part yields a table of text: a header, then rows. `shrink` divides its sizes."""

import itertools
import logging
import os
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median
from typing import Any

import duckdb
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from distributed import Client, LocalCluster
from pyarrow import csv

import daskholdout as dh

Rows = Iterator[list[str]]
_RNG = np.random.default_rng(0)
x, y, group, label = map(dh.col, ["x", "y", "group", "label"])


def table(rows: int) -> pa.Table:
    """18 bytes a row, in memory and on disk."""
    numbers = {"x": _RNG.random(rows), "y": _RNG.random(rows), "group": _RNG.integers(0, 10, rows, np.int8)}
    return pa.table({**numbers, "label": _RNG.random(rows) < 0.3})


def batch(size: int = 100) -> list[dh.Query]:
    """New queries, which between them read every column."""
    cuts = _RNG.uniform(0.3, 0.9, (size, 2)).tolist()
    return [dh.mean((x < a) & (y < b) & label, where=group == at % 10) for at, (a, b) in enumerate(cuts)]


def seconds(work: Callable[..., Any], *args: Any, **options: Any) -> float:
    start = time.perf_counter()
    work(*args, **options)
    return time.perf_counter() - start


def command(*arguments: object, **environment: str) -> None:
    words = [sys.executable, "-m", "daskholdout", *map(str, arguments)]
    subprocess.run(words, env=os.environ | environment, check=True, capture_output=True)


def _check_share(answer: dh.Answer, condition: str, splits: Path) -> None:
    """A guess is DuckDB's mean of train, and its interval holds that of the holdout."""
    sql = f"SELECT avg(({condition})::INT) FROM read_parquet(?)"
    train, holdout = (
        duckdb.execute(sql, [f"{splits / name}/*.parquet"]).fetchall()[0][0] for name in ("train", "holdout")
    )
    assert abs(answer.guess - train) < 1e-7 and answer.low <= holdout <= answer.high, (answer, train, holdout)


def check(study: dh.Study, splits: Path) -> None:
    cut = _RNG.uniform(0.3, 0.7)
    _check_share(study.ask(dh.mean((x < cut) & label)), f"x < {cut!r}::DOUBLE AND label", splits)


def warm(study: dh.Study, size: int = 100) -> float:
    return median(seconds(study.ask_many, batch(size)) for _ in range(5))


def write_splits(folder: Path, make: Callable[[], pa.Table], files: int = 1) -> Path:
    for split in ("train", "holdout"):
        (folder / split).mkdir(parents=True)
        for at in range(files):
            pq.write_table(make(), folder / split / f"{at}.parquet")
    return folder


@contextmanager
def small_workers(count: int) -> Iterator[Client]:
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": logging.ERROR}
    with (
        LocalCluster(n_workers=count, threads_per_worker=1, memory_limit="1GB", **local) as cluster,
        Client(cluster) as client,
    ):
        yield client


@contextmanager
def largest_child() -> Iterator[list[int]]:
    """Samples the resident memory of this process's children: all of it, and without mapped files."""
    peak, done = [0, 0], threading.Event()

    def watch() -> None:
        while not done.wait(0.1):
            with suppress(psutil.NoSuchProcess):
                for used in (each.memory_info() for each in psutil.Process().children(True)):
                    peak[:] = max(peak[0], used.rss), max(peak[1], used.rss - used.shared)

    threading.Thread(target=watch).start()
    try:
        yield peak
    finally:
        done.set()


def many_rows(folder: Path, shrink: int) -> Rows:
    rows = 500_000_000 // shrink
    yield [
        "rows",
        "`split`",
        "per million",
        "its memory",
        "first batch",
        "per million",
        "next",
        "a worker's memory",
    ]
    paths = [folder / f"{at}.parquet" for at in range(100)]
    for path in paths:
        pq.write_table(table(rows // 100), path)
    for files in (25, 50, 100):
        millions, splits, study = files * rows / 1e8, folder / "splits", folder / f"study-{files}"
        with largest_child() as splitter:
            split = seconds(command, "split", *paths[:files], splits, "--holdout", 0.5, "--validation", 0)
        dh.create(study, splits=splits).close()
        with small_workers(2) as client, dh.open(study, client=client) as opened, largest_child() as worker:
            client.run(_load_kernel)
            first, second = (seconds(opened.ask_many, batch()) for _ in range(2))
            check(opened, splits)
        yield [
            *(
                f"{millions:g} million",
                f"{split:.0f} s",
                f"{split / millions:.3f} s",
                f"{splitter[0] / 1e6:.0f} MB",
            ),
            *(f"{first:.1f} s", f"{first / millions:.3f} s", f"{second:.1f} s", f"{worker[0] / 1e6:.0f} MB"),
        ]
        shutil.rmtree(splits)


def _load_kernel() -> None:
    """So that a worker's imports do not count as time for rows."""
    from daskholdout._engine.assembler import Assembler
    from daskholdout._engine.program import BoundProgram

    BoundProgram(Assembler().finish(), {}, 1).sums()


def _life(folder: Path) -> list[str]:
    """The size of the splits, and the time to create a study, to open it and ask, and to ask again."""
    size = sum(path.stat().st_size for path in folder.rglob("*.parquet"))
    create = seconds(lambda: dh.create(folder / "study", splits=folder).close())
    start = time.perf_counter()
    with dh.open(folder / "study") as study:
        study.ask_many(batch())
        first = time.perf_counter() - start
        check(study, folder)
        return [f"{size / 1e6:.0f} MB", f"{create:.2f} s", f"{first:.2f} s", f"{warm(study):.3f} s"]


_LIFE = ["size", "`create`", "open and first batch", "warm batch"]


def many_files(folder: Path, shrink: int) -> Rows:
    yield [f"{20_000_000 // shrink:,} rows in", *_LIFE, "DuckDB reads them"]
    _life(write_splits(folder / "warm-up", lambda: table(10_000)))
    for files in (2, 10_000 // shrink):
        splits = write_splits(
            folder / str(files), lambda n=20_000_000 // shrink // files: table(n), files // 2
        )
        life, sql = _life(splits), f"SELECT max(COLUMNS(*)) FROM '{splits}/*/*.parquet'"
        yield [f"{files:,} files", *life, f"{seconds(duckdb.connect().execute, sql):.2f} s"]


def _measured(*arguments: object) -> list[str]:
    """The time that a command takes, and its peaks of memory."""
    with largest_child() as peak:
        taken = seconds(command, *arguments)
    return [f"{taken:.1f} s", *(f"{size / 1e6:,.0f} MB" for size in peak)]


def large_inputs(folder: Path, shrink: int) -> Rows:
    yield ["command", "rows", "size", "time", "peak memory", "without mapped files"]
    for rows in (2_000_000 // shrink, 16_000_000 // shrink):
        csv.write_csv(table(rows), path := folder / f"{rows}.csv")
        figures = _measured("split", path, splits := folder / f"splits-{rows}")
        sql = "SELECT count(*), sum(hash(x, y, label)) FROM '{}'"
        assert (
            duckdb.sql(sql.format(path)).fetchall()
            == duckdb.sql(sql.format(f"{splits}/*/*.parquet")).fetchall()
        )
        yield ["`split` of a CSV", f"{rows:,}", f"{path.stat().st_size / 1e6:,.0f} MB", *figures]
    for rows in (25_000 // shrink, 200_000 // shrink):
        keys, study = {"id": np.arange(rows)}, folder / f"study-{rows}"
        dh.create(study, splits=dh.split(pa.table(keys), splits := folder / f"keys-{rows}")).close()
        wide = pa.table(keys | {f"p{at}": _RNG.random(rows) for at in range(1000)})
        pq.write_table(wide, path := folder / f"{rows}.parquet")
        figures = _measured("attach", study, path, "--key", "id")
        sql = f"SELECT avg(p999 * id) FROM '{splits}/holdout/*.parquet' JOIN '{path}' USING (id)"
        with dh.open(study) as opened:
            [answer] = opened.finish([dh.mean(dh.col("p999") * dh.col("id"), range=(0, rows))])
        assert abs(answer.value - duckdb.sql(sql).fetchall()[0][0]) < 1e-7 * rows, answer
        yield ["`attach` of 1,000 columns", f"{rows:,}", f"{wide.nbytes / 1e6:,.0f} MB", *figures]


def many_columns(folder: Path, shrink: int) -> Rows:
    yield ["200,000 rows of", *_LIFE]
    _life(write_splits(folder / "warm-up", lambda: table(10_000)))
    for columns in (4, 4 + 1996 // shrink):

        def make(others: int = columns - 4) -> pa.Table:
            extra = {f"f{at}": _RNG.random(100_000, np.float32) for at in range(others)}
            return pa.table({**dict(zip((own := table(100_000)).column_names, own, strict=True)), **extra})

        yield [f"{columns:,} columns", *_life(write_splits(folder / str(columns), make))]


def long_ledger(folder: Path, shrink: int) -> Rows:
    yield ["checks so far", "open and ask one query", f"the last batch of {100_000 // shrink:,} queries"]

    def open_and_ask() -> None:
        with dh.open(folder / "study") as study:
            study.ask_many(batch(1))

    with dh.create(folder / "study", splits=write_splits(folder, lambda: table(100_000))) as study:
        for sizes in ([10], [100_000 // shrink] * 10):
            last = [seconds(study.ask_many, batch(size)) for size in sizes][-1]
            checks, one = study.status().checks, median(seconds(open_and_ask) for _ in range(9))
            yield [f"{checks:,}", f"{one:.3f} s", f"{last:.1f} s" if len(sizes) > 1 else ""]
        check(study, folder)


def many_units(folder: Path, shrink: int) -> Rows:
    yield ["rows, ten to a unit", "`create`", "first batch", "per million", "next", "per million"]
    _life(write_splits(folder / "warm-up", lambda: table(10_000)))
    for millions in (1, 10, 100):
        firsts = itertools.count(step=50_000)

        def make(firsts: Iterator[int] = firsts) -> pa.Table:
            units = next(firsts) + _RNG.integers(0, 50_000 // shrink, 500_000 // shrink)
            return table(len(units)).append_column("unit", [units])

        splits = write_splits(folder / str(millions), make, millions)
        create = seconds(lambda at=splits: dh.create(at / "study", splits=at, unit="unit").close())
        with dh.open(splits / "study") as study:
            times = [seconds(study.ask_many, batch()) for _ in range(2)]
            check(study, splits)
        # The smallest only compiles.
        if millions > 1:
            figures = [
                text for each in times for text in (f"{each:.1f} s", f"{each * shrink / millions:.3f} s")
            ]
            yield [f"{millions / shrink:g} million", f"{create:.1f} s", *figures]
        shutil.rmtree(splits)


def start_up(folder: Path, shrink: int) -> Rows:
    yield ["command", "time"]
    dh.create(folder / "study", splits=write_splits(folder, lambda: table(100_000))).close()
    cuts: list[float] = []

    def ask(**environment: str) -> float:
        cuts.append(_RNG.random())
        return seconds(command, "ask", folder / "study", f"avg(x < {cuts[-1]})", **environment)

    for name, times in {
        "`--help`": [seconds(command, "--help") for _ in range(5)],
        "`ask`, with the kernel compiled": [ask() for _ in range(5)],
        "`ask`, the first after installing": [ask(NUMBA_CACHE_DIR=f"{folder}/cache-{at}") for at in range(3)],
    }.items():
        yield [name, f"{median(times):.2f} s"]
    with dh.open(folder / "study") as study:
        for answer, cut in zip(study.history(), cuts, strict=True):
            _check_share(answer, f"x < {cut!r}::DOUBLE", folder)
