"""Opens a ledger in the present format: the file itself, or a copy in memory if it cannot be written."""

import sqlite3
from contextlib import ExitStack, closing
from pathlib import Path

from daskholdout._ledger import length, migration
from daskholdout._ledger.migration import VERSION
from daskholdout.errors import StudyError

UNWRITABLE = (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_READONLY)
_FIRST_FORMAT_WITH_A_LENGTH = 3
# From SQLite's file format.
_LOG_HEADER_BYTES, _FRAME_HEADER_BYTES, _NEVER_WRITTEN_BYTE = 32, 24, 2**30

CUT_SHORT = "It is damaged or cut short. Copy the study's whole folder again."


def primary_code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def connect(path: Path, wait_seconds: float, time: str) -> tuple[sqlite3.Connection, Exception | None]:
    """Open the ledger. If that took a copy in memory, also return the error that kept the file from use."""
    if not path.stat().st_size:
        # SQLite would take it for a new database, and delete its write-ahead log.
        raise StudyError(f"The ledger {path} is empty. {CUT_SHORT}")
    with ExitStack() as unless_kept:
        # Mode rw never makes a new ledger, which would refill the budget.
        db = unless_kept.enter_context(closing(_open(f"{path.as_uri()}?mode=rw", wait_seconds)))
        try:
            # A checkpoint syncs twice, so one is better made seldom.
            db.execute("PRAGMA wal_autocheckpoint = 4000")
            # A savepoint's copies of pages would otherwise go to a file.
            db.execute("PRAGMA temp_store = MEMORY")
            # On macOS a plain sync leaves the data in the drive's cache.
            db.executescript("PRAGMA fullfsync = ON; PRAGMA checkpoint_fullfsync = ON")
            _bring_up_to_date(db, path, time, is_copy=False)
        except (OSError, sqlite3.Error) as error:
            if isinstance(error, sqlite3.Error) and primary_code(error) not in UNWRITABLE:
                raise
            return _copy_in_memory(db, path, time), error.with_traceback(None)
        unless_kept.pop_all()
    return db, None


def _open(uri: str, wait_seconds: float = 0) -> sqlite3.Connection:
    return sqlite3.connect(uri, timeout=wait_seconds, isolation_level=None, check_same_thread=False, uri=True)


def _version(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def _bring_up_to_date(db: sqlite3.Connection, path: Path, time: str, is_copy: bool) -> None:
    _require_whole(db, path)
    version = _version(db)
    if not 0 < version <= VERSION:
        fix = "Upgrade daskholdout." if version > VERSION else "Restore the study's own ledger."
        raise StudyError(f"{path} has format version {version}, but this release reads {VERSION}. {fix}")
    if version >= _FIRST_FORMAT_WITH_A_LENGTH and length.recorded(path.parent) is None:
        raise length.missing(path.parent)
    if version < VERSION:
        recorded = length.recorded(path.parent) or 0
        db.execute("PRAGMA synchronous = FULL")
        db.execute("BEGIN IMMEDIATE")
        with db:
            # Another process may have migrated it while this one waited for the lock.
            if (version := _version(db)) < VERSION:
                # The migration adds records, which would hide that some are lost.
                kept = length.of(db) if version >= _FIRST_FORMAT_WITH_A_LENGTH else 0
                if kept < recorded:
                    raise length.behind(path.parent, kept, recorded)
                if not is_copy:
                    length.start(path.parent)
                migration.migrate(db, version, time)
        if not is_copy:
            # Until it is recorded, a copy without the log would open as it was before, or with less.
            length.record(path.parent, length.of(db))


def _require_whole(db: sqlite3.Connection, path: Path) -> None:
    """Refuse a file that was cut short.

    SQLite would read zeros for the missing part of a page, and for whole pages too if there is a log.
    """
    [[page_size]], [[pages]] = db.execute("PRAGMA page_size"), db.execute("PRAGMA page_count")
    # The log is read first, since another process may be moving its pages into the file.
    accounted_for = _pages_in_log(path, page_size) | {_NEVER_WRITTEN_BYTE // page_size + 1}
    if not accounted_for.issuperset(range(path.stat().st_size // page_size + 1, pages + 1)):
        raise StudyError(f"The ledger {path} lacks some of its pages. {CUT_SHORT}")


def _pages_in_log(path: Path, page_size: int) -> set[int]:
    """The numbers of the pages in SQLite's write-ahead log.

    After the log's header, each page follows a header of its own, which begins with its number.
    """
    log = _log(path)
    starts = range(_LOG_HEADER_BYTES, len(log), _FRAME_HEADER_BYTES + page_size)
    return {int.from_bytes(log[start : start + 4]) for start in starts}


def _log(path: Path) -> bytes:
    try:
        return path.with_name(f"{path.name}-wal").read_bytes()
    except FileNotFoundError:
        return b""


def _copy_in_memory(db: sqlite3.Connection, path: Path, time: str) -> sqlite3.Connection:
    with ExitStack() as unless_kept:
        copy = unless_kept.enter_context(closing(_open(":memory:")))
        try:
            _version(db)
        except sqlite3.OperationalError:
            # Even to read, SQLite needs a file of shared memory for its locks. There is none, so no other
            # process has the ledger open. These options do without it, and only the first reads the log.
            options = "mode=ro&vfs=unix-none" if _log(path) else "mode=ro&immutable=1"
            with closing(_open(f"{path.as_uri()}?{options}")) as unlocked:
                unlocked.execute("PRAGMA locking_mode = EXCLUSIVE")
                unlocked.backup(copy)
        else:
            db.backup(copy)
        _bring_up_to_date(copy, path, time, is_copy=True)
        unless_kept.pop_all()
    return copy
