"""The live rows of an Iceberg table."""

from collections.abc import Iterator
from functools import partial

import pyarrow as pa
from pyiceberg.catalog.noop import NoopCatalog
from pyiceberg.expressions import AlwaysTrue
from pyiceberg.io.pyarrow import ArrowScan, PyArrowFile, PyArrowFileIO, schema_to_pyarrow
from pyiceberg.serializers import FromInputFile
from pyiceberg.table import FileScanTask, StaticTable, Table

from daskholdout._data import files, lakes, stores, table_logs
from daskholdout._data.streams import Part, Stream, TableVersion
from daskholdout._warning import warn
from daskholdout.errors import DataError, UsageError

_BE_EXACT = "Pass the table as its catalog loads it, or the path of its current .metadata.json file."


class _Files(PyArrowFileIO):
    """Reaches a table that has no catalog in the same way as any other file."""

    def new_input(self, location: str) -> PyArrowFile:
        store, key = stores.locate(lakes.place_of(location))
        return PyArrowFile(location, key, store)


def read(source: files.Place | Table, snapshot_id: int | None) -> Stream:
    table = source if isinstance(source, Table) else _load(source)
    if snapshot_id is not None and table.snapshot_by_id(snapshot_id) is None:
        raise UsageError(
            f"The Iceberg table has no snapshot {snapshot_id}. Check the id: it may have expired."
        )
    scan = table.scan(snapshot_id=snapshot_id)
    reader = ArrowScan(table.metadata, table.io, scan.projection(), AlwaysTrue())
    parts = [
        Part(
            partial(_batches, reader, task),
            None if task.delete_files else task.file.record_count,
            task.file.file_size_in_bytes,
        )
        for task in sorted(scan.plan_files(), key=lambda task: task.file.file_path)
    ]
    snapshot = scan.snapshot()
    recorded = TableVersion(
        "iceberg", str(table.metadata.table_uuid), snapshot.snapshot_id if snapshot else None
    )
    return Stream(schema_to_pyarrow(scan.projection(), include_field_ids=False), parts, recorded)


def _batches(reader: ArrowScan, task: FileScanTask) -> Iterator[pa.RecordBatch]:
    with lakes.explained("Iceberg", is_reading_rows=True):
        yield from reader.to_record_batches([task])


def _load(path: files.Place) -> Table:
    location, io = str(_newest_metadata(path) if files.is_folder(path) else path), _Files()
    metadata = FromInputFile.table_metadata(io.new_input(location))
    return StaticTable(("source",), metadata, location, io, NoopCatalog("none"))


def _newest_metadata(folder: files.Place) -> files.Place:
    """The table's current metadata file. A failed commit, or an earlier table, leaves others behind."""
    versions = table_logs.iceberg_versions(folder)
    highest = max(versions.values())
    newest, *rivals = [path for path, number in versions.items() if number == highest]
    # Files named v1, v2 and so on are committed by being written, so the highest is the current one.
    is_committed = all(path.name.startswith("v") for path in versions)
    written = [] if is_committed else files.each(lambda path: files.info(path).mtime_ns, [newest, *versions])
    if rivals or (written and written[0] < max(written)):
        raise DataError(f"The files in {folder / 'metadata'} do not tell which one is current. {_BE_EXACT}")
    if not is_committed:
        warn(
            f"Reading the Iceberg table as of {newest.name}, its newest metadata. "
            f"Only its catalog knows whether that commit succeeded. {_BE_EXACT}"
        )
    return newest
