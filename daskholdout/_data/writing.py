"""Writes one split as a folder of Parquet files, holding at most one row group in memory."""

from contextlib import ExitStack

import pyarrow as pa
import pyarrow.parquet as pq

from daskholdout._data import files

GROUP_ROWS = 250_000
GROUP_BYTES = 32 * 2**20
GROUPS_PER_FILE = 16


class SplitWriter:
    def __init__(self, folder: files.Place, prefix: str, schema: pa.Schema, seed: int) -> None:
        self.rows = 0
        self._folder, self._prefix = folder, prefix
        # The name keeps two splits with equal rows from looking like copies of one file.
        metadata = {"daskholdout.split": folder.name}
        if folder.name == "holdout":
            # The seed tells where the holdout's rows lie, so it goes wherever they go and nowhere else.
            metadata["daskholdout.seed"] = str(seed)
        self._schema = schema.with_metadata(metadata)
        self._pending: list[pa.RecordBatch] = []
        self._pending_rows = self._pending_bytes = self._groups = 0
        self._open_file = ExitStack()

    def write(self, batch: pa.RecordBatch) -> None:
        self.rows += len(batch)
        while len(batch):
            fitting = max(GROUP_BYTES * len(batch) // max(batch.nbytes, 1), 1)
            head = batch.slice(0, min(GROUP_ROWS - self._pending_rows, fitting))
            batch = batch.slice(len(head))
            self._pending.append(head)
            self._pending_rows += len(head)
            self._pending_bytes += head.nbytes
            if self._pending_rows == GROUP_ROWS or self._pending_bytes >= GROUP_BYTES:
                self.flush()

    def flush(self) -> None:
        if not self._pending:
            return
        part, group = divmod(self._groups, GROUPS_PER_FILE)
        if group == 0:
            self.close()
            sink = self._open_file.enter_context(
                files.create_binary(self._folder / f"{self._prefix}-{part:05}.parquet")
            )
            self._writer = self._open_file.enter_context(pq.ParquetWriter(sink, self._schema))
        self._writer.write_table(pa.Table.from_batches(self._pending), row_group_size=GROUP_ROWS)
        self._groups += 1
        self._pending = []
        self._pending_rows = self._pending_bytes = 0

    def close(self) -> None:
        self._open_file.close()
