"""Keeps Arrow tables on disk and maps them back, so that they need not fit in memory."""

import mmap
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryFile

import pyarrow as pa


def spill(tables: Iterable[pa.Table | pa.RecordBatch], folder: Path) -> list[pa.Table]:
    """The same tables, at least one. Their file has no name, and goes when the last of them does."""
    with TemporaryFile(dir=folder) as file:
        count = 0
        for table in tables:
            with pa.ipc.new_stream(file, table.schema) as writer:
                writer.write(table)
            count += 1
        file.flush()
        source = pa.BufferReader(pa.py_buffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)))
    return [pa.ipc.open_stream(source).read_all() for _ in range(count)]
