"""Scores a split on Dask, a stretch of rows to a task.

A model gets the rows in blocks that are counted from the split's first row. So its results are the same, bit
for bit, however the split is divided into files or among workers.
"""

from __future__ import annotations

import math
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from uuid import uuid4

import numpy as np
import pyarrow as pa
from distributed import Future

from daskholdout._arrays import Floats
from daskholdout._data.manifest import Manifest
from daskholdout._engine import tasks
from daskholdout._engine.cluster import Cluster
from daskholdout._engine.external import helpers, independence, sensitivity
from daskholdout._engine.external.helpers import Refused
from daskholdout._engine.external.messages import Order
from daskholdout._engine.shards import Shard
from daskholdout._interruption import TimedOut
from daskholdout._query.dtypes import DATE, TEXT, DType
from daskholdout._query.models.external import Onnx
from daskholdout.errors import EngineError

# An ONNX model's time for one task, and what each row of the task adds to it.
ONNX_SECONDS, ONNX_SECONDS_PER_ROW = 30.0, 0.001
_BLOCK_ROWS, _BLOCK_CELLS = 1 << 16, 1 << 22
_TASK_BYTES, _TASK_ROWS = 32 << 20, 1 << 20


@dataclass(frozen=True, repr=False)
class _Rows:
    """Some rows of a split, within the row groups that hold them."""

    shard: Shard
    skipped: int
    count: int
    columns: dict[str, DType]
    is_holdout: bool

    def blocks(self) -> Iterator[pa.Table]:
        size, skipped, left = _block_rows(len(self.columns)), self.skipped, self.count
        held: list[pa.Table] = []
        for table in self.shard.tables(self.columns, size):
            if skipped < len(table):
                held.append(_plain(table[skipped:], self.columns))
            skipped = max(0, skipped - len(table))
            while sum(map(len, held)) >= (wanted := min(size, left)):
                whole = pa.concat_tables(held, promote_options="permissive")
                yield whole[:wanted]
                held, left = [whole[wanted:]], left - wanted
                if not left:
                    return


class Scoring:
    """One model on the cluster. Each method raises `Refused` for the model's faults, or `Failure`."""

    def __init__(
        self, cluster: Cluster, splits: Mapping[str, Shard], manifests: Sequence[Manifest], order: Order
    ) -> None:
        self._cluster, self._client, self._splits = cluster, cluster.client, splits
        self._threads = sum(each.threads for each in cluster.workers().values())
        schema = {name: dtype for each in manifests for name, dtype in each.schema.items()}
        self._columns, self._outputs = {name: schema[name] for name in order.columns}, order.model.outputs
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            self._order = self._client.submit(tasks.hold, order, key=f"model-{uuid4().hex}")

    def trial(self, probes: sensitivity.Probes | None) -> Floats:
        """The outputs for the first rows of train, once the model has passed its checks."""
        probes = probes and replace(probes, rows=_plain(probes.rows, self._columns))
        rows = min(independence.ROWS, _block_rows(len(self._columns)), self._splits["train"].rows)
        return self._result(self._submit(partial(_try, probes), "train", 0, rows))

    def parts(self, split: str) -> Generator[Floats]:
        """The split's outputs in order. Only a few tasks are under way, so only a few results are held."""
        total, block = self._splits[split].rows, _block_rows(len(self._columns))
        most = min(_TASK_ROWS, _TASK_BYTES // (8 * self._outputs))
        count = self._threads * math.ceil(total / (most * self._threads))
        step = block * max(1, min(math.ceil(total / (count * block)), most // block))
        running: deque[Future[Any]] = deque()
        try:
            for start in range(0, total, step):
                running.append(self._submit(_score, split, start, min(step, total - start)))
                if len(running) > 2 * self._threads:
                    yield self._result(running[0])
                    running.popleft()
            while running:
                yield self._result(running[0])
                running.popleft()
        finally:
            # A notebook keeps an interrupted call's frames, and with them its futures.
            for future in running:
                future.release()

    def _submit(self, task: Callable[..., Any], split: str, start: int, count: int) -> Future[Any]:
        shard = self._splits[split].covering(start, count)
        unreadable = {
            name: self._columns[name]
            for columns, pieces in shard.attached
            for name in columns & self._columns.keys()
            if not self._cluster.can_read(pieces[0].path)
        }
        shard = shard.carrying(shard.read_whole(unreadable)) if unreadable else shard
        rows = _Rows(shard, start - shard.start, count, self._columns, split == "holdout")
        seconds = ONNX_SECONDS + ONNX_SECONDS_PER_ROW * count
        return self._client.submit(_run, task, self._order, rows, seconds, key=f"score-{uuid4().hex}")

    def _result(self, future: Future[Any]) -> Floats:
        try:
            [result] = self._cluster.gather([future])
        except (EngineError, TimedOut):
            raise
        except Exception as error:
            result = tasks.Failure.of(error)
        if isinstance(result, Exception):
            raise result
        return result


def _block_rows(columns: int) -> int:
    return max(1, min(_BLOCK_ROWS, _BLOCK_CELLS // columns))


def _plain(table: pa.Table, columns: dict[str, DType]) -> pa.Table:
    """The columns without dictionaries, which would carry the text of rows outside the block."""
    storage = {TEXT: pa.large_string(), DATE: pa.date32()}
    return pa.table(
        {
            name: table[name].cast(storage[kind], safe=False) if kind in storage else table[name]
            for name, kind in columns.items()
        }
    )


@tasks.silent
def _run(task: Callable[..., Floats], order: Order, rows: _Rows, seconds: float) -> Floats | Refused:
    limit = seconds if isinstance(order.model.core, Onnx) else math.inf
    try:
        with helpers.loaded(order, rows.is_holdout, limit, tasks.cancellation()) as score:
            return task(score, rows)
    except Refused as refusal:
        return Refused(str(refusal))


def _score(score: Callable[[pa.Table], Floats], rows: _Rows) -> Floats:
    return np.concatenate(list(map(score, rows.blocks())))


def _try(probes: sensitivity.Probes | None, score: Callable[[pa.Table], Floats], rows: _Rows) -> Floats:
    [table] = rows.blocks()
    try:
        outputs = independence.checked(score, table)
    except independence.Dependent:
        raise
    except Refused:
        # The probes may be able to say why it raised.
        if probes:
            sensitivity.check(score, probes)
        raise
    if probes:
        sensitivity.check(score, probes)
    return outputs
