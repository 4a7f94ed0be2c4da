"""Columns as the kernel reads them: flat, narrow, padded to a block, with nulls as special values."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import DTypeLike, NDArray

from daskholdout._engine.kernel import coding
from daskholdout._engine.kernel.opcodes import BLOCK
from daskholdout._query.dtypes import UNSUPPORTED, DType

_GRID_SAMPLE = 1000
_MANY_CHUNKS = 100


class Input(NamedTuple):
    """A column that a program reads."""

    name: str
    dtype: DType
    output: int | None = None  # this output of the model whose hash is `name`

    @property
    def is_stored(self) -> bool:
        return self.output is None and self != UNIT_IDS

    @property
    def row_bytes(self) -> int:
        """The most that a row of its `Column` takes, but for a dictionary."""
        return {"boolean": 1, "text": 4, "float": 10}.get(self.dtype.kind, 8)


UNIT_IDS = Input("", UNSUPPORTED)


class Codes(NamedTuple):
    grid: NDArray[np.float64]
    values: NDArray[np.int16]
    addresses: tuple[int, int]  # of both


@dataclass
class Column:
    values: NDArray[Any]
    has_nulls: bool
    dictionary: pa.Array | None = None
    _was_compared: bool = field(default=False, init=False)
    _codes: Codes | None = field(default=None, init=False)

    @cached_property
    def address(self) -> int:
        return self.values.ctypes.data

    @property
    def nbytes(self) -> int:
        """The memory taken, with room for codes that floats may get later, since Dask asks only once."""
        codes = 2 * len(self.values) * (self.values.dtype.kind == "f")
        return int(self.values.nbytes + codes + (0 if self.dictionary is None else self.dictionary.nbytes))

    def codes(self) -> Codes | None:
        """Two-byte codes in the floats' order, for a scan that compares them.

        They are worth keeping only from the second such scan.
        """
        if self._was_compared and not self._codes:
            values, rows = self.values, len(self.values)
            grid, codes = coding.grid_over(values[:: max(1, rows // _GRID_SAMPLE)]), padded(rows, np.int16)
            coding.encode_column(
                codes.ctypes.data, values.ctypes.data, values.itemsize, grid.ctypes.data, rows
            )
            self._codes = Codes(grid, codes, (grid.ctypes.data, codes.ctypes.data))
        self._was_compared = True
        return self._codes


def padded(rows: int, dtype: DTypeLike) -> NDArray[Any]:
    """Room for whole blocks, from the start of a cache line."""
    size = -(-rows // BLOCK) * BLOCK * np.dtype(dtype).itemsize
    memory = np.empty(size + 64, np.uint8)
    values = memory[-memory.ctypes.data % 64 :][:size].view(dtype)
    values[rows:] = 0
    return values


def to_column(source: Input, chunks: Sequence[pa.Array]) -> Column:
    kind = source.dtype.kind
    if kind != "text" and len(chunks) > _MANY_CHUNKS:
        # One call for all costs less than a few for each.
        chunks = [pa.concat_arrays(list(alike)) for _, alike in groupby(chunks, lambda chunk: chunk.type)]
    if kind == "float":
        single = all(chunk.type == pa.float32() for chunk in chunks)
        # A chunk is in the processor's cache just after it is copied.
        least: list[float] = []
        values = _gather(chunks, np.float32 if single else np.float64, np.nan, least)
        return Column(values, bool(np.isnan(least).any()))
    if kind == "text":
        common = pa.dictionary(pa.int32(), pa.large_string())
        unified = (
            pa.chunked_array([chunk.cast(common) for chunk in chunks], common).unify_dictionaries().chunks
        )
        dictionary = unified[0].dictionary if unified else pa.array([], pa.large_string())
        return text_column([chunk.indices for chunk in unified], dictionary)
    if kind == "boolean":
        return _integers([chunk.cast(pa.int8()) for chunk in chunks], 1)
    if kind != "integer":
        chunks = [chunk.view(pa.int64()) for chunk in chunks]
    widths = {chunk.type for chunk in chunks}
    ends = [pc.min_max(pa.chunked_array([each for each in chunks if each.type == width])) for width in widths]
    reach = max((abs(end or 0) for pair in ends for end in pair.as_py().values()), default=0)
    if reach == 2**63:
        # The least int64 stands for null, so a real one moves up by one.
        chunks = [pc.max_element_wise(chunk, 1 - 2**63, skip_nulls=False) for chunk in chunks]
    return _integers(chunks, reach)


def text_column(codes: Sequence[pa.Array], dictionary: pa.Array) -> Column:
    return _integers(codes, len(dictionary), dictionary)


def _integers(chunks: Sequence[pa.Array], reach: int, dictionary: pa.Array | None = None) -> Column:
    dtype = next((each for each in (np.int8, np.int16, np.int32) if reach <= np.iinfo(each).max), np.int64)
    has_nulls = any(chunk.null_count for chunk in chunks)
    return Column(_gather(chunks, dtype, np.iinfo(dtype).min), has_nulls, dictionary)


def _gather(
    chunks: Sequence[pa.Array], dtype: DTypeLike, null: float, least: list[float] | None = None
) -> NDArray[Any]:
    """The chunks end to end. Each one's least value, or NaN, is added to `least`."""
    values, start = padded(sum(map(len, chunks)), dtype), 0
    for chunk in chunks:
        if chunk.null_count:
            chunk = chunk.cast(pa.from_numpy_dtype(dtype), safe=False).fill_null(null)
        values[start : start + len(chunk)] = chunk.to_numpy()
        if least is not None:
            least.append(values[start : start + len(chunk)].min(initial=0))
        start += len(chunk)
    return values
