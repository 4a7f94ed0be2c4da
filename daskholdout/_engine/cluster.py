"""The embedded cluster, and how work is sent to any cluster and waited for."""

from __future__ import annotations

import asyncio
import logging
import os
import time
from collections.abc import Iterator, Sequence, Set
from concurrent.futures import wait
from contextlib import closing, contextmanager
from importlib.metadata import PackageNotFoundError, version
from typing import Any
from uuid import uuid4

import dask
from dask.system import CPU_COUNT
from dask.utils import parse_timedelta
from distributed import Client, Future, Scheduler, SpecCluster, Worker
from distributed.comm import inproc
from distributed.system import MEMORY_LIMIT

from daskholdout import _forking, _interruption
from daskholdout._engine.assignments import Resources
from daskholdout._engine.threads import POLL_SECONDS
from daskholdout._progress import Advance
from daskholdout.errors import EngineError

# The rest is for the scan that is running, and keeps workers below the level at which Dask spills.
_CACHE_SHARE = 0.35
_LOOPBACK = "127.0.0.1"
_CONNECT_SECONDS = 15
_SECONDS_BETWEEN_ROLL_CALLS = 1
# Whoever reaches the scheduler can read the holdout, and on loopback every local user could.
_SEALED = {"protocol": "inproc://", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
_EMBEDDED: dict[str, Any] = {
    # Dask's HTTP ports cannot be closed, so they serve nothing.
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    # After a laptop's sleep, the scheduler would take its only worker for dead.
    "distributed.scheduler.worker-ttl": None,
}


def in_process() -> Resources:
    return Resources(CPU_COUNT, int(_CACHE_SHARE * MEMORY_LIMIT))


@contextmanager
def embedded() -> Iterator[Client]:
    """A cluster of threads in this process.

    Threads suffice, since the kernel and Arrow release the GIL, and they need no `__main__` guard.
    """
    _forking.note_dask()
    # The worker shares the caller's process: a limit would pause it for memory it does not hold.
    worker = {"cls": Worker, "options": {**_SEALED, "nthreads": CPU_COUNT, "memory_limit": 0}}
    with _addressed_on_loopback():
        with dask.config.set(_EMBEDDED):
            cluster = SpecCluster(
                {0: worker}, {"cls": Scheduler, "options": _SEALED}, silence_logs=logging.ERROR
            )
        # Entering a client would make it the default for the caller's own Dask work.
        with cluster, closing(Client(cluster, set_as_default=False)) as client:
            yield client


@contextmanager
def _addressed_on_loopback() -> Iterator[None]:
    """Make Dask name in-process addresses after loopback, and then restore it.

    It would look up its route to the internet, and has no setting for that.
    """
    manager = inproc.global_manager
    manager._ip = manager._ip or _LOOPBACK
    try:
        yield
    finally:
        # Another cluster in this process may have taken addresses under the same name.
        if manager._ip is _LOOPBACK and not manager.listeners:
            manager._ip = None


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


class Stranded(Exception):
    """Tasks must be sent again: their worker has gone, and no other was there for Dask to move them to."""


class Cluster:
    def __init__(self, client: Client) -> None:
        _forking.note_dask()
        self.client = client
        self._workers: dict[str, Resources] = {}
        self._is_readable: dict[str, bool] = {}

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except (OSError, RuntimeError, KeyError, AttributeError, TypeError):
            raise EngineError(
                "The Dask cluster is closed or out of reach. Nothing was spent. Start it and ask again."
            ) from None

    def _addresses(self) -> set[str]:
        with self._reaching():
            return set(self.client.nthreads())

    def _is_scanning(self) -> bool:
        with self._reaching():
            running = self.client.processing().values()
        return any(str(key).startswith(("hold-", "scan-", "merge-")) for keys in running for key in keys)

    def workers(self) -> dict[str, Resources]:
        """The workers, by address. There is at least one, and all run this release."""
        while not (addresses := self._addresses()):
            # An adaptive cluster starts a worker only for a task.
            self.gather([self.client.submit(int, key=f"wake-{uuid4().hex}")])
        if addresses != self._workers.keys():
            with self._reaching():
                found = self.client.scheduler_info(n_workers=-1)["workers"]
            self._require_same_version(
                {at: each["id"] for at, each in found.items() if at not in self._workers}
            )
            self._is_readable.clear()
            self._workers = {
                at: Resources(
                    each["nthreads"], int(_CACHE_SHARE * (each["memory_limit"] or MEMORY_LIMIT / len(found)))
                )
                for at, each in sorted(found.items())
            }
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
        ours = version("daskholdout")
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

    def gather(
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
        gathering = asyncio.run_coroutine_threadsafe(results, self.client.loop.asyncio_loop)  # type: ignore[union-attr]
        done, polls_alone, last_call = 0, 0, time.monotonic()
        try:
            while not wait([gathering], POLL_SECONDS).done:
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
            return list(gathering.result())
        finally:
            # A notebook keeps an interrupted call's frames, and with them its futures.
            for future in futures:
                future.release()
