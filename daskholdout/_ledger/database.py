"""The ledger's SQLite file: opening it, its transactions and locks, and its copies."""

import datetime as dt
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from daskholdout._ledger import migration, schema
from daskholdout._ledger.schema import VERSION
from daskholdout.errors import StudyError

FILE = "ledger.sqlite"
WAIT_SECONDS = 60

_ADVICE = {
    sqlite3.SQLITE_BUSY: f"Another process has held it for {WAIT_SECONDS} s. Try again, or stop that one.",
    sqlite3.SQLITE_FULL: "Free some space and ask again. Nothing was released.",
    sqlite3.SQLITE_IOERR: "Check the disk and its free space, and ask again.",
    sqlite3.SQLITE_READONLY: "Get write access to the study's folder.",
    sqlite3.SQLITE_CANTOPEN: "Get write access to the study's folder.",
}


def now() -> str:
    return dt.datetime.now(dt.UTC).isoformat(timespec="seconds")


class Database:
    def __init__(self, folder: Path) -> None:
        self._path = folder / FILE
        if not self._path.is_file():
            if inside := sorted(path.parent for path in folder.glob(f"*/{FILE}")):
                raise StudyError(
                    f"There is no study at {folder} itself. Name one inside it, such as {inside[-1]}."
                )
            raise StudyError(
                f"There is no study at {folder}: it has no {FILE}. Check the path, or create one."
            )
        with self.explained():
            # Mode rw never makes a new ledger, which would refill the budget.
            uri = f"{self._path.as_uri()}?mode=rw"
            self._db = sqlite3.connect(
                uri, WAIT_SECONDS, isolation_level=None, check_same_thread=False, uri=True
            )
            # Each batch touches scattered pages of the indexes, so checkpoints are better made seldom.
            self._db.executescript("PRAGMA cache_size = -65536; PRAGMA wal_autocheckpoint = 4000")
            if 0 < self._version() < VERSION:
                with self.transaction(write=True):
                    # Another process may have migrated it while this one waited for the lock.
                    migration.migrate(self._db, self._version(), now())
            version = self._version()
        if version != VERSION:
            fix = "Upgrade daskholdout." if version > VERSION else "Restore the study's own ledger."
            raise StudyError(
                f"{self._path} has format version {version}, but this release reads {VERSION}. {fix}"
            )

    def _version(self) -> int:
        return int(self._db.execute("PRAGMA user_version").fetchone()[0])

    @classmethod
    def create(cls, folder: Path) -> Self:
        with closing(sqlite3.connect(folder / FILE, isolation_level=None)) as db:
            db.execute("BEGIN")
            schema.complete(db)
            db.commit()
            db.execute("PRAGMA journal_mode = WAL")
        return cls(folder)

    def close(self) -> None:
        self._db.close()

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            advice = _ADVICE.get(
                getattr(error, "sqlite_errorcode", 0) & 0xFF, "It may be damaged: run `verify`."
            )
            raise StudyError(f"The ledger {self._path} cannot be used: {error}. {advice}") from None

    @contextmanager
    def transaction(self, write: bool = False, sync: bool = True) -> Iterator[None]:
        """One view of the ledger. With `write` it waits for other writers, and is durable once it ends.

        Without `sync` it outlasts the process, but reaches the disk only with the next write that has it.
        """
        with self.explained():
            if write:
                self._db.execute(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
            self._db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            try:
                yield
                self._db.commit()
            finally:
                self._db.rollback()

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Keeps other batches from coming between this one's two commits and taking its answers."""
        try:
            held = FileLock(self._path.with_suffix(".lock")).acquire(WAIT_SECONDS, poll_interval=0.002)
        except OSError as error:
            advice = _ADVICE[sqlite3.SQLITE_BUSY if isinstance(error, Timeout) else sqlite3.SQLITE_CANTOPEN]
            raise StudyError(f"The ledger {self._path} cannot be locked. {advice}") from None
        with held:
            yield

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Within a transaction, writes that an error takes back without giving up the lock."""
        self._db.execute("SAVEPOINT attempt")
        try:
            yield
        except BaseException:
            # A full disk can roll back the whole transaction.
            self._db.execute("ROLLBACK TO attempt" if self._db.in_transaction else "BEGIN IMMEDIATE")
            raise

    def rows(self, query: str, *parameters: Any) -> Iterator[Any]:
        """For the audit, which reads every column."""
        return self._db.execute(query, parameters)

    def copy_to(self, folder: Path) -> None:
        with self.transaction(), closing(sqlite3.connect(folder / FILE)) as copy:
            # The first read fixes the view that is copied, so it must not fall between a batch's two commits.
            with self.turn():
                self._db.execute("SELECT max(id) FROM batches").fetchone()
            self._db.backup(copy)
