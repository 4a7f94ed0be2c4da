"""The columns that one worker keeps in memory, within a capacity."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

from daskholdout._engine.columns import Column, Input


@dataclass(slots=True)
class _Entry:
    column: Column
    nbytes: int
    last_scan: int


class ColumnCache:
    def __init__(self, capacity: int) -> None:
        self._capacity, self._scan, self.nbytes = capacity, 0, 0
        self._entries: dict[tuple[Hashable, Input], _Entry] = {}

    def admit(self, rows: Mapping[Hashable, int], inputs: Sequence[Input]) -> list[list[Input] | None]:
        """Begin a scan of shards with these rows. For each, the columns that it lacks, or None without room.

        Only columns that this scan does not need are dropped to make room. So a table larger than
        memory keeps its first shards cached, instead of each shard pushing out the one before.
        """
        self._scan += 1
        missing: list[list[Input]] = [[] for _ in rows]
        for shard, absent in zip(rows, missing, strict=True):
            for source in inputs:
                if entry := self._entries.get((shard, source)):
                    entry.last_scan = self._scan
                else:
                    absent.append(source)
        wanted = [
            count * sum(source.row_bytes for source in absent)
            for count, absent in zip(rows.values(), missing, strict=True)
        ]
        room = self._make_room(sum(wanted))
        admitted: list[list[Input] | None] = []
        for absent, nbytes in zip(missing, wanted, strict=True):
            fits = not absent or nbytes <= room
            room -= nbytes * fits
            admitted.append(absent if fits else None)
        return admitted

    def held(self, shard: Hashable, inputs: Sequence[Input]) -> dict[Input, Column]:
        return {source: entry.column for source in inputs if (entry := self._entries.get((shard, source)))}

    def keep(self, shard: Hashable, columns: Mapping[Input, Column]) -> None:
        """Cache the columns if they fit.

        Text may not after all, since its dictionary's size was not foreseen.
        """
        for source, column in columns.items():
            if (shard, source) not in self._entries and self.nbytes + column.nbytes <= self._capacity:
                self._entries[shard, source] = _Entry(column, column.nbytes, self._scan)
                self.nbytes += column.nbytes

    def _make_room(self, wanted: int) -> int:
        if self.nbytes + wanted > self._capacity:
            for key, entry in sorted(self._entries.items(), key=lambda item: item[1].last_scan):
                if self.nbytes + wanted <= self._capacity or entry.last_scan == self._scan:
                    break
                self.nbytes -= self._entries.pop(key).nbytes
        return self._capacity - self.nbytes
