"""Classes of counting queries over a domain, such as its marginals. No condition here is ever null."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import chain, combinations, islice, pairwise, product
from typing import TYPE_CHECKING

from daskholdout import _arguments as arguments
from daskholdout._query.expr import as_node, col
from daskholdout._query.nodes import Node, call
from daskholdout._query.query import Query, make
from daskholdout.errors import QueryError

if TYPE_CHECKING:
    from daskholdout._query.domain import Axis

MAX_QUERIES = 100_000

Condition = tuple[str, Node]


def marginals(axes: Sequence[Axis], k: int) -> dict[str, Query]:
    return _products(combinations(axes, _width(axes, k)), _cells)


def conjunctions(axes: Sequence[Axis], k: int) -> dict[str, Query]:
    tables = chain.from_iterable(combinations(axes, width + 1) for width in range(_width(axes, k)))
    return _products(tables, _declared_cells)


def thresholds(axes: Sequence[Axis], columns: Sequence[str]) -> dict[str, Query]:
    return _products(
        _binned(axes, columns), lambda axis: (_run(axis, -math.inf, edge) for edge in axis.marks)
    )


def ranges(axes: Sequence[Axis], columns: Sequence[str]) -> dict[str, Query]:
    return _products(
        _binned(axes, columns), lambda axis: (_run(axis, *ends) for ends in combinations(_ends(axis), 2))
    )


def _width(axes: Sequence[Axis], k: int) -> int:
    if arguments.whole("k", k, 1, QueryError) > len(axes):
        raise QueryError(f"k is {k}, but the domain has {len(axes)} columns. Lower k.")
    return k


def _binned(axes: Sequence[Axis], columns: Sequence[str]) -> list[list[Axis]]:
    binned = {axis.name: axis for axis in axes if axis.binned}
    if not binned:
        raise QueryError("Thresholds and ranges need an ordered column. Give the domain one with dh.bins().")
    for name in columns:
        arguments.choice("A binned column", name, list(binned), QueryError)
    if columns:
        return [[binned[name] for name in dict.fromkeys(columns)]]
    return [[axis] for axis in binned.values()]


def _products(
    tables: Iterable[Sequence[Axis]], conditions_of: Callable[[Axis], Iterable[Condition]]
) -> dict[str, Query]:
    conditions: dict[str, list[Condition]] = {}
    factors, count = [], 0
    for table in tables:
        for axis in table:
            if axis.name not in conditions:
                conditions[axis.name] = list(islice(conditions_of(axis), MAX_QUERIES + 1))
        factors.append([conditions[axis.name] for axis in table])
        if (count := count + math.prod(map(len, factors[-1]))) > MAX_QUERIES:
            raise QueryError(
                f"The class has at least {count:,} queries, and the limit is {MAX_QUERIES:,}. "
                "Combine fewer columns, or give them fewer categories or edges."
            )
    queries = {}
    for parts in chain.from_iterable(product(*factor) for factor in factors):
        names, nodes = zip(*parts, strict=True)
        queries[" & ".join(names)] = make("mean", value=call("and", *nodes) if len(nodes) > 1 else nodes[0])
    return queries


def _ends(axis: Axis) -> list[float]:
    return [-math.inf, *axis.marks, math.inf]


def _run(axis: Axis, low: float, high: float) -> Condition:
    name, value = axis.name, col(axis.name)
    start, end = (repr(edge).removesuffix(".0") for edge in (low, high))
    if low == -math.inf and high == math.inf:
        return f"{name} is not null", as_node(value.is_not_null())
    if low == -math.inf:
        return f"{name} < {end}", as_node((value < high).fill_null(False))
    if high == math.inf:
        return f"{name} >= {start}", as_node((value >= low).fill_null(False))
    return f"{start} <= {name} < {end}", as_node(value.is_between(low, high, "left").fill_null(False))


def _declared_cells(axis: Axis) -> list[Condition]:
    if axis.binned:
        return [_run(axis, *ends) for ends in pairwise(_ends(axis))]
    return [
        (f"{axis.name} == {mark!r}", as_node((col(axis.name) == mark).fill_null(False)))
        for mark in axis.marks
    ]


def _cells(axis: Axis) -> list[Condition]:
    value = col(axis.name)
    if axis.binned:
        return [*_declared_cells(axis), (f"{axis.name} is null", as_node(value.is_null()))]
    return [
        *_declared_cells(axis),
        (f"{axis.name} is other", as_node(~value.is_in(axis.marks).fill_null(False))),
    ]
