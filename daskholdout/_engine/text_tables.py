"""The tables in which the kernel looks up text, and how many rows can have theirs in memory at once."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskholdout._arrays import Ints
from daskholdout._engine import text
from daskholdout._engine.columns import UNIT_IDS, Column, Input, padded, text_column
from daskholdout._engine.kernel.interpreter import raise_if_stopped
from daskholdout._engine.kernel.opcodes import NONE
from daskholdout._query.nodes import TEXT_CHANGES

_MOST_BYTES = 64 << 20  # of one scan's tables
_FEWEST_ROWS = 64
# Text that is ranked is copied, hashed and sorted on its way into the vocabulary.
_BYTES_TO_RANK, _COPIES_TO_RANK = 64, 3


class Formatted(NamedTuple):
    """Text that `strftime` makes of an expression, and that a program reads as it would a column."""

    moment: str  # as JSON
    format: str


class TextLookup(NamedTuple):
    """Steps applied to a text column. A result that is still text becomes its rank in the vocabulary."""

    source: Input | Formatted
    steps: text.Steps

    @property
    def is_ranked(self) -> bool:
        return not self.steps or self.steps[-1].op in TEXT_CHANGES


class Table(NamedTuple):
    """What LOOKUP takes as `k` and `m`."""

    entries: Ints
    null_at: int


def stretches(
    lookups: Iterable[TextLookup], columns: Mapping[Input, Column], rows: int
) -> Iterator[tuple[Mapping[Input, Column], int]]:
    """Runs of rows whose tables fit in memory. Each has whole units, and only its own distinct values."""
    step = _rows_that_fit(lookups, columns, rows)
    if step == rows:
        yield columns, rows
        return
    first = 0
    while first < rows:
        stop = min(first + step, rows)
        if units := columns.get(UNIT_IDS):
            stop = int(np.searchsorted(units.values[:rows], units.values[stop - 1], "right"))
        yield {source: _part(column, first, stop) for source, column in columns.items()}, stop - first
        first = stop


def _rows_that_fit(lookups: Iterable[TextLookup], columns: Mapping[Input, Column], rows: int) -> int:
    bits: Counter[int] = Counter()  # for each distinct value, by how many of them there can be
    for lookup in lookups:
        if isinstance(lookup.source, Formatted):
            # It has no dictionary until one is made, which costs about as much as ranking.
            distinct, length, is_copied = rows, 3 * len(lookup.source.format), True
        else:
            words = columns[lookup.source].dictionary
            assert words is not None
            distinct, length, is_copied = len(words), words.nbytes // (len(words) or 1), lookup.is_ranked
        if is_copied:
            bits[distinct] += 8 * (_BYTES_TO_RANK + _COPIES_TO_RANK * length)
        else:
            bits[distinct] += 1 if lookup.steps[-1].op in text.TESTS else 64
    if sum(each * distinct for distinct, each in bits.items()) <= 8 * _MOST_BYTES:
        return rows
    step, copied = (rows + 1) // 2, 8 * sum(column.values.itemsize for column in columns.values())
    while step > _FEWEST_ROWS and (
        copied * step + sum(each * min(distinct, step) for distinct, each in bits.items()) > 8 * _MOST_BYTES
    ):
        step = (step + 1) // 2
    return step


def _part(column: Column, first: int, stop: int) -> Column:
    values = column.values[first:stop]
    if column.dictionary is not None and len(column.dictionary) > len(values):
        codes = pa.array(values, mask=values < 0).dictionary_encode()
        return text_column([codes.indices], column.dictionary.take(codes.dictionary))
    copy = padded(len(values), values.dtype)
    copy[: len(values)] = values
    return replace(column, values=copy)


def formatted(moments: Ints, format: str) -> Column:
    codes = pa.array(moments).dictionary_encode()
    words = text.strftime(codes.dictionary, format).dictionary_encode()
    return text_column([words.indices.take(codes.indices)], words.dictionary)


def build(
    lookups: Mapping[TextLookup, int], columns: Mapping[Input | Formatted, Column], constants: pa.Array
) -> tuple[dict[int, Table], pa.Array]:
    """Each lookup's table under its instruction's number, and the vocabulary, which has the constants too."""
    tables, ranked = {}, {}
    # Neighbours often differ only in their last step, as do many tests of one column in lower case.
    start, prepared = None, None
    for lookup, number in lookups.items():
        raise_if_stopped()
        source, steps = lookup
        if start != (source, steps[:-1]):
            start, prepared = (source, steps[:-1]), text.apply(steps[:-1], columns[source].dictionary)
        results = text.apply(steps[-1:], prepared)
        if lookup.is_ranked:
            ranked[number] = results
        else:
            tables[number] = _table(results)
    if not (ranked or len(constants)):
        return tables, constants
    vocabulary = pa.concat_arrays([constants, *ranked.values()]).unique().drop_null().sort()
    if ranked:
        # In one call, since each call hashes the whole vocabulary.
        ranks, at = pc.index_in(pa.concat_arrays(list(ranked.values())), vocabulary), 0
        for number, results in ranked.items():
            tables[number], at = _table(ranks[at : at + len(results)]), at + len(results)
    return tables, vocabulary


def _table(results: pa.Array) -> Table:
    if results.type != pa.bool_():
        return Table(text.lookup_table(results), len(results))
    packed = np.packbits(results.to_numpy(zero_copy_only=False), bitorder="little")
    entries = np.zeros(len(packed) // 8 + 1, np.int64)
    entries.view(np.uint8)[: len(packed)] = packed
    return Table(entries, NONE)
