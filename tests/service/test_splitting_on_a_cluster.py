"""`split` and the hashing of `create` on worker processes give what they give here."""

import hashlib
import re

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from data.lakes import LIVE, live_rows, write_delta, write_iceberg
from distributed import Client, get_task_stream
from service.processes import Processes, free_ports

import daskholdout as dh
from daskholdout._data import marks, streams
from daskholdout._data.manifest import freeze
from daskholdout.errors import DataError, UsageError

ROWS = np.arange(3000)
FRAME = pd.DataFrame({"id": ROWS, "user": [f"u{row % 70}" for row in ROWS], "day": ROWS // 100})


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    return tmp_path_factory.mktemp("workers")


@pytest.fixture(scope="module")
def workers(logs):
    [port], quiet = free_ports(1), ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    with Processes(logs) as started:
        started.start("dask", "scheduler", f"--port={port}", *quiet).said("Scheduler at")
        for _ in range(2):
            options = ["--no-nanny", "--nthreads=1", f"--local-directory={logs}", *quiet]
            started.start("dask", "worker", f"127.0.0.1:{port}", *options).said("Registered to")
        with Client(f"127.0.0.1:{port}", set_as_default=False) as connected:
            yield connected


@pytest.fixture(autouse=True)
def small_tasks(monkeypatch):
    monkeypatch.setattr(streams, "TASK_ROWS", 200)


def parquet(folder):
    FRAME.to_parquet(folder / "table.parquet", row_group_size=450)
    return folder / "table.parquet"


def csvs(folder):
    for part, rows in FRAME.groupby(ROWS // 700):
        (folder / "csv" / f"part={part}").mkdir(parents=True)
        rows.to_csv(folder / "csv" / f"part={part}" / "rows.csv.gz", index=False)
    return folder / "csv"


def delta(folder):
    write_delta(folder / "delta")
    return folder / "delta"


def lazy(_):
    frame = dd.from_pandas(FRAME, npartitions=5)
    return frame[frame.id % 7 > 0]


def contents(splits):
    found = splits.path.rglob("*.*")
    return {path.relative_to(splits.path): hashlib.sha256(path.read_bytes()).hexdigest() for path in found}


@pytest.mark.parametrize(
    ("make", "options"),
    [
        *[(make, {}) for make in (parquet, csvs, lazy, delta, write_iceberg)],
        (parquet, {"key": "user"}),
        (csvs, {"time": "day", "cutoff": 12}),
    ],
)
def test_workers_write_the_same_bytes(make, options, workers, tmp_path):
    source = make(tmp_path)
    with get_task_stream(workers) as ran:
        there = dh.split(source, tmp_path / "there", client=workers, **options)
    here = dh.split(source, tmp_path / "here", seed=there.seed, **options)
    assert (there.rows, contents(there)) == (here.rows, contents(here))
    assert len({task["worker"] for task in ran.data}) == 2
    if make in (delta, write_iceberg):
        assert live_rows(there) == LIVE


def test_tasks_do_not_change_which_rows_go_where(workers, tmp_path):
    there = dh.split(parquet(tmp_path), tmp_path / "there", client=workers)
    whole = dh.split(FRAME, tmp_path / "whole", seed=there.seed, client=workers)
    assert len(list(there.holdout.iterdir())) > len(list(whole.holdout.iterdir())) == 1
    assert pq.read_table(there.holdout)["id"] == pq.read_table(whole.holdout)["id"]


def test_workers_hash_to_the_same_manifest(workers, tmp_path):
    sources = marks.locate(dh.split(parquet(tmp_path), tmp_path / "splits"))
    with get_task_stream(workers) as ran:
        there = freeze(sources, workers)
    assert there.to_json(tmp_path) == freeze(sources).to_json(tmp_path)
    frozen = [file for split in there.splits.values() for file in split.files]
    assert [file.sha256 for file in frozen] == [
        hashlib.sha256(file.path.read_bytes()).hexdigest() for file in frozen
    ]
    assert len(ran.data) == len(frozen)


def test_a_failure_on_a_worker_leaves_no_splits_and_logs_no_secret(workers, logs, tmp_path):
    days = ["2024-01-01"] * 900 + ["hush"]
    pq.write_table(pa.table({"day": days}), source := tmp_path / "table.parquet", row_group_size=300)
    with pytest.raises(DataError, match=r"On a worker: .* not a date") as caught:
        dh.split(source, tmp_path / "splits", time="day", cutoff="2024-01-01", seed=987654321, client=workers)
    assert list(tmp_path.iterdir()) == [source]
    texts = [str(caught.value), *(log.read_text() for log in logs.glob("*.log"))]
    assert not re.search("hush|987654321", "".join(texts))
    with pytest.raises(UsageError, match=r"must be a distributed\.Client"):
        dh.split(source, tmp_path / "splits", client="tcp://127.0.0.1:8786")
