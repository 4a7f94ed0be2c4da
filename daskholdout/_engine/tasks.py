"""What all tasks on the workers have in common.

A task never raises: Dask would log the exception, and a reader's message can quote a holdout value.
It returns a `Failure` instead, which holds the exception's type and place but not its text.
"""

import functools
import os
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from distributed import get_worker
from distributed.core import Status

from daskholdout._engine.program import BoundProgram, Program
from daskholdout.errors import DataError


class Reduction(Protocol):
    """A program and a way to reduce it: run on each shard, merge the parts, finish the whole."""

    program: Program

    def run(self, bound: BoundProgram) -> Any: ...

    def merge(self, parts: Sequence[Any]) -> Any: ...

    def finish(self, whole: Any) -> list[Any]: ...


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


def silent(task: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(task)
    def guarded(*args: Any) -> Any:
        for arg in args:
            if isinstance(arg, Failure):
                return arg
        try:
            return task(*args)
        except Exception as error:
            return Failure.of(error)

    return guarded


def hold(data: Any) -> Any:
    """Return the data. As a task's result it is sent once, and unlike scattered data it outlives a worker."""
    return data


def cancellation() -> Callable[[], bool]:
    """A function that tells whether nobody waits for this task. Dask only marks it, and cannot stop it."""
    worker = get_worker()
    state = worker.state.tasks[worker.get_current_task()]
    return lambda: state.state == "cancelled" or worker.status in (Status.closing, Status.closed)


def merge_by_split(reduction: Reduction, parts: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    splits = {split for part in parts for split in part}
    return {split: reduction.merge([part[split] for part in parts if split in part]) for split in splits}
