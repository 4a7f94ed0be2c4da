"""One worker's shards and buckets, with the columns that it has cached of them."""

import threading
from collections import OrderedDict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from daskholdout._engine import buckets, shards
from daskholdout._engine.buckets import Bucket, Runs, Units
from daskholdout._engine.columns import UNIT_IDS, Column, Input
from daskholdout._engine.graphs import Resources
from daskholdout._engine.program import BoundProgram, Running
from daskholdout._engine.scorers import AnyScorer
from daskholdout._engine.shards import Shard, Stretch
from daskholdout._engine.tasks import Reduction


class ColumnCache:
    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._lock = threading.Lock()
        # The latest used are last.
        self._columns: OrderedDict[tuple[Hashable, Input], Column] = OrderedDict()
        self.nbytes = 0

    def held(self, shard: Hashable, inputs: Sequence[Input]) -> dict[Input, Column]:
        with self._lock:
            keys = [(shard, source) for source in inputs if (shard, source) in self._columns]
            for key in keys:
                self._columns.move_to_end(key)
            return {key[1]: self._columns[key] for key in keys}

    @contextmanager
    def reserving(self, nbytes: int, needed: Sequence[Input]) -> Iterator[bool]:
        """Whether there is room for so many more bytes. If so, it is set aside while they load.

        Only columns that the scan does not need, in any shard, are dropped to make room. So a table larger
        than memory keeps its first shards cached, instead of each shard pushing out the one before.
        """
        with self._lock:
            if self.nbytes + nbytes > self._capacity:
                spared = set(needed)
                for key in [key for key in self._columns if key[1] not in spared]:
                    self.nbytes -= self._columns.pop(key).nbytes
                    if self.nbytes + nbytes <= self._capacity:
                        break
            fits = self.nbytes + nbytes <= self._capacity
            self.nbytes += nbytes * fits
        try:
            yield fits
        finally:
            with self._lock:
                self.nbytes -= nbytes * fits

    def keep(self, shard: Hashable, columns: Mapping[Input, Column]) -> None:
        """Cache the columns if they fit.

        Text may not after all, since its dictionary's size was not foreseen.
        """
        with self._lock:
            for source, column in columns.items():
                if (shard, source) not in self._columns and self.nbytes + column.nbytes <= self._capacity:
                    self._columns[shard, source] = column
                    self.nbytes += column.nbytes


# Columns load together, to open each file once. Arrow's copy of them is held meanwhile.
_LOADED_BYTES = 64 << 20
_PARTS_BEFORE_MERGING = 16


# Dask may log a task's arguments and results, so none of these shows its values.
@dataclass(frozen=True, repr=False)
class Carried:
    """Columns from the study's folder, for a worker that cannot read it, by a shard's split and first row."""

    columns: Mapping[tuple[str, int], Mapping[str, pa.ChunkedArray]]


@dataclass(frozen=True, repr=False)
class Sources:
    """What a task gets its columns from, besides the splits' files."""

    scorers: Mapping[str, Sequence[AnyScorer]]
    carried: Sequence[Carried] = ()
    shuffled: Sequence[Runs] = ()
    shuffled_inputs: Mapping[str, Sequence[Input]] = field(default_factory=dict)

    def readable(self, shard: Shard) -> Shard:
        place = shard.split, shard.start
        return shard.carrying(
            {name: values for some in self.carried for name, values in some.columns.get(place, {}).items()}
        )


@dataclass(frozen=True, repr=False)
class Scanned:
    by_split: dict[str, list[Any]] = field(default_factory=dict)
    # The buckets that could not be scanned, with the columns that a shuffle must first bring them.
    lacking: dict[Bucket, list[Input]] = field(default_factory=dict)

    def add(self, reduction: Reduction, split: str, result: Any) -> None:
        results = self.by_split.setdefault(split, [])
        results.append(result)
        if len(results) >= _PARTS_BEFORE_MERGING:
            results[:] = [reduction.merge(results)]


def merge(reduction: Reduction, *parts: Scanned) -> Scanned:
    """One result for each split."""
    merged = Scanned()
    for part in parts:
        merged.lacking.update(part.lacking)
        for split, results in part.by_split.items():
            merged.by_split.setdefault(split, []).extend(results)
    for results in merged.by_split.values():
        results[:] = [reduction.merge(results)] if len(results) > 1 else results
    return merged


class Assignment:
    def __init__(self, parts: Sequence[Shard | Bucket], units: Units | None, resources: Resources) -> None:
        self.parts, self._units, self.resources = parts, units, resources
        self.cache = ColumnCache(resources.cache_bytes)
        self._rows: dict[Shard | Bucket, int] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle without the cache, for when Dask moves this or spills it under pressure."""
        return Assignment, (self.parts, self._units, self.resources)

    def scan(
        self, reduction: Reduction, places: Sequence[int], sources: Sources, running: Mapping[str, Running]
    ) -> Scanned:
        """Run the reduction on the parts at these places. Tasks with the same `running` help each other."""
        scanned = Scanned()
        stored = [source for source in reduction.program.columns if source.output is None]
        for part in map(self.parts.__getitem__, places):
            inputs = [
                *stored,
                *(output for scorer in sources.scorers[part.split] for output in scorer.outputs),
            ]
            if isinstance(part, Bucket) and not inputs:
                inputs = [UNIT_IDS]  # only a bucket that was loaded knows its size
            columns = self.cache.held(part, inputs)
            absent = [source for source in inputs if source not in columns]
            if isinstance(part, Bucket) and not {*absent} <= {*sources.shuffled_inputs.get(part.split, ())}:
                scanned.lacking[part] = absent
                continue
            if absent:
                nbytes = part.rows * sum(source.row_bytes for source in absent)
                with self.cache.reserving(nbytes, inputs) as fits:
                    # A bucket comes whole in any case, to keep its units whole.
                    loaded = self._load(part, absent, sources) if fits or isinstance(part, Bucket) else None
                if loaded is None:
                    assert isinstance(part, Shard)
                    for stretch in sources.readable(part).stream(inputs, sources.scorers[part.split]):
                        scanned.add(
                            reduction, part.split, reduction.run(BoundProgram(reduction.program, *stretch))
                        )
                    continue
                self._rows[part] = loaded.rows
                self.cache.keep(part, loaded.columns if fits else {})
                columns |= loaded.columns
            rows = self._rows.get(part, part.rows)
            bound = BoundProgram(reduction.program, columns, rows, running.get(part.split))
            scanned.add(reduction, part.split, reduction.run(bound))
        return merge(reduction, scanned)

    def _load(self, part: Shard | Bucket, inputs: Sequence[Input], sources: Sources) -> Stretch:
        scorers = shards.scorers_for(inputs, sources.scorers[part.split])
        if isinstance(part, Bucket):
            assert self._units
            return buckets.load(part, self._units, sources.shuffled, inputs, scorers)
        shard, columns = sources.readable(part), dict[Input, Column]()
        stored, step = [each for each in inputs if each.output is None], _LOADED_BYTES // (8 * part.rows) or 1
        for start in range(0, len(stored), step):
            columns |= shard.load(stored[start : start + step], ()).columns
        if scorers:
            # Models mostly read the same columns.
            columns |= shard.load(
                [output for scorer in scorers for output in scorer.outputs], scorers
            ).columns
        return Stretch(columns, part.rows)
