"""With `unit=`, a thread scans a bucket: all the rows of the units whose hash leaves one remainder.

A worker reads a split once, however many buckets it has, and sorts its rows into a temporary file.
"""

import threading
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import IO

import numpy as np
import pyarrow as pa

from daskholdout._data.columns import canonical
from daskholdout._data.keys import Words
from daskholdout._data.units import Key
from daskholdout._engine import shards
from daskholdout._engine.columns import UNIT_IDS, Column, Input, padded
from daskholdout._engine.predictions import AnyScorer
from daskholdout._engine.shards import Shard, Stretch
from daskholdout._engine.threads import Threads


@dataclass(frozen=True, repr=False, eq=False)
class Bucket:
    whole: Shard
    key: Key
    remainder: int
    buckets: int

    @property
    def split(self) -> str:
        return self.whole.split

    @property
    def rows(self) -> int:
        """An estimate of the bucket's rows."""
        return -(-self.whole.rows // self.buckets)


class Shuffle:
    """Some columns of some buckets of one split, in a file that has no name."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._lock = file, threading.Lock()
        # For each remainder, its runs: their place in the split, and their offset and size in the file.
        self._runs: dict[int, list[tuple[int, int, int]]] = defaultdict(list)

    def fill(
        self,
        whole: Shard,
        buckets: Sequence[Bucket],
        inputs: Sequence[Input],
        scorers: Sequence[AnyScorer],
        threads: Threads,
    ) -> None:
        key, wanted = buckets[0].key, shards.stored_for(inputs, scorers)
        remainders, step = {each.remainder for each in buckets}, shards.rows_at_once(inputs, scorers)

        def sort(part: Shard) -> None:
            place = part.start
            for table in part.tables({**wanted, **key.columns}, step, scorers, key.columns):
                # A query may read the key too, in its usual type.
                arrays = [
                    canonical(table[name].chunk(0), dtype) if name in key.columns else table[name].chunk(0)
                    for name, dtype in wanted.items()
                ]
                # Each run would repeat a dictionary.
                plain = [each.dictionary_decode() if hasattr(each, "dictionary") else each for each in arrays]
                rows = pa.record_batch([*plain, key.identify(table)], [*wanted, "\0unit"])
                self._add(rows, place, remainders, buckets[0].buckets)
                place += len(table)

        threads.run(sort, whole.cut(shards.count_for(whole, threads.size)), lambda *_: None)

    def _add(self, rows: pa.RecordBatch, place: int, remainders: Collection[int], buckets: int) -> None:
        # NumPy sorts short integers in linear time.
        own = (rows.columns[-1].to_numpy() % np.uint64(buckets)).astype(np.min_scalar_type(buckets))
        order = np.argsort(own, kind="stable")
        starts = np.searchsorted(own[order], np.arange(buckets + 1, dtype=own.dtype)).tolist()
        for remainder in remainders:
            # Even an empty run tells the columns' types.
            run, sink = rows.take(order[starts[remainder] : starts[remainder + 1]]), pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, run.schema) as writer:
                writer.write_batch(run)
            data = sink.getvalue()
            with self._lock:
                self._runs[remainder].append((place, self._file.seek(0, 2), self._file.write(data)))

    def _read(self, bucket: Bucket) -> Iterator[pa.Table]:
        for _, offset, size in sorted(self._runs[bucket.remainder]):
            with self._lock:
                self._file.seek(offset)
                data = self._file.read(size)
            yield pa.ipc.open_stream(data).read_all()

    def load(self, bucket: Bucket, inputs: Sequence[Input], scorers: Sequence[AnyScorer]) -> Stretch:
        """Read columns of a bucket.

        Its rows always come in one order, so columns loaded apart still line up.
        """
        tables = list(self._read(bucket))
        hashes = np.concatenate([table.columns[-1].to_numpy() for table in tables])
        return _by_unit(shards.to_stretch(inputs, scorers, tables), hashes)


def _by_unit(stretch: Stretch, hashes: Words) -> Stretch:
    """Put each unit's rows together and number the units. A number's lowest bit is a fair coin."""
    order, rows = np.argsort(hashes), stretch.rows
    hashes, ordered = hashes[order], {}
    ids = padded(rows, np.int64)
    ids[:rows] = 2 * np.cumsum(np.diff(hashes, prepend=hashes[:1]) != 0) + (hashes >> 63 == 1)
    for source, column in stretch.columns.items():
        values = padded(rows, column.values.dtype)
        values[:rows] = column.values[order]
        ordered[source] = replace(column, values=values)
    return Stretch({**ordered, UNIT_IDS: Column(ids, False)}, rows)
