"""What runs on the workers.

A task never raises: Dask would log the exception, and a reader's message can quote a holdout cell.
It returns a `Failure` instead, which holds the exception's type and place but not its text.
"""

import functools
import os
import traceback
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from dask.sizeof import sizeof

from daskholdout._engine.columns import Input
from daskholdout._engine.plan import BoundPlan, Plan
from daskholdout._engine.predictions import AnyScorer
from daskholdout._engine.shards import Shard, Stretch
from daskholdout.errors import DataError


class Job(Protocol):
    """A plan and a way to reduce it: run on each shard, merge the parts, finish the whole."""

    plan: Plan

    def run(self, bound: BoundPlan) -> Any: ...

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
        if isinstance(error, DataError):  # ours, which quote no cell
            cause += f": {error}"
        return cls("".join([*traceback.format_tb(error.__traceback__), cause]))


class Loaded:
    """Some columns of one shard, kept on a worker."""

    def __init__(self, stretch: Stretch) -> None:
        self.columns, self.rows = stretch


# Without this Dask would take the arrays for a few bytes, and never spill them.
sizeof.register(Loaded, lambda loaded: sum(column.nbytes for column in loaded.columns.values()))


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


def hold(model: Any) -> Any:
    """As a task's result a model is sent once, and unlike scattered data it outlives a worker."""
    return model


@silent
def load(shard: Shard, inputs: Sequence[Input], *scorers: AnyScorer) -> Loaded:
    return Loaded(shard.load(inputs, scorers))


@silent
def scan(job: Job, *cached: Loaded) -> Any:
    columns = {source: column for loaded in cached for source, column in loaded.columns.items()}
    return job.run(BoundPlan(job.plan, columns, cached[0].rows))


@silent
def stream(job: Job, shard: Shard, *scorers: AnyScorer) -> Any:
    """Scan a shard that the cache has no room for."""
    whole = None
    for columns, rows in shard.stream(list(job.plan.columns), scorers):
        part = job.run(BoundPlan(job.plan, columns, rows))
        whole = part if whole is None else job.merge([whole, part])
    return whole


@silent
def merge(job: Job, *parts: Any) -> Any:
    return job.merge(parts)
