"""A Dask graph, and the scheduler that runs it unless there is a cluster. Neither needs `distributed`."""

import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol
from uuid import uuid4

import dask.threaded
import numpy as np
import psutil
from dask.system import CPU_COUNT
from dask.task_spec import Task, TaskRef

from daskholdout import _interruption
from daskholdout._arrays import Ints
from daskholdout._engine import tasks
from daskholdout._engine.kernel import interpreter
from daskholdout._progress import Advance

KEY_PREFIX = "daskholdout_"
# The rest is for the scan that is running, and keeps workers below the level at which Dask spills.
_CACHE_SHARE = 0.35
_CONTAINER_LIMITS = ("memory.max", "memory.high", "memory/memory.limit_in_bytes")


class Resources(NamedTuple):
    threads: int
    cache_bytes: int

    @classmethod
    def of(cls, threads: int, memory: float) -> "Resources":
        return cls(threads, int(_CACHE_SHARE * memory))


class Graph:
    """Calls, whose arguments may be the results of earlier ones."""

    def __init__(self) -> None:
        # Dask would otherwise name a task by a hash of its arguments, which may hold the holdout's counts.
        self.token = uuid4().hex
        self._calls: dict[str, tuple[Any, ...]] = {}
        self.places: dict[str, list[str]] = {}

    def add(self, function: Callable[..., Any], *args: Any, worker: str | None = None) -> TaskRef:
        key = f"{KEY_PREFIX}{function.__name__.strip('_')}-{self.token}-{len(self._calls)}"
        self._calls[key] = (function, *args)
        if worker:
            self.places[key] = [worker]
        return TaskRef(key)

    def tasks(self, guard: Callable[..., Any], *first: Any) -> dict[str, Task]:
        return {key: Task(key, guard, *first, *call) for key, call in self._calls.items()}


class Stranded(Exception):
    """Tasks must be sent again: their worker has gone, and no other was there for Dask to move them to."""


class Scheduler(Protocol):
    tasks_to_a_thread: int
    # Whether one task may take over rows of another. If a task can be run again, they would count twice.
    tasks_help: bool

    def workers(self) -> Mapping[str, Resources]:
        """The workers, by address. There is at least one."""

    def hold(self, data: Any, worker: str | None = None) -> Any:
        """What stands for the data in any number of graphs."""

    def can_read(self, path: str | os.PathLike[str]) -> bool:
        """Whether every worker sees this file of the study's folder."""

    def run(self, graph: Graph, wanted: Sequence[TaskRef], advance: Advance = ...) -> list[Any]:
        """The results, of which any may be a `Failure`. If the wait is interrupted, the tasks stop."""


def succeeded(results: list[Any]) -> list[Any]:
    for result in results:
        if isinstance(result, tasks.Failure):
            raise result
    return results


def memory_limit() -> int:
    """This machine's memory, or its container's."""
    limits = [psutil.virtual_memory().total]
    for name in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path("/sys/fs/cgroup", name).read_text()))
    return int(min(limits))


class Threads:
    """Dask's threaded scheduler. Threads suffice, since the kernel and Arrow release the GIL."""

    # A task costs little here, and with several a quick thread makes up for a slow one.
    tasks_to_a_thread = 8
    tasks_help = True

    def __init__(self) -> None:
        self._workers = {"": Resources.of(CPU_COUNT, memory_limit())}
        # Dask's shared pool would be dead in a forked child. These threads end with this object.
        self._pool = ThreadPoolExecutor(CPU_COUNT, "daskholdout-scan")
        # Only Ctrl-C ends Dask's wait, so under a time limit it gets a thread of its own.
        self._waiter = ThreadPoolExecutor(1, "daskholdout-scheduler")

    def workers(self) -> Mapping[str, Resources]:
        return self._workers

    def hold(self, data: Any, worker: str | None = None) -> Any:
        return data

    def can_read(self, path: str | os.PathLike[str]) -> bool:
        return True

    def run(self, graph: Graph, wanted: Sequence[TaskRef], advance: Advance = lambda _: None) -> list[Any]:
        keys = [ref.key for ref in wanted]
        flag = np.zeros(1, np.int64)

        def count(key: str, *_: Any) -> None:
            advance(key in keys)

        _interruption.check()
        # The cache and the callbacks that Dask would use are the caller's, and must see no sums.
        options = {"pool": self._pool, "cache": {}, "callbacks": [(None, None, None, count, None)]}
        compute = partial(dask.threaded.get, graph.tasks(_on_a_thread, flag), keys, **options)
        try:
            return list(self._within_limit(compute) if _interruption.is_limited() else compute())
        except BaseException:
            flag[0] = 1
            raise

    def _within_limit(self, compute: Callable[[], Any]) -> Any:
        running = self._waiter.submit(compute)
        while not wait([running], tasks.POLL_SECONDS).done:
            _interruption.check()
        return running.result()


def _on_a_thread(flag: Ints, *call: Any) -> Any:
    interpreter.stop_flag.set(flag)
    # Once the work is stopped, this ends the whole graph.
    interpreter.raise_if_stopped()
    return tasks.guarded(*call)
