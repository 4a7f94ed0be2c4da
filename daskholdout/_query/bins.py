"""The edges at which a number is cut, for `by=` and for a domain."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

from daskholdout import _arguments as arguments
from daskholdout._query.expr import Expr
from daskholdout.errors import QueryError

MAX_BINS = 1000


@dataclass(frozen=True, eq=False)
class Bins:
    edges: tuple[float, ...]
    value: Expr | str | None = None


def bins(edges: Iterable[float], value: Expr | str | None = None) -> Bins:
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
