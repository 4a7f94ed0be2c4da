"""Columns that a hive layout keeps in folder names, such as `year=2024/`."""

import re
from collections.abc import Iterable, Mapping
from datetime import date
from urllib.parse import unquote

import pyarrow as pa

from daskholdout._query.dtypes import BOOLEAN, DATE, INTEGER, NULL, TEXT, DType

Partition = tuple[tuple[str, str | None], ...]

_NULL = "__HIVE_DEFAULT_PARTITION__"


def partition_of(folders: Iterable[str]) -> Partition:
    pairs = (folder.split("=", 1) for folder in folders if "=" in folder[1:])
    values = {unquote(name): unquote(value, errors="backslashreplace") for name, value in pairs}
    return tuple((name, None if value == _NULL else value) for name, value in values.items())


def infer(values: Iterable[str | None]) -> DType:
    """A partition column's type.

    It is text if two spellings would become one value, as "07" and "7" would.
    """
    dtypes = {_dtype_of(value) for value in values if value is not None}
    return TEXT if len(dtypes) > 1 else next(iter(dtypes), NULL)


def _dtype_of(value: str) -> DType:
    if re.fullmatch(r"0|-?[1-9][0-9]{0,18}", value) and -(2**63) <= int(value) < 2**63:
        return INTEGER
    if value in ("true", "false", "True", "False"):
        return BOOLEAN
    try:
        return DATE if date.fromisoformat(value).isoformat() == value else TEXT
    except ValueError:
        return TEXT


def typed(value: str | None, dtype: DType) -> pa.Array:
    """The value as an array of one, for a column of type `dtype`."""
    if value is None:
        return pa.nulls(1)
    return pa.array([value], pa.string()).cast(storage_type(TEXT if dtype == TEXT else _dtype_of(value)))


def with_constants(batch: pa.RecordBatch, constants: Mapping[str, pa.Array]) -> pa.RecordBatch:
    """Add a column for each of the values that `typed` gave."""
    for name, value in constants.items():
        batch = batch.append_column(name, pa.repeat(value[0], len(batch)))
    return batch


def storage_type(dtype: DType) -> pa.DataType:
    return {INTEGER: pa.int64(), BOOLEAN: pa.bool_(), DATE: pa.date32(), TEXT: pa.string()}.get(
        dtype, pa.null()
    )
