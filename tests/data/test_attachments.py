import subprocess
import sys

import numpy as np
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


WIDE = """
import sys
from pathlib import Path
import pyarrow as pa
from daskholdout._data.attachments import align
from daskholdout._data.manifest import freeze
from daskholdout._data.units import Key

folder = Path(sys.argv[1])
base = freeze({"holdout": folder / "holdout.parquet"})
align(folder / "wide.parquet", Key.of("id", base.schema, "key"), None, base, base.schema, folder / "attached")
print(pa.default_memory_pool().max_memory())
"""


def test_a_thousand_columns_are_attached_in_less_memory_than_they_fill(tmp_path):
    ids = np.random.default_rng(0).permutation(10_000)
    wide = pa.table({"id": ids} | {f"p{at}": ids + at / 1000 for at in range(1000)})
    pq.write_table(wide, tmp_path / "wide.parquet", use_dictionary=False)
    pq.write_table(pa.table({"id": range(10_000)}), tmp_path / "holdout.parquet", row_group_size=6000)
    peak = subprocess.run([sys.executable, "-c", WIDE, tmp_path], check=True, capture_output=True).stdout
    assert int(peak) < wide.nbytes / 2
    assert pq.read_table(tmp_path / "attached") == wide.sort_by("id").drop(["id"])
