"""Runs jobs over the shards of the splits."""

import atexit
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any
from uuid import uuid4

from dask.task_spec import Task, TaskRef
from distributed import Client, Future, Worker, as_completed

from daskholdout._data.manifest import Manifest
from daskholdout._data.units import Key
from daskholdout._engine import clipping, cluster, rankings, tasks
from daskholdout._engine.cache import ColumnCache, Models
from daskholdout._engine.columns import UNIT_IDS
from daskholdout._engine.domains.cells import CellCounts
from daskholdout._engine.shards import Shard, cut
from daskholdout._engine.summation import Summation
from daskholdout._engine.surveys import Distributions, Extents, GroupKeys
from daskholdout._engine.tasks import Job
from daskholdout._progress import display, track
from daskholdout._query.measures import Mean
from daskholdout._query.requests import Cells, Distribution, Extent, Groups
from daskholdout._query.typecheck import Types

_FAN_IN = 16
# For each kind of request, its job and the share of one plan that it takes up.
_JOBS: dict[type, tuple[Callable[[Any, Types, bool], Job], float]] = {
    Mean: (Summation, 1 / 20_000),
    clipping.Beyond: (Summation, 1 / 20_000),
    rankings.Tally: (Summation, 1 / 500),
    rankings.Placements: (Summation, 1 / 500),
    Extent: (Extents, 1 / 500),
    Groups: (GroupKeys, 1 / 50),
    Distribution: (Distributions, 1 / 20),
    Cells: (CellCounts, 1),
}


class Engine:
    def __init__(self, manifest: Manifest, unit: Key | None, client: Client | None) -> None:
        self._manifest, self._unit = manifest, unit
        self._resources = ExitStack()
        self.client = client or self._resources.enter_context(cluster.embedded())
        # Registered after Dask's own exit handlers, so that it runs before they log the cluster's end.
        atexit.register(self._resources.close)
        self._workers = cluster.Workers(self.client, is_embedded=client is None)
        self._threads, cache_bytes = self._workers.size()
        self._cache = ColumnCache(self.client, cache_bytes)
        self.reset([])

    def close(self) -> None:
        self._cache.clear()
        atexit.unregister(self._resources.close)
        self._resources.close()

    def reset(self, attachments: Sequence[Manifest]) -> None:
        """Drop all cached columns, and read these attachments from now on."""
        self._cache.clear()
        self._shards = {
            name: cut(name, self._manifest, attachments, self._unit, self._threads)
            for name in self._manifest.splits
        }

    def compute(
        self, requests: Iterable[Any], splits: Sequence[str], types: Types
    ) -> dict[Any, tuple[Any, ...]]:
        """Each request's result on each of the splits. Raises `Failure` if a scan fails."""
        scan = partial(self._compute, types=types)
        return clipping.compute(requests, splits, partial(rankings.compute, scan=scan))

    def drop_predictions(self) -> None:
        self._cache.drop_predictions()

    def _compute(
        self, requests: Iterable[Any], splits: Sequence[str], types: Types
    ) -> dict[Any, tuple[Any, ...]]:
        batches: dict[Any, list[list[Any]]] = {}
        filled: dict[Any, float] = {}
        for request in requests:
            make, share = _JOBS[type(request)]
            if filled.get(make, 1) >= 1:
                batches.setdefault(make, []).append([])
                filled[make] = 0
            batches[make][-1].append(request)
            filled[make] += share
        jobs = [(batch, make(batch, types, bool(self._unit))) for make in batches for batch in batches[make]]
        results: dict[Any, tuple[Any, ...]] = {}
        for batch, job in jobs:
            on_each_split = map(job.finish, self._run(job, splits, types))
            results.update(zip(batch, zip(*on_each_split, strict=True), strict=True))
        return results

    def _run(self, job: Job, splits: Sequence[str], types: Types) -> list[Any]:
        self._workers.require_same_version()
        used = {
            source.name: types.models[source.name] for source in job.plan.columns if source.output is not None
        }
        models = Models(self.client, used, types)
        try:
            parts = self._gather(job, splits, models)
        except Exception as error:
            parts = [[tasks.Failure.of(error)]]
        # A worker may have joined during the scan.
        self._workers.require_same_version()
        for part in (part for split in parts for part in split):
            if isinstance(part, tasks.Failure):
                self._cache.clear()
                raise part
        return [job.merge(split) for split in parts]

    def _gather(self, job: Job, splits: Sequence[str], models: Models) -> list[list[Any]]:
        shards = [shard for name in splits for shard in self._shards[name]]
        # Even a plan of constants needs to know how many rows there are.
        inputs = list(job.plan.columns) or [UNIT_IDS]
        futures = dict(zip(shards, self._cache.futures(shards, inputs, models), strict=True))
        if parts := self._scan_in_process(job, futures):
            return [[parts[shard] for shard in self._shards[name]] for name in splits]
        graph, scans = _Graph(job), {}
        for shard, cached in futures.items():
            if cached is None:
                scans[shard] = graph.add(tasks.stream, shard, *map(models.scorer, models.used))
            else:
                scans[shard] = graph.add(tasks.scan, *cached)
        roots = [graph.reduce([scans[shard] for shard in self._shards[name]]) for name in splits]
        results = self.client.get(graph.tasks, [[root.key for root in split] for split in roots], sync=False)
        if display.get():
            pending = [future for split in results for future in split]
            with track("Scanning", len(pending)) as advance:
                for _ in as_completed(pending, loop=self.client.loop):
                    advance(1)
        return list(self.client.gather(results))

    def _scan_in_process(
        self, job: Job, futures: Mapping[Shard, list[Future[Any]] | None]
    ) -> dict[Shard, Any]:
        """If a worker in this process holds every column, skip the scheduler, whose delay rivals the scan."""
        workers = list(getattr(self.client.cluster, "workers", {}).values())
        if len(workers) != 1 or not isinstance(worker := workers[0], Worker):
            return {}
        held = [
            [worker.data.get(each.key) for each in cached] if cached else [None]
            for cached in futures.values()
        ]
        if any(None in loaded for loaded in held):
            return {}
        return dict(
            zip(futures, worker.executor.map(lambda loaded: tasks.scan(job, *loaded), held), strict=True)
        )


class _Graph:
    """One scan for each shard, then a tree of merges that ends in a few parts."""

    def __init__(self, job: Job) -> None:
        self.tasks: dict[str, Task] = {}
        self._job, self._token = job, uuid4().hex

    def add(self, function: Callable[..., Any], *args: Any) -> TaskRef:
        key = f"{function.__name__}-{self._token}-{len(self.tasks)}"
        self.tasks[key] = Task(key, function, self._job, *args)
        return TaskRef(key)

    def reduce(self, parts: list[TaskRef]) -> list[TaskRef]:
        while len(parts) > _FAN_IN:
            parts = [self.add(tasks.merge, *parts[at : at + _FAN_IN]) for at in range(0, len(parts), _FAN_IN)]
        return parts
