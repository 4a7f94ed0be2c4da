"""The live rows of a Delta table."""

from collections.abc import Iterator
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.dataset
from deltalake import DeltaTable, QueryBuilder
from deltalake.exceptions import DeltaProtocolError
from pyarrow import fs

from daskholdout._data import files, lakes, parquet
from daskholdout._data.finding import Found
from daskholdout._data.streams import Part, Stream, TableVersion, parquet_parts
from daskholdout.errors import UsageError


def read(source: files.Place | DeltaTable, version: int | None) -> Stream:
    if not isinstance(source, DeltaTable):
        # Plain HTTP is used only where the environment names such an endpoint.
        root, table = source, DeltaTable(str(source), version, {"allow_http": "true"})
    elif version in (None, source.version()):
        root, table = lakes.place_of(unquote(source.table_uri)), source
    else:
        raise UsageError("A DeltaTable has its own version. Load it at that version, and drop `snapshot`.")
    snapshot = TableVersion("delta", str(table.metadata().id), table.version())
    try:
        # The dataset only lists the files, so its filesystem is never used.
        dataset = table.to_pyarrow_dataset(filesystem=fs.LocalFileSystem())
    except DeltaProtocolError:
        # With deletion vectors or renamed columns, the files alone do not give the rows.
        query = QueryBuilder({"datafusion.execution.target_partitions": "1"}).register("source", table)
        reader = pa.RecordBatchReader.from_stream(query.execute("select * from source"))
        return Stream(reader.schema, [Part.in_memory(_batches(reader), None)], snapshot)
    fragments = sorted(dataset.get_fragments(), key=lambda fragment: fragment.path)
    paths = [lakes.place_of(each.path) if ":/" in each.path else root / each.path for each in fragments]
    footers = files.each(lambda path: parquet.read_footer(Found(path, (), True)), paths)
    partitioned = [dataset.schema.field(name) for name in table.metadata().partition_columns]
    parts: list[Part] = []
    for fragment, footer in zip(fragments, footers, strict=True):
        values = pyarrow.dataset.get_partition_keys(fragment.partition_expression)
        constants = {field.name: pa.array([values.get(field.name)], field.type) for field in partitioned}
        parts += parquet_parts(footer, constants)
    return Stream(dataset.schema, parts, snapshot)


def _batches(reader: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
    with lakes.explained("Delta", is_reading_rows=True):
        yield from reader
