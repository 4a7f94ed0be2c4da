"""Tables that deltalake and pyiceberg wrote, and then overwrote and deleted from."""

import json
import shutil
import sys
from datetime import date

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from data.lakes import FIRST, LIVE, live_rows, rows, write_delta, write_iceberg
from deltalake import DeltaTable, write_deltalake
from pyiceberg.types import StringType

import daskholdout as dh
from daskholdout.errors import DataError, HoldoutWarning, UsageError


@pytest.fixture(scope="module")
def delta(tmp_path_factory):
    write_delta(folder := tmp_path_factory.mktemp("delta") / "a table")
    return folder


@pytest.fixture(scope="module")
def iceberg(tmp_path_factory):
    return write_iceberg(tmp_path_factory.mktemp("iceberg"))


@pytest.fixture
def iceberg_folder(iceberg, tmp_path_factory):
    return tmp_path_factory.getbasetemp() / iceberg.location().removeprefix("file://")


def source_of(splits):
    return json.loads((splits.path / "daskholdout-split.json").read_text())["source"]


@pytest.mark.parametrize("named", [str, lambda path: [path], DeltaTable])
def test_a_delta_table_gives_its_live_rows(named, delta, tmp_path):
    splits = dh.split(named(delta), tmp_path / "splits")
    assert live_rows(splits) == LIVE
    assert source_of(splits) == {
        "format": "delta",
        "table_id": DeltaTable(delta).metadata().id,
        "snapshot": 2,
    }
    assert sum(pq.read_metadata(file).num_rows for file in delta.rglob("*.parquet")) > 2 * len(LIVE)


def test_an_iceberg_table_gives_its_live_rows(iceberg, iceberg_folder, tmp_path):
    with pytest.warns(HoldoutWarning, match="Only its catalog knows") as caught:
        by_folder = dh.split(iceberg_folder, tmp_path / "folder")
    assert caught[0].filename == __file__
    by_metadata = dh.split(iceberg.metadata_location, tmp_path / "metadata")
    for splits in (dh.split(iceberg, tmp_path / "object"), by_folder, by_metadata):
        assert live_rows(splits) == LIVE
        assert source_of(splits)["snapshot"] == iceberg.current_snapshot().snapshot_id


def test_an_earlier_snapshot_is_read_and_recorded(delta, iceberg, tmp_path):
    for name, table, first in (("d", delta, 0), ("i", iceberg, iceberg.snapshots()[0].snapshot_id)):
        splits = dh.split(table, tmp_path / name, snapshot=first)
        assert (live_rows(splits), source_of(splits)["snapshot"]) == (FIRST.to_pylist(), first)
        with pytest.raises((DataError, UsageError), match="snapshot"):
            dh.split(table, tmp_path / "absent", snapshot=99)
    with pytest.raises(UsageError, match="has no `snapshot`"):
        dh.split(FIRST, tmp_path / "absent", snapshot=0)
    with pytest.raises(UsageError, match="its own version"):
        dh.split(DeltaTable(delta), tmp_path / "absent", snapshot=0)


@pytest.fixture
def hudi(tmp_path):
    """Only the layout: no Python library writes Hudi."""
    (tmp_path / "hudi" / ".hoodie").mkdir(parents=True)
    (tmp_path / "hudi" / "g=a").mkdir()
    pq.write_table(FIRST, tmp_path / "hudi" / "g=a" / "group-0_0-1-1_20240101.parquet")
    return tmp_path / "hudi"


@pytest.mark.parametrize("kind", ["delta", "iceberg_folder", "hudi"])
def test_no_other_way_to_the_files_reads_them(kind, request, tmp_path):
    table = request.getfixturevalue(kind)
    file = next(table.rglob("g=*/*.parquet"))
    (tmp_path / "links").mkdir()
    (tmp_path / "links" / "part.parquet").symlink_to(file)
    (tmp_path / "linked").symlink_to(file.parent)
    pq.write_table(FIRST, train := tmp_path / "train.parquet")
    ways = [file, file.parent, table / "**" / "*.parquet", table / "*", [table, train], table.parent]
    ways += [tmp_path / "links", tmp_path / "linked", *[table] * (kind == "hudi")]
    for way in ways:
        with pytest.raises(DataError, match="table, whose files may hold deleted"):
            dh.split(way, tmp_path / "splits")
    for way in (table, file):
        with pytest.raises(DataError, match="table, whose files may hold deleted"):
            dh.create(tmp_path / "study", train=train, holdout=way)


def test_delta_partitions_and_later_columns_keep_their_values(tmp_path):
    days = [date(2024, 1, 1 + at % 2) if at % 3 else None for at in range(len(FIRST))]
    first = FIRST.append_column("day", pa.array(days))
    later = rows(1000, 1050, 1).append_column("day", pa.array(days[:50])).append_column("new", [range(50)])
    write_deltalake(tmp_path / "t", first, partition_by=["day"])
    write_deltalake(tmp_path / "t", later, mode="append", schema_mode="merge")
    expected = pa.concat_tables([first, later], promote_options="default").to_pylist()
    assert live_rows(dh.split(tmp_path / "t", tmp_path / "splits")) == expected


@pytest.mark.parametrize(
    "feature", [{"delta.enableDeletionVectors": "true"}, {"delta.columnMapping.mode": "name"}]
)
def test_delta_features_that_the_files_alone_do_not_show(feature, tmp_path):
    write_delta(tmp_path / "t", configuration=feature)
    assert live_rows(dh.split(tmp_path / "t", tmp_path / "splits")) == LIVE


def test_rows_that_a_deletion_vector_marks_are_left_out(tmp_path):
    write_deltalake(tmp_path / "t", FIRST, configuration={"delta.enableDeletionVectors": "true"})
    # deltalake deletes by rewriting files, so this commit is written as the protocol describes it.
    [first] = (tmp_path / "t" / "_delta_log").glob("*.json")
    [added] = [action["add"] for action in map(json.loads, first.read_text().splitlines()) if "add" in action]
    bitmap = "^Bg9^0rr910000000000iXQKl0rr91000f55c8Xg0@@D72lkbi5=-{L"
    vector = {"storageType": "i", "pathOrInlineDv": bitmap, "sizeInBytes": 44, "cardinality": 6}
    actions = [
        {"remove": {"path": added["path"], "dataChange": True}},
        {"add": added | {"deletionVector": vector}},
    ]
    first.with_name(f"{1:020}.json").write_text("\n".join(map(json.dumps, actions)))
    kept = [row["id"] for row in live_rows(dh.split(tmp_path / "t", tmp_path / "splits"))]
    assert sorted({*range(len(FIRST))} - {*kept}) == [3, 4, 7, 11, 18, 29]


def test_iceberg_columns_that_were_renamed_and_added(tmp_path):
    table = write_iceberg(tmp_path)
    with table.update_schema() as update:
        update.rename_column("edition", "old")
    with table.update_schema() as update:
        update.add_column("edition", StringType())
    expected = [row | {"old": row["edition"], "edition": None} for row in LIVE]
    assert live_rows(dh.split(table, tmp_path / "splits")) == expected


def test_an_iceberg_folder_with_rival_metadata_is_refused(iceberg_folder, tmp_path):
    newest = max(shutil.copytree(iceberg_folder, tmp_path / "t").glob("metadata/*.metadata.json"))
    shutil.copy(newest, newest.with_name(f"{newest.name[:5]}-failed.metadata.json"))
    with pytest.raises(DataError, match="do not tell which one is current"):
        dh.split(tmp_path / "t", tmp_path / "splits")


def test_a_vacuumed_version_and_a_missing_library_are_explained(delta, tmp_path, monkeypatch):
    copy = DeltaTable(shutil.copytree(delta, tmp_path / "t"))
    copy.vacuum(0, dry_run=False, enforce_retention_duration=False)
    with pytest.raises(DataError, match="Cannot read"):
        dh.split(tmp_path / "t", tmp_path / "splits", snapshot=0)
    monkeypatch.setitem(sys.modules, "daskholdout._data.delta", None)
    with pytest.raises(UsageError, match=r"daskholdout\[delta\]"):
        dh.split(delta, tmp_path / "splits")


def test_predictions_are_attached_from_live_rows(delta, make_study):
    ids = pa.table({"id": [row["id"] for row in LIVE]})
    study = make_study(ids)
    study.attach(delta, key="id", columns=["edition"])
    assert study.preview(dh.mean(dh.col("edition") == 2)).answers[0].value == 1
