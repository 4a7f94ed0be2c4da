"""A private release, with the net scored on Dask."""

from collections.abc import Callable, Sequence
from typing import Any
from uuid import uuid4

from dask.task_spec import Task

from daskholdout._arrays import Ints
from daskholdout._engine.cluster import Cluster
from daskholdout._engine.tasks import Failure
from daskholdout._mechanisms.private import ReleasePlan, Synthetic
from daskholdout.errors import EngineError


def release(cluster: Cluster, plan: ReleasePlan, histogram: Ints) -> Synthetic:
    """Spend the plan's epsilon on the histogram. Raises `Failure` if a task fails."""

    def on_cluster(calls: Sequence[Callable[[], Any]]) -> list[Any]:
        # Dask would otherwise name a task by a hash of its arguments, which hold the true answers.
        keys = [f"score-{uuid4().hex}" for _ in calls]
        graph = {key: Task(key, _Quiet(call)) for key, call in zip(keys, calls, strict=True)}
        try:
            results = cluster.gather(cluster.client.get(graph, keys, sync=False))
        except EngineError:
            raise
        except Exception as error:
            results = [Failure.of(error)]
        for result in results:
            if isinstance(result, Failure):
                raise result
        return results

    return plan.run(histogram, on_cluster)


class _Quiet:
    """A call that never raises, and whose arguments no log can print."""

    def __init__(self, call: Callable[[], Any]) -> None:
        self._call = call

    def __call__(self) -> Any:
        try:
            return self._call()
        except Exception as error:
            return Failure.of(error)
