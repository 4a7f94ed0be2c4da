"""The append-only record of all that has left the holdout. SQLite's write lock gives it one order."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

from daskholdout._answers.runs import LATEST_RUNS, RunHeader, StoppedBy
from daskholdout._answers.selection import Selection
from daskholdout._answers.types import Answer
from daskholdout._ledger import encoding
from daskholdout._ledger.checks import CheckTables
from daskholdout._ledger.database import now
from daskholdout._ledger.encoding import ANSWER, answer_from_row
from daskholdout._query.identity import Editions

_MOST_VARIABLES = 999  # of a statement, before SQLite 3.32
_ROWS_AT_ONCE = 32
_ANSWERS = f"SELECT key, {ANSWER}, time, who FROM answers JOIN batches ON batches.id = batch"
_WITH_EDITIONS = _ANSWERS.replace("key,", "key, query, edition,", 1)
_OUTLINES = _WITH_EDITIONS.replace(
    "groups",
    "CASE WHEN groups ISNULL OR decision IN ('failed', 'undecided') THEN groups ELSE '[[],{},{}]' END",
)


class Entries(NamedTuple):
    """A batch's new answers, as columns."""

    keys: Sequence[bytes | None] = ()  # None for a query that a stop left with spent checks and no answer
    queries: Sequence[str] = ()
    boards: Sequence[str | None] = ()
    answers: Sequence[Answer] = ()
    sources: Sequence[Any] = ()


class Request(NamedTuple):
    """A batch, as the ledger remembers it."""

    who: str
    answered: int
    request_id: str | None = None
    keys: bytes | None = None
    names: str | None = None
    stop_kind: str | None = None
    stop_message: str | None = None
    share: float | None = None


_REQUEST = ", ".join(Request._fields)


class SpentAnswer(NamedTuple):
    answer: Answer
    last_check: int
    is_answered: bool
    job: str | None
    run: int | None


class Draw(NamedTuple):
    """A private release, as the ledger remembers it."""

    key: bytes
    time: str
    who: str
    epsilon: float
    options: str
    queries: str
    result: str


def _marked(row: Sequence[Any], editions: Editions) -> Answer:
    _, query, edition, *fields = row
    answer = answer_from_row(fields)
    answer.superseded = (edition or "") != editions.of(query)
    return answer


class Ledger(CheckTables):
    def add_event(self, kind: str, detail: Mapping[str, Any], who: str) -> None:
        self._db.execute(
            "INSERT INTO events VALUES (NULL, ?, ?, ?, ?)", (now(), who, kind, json.dumps(detail))
        )

    def events(self, after: int = 0) -> list[tuple[int, str, dict[str, Any]]]:
        rows = self._db.execute("SELECT id, kind, detail FROM events WHERE id > ? ORDER BY id", (after,))
        return [(number, kind, json.loads(detail)) for number, kind, detail in rows]

    def time_of(self, event: int) -> str:
        return str(self._db.execute("SELECT time FROM events WHERE id = ?", (event,)).fetchone()[0])

    def last_batch(self) -> int:
        return self._db.execute("SELECT max(id) FROM batches").fetchone()[0] or 0

    def add_draw(self, draw: Draw) -> None:
        self._db.execute(f"INSERT INTO releases VALUES (NULL{', ?' * len(draw)})", draw)

    def draws(self, key: bytes | None = None) -> list[Draw]:
        query = "SELECT * FROM releases WHERE :key IS NULL OR key = :key ORDER BY id"
        return [Draw(*fields) for _, *fields in self._db.execute(query, {"key": key})]

    def epsilons(self, who: str | None) -> list[float]:
        rows = self._db.execute("SELECT epsilon FROM releases WHERE :who IS NULL OR who = :who", {"who": who})
        return [epsilon for (epsilon,) in rows]

    def answers(self, keys: Sequence[bytes]) -> dict[bytes, Answer]:
        return {row[0]: answer_from_row(row[1:]) for row in self._with_keys(_ANSWERS, keys)}

    def past_answers(
        self, keys: Sequence[bytes], editions: Editions, in_outline: bool = False
    ) -> dict[bytes, Answer]:
        """As `answers`, for keys that the ledger has kept, whose answers may be superseded."""
        rows = self._with_keys(_OUTLINES if in_outline else _WITH_EDITIONS, keys)
        return {row[0]: _marked(row, editions) for row in rows}

    def history(self, selection: Selection, editions: Editions) -> list[Answer]:
        query = (
            f"{_WITH_EDITIONS} WHERE +key IS NOT NULL AND (:name ISNULL OR name = :name) "
            "AND (:who ISNULL OR who = :who) AND (:since ISNULL OR time >= :since) "
            "AND (:until ISNULL OR time <= :until) "
            "AND (:by_hand ISNULL OR batch NOT IN (SELECT batch FROM runs)) "
            "ORDER BY answers.id DESC LIMIT coalesce(:last, -1)"
        )
        return [_marked(row, editions) for row in self._db.execute(query, selection._asdict())][::-1]

    def best(self, board: str) -> float | None:
        query = "SELECT value FROM answers WHERE board = ? AND decision = 'improved' ORDER BY id DESC LIMIT 1"
        row = self._db.execute(query, (board,)).fetchone()
        return float(row[0]) if row else None

    def leaders(self, prefix: str) -> Iterable[tuple[str, str | None]]:
        """The query and edition of each submission that took the lead on these boards, latest first."""
        condition = "board >= ? AND board < ? AND decision = 'improved' ORDER BY id DESC"
        return self._db.execute(
            f"SELECT query, edition FROM answers WHERE {condition}", (prefix, f"{prefix}~")
        )

    def submissions(self, prefix: str, editions: Editions) -> list[Answer]:
        """Each board's submissions: those that took the lead, latest first, and then the rest in order."""
        order = "board, decision != 'improved', answers.id * (1 - 2 * (decision = 'improved'))"
        rows = self._db.execute(
            f"{_WITH_EDITIONS} WHERE board > ? AND board < ? ORDER BY {order}", (prefix, f"{prefix}~")
        )
        return [_marked(row, editions) for row in rows]

    def _requests(self, condition: str, *given: object) -> list[tuple[str, Request]]:
        rows = self._db.execute(f"SELECT time, {_REQUEST} FROM batches WHERE {condition}", given)
        return [(time, Request(*rest)) for time, *rest in rows]

    def request(self, who: str, request_id: str) -> Request | None:
        return next((each for _, each in self._requests("who = ? AND request_id = ?", who, request_id)), None)

    def queries(self, keys: Sequence[bytes]) -> dict[bytes, str]:
        return dict(self._with_keys("SELECT key, query FROM answers", keys))

    def requests_naming(self, name: str, by_hand: bool | None) -> list[tuple[str, Request]]:
        """The batches whose list of names holds this one, oldest first, and perhaps a few more."""
        condition = "instr(names, ?) AND (? ISNULL OR id NOT IN (SELECT batch FROM runs)) ORDER BY id"
        return self._requests(condition, json.dumps(name), by_hand)

    def runs(
        self, job: str | None, numbers: Sequence[int]
    ) -> list[tuple[RunHeader, StoppedBy | None, str, Request]]:
        """A job's runs with these numbers, or its latest, oldest first.

        Without a job, the last run of each job.
        """
        latest = "SELECT batch FROM runs WHERE job = ? AND NOT is_baseline ORDER BY batch DESC LIMIT ?"
        condition, given = (
            ("batch IN (SELECT max(batch) FROM runs WHERE NOT is_baseline GROUP BY job)", ())
            if job is None
            else (f"job = ? AND number IN ({','.join('?' * len(numbers))})", (job, *numbers))
            if numbers
            else (f"batch IN ({latest})", (job, LATEST_RUNS))
        )
        rows = self._db.execute(
            f"SELECT {encoding.RUN}, stopped_by, time, {_REQUEST} "
            f"FROM runs JOIN batches ON id = batch WHERE {condition} ORDER BY batch",
            given,
        )
        end = len(RunHeader._fields)
        return [
            (encoding.run_from_row(row[:end]), row[end], row[end + 1], Request(*row[end + 2 :]))
            for row in rows
        ]

    def add_run(self, header: RunHeader, stopped_by: StoppedBy | None) -> None:
        """Record the run that the batch just added belongs to."""
        self._db.execute(encoding.ADD_RUN, (self.last_batch(), *encoding.run_to_row(header), stopped_by))

    def spent_answers(self) -> list[SpentAnswer]:
        rows = self._db.execute(
            f"SELECT last_check, key NOT NULL, job, number, {ANSWER}, time, who FROM answers "
            "JOIN batches ON batches.id = answers.batch LEFT JOIN runs ON runs.batch = answers.batch "
            "WHERE spent > 0 ORDER BY answers.id"
        )
        return [SpentAnswer(answer_from_row(row[4:]), *row[:4]) for row in rows]

    def shares(self) -> dict[str, float | None]:
        """Everyone who has sent a batch, with the share that they had for their latest."""
        query = "SELECT who, share FROM batches WHERE id IN (SELECT max(id) FROM batches GROUP BY who)"
        return dict(self._db.execute(query).fetchall())

    def add_answers(self, request: Request, time: str, entries: Entries, editions: Editions) -> None:
        insert = f"INSERT INTO batches (time, entries, {_REQUEST}) VALUES (?, ?{', ?' * len(request)})"
        batch = self._db.execute(insert, (time, len(entries.keys), *request)).lastrowid
        if not entries.keys:
            return
        columns: dict[str, Sequence[Any]] = {
            "key": _bindable(entries.keys),
            "query": entries.queries,
            "edition": [edition or None for edition in editions.of_each(entries.queries)],
            "board": entries.boards,
            "sources": encoding.sources_to_json(entries.sources),
        }
        shared = {"batch": batch, "last_check": self.last_check()}
        self._insert_answers(shared, columns | encoding.answers_to_columns(entries.answers))

    def _insert_answers(self, shared: dict[str, Any], columns: Mapping[str, Sequence[Any]]) -> None:
        # Binding takes most of the time, so what all the rows share is bound once for a statement.
        varied, count = {}, len(columns["key"])
        for name, column in columns.items():
            if name == "key" or column[0] != column[-1] or column.count(column[0]) < count:
                varied[name] = column
            elif column[0] is not None:
                shared[name] = column[0]
        values = list(chain.from_iterable(zip(*varied.values(), strict=True)))
        row = f"({','.join('?' * len(varied))})"
        start = f"INSERT INTO answers ({', '.join([*shared, *varied])}) SELECT {'?, ' * len(shared)}* FROM"
        # Many rows to a statement take half as long as `executemany`.
        for first in range(0, count, _ROWS_AT_ONCE):
            rows = min(_ROWS_AT_ONCE, count - first)
            some = values[first * len(varied) : (first + rows) * len(varied)]
            self._db.execute(f"{start} (VALUES {','.join([row] * rows)})", [*shared.values(), *some])

    def _with_keys(self, query: str, keys: Sequence[bytes]) -> Iterator[Any]:
        """Run a query of the answers, for those that have these keys."""
        known = self._numbers
        later = "SELECT key, id FROM answers WHERE id > ? AND +key NOT NULL"
        known.update(self._db.execute(later, (next(reversed(known.values()), 0),)))
        numbers = list({known[key] for key in filter(known.__contains__, keys)})
        for start in range(0, len(numbers), _MOST_VARIABLES):
            some = numbers[start : start + _MOST_VARIABLES]
            yield from self._db.execute(f"{query} WHERE answers.id IN ({','.join('?' * len(some))})", some)

    @cached_property
    def _numbers(self) -> dict[bytes, int]:
        """Each answer's number, by its key. It is kept in memory as `_listings` is, on the same terms."""
        return {}


def _bindable(keys: Sequence[bytes | None]) -> list[bytearray | None]:
    """The keys in a type that binds quickly. For `bytes`, Python's sqlite3 first searches for an adapter."""
    return [None if key is None else bytearray(key) for key in keys]
