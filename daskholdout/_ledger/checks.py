"""The ledger's tables of checks, with the models that they measure. A mechanism reads its past from these."""

import json
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from pydantic_core import to_json

from daskholdout._core import bands
from daskholdout._core.account import RULE, Account
from daskholdout._core.bands import BandAccount
from daskholdout._ledger import encoding
from daskholdout._ledger.database import Database, now
from daskholdout._ledger.revisions import Mark, Revision
from daskholdout._mechanisms.plans import BandCheck, Earlier, Round, keys_in
from daskholdout._models.formats.model import Model
from daskholdout._query.measures import models_of

_OUTCOME = "floor, guess, least, most, cells, number, charge, verdict, cell"

Asker = tuple[str, str | None]  # who sent a batch, and its request id


class SpentCheck(NamedTuple):
    number: int
    cause: str
    who: str
    request_id: str | None
    time: str | None


class AccountAfterRound(NamedTuple):
    id: int
    time: str
    who: str
    paid: float
    price: float


class CheckTables(Database):
    # The account, the budget and the claims are those of this revision. `State` keeps it up to date.
    revision = Revision()
    # The last check before that revision, the last listing that has been read, and the keys so far.
    _listed: tuple[int | None, int, dict[bytes, tuple[int, ...]]] = None, 0, {}

    def mark(self) -> Mark:
        return Mark(self._db.execute("SELECT max(id) FROM rounds").fetchone()[0] or 0, self.last_check())

    def last_check(self) -> int:
        query = (
            "SELECT (SELECT first_check + checks - 1 FROM rounds ORDER BY id DESC LIMIT 1), "
            "(SELECT max(number) FROM band_checks)"
        )
        return max(number or 0 for number in self._db.execute(query).fetchone())

    def spent_checks(self, ever: bool = False) -> list[SpentCheck]:
        """Those that count against the budget, or with `ever` all."""
        rows = self._db.execute(
            "SELECT number, cause, who, request_id, time FROM band_checks "
            "WHERE cost IS NOT NULL AND number > :after UNION ALL "
            "SELECT number, cause, who, request_id, time FROM spent_claims JOIN rounds ON rounds.id = round "
            "WHERE number > :after",
            {"after": 0 if ever else self.revision.fresh_at.check},
        )
        return sorted(map(SpentCheck._make, rows))

    def account(self, delta: float) -> Account:
        """The window's account: what has been paid since its oldest period came."""
        row = self._db.execute("SELECT paid, batches FROM rounds ORDER BY id DESC LIMIT 1").fetchone()
        paid, batches = row or (0.0, 0)
        paid_before, batches_before = self.totals_at(self.revision.fresh_at)
        return Account(delta, paid - paid_before, batches - batches_before)

    def totals_at(self, mark: Mark) -> tuple[float, int]:
        """What the study had paid by then, and its number of batches."""
        if not mark.round:
            return 0.0, 0
        [[paid, batches]] = self._db.execute("SELECT paid, batches FROM rounds WHERE id = ?", (mark.round,))
        return paid, batches

    def accounts_after_rounds(self) -> list[AccountAfterRound]:
        rows = self._db.execute(f"SELECT {', '.join(AccountAfterRound._fields)} FROM rounds ORDER BY id")
        return list(map(AccountAfterRound._make, rows))

    def paid_by(self, who: str) -> float:
        query = "SELECT total(price) FROM rounds WHERE who = ? AND id > ?"
        return float(self._db.execute(query, (who, self.revision.fresh_at.round)).fetchone()[0])

    def has_round(self, kind: str, work: bytes) -> bool:
        return bool(
            self._db.execute("SELECT 1 FROM rounds WHERE work = ? AND kind = ?", (work, kind)).fetchone()
        )

    def has_unfinished_work(self) -> bool:
        """Whether some batch was abandoned while the holdout was read, and has not been answered since."""
        query = (
            "SELECT 1 FROM rounds AS left_off WHERE kind = 'abandoned' AND id > ? AND NOT EXISTS "
            "(SELECT 1 FROM rounds WHERE work = left_off.work AND kind != 'abandoned')"
        )
        return bool(self._db.execute(query, (self.revision.fresh_at.round,)).fetchone())

    def memory(self) -> dict[str, Any]:
        row = self._db.execute("SELECT memory FROM rounds ORDER BY id DESC LIMIT 1").fetchone()
        return dict(json.loads(row[0])) if row else {}

    def claims_by_key(self, keys: Sequence[bytes]) -> dict[bytes, list[Earlier]]:
        listings, earlier = self._listings(), dict[bytes, list[Earlier]]()
        wanted = set(filter(listings.__contains__, keys))
        for first in sorted({first for key in wanted for first in listings[key]}):
            [[listed, places, data]] = self._db.execute(
                "SELECT keys, places, claims FROM claims JOIN rounds ON rounds.id = round WHERE number = ?",
                (first,),
            )
            claims, entries = encoding.claims_from(data), encoding.places_from(places).T
            for key, (place, count, group) in zip(keys_in(listed), entries.tolist(), strict=True):
                if key in wanted:
                    own = enumerate(claims[place : place + count].copy())
                    found = [Earlier(group + at, first + place + at, claim) for at, claim in own]
                    earlier.setdefault(key, []).extend(found)
        return earlier

    def _listings(self) -> dict[bytes, tuple[int, ...]]:
        """For each key, the first checks of this revision's rounds that list it.

        An index in the file would rewrite a page for each key of a batch. A batch looks here before it
        writes, so nothing is taken in that could be rolled back.
        """
        start, last, listings = self._listed
        if start != self.revision.start.check:
            start, last, listings = self.revision.start.check, self.revision.start.check, {}
        query = "SELECT number, keys FROM claims WHERE number > ? AND keys NOT NULL ORDER BY number"
        for first, listed in self._db.execute(query, (last,)):
            own = dict.fromkeys(keys_in(listed), (first,))
            listings |= own | {key: (*listings[key], first) for key in filter(listings.__contains__, own)}
            last = first
        self._listed = start, last, listings
        return listings

    def add_round(
        self, kind: str, account: Account, asker: Asker, work: bytes, made: Round | None = None
    ) -> None:
        """Record the window's account after a batch, and what that released if it did not fail."""
        first, before = self.last_check() + 1, self.account(account.delta)
        memory, count = (made.memory, len(made.claims)) if made else (self.memory(), 0)
        paid_before, batches_before = self.totals_at(self.revision.fresh_at)
        totals = paid_before + account.paid, account.paid - before.paid, batches_before + account.batches
        row: list[Any] = [now(), *asker, RULE, kind, *totals]
        row += [json.dumps(memory), first, count, work, *(_columns(made) if made else [None] * 8)]
        number = self._db.execute(f"INSERT INTO rounds VALUES (NULL{', ?' * len(row)})", row).lastrowid
        if not made:
            return
        if made.listed.keys:
            listing = first, number, b"".join(made.listed.keys), made.listed.places.astype("<i4").tobytes()
            self._db.execute("INSERT INTO claims VALUES (?, ?, ?, ?)", listing)
        spent = [(first + place, number, cause) for place, cause in made.causes.items()]
        self._db.executemany("INSERT INTO spent_claims VALUES (?, ?, ?)", spent)
        self.add_models(models_of(made.measures))

    def band_account(self, delta: float) -> BandAccount:
        [[checks]] = self._db.execute("SELECT max(number) FROM band_checks")
        account = BandAccount(delta, checks or 0)
        # Added one by one, as they were when spent, so that the charge is the same to the last bit.
        for (cost,) in self._db.execute(
            "SELECT cost FROM band_checks WHERE cost IS NOT NULL ORDER BY number"
        ):
            account.spent, account.cost = account.spent + 1, account.cost + cost
        return account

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
        self.add_models(models_of([check.measure for check in checks]))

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


def _columns(made: Round) -> list[Any]:
    statistics = made.statistics
    formulas = [(formula, count, checks.tolist()) for formula, count, checks in statistics.formulas]
    expressions, measures = encoding.measures_to_lines(made.measures)
    ends = np.array([statistics.low, statistics.high], "<f8")
    steps = made.columns.astype("<i4")
    steps[1:] -= made.columns[:-1]
    return [
        to_json(formulas).decode(),
        expressions,
        encoding.packed(measures),
        encoding.packed(steps),
        encoding.packed(*statistics.means.buffers()),
        encoding.packed(ends),
        json.dumps(made.screens),
        encoding.packed(*made.claims.buffers()),
    ]


def _outcome(row: Sequence[Any]) -> bands.Outcome:
    return bands.Outcome(bands.Band(*row[:5]), *row[5:])
