"""Keeps the ledger's number of records in a file beside it, to detect a copy that lacks the latest ones.

SQLite keeps its latest commits in a second file, and opens without that file as if they had never been made.
"""

import os
import sqlite3
from contextlib import suppress
from pathlib import Path

from daskholdout.errors import StudyError

FILE = "ledger.length"

_TABLES = ("events", "batches", "answers", "rounds", "claims", "band_checks", "releases")
_QUERY = "SELECT " + " + ".join(f"coalesce((SELECT max(rowid) FROM {table}), 0)" for table in _TABLES)
_REMEDY = (
    "Copy the study's whole folder again, with ledger.sqlite-wal if it has one. If that is lost, later "
    f"intervals would not hold: write 0 into {FILE}, read the history, and retire the study."
)


def of(db: sqlite3.Connection) -> int:
    """The ledger's length. Its tables are append-only, so this never falls."""
    return int(db.execute(_QUERY).fetchone()[0])


def recorded(folder: Path) -> int | None:
    try:
        return int((folder / FILE).read_bytes())
    except (FileNotFoundError, ValueError):
        return None


def start(folder: Path) -> None:
    """Write the file for a new ledger. It must be on disk before the ledger that needs it."""
    if recorded(folder) is None:
        with (folder / FILE).open("wb") as file:
            file.write(_line(0))
            file.flush()
            os.fsync(file.fileno())


def record(folder: Path, length: int) -> None:
    """Note a new length, once that much of the ledger is on disk.

    Any sooner, and a power cut could leave this file ahead of a sound ledger. A length that lags refuses
    nothing, so this neither waits for the disk nor fails the commit before it.
    """
    with suppress(OSError), (folder / FILE).open("r+b", buffering=0) as file:
        file.write(_line(length))


def _line(length: int) -> bytes:
    """The file's text. It has one width, so that it is overwritten in place and takes no new space."""
    return b"%020d\n" % length


def missing(folder: Path) -> StudyError:
    return StudyError(
        f"{folder / FILE} is missing or damaged, so the ledger beside it may lack answers. {_REMEDY}"
    )


def behind(folder: Path, found: int, expected: int) -> StudyError:
    return StudyError(
        f"The ledger in {folder} has lost its latest records: it has {found:,} of {expected:,}. {_REMEDY}"
    )
