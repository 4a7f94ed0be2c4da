"""What all tasks have in common, on any scheduler.

A task never raises: Dask would log the exception, and a reader's message can quote a holdout value.
It returns a `Failure` instead, which holds the exception's type and place but not its text.
"""

import os
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

from daskholdout._engine.program import BoundProgram, Program
from daskholdout.errors import DataError

POLL_SECONDS = 0.05


class Reduction(Protocol):
    """A program and a way to reduce it: run on each shard, merge the parts, finish the whole."""

    program: Program

    def run(self, bound: BoundProgram) -> Any: ...

    def merge(self, parts: Sequence[Any]) -> Any: ...

    def finish(self, whole: Any) -> Sequence[Any] | Mapping[Any, Any]:
        """The results, in the order of the requests or under them."""


class Failure(Exception):
    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        if isinstance(error, Failure):
            return error
        code = getattr(error, "errno", None)
        cause = type(error).__qualname__ + (f": {os.strerror(code)}" if isinstance(code, int) else "")
        if name := getattr(error, "sqlite_errorname", None):
            cause += f": {name}"
        if isinstance(error, DataError):  # ours, which quote no value
            cause += f": {error}"
        return cls("".join([*traceback.format_tb(error.__traceback__), cause]))


def guarded(function: Callable[..., Any], *args: Any) -> Any:
    """The call's result, or its failure, or that of a task before it."""
    for arg in args:
        if isinstance(arg, Failure):
            return arg
    try:
        return function(*args)
    except Exception as error:
        return Failure.of(error)


@contextmanager
def watching(is_due: Callable[[], object], stop: Callable[[], object]) -> Iterator[None]:
    """While the body runs, another thread calls `stop` as soon as that is due."""
    is_done = threading.Event()

    def watch() -> None:
        while not is_done.wait(POLL_SECONDS):
            if is_due():
                stop()
                return

    watcher = threading.Thread(target=watch, name="daskholdout-watch", daemon=True)
    watcher.start()
    try:
        yield
    finally:
        is_done.set()
        watcher.join()
