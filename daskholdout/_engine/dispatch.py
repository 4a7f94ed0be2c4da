"""Makes a scan into a Dask graph: a few tasks for each worker's threads, and a tree of merges."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from dask.task_spec import TaskRef

from daskholdout._engine import shards
from daskholdout._engine.assignments import Assignment, Carried, Scanned, Sources, merge
from daskholdout._engine.buckets import Bucket, Runs, Shuffle, Units
from daskholdout._engine.columns import Input
from daskholdout._engine.graphs import Graph, Resources, Scheduler, Stranded, succeeded
from daskholdout._engine.program import Running
from daskholdout._engine.scorers import AnyScorer, KeptScorer, Scorer
from daskholdout._engine.shards import Shard, stored_for
from daskholdout._engine.tasks import Reduction
from daskholdout._progress import track
from daskholdout._query.dtypes import DType

_FAN_IN = 16
# Past this, tasks queue on each worker. An idle one can then take some, and an adaptive cluster grows.
_ROWS_OF_A_LONG_SCAN = 100_000_000
_SEATS_TO_A_THREAD = 2
_SPARE_HELD = 16

Scorers = Mapping[str, Sequence[AnyScorer]]
# For each split its scorers, with a native one's place among a task's last arguments in its stead.
_Listed = Mapping[str, Sequence[KeptScorer | int]]


class _Seat(NamedTuple):
    """An assignment on a worker."""

    address: str
    assignment: Assignment
    held: Any  # the assignment, as a graph names it
    reads: list[Shard]  # its share of the files


class Dispatcher:
    def __init__(self, scheduler: Scheduler, splits: Mapping[str, Shard], units: Units | None) -> None:
        self._scheduler, self._splits, self._units = scheduler, splits, units
        self._workers: Mapping[str, Resources] = {}
        self._seats: list[_Seat] = []
        self._counts: dict[str, int] = {}
        # Models and carried columns stay on the workers for later scans. The latest used are last.
        self._held: OrderedDict[Hashable, Any] = OrderedDict()
        self._used: set[Hashable] = set()

    def scan(self, reduction: Reduction, scorers: Scorers) -> dict[str, Any]:
        """The reduction's result on each split that `scorers` names."""
        while True:
            if (workers := self._scheduler.workers()) != self._workers:
                self._place(workers)
            with suppress(Stranded):
                return self._scan(reduction, scorers)

    def _place(self, workers: Mapping[str, Resources]) -> None:
        """Deal the splits out afresh, in proportion to the workers' threads."""
        seats = list(workers.items())
        threads = sum(resources.threads for resources in workers.values())
        if max(whole.rows for whole in self._splits.values()) > threads * _ROWS_OF_A_LONG_SCAN:
            seats = [
                (address, Resources(1, resources.cache_bytes // (_SEATS_TO_A_THREAD * resources.threads)))
                for address, resources in seats
                for _ in range(_SEATS_TO_A_THREAD * resources.threads)
            ]
        turns = [
            at
            for thread in range(max(resources.threads for _, resources in seats))
            for at, (_, resources) in enumerate(seats)
            if thread < resources.threads
        ]
        parts: list[list[Shard | Bucket]] = [[] for _ in seats]
        reads: list[list[Shard]] = [[] for _ in seats]
        dealt = 0
        for split, whole in self._splits.items():
            count = self._counts[split] = shards.count_for(whole, len(turns))
            cut = whole.cut(count)
            own: Sequence[Shard | Bucket] = cut
            if self._units and split in self._units.splits:
                own = [Bucket(split, remainder, -(-whole.rows // count)) for remainder in range(count)]
            for at, shard in enumerate(cut, dealt):
                reads[turns[at % len(turns)]].append(shard)
            for at, part in enumerate(own, dealt):
                parts[turns[at % len(turns)]].append(part)
            dealt += len(own)
        self._held.clear()
        self._seats = []
        for (address, resources), own, read in zip(seats, parts, reads, strict=True):
            if own:
                assignment = Assignment(own, self._units, resources)
                self._seats.append(
                    _Seat(address, assignment, self._scheduler.hold(assignment, address), read)
                )
        self._workers = workers

    def _scan(self, reduction: Reduction, scorers: Scorers) -> dict[str, Any]:
        listed, supplies = self._supplies(reduction, scorers)
        scanned = Scanned()
        # The first graph scans all that it can. Buckets that lack columns then get a graph with a shuffle.
        lacking: Mapping[Any, list[Input]] = {}
        shuffled: dict[str, list[Input]] = {}
        while True:
            graph, scans = Graph(), []
            running = {split: Running() for split in scorers if self._scheduler.tasks_help}
            runs = self._add_shuffles(graph, lacking, shuffled, listed, supplies)
            for seat, supplied, own_runs in zip(self._seats, supplies, runs, strict=True):
                places = [
                    at
                    for at, part in enumerate(seat.assignment.parts)
                    if (part in lacking if lacking else part.split in scorers)
                ]
                count = min(
                    len(places), seat.assignment.resources.threads * self._scheduler.tasks_to_a_thread
                )
                for first in range(count):
                    given = (
                        seat.held,
                        reduction,
                        places[first::count],
                        running,
                        listed,
                        shuffled,
                        *supplied,
                        *own_runs,
                    )
                    scans.append(graph.add(_scan, *given, worker=seat.address))
            while len(scans) > _FAN_IN:
                scans = [
                    graph.add(merge, reduction, *scans[at : at + _FAN_IN])
                    for at in range(0, len(scans), _FAN_IN)
                ]
            with track("Scanning", len(scans)) as advance:
                results = succeeded(self._scheduler.run(graph, scans, advance))
            scanned = merge(reduction, Scanned(scanned.by_split), *results)
            if not (lacking := scanned.lacking):
                return {split: whole for split, [whole] in scanned.by_split.items()}
            for bucket, inputs in lacking.items():
                shuffled[bucket.split] = list(dict.fromkeys([*shuffled.get(bucket.split, ()), *inputs]))

    def _add_shuffles(
        self,
        graph: Graph,
        lacking: Mapping[Bucket, list[Input]],
        shuffled: Mapping[str, list[Input]],
        listed: _Listed,
        supplies: Sequence[Sequence[Any]],
    ) -> list[list[TaskRef]]:
        """For each seat, the runs of its lacking buckets."""
        runs: list[list[TaskRef]] = [[] for _ in self._seats]
        for split in {bucket.split for bucket in lacking}:
            assert self._units
            remainders = {bucket: bucket.remainder for bucket in lacking if bucket.split == split}
            wanted = [
                [remainders[part] for part in seat.assignment.parts if part in remainders]
                for seat in self._seats
            ]
            shuffle = Shuffle(
                graph.token, self._units.key, self._counts[split], [*remainders.values()], shuffled[split]
            )
            for reader, supplied in zip(self._seats, supplies, strict=True):
                for shard in (shard for shard in reader.reads if shard.split == split):
                    read = graph.add(_sort, shuffle, shard, listed, *supplied, worker=reader.address)
                    for seat, own_runs, own in zip(self._seats, runs, wanted, strict=True):
                        if own and seat.address == reader.address:
                            own_runs.append(read)
                        elif own:
                            own_runs.append(graph.add(Runs.pick, read, own, worker=reader.address))
        return runs

    def _supplies(self, reduction: Reduction, scorers: Scorers) -> tuple[_Listed, list[list[Any]]]:
        """For each seat, what its tasks need that is too large to send with each: models, then columns."""
        self._used.clear()
        natives = list(
            {scorer: None for own in scorers.values() for scorer in own if isinstance(scorer, Scorer)}
        )
        listed = {
            split: [natives.index(scorer) if isinstance(scorer, Scorer) else scorer for scorer in own]
            for split, own in scorers.items()
        }
        models = [self._once((each.name, each.model.digest), partial(_same, each)) for each in natives]
        unreadable = self._unreadable(reduction, scorers)
        supplies = [
            models
            + [
                self._once(
                    (at, split, *wanted), partial(_carry, seat.reads, split, wanted, own), seat.address
                )
                for split, wanted, own in unreadable
            ]
            for at, seat in enumerate(self._seats)
        ]
        for stale in [key for key in self._held if key not in self._used][:-_SPARE_HELD]:
            del self._held[stale]
        return listed, supplies

    def _once(self, key: Hashable, make: Callable[[], object], address: str | None = None) -> Any:
        if key not in self._held:
            self._held[key] = self._scheduler.hold(make(), address)
        self._held.move_to_end(key)
        self._used.add(key)
        return self._held[key]

    def _unreadable(
        self, reduction: Reduction, scorers: Scorers
    ) -> list[tuple[str, dict[str, DType], list[AnyScorer]]]:
        """The columns in the study's folder that the scan needs and that some worker cannot read there."""
        unreadable: list[tuple[str, dict[str, DType], list[AnyScorer]]] = []
        for split, own in scorers.items():
            wanted = stored_for(list(reduction.program.columns), own)
            for columns, pieces in self._splits[split].attached:
                if (names := columns & wanted.keys()) and not self._scheduler.can_read(pieces[0].path):
                    unreadable += [(split, {name: wanted[name]}, []) for name in names]
            for scorer in own:
                if isinstance(scorer, KeptScorer) and not self._scheduler.can_read(scorer.path):
                    unreadable.append((split, stored_for([], [scorer]), [scorer]))
        return unreadable


def _same(scorer: Scorer) -> Scorer:
    return scorer


def _carry(
    reads: Sequence[Shard], split: str, wanted: Mapping[str, DType], scorers: Sequence[AnyScorer]
) -> Carried:
    own = (shard for shard in reads if shard.split == split)
    return Carried({(split, shard.start): shard.read_whole(wanted, scorers) for shard in own})


def _sources(listed: _Listed, shuffled: Mapping[str, list[Input]], supplied: Sequence[Any]) -> Sources:
    return Sources(
        {
            split: [supplied[each] if isinstance(each, int) else each for each in own]
            for split, own in listed.items()
        },
        [each for each in supplied if isinstance(each, Carried)],
        [each for each in supplied if isinstance(each, Runs)],
        shuffled,
    )


def _sort(shuffle: Shuffle, shard: Shard, listed: _Listed, *supplied: Any) -> Runs:
    sources = _sources(listed, {}, supplied)
    return shuffle.sort(sources.readable(shard), sources.scorers[shard.split])


def _scan(
    assignment: Assignment,
    reduction: Reduction,
    places: list[int],
    running: Mapping[str, Running],
    listed: _Listed,
    shuffled: Mapping[str, list[Input]],
    *supplied: Any,
) -> Scanned:
    return assignment.scan(reduction, places, _sources(listed, shuffled, supplied), running)
