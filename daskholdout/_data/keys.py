"""Seeded hashes that decide a row's split and tell units apart. A change would move every user's splits."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pandas.util import hash_array

from daskholdout._data import pandas_types
from daskholdout._data.columns import canonical, dtype_of
from daskholdout._query.dtypes import FLOAT, TEXT, UNSUPPORTED
from daskholdout.errors import UsageError

Words = NDArray[np.uint64]

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_NULL = np.uint64(0xA5C152F3D96B7E41)


def hash_positions(start: int, rows: int, seed: int) -> Words:
    return _absorb(_initial_state(seed), np.arange(start, start + rows, dtype=np.uint64))


def hash_keys(table_or_batch: pa.Table | pa.RecordBatch, columns: Sequence[str], seed: int) -> Words:
    """One hash a row, of the key's value and not of how it is stored. NaN and null are one value."""
    state = np.full(table_or_batch.num_rows, _initial_state(seed))
    for name in columns:
        column = table_or_batch.column(name)
        if dtype_of(column.type) == UNSUPPORTED:
            raise UsageError(
                f"Column {name!r} has type {column.type} and cannot be a key. Use a flat column."
            )
        chunks = column.chunks if isinstance(column, pa.ChunkedArray) else [column]
        state = _absorb(state, np.concatenate([state[:0], *map(_words, chunks)]))
    return state


def _initial_state(seed: int) -> np.uint64:
    return np.uint64(np.random.SeedSequence(seed).generate_state(1, np.uint64)[0])


def _absorb(state: Words | np.uint64, words: Words) -> Words:
    return _splitmix64(state ^ _splitmix64(words))


def _splitmix64(words: Words) -> Words:
    words = words + _GOLDEN
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> np.uint64(31))


def _words(array: pa.Array) -> Words:
    """64 bits for each value, equal where the values are."""
    if array.null_count == len(array):
        return np.full(len(array), _NULL)
    if pandas_types.is_period(array.type):
        array = array.storage
    dtype = dtype_of(array.type)
    if dtype == TEXT:
        array = canonical(array, TEXT)
        texts = array.dictionary.cast(pa.large_binary()).to_numpy(zero_copy_only=False)
        words = hash_array(texts, categorize=False)[array.indices.fill_null(0).to_numpy()]
    elif pa.types.is_dictionary(array.type):
        return _words(array.dictionary_decode())
    elif pa.types.is_integer(array.type):
        words = array.fill_null(0).to_numpy().astype(np.uint64)
    elif dtype == FLOAT:
        words = _float_words(array)
    else:
        array = canonical(array, dtype)
        words = array.cast(pa.int64()).fill_null(0).to_numpy().astype(np.uint64)
    return np.where(pc.is_valid(array).to_numpy(zero_copy_only=False), words, _NULL)


def _float_words(array: pa.Array) -> Words:
    """A whole number gets the bits of the integer that it equals."""
    values = canonical(array, FLOAT).cast(pa.float64()).to_numpy(zero_copy_only=False)
    words: Words = np.where(np.isnan(values), _NULL, values.view(np.uint64))
    whole = (values == np.floor(values)) & (np.abs(values) < 2.0**64)
    magnitudes = np.abs(values[whole]).astype(np.uint64)
    words[whole] = np.where(values[whole] < 0, -magnitudes, magnitudes)
    if pa.types.is_decimal(array.type):
        # Long ids often come as decimals, with more digits than a float keeps.
        long = np.flatnonzero(np.abs(values) >= 2.0**53)
        words[long] = np.array([int(value) % 2**64 for value in array.take(long).to_pylist()], np.uint64)
    return words
