"""One worker's shards, with the columns that it has cached of them. A scan is one task for each of these."""

import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from tempfile import TemporaryFile
from typing import Any, NamedTuple

import pyarrow as pa

from daskholdout._data.units import Key
from daskholdout._engine import shards
from daskholdout._engine.buckets import Bucket, Shuffle
from daskholdout._engine.cache import ColumnCache
from daskholdout._engine.columns import UNIT_IDS, Column, Input
from daskholdout._engine.predictions import AnyScorer
from daskholdout._engine.program import BoundProgram
from daskholdout._engine.shards import Shard, Stretch
from daskholdout._engine.tasks import Reduction
from daskholdout._engine.threads import Threads
from daskholdout._progress import track

# Columns load together, to open each file once. Arrow's copy of them is held meanwhile.
_LOADED_BYTES = 64 << 20
_PARTS_BEFORE_MERGING = 16

# By a shard's split and first row, the columns that it cannot read for itself.
Carried = Mapping[tuple[str, int], Mapping[str, pa.ChunkedArray]]


class Resources(NamedTuple):
    threads: int
    cache_bytes: int


class Assignment:
    def __init__(self, parts: Sequence[Shard | Bucket], resources: Resources) -> None:
        self.parts, self.resources = parts, resources
        self.cache, self._rows = ColumnCache(resources.cache_bytes), dict[Shard | Bucket, int]()
        # A cancelled scan may still be running when the next begins.
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle without the cache, for when Dask moves this or spills it under pressure."""
        return Assignment, (self.parts, self.resources)

    @property
    def reads(self) -> list[Shard]:
        return list(dict.fromkeys(each.whole if isinstance(each, Bucket) else each for each in self.parts))

    def scan(
        self,
        reduction: Reduction,
        scorers: Mapping[str, Sequence[AnyScorer]],
        carried: Carried,
        check: Callable[[], None],
    ) -> dict[str, Any]:
        """The reduction's result on its part of each split that `scorers` names."""
        threads = Threads(self.resources.threads, check)
        parts = [each for each in self.parts if each.split in scorers]
        inputs = [source for source in reduction.program.columns if source.output is None]
        inputs += [source for scorer in scorers[parts[0].split] for source in scorer.outputs]
        if isinstance(parts[0], Bucket) and not inputs:
            inputs = [UNIT_IDS]  # only a bucket that was loaded knows its size
        results: dict[str, list[Any]] = {each.split: [] for each in parts}
        with self._lock, ExitStack() as files, track("Scanning", len(parts)) as advance:
            admitted = self.cache.admit({each: each.rows for each in parts}, inputs)
            missing = dict(zip(parts, admitted, strict=True))
            loader = _Loader(scorers, carried)
            loader.shuffle({each: missing[each] for each in parts}, inputs, threads, files)

            def run(part: Shard | Bucket) -> tuple[Any, Stretch | None]:
                if (absent := missing[part]) is None:
                    return loader.stream(reduction, part, inputs), None
                loaded = loader.load(part, absent) if absent else Stretch({}, self._rows.get(part, part.rows))
                columns = self.cache.held(part, inputs) | loaded.columns
                return reduction.run(BoundProgram(reduction.program, columns, loaded.rows)), loaded

            def take(part: Shard | Bucket, outcome: tuple[Any, Stretch | None]) -> None:
                result, loaded = outcome
                if loaded:
                    self._rows[part] = loaded.rows
                    self.cache.keep(part, loaded.columns)
                (found := results[part.split]).append(result)
                if len(found) >= _PARTS_BEFORE_MERGING:
                    found[:] = [reduction.merge(found)]
                advance(1)

            threads.run(run, parts, take)
        return {split: reduction.merge(found) for split, found in results.items()}


class _Loader:
    """Reads the columns that the cache lacks, for one scan."""

    def __init__(self, scorers: Mapping[str, Sequence[AnyScorer]], carried: Carried) -> None:
        self._scorers, self._carried = scorers, carried
        self._shuffles: dict[str, Shuffle] = {}

    def _readable(self, shard: Shard) -> Shard:
        return shard.carrying(self._carried.get((shard.split, shard.start), {}))

    def _scorers_for(self, split: str, inputs: Sequence[Input]) -> list[AnyScorer]:
        wanted = set(inputs)
        return [each for each in self._scorers[split] if not wanted.isdisjoint(each.outputs)]

    def shuffle(
        self,
        missing: Mapping[Shard | Bucket, Sequence[Input] | None],
        inputs: Sequence[Input],
        threads: Threads,
        files: ExitStack,
    ) -> None:
        for split in self._scorers:
            lacking = {
                each: absent or inputs
                for each, absent in missing.items()
                if isinstance(each, Bucket) and each.split == split and absent != []
            }
            if buckets := list(lacking):
                wanted = list({source for absent in lacking.values() for source in absent})
                shuffle = self._shuffles[split] = Shuffle(files.enter_context(TemporaryFile()))  # noqa: SIM115
                whole = self._readable(buckets[0].whole)
                shuffle.fill(whole, buckets, wanted, self._scorers_for(split, wanted), threads)

    def load(self, part: Shard | Bucket, inputs: Sequence[Input]) -> Stretch:
        scorers = self._scorers_for(part.split, inputs)
        if isinstance(part, Bucket):
            return self._shuffles[part.split].load(part, inputs, scorers)
        shard, columns = self._readable(part), dict[Input, Column]()
        stored, step = [each for each in inputs if each.output is None], _LOADED_BYTES // (8 * part.rows) or 1
        for start in range(0, len(stored), step):
            columns |= shard.load(stored[start : start + step], ()).columns
        for scorer in scorers:
            columns |= shard.load(scorer.outputs, [scorer]).columns
        return Stretch(columns, part.rows)

    def stream(self, reduction: Reduction, part: Shard | Bucket, inputs: Sequence[Input]) -> Any:
        """Scan what the cache has no room for. A bucket comes whole, to keep its units whole."""
        if isinstance(part, Bucket):
            return reduction.run(BoundProgram(reduction.program, *self.load(part, inputs)))
        found: list[Any] = []
        for stretch in self._readable(part).stream(inputs, self._scorers[part.split]):
            found = [reduction.merge([*found, reduction.run(BoundProgram(reduction.program, *stretch))])]
        return found[0]


def assign(splits: Sequence[Shard], unit: Key | None, workers: Sequence[Resources]) -> list[Assignment]:
    """Deal the splits out, in proportion to the workers' threads. A worker may get nothing."""
    seats = [
        at
        for thread in range(max(each.threads for each in workers))
        for at, each in enumerate(workers)
        if thread < each.threads
    ]
    parts: list[Shard | Bucket] = []
    for whole in splits:
        count = shards.count_for(whole, len(seats))
        parts += [Bucket(whole, unit, at, count) for at in range(count)] if unit else whole.cut(count)
    dealt: list[list[Shard | Bucket]] = [[] for _ in workers]
    for at, part in enumerate(parts):
        dealt[seats[at % len(seats)]].append(part)
    return list(map(Assignment, dealt, workers))
