"""Expressions on dates and times, as integer arithmetic on microseconds.

A zoned timestamp is held in UTC. Its wall time is what its zone's clocks show, counted as if it were UTC.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from daskholdout._engine.kernel import opcodes as oc
from daskholdout._query import nodes, periods, zones
from daskholdout._query.nodes import Node
from daskholdout._query.periods import DAY, HOUR, MINUTE, SECOND, Period

if TYPE_CHECKING:
    from daskholdout._engine.lowering.core import Lowering

_CLOCK = {"hour": (HOUR, 24), "minute": (MINUTE, 60), "second": (SECOND, 60)}
OPS = {
    *nodes.DATE_PARTS,
    *nodes.TIME_PARTS,
    *nodes.DURATION_UNITS,
    *nodes.ZONE_CHANGES,
    *("date", "time", "truncate", "date_diff"),
}


def _operator(code: int) -> Callable[[_Whole, _Whole | int], _Whole]:
    return lambda self, other: self.apply(code, other)


class _Whole:
    """An instruction that gives integers. Arithmetic on it adds more instructions."""

    def __init__(self, to: Lowering, number: int) -> None:
        self.to, self.number = to, number

    __add__, __sub__, __mul__ = _operator(oc.INT_ADD), _operator(oc.INT_SUB), _operator(oc.INT_MUL)
    __floordiv__, __mod__ = _operator(oc.INT_FLOORDIV), _operator(oc.INT_MOD)

    def apply(self, code: int, other: _Whole | int) -> _Whole:
        operand = other.number if isinstance(other, _Whole) else self.to.add(oc.CONSTANT, k=other)
        return _Whole(self.to, self.to.add(code, self.number, operand))

    def floor(self, step: int) -> _Whole:
        return self - self % step

    def part(self, which: int) -> _Whole:
        return _Whole(self.to, self.to.add(oc.CALENDAR, self.number, k=which))

    def toward_zero(self, divisor: int) -> _Whole:
        size = self.apply(oc.INT_ABS, self) // divisor
        return self.choose(oc.INT_AT_LEAST, size, size * -1)

    def choose(self, test_against_zero: int, if_so: _Whole, if_not: _Whole) -> _Whole:
        truth = self.to.add(test_against_zero, self.number)
        return _Whole(self.to, self.to.add(oc.CHOOSE, truth, if_so.number, if_not.number))


class _Clocks(NamedTuple):
    """Converts between UTC and the wall time of one zone, or of none."""

    zone: str | None

    def wall(self, moment: _Whole) -> _Whole:
        if self.zone in (None, "UTC"):
            return moment
        return moment + _offset(moment, *zones.offsets(self.zone))

    def utc(self, wall: _Whole, ambiguous: str, has_skipped: bool = True) -> _Whole:
        """A time that the clocks skipped is read as if they had not changed yet, or else is null."""
        if self.zone in (None, "UTC"):
            return wall
        changes, offsets = zones.offsets(self.zone)
        edges, values = [], offsets[:1]
        for change, (old, new) in zip(changes, pairwise(offsets), strict=True):
            shown_twice = {"earliest": old, "latest": new, "null": oc.NULL_INT}[ambiguous]
            edges += sorted([change + old, change + new])
            values += [shown_twice if new < old else old if has_skipped else oc.NULL_INT, new]
        return wall - _offset(wall, edges, values)


def _offset(moment: _Whole, edges: Sequence[int], values: Sequence[int]) -> _Whole | int:
    if not edges:
        return values[0]
    in_first_cycle = (moment - zones.REPEATS_FROM) % zones.CYCLE + zones.REPEATS_FROM
    moment, with_table = moment.apply(oc.INT_LOWER_TO, in_first_cycle), moment.to.assembler.with_table
    stretch = with_table(oc.SEARCH_INT, moment.number, np.array(edges, np.int64))
    return _Whole(moment.to, with_table(oc.LOOKUP, stretch, np.array([*values, oc.NULL_INT], np.int64)))


def lower(to: Lowering, node: Node) -> int:
    if node.op == "date_diff":
        return _difference(to, *node.args).number
    subject, *settings = node.args
    dtype = to.types.of(subject)
    value, clocks = _Whole(to, to.value(subject, dtype)), _Clocks(dtype.zone)
    match node.op, *(each.value for each in settings):
        case "truncate", every:
            return _truncated(value, clocks, periods.period(every)).number
        case "convert_time_zone", _:
            return value.number
        case "replace_time_zone", zone, ambiguous:
            is_same = zone == dtype.zone
            return (value if is_same else _Clocks(zone).utc(clocks.wall(value), ambiguous, False)).number
        case "at_time_zone", zone:
            return (_Clocks(zone).wall(value) if dtype.zone else _Clocks(zone).utc(value, "latest")).number
    if node.op in nodes.DURATION_UNITS:
        return value.toward_zero(nodes.DURATION_UNITS[node.op]).number
    return _part(node.op, clocks.wall(value)).number


def to_be_formatted(to: Lowering, node: Node, format: str) -> int:
    """Wall times, made equal wherever the format cannot tell them apart."""
    dtype = to.types.of(node)
    wall = _Clocks(dtype.zone).wall(_Whole(to, to.value(node, dtype)))
    return wall.floor(periods.resolution(format)).number


def _part(op: str, wall: _Whole) -> _Whole:
    if op in _CLOCK:
        unit, cycle = _CLOCK[op]
        return wall // unit % cycle
    if op in ("date", "time"):
        return wall.floor(DAY) if op == "date" else wall % DAY
    if op in ("week", "iso_year"):
        # An ISO week belongs to the year of its Thursday.
        thursday = wall - (wall.part(oc.WEEKDAY) - 4) * DAY
        return (thursday.part(oc.ORDINAL_DAY) + 6) // 7 if op == "week" else thursday.part(oc.YEAR)
    return wall.part(getattr(oc, op.upper()))


def _months_since_1970(wall: _Whole) -> _Whole:
    return wall.part(oc.YEAR) * 12 + wall.part(oc.MONTH) - (1970 * 12 + 1)


def _start_of_month(months_since_1970: _Whole) -> _Whole:
    # Years that start in March put the leap day last.
    months = months_since_1970 + (1970 * 12 - 2)
    year, since_march = months // 12, (months % 12 * 153 + 2) // 5
    return (year * 365 + year // 4 - year // 100 + year // 400 + since_march - 719_468) * DAY


def _truncated(moment: _Whole, clocks: _Clocks, period: Period) -> _Whole:
    wall = clocks.wall(moment)
    if period.months:
        start = _start_of_month(_months_since_1970(wall).floor(period.months))
    else:
        start = wall - (wall - period.origin) % period.length
    earliest = clocks.utc(start, "earliest")
    if period.is_of_days or earliest is start:
        return earliest
    # The hour that the clocks show twice is two periods.
    latest = clocks.utc(start, "latest")
    return (moment - latest).choose(oc.INT_AT_LEAST, latest, earliest)


def _difference(to: Lowering, start: Node, end: Node, unit: Node) -> _Whole:
    dtype, period = to.types.common((start, end)), periods.period(periods.UNITS[unit.value])
    clocks, ends = _Clocks(dtype.zone), [_Whole(to, to.value(each, dtype)) for each in (start, end)]
    if not period.is_of_days:
        first, last = (each - clocks.wall(each) % period.length for each in ends)
        return (last - first).toward_zero(period.length)
    if period.months:
        first, last = (_months_since_1970(clocks.wall(each)) // period.months for each in ends)
        return last - first
    first, last = (clocks.wall(each) // DAY for each in ends)
    return (last - first).toward_zero(period.length // DAY)
