"""Starts or reaches a Dask cluster, and runs graphs on it. Only this module needs `distributed`."""

from __future__ import annotations

import asyncio
import logging
import math
import os
import time
import warnings
from collections.abc import Iterator, Sequence, Set
from concurrent.futures import wait
from contextlib import contextmanager
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from typing import Any
from uuid import uuid4

import dask
import numpy as np
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import TaskRef
from dask.utils import parse_timedelta
from distributed import Client, Future, LocalCluster, Security, get_worker
from distributed.client import ClosedClientError
from distributed.core import Status

from daskholdout import _forking, _interruption
from daskholdout._engine import tasks
from daskholdout._engine.graphs import KEY_PREFIX, Graph, Resources, Stranded, memory_limit
from daskholdout._engine.kernel import interpreter
from daskholdout._progress import Advance
from daskholdout.errors import EngineError

_LOOPBACK = "127.0.0.1"
_CONNECT_SECONDS = 15
_SECONDS_BETWEEN_ROLL_CALLS = 1
_SECONDS_BEFORE_RELEASE = 0.5


@contextmanager
def local(workers: int) -> Iterator[str]:
    """Start worker processes of one thread each, and give their scheduler's address for `connect`.

    Whoever reaches a scheduler can read the holdout, and on loopback every local user could. So each
    connection needs a key that is made now, and that only this process and its workers hold.
    """
    key = Security.temporary()
    identity = {"cert": key.tls_client_cert, "key": key.tls_client_key}
    settings = {
        "distributed.comm.require-encryption": True,
        "distributed.comm.tls.ca-file": key.tls_ca_file,
        "distributed.comm.tls.client": identity,
        # Dask's HTTP ports cannot be closed, so they serve nothing.
        "distributed.scheduler.http.routes": [],
        "distributed.worker.http.routes": [],
        # After a laptop's sleep, the scheduler would take its workers for dead.
        "distributed.scheduler.worker-ttl": None,
        # Nobody could see the profile, and taking it costs a worker time.
        "distributed.worker.profile.enabled": False,
    }
    with (
        dask.config.set(settings),
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            memory_limit=memory_limit() // workers,
            host=_LOOPBACK,
            security=key,
            dashboard_address=f"{_LOOPBACK}:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.ERROR,
        ) as cluster,
    ):
        yield cluster.scheduler_address


class _Client(Client):
    def start(self, **options: Any) -> None:
        """Connect. After a fault in Dask's settings, close the client, which would stall the exit."""
        try:
            super().start(**options)  # type: ignore[no-untyped-call]
        except Exception:
            self.close()  # type: ignore[no-untyped-call]
            raise


def connect(scheduler: str) -> Client:
    try:
        return _Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError, RuntimeError, TypeError) as error:
        raise EngineError(
            f"Cannot reach the scheduler {scheduler}: {error}. Check its address. "
            "One with TLS needs tls:// before it, and DASK_CONFIG naming the file of Dask's TLS settings."
        ) from None


class Cluster:
    """A client's cluster, as a `Scheduler`."""

    # A task costs milliseconds here.
    tasks_to_a_thread = 1
    tasks_help = False

    def __init__(self, client: Client) -> None:
        _forking.note_dask()
        self.client = client
        self._workers: dict[str, Resources] = {}
        self._is_readable: dict[str, bool] = {}
        # A roll call takes a tenth of a short graph's time, so one serves for a while if all goes well.
        self._called_at = self._known_until = -math.inf

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except (OSError, RuntimeError, KeyError, AttributeError, TypeError, ClosedClientError):
            raise EngineError(
                "The Dask cluster is closed or out of reach. Nothing was spent. Start it and ask again."
            ) from None

    def _addresses(self) -> set[str]:
        with self._reaching():
            return set(self.client.nthreads())

    def _is_scanning(self) -> bool:
        with self._reaching():
            running = self.client.processing().values()
        return any(str(key).startswith(KEY_PREFIX) for keys in running for key in keys)

    def workers(self) -> dict[str, Resources]:
        """The workers, by address. There is at least one, and all run this release."""
        if time.monotonic() < self._known_until:
            return self._workers
        while not (addresses := self._addresses()):
            # An adaptive cluster starts a worker only for a task.
            self._gather([self.client.submit(int, key=f"wake-{uuid4().hex}")])
        if addresses != self._workers.keys():
            with self._reaching():
                found = self.client.scheduler_info(n_workers=-1)["workers"]
            self._require_same_version(
                {at: each["id"] for at, each in found.items() if at not in self._workers}
            )
            self._is_readable.clear()
            self._workers = {
                at: Resources.of(each["nthreads"], each["memory_limit"] or memory_limit() / len(found))
                for at, each in sorted(found.items())
            }
        self._called_at = time.monotonic()
        return self._workers or self.workers()

    def _require_same_version(self, names: dict[str, Any]) -> None:
        """Refuse workers of another release, which could compute other sums, or none."""
        if not names:
            return
        with self._reaching():
            replies = self.client.run(version, "daskholdout", workers=list(names), on_error="return")
            found = {f"worker {names[at]} at {at}": theirs for at, theirs in replies.items()}
            # The scheduler unpickles the tasks. A new one comes with new workers.
            try:
                found["scheduler"] = self.client.run_on_scheduler(version, "daskholdout")
            except PackageNotFoundError as error:
                found["scheduler"] = error
        ours = _version()
        for who, theirs in found.items():
            if isinstance(theirs, str | PackageNotFoundError) and theirs != ours:
                has = f"daskholdout {theirs}" if isinstance(theirs, str) else "no daskholdout"
                raise EngineError(
                    f"The {who} has {has}, but this is {ours}. Install the same version everywhere."
                )

    def can_read(self, path: str | os.PathLike[str]) -> bool:
        """Whether every worker sees this file of the study's folder."""
        if (path := os.fspath(path)) not in self._is_readable:
            with self._reaching():
                replies = self.client.run(os.access, path, os.R_OK, on_error="return")
            self._is_readable[path] = all(each is True for each in replies.values())
        return self._is_readable[path]

    def hold(self, data: Any, worker: str | None = None) -> Future[Any]:
        """As a task's result the data is sent once, and unlike scattered data it outlives a worker."""
        place = {"workers": [worker], "allow_other_workers": True} if worker else {}
        with self._reaching(), _large_graphs():
            return self.client.submit(_same, data, key=f"{KEY_PREFIX}hold-{uuid4().hex}", **place)

    def run(self, graph: Graph, wanted: Sequence[TaskRef], advance: Advance = lambda _: None) -> list[Any]:
        _interruption.check()
        self._known_until = -math.inf
        annotations = {"workers": graph.places.get, "allow_other_workers": True}
        layer = MaterializedLayer(graph.tasks(_on_a_worker, _version()), annotations=annotations)
        layers = HighLevelGraph({graph.token: layer}, {graph.token: set()})
        with self._reaching(), _large_graphs():
            futures = self.client.get(layers, [ref.key for ref in wanted], sync=False)
        try:
            results = self._gather(futures, advance, self._workers.keys() if graph.places else frozenset())
        except (EngineError, Stranded, _interruption.TimedOut):
            raise
        except Exception as error:
            results = [tasks.Failure.of(error)]
        if any(isinstance(result, tasks.Failure) for result in results):
            # The cause may be a worker of another release that joined meanwhile.
            self.workers()
        else:
            self._known_until = self._called_at + _SECONDS_BETWEEN_ROLL_CALLS
        return results

    def _gather(
        self,
        futures: Sequence[Future[Any]],
        advance: Advance = lambda steps: None,
        meant_for: Set[str] = frozenset(),
    ) -> list[Any]:
        """Wait for the results, but not for ever for a worker.

        If this gives up or is stopped, so are the tasks. Raises `Stranded` if tasks that were meant for
        certain workers must be sent again.
        """
        patience = parse_timedelta(dask.config.get("daskholdout.worker-wait", "60s"))
        results = self.client.gather(list(futures), asynchronous=True)
        loop = self.client.loop.asyncio_loop  # type: ignore[union-attr]
        gathering = asyncio.run_coroutine_threadsafe(results, loop)
        done, polls_alone, last_call = 0, 0, time.monotonic()
        try:
            while not wait([gathering], tasks.POLL_SECONDS).done:
                _interruption.check()
                advance(-done + (done := sum(each.done() for each in futures)))
                if time.monotonic() - last_call >= _SECONDS_BETWEEN_ROLL_CALLS:
                    # Counted and not timed, so that a pause of this process is not held against the cluster.
                    addresses = self._addresses()
                    polls_alone, last_call = 0 if addresses else polls_alone + 1, time.monotonic()
                    if (
                        addresses
                        and meant_for - addresses
                        and not self._is_scanning()
                        and not gathering.done()
                    ):
                        raise Stranded
                    if polls_alone * _SECONDS_BETWEEN_ROLL_CALLS >= patience:
                        raise EngineError(
                            f"The Dask cluster had no workers for {patience:g} s. Nothing was spent. Start "
                            "one and ask again. To wait longer, set DASK_DASKHOLDOUT__WORKER_WAIT=5m."
                        )
            advance(len(futures) - done)
            gathered = list(gathering.result())
        except BaseException:
            # A notebook keeps an interrupted call's frames, and with them its futures.
            _release(futures)
            raise
        # A client sends at most every 10 ms, so a release now would hold up the batch's next graph.
        loop.call_soon_threadsafe(loop.call_later, _SECONDS_BEFORE_RELEASE, _release, futures)
        return gathered


def _release(futures: Sequence[Future[Any]]) -> None:
    for future in futures:
        future.release()


@contextmanager
def _large_graphs() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        yield


@cache
def _version() -> str:
    return version("daskholdout")


def _same(data: Any) -> Any:
    return data


def _on_a_worker(release: str, *call: Any) -> Any:
    """Make the call, and stop it once nobody waits for it. Dask only marks such a task."""
    if release != _version():
        return tasks.Failure("A worker of another release joined.")
    worker = get_worker()
    state = worker.state.tasks[worker.get_current_task()]
    flag = np.zeros(1, np.int64)

    def is_cancelled() -> bool:
        return state.state == "cancelled" or worker.status in (Status.closing, Status.closed)

    token = interpreter.stop_flag.set(flag)
    try:
        with tasks.watching(is_cancelled, lambda: flag.fill(1)):
            return tasks.guarded(*call)
    finally:
        interpreter.stop_flag.reset(token)
