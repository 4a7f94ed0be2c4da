"""A history to write in either format: some rows, an overwrite of them, and a delete."""

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable, write_deltalake
from pyiceberg.catalog.sql import SqlCatalog


def rows(start, stop, edition):
    groups = ["a", "b/c d", "é%20:", None]
    ids = range(start, stop)
    return pa.table({"id": ids, "edition": [edition] * len(ids), "g": [groups[at % 4] for at in ids]})


FIRST, SECOND = rows(0, 600, 1), rows(100, 700, 2)
LIVE = rows(200, 700, 2).to_pylist()


def write_delta(location, **options):
    write_deltalake(location, FIRST, partition_by=["g"], **options)
    options.pop("configuration", None)
    write_deltalake(location, SECOND, mode="overwrite", **options)
    DeltaTable(location, **options).delete("id < 200")


def write_iceberg(folder, warehouse=None, **properties):
    catalog = SqlCatalog(
        "tests", uri=f"sqlite:///{folder}/catalog.db", warehouse=warehouse or folder.as_uri(), **properties
    )
    catalog.create_namespace("space")
    table = catalog.create_table("space.table", FIRST.schema)
    with table.update_spec() as update:
        update.add_identity("g")
    table.append(FIRST)
    table.overwrite(SECOND)
    table.delete("id < 200")
    catalog.close()
    return table


def live_rows(splits):
    return (
        pa.concat_tables(pq.read_table(splits.path / name) for name in splits.rows).sort_by("id").to_pylist()
    )
