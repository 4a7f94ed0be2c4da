"""A finite domain: a grid of cells, each with one point that stands for all of its rows."""

from __future__ import annotations

import datetime as dt
import math
import reprlib
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

from daskholdout._query import counting
from daskholdout._query.bins import Bins, bins
from daskholdout._query.dtypes import BOOLEAN, DATE, FLOAT, INTEGER, TEXT, DType, Schema
from daskholdout._query.nodes import COMPARISONS, MIRRORED, Node, call, column, literal
from daskholdout._query.printing import show
from daskholdout._query.query import Query
from daskholdout._query.typecheck import Types
from daskholdout.errors import QueryError, UsageError

MAX_CELLS = 10_000_000
_EXAMPLE = "dh.Domain({'sex': ['Female', 'Male'], 'age': dh.bins([30, 50]), 'race': None})"
_CATEGORY_TYPES = {
    "text": (str,),
    "date": (str,),
    "boolean": (bool,),
    "integer": (int,),
    "float": (int, float),
}


class Axis(NamedTuple):
    """One column's cells. The last holds its nulls, and with categories all other values too."""

    name: str
    marks: tuple[Any, ...]  # the categories, or the edges
    binned: bool

    @property
    def size(self) -> int:
        return len(self.marks) + 1 + self.binned

    @property
    def place(self) -> Node:
        """A row's cell along this axis, from 0."""
        value, last = column(self.name), literal(self.size - 1)
        if self.binned:
            return call("fill_null", call("bin", value, *map(literal, self.marks)), last)
        pairs = [literal(part) for at, mark in enumerate(self.marks) for part in (mark, at)]
        return call("fill_null", call("to_integer", call("replace", value, last, *pairs)), last)

    @property
    def dtype(self) -> DType:
        """The column's type, as far as its cells tell."""
        if self.binned or not self.marks:
            return FLOAT if self.binned else TEXT
        kinds = (BOOLEAN, INTEGER, FLOAT, DATE, TEXT)
        return next(dtype for dtype in kinds if all(_fits(mark, dtype) for mark in self.marks))

    def points(self, dtype: DType) -> list[Any]:
        """One value from each cell, in order."""
        if self.binned:
            starts = [_least_from(edge, dtype) for edge in self.marks]
            # Far from zero, a float less 1 is the same float.
            below = starts[0] - 1 if starts[0] - 1 < starts[0] else math.nextafter(starts[0], -math.inf)
            return [below, *starts, None]
        if dtype.kind == "boolean":
            return [*self.marks, None]
        if dtype.kind == "date":
            days = list(map(dt.date.fromisoformat, self.marks))
            return [*days, _unused(dt.date.min, dt.timedelta(1), set(days))]
        if dtype.kind == "text":
            return [*self.marks, _unused("(other)", "*", set(self.marks))]
        return [*self.marks, _unused(-1, -1, set(self.marks))]


class Domain:
    """The cells that some columns cut the rows into.

    Give each column its categories, `dh.bins(edges)`, or None for the categories seen on train.
    Categories get one more cell for all other values and nulls; bins get one more for nulls.

    Examples:
        >>> domain = dh.Domain({"region": ["north", "south"], "amount": dh.bins([40, 60])})
        >>> domain.shape, domain.size
        ((3, 4), 12)
        >>> list(domain.thresholds())
        ['amount < 40', 'amount < 60']
    """

    def __init__(self, columns: Mapping[str, Iterable[Any] | Bins | None]) -> None:
        if not isinstance(columns, Mapping) or not 1 <= len(columns) <= 32:
            raise UsageError(f"A domain takes a dict of 1 to 32 columns, as in {_EXAMPLE}.")
        self._axes = {name: _axis(name, cells) for name, cells in columns.items()}
        if (size := math.prod(axis.size for axis in self._axes.values() if axis)) > MAX_CELLS:
            raise UsageError(
                f"The domain has {size:,} cells, and the limit is {MAX_CELLS:,}. "
                "Drop a column, or give fewer categories or edges."
            )

    def __repr__(self) -> str:
        sizes = [f"{name}: {axis.size if axis else 'from train'}" for name, axis in self._axes.items()]
        return f"<Domain {', '.join(sizes)}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Domain) and list(self._axes.items()) == list(other._axes.items())

    def __hash__(self) -> int:
        return hash(tuple(self._axes.items()))

    @property
    def is_resolved(self) -> bool:
        """Whether every column's categories are known, with none left to come from train."""
        return None not in self._axes.values()

    @cached_property
    def axes(self) -> tuple[Axis, ...]:
        """Each column's name, with its categories or edges."""
        if waiting := [name for name, axis in self._axes.items() if not axis]:
            raise UsageError(
                f"The categories of {waiting[0]!r} come from train, so they are not known yet. "
                "List them, or use the domain of a study that has a train split."
            )
        return tuple(filter(None, self._axes.values()))

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of cells along each column."""
        return tuple(axis.size for axis in self.axes)

    @property
    def size(self) -> int:
        """The number of cells in all."""
        return math.prod(self.shape)

    @property
    def _schema(self) -> dict[str, DType]:
        """All that a private study says of its columns' types, since one value can change a stored type."""
        return {axis.name: axis.dtype for axis in self.axes}

    @cached_property
    def cell(self) -> Node:
        """An expression for the number of each row's cell. The last column varies fastest."""
        strides = [math.prod(self.shape[at + 1 :]) for at in range(len(self.axes))]
        terms = [
            call("mul", axis.place, literal(step)) for axis, step in zip(self.axes, strides, strict=True)
        ]
        return call("fill_null", call("add", *terms, literal(0)), literal(0))

    def resolved(self, categories_of: Callable[[Node], Iterable[Any]]) -> Domain:
        """This domain, with categories for the columns that were given None."""
        return Domain(
            {
                name: _declared(axis) if axis else _whole_if_all_are(categories_of(column(name)))
                for name, axis in self._axes.items()
            }
        )

    def to_data(self) -> list[dict[str, Any]]:
        """The domain as JSON data. It is a list, since the order of the columns numbers the cells."""
        return [
            {"column": name, "edges" if axis and axis.binned else "categories": axis and list(axis.marks)}
            for name, axis in self._axes.items()
        ]

    @staticmethod
    def from_data(data: Any) -> Domain:
        """The domain that `to_data` described."""
        try:
            columns = {
                each["column"]: bins(each["edges"]) if "edges" in each else each.get("categories")
                for each in data
            }
        except (AttributeError, KeyError, TypeError):
            raise UsageError(
                'A domain is a list such as [{"column": "sex", "categories": ["Female", "Male"]}, '
                f'{{"column": "age", "edges": [30, 50]}}], not {reprlib.repr(data)}.'
            ) from None
        return Domain(columns)

    def check(self, types: Types) -> None:
        """Raise unless each column exists and its cells fit its type."""
        for name, axis in self._axes.items():
            if axis and axis.binned:
                dtype = types.expect(column(name), ["integer", "float"], "dh.bins()", "List its categories.")
                starts = {_least_from(edge, dtype) for edge in axis.marks}
                if dtype == INTEGER and (len(starts) < len(axis.marks) or max(map(abs, starts)) >= 2**53):
                    raise QueryError(f"{name!r} is integer. Give it edges that are whole and below 2**53.")
                continue
            dtype = types.expect(column(name), list(_CATEGORY_TYPES), "A domain", "Leave the column out.")
            for mark in axis.marks if axis else ():
                if not _fits(mark, dtype):
                    raise QueryError(f"{name!r} is {dtype}, but its category {mark!r} is not. Rewrite it.")

    def require_exact(self, node: Node, schema: Schema | None = None) -> frozenset[str]:
        """Raise unless `node` has one value in each cell, and return the columns that it reads.

        With the schema, `age > 29` on integers is seen to cut at the edge 30.
        """
        op, args = node.op, node.args
        if op == "predict":
            raise QueryError("A model cannot be scored on a domain's cells. Make its predictions a column.")
        if op in COMPARISONS and args[0].op == "lit":
            op, args = MIRRORED[op], args[::-1]
        subject = node if op == "col" else args[0] if args else node
        tests = op in (*COMPARISONS, "col", "is_in", "is_null", "replace", "bin")
        if not (tests and subject.op == "col" and all(arg.op == "lit" for arg in args[1:])):
            return frozenset().union(*[self.require_exact(arg, schema) for arg in args])
        if subject.value not in self._axes:
            raise QueryError(
                f"{subject.value[:100]!r} is not in the domain, whose columns are {', '.join(self._axes)}. "
                "Ask about those, or create a study whose domain has it."
            )
        axis = self.axes[list(self._axes).index(subject.value)]
        named = [arg.value for arg in (args[2::2] if op == "replace" else args[1:]) if arg.value is not None]
        if axis.binned:
            _require_whole_bins(node, axis, op, named, (schema or {}).get(axis.name, FLOAT))
        elif not (axis.marks and isinstance(axis.marks[0], bool)):
            _require_categories(node, axis, op, named)
        return frozenset([axis.name])

    def marginals(self, k: int) -> dict[str, Query]:
        """The share of rows in each cell of each table of `k` columns."""
        return counting.marginals(self.axes, k)

    def conjunctions(self, k: int) -> dict[str, Query]:
        """The share of rows that meet each choice of a category or bin in up to `k` columns."""
        return counting.conjunctions(self.axes, k)

    def thresholds(self, *columns: str) -> dict[str, Query]:
        """The share of rows below each edge: of all these columns at once, or of each one alone."""
        return counting.thresholds(self.axes, columns)

    def ranges(self, *columns: str) -> dict[str, Query]:
        """The share of rows in each run of bins: of all these columns at once, or of each one alone."""
        return counting.ranges(self.axes, columns)


def _axis(name: str, cells: object) -> Axis | None:
    subject = column(name)
    if cells is None:
        return None
    if isinstance(cells, Bins):
        if cells.value is not None and not (isinstance(cells.value, str) and cells.value == subject.value):
            raise UsageError(f"In a domain, bins cut the column they are given for. Write {_EXAMPLE}.")
        return Axis(name, cells.edges, True)
    if not isinstance(cells, Iterable) or isinstance(cells, str | bytes | Mapping):
        raise UsageError(f"Give {name!r} a list of categories, bins or None, as in {_EXAMPLE}.")
    marks = [mark for each in cells if (mark := _spelled(literal(each).value)) is not None]
    kinds = {float if type(mark) is int else type(mark) for mark in marks}
    if len(kinds) > 1 or not kinds <= {str, bool, float} or math.inf in marks or -math.inf in marks:
        raise UsageError(
            f"Make the categories of {name!r} all text, all finite numbers, all booleans or all dates."
        )
    if len(set(marks)) < len(marks):
        raise UsageError(f"The categories of {name!r} repeat. List each once.")
    ordered = sorted(marks) if isinstance(cells, set | frozenset) else marks
    # Were one boolean left to the last cell, nulls would read as it.
    return Axis(name, (False, True) if kinds == {bool} else tuple(ordered), False)


def _declared(axis: Axis) -> Bins | tuple[Any, ...]:
    return Bins(axis.marks) if axis.binned else axis.marks


def _whole_if_all_are(values: Iterable[Any]) -> list[Any]:
    """Train's integers are read as floats if one row of the holdout has a fraction, which must not show."""
    listed = list(values)
    are_whole = all(type(value) is float and value.is_integer() and abs(value) < 2**53 for value in listed)
    return list(map(int, listed)) if are_whole else listed


def _spelled(value: Any) -> Any:
    return value.isoformat() if type(value) is dt.date else value


def _fits(mark: Any, dtype: DType) -> bool:
    try:
        canonical = dtype.kind != "date" or dt.date.fromisoformat(mark).isoformat() == mark
    except (TypeError, ValueError):
        return False
    return canonical and type(mark) in _CATEGORY_TYPES.get(dtype.kind, ())


def _unused(value: Any, step: Any, taken: set[Any]) -> Any:
    while value in taken:
        value += step
    return value


def _least_from(number: float, dtype: DType) -> float:
    """The least value of this type that is at least `number`."""
    return math.ceil(number) if dtype == INTEGER and math.isfinite(number) else number


def _require_whole_bins(node: Node, axis: Axis, op: str, named: list[Any], dtype: DType) -> None:
    starts, cuts = {_least_from(edge, dtype) for edge in axis.marks} | {-math.inf}, set()
    for number in named:
        if not isinstance(number, int | float):
            raise QueryError(f"{axis.name!r} is binned, so compare it with a number in {show(node)}.")
        if op not in ("gt", "le"):
            cuts.add(_least_from(number, dtype))
        if op not in ("ge", "lt", "bin"):
            whole = dtype == INTEGER and math.isfinite(number)
            cuts.add(math.floor(number) + 1 if whole else math.nextafter(number, math.inf))
    if op == "col" or not cuts <= starts:
        raise QueryError(
            f"{show(node)} varies within a bin of the domain. Compare {axis.name!r} by >= or < with one of "
            f"its edges, {reprlib.repr(list(axis.marks))}, or create a study with the edge that you need."
        )


def _require_categories(node: Node, axis: Axis, op: str, named: list[Any]) -> None:
    if op not in ("eq", "ne", "is_in", "replace") or any(_spelled(each) not in axis.marks for each in named):
        raise QueryError(
            f"{show(node)} varies within the cell that holds the other values and nulls of {axis.name!r}. "
            f"Use ==, != or is_in with its categories, {reprlib.repr(list(axis.marks))}, "
            "or create a study whose domain has the category or bins that you need."
        )
