"""Converts the many types that Arrow stores to the few that a query sees. No value can make this raise."""

from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskholdout._data import pandas_types
from daskholdout._query import dtypes
from daskholdout._query.dtypes import DType

_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_DAY_US = 86_400 * 10**6
# The very ends of int64 stand for infinity in DuckDB and for NaT in NumPy.
_LARGEST_US = 2**63 - 2

_SIGNED = {pa.uint8(): pa.int16(), pa.uint16(): pa.int32(), pa.uint32(): pa.int64()}
_TEXTS = (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary(), pa.binary_view())
_DTYPE_TESTS = (
    (pa.types.is_null, dtypes.NULL),
    (pa.types.is_boolean, dtypes.BOOLEAN),
    (pa.types.is_uint64, dtypes.FLOAT),
    (pa.types.is_integer, dtypes.INTEGER),
    (pa.types.is_floating, dtypes.FLOAT),
    (pa.types.is_decimal, dtypes.FLOAT),
    (_TEXTS.__contains__, dtypes.TEXT),
    (pa.types.is_fixed_size_binary, dtypes.TEXT),
    (pa.types.is_date, dtypes.DATE),
    (pa.types.is_time, dtypes.TIME),
    (pa.types.is_duration, dtypes.DURATION),
)
# Types that need no cast. Skipping it saves time when there are thousands of small files.
_READY = {
    pa.bool_().id: dtypes.BOOLEAN,
    **dict.fromkeys([pa.int8().id, pa.int16().id, pa.int32().id, pa.int64().id], dtypes.INTEGER),
    **dict.fromkeys([pa.float32().id, pa.float64().id], dtypes.FLOAT),
}


def dtype_of(storage: pa.DataType) -> DType:
    if pandas_types.has_labels(storage):
        return dtypes.TEXT
    if isinstance(storage, pa.BaseExtensionType):
        return dtypes.BOOLEAN if storage == pa.bool8() else dtype_of(storage.storage_type)
    if pa.types.is_dictionary(storage):
        return dtype_of(storage.value_type)
    if pa.types.is_timestamp(storage):
        return DType("timestamp", storage.tz)
    return next((dtype for test, dtype in _DTYPE_TESTS if test(storage)), dtypes.UNSUPPORTED)


def common_dtype(first: DType, second: DType) -> DType | None:
    """The type that holds the values of both, if there is one."""
    pair = {first, second} - {dtypes.NULL}
    if len(pair) < 2:
        return next(iter(pair), dtypes.NULL)
    if pair == {dtypes.INTEGER, dtypes.FLOAT}:
        return dtypes.FLOAT
    if pair == {dtypes.DATE, dtypes.TIMESTAMP}:
        return dtypes.TIMESTAMP
    return DType("timestamp", "UTC") if first.zone and second.zone else None


def canonical_type(dtype: DType) -> pa.DataType:
    """The widest Arrow type that `canonical` gives for `dtype`."""
    if dtype.kind in ("date", "timestamp"):
        return pa.timestamp("us", dtype.zone)
    return {
        "boolean": pa.bool_(),
        "integer": pa.int64(),
        "float": pa.float64(),
        "text": pa.dictionary(pa.int32(), pa.string()),
        "time": pa.time64("us"),
        "duration": pa.duration("us"),
    }.get(dtype.kind, pa.null())


def canonical(array: pa.Array, dtype: DType) -> pa.Array:
    """Convert to the form that the engine reads, without a copy if it has that form already."""
    if _READY.get(array.type.id) == dtype:
        return array
    if pandas_types.has_labels(array.type):
        # A manifest of formats 1 to 3 may have pandas' periods as integers.
        array = pandas_types.labels(array) if dtype == dtypes.TEXT else array.storage
    is_id = dtype == dtypes.TEXT and pa.types.is_integer(array.type)
    if is_id or (dtype in (dtypes.INTEGER, dtypes.TEXT) and is_exact(array.type)):
        array = _whole_numbers(array, dtype)
    stored = dtype_of(array.type)
    if stored in (dtypes.NULL, dtypes.UNSUPPORTED) or common_dtype(stored, dtype) is None:
        return pa.nulls(len(array), canonical_type(dtype))
    if dtype == dtypes.TEXT:
        return _text(array)
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if isinstance(array, pa.ExtensionArray):
        array = array.storage
    if stored == dtypes.BOOLEAN:
        return array.cast(pa.bool_())
    if dtype == dtypes.INTEGER:
        return array.cast(_SIGNED.get(array.type, array.type))
    if pa.types.is_decimal(array.type):
        return _decimal_to_float(array)
    if dtype == dtypes.FLOAT:
        narrow = array.type in (pa.float16(), pa.float32())
        return array.cast(pa.float32() if narrow else pa.float64(), safe=False)
    return _microseconds(array, dtype).view(canonical_type(dtype))


def is_exact(storage: pa.DataType) -> bool:
    """Whether the type holds exact numbers that may not fit the engine's own types."""
    storage = storage.value_type if pa.types.is_dictionary(storage) else storage
    return bool(pa.types.is_decimal(storage) or pa.types.is_uint64(storage))


def _whole_numbers(array: pa.Array, dtype: DType) -> pa.Array:
    """Decimals or uint64 as int64 or as their digits. `create` has seen that they are whole, and fit."""
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if pa.types.is_decimal(array.type):
        wide = pa.decimal256(76, 0) if array.type.bit_width == 256 else pa.decimal128(38, 0)
        array = array.cast(wide, safe=False)
    return array.cast(pa.int64() if dtype == dtypes.INTEGER else pa.string(), safe=False)


def _decimal_to_float(array: pa.Array) -> pa.Array:
    """The float nearest to each decimal. Arrow's own cast can miss it, so that 1.10 would differ from 1.1."""
    scale = array.type.scale
    if array.type.bit_width == 128 and 0 <= scale <= 22:
        unscaled = array.view(pa.decimal128(array.type.precision, 0))
        try:
            # Both operands are exact, which the safe casts ensure, so the quotient is rounded once.
            return pc.divide(unscaled.cast(pa.int64()).cast(pa.float64()), float(10**scale))
        except pa.ArrowInvalid:
            pass
    return array.cast(pa.large_string()).cast(pa.float64())


def _microseconds(array: pa.Array, dtype: DType) -> pa.Array:
    if pa.types.is_date(array.type):
        tick_ns = _DAY_US * 1000 if array.type == pa.date32() else _NANOSECONDS["ms"]
    else:
        tick_ns = _NANOSECONDS[array.type.unit]
    ticks = array.view(pa.int32() if array.type.bit_width == 32 else pa.int64()).cast(pa.int64())
    if tick_ns == 1:
        missing = ticks.is_null().to_numpy(zero_copy_only=False) if ticks.null_count else None
        ticks = pa.array(np.floor_divide(ticks.fill_null(0).to_numpy(), 1000), mask=missing)
    factor = max(tick_ns // 1000, 1)
    high = (_DAY_US - 1 if dtype == dtypes.TIME else _LARGEST_US) // factor
    low = 0 if dtype == dtypes.TIME else -high
    least, greatest = (end.as_py() for end in pc.min_max(ticks).values())
    if least is not None and (least < low or greatest > high):
        ticks = pc.if_else(pc.and_(pc.greater_equal(ticks, low), pc.less_equal(ticks, high)), ticks, None)
    return ticks if factor == 1 else pc.multiply(ticks, factor)


def _text(array: pa.Array) -> pa.Array:
    is_uuid = array.type == pa.uuid()
    if isinstance(array, pa.ExtensionArray):
        array = array.storage
    if not pa.types.is_dictionary(array.type):
        array = array.cast(pa.large_binary()).dictionary_encode()
    codes, words = array.indices.cast(pa.int32()), array.dictionary
    if is_uuid:
        words = pa.array([str(UUID(bytes=word)) for word in words.to_pylist()], pa.large_string())
    elif words.type != pa.string():
        words = words.cast(pa.large_binary()).view(pa.large_string())
    try:
        words.validate(full=True)
    except pa.ArrowInvalid:
        raw = words.cast(pa.large_binary()).to_pylist()
        escaped = [None if word is None else word.decode(errors="backslashreplace") for word in raw]
        return pa.array(escaped, pa.large_string()).dictionary_encode().take(codes)
    if words.null_count:
        return words.dictionary_encode().take(codes)
    return pa.DictionaryArray.from_arrays(codes, words, safe=False)
