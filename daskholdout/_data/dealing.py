"""Deals each row to its split. The tasks follow from the source alone, so a cluster writes the same files."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from daskholdout._data import cluster, files
from daskholdout._data.cutoff import Cutoff
from daskholdout._data.keys import hash_keys, hash_positions
from daskholdout._data.streams import Part, Stream, runs, share_of_task, total_rows
from daskholdout._data.writing import SplitWriter
from daskholdout._progress import Advance, track
from daskholdout.errors import DataError

if TYPE_CHECKING:
    from distributed import Client

# Each task writes its own files, and every batch of queries checks every file, so the number is capped.
_MOST_TASKS = 1000


class _Tally(NamedTuple):
    rows: dict[str, int]
    untimed: int

    @property
    def total(self) -> int:
        return sum(self.rows.values())


# No repr, since the seed is a secret.
@dataclass(frozen=True, repr=False)
class Dealer:
    folder: files.Place
    schema: pa.Schema
    shares: dict[str, float]
    seed: int
    key: Sequence[str] | None
    cutoff: Cutoff | None

    @property
    def names(self) -> list[str]:
        return ["train", *self.shares] if self.cutoff else list(self.shares)

    def write(
        self,
        prefix: str,
        parts: Sequence[Part],
        position: int,
        computed: Any = None,
        advance: Advance | None = None,
    ) -> _Tally:
        """Deal some parts' rows to files. `position` is that of their first row in the whole source."""
        if not files.exists(self.folder):
            raise DataError(
                "The destination is out of reach. Name one on a shared disk or in an object store."
            )
        # The holdout takes the lowest draws, so the share of validation has no effect on it.
        order = self.names[::-1]
        edges = np.cumsum(list(self.shares.values())[:0:-1])
        untimed = 0
        with files.explained("write", self.folder), ExitStack() as stack:
            writers = {
                name: stack.enter_context(
                    closing(SplitWriter(self.folder / name, prefix, self.schema, self.seed))
                )
                for name in order
            }
            for batch in (batch for part in parts for batch in part.batches(self.schema, computed)):
                if self.key:
                    hashes = hash_keys(batch, self.key, self.seed)
                else:
                    hashes = hash_positions(position, len(batch), self.seed)
                sides = np.searchsorted(edges, hashes / 2.0**64, side="right")
                if self.cutoff:
                    before, later = self.cutoff.sides(batch)
                    sides[before] = order.index("train")
                    untimed += int(np.count_nonzero(~(before | later)))
                for side, name in enumerate(order):
                    writers[name].write(batch.filter(pa.array(sides == side)))
                position += len(batch)
                if advance:
                    advance(len(batch))
            for writer in writers.values():
                writer.flush()
        return _Tally({name: writer.rows for name, writer in writers.items()}, untimed)


def deal(stream: Stream, dealer: Dealer, client: "Client | None") -> dict[str, int]:
    """Write the splits, and return the rows of each."""
    # A type that Parquet lacks is then reported here, and not by every worker.
    pq.ParquetWriter(pa.BufferOutputStream(), stream.schema).close()
    tasks = _tasks(stream.parts)
    with track("Splitting", total_rows(stream.parts)) as advance:
        if client is not None and all(part.is_portable for part in stream.parts):
            tallies = _on_cluster(tasks, dealer, client, advance)
        else:
            tallies, position = [], 0
            for prefix, parts in tasks.items():
                tallies.append(dealer.write(prefix, parts, position, advance=advance))
                position += tallies[-1].total
    rows = {name: sum(tally.rows[name] for tally in tallies) for name in dealer.names}
    if dealer.cutoff and (untimed := sum(tally.untimed for tally in tallies)):
        raise DataError(
            f"{dealer.cutoff.column!r} is missing in {untimed:,} of {sum(rows.values()):,} rows, which are "
            "then neither before the cutoff nor after it. Drop those rows, or fill in their times."
        )
    return rows


def _tasks(parts: Sequence[Part]) -> dict[str, Sequence[Part]]:
    """Group the parts into tasks, each under the prefix of the files that it will write."""
    if any(part.partition is not None for part in parts):
        groups: list[Sequence[Part]] = [[part] for part in parts]
    else:
        weights = [share_of_task(part.rows, part.size) for part in parts]
        groups = [parts[run] for run in runs(weights, max(1, sum(weights) / _MOST_TASKS))]
    return {f"part-{number:05}" if groups[1:] else "part": group for number, group in enumerate(groups)}


def _on_cluster(
    tasks: dict[str, Sequence[Part]], dealer: Dealer, client: "Client", advance: Advance
) -> list[_Tally]:
    # A Dask partition travels as an argument, so that the scheduler computes it.
    partitions = [[parts[0].partition] for parts in tasks.values()]
    groups = [[replace(part, partition=None) for part in parts] for parts in tasks.values()]
    # Without a key, a row's split follows from its position, and so from the rows of the tasks before it.
    counts = [0 if dealer.key else total_rows(parts) for parts in groups]
    if None in counts:
        counting = [partial(_count, parts) for parts in groups]
        counts = [*cluster.run(client, counting, lambda _: None, partitions)]
    positions = accumulate((count or 0 for count in counts), initial=0)
    writing = [partial(dealer.write, *task) for task in zip(tasks, groups, positions, strict=False)]
    return cluster.run(client, writing, lambda tally: advance(tally.total), partitions)


def _count(parts: Sequence[Part], computed: Any) -> int:
    if computed is not None:
        return len(computed)
    return sum(sum(map(len, part.read())) if part.rows is None else part.rows for part in parts)
