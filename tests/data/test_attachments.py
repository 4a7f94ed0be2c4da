import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from daskholdout._data.attachments import align
from daskholdout._data.manifest import freeze
from daskholdout._data.units import Key


@pytest.mark.parametrize("storage", [pa.uint64(), pa.decimal128(38, 0)])
def test_ids_longer_than_a_float_get_their_own_predictions(storage, tmp_path):
    ids = pa.array([10**18 + at for at in range(129)], storage)
    (holdout := tmp_path / "holdout").mkdir()
    pq.write_table(pa.table({"id": ids}), holdout / "0.parquet", row_group_size=50)
    pq.write_table(pa.table({"other": [1]}), holdout / "1.parquet")
    base = freeze({"holdout": holdout})
    table = pa.table({"id": pa.concat_arrays([pa.nulls(1, storage), ids]), "p": range(-1, 129)})
    align(table, Key.of("id", base.schema, "key"), None, base, base.schema, tmp_path / "attached")
    assert pq.read_table(tmp_path / "attached")["p"].to_pylist() == [*range(129), -1]
