"""The append-only record of all that has left the holdout. SQLite's write lock gives it one order."""

import datetime as dt
import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydantic_core import to_json

from daskholdout._answers.types import Answer
from daskholdout._arrays import Ints
from daskholdout._core import bands
from daskholdout._core.account import RULE, Account
from daskholdout._core.menus import CLAIM
from daskholdout._ledger import encoding, migration, schema
from daskholdout._ledger.encoding import ANSWER, answer_from_row
from daskholdout._ledger.schema import VERSION
from daskholdout._mechanisms.plans import Anchor, BandCheck, Round
from daskholdout._query.models.model import Model
from daskholdout.errors import StudyError

FILE = "ledger.sqlite"
WAIT_SECONDS = 60

_ANSWERS = f"SELECT key, {ANSWER}, time, who FROM answers JOIN batches ON batches.id = batch"
_OUTCOME = "floor, guess, least, most, cells, number, charge, verdict, cell"
_KEYS_AT_ONCE = 1000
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


class SpentCheck(NamedTuple):
    number: int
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
        self._anchors: dict[bytes, Anchor] = {}
        with self.explained():
            # Mode rw never makes a new ledger, which would refill the budget.
            uri = f"{self._path.as_uri()}?mode=rw"
            self._db = sqlite3.connect(
                uri, WAIT_SECONDS, isolation_level=None, check_same_thread=False, uri=True
            )
            self._db.executescript("PRAGMA cache_size = -65536; PRAGMA wal_autocheckpoint = 4000")
            if self._version() == 1:
                with self.transaction(write=True):
                    # Another process may have migrated it while this one waited for the lock.
                    if self._version() == 1:
                        migration.migrate(self._db, now())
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
        query = "SELECT (SELECT max(number) FROM claims), (SELECT max(number) FROM band_checks)"
        return max(number or 0 for number in self._db.execute(query).fetchone())

    def spent_checks(self) -> list[SpentCheck]:
        rows = self._db.execute(
            "SELECT number, cause, who FROM band_checks WHERE cost IS NOT NULL UNION ALL "
            "SELECT number, cause, who FROM claims JOIN rounds ON rounds.id = round WHERE cause IS NOT NULL"
        )
        return sorted(map(SpentCheck._make, rows))

    def account(self, delta: float) -> Account:
        query = "SELECT paid, estimate_batches, decision_batches FROM rounds ORDER BY id DESC LIMIT 1"
        row = self._db.execute(query).fetchone()
        return Account(delta, row[0], row[1:]) if row else Account(delta)

    def memory(self) -> dict[str, Any]:
        row = self._db.execute("SELECT memory FROM rounds ORDER BY id DESC LIMIT 1").fetchone()
        return dict(json.loads(row[0])) if row else {}

    def claims_by_key(self, keys: Sequence[bytes]) -> dict[bytes, tuple[int, Any]]:
        found, loaded, first, claims = {}, None, 0, np.zeros(0, CLAIM)
        for number, round_id, key in sorted(self._with_keys("SELECT number, round, key FROM claims", keys)):
            if round_id != loaded:
                query = "SELECT first_check, claims FROM rounds WHERE id = ?"
                first, data = self._db.execute(query, (loaded := round_id,)).fetchone()
                claims = np.frombuffer(data, CLAIM)
            found[key] = number, claims[number - first].copy()
        return found

    def anchor(self, family: bytes) -> Anchor | None:
        # An anchor never changes, and its model can take a while to read.
        if family not in self._anchors:
            query = "SELECT measure, shift, doubt FROM anchors WHERE family = ?"
            if not (row := self._db.execute(query, (family,)).fetchone()):
                return None
            measure = encoding.measure_from(*json.loads(row[0]), cache(self.model))  # type: ignore[call-arg]
            self._anchors[family] = Anchor(family, measure, *row[1:])
        return self._anchors[family]

    def family_size(self, family: bytes) -> int:
        return int(self._db.execute("SELECT count(*) FROM claims WHERE family = ?", (family,)).fetchone()[0])

    def add_round(self, made: Round, who: str) -> None:
        statistics, means = made.statistics.subset(np.arange(len(made.claims)))
        measures, first = made.measures[: len(means)], self.last_check() + 1
        formulas = [(formula, count, checks.tolist()) for formula, count, checks in statistics.formulas]
        columns = made.portions.astype("<f8").tobytes(), to_json(formulas).decode()
        columns += (*encoding.measures_to_lines(measures), statistics.means.tobytes(), made.claims.tobytes())  # type: ignore[assignment]
        kind = "last" if made.is_last else "batch"
        number = self._add_round(kind, made.account, made.memory, made.lanes, who, columns)
        numbers = range(first, first + len(made.claims))
        self._insert(
            "claims",
            "round",
            number,
            "number, key, family, cause",
            [numbers, made.keys, made.families, made.causes],
        )
        for family, measure, shift, doubt in made.anchors:
            row = family, encoding.measure_to_json(measure), shift, doubt
            self._db.execute("INSERT OR IGNORE INTO anchors VALUES (?, ?, ?, ?)", row)
        self.add_models(encoding.models_of(measures))
        if made.is_last:
            self.add_event("retired", {}, who)

    def add_failed_round(self, account: Account, lanes: Ints, who: str) -> None:
        self._add_round("failed", account, self.memory(), np.unique(lanes), who, (None,) * 6)

    def _add_round(
        self,
        kind: str,
        account: Account,
        memory: Mapping[str, Any],
        lanes: Ints,
        who: str,
        columns: Sequence[Any],
    ) -> int | None:
        row = (
            now(),
            who,
            RULE,
            kind,
            account.paid,
            *account.batches,
            json.dumps(memory),
            self.last_check() + 1,
        )
        row += (lanes.astype("u1").tobytes(), *columns)  # type: ignore[assignment]
        return self._db.execute(f"INSERT INTO rounds VALUES (NULL{', ?' * len(row)})", row).lastrowid

    def band_account(self, delta: float) -> bands.Account:
        [[checks]] = self._db.execute("SELECT max(number) FROM band_checks")
        account = bands.Account(delta, checks or 0)
        # Added one by one, as they were when spent, so that the charge is the same to the last bit.
        for (cost,) in self._db.execute(
            "SELECT cost FROM band_checks WHERE cost IS NOT NULL ORDER BY number"
        ):
            account.spent, account.cost = account.spent + 1, account.cost + cost
        return account

    def spent_band_keys(self) -> set[bytes]:
        return {key for (key,) in self._db.execute("SELECT key FROM band_checks WHERE cost IS NOT NULL")}

    def band_outcome(self, key: bytes | int) -> bands.Outcome | None:
        """By its key or its number."""
        column = "key" if isinstance(key, bytes) else "number"
        row = self._db.execute(f"SELECT {_OUTCOME} FROM band_checks WHERE {column} = ?", (key,)).fetchone()
        return row and _outcome(row)

    def lessons(self) -> list[tuple[str, bands.Outcome]]:
        query = f"SELECT lesson, {_OUTCOME} FROM band_checks WHERE cost IS NOT NULL AND lesson IS NOT NULL"
        return [(row[0], _outcome(row[1:])) for row in self._db.execute(f"{query} ORDER BY number")]

    def add_band_checks(self, checks: Sequence[BandCheck], who: str) -> None:
        for key, outcome, cause, measure, lesson in checks:
            self._add_band_check(outcome, who, key, cause, lesson, encoding.measure_to_json(measure))
        self.add_models(encoding.models_of([check.measure for check in checks]))

    def add_failed_band_check(self, first: bands.Band, delta: float, who: str) -> None:
        """Under the lectures' rule an error takes the place of the batch's first check, and spends.

        Its chance is that of a cell which lies wholly within the band, and so is never an outcome.
        """
        outcome = self.band_account(delta).decide(first, 0, 0)
        self._add_band_check(outcome, who, None, "error", None, None)

    def _add_band_check(
        self, outcome: bands.Outcome, who: str, key: bytes | None, cause: str, *texts: str | None
    ) -> None:
        band, number, *verdict = outcome
        spending = (None, None) if outcome.verdict == "confirmed" else (band.cost, cause)
        row = number, who, key, *band, *verdict, *spending, *texts
        self._db.execute(f"INSERT INTO band_checks VALUES (?{', ?' * (len(row) - 1)})", row)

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

    def _with_keys(self, query: str, keys: Sequence[bytes]) -> Iterator[Any]:
        for start in range(0, len(keys), _KEYS_AT_ONCE):
            some = keys[start : start + _KEYS_AT_ONCE]
            yield from self._db.execute(f"{query} WHERE key IN ({','.join('?' * len(some))})", some)

    def history(self, last: int | None) -> list[Answer]:
        rows = self._db.execute(
            f"{_ANSWERS} WHERE +key IS NOT NULL ORDER BY answers.id DESC LIMIT ?", (last or -1,)
        )
        return [answer_from_row(row[1:]) for row in rows][::-1]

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

    def model(self, digest: str) -> Model | None:
        row = self._db.execute("SELECT data FROM models WHERE digest = ?", (digest,)).fetchone()
        return row and Model.from_bytes(row[0])

    def add_models(self, models: Iterable[Model]) -> None:
        for model in models:
            if not self._db.execute("SELECT 1 FROM models WHERE digest = ?", (model.digest,)).fetchone():
                self._db.execute("INSERT INTO models VALUES (?, ?)", (model.digest, model.to_bytes()))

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

    def _insert(
        self, table: str, parent: str, parent_id: int | None, names: str, columns: Sequence[Sequence[Any]]
    ) -> None:
        # Binding a None is slow, and several columns are usually all None.
        kept = {
            name: column
            for name, column in zip(names.split(", "), columns, strict=False)
            if isinstance(column, range) or column.count(None) < len(column)
        }
        if kept:
            insert = (
                f"INSERT INTO {table} ({parent}, {', '.join(kept)}) VALUES ({parent_id}{', ?' * len(kept)})"
            )
            self._db.executemany(insert, zip(*kept.values(), strict=True))


def _outcome(row: Sequence[Any]) -> bands.Outcome:
    return bands.Outcome(bands.Band(*row[:5]), *row[5:])
