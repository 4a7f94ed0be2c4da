"""Says which rows lie before the cutoff of a split in time."""

import datetime as dt
import re
import reprlib
from contextlib import suppress
from dataclasses import dataclass
from numbers import Integral

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from daskholdout._arguments import finite
from daskholdout._data.columns import canonical, dtype_of
from daskholdout._query.constants import as_number
from daskholdout._query.dtypes import FLOAT, INTEGER, NULL, TEXT, TIMESTAMP, DType
from daskholdout.errors import DataError, UsageError

Moment = str | dt.date | float | np.datetime64

# pandas would also read "now", and a year with two digits.
_ISO = r"^\d{4}(-\d\d(-\d\d([T ]\d\d(:\d\d(:\d\d(\.\d+)?)?)?)?)?)?$"


@dataclass(frozen=True)
class Cutoff:
    column: str
    dtype: DType
    value: dt.datetime | float

    @classmethod
    def of(cls, column: str, given: Moment, schema: pa.Schema) -> "Cutoff":
        storage = schema.field(column).type
        dtype = dtype_of(storage)
        if dtype == NULL:
            raise DataError(f"The time column {column!r} is empty. Name one that holds dates or numbers.")
        is_extension = isinstance(storage, pa.BaseExtensionType)
        if is_extension or dtype.kind not in ("date", "timestamp", "integer", "float", "text"):
            raise UsageError(
                f"The time column {column!r} has type {storage}. Convert it to dates, timestamps or numbers."
            )
        is_number = dtype in (INTEGER, FLOAT)
        return cls(column, dtype, _number(column, given) if is_number else _moment(column, given, dtype))

    @property
    def recorded(self) -> str | float:
        return self.value.isoformat() if isinstance(self.value, dt.datetime) else self.value

    def sides(self, batch: pa.RecordBatch) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """The rows before the cutoff, and those from it on. A row without a time is in neither."""
        times = canonical(batch.column(self.column), self.dtype)
        if self.dtype == TEXT:
            times = self._parsed(times.dictionary).take(times.indices)
        if isinstance(self.value, dt.datetime):
            times = times.cast(pa.int64())
        edge = as_number(self.value, self.dtype)
        known = pc.invert(times.is_null(nan_is_null=True)).to_numpy(zero_copy_only=False)
        # NumPy rounds the cutoff to a float32 column's type, so the row that shows that value is on it.
        with np.errstate(over="ignore"):
            before = times.fill_null(0).to_numpy() < edge
        return known & before, known & ~before

    def _parsed(self, words: pa.Array) -> pa.Array:
        iso = pc.if_else(pc.match_substring_regex(words, _ISO), words, None)
        stamps = pd.to_datetime(iso.to_pandas(), format="ISO8601", errors="coerce")
        if stamps.hasnans:
            # The message shows only the value's form, since the value may be the holdout's.
            form = re.sub(r"[^\W\d]", "x", re.sub(r"\d", "9", words[int(stamps.isna().argmax())].as_py()))
            raise DataError(
                f"The time column {self.column!r} is text, and a value of the form {reprlib.repr(form)} "
                "is not a date like 2024-11-01 or 2024-11-01 17:30. Convert the column to dates or numbers, "
                "or for a CSV pass `date_format`."
            )
        return canonical(pa.array(stamps), TIMESTAMP)


def _number(column: str, given: object) -> float:
    if isinstance(given, str):
        for read in (int, float):
            with suppress(ValueError):
                return _number(column, read(given))
    if isinstance(given, Integral) and not isinstance(given, bool) and abs(int(given)) < 2**63:
        return int(given)
    return finite(f"The time column {column!r} holds numbers, so `cutoff`", given)


def _moment(column: str, given: object, dtype: DType) -> dt.datetime:
    stamp = pd.NaT
    if isinstance(given, dt.date | np.datetime64) or (isinstance(given, str) and re.match(r"\d{4}", given)):
        with suppress(ValueError, OverflowError):
            stamp = pd.to_datetime(given, format="ISO8601")
    if stamp is pd.NaT or not dt.MINYEAR < stamp.year < dt.MAXYEAR:
        raise UsageError(
            f"The time column {column!r} holds {'text' if dtype == TEXT else 'dates'}, so `cutoff` must be a "
            f"date, a datetime, or text like '2024-11-01' or '2024-11-01 17:30', not {reprlib.repr(given)}."
        )
    if stamp.tzinfo and not dtype.zone:
        raise UsageError(
            f"`cutoff` has a time zone, but the column {column!r} has none. "
            "Give the cutoff without a zone, as the column's own clock shows it."
        )
    return stamp.to_pydatetime(warn=False)
