"""The ledger's tables of checks, with the models that they measure. A mechanism reads its past from these."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydantic_core import to_json

from daskholdout._arrays import Ints
from daskholdout._core import bands
from daskholdout._core.account import RULE, Account
from daskholdout._core.bands import BandAccount
from daskholdout._core.menus import CLAIM
from daskholdout._ledger import encoding
from daskholdout._ledger.database import Database, now
from daskholdout._mechanisms.plans import Anchor, BandCheck, Earlier, Round
from daskholdout._query.models.model import Model

_OUTCOME = "floor, guess, least, most, cells, number, charge, verdict, cell"
_MOST_VARIABLES = 999  # of a statement, before SQLite 3.32
_ROWS_AT_ONCE = 32


Asker = tuple[str, str | None]  # who sent a batch, and its request id


class SpentCheck(NamedTuple):
    number: int
    cause: str
    who: str
    request_id: str | None
    time: str | None


class AccountAfterRound(NamedTuple):
    time: str
    who: str
    kind: str
    paid: float
    estimate_batches: int
    decision_batches: int
    memory: str


class CheckTables(Database):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self._anchors = dict[bytes, Anchor]()

    def last_check(self) -> int:
        query = "SELECT (SELECT max(number) FROM claims), (SELECT max(number) FROM band_checks)"
        return max(number or 0 for number in self._db.execute(query).fetchone())

    def spent_checks(self) -> list[SpentCheck]:
        rows = self._db.execute(
            "SELECT number, cause, who, request_id, time FROM band_checks WHERE cost IS NOT NULL UNION ALL "
            "SELECT number, cause, who, request_id, time FROM claims JOIN rounds ON rounds.id = round "
            "WHERE cause IS NOT NULL"
        )
        return sorted(map(SpentCheck._make, rows))

    def account(self, delta: float) -> Account:
        query = "SELECT paid, estimate_batches, decision_batches FROM rounds ORDER BY id DESC LIMIT 1"
        row = self._db.execute(query).fetchone()
        return Account(delta, row[0], row[1:]) if row else Account(delta)

    def accounts_after_rounds(self) -> list[AccountAfterRound]:
        rows = self._db.execute(f"SELECT {', '.join(AccountAfterRound._fields)} FROM rounds ORDER BY id")
        return list(map(AccountAfterRound._make, rows))

    def memory(self) -> dict[str, Any]:
        row = self._db.execute("SELECT memory FROM rounds ORDER BY id DESC LIMIT 1").fetchone()
        return dict(json.loads(row[0])) if row else {}

    def claims_by_key(self, keys: Sequence[bytes]) -> dict[bytes, Earlier]:
        found, loaded, first, claims = {}, None, 0, np.zeros(0, CLAIM)
        for number, round_id, key in sorted(self._with_keys("SELECT number, round, key FROM claims", keys)):
            if round_id != loaded:
                query = "SELECT first_check, claims, rule FROM rounds WHERE id = ?"
                first, *data = self._db.execute(query, (loaded := round_id,)).fetchone()
                claims = encoding.claims_from(*data)
            found[key] = Earlier(number, claims[number - first].copy())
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

    def add_round(self, made: Round, asker: Asker) -> None:
        statistics, means = made.statistics.subset(np.arange(len(made.claims)))
        measures, first = made.measures[: len(means)], self.last_check() + 1
        formulas = [(formula, count, checks.tolist()) for formula, count, checks in statistics.formulas]
        columns = [made.portions.astype("<f8").tobytes(), to_json(formulas).decode()]
        columns += [*encoding.measures_to_lines(measures), statistics.means.tobytes(), made.claims.tobytes()]
        kind = "last" if made.is_last else "batch"
        number = self._add_round(kind, made.account, made.memory, made.lanes, asker, *columns)
        claims = [range(first, first + len(made.claims)), made.keys, made.families, made.causes]
        self._insert("claims", "round", number, "number, key, family, cause", claims)
        for family, measure, shift, doubt in made.anchors:
            row = family, encoding.measure_to_json(measure), shift, doubt
            self._db.execute("INSERT OR IGNORE INTO anchors VALUES (?, ?, ?, ?)", row)
        self.add_models(encoding.models_of(measures))

    def add_failed_round(self, account: Account, lanes: Ints, asker: Asker) -> None:
        self._add_round("failed", account, self.memory(), np.unique(lanes), asker, *[None] * 6)

    def _add_round(
        self, kind: str, account: Account, memory: Mapping[str, Any], lanes: Ints, asker: Asker, *checks: Any
    ) -> int | None:
        after = account.paid, *account.batches, json.dumps(memory)
        row = now(), *asker, RULE, kind, *after, self.last_check() + 1, lanes.astype("u1").tobytes(), *checks
        return self._db.execute(f"INSERT INTO rounds VALUES (NULL{', ?' * len(row)})", row).lastrowid

    def band_account(self, delta: float) -> BandAccount:
        [[checks]] = self._db.execute("SELECT max(number) FROM band_checks")
        account = BandAccount(delta, checks or 0)
        # Added one by one, as they were when spent, so that the charge is the same to the last bit.
        for (cost,) in self._db.execute(
            "SELECT cost FROM band_checks WHERE cost IS NOT NULL ORDER BY number"
        ):
            account.spent, account.cost = account.spent + 1, account.cost + cost
        return account

    def spent_band_keys(self) -> set[bytes]:
        return {key for (key,) in self._db.execute("SELECT key FROM band_checks WHERE cost IS NOT NULL")}

    def band_outcome(self, key: bytes | int) -> bands.Outcome | None:
        """The outcome of a check under the lectures' rule, by its key or its number."""
        column = "key" if isinstance(key, bytes) else "number"
        row = self._db.execute(f"SELECT {_OUTCOME} FROM band_checks WHERE {column} = ?", (key,)).fetchone()
        return row and _outcome(row)

    def lessons(self) -> list[tuple[str, bands.Outcome]]:
        query = f"SELECT lesson, {_OUTCOME} FROM band_checks WHERE cost IS NOT NULL AND lesson IS NOT NULL"
        return [(row[0], _outcome(row[1:])) for row in self._db.execute(f"{query} ORDER BY number")]

    def add_band_checks(self, checks: Sequence[BandCheck], asker: Asker) -> None:
        for key, outcome, cause, measure, lesson in checks:
            self._add_band_check(outcome, asker, key, cause, lesson, encoding.measure_to_json(measure))
        self.add_models(encoding.models_of([check.measure for check in checks]))

    def add_failed_band_check(self, first: bands.Band, delta: float, asker: Asker) -> None:
        """Under the lectures' rule an error takes the place of the batch's first check, and spends.

        This costs no extra probability: a cell wholly within the band can never be a correction, so the
        error takes that cell's chance.
        """
        outcome = self.band_account(delta).decide(first, 0, 0)
        self._add_band_check(outcome, asker, None, "error", None, None)

    def _add_band_check(
        self, outcome: bands.Outcome, asker: Asker, key: bytes | None, cause: str, *texts: str | None
    ) -> None:
        band, number, *verdict = outcome
        spending = (None, None) if outcome.verdict == "confirmed" else (band.cost, cause)
        row = number, *asker, key, *band, *verdict, *spending, *texts, now()
        self._db.execute(f"INSERT INTO band_checks VALUES (?{', ?' * (len(row) - 1)})", row)

    def model(self, digest: str) -> Model | None:
        row = self._db.execute("SELECT data FROM models WHERE digest = ?", (digest,)).fetchone()
        return row and Model.from_bytes(row[0])

    def add_models(self, models: Iterable[Model]) -> None:
        for model in models:
            if not self._db.execute("SELECT 1 FROM models WHERE digest = ?", (model.digest,)).fetchone():
                self._db.execute("INSERT INTO models VALUES (?, ?)", (model.digest, model.to_bytes()))

    def _with_keys(self, query: str, keys: Sequence[bytes]) -> Iterator[Any]:
        """Run a query for many keys. A key that is given twice has its row twice."""
        for start in range(0, len(keys), _MOST_VARIABLES):
            some = _bindable(keys[start : start + _MOST_VARIABLES])
            # With IN, SQLite would first build an index of the keys.
            given = f" FROM (VALUES {','.join(['(?)'] * len(some))}) CROSS JOIN "
            yield from self._db.execute(f"{query.replace(' FROM ', given)} WHERE key = column1", some)

    def _insert(
        self, table: str, parent: str, parent_id: int | None, names: str, columns: Sequence[Sequence[Any]]
    ) -> None:
        # Binding a None is slow, and several columns are usually all None.
        kept = {
            name: _bindable(column) if name == "key" else column
            for name, column in zip(names.split(", "), columns, strict=False)
            if column and (column[0] is not None or column.count(None) < len(column))
        }
        # Many rows to a statement take half as long as `executemany`.
        values = list(chain.from_iterable(zip(*kept.values(), strict=True)))
        row = f"({parent_id}{',?' * len(kept)})"
        for start in range(0, len(values), step := _ROWS_AT_ONCE * len(kept) or 1):
            some = values[start : start + step]
            rows = ",".join([row] * (len(some) // len(kept)))
            self._db.execute(f"INSERT INTO {table} ({parent}, {', '.join(kept)}) VALUES {rows}", some)


def _bindable(keys: Sequence[bytes | None]) -> list[bytearray | None]:
    """The keys in a type that binds quickly. For `bytes`, Python's sqlite3 first searches for an adapter."""
    return [None if key is None else bytearray(key) for key in keys]


def _outcome(row: Sequence[Any]) -> bands.Outcome:
    return bands.Outcome(bands.Band(*row[:5]), *row[5:])
