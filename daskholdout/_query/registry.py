"""Every kind of query, by its name. JSON, SQL, job files, decisions and plots all read these records."""

from collections.abc import Callable, Mapping
from functools import cache
from importlib import import_module
from typing import Any, Literal, NamedTuple, TypeVar

Builder = TypeVar("Builder", bound=Callable[..., Any])
Direction = Literal["higher", "lower"]


class Metric(NamedTuple):
    builder: Callable[..., Any]
    recipe: Callable[..., Any]
    better: Direction | None
    is_share: bool
    is_table: bool
    axes: tuple[str, str] | None


_BUILDERS: dict[str, Callable[..., Any]] = {}
_METRICS: dict[str, Metric] = {}


def metric(
    recipe: Callable[..., Any],
    *,
    better: Direction | None,
    is_share: bool = False,
    is_table: bool = False,
    axes: tuple[str, str] | None = None,
) -> Callable[[Builder], Builder]:
    """Record a metric, under the name of the public function that builds its query.

    Args:
        recipe: gives its statistic, from the rows and the query's other arguments.
        better: the way in which it is better, or None if only the user can know.
        is_share: it lies between 0 and 1, so a gate's limit must too.
        is_table: its answer has several parts, which no decision takes.
        axes: for a curve, what its keys and its values are. Unless it is a table, decisions take each point.
    """

    def record(builder: Builder) -> Builder:
        _METRICS[builder.__name__] = Metric(builder, recipe, better, is_share, is_table, axes)
        return named_in_json(builder)

    return record


def named_in_json(builder: Builder) -> Builder:
    """So that a query from JSON passes the same checks as one from Python."""
    _BUILDERS[builder.__name__] = builder
    return builder


@cache
def metrics() -> Mapping[str, Metric]:
    # The records lie in a layer above this one, and add themselves when it is imported.
    import_module("daskholdout._metrics")
    return _METRICS


@cache
def builders() -> Mapping[str, Callable[..., Any]]:
    metrics()
    import_module("daskholdout._query.decisions")
    return _BUILDERS
