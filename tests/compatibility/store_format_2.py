"""Stores the study of format-2/ on the splits of format-1/, and in its expected.json what its users saw.

It must run on commit 898930a, which wrote format 2. From a checkout of that commit:

    PYTHONPATH=. python PATH/TO/tests/compatibility/store_format_2.py
"""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import daskholdout as dh

FOLDER = Path(__file__).parent / "format-2"
ERROR = dh.mean_absolute_error("amount", "estimate")
QUERIES = [
    dh.mean("amount", by="size"),
    dh.roc_auc("y", dh.col("x") // 50),
    dh.mean("amount").using(guess=2),
    dh.gate(dh.compare(ERROR, dh.mean_absolute_error("amount", 0)), at_most=0),
    ERROR,
]


def main():
    from daskholdout._data import manifest

    # A manifest also says where its files were frozen, which would tie it to one machine.
    whole = manifest._file_to_json
    manifest._file_to_json = lambda *given: (entry := whole(*given)) | {"path": entry["relative_path"]}
    with dh.create(FOLDER, splits=FOLDER.parent / "format-1" / "splits", reuse_holdout=True) as study:
        seen = {"answers": repr(study.ask_many(QUERIES)), "nats": study.status().nats}
    (FOLDER / "expected.json").write_text(json.dumps(seen, indent=1) + "\n")
    (FOLDER / "ledger.lock").unlink(missing_ok=True)
    with closing(sqlite3.connect(FOLDER / "ledger.sqlite")) as db:
        assert db.execute("PRAGMA user_version").fetchone() == (2,)
        db.executescript(
            "PRAGMA journal_mode = DELETE; PRAGMA page_size = 1024; VACUUM; PRAGMA journal_mode = WAL"
        )


if __name__ == "__main__":
    main()
