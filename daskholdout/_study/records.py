"""Checks as the ledger keeps them, and what a checker may ask of that past."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from daskholdout._mechanisms.checks import Check, Outcome, Verdict

KEY_BYTES = 16


def digest(text: str) -> bytes:
    """The key of a query, a check or a release."""
    return hashlib.sha256(text.encode()).digest()[:KEY_BYTES]


class Record(NamedTuple):
    """A check as the ledger keeps it."""

    number: int
    key: bytes
    floor: int
    guess: int
    least: int
    most: int
    cells: int
    charge: float
    verdict: Verdict
    cell: int | None
    cost: float | None  # if it was spent
    cause: str | None  # and then where its guess came from, for advice
    measure: str | None  # as JSON, if a guesser learnt from it

    @classmethod
    def of(cls, key: bytes, outcome: Outcome, cause: str, measure: str | None) -> "Record":
        check, number, charge, verdict, cell = outcome
        cost, why = (None, None) if verdict == "confirmed" else (check.cost, cause)
        return cls(number, key, *check, charge, verdict, cell, cost, why, measure)

    @property
    def outcome(self) -> Outcome:
        check = Check(self.floor, self.guess, self.least, self.most, self.cells)
        return Outcome(check, self.number, self.charge, self.verdict, self.cell)


class Lesson(NamedTuple):
    """A correction that a guesser has learnt from."""

    measure: str  # as JSON
    outcome: Outcome


class Past(Protocol):
    def outcome(self, key: bytes) -> Outcome | None: ...

    def best(self, board: str) -> float | None: ...

    def lessons(self) -> Sequence[Lesson]: ...
