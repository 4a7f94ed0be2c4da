"""The append-only record of all that has left the holdout. SQLite's write lock gives it one order."""

import json
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout
from pydantic_core import to_json

from daskholdout._answers.selection import Selection
from daskholdout._answers.types import Answer
from daskholdout._ledger import encoding, migration, schema
from daskholdout._ledger.checks import CheckTables, now
from daskholdout._ledger.encoding import ANSWER, answer_from_row
from daskholdout._ledger.schema import VERSION
from daskholdout.errors import StudyError

FILE = "ledger.sqlite"
WAIT_SECONDS = 60

_ANSWERS = f"SELECT key, {ANSWER}, time, who FROM answers JOIN batches ON batches.id = batch"
_ADVICE = {
    sqlite3.SQLITE_BUSY: f"Another process has held it for {WAIT_SECONDS} s. Try again, or stop that one.",
    sqlite3.SQLITE_FULL: "Free some space and ask again. Nothing was released.",
    sqlite3.SQLITE_IOERR: "Check the disk and its free space, and ask again.",
    sqlite3.SQLITE_READONLY: "Get write access to the study's folder.",
    sqlite3.SQLITE_CANTOPEN: "Get write access to the study's folder.",
}


class Entry(NamedTuple):
    key: bytes
    query: str
    board: str | None
    answer: Answer
    sources: Sequence[Any]


class Request(NamedTuple):
    """A batch, as the ledger remembers it."""

    who: str
    answered: int
    request_id: str | None = None
    keys: bytes | None = None
    names: str | None = None
    stop_kind: str | None = None
    stop_message: str | None = None


class Draw(NamedTuple):
    """A private release, as the ledger remembers it."""

    key: bytes
    time: str
    who: str
    epsilon: float
    terms: str
    queries: str
    result: str


class Ledger(CheckTables):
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
            db = sqlite3.connect(uri, WAIT_SECONDS, isolation_level=None, check_same_thread=False, uri=True)
            super().__init__(db)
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
    def create(cls, folder: Path) -> "Ledger":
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
                self.last_batch()
            self._db.backup(copy)

    def add_event(self, kind: str, detail: Mapping[str, Any], who: str) -> None:
        self._db.execute(
            "INSERT INTO events VALUES (NULL, ?, ?, ?, ?)", (now(), who, kind, json.dumps(detail))
        )

    def events(self, after: int = 0) -> list[tuple[int, str, dict[str, Any]]]:
        rows = self._db.execute("SELECT id, kind, detail FROM events WHERE id > ? ORDER BY id", (after,))
        return [(number, kind, json.loads(detail)) for number, kind, detail in rows]

    def last_batch(self) -> int:
        return self._db.execute("SELECT max(id) FROM batches").fetchone()[0] or 0

    def add_draw(self, draw: Draw) -> None:
        self._db.execute(f"INSERT INTO releases VALUES (NULL{', ?' * len(draw)})", draw)

    def draws(self, key: bytes | None = None) -> list[Draw]:
        query = f"SELECT {', '.join(Draw._fields)} FROM releases WHERE :key IS NULL OR key = :key ORDER BY id"
        return list(map(Draw._make, self._db.execute(query, {"key": key})))

    def epsilons(self, who: str | None) -> list[float]:
        rows = self._db.execute("SELECT epsilon FROM releases WHERE :who IS NULL OR who = :who", {"who": who})
        return [epsilon for (epsilon,) in rows]

    def answers(self, keys: Sequence[bytes]) -> dict[bytes, Answer]:
        return {row[0]: answer_from_row(row[1:]) for row in self._with_keys(_ANSWERS, keys)}

    def history(self, selection: Selection) -> list[Answer]:
        query = (
            f"{_ANSWERS} WHERE +key IS NOT NULL AND (:name ISNULL OR name = :name) "
            "AND (:who ISNULL OR who = :who) AND (:since ISNULL OR time >= :since) "
            "AND (:until ISNULL OR time <= :until) ORDER BY answers.id DESC LIMIT coalesce(:last, -1)"
        )
        return [answer_from_row(row[1:]) for row in self._db.execute(query, selection._asdict())][::-1]

    def requests_naming(self, name: str) -> list[tuple[str, Request]]:
        """The batches whose list of names holds this one, oldest first, and perhaps a few more."""
        query = f"SELECT time, {', '.join(Request._fields)} FROM batches WHERE instr(names, ?) ORDER BY id"
        return [(time, Request(*rest)) for time, *rest in self._db.execute(query, (json.dumps(name),))]

    def best(self, board: str) -> float | None:
        query = "SELECT value FROM answers WHERE board = ? AND decision = 'improved' ORDER BY id DESC LIMIT 1"
        row = self._db.execute(query, (board,)).fetchone()
        return float(row[0]) if row else None

    def submissions(self, prefix: str) -> list[Answer]:
        """Board by board: those that took the lead, latest first, and then the rest in order."""
        order = "board, decision != 'improved', answers.id * (1 - 2 * (decision = 'improved'))"
        rows = self._db.execute(
            f"{_ANSWERS} WHERE board > ? AND board < ? ORDER BY {order}", (prefix, f"{prefix}~")
        )
        return [answer_from_row(row[1:]) for row in rows]

    def request(self, who: str, request_id: str) -> Request | None:
        query = f"SELECT {', '.join(Request._fields)} FROM batches WHERE who = ? AND request_id = ?"
        row = self._db.execute(query, (who, request_id)).fetchone()
        return row and Request(*row)

    def requests(self, prefix: str, last: int) -> list[tuple[str, Request]]:
        query = (
            f"SELECT time, {', '.join(Request._fields)} FROM batches "
            "WHERE substr(request_id, 1, ?) = ? ORDER BY id DESC LIMIT ?"
        )
        return [
            (time, Request(*rest)) for time, *rest in self._db.execute(query, (len(prefix), prefix, last))
        ][::-1]

    def add_answers(self, request: Request, time: str, entries: Sequence[Entry]) -> None:
        names = f"time, entries, {', '.join(Request._fields)}"
        insert = f"INSERT INTO batches ({names}) VALUES (?, ?{', ?' * len(request)})"
        batch, last_check = (
            self._db.execute(insert, (time, len(entries), *request)).lastrowid,
            self.last_check(),
        )
        rows = [
            (key, query, board, last_check, to_json(sources).decode(), *encoding.answer_to_row(answer))
            for key, query, board, answer, sources in entries
        ]
        names = f"key, query, board, last_check, sources, {ANSWER}"
        self._insert("answers", "batch", batch, names, list(zip(*rows, strict=True)))
