"""The ledger's SQLite file: its transactions and locks, and its copies."""

import datetime as dt
import errno
import json
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import lock_descriptor, unlock_descriptor

from daskholdout._ledger import connection, length, migration
from daskholdout.errors import StudyError

FILE = "ledger.sqlite"
WAIT_SECONDS, _POLL_SECONDS = 60, 0.002

_ADVICE = {
    sqlite3.SQLITE_BUSY: f"Another process has held it for {WAIT_SECONDS} s. Try again, or stop that one.",
    sqlite3.SQLITE_FULL: "Free some space and ask again. Nothing was released.",
    sqlite3.SQLITE_IOERR: "Check the disk and its free space, and ask again.",
    sqlite3.SQLITE_READONLY: "Get write access to the study's folder. Nothing was released.",
    sqlite3.SQLITE_CANTOPEN: "Get write access to the study's folder.",
    sqlite3.SQLITE_CORRUPT: connection.CUT_SHORT,
    sqlite3.SQLITE_NOTADB: connection.CUT_SHORT,
}


class LedgerBusy(Exception):
    """Another writer has the lock, and the caller would not wait."""


def now() -> str:
    return dt.datetime.now(dt.UTC).isoformat(timespec="seconds")


class Database:
    def __init__(self, folder: Path) -> None:
        self._path, self._lock_path = folder / FILE, folder / "ledger.lock"
        if not self._path.is_file():
            if inside := sorted(path.parent for path in folder.glob(f"*/{FILE}")):
                raise StudyError(
                    f"There is no study at {folder} itself. Name one inside it, such as {inside[-1]}."
                )
            raise StudyError(
                f"There is no study at {folder}: it has no {FILE}. Check the path, or create one."
            )
        # Read before the ledger, which another process may be adding to.
        self._recorded = length.recorded(folder) or 0
        self._folder, self._length, self._size = folder, self._recorded, 0
        with self.explaining_errors():
            self._db, self._unwritable = connection.connect(self._path, WAIT_SECONDS, now())
        # SQLite's two other files stay for as long as any connection to the file is open.
        suffixes = [""] if self._unwritable else ["", "-wal", "-shm"]
        self._files = [f"{self._path}{suffix}" for suffix in suffixes]
        self._identities = _identities(map(_stat, self._files))
        try:
            with self.transaction():
                pass
        except BaseException:
            self.close()
            raise

    @staticmethod
    def create(folder: Path, settings: Mapping[str, Any], who: str) -> None:
        length.start(folder)
        with _new_file(folder) as db:
            db.execute("BEGIN")
            migration.complete_schema(db)
            db.execute(
                "INSERT INTO events VALUES (1, ?, ?, 'created', ?)", (now(), who, json.dumps(settings))
            )
            db.commit()
            db.execute("PRAGMA journal_mode = WAL")

    @property
    def length(self) -> int:
        """The number of records, as the present transaction began with. It grows with every write."""
        return self._length

    def close(self) -> None:
        self._db.close()

    @contextmanager
    def explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            advice = _ADVICE.get(connection.primary_code(error), "It may be damaged: run `verify`.")
            raise StudyError(f"The ledger {self._path} cannot be used: {error}. {advice}") from None

    @contextmanager
    def transaction(self, write: bool = False, sync: bool = True) -> Iterator[None]:
        """One view of the ledger. With `write` it waits for other writers, and is durable once it ends.

        Without `sync` it outlasts the process, but reaches the disk only with the next write that has it.
        """
        self._require_usable(write)
        with self.explaining_errors():
            if write:
                self._db.execute(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
            self._db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            try:
                if (before := length.of(self._db)) < self._length:
                    raise length.behind(self._folder, before, self._length)
                self._length = before
                yield
                after = length.of(self._db) if write else before
                self._db.commit()
            finally:
                self._db.rollback()
        if after > before:
            self._require_usable()
            self._length = after
            if sync:
                length.record(self._folder, after)

    def _require_usable(self, write: bool = False) -> None:
        """Refuse a ledger that was moved or deleted.

        SQLite would go on writing where no later reader looks.
        """
        found = [_stat(name) for name in self._files]
        # Copying an older ledger over this one keeps the file, but shortens it.
        if not found[0] or _identities(found) != self._identities or found[0].st_size < self._size:
            raise StudyError(
                f"The study at {self._folder} was moved, replaced or deleted while it was open, so it "
                "releases nothing more. Open it again where it is now. A copy lacks whatever was answered "
                "after it was made."
            )
        self._size = found[0].st_size
        if self._unwritable and write:
            raise StudyError(
                f"The ledger {self._path} is open only for reading: {self._unwritable}. Get write access to "
                "its folder or free some space, and open the study again. Nothing was released."
            )
        if self._unwritable and (length.recorded(self._folder) or 0) != self._recorded:
            raise StudyError(
                f"The ledger {self._path} has changed since it was opened for reading. Open it again."
            )

    @contextmanager
    def batch_lock(self, seconds: float | None = None) -> Iterator[None]:
        """Keeps other batches from coming between this one's two commits and taking its answers."""
        if self._unwritable:
            self._require_usable(write=True)
        with ExitStack() as held:
            try:
                held.enter_context(self._lock(seconds))
            except OSError:
                self._require_usable(write=True)
                advice = _ADVICE[sqlite3.SQLITE_CANTOPEN]
                raise StudyError(
                    f"The ledger {self._path} cannot be locked. {advice} Nothing was released."
                ) from None
            yield

    @contextmanager
    def _lock(self, seconds: float | None = None) -> Iterator[None]:
        # A `FileLock` is the same lock, and would take a twentieth of a small batch's time.
        deadline = time.monotonic() + (seconds or WAIT_SECONDS)
        with self._lock_path.open("ab", buffering=0) as file:
            while not lock_descriptor(file.fileno(), blocking=False):
                if time.monotonic() > deadline:
                    advice = _ADVICE[sqlite3.SQLITE_BUSY]
                    raise (LedgerBusy if seconds else StudyError)(
                        f"The ledger {self._path} cannot be locked. {advice}"
                    )
                time.sleep(_POLL_SECONDS)
            try:
                yield
            finally:
                unlock_descriptor(file.fileno())

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        """A savepoint within a transaction: an error rolls back the block's writes, and the lock is kept."""
        self._db.execute("SAVEPOINT inner_writes")
        try:
            yield
        except BaseException:
            # A full disk can roll back the whole transaction.
            self._db.execute("ROLLBACK TO inner_writes" if self._db.in_transaction else "BEGIN IMMEDIATE")
            raise

    def rows(self, query: str, *parameters: Any) -> Iterator[Any]:
        """Run any query. It is for the audit, which reads every column."""
        return self._db.execute(query, parameters)

    def seal(self, ends: dict[str, int]) -> str:
        return migration.seal(self._db, ends)

    def copy_to(self, folder: Path) -> None:
        with ExitStack() as lock:
            # The view that is copied should not fall between a batch's two commits. On a disk that cannot
            # be written there is no lock to take, and at worst the copy is what a kill would leave.
            with suppress(OSError):
                lock.enter_context(self._lock())
            with self.transaction(), _new_file(folder) as copy:
                lock.close()
                self._db.backup(copy)
        length.start(folder)
        length.record(folder, self._length)


@contextmanager
def _new_file(folder: Path) -> Iterator[sqlite3.Connection]:
    """A ledger's file to fill. If it cannot be written, the system's error lets the caller name the place."""
    try:
        with closing(sqlite3.connect(folder / FILE, isolation_level=None)) as db:
            yield db
    except sqlite3.Error as error:
        if (code := connection.primary_code(error)) not in connection.UNWRITABLE:
            raise
        number = errno.ENOSPC if code == sqlite3.SQLITE_FULL else errno.EIO
        raise OSError(number, os.strerror(number)) from None


def _stat(name: str) -> os.stat_result | None:
    try:
        return os.stat(name)  # noqa: PTH116
    except OSError:
        return None


def _identities(files: Iterable[os.stat_result | None]) -> list[tuple[int, int] | None]:
    return [file and (file.st_dev, file.st_ino) for file in files]
