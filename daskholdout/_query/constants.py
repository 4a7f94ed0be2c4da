"""The type of a constant, and its value beside a column of another type."""

import datetime as dt
from typing import Any

from daskholdout._query import zones
from daskholdout._query.dtypes import (
    BOOLEAN,
    DATE,
    DURATION,
    FLOAT,
    INTEGER,
    NULL,
    TEXT,
    TIME,
    TIMESTAMP,
    DType,
)
from daskholdout._query.nodes import MICROSECOND
from daskholdout.errors import QueryError

_TYPES = {
    type(None): NULL,
    bool: BOOLEAN,
    int: INTEGER,
    float: FLOAT,
    str: TEXT,
    dt.date: DATE,
    dt.time: TIME,
    dt.timedelta: DURATION,
}


def type_of(value: Any) -> DType:
    if isinstance(value, dt.datetime):
        return DType("timestamp", "UTC") if value.tzinfo else TIMESTAMP
    return _TYPES[type(value)]


def read_as(value: Any, dtype: DType) -> Any:
    """Parse ISO text that stands beside a date, a timestamp or a time. Any other value is unchanged."""
    if not isinstance(value, str) or dtype.kind not in ("date", "timestamp", "time"):
        return value
    try:
        if dtype.kind != "time":
            return dt.datetime.fromisoformat(value)
        if (time := dt.time.fromisoformat(value)).tzinfo is None:
            return time
    except ValueError:
        pass
    example = "17:30" if dtype.kind == "time" else "2013-06-30 or 2013-06-30 17:30"
    raise QueryError(f"The text {value[:50]!r} is not a {dtype.kind}. Write it as {example}.")


def as_number(value: Any, dtype: DType) -> float:
    """A constant as the engine holds it beside values of this type. An integer stays exact."""
    return value if isinstance(value, int | float) else _microseconds(read_as(value, dtype), dtype.zone)


def _microseconds(value: dt.date | dt.time | dt.timedelta, zone: str | None) -> int:
    """A duration, a time since midnight or a moment since 1970. A naive moment is read in `zone`."""
    if isinstance(value, dt.timedelta):
        return value // MICROSECOND
    if isinstance(value, dt.time):
        value = dt.datetime.combine(dt.date(1970, 1, 1), value)
    elif not isinstance(value, dt.datetime):
        value = dt.datetime.combine(value, dt.time())
    if value.tzinfo is None:
        value = value.replace(tzinfo=zones.zone(zone or "UTC"))
    return (value - dt.datetime(1970, 1, 1, tzinfo=dt.UTC)) // MICROSECOND


def as_text(microseconds: int, dtype: DType) -> str:
    """A date or a timestamp in ISO 8601, which `read_as` reads back. A zoned one is in its local time."""
    moment = dt.datetime(1970, 1, 1) + microseconds * MICROSECOND
    if dtype.zone:
        moment = moment.replace(tzinfo=dt.UTC).astimezone(zones.zone(dtype.zone))
    return str(moment.date() if dtype == DATE else moment)
