"""The append-only record of all that has left the holdout. SQLite's write lock gives it one order."""

import datetime as dt
import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

from pydantic_core import to_json

from daskholdout._mechanisms.checks import Outcome
from daskholdout._query.models.model import Model
from daskholdout._study import wire
from daskholdout._study.answers import Answer
from daskholdout._study.records import Lesson, Record
from daskholdout.errors import StudyError

VERSION = 1
FILE = "ledger.sqlite"
WAIT_SECONDS = 60

_ANSWER = (
    "label, value, low, high, verdict, range_low, range_high, decision, note, groups, guess, spent, name"
)
_ANSWERS = f"SELECT key, {_ANSWER}, time, who FROM answers JOIN batches ON batches.id = batch"
_RECORD = ", ".join(Record._fields)
_RECORDS = f"SELECT {_RECORD} FROM checks"
_KEYS_AT_ONCE = 1000
_ADVICE = {
    sqlite3.SQLITE_BUSY: f"Another process has held it for {WAIT_SECONDS} s. Try again, or stop that one.",
    sqlite3.SQLITE_FULL: "Free some space and ask again. Nothing was released or spent.",
    sqlite3.SQLITE_IOERR: "Check the disk and its free space, and ask again.",
    sqlite3.SQLITE_READONLY: "Get write access to the study's folder.",
    sqlite3.SQLITE_CANTOPEN: "Get write access to the study's folder.",
}


class Entry(NamedTuple):
    key: bytes | None
    query: str
    last_check: int
    board: str | None
    answer: Answer | None


class Request(NamedTuple):
    """A batch, as the ledger remembers it."""

    who: str
    answered: int
    request_id: str | None = None
    keys: bytes | None = None
    names: str | None = None
    stop_kind: str | None = None
    stop_message: str | None = None


class SpentCheck(NamedTuple):
    number: int
    cost: float
    cause: str
    who: str


class Draw(NamedTuple):
    """A private release, as the ledger remembers it."""

    key: bytes
    time: str
    who: str
    epsilon: float
    terms: str
    queries: str
    result: str


def now() -> str:
    return dt.datetime.now(dt.UTC).isoformat(timespec="seconds")


class Ledger:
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
            self._db.executescript("PRAGMA synchronous = FULL; PRAGMA cache_size = -65536")
            [version] = self._db.execute("PRAGMA user_version").fetchone()
        if version != VERSION:
            fix = "Upgrade daskholdout." if version > VERSION else "Restore the study's own ledger."
            raise StudyError(
                f"{self._path} has format version {version}, but this release reads {VERSION}. {fix}"
            )

    @classmethod
    def create(cls, folder: Path) -> "Ledger":
        with closing(sqlite3.connect(folder / FILE)) as db:
            db.executescript(files(__package__).joinpath("ledger.sql").read_text())
            triggers = [
                f"CREATE TRIGGER no_{change}_{table} BEFORE {change} ON {table} "
                "BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END;"
                for (table,) in db.execute("SELECT name FROM sqlite_schema WHERE type = 'table'")
                for change in ("UPDATE", "DELETE")
            ]
            db.executescript(
                f"BEGIN; {''.join(triggers)} PRAGMA user_version = {VERSION}; COMMIT; PRAGMA journal_mode "
                "= WAL"
            )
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
    def transaction(self, write: bool = False) -> Iterator[None]:
        """One view of the ledger. With `write` it waits for other writers, and is durable once it ends."""
        with self.explained():
            self._db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            try:
                yield
                self._db.commit()
            finally:
                self._db.rollback()

    def copy_to(self, folder: Path) -> None:
        with closing(sqlite3.connect(folder / FILE)) as copy:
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

    def last_check(self) -> int:
        return self._db.execute("SELECT max(number) FROM checks").fetchone()[0] or 0

    def spent_checks(self) -> list[SpentCheck]:
        rows = self._db.execute(
            "SELECT number, cost, cause, who FROM checks JOIN batches ON batches.id = batch "
            "WHERE cost IS NOT NULL ORDER BY number"
        )
        return list(map(SpentCheck._make, rows))

    def outcome(self, key: bytes) -> Outcome | None:
        row = self._db.execute(f"{_RECORDS} WHERE key = ?", (key,)).fetchone()
        return row and Record(*row).outcome

    def checked(self, keys: Sequence[bytes]) -> set[bytes]:
        """Those of the keys that have an outcome."""
        return {key for (key,) in self._with_keys("SELECT key FROM checks", keys)}

    def records(self) -> Iterator[Record]:
        return map(Record._make, self._db.execute(f"{_RECORDS} ORDER BY number"))

    def lessons(self) -> list[Lesson]:
        rows = self._db.execute(f"{_RECORDS} WHERE cost IS NOT NULL AND measure IS NOT NULL ORDER BY number")
        return [Lesson(row[-1], Record(*row).outcome) for row in rows]

    def add_draw(self, draw: Draw) -> None:
        self._db.execute(f"INSERT INTO releases VALUES (NULL{', ?' * len(draw)})", draw)

    def draws(self, key: bytes | None = None) -> list[Draw]:
        query = f"SELECT {', '.join(Draw._fields)} FROM releases WHERE ?1 IS NULL OR key = ?1 ORDER BY id"
        return list(map(Draw._make, self._db.execute(query, (key,))))

    def epsilons(self, who: str | None) -> list[float]:
        rows = self._db.execute("SELECT epsilon FROM releases WHERE ?1 IS NULL OR who = ?1", (who,))
        return [epsilon for (epsilon,) in rows]

    def answers(self, keys: Sequence[bytes]) -> dict[bytes, Answer]:
        return {row[0]: _answer(row[1:]) for row in self._with_keys(_ANSWERS, keys)}

    def _with_keys(self, query: str, keys: Sequence[bytes]) -> Iterator[Any]:
        for start in range(0, len(keys), _KEYS_AT_ONCE):
            some = keys[start : start + _KEYS_AT_ONCE]
            yield from self._db.execute(f"{query} WHERE key IN ({','.join('?' * len(some))})", some)

    def history(self, last: int | None) -> list[Answer]:
        rows = self._db.execute(
            f"{_ANSWERS} WHERE +key IS NOT NULL ORDER BY answers.id DESC LIMIT ?", (last or -1,)
        )
        return [_answer(row[1:]) for row in rows][::-1]

    def entries(self) -> Iterator[Entry]:
        for row in self._db.execute(
            f"SELECT key, query, last_check, board, {_ANSWER}, NULL, NULL FROM answers ORDER BY id"
        ):
            yield Entry(row[0], row[1], row[2], row[3], row[0] and _answer(row[4:]))

    def best(self, board: str) -> float | None:
        query = "SELECT value FROM answers WHERE board = ? AND decision = 'improved' ORDER BY id DESC LIMIT 1"
        row = self._db.execute(query, (board,)).fetchone()
        return float(row[0]) if row else None

    def submissions(self, prefix: str) -> list[Answer]:
        """Board by board: those that took the lead, latest first, and then the rest in order."""
        order = "board, decision != 'improved', iif(decision = 'improved', -answers.id, answers.id)"
        rows = self._db.execute(
            f"{_ANSWERS} WHERE board > ?1 AND board < ?1 || '~' ORDER BY {order}", (prefix,)
        )
        return [_answer(row[1:]) for row in rows]

    def request(self, who: str, request_id: str) -> Request | None:
        query = f"SELECT {', '.join(Request._fields)} FROM batches WHERE who = ? AND request_id = ?"
        row = self._db.execute(query, (who, request_id)).fetchone()
        return row and Request(*row)

    def requests(self, prefix: str, last: int) -> list[tuple[str, Request]]:
        query = (
            f"SELECT time, {', '.join(Request._fields)} FROM batches "
            "WHERE substr(request_id, 1, length(?1)) = ?1 ORDER BY id DESC LIMIT ?2"
        )
        return [(time, Request(*rest)) for time, *rest in self._db.execute(query, (prefix, last))][::-1]

    def model(self, digest: str) -> Model | None:
        row = self._db.execute("SELECT data FROM models WHERE digest = ?", (digest,)).fetchone()
        return row and Model.from_bytes(row[0])

    def append(
        self,
        request: Request,
        time: str,
        entries: Sequence[Entry],
        records: Iterable[Record],
        models: Iterable[Model],
    ) -> None:
        insert = f"INSERT INTO batches (time, {', '.join(Request._fields)}) VALUES (?{', ?' * len(request)})"
        batch = self._db.execute(insert, (time, *request)).lastrowid
        rows = [(*entry[:4], *_answer_row(entry.answer)) for entry in entries]
        self._insert("answers", f"key, query, last_check, board, {_ANSWER}", batch, rows)
        self._insert("checks", _RECORD, batch, list(records))
        for model in models:
            if not self._db.execute("SELECT 1 FROM models WHERE digest = ?", (model.digest,)).fetchone():
                self._db.execute("INSERT INTO models VALUES (?, ?)", (model.digest, model.to_bytes()))

    def _insert(self, table: str, names: str, batch: int | None, rows: Sequence[Sequence[Any]]) -> None:
        # Binding a None is slow, and several columns are usually all None.
        columns = {
            name: column
            for name, column in zip(names.split(", "), zip(*rows, strict=True), strict=False)
            if column.count(None) < len(column)
        }
        if columns:
            insert = (
                f"INSERT INTO {table} (batch, {', '.join(columns)}) VALUES ({batch}{', ?' * len(columns)})"
            )
            self._db.executemany(insert, zip(*columns.values(), strict=True))


def _answer_row(answer: Answer | None) -> tuple[Any, ...]:
    if answer is None:
        return (None,) * 13
    groups = None if answer.groups is None else to_json(wire.groups_to_data(answer.groups)).decode()
    return (
        *(answer.query, answer.value, answer.low, answer.high, answer.verdict, *answer.range),
        *(answer.decision, answer.note, groups, answer.guess, answer.spent, answer.name),
    )


def _answer(row: Sequence[Any]) -> Answer:
    label, value, low, high, verdict, range_low, range_high, decision, note, groups, *circumstances = row
    parts = wire.groups_from_data(groups and json.loads(groups))
    return Answer(
        label, value, low, high, verdict, (range_low, range_high), decision, note, parts, *circumstances
    )
