"""The expression builder. It has the method names of Polars, and the three-valued logic of SQL."""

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
    """The tree of an expression, or a constant as a tree."""
    if type(value) is Expr:
        return value._node
    if isinstance(value, When):
        raise QueryError("when(condition) needs a .then(value) before it can be used.")
    return value._node if isinstance(value, Expr) else literal(value)


def apply(op: str, *operands: object) -> Expr:
    """The expression of an operator, by its name in `typecheck.OPERATORS`."""
    return Expr(call(op, *map(as_node, operands)))


_Method = Callable[["Expr", object], "Expr"]


def _operator(op: str, build: Callable[[str, Node, Node], Node] = call) -> tuple[_Method, _Method]:
    """An operator's method, and the one that Python calls when the expression stands on the right."""
    return (
        lambda self, other: Expr(build(op, self._node, as_node(other))),
        lambda self, other: Expr(build(op, as_node(other), self._node)),
    )


class Expr:
    """A value for each row. Start from `dh.col`, `dh.lit`, `dh.when` or `dh.predict`.

    Combine expressions with arithmetic, comparisons, and `&`, `|`, `^` and `~`. As in SQL, a null operand
    usually gives null. NaN counts as null, and so does the result of arithmetic that is not finite.

    Examples:
        >>> def mean(value):
        ...     return round(study.ask(dh.mean(value)).value, 1)
        >>> x, region = dh.col("x"), dh.col("region")  # x is standard normal
        >>> mean(x.is_between(-1, 1)), mean((x > 0) | region.is_in(["north"]) & (x > 1))
        (0.7, 0.5)
        >>> mean(x.abs()), mean(x.pow(2)), mean(x.clip(0)), mean(x.exp().log().abs())
        (0.8, 1.0, 0.4, 0.8)
        >>> mean(x.floor()), mean(x.ceil()), mean(x.round() == 0), mean(x.cast(int) == 0)
        (-0.5, 0.5, 0.4, 0.7)
        >>> root = x.sqrt()  # null where x is negative
        >>> mean(root.is_null()), mean(root.is_not_null()), mean(root.fill_null(0))
        (0.5, 0.5, 0.4)
        >>> mean(region.replace_strict({"north": 3}, default=1))
        2.0
        >>> mean(region.str.starts_with("n")), mean(dh.col("day").dt.weekday() >= 6)
        (0.5, 0.3)
    """

    __slots__ = ("_node",)
    # Makes `numpy_scalar * expr` come here instead of building an array.
    __array_ufunc__ = None
    __pandas_priority__ = 5000  # and likewise `series * expr`

    def __init__(self, node: Node) -> None:
        self._node = node

    def __repr__(self) -> str:
        return f"<Expr {show(self._node)}>"

    def __dir__(self) -> Iterable[builtins.str]:
        return {*super().__dir__()} - _SUGGESTIONS.keys()

    def __bool__(self) -> NoReturn:
        raise QueryError(
            "An expression has no truth value. Use &, | and ~ in place of and, or and not, "
            "with brackets around each comparison: (a > 1) & (b < 2). For `in`, use .is_in([...])."
        )

    __add__, __radd__ = _operator("add", chain)
    __and__, __rand__ = _operator("and", chain)
    __or__, __ror__ = _operator("or", chain)
    __xor__, __rxor__ = _operator("xor")
    __mul__, __rmul__ = _operator("mul")
    __truediv__, __rtruediv__ = _operator("div")
    __floordiv__, __rfloordiv__ = _operator("floordiv")
    __mod__, __rmod__ = _operator("mod")
    __pow__, __rpow__ = _operator("pow")
    # Python reflects a comparison by itself.
    __lt__, __le__ = _operator("lt")[0], _operator("le")[0]
    __gt__, __ge__ = _operator("gt")[0], _operator("ge")[0]

    def __eq__(self, other: object) -> Expr:  # type: ignore[override]
        return Expr(call("eq", self._node, _compared(other)))

    def __ne__(self, other: object) -> Expr:  # type: ignore[override]
        return Expr(call("ne", self._node, _compared(other)))

    def __sub__(self, other: object) -> Expr:
        return self + apply("neg", other)

    def __rsub__(self, other: object) -> Expr:
        return Expr(chain("add", as_node(other), call("neg", self._node)))

    def __neg__(self) -> Expr:
        return apply("neg", self)

    def __invert__(self) -> Expr:
        return apply("not", self)

    def __abs__(self) -> Expr:
        return self.abs()

    def is_null(self) -> Expr:
        """True where the value is null or NaN."""
        return apply("is_null", self)

    def is_not_null(self) -> Expr:
        """True where the value is neither null nor NaN."""
        return ~self.is_null()

    def fill_null(self, value: object) -> Expr:
        """Replace nulls with a constant, or with the value of another expression."""
        return Expr(chain("fill_null", self._node, as_node(value)))

    def is_in(self, values: Iterable[object]) -> Expr:
        """True where the value is one of these constants.

        As with SQL's IN, a null value gives null. So does one that is missing from a list that holds None.
        """
        if not isinstance(values, Iterable) or isinstance(values, str | bytes):
            raise QueryError("is_in takes a list of constants, such as is_in(['JFK', 'LGA']).")
        listed = list(islice(values, nodes.MAX_LISTED + 1))
        nodes.check_listed("is_in", len(listed))
        return Expr(call("is_in", self._node, *sorted(nodes.bounded(_distinct(listed)))))

    def replace_strict(self, mapping: Mapping[Any, float | None], *, default: float | None = None) -> Expr:
        """Map each value to a number. One that `mapping` lacks gives `default`, and null stays null."""
        if not isinstance(mapping, Mapping):
            raise QueryError("replace_strict takes a dict, such as {'JFK': 1.5, 'LGA': 2.0}.")
        nodes.check_listed("replace_strict", len(mapping))
        flat = list(nodes.bounded(literal(value) for pair in mapping.items() for value in pair))
        pairs = sorted(zip(flat[::2], flat[1::2], strict=True))
        return Expr(call("replace", self._node, literal(default), *[node for pair in pairs for node in pair]))

    def is_between(
        self,
        lower_bound: object,
        upper_bound: object,
        closed: Literal["both", "left", "right", "none"] = "both",
    ) -> Expr:
        """True where the value lies between the bounds. `closed` says which of them are included."""
        arguments.choice("closed", closed, ("both", "left", "right", "none"), QueryError)
        above = self >= lower_bound if closed in ("both", "left") else self > lower_bound
        below = self <= upper_bound if closed in ("both", "right") else self < upper_bound
        return above & below

    def abs(self) -> Expr:
        """The absolute value of a number or a duration."""
        return apply("abs", self)

    def clip(self, lower_bound: object = None, upper_bound: object = None) -> Expr:
        """Limit a number to the bounds. A null bound is no bound."""
        return apply("clip", self, lower_bound, upper_bound)

    def log(self, base: float | None = None) -> Expr:
        """The natural logarithm, unless a base is given."""
        return apply("log", self) if base is None else self.log() / lit(base).log()

    def exp(self) -> Expr:
        """The exponential, e to the power of the value."""
        return apply("exp", self)

    def sqrt(self) -> Expr:
        """The square root, which is null for a negative number."""
        return apply("sqrt", self)

    def pow(self, exponent: object) -> Expr:
        """The value to a power, as `**` gives it."""
        return apply("pow", self, exponent)

    def floor(self) -> Expr:
        """Round down to a whole number."""
        return apply("floor", self)

    def ceil(self) -> Expr:
        """Round up to a whole number."""
        return apply("ceil", self)

    def round(self, decimals: int = 0) -> Expr:
        """Round to so many decimal places, with halves going to the even digit."""
        if arguments.whole("decimals", decimals, 0, QueryError) == 0:
            return apply("round", self)
        factor = 10.0 ** min(decimals, 300)
        return ((self * factor).round() / factor).fill_null(self)

    def cast(self, dtype: type[int] | type[float] | type[bool]) -> Expr:
        """Convert to `int` (toward zero), `float` or `bool`. What cannot be converted becomes null."""
        for target, op in ((int, "to_integer"), (float, "to_float"), (bool, "to_boolean")):
            if dtype is target:
                return apply(op, self)
        raise QueryError(f"cast takes int, float or bool, not {dtype!r}.")

    @property
    def dt(self) -> TimeMethods:
        """The methods for dates, timestamps, times and durations."""
        return TimeMethods(self)

    @property
    def str(self) -> TextMethods:
        """The methods for text."""
        return TextMethods(self)


# Methods of pandas and Polars that we lack, each with the name to suggest in its place.
# A __getattr__ would catch more, but would slow every expression down.
_SUGGESTIONS = {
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


def _suggesting(name: str) -> property:
    def refuse(_: Expr) -> NoReturn:
        raise AttributeError(
            f"An expression has no {name!r}. Did you mean {_SUGGESTIONS[name]}(...)?", name=""
        )

    return property(refuse)


for _name in _SUGGESTIONS:
    setattr(Expr, _name, _suggesting(_name))


class _Methods:
    """Suggests the nearest name for a method that does not exist."""

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> NoReturn:
            known = [method for method in dir(type(self)) if not method.startswith("_")]
            raise AttributeError(
                f"There is no method {name!r}. {arguments.did_you_mean(name, known)}", name=""
            )


class TextMethods(_Methods):
    """The methods of `Expr.str`. Their arguments are constants, and a null value gives null.

    Examples:
        >>> def values(key):
        ...     return list(study.ask(dh.rate("label", by=key)))
        >>> region = dh.col("region")  # "north" or "south"
        >>> values(region.str.slice(0, 1).str.to_uppercase()), values(region.str.len_chars())
        (['N', 'S'], [5])
        >>> tidy = region.str.strip_chars().str.to_lowercase()
        >>> values(tidy.str.ends_with("th")), values(tidy.str.starts_with("th"))
        ([True], [False])
        >>> values(region.str.contains("^[ns]")), values(region.str.contains("^[ns]", literal=True))
        ([True], [False])
    """

    def __init__(self, text: Expr) -> None:
        self._text = text

    def starts_with(self, prefix: str) -> Expr:
        """True where the text begins with `prefix`."""
        return apply("starts_with", self._text, prefix)

    def ends_with(self, suffix: str) -> Expr:
        """True where the text ends with `suffix`."""
        return apply("ends_with", self._text, suffix)

    def contains(self, pattern: str, *, literal: bool = False) -> Expr:
        """True where the text holds a match of a regular expression (RE2), or with `literal` that text."""
        return apply("contains" if literal else "matches", self._text, pattern)

    def to_lowercase(self) -> Expr:
        """The text in lower case."""
        return apply("to_lowercase", self._text)

    def to_uppercase(self) -> Expr:
        """The text in upper case."""
        return apply("to_uppercase", self._text)

    def strip_chars(self) -> Expr:
        """Remove white space from both ends."""
        return apply("strip_chars", self._text)

    def slice(self, offset: int, length: int | None = None) -> Expr:
        """`length` characters from `offset` on, or all the rest. A negative offset counts from the end."""
        return apply("slice", self._text, offset, length)

    def len_chars(self) -> Expr:
        """The number of characters."""
        return apply("len_chars", self._text)


class TimeMethods(_Methods):
    """The methods of `Expr.dt`. Dates and times are read in the column's own time zone.

    Examples:
        >>> def on_leap_day(*keys):
        ...     [values] = study.ask(dh.rate("label", by=keys, where=dh.col("day") == "2024-02-29"))
        ...     return values
        >>> day = dh.col("day").dt
        >>> on_leap_day(day.year(), day.quarter(), day.month(), day.day(), day.ordinal_day())
        (2024, 1, 2, 29, 60)
        >>> on_leap_day(day.iso_year(), day.week(), day.weekday(), day.truncate("1w").dt.strftime("%d %b"))
        (2024, 9, 4, '26 Feb')
        >>> delhi = day.replace_time_zone("UTC").dt.convert_time_zone("Asia/Kolkata").dt
        >>> on_leap_day(delhi.hour(), delhi.minute(), delhi.second(), delhi.time() < "06:00")
        (5, 30, 0, True)
        >>> since = (day.date() - pd.Timestamp("2024-02-28")).dt
        >>> on_leap_day(since.total_days(), since.total_hours(), since.total_minutes(), since.total_seconds())
        (1, 24, 1440, 86400)
    """

    def __init__(self, moment: Expr) -> None:
        self._moment = moment

    def year(self) -> Expr:
        """The calendar year."""
        return apply("year", self._moment)

    def quarter(self) -> Expr:
        """The quarter of the year, from 1 to 4."""
        return apply("quarter", self._moment)

    def month(self) -> Expr:
        """The month, from 1 to 12."""
        return apply("month", self._moment)

    def day(self) -> Expr:
        """The day of the month, from 1 to 31."""
        return apply("day", self._moment)

    def ordinal_day(self) -> Expr:
        """The day of the year, from 1 to 366."""
        return apply("ordinal_day", self._moment)

    def weekday(self) -> Expr:
        """The day of the week, from 1 for Monday to 7 for Sunday."""
        return apply("weekday", self._moment)

    def week(self) -> Expr:
        """The ISO 8601 week, from 1 to 53."""
        return apply("week", self._moment)

    def iso_year(self) -> Expr:
        """The year to which the ISO 8601 week belongs."""
        return apply("iso_year", self._moment)

    def hour(self) -> Expr:
        """The hour, from 0 to 23."""
        return apply("hour", self._moment)

    def minute(self) -> Expr:
        """The minute, from 0 to 59."""
        return apply("minute", self._moment)

    def second(self) -> Expr:
        """The whole second, from 0 to 59."""
        return apply("second", self._moment)

    def date(self) -> Expr:
        """The date, without the time of day."""
        return apply("date", self._moment)

    def time(self) -> Expr:
        """The time of day, without the date."""
        return apply("time", self._moment)

    def total_days(self) -> Expr:
        """The number of whole days in a duration."""
        return apply("total_days", self._moment)

    def total_hours(self) -> Expr:
        """The number of whole hours in a duration."""
        return apply("total_hours", self._moment)

    def total_minutes(self) -> Expr:
        """The number of whole minutes in a duration."""
        return apply("total_minutes", self._moment)

    def total_seconds(self) -> Expr:
        """The number of whole seconds in a duration."""
        return apply("total_seconds", self._moment)

    def truncate(self, every: str) -> Expr:
        """Round down to the start of a period, such as "1mo", "1w" or "15m". Weeks start on Monday."""
        periods.period(every)
        return apply("truncate", self._moment, every)

    def strftime(self, format: str) -> Expr:
        """Format the value as text, such as "2024-03" for the format "%Y-%m"."""
        periods.resolution(format)
        return apply("strftime", self._moment, format)

    def convert_time_zone(self, time_zone: str) -> Expr:
        """The same instant in another time zone. A timestamp without a zone is taken to be in UTC."""
        return apply("convert_time_zone", self._moment, time_zone)

    def replace_time_zone(
        self, time_zone: str | None, *, ambiguous: Literal["earliest", "latest", "null"] = "null"
    ) -> Expr:
        """The same clock time in another time zone, or in none.

        A time that the zone's clocks skipped becomes null. `ambiguous` decides one that they showed twice.
        """
        return apply("replace_time_zone", self._moment, time_zone, ambiguous)


class _Operands:
    """The operands of a `when` so far, as a linked list, so that a long chain is built in linear time."""

    __slots__ = ("before", "characters", "last")

    def __init__(self, before: _Operands | None, last: object) -> None:
        self.before, self.last = before, as_node(last)
        self.characters: int = (before.characters if before else 0) + len(self.last.text) + 1
        nodes.check_depth(self.last.depth)
        nodes.check_length(self.characters)

    def as_node_with(self, otherwise: object) -> Node:
        operands, link = [as_node(otherwise), self.last], self
        while link.before:
            link = link.before
            operands.append(link.last)
        return call("when", *reversed(operands))


class When:
    """A condition of `dh.when` that still needs its value."""

    def __init__(self, operands: _Operands) -> None:
        self._operands = operands

    def then(self, value: object) -> Then:
        """The value where the condition holds. Text here is a constant; write `dh.col(name)` for a column."""
        return Then(_Operands(self._operands, value))


class Then(Expr):
    """A `dh.when` without an `otherwise`, which is null wherever none of its conditions holds."""

    def __init__(self, operands: _Operands) -> None:
        self._operands = operands

    @cached_property
    def _node(self) -> Node:  # type: ignore[override]
        return self._operands.as_node_with(None)

    def __reduce__(self) -> tuple[Any, ...]:
        # The linked list is nested deeper than `pickle` and `copy` can follow.
        return _then, (self._node.args[:-1],)

    def when(self, condition: object) -> When:
        """Add a condition, for the rows where no earlier one holds."""
        return When(_Operands(self._operands, condition))

    def otherwise(self, value: object) -> Expr:
        """The value where none of the conditions holds."""
        return Expr(self._operands.as_node_with(value))


def _then(cases: tuple[Node, ...]) -> Then:
    first, *rest = map(Expr, cases)
    return Then(reduce(_Operands, rest, _Operands(None, first)))


def col(name: str) -> Expr:
    """The column of this name. As an argument of a metric, the plain name will do too.

    Examples:
        >>> round(study.ask(dh.rate(dh.col("amount") > dh.col("fit"))).value, 1)
        0.5
    """
    return Expr(column(name))


def lit(value: object) -> Expr:
    """A constant: a number, text, boolean, date, datetime, time, timedelta or None.

    Operators take plain constants too. `lit` is needed where text would be read as the name of a column.

    Examples:
        >>> round(study.ask(dh.accuracy("region", dh.lit("north"))).value, 1)  # always predict "north"
        0.5
    """
    return Expr(as_node(value))


def when(condition: object) -> When:
    """Choose a value for each row by the first condition that holds. A null condition does not hold.

    Examples:
        >>> x = dh.col("x")
        >>> size = dh.when(x > 1).then("high").when(x < -1).then("low").otherwise("middle")
        >>> {name: round(part.value, 1) for name, part in study.ask(dh.rate("label", by=size)).items()}
        {'high': 0.9, 'low': 0.0, 'middle': 0.3}
    """
    return When(_Operands(None, condition))


def date_diff(unit: str, start: object, end: object) -> Expr:
    """The number of calendar boundaries that are crossed from `start` to `end`, as in DuckDB.

    Args:
        unit: "year", "quarter", "month", "week", "day", "hour", "minute" or "second".
            Weeks alone are counted as whole runs of seven days.
        start: a date or a timestamp. Text here is a constant; write `dh.col(name)` for a column.
        end: the same for the other end.

    Examples:
        >>> quarters = dh.date_diff("quarter", "2023-12-31", dh.col("day"))  # the days are those of 2024
        >>> list(study.ask(dh.rate("label", by=quarters)))
        [1, 2, 3, 4]
    """
    arguments.choice("unit", unit, list(periods.UNITS), QueryError)
    return apply("date_diff", start, end, unit)


def unit_size(where: object = True) -> Expr:
    """In a study with units, the number of rows in this row's unit, or of those that meet a condition.

    With `sample_weight=1 / dh.unit_size()`, every unit counts alike in a metric, however many rows it has.

    Examples:
        >>> with dh.create("by-day", splits=dh.split(table, "days", key="day")) as by_day:
        ...     round(by_day.ask(dh.mean("amount", sample_weight=1 / dh.unit_size())).value)
        50
    """
    return apply("unit_size", col(where) if isinstance(where, str) else where)


def _distinct(values: Iterable[object]) -> Iterator[Node]:
    seen = set()
    for node in map(literal, values):
        if node.text not in seen:
            seen.add(node.text)
            yield node


def _compared(value: object) -> Node:
    if value is None:
        raise QueryError("A comparison with None is null on every row. Use .is_null() or .is_not_null().")
    return as_node(value)
