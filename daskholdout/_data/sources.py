"""Turns whatever `split` or `attach` is given into one stream of plain Arrow batches."""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from daskholdout._data import delimited, files, finding, hive, marks, parquet
from daskholdout._data.columns import canonical_type
from daskholdout._query.dtypes import TEXT, DType
from daskholdout.errors import DataError, UsageError

BATCH_ROWS = 65_536
BATCH_BYTES = 16 * 2**20


class Stream(NamedTuple):
    schema: pa.Schema
    batches: Iterator[pa.RecordBatch]
    rows: int | None


def open_source(source: object, csv: delimited.Options) -> Stream:
    """The batches have no dictionaries and no metadata, either of which can name values of other rows."""
    if isinstance(source, str | os.PathLike | list | tuple):
        found = finding.find({"source": source})["source"]
        tables = [one for one in found if files.is_parquet(one.path)]
        others = [one for one in found if not files.is_parquet(one.path)]
        texts = [one for one in others if one.named or delimited.has_table_suffix(one.path)]
        _refuse_earlier_splits(tables + texts)
        if tables:
            texts = [one for one in texts if one.named]
        if tables and texts:
            raise DataError(
                f"{texts[0].path} is not Parquet, but {tables[0].path} is. Name files of one format."
            )
        if texts:
            return _plain(*delimited.read(texts, csv))
        if not tables:
            raise DataError(f"There are no Parquet, CSV or TSV files in {source}. Name the files themselves.")
        stream = _from_parquet([parquet.read_footer(one) for one in tables])
    else:
        stream = _from_frame(source)
    if csv != delimited.Options():
        raise UsageError("The source is not CSV, so the CSV options do not apply. Leave them out.")
    return stream


def _refuse_earlier_splits(found: Sequence[finding.Found]) -> None:
    """A folder that holds a table and also its splits would give every row twice."""
    origins = {marks.split_folder_of(one.path) for one in found if not one.named}
    if None in origins and len(origins) > 1:
        raise DataError(
            f"The source holds earlier splits, in {min(filter(None, origins), key=str)}, beside other data. "
            "Name only the table's own files, or move those splits away."
        )


def _from_frame(frame: Any) -> Stream:
    library = type(frame).__module__.partition(".")[0]
    if isinstance(frame, pd.DataFrame):
        frame = _from_pandas(frame)
    elif library == "dask" and type(frame).__name__ == "DataFrame":
        return _from_dask(frame)
    elif library == "polars" and hasattr(frame, "lazy"):
        schema = frame.lazy().collect_schema().to_frame().to_arrow().schema
        if hasattr(frame, "iter_slices"):
            parts, rows = frame.iter_slices(BATCH_ROWS), frame.height
        else:
            parts, rows = frame.collect_batches(chunk_size=BATCH_ROWS), None
        return _plain(schema, (batch for part in parts for batch in part.to_arrow().to_batches()), rows)
    if isinstance(frame, pa.Table):
        return _plain(frame.schema, frame.to_batches(), frame.num_rows)
    try:
        reader = frame if isinstance(frame, pa.RecordBatchReader) else pa.RecordBatchReader.from_stream(frame)
    except (TypeError, pa.ArrowInvalid):
        raise UsageError(
            f"Cannot read a {type(frame).__name__} as a table. Give a path, a list of paths, or a pandas, "
            "Polars, Arrow or Dask table."
        ) from None
    return _plain(reader.schema, reader, None)


def _from_pandas(frame: pd.DataFrame) -> pa.Table:
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    columns = [*((name, frame.index.get_level_values(name)) for name in levels), *frame.items()]
    arrays = []
    for name, values in columns:
        try:
            dense = values.sparse.to_dense() if isinstance(values.dtype, pd.SparseDtype) else values
            arrays.append(pa.array(dense, from_pandas=True))
        except (pa.ArrowException, OverflowError) as error:
            raise DataError(
                f"Column {name!r} cannot be stored ({error}). Give it one type, as with `.astype(str)`."
            ) from None
    return pa.table(arrays, names=[str(name) for name, _ in columns])


def _from_dask(frame: Any) -> Stream:
    """Dask's declared types are guesses for object columns, so the first values decide."""
    partitions = frame.to_delayed()
    fields: dict[str, pa.DataType] = {}
    for partition in partitions:
        table = _from_pandas(partition.compute())
        parquet.refuse_repeated_names(table.column_names, "The table")
        for field in table.schema:
            if pa.types.is_null(fields.get(field.name, pa.null())):
                fields[field.name] = _plain_type(field.type)
        if table.num_rows and pa.null() not in fields.values():
            break
    # Any later partition may hold decimals with more digits.
    widened = {
        name: pa.decimal128(38, t.scale) if pa.types.is_decimal128(t) else t for name, t in fields.items()
    }
    batches = (batch for partition in partitions for batch in _from_pandas(partition.compute()).to_batches())
    return _plain(pa.schema(widened), batches, None)


def _from_parquet(footers: Sequence[parquet.Footer]) -> Stream:
    dtypes = parquet.unified_schema(footers)
    schema = pa.schema({name: _storage_type(name, dtype, footers) for name, dtype in dtypes.items()})
    batches = chain.from_iterable(_parquet_batches(footer, dtypes) for footer in footers)
    return _plain(schema, batches, sum(sum(footer.row_groups) for footer in footers))


def _storage_type(name: str, dtype: DType, footers: Sequence[parquet.Footer]) -> pa.DataType:
    """The files' own type wherever they agree, so that a split loses nothing."""
    holders = [footer for footer in footers if name in footer.schema.names]
    holders = [footer for footer in holders if name not in footer.blank] or holders
    types = {_plain_type(footer.schema.field(name).type) for footer in holders}
    types |= {hive.typed(v, dtype).type for footer in footers for key, v in footer.partition if key == name}
    if dtype == TEXT and len(types - {pa.null()}) > 1:
        return pa.large_binary() if types & {pa.binary(), pa.large_binary()} else pa.large_string()
    try:
        return pa.unify_schemas([pa.schema({name: t}) for t in types], promote_options="permissive")[0].type
    except pa.ArrowException:
        return _plain_type(canonical_type(dtype))


def _parquet_batches(footer: parquet.Footer, dtypes: dict[str, DType]) -> Iterator[pa.RecordBatch]:
    with parquet.opened(footer.path) as file:
        for index, rows in enumerate(footer.row_groups):
            size = max(file.metadata.row_group(index).total_byte_size, 1)
            step = max(min(BATCH_ROWS, BATCH_BYTES * rows // size), 1)
            for batch in file.iter_batches(step, [index]):
                for name, value in footer.partition:
                    batch = batch.append_column(
                        name, pa.repeat(hive.typed(value, dtypes[name])[0], len(batch))
                    )
                yield batch


def _plain(schema: pa.Schema, batches: Iterable[pa.RecordBatch], rows: int | None) -> Stream:
    parquet.refuse_repeated_names(schema.names, "The table")
    plain = pa.schema({field.name: _plain_type(field.type) for field in schema})
    slices = (batch.slice(at, BATCH_ROWS) for batch in batches for at in range(0, len(batch), BATCH_ROWS))
    conformed = (
        pa.record_batch([_conform(batch, field) for field in plain], schema=plain) for batch in slices
    )
    return Stream(plain, conformed, rows)


def _plain_type(storage: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(storage) or pa.types.is_run_end_encoded(storage):
        return _plain_type(storage.value_type)
    if pa.types.is_struct(storage):
        return pa.struct([(field.name, _plain_type(field.type)) for field in storage])
    if pa.types.is_map(storage):
        return pa.map_(_plain_type(storage.key_type), _plain_type(storage.item_type))
    if pa.types.is_fixed_size_list(storage):
        return pa.list_(_plain_type(storage.value_type), storage.list_size)
    if pa.types.is_list(storage):
        return pa.list_(_plain_type(storage.value_type))
    if pa.types.is_large_list(storage):
        return pa.large_list(_plain_type(storage.value_type))
    return {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}.get(storage, storage)


def _conform(batch: pa.RecordBatch, field: pa.Field) -> pa.Array:
    array = batch.column(field.name) if field.name in batch.schema.names else pa.nulls(len(batch))
    if array.null_count == len(array):
        return pa.nulls(len(batch), field.type)
    if pa.types.is_run_end_encoded(array.type):
        array = pc.run_end_decode(array)
    try:
        if pa.types.is_dictionary(array.type) and isinstance(field.type, pa.BaseExtensionType):
            return array.dictionary_decode()
        return array.cast(field.type)
    except pa.ArrowException as error:
        raise DataError(
            f"Column {field.name!r} is {array.type} in one part of the table and {field.type} in another, "
            f"and converting would lose data ({error}). Give it one type throughout."
        ) from None
