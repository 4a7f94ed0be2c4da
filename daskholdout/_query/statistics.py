"""Means, quantiles and histograms of any expression, and the slices that every statistic takes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from daskholdout import _arguments as arguments
from daskholdout._query.expr import Expr
from daskholdout._query.nodes import Node, call, literal
from daskholdout._query.query import Query, make, operand, optional, statistic
from daskholdout.errors import QueryError

MAX_BINS = 1000

Operand = Expr | str


@dataclass(frozen=True, eq=False)
class Bins:
    edges: tuple[float, ...]
    value: Operand | None = None


By = Operand | Bins | Sequence[Operand | Bins]


def bins(edges: Iterable[float], value: Operand | None = None) -> Bins:
    """Cut `value` at the edges, for `by=`. An edge belongs to the bin above it, and both ends are open."""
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


@statistic
def mean(
    value: Operand,
    *,
    where: Operand | None = None,
    range: tuple[float, float] | None = None,
    by: By | None = None,
    sample_weight: Operand | None = None,
) -> Query:
    """The mean of a number, or the share of rows where a condition holds.

    Rows are left out where `value` is null or `where` is not true. Numbers are clipped to `range`,
    by default their least and greatest value on train.
    """
    span = None if range is None else arguments.span("range", range, QueryError)
    return make("mean", value=operand(value), range=span, **scope(where, by, sample_weight))


@statistic
def rate(
    condition: Operand,
    *,
    where: Operand | None = None,
    by: By | None = None,
    sample_weight: Operand | None = None,
) -> Query:
    """The share of rows where the condition holds, among those where it is not null."""
    return make("rate", condition=operand(condition), **scope(where, by, sample_weight))


@statistic
def quantile(value: Operand, q: float, *, where: Operand | None = None, by: By | None = None) -> Query:
    """The least number that a share `q` of the values do not exceed."""
    return make(
        "quantile", value=operand(value), q=arguments.probability("q", q, QueryError), **scope(where, by)
    )


@statistic
def histogram(
    value: Operand,
    *,
    bins: Iterable[float] | None = None,
    where: Operand | None = None,
    by: By | None = None,
    sample_weight: Operand | None = None,
) -> Query:
    """The share of rows in each bin, or without `bins` in each category seen on train and in all others."""
    key = group_key(value if bins is None else _bins(bins, value))
    return make("histogram", value=key, **scope(where, by, sample_weight))


_bins = bins  # for histogram, whose parameter hides the name
