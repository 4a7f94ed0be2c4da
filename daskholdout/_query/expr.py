"""The expression builder. Its names are those of Polars, its logic that of SQL."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property, reduce
from itertools import islice
from typing import TYPE_CHECKING, Any, Literal, NoReturn

from daskholdout import _arguments as arguments
from daskholdout._query import nodes, periods
from daskholdout._query.nodes import Node, call, chain, column, literal
from daskholdout._query.printing import show
from daskholdout.errors import QueryError


def as_node(value: object) -> Node:
    if isinstance(value, When):
        raise QueryError("when(condition) needs a .then(value) before it can be used.")
    return value._node if isinstance(value, Expr) else literal(value)


def _apply(op: str, *operands: object) -> Expr:
    return Expr(call(op, *map(as_node, operands)))


def _chain(op: str, left: object, right: object) -> Expr:
    return Expr(chain(op, as_node(left), as_node(right)))


def _operator(op: str, build: Callable[..., Expr] = _apply) -> Callable[[Expr, object], Expr]:
    return lambda self, other: build(op, self, other)


def _reflected(op: str, build: Callable[..., Expr] = _apply) -> Callable[[Expr, object], Expr]:
    return lambda self, other: build(op, other, self)


class Expr:
    """A value for each row. Start from `dh.col`, `dh.lit` or `dh.when`."""

    __slots__ = ("_node",)
    # Makes `numpy_scalar * expr` come here instead of building an array.
    __array_ufunc__ = None
    __pandas_priority__ = 5000  # and likewise `series * expr`

    def __init__(self, node: Node) -> None:
        self._node = node

    def __repr__(self) -> str:
        return f"<Expr {show(self._node)}>"

    def __dir__(self) -> Iterable[builtins.str]:
        return {*super().__dir__()} - _OURS_FOR.keys()

    def __bool__(self) -> NoReturn:
        raise QueryError(
            "An expression has no truth value. Use &, | and ~ in place of and, or and not, "
            "with brackets around each comparison: (a > 1) & (b < 2). For `in`, use .is_in([...])."
        )

    __add__, __radd__ = _operator("add", _chain), _reflected("add", _chain)
    __and__, __rand__ = _operator("and", _chain), _reflected("and", _chain)
    __or__, __ror__ = _operator("or", _chain), _reflected("or", _chain)
    __xor__, __rxor__ = _operator("xor"), _reflected("xor")
    __mul__, __rmul__ = _operator("mul"), _reflected("mul")
    __truediv__, __rtruediv__ = _operator("div"), _reflected("div")
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _reflected("floordiv")
    __mod__, __rmod__ = _operator("mod"), _reflected("mod")
    __pow__, __rpow__ = _operator("pow"), _reflected("pow")
    __lt__, __le__, __gt__, __ge__ = _operator("lt"), _operator("le"), _operator("gt"), _operator("ge")

    def __eq__(self, other: object) -> Expr:  # type: ignore[override]
        return _apply("eq", self, _not_none(other))

    def __ne__(self, other: object) -> Expr:  # type: ignore[override]
        return _apply("ne", self, _not_none(other))

    def __sub__(self, other: object) -> Expr:
        return _chain("add", self, _apply("neg", other))

    def __rsub__(self, other: object) -> Expr:
        return _chain("add", other, -self)

    def __neg__(self) -> Expr:
        return _apply("neg", self)

    def __invert__(self) -> Expr:
        return _apply("not", self)

    def __abs__(self) -> Expr:
        return self.abs()

    def is_null(self) -> Expr:
        """True where the value is null or NaN."""
        return _apply("is_null", self)

    def is_not_null(self) -> Expr:
        return ~self.is_null()

    def fill_null(self, value: object) -> Expr:
        return _chain("fill_null", self, value)

    def is_in(self, values: Iterable[object]) -> Expr:
        """As SQL's IN: null for a null value, and for a value not found in a list that holds None."""
        if not isinstance(values, Iterable) or isinstance(values, str | bytes):
            raise QueryError("is_in takes a list of constants, such as is_in(['JFK', 'LGA']).")
        listed = list(islice(values, nodes.MAX_LISTED + 1))
        nodes.check_listed("is_in", len(listed))
        return Expr(call("is_in", self._node, *sorted(nodes.bounded(_distinct(listed)))))

    def replace_strict(self, mapping: Mapping[Any, float | None], *, default: float | None = None) -> Expr:
        """Look each value up in a table of numbers. A missing one gives `default`; null stays null."""
        if not isinstance(mapping, Mapping):
            raise QueryError("replace_strict takes a dict, such as {'JFK': 1.5, 'LGA': 2.0}.")
        nodes.check_listed("replace_strict", len(mapping))
        flat = list(nodes.bounded(literal(each) for pair in mapping.items() for each in pair))
        pairs = sorted(zip(flat[::2], flat[1::2], strict=True))
        return Expr(call("replace", self._node, literal(default), *[node for pair in pairs for node in pair]))

    def is_between(
        self,
        lower_bound: object,
        upper_bound: object,
        closed: Literal["both", "left", "right", "none"] = "both",
    ) -> Expr:
        arguments.choice("closed", closed, ("both", "left", "right", "none"), QueryError)
        above = self >= lower_bound if closed in ("both", "left") else self > lower_bound
        below = self <= upper_bound if closed in ("both", "right") else self < upper_bound
        return above & below

    def abs(self) -> Expr:
        return _apply("abs", self)

    def clip(self, lower_bound: object = None, upper_bound: object = None) -> Expr:
        """Limit a number to the bounds. A null bound is no bound."""
        return _apply("clip", self, lower_bound, upper_bound)

    def log(self, base: float | None = None) -> Expr:
        """The natural logarithm, unless a base is given."""
        return _apply("log", self) if base is None else self.log() / lit(base).log()

    def exp(self) -> Expr:
        return _apply("exp", self)

    def sqrt(self) -> Expr:
        return _apply("sqrt", self)

    def pow(self, exponent: object) -> Expr:
        return _apply("pow", self, exponent)

    def floor(self) -> Expr:
        return _apply("floor", self)

    def ceil(self) -> Expr:
        return _apply("ceil", self)

    def round(self, decimals: int = 0) -> Expr:
        """Round half to even."""
        if arguments.whole("decimals", decimals, 0, QueryError) == 0:
            return _apply("round", self)
        factor = 10.0 ** min(decimals, 300)
        return ((self * factor).round() / factor).fill_null(self)

    def cast(self, dtype: type[int] | type[float] | type[bool]) -> Expr:
        """Convert to `int` (toward zero), `float` or `bool`. What cannot be converted becomes null."""
        for target, op in ((int, "to_integer"), (float, "to_float"), (bool, "to_boolean")):
            if dtype is target:
                return _apply(op, self)
        raise QueryError(f"cast takes int, float or bool, not {dtype!r}.")

    @property
    def dt(self) -> TimeMethods:
        return TimeMethods(self)

    @property
    def str(self) -> TextMethods:
        return TextMethods(self)


# Names from pandas and Polars. A __getattr__ would catch more, but would slow every expression down.
_OURS_FOR = {
    "isin": ".is_in",
    "between": ".is_between",
    "fillna": ".fill_null",
    "astype": ".cast",
    **dict.fromkeys(["isna", "isnull", "is_nan"], ".is_null"),
    **dict.fromkeys(["notna", "notnull", "is_not_nan"], ".is_not_null"),
    **dict.fromkeys(["map", "replace"], ".replace_strict"),
    **dict.fromkeys(["mean", "sum", "count"], "dh.mean"),
    **dict.fromkeys(["median", "quantile", "min", "max"], "dh.quantile"),
    "value_counts": "dh.histogram",
    "cut": "dh.bins",
    "where": "dh.when",
}


def _signpost(name: str) -> property:
    def refuse(_: Expr) -> NoReturn:
        raise AttributeError(f"An expression has no {name!r}. Did you mean {_OURS_FOR[name]}(...)?", name="")

    return property(refuse)


for _name in _OURS_FOR:
    setattr(Expr, _name, _signpost(_name))


class _Methods:
    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> NoReturn:
            known = [each for each in dir(type(self)) if not each.startswith("_")]
            raise AttributeError(
                f"There is no method {name!r}. {arguments.did_you_mean(name, known)}", name=""
            )


class TextMethods(_Methods):
    def __init__(self, text: Expr) -> None:
        self._text = text

    def starts_with(self, prefix: str) -> Expr:
        return _apply("starts_with", self._text, prefix)

    def ends_with(self, suffix: str) -> Expr:
        return _apply("ends_with", self._text, suffix)

    def contains(self, pattern: str, *, literal: bool = False) -> Expr:
        """Search for a regular expression (RE2 syntax), or with `literal` for the text as it is."""
        return _apply("contains" if literal else "matches", self._text, pattern)

    def to_lowercase(self) -> Expr:
        return _apply("to_lowercase", self._text)

    def to_uppercase(self) -> Expr:
        return _apply("to_uppercase", self._text)

    def strip_chars(self) -> Expr:
        """Remove white space from both ends."""
        return _apply("strip_chars", self._text)

    def slice(self, offset: int, length: int | None = None) -> Expr:
        return _apply("slice", self._text, offset, length)

    def len_chars(self) -> Expr:
        return _apply("len_chars", self._text)


def _part(op: str) -> Callable[[TimeMethods], Expr]:
    return lambda self: _apply(op, self._moment)


class TimeMethods(_Methods):
    """Parts of a date or time, in the column's own zone. Monday is weekday 1."""

    def __init__(self, moment: Expr) -> None:
        self._moment = moment

    year, quarter, month, day = _part("year"), _part("quarter"), _part("month"), _part("day")
    weekday, ordinal_day = _part("weekday"), _part("ordinal_day")
    hour, minute, second = _part("hour"), _part("minute"), _part("second")
    date, time = _part("date"), _part("time")
    total_days, total_hours = _part("total_days"), _part("total_hours")
    total_minutes, total_seconds = _part("total_minutes"), _part("total_seconds")
    week, iso_year = _part("week"), _part("iso_year")

    def truncate(self, every: str) -> Expr:
        """The start of the period, such as "1mo", "1w" or "15m", that holds it. Weeks start on Monday."""
        periods.period(every)
        return _apply("truncate", self._moment, every)

    def strftime(self, format: str) -> Expr:
        """As text, such as "2024-03" for the format "%Y-%m"."""
        periods.resolution(format)
        return _apply("strftime", self._moment, format)

    def convert_time_zone(self, time_zone: str) -> Expr:
        """The same instant on that zone's clocks. A timestamp without a zone is taken to be in UTC."""
        return _apply("convert_time_zone", self._moment, time_zone)

    def replace_time_zone(
        self, time_zone: str | None, *, ambiguous: Literal["earliest", "latest", "null"] = "null"
    ) -> Expr:
        """The same clock time in that zone, or in none. A time that its clocks skipped becomes null."""
        return _apply("replace_time_zone", self._moment, time_zone, ambiguous)


class _Operands:
    """Those of a `when` so far. Each links to the one before, so a chain is built in linear time."""

    __slots__ = ("before", "characters", "last")

    def __init__(self, before: _Operands | None, last: object) -> None:
        self.before, self.last = before, as_node(last)
        self.characters: int = (before.characters if before else 0) + len(self.last.text) + 1
        nodes.check_depth(self.last.depth)
        nodes.check_length(self.characters)

    def closed_by(self, otherwise: object) -> Node:
        found, link = [as_node(otherwise), self.last], self
        while link.before:
            link = link.before
            found.append(link.last)
        return call("when", *reversed(found))


class When:
    def __init__(self, operands: _Operands) -> None:
        self._operands = operands

    def then(self, value: object) -> Then:
        """Text here is a constant; write dh.col(name) for a column."""
        return Then(_Operands(self._operands, value))


class Then(Expr):
    """Null wherever no condition holds, unless `otherwise` says more."""

    def __init__(self, operands: _Operands) -> None:
        self._operands = operands

    @cached_property
    def _node(self) -> Node:  # type: ignore[override]
        return self._operands.closed_by(None)

    def __reduce__(self) -> tuple[Any, ...]:
        # The links are deeper than `pickle` and `copy` can follow.
        return _then, (self._node.args[:-1],)

    def when(self, condition: object) -> When:
        return When(_Operands(self._operands, condition))

    def otherwise(self, value: object) -> Expr:
        return Expr(self._operands.closed_by(value))


def _then(cases: tuple[Node, ...]) -> Then:
    first, *rest = map(Expr, cases)
    return Then(reduce(_Operands, rest, _Operands(None, first)))


def col(name: str) -> Expr:
    """The column of this name."""
    return Expr(column(name))


def lit(value: object) -> Expr:
    """A constant."""
    return Expr(as_node(value))


def when(condition: object) -> When:
    """Start a choice: `when(a).then(x).when(b).then(y).otherwise(z)`. A null condition does not hold."""
    return When(_Operands(None, condition))


def date_diff(unit: str, start: object, end: object) -> Expr:
    """How many years, quarters, months, days, hours, minutes or seconds begin after `start` and by `end`.

    Weeks are whole runs of seven days. Both rules are DuckDB's. Text here is a constant.
    """
    arguments.choice("unit", unit, list(periods.UNITS), QueryError)
    return _apply("date_diff", start, end, unit)


def _distinct(values: Iterable[object]) -> Iterator[Node]:
    seen = set()
    for node in map(literal, values):
        if node.text not in seen:
            seen.add(node.text)
            yield node


def _not_none(value: object) -> object:
    if value is None:
        raise QueryError("A comparison with None is null on every row. Use .is_null() or .is_not_null().")
    return value
