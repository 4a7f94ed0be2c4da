"""A shard is the part of a split that one thread scans at a time: some row groups."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from daskholdout._data.manifest import Manifest, Piece
from daskholdout._data.reading import read
from daskholdout._engine.columns import UNIT_IDS, Column, Input, padded, to_column
from daskholdout._engine.kernel import interpreter
from daskholdout._engine.scorers import AnyScorer, KeptScorer
from daskholdout._query.dtypes import DType

# This bounds what one thread holds of each column.
_MOST_ROWS = 2_500_000
_FEWEST_ROWS = 50_000
# With few rows to a shard its columns load together, which opens each small file once.
_MOST_PIECES = 250
_STREAMED_BYTES = 64 << 20
_SAMPLE_ROWS = 1 << 17
# Small row groups need more heads to fill the sample.
_FEWEST_HEADS, _MOST_HEADS = 8, 256


class Stretch(NamedTuple):
    columns: dict[Input, Column]
    rows: int


class Attached(NamedTuple):
    """An attachment's columns, and its pieces that hold a shard's rows."""

    columns: frozenset[str]
    pieces: Sequence[Piece]


@dataclass(frozen=True, repr=False, eq=False)
class Shard:
    pieces: Sequence[Piece]
    attached: Sequence[Attached]
    split: str
    source: str  # the name under which the study keeps predictions for these rows
    rows: int
    is_heads: bool = False  # whether each piece is only the first rows of its row group
    start: int = 0  # the place of its first row in the split
    # Columns from the study's folder, for a worker that cannot read it.
    carried: Mapping[str, pa.ChunkedArray] = field(default_factory=dict)

    @classmethod
    def whole(cls, name: str, base: Manifest, attachments: Sequence[Manifest]) -> "Shard":
        attached = [Attached(frozenset(each.schema), each.splits[name].pieces) for each in attachments]
        return cls(base.splits[name].pieces, attached, name, name, base.splits[name].rows)

    def sample(self, name: str) -> "Shard":
        """The heads of a few row groups, spread evenly, or all the rows if they are few."""
        if self.rows <= _SAMPLE_ROWS:
            return replace(self, split=name)
        needed = -(-_SAMPLE_ROWS * len(self.pieces) // self.rows)
        count = min(max(needed, _FEWEST_HEADS), _MOST_HEADS, len(self.pieces))
        places = np.linspace(0, len(self.pieces) - 1, count, dtype=int).tolist()

        def heads(pieces: Sequence[Piece]) -> list[Piece]:
            return [replace(pieces[at], rows=min(pieces[at].rows, _SAMPLE_ROWS // count)) for at in places]

        pieces = heads(self.pieces)
        attached = [each._replace(pieces=heads(each.pieces)) for each in self.attached]
        return Shard(pieces, attached, name, name, sum(piece.rows for piece in pieces), is_heads=True)

    def cut(self, count: int) -> list["Shard"]:
        """Cut the shard into at most `count` shards of about equal size."""
        sizes = np.array([piece.rows for piece in self.pieces])
        ends = np.cumsum(sizes)
        firsts = np.unique((ends - (sizes + 1) // 2) * count // self.rows, return_index=True)[1].tolist()
        return [self._part(*pair, ends) for pair in zip(firsts, [*firsts[1:], len(sizes)], strict=True)]

    def covering(self, start: int, rows: int) -> "Shard":
        """The fewest of its pieces that hold these of its rows."""
        ends = np.cumsum([piece.rows for piece in self.pieces])
        first, last = np.searchsorted(ends, [start, start + rows - 1], "right").tolist()
        return self._part(first, last + 1, ends)

    def _part(self, first: int, stop: int, ends: np.ndarray) -> "Shard":
        skipped = int(ends[first]) - self.pieces[first].rows
        rows = int(ends[stop - 1]) - skipped
        attached = [each._replace(pieces=each.pieces[first:stop]) for each in self.attached]
        carried = {name: values.slice(skipped, rows) for name, values in self.carried.items()}
        pieces, start = self.pieces[first:stop], self.start + skipped
        return replace(self, pieces=pieces, attached=attached, rows=rows, start=start, carried=carried)

    def load(self, inputs: Sequence[Input], scorers: Sequence[AnyScorer]) -> Stretch:
        if not scorers:
            return to_stretch(inputs, (), list(self.tables(stored_for(inputs, ()), None)))
        # A model may read far more columns than it gives.
        parts = list(self.stream(inputs, scorers))
        columns = {source: padded(self.rows, np.float64) for source in inputs}
        for source, values in columns.items():
            np.concatenate([part[source].values[:count] for part, count in parts], out=values[: self.rows])
        return Stretch({source: Column(values, True) for source, values in columns.items()}, self.rows)

    def stream(self, inputs: Sequence[Input], scorers: Sequence[AnyScorer]) -> Iterator[Stretch]:
        """The same columns in stretches of bounded size."""
        step, rows = rows_at_once(inputs, scorers), 0
        tables: list[pa.Table] = []
        for table in self.tables(stored_for(inputs, scorers), step, scorers):
            if rows + table.num_rows > step:
                yield to_stretch(inputs, scorers, tables)
                tables, rows = [], 0
            tables.append(table)
            rows += table.num_rows
        yield to_stretch(inputs, scorers, tables)

    def tables(
        self,
        wanted: Mapping[str, DType],
        step: int | None,
        scorers: Sequence[AnyScorer] = (),
        unrounded: Collection[str] = (),
    ) -> Iterator[pa.Table]:
        """All its rows in order, with attached columns and kept predictions beside its own."""
        own = {name: dtype for name, dtype in wanted.items() if name not in self.carried}
        kept = [each for each in scorers if isinstance(each, KeptScorer) and each.names[0] in own]
        for name in (name for scorer in kept for name in scorer.names):
            del own[name]
        attached = [
            self._read(each.pieces, {name: own.pop(name) for name in names}, step)
            for each in self.attached
            if (names := each.columns & own.keys())
        ]
        done = 0
        for table in self._read(self.pieces, own, step, unrounded):
            interpreter.raise_if_stopped()
            rows = table.num_rows
            beside = {
                name: self.carried[name].slice(done, rows).combine_chunks()
                for name in self.carried.keys() & wanted.keys()
            }
            for more in map(next, attached):
                beside |= zip(more.column_names, more.columns, strict=True)
            for scorer in kept:
                beside |= scorer.read(self.start + done, rows)
            done += rows
            yield pa.table([*table.columns, *beside.values()], [*own, *beside]) if beside else table

    def _read(
        self,
        pieces: Sequence[Piece],
        columns: Mapping[str, DType],
        step: int | None,
        unrounded: Collection[str] = (),
    ) -> Iterator[pa.Table]:
        if not self.is_heads:
            yield from read(pieces, columns, step, unrounded)
            return
        for piece in pieces:
            left = piece.rows
            for table in read([piece], columns, step, unrounded):
                yield table[:left]
                if (left := left - len(table)) <= 0:
                    break

    def carrying(self, columns: Mapping[str, pa.ChunkedArray]) -> "Shard":
        return replace(self, carried=columns) if columns else self

    def read_whole(
        self, wanted: Mapping[str, DType], scorers: Sequence[AnyScorer] = ()
    ) -> dict[str, pa.ChunkedArray]:
        tables = list(self.tables(wanted, None, scorers))
        return dict(zip(tables[0].column_names, pa.concat_tables(tables).columns, strict=True))


def _stored(inputs: Sequence[Input], scorers: Sequence[AnyScorer]) -> list[Input]:
    needed = dict.fromkeys([*inputs, *(source for scorer in scorers for source in scorer.reads)])
    return [source for source in needed if source.is_stored]


def stored_for(inputs: Sequence[Input], scorers: Sequence[AnyScorer]) -> dict[str, DType]:
    """The columns that must be read."""
    return {source.name: source.dtype for source in _stored(inputs, scorers)}


def scorers_for(inputs: Sequence[Input], scorers: Sequence[AnyScorer]) -> list[AnyScorer]:
    """Those that give any of the inputs."""
    wanted = set(inputs)
    return [scorer for scorer in scorers if not wanted.isdisjoint(scorer.outputs)]


def rows_at_once(inputs: Sequence[Input], scorers: Sequence[AnyScorer]) -> int:
    width = len({*inputs, *(source for scorer in scorers for source in scorer.reads)})
    return max(1, _STREAMED_BYTES // (8 * width or 1))


def to_stretch(inputs: Sequence[Input], scorers: Sequence[AnyScorer], tables: Sequence[pa.Table]) -> Stretch:
    rows = sum(table.num_rows for table in tables)
    columns = {
        source: to_column(source, [chunk for table in tables for chunk in table.column(source.name).chunks])
        for source in _stored(inputs, scorers)
    }
    for scorer in scorers:
        columns |= scorer.score(columns, rows)
    if UNIT_IDS in inputs:
        # Outside a bucket each row is a unit of its own, and the coins alternate.
        ids = padded(rows, np.int64)
        ids[:rows] = 2 * np.arange(rows) + np.arange(rows) % 2
        columns[UNIT_IDS] = Column(ids, False)
    return Stretch({source: columns[source] for source in inputs if source in columns}, rows)


def count_for(whole: Shard, threads: int) -> int:
    """How many shards a split should have: a multiple of `threads`, if it is large."""
    rounds = max(
        -(-whole.rows // (threads * _MOST_ROWS)),
        -(-len(whole.pieces) // (threads * _MOST_PIECES)),
    )
    return max(1, min(rounds * threads, whole.rows // _FEWEST_ROWS))
