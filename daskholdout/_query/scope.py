"""The arguments `where=`, `by=` and `sample_weight=`, which all metrics share."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from daskholdout import _arguments as arguments
from daskholdout._query.expr import Expr
from daskholdout._query.nodes import Node, call, literal
from daskholdout._query.query import operand, optional
from daskholdout.errors import QueryError

MAX_BINS = 1000

Operand = Expr | str


@dataclass(frozen=True, eq=False)
class Bins:
    edges: tuple[float, ...]
    value: Operand | None = None


By = Operand | Bins | Sequence[Operand | Bins]


def bins(edges: Iterable[float], value: Operand | None = None) -> Bins:
    """Cut a number into bins, for `by=` or for a column of a `Domain`.

    Args:
        edges: rising numbers. An edge belongs to the bin above it. There is also a bin below the first edge.
        value: the column or expression to cut. A `Domain` names the column itself.

    Examples:
        >>> list(study.ask(dh.accuracy("label", "pred", by=dh.bins([45, 60], "amount"))))
        ['< 45', '[45, 60)', '>= 60']
    """
    listed = list(edges) if isinstance(edges, Iterable) and not isinstance(edges, str) else []
    if not 1 <= len(listed) < MAX_BINS:
        raise QueryError(
            f"bins takes a list of 1 to {MAX_BINS - 1} edges first, as in dh.bins([30, 50], 'age')."
        )
    numbers = tuple(arguments.finite("An edge", edge, QueryError) for edge in listed)
    if any(left >= right for left, right in pairwise(numbers)):
        raise QueryError("The edges of bins must rise strictly. Sort them and remove repeats.")
    return Bins(numbers, value)


def group_key(key: object) -> Node:
    if isinstance(key, dict) or (isinstance(key, Bins) and key.value is None):
        raise QueryError("To group by bins, name what they cut: by=dh.bins([30, 50], 'age').")
    if isinstance(key, Bins):
        return call("bin", operand(key.value), *map(literal, key.edges))
    return operand(key)


def scope(where: Operand | None, by: By | None, sample_weight: Operand | None = None) -> dict[str, Any]:
    keys = () if by is None else by if isinstance(by, list | tuple) else (by,)
    return {
        "where": optional(where),
        "by": tuple(map(group_key, keys)) or None,
        "sample_weight": optional(sample_weight),
    }
