"""A shard is the part of a split that one task handles: some row groups, or some of the units."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from daskholdout._data.columns import canonical
from daskholdout._data.keys import Words
from daskholdout._data.manifest import Manifest, Piece
from daskholdout._data.reading import read
from daskholdout._data.units import Key
from daskholdout._engine.columns import UNIT_IDS, Column, Input, padded, to_column
from daskholdout._engine.predictions import AnyScorer, KeptScorer
from daskholdout._query.dtypes import DType

# A task costs milliseconds, so shards are large; this bounds what one task holds of each column.
_MOST_ROWS = 2_500_000
_ROWS_WORTH_A_TASK = 1_000_000
_FEWEST_ROWS = 50_000
# With few rows to a shard its columns load in one bundle, which opens each small file once.
_MOST_PIECES = 250
_STREAMED_BYTES = 64 << 20


class Stretch(NamedTuple):
    columns: dict[Input, Column]
    rows: int


class Bucket(NamedTuple):
    """The units whose hash is `remainder` modulo `buckets`."""

    key: Key
    remainder: int
    buckets: int


class _Part(NamedTuple):
    table: pa.Table
    units: Words | None = None  # in a bucket, the hash of each row's key


@dataclass(frozen=True, repr=False, eq=False)
class Shard:
    pieces: Sequence[Piece]
    attached: Mapping[str, Sequence[Piece]]  # for each attached column, the pieces with the same rows
    rows: int  # of a bucket, an estimate
    split: str
    start: int = 0  # the place of its first row in the split
    bucket: Bucket | None = None

    def load(self, inputs: Sequence[Input], scorers: Sequence[AnyScorer]) -> Stretch:
        if not scorers or self.bucket:
            return next(self._stretches(inputs, scorers, None))
        # A model may read far more columns than it gives.
        parts = [(_only(inputs, part.columns), part.rows) for part in self.stream(inputs, scorers)]
        rows = sum(count for _, count in parts)
        columns = {source: padded(rows, np.float64) for source in inputs}
        for source, values in columns.items():
            np.concatenate([part[source].values[:count] for part, count in parts], out=values[:rows])
        return Stretch({source: Column(values, True) for source, values in columns.items()}, rows)

    def stream(self, inputs: Sequence[Input], scorers: Sequence[AnyScorer]) -> Iterator[Stretch]:
        """The same columns in stretches of bounded size. A bucket comes whole, to keep its units whole."""
        width = len(inputs) + sum(len(scorer.reads) for scorer in scorers)
        return self._stretches(
            inputs, scorers, None if self.bucket else max(1, _STREAMED_BYTES // (8 * width or 1))
        )

    def _stretches(
        self, inputs: Sequence[Input], scorers: Sequence[AnyScorer], step: int | None
    ) -> Iterator[Stretch]:
        needed = {*inputs, *(source for scorer in scorers for source in scorer.reads)}
        stored = [source for source in needed if source.is_stored]
        parts: list[_Part] = []
        rows = 0
        for part in self._parts({source.name: source.dtype for source in stored}, scorers, step):
            if step and rows + part.table.num_rows > step:
                yield _stretch(inputs, stored, scorers, parts, rows)
                parts, rows = [], 0
            parts.append(part)
            rows += part.table.num_rows
        yield _stretch(inputs, stored, scorers, parts, rows)

    def _parts(
        self, wanted: Mapping[str, DType], scorers: Sequence[AnyScorer], step: int | None
    ) -> Iterator[_Part]:
        kept, start = [scorer for scorer in scorers if isinstance(scorer, KeptScorer)], self.start
        predicted = {source.name for scorer in kept for source in scorer.reads}
        for table in self.tables({name: wanted[name] for name in wanted if name not in predicted}, step):
            for scorer in kept:
                for source, values in zip(scorer.reads, scorer.read(start, table.num_rows).T, strict=True):
                    table = table.append_column(source.name, pa.array(values))
            start += table.num_rows
            yield _in_bucket(table, self.bucket) if self.bucket else _Part(table)

    def tables(self, wanted: Mapping[str, DType], step: int | None) -> Iterator[pa.Table]:
        """All the rows of its pieces, in order, with attached columns beside their own."""
        own = {name: dtype for name, dtype in wanted.items() if name not in self.attached}
        attached = {
            name: read(self.attached[name], {name: wanted[name]}, step) for name in wanted.keys() - own
        }
        keys = self.bucket.key.columns if self.bucket else {}
        for table in read(self.pieces, {**own, **keys}, step, unrounded=keys):
            for name, tables in attached.items():
                table = table.append_column(name, next(tables).column(0))
            yield table


def _in_bucket(table: pa.Table, bucket: Bucket) -> _Part:
    units = bucket.key.identify(table)
    for name, dtype in bucket.key.columns.items():
        # A query may read the key too.
        values = canonical(table[name].chunk(0), dtype)
        table = table.drop_columns(name).append_column(name, values)
    inside = units % bucket.buckets == bucket.remainder
    return _Part(table.filter(inside), units[inside])


def _stretch(
    inputs: Sequence[Input],
    stored: Sequence[Input],
    scorers: Sequence[AnyScorer],
    parts: Sequence[_Part],
    rows: int,
) -> Stretch:
    columns = {
        source: to_column(source, [chunk for table, _ in parts for chunk in table.column(source.name).chunks])
        for source in stored
    }
    for scorer in scorers:
        columns |= scorer.score(columns, rows)
    if units := [part.units for part in parts if part.units is not None]:
        columns = _by_unit(_only(inputs, columns), np.concatenate(units))
    return Stretch(_only(inputs, columns), rows)


def _only(inputs: Sequence[Input], columns: Mapping[Input, Column]) -> dict[Input, Column]:
    return {source: columns[source] for source in inputs if source in columns}


def _by_unit(columns: Mapping[Input, Column], hashes: np.ndarray) -> dict[Input, Column]:
    """Put each unit's rows together and number the units. A number's lowest bit is a fair coin."""
    order = np.argsort(hashes, kind="stable")
    hashes, ordered = hashes[order], {}
    ids = padded(len(order), np.int64)
    ids[: len(order)] = 2 * np.cumsum(np.diff(hashes, prepend=hashes[:1]) != 0) + (hashes >> 63 == 1)
    for source, column in columns.items():
        values = padded(len(order), column.values.dtype)
        values[: len(order)] = column.values[order]
        ordered[source] = replace(column, values=values)
    return {**ordered, UNIT_IDS: Column(ids, False)}


def cut(
    name: str, base: Manifest, attachments: Sequence[Manifest], unit: Key | None, threads: int
) -> list[Shard]:
    """Cut a split into about equal shards, a multiple of `threads` of them if it is large."""
    pieces, total = base.splits[name].pieces, base.splits[name].rows
    rounds = -(-total // (threads * _MOST_ROWS))
    if not unit:
        # A second round lets a quick thread make up for a slow one.
        rounds = max(
            rounds,
            min(2, total // (threads * _ROWS_WORTH_A_TASK)),
            -(-len(pieces) // (threads * _MOST_PIECES)),
        )
    count = max(1, min(rounds * threads, total // _FEWEST_ROWS))
    if unit:
        whole = _of_pieces(name, base, attachments, slice(0, None))
        return [
            replace(whole, rows=-(-total // count), bucket=Bucket(unit, index, count))
            for index in range(count)
        ]
    sizes = np.array([piece.rows for piece in pieces])
    starts = np.unique((np.cumsum(sizes) - (sizes + 1) // 2) * count // total, return_index=True)[1].tolist()
    return [_of_pieces(name, base, attachments, part) for part in map(slice, starts, [*starts[1:], None])]


def covering(name: str, base: Manifest, attachments: Sequence[Manifest], start: int, rows: int) -> Shard:
    """The fewest pieces of a split that hold these rows."""
    ends = np.cumsum([piece.rows for piece in base.splits[name].pieces])
    first, last = np.searchsorted(ends, [start, start + rows - 1], "right").tolist()
    return _of_pieces(name, base, attachments, slice(first, last + 1))


def _of_pieces(name: str, base: Manifest, attachments: Sequence[Manifest], part: slice) -> Shard:
    pieces = base.splits[name].pieces
    attached = {column: each.splits[name].pieces[part] for each in attachments for column in each.schema}
    rows, start = (sum(piece.rows for piece in some) for some in (pieces[part], pieces[: part.start]))
    return Shard(pieces[part], attached, rows, name, start)
