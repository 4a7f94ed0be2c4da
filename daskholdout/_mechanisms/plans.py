"""The interface between a study and its mechanism: what that is given for a batch, and what it gives back."""

import hashlib
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from daskholdout._arrays import Flags, Floats, Ints
from daskholdout._core import bands
from daskholdout._core.account import Account
from daskholdout._core.accountant import Accountant
from daskholdout._core.statistics import Statistics
from daskholdout._core.sums import AnySums
from daskholdout._core.tables import Claims
from daskholdout._mechanisms.statistics import Statistic
from daskholdout._query.decisions import Traits
from daskholdout._query.measures import Mean, Measure
from daskholdout._query.query import DEFAULT, Spec
from daskholdout._query.typecheck import Types
from daskholdout._query.verdicts import Decision, Verdict
from daskholdout.errors import BatchStopped, QueryError

KEY_BYTES = 16
TOO_FEW_ROWS = "too few rows, or a class is missing"
# The kind of a question that asks only whether the holdout has too many rows that an answer leaves out. The
# guessing split tells of most such cases for free, but the holdout alone may lack predictions or have a group
# of its own. That has a price, as any outcome does, but a tiny one if there are few such rows.
SCREEN = "screen"
FINAL = "final "  # prefixed to the keys of `finish`'s queries, so that they do not count as repeats


def digest(text: str) -> bytes:
    """The key of a query, a check or a release."""
    return hashlib.sha256(text.encode()).digest()[:KEY_BYTES]


def keys_in(joined: bytes) -> list[bytes]:
    """The keys that were stored end to end."""
    return list(np.frombuffer(joined, f"V{KEY_BYTES}").tolist())


@dataclass(slots=True)
class Question:
    """A query with its statistics. Together they have a check for each part of its answer."""

    query: Spec
    traits: Traits
    title: str | None = None  # what its errors should call it, which is nothing if it is alone
    name: str | None = None  # of its answer
    parts: Sequence[Statistic] = ()
    groups: Sequence[tuple[Any, ...]] | None = None
    board: str | None = None
    family: str | None = None  # shared by the same metric of other models on the same rows
    screens: Sequence["Question"] = ()
    drift: str | None = None  # a note, if it differs between periods
    has_seen_guessing_split: bool = False  # whether one of its models was fitted on it

    @property
    def count(self) -> int:
        """The number of its answer's parts."""
        return 1 if self.groups is None else len(self.groups)

    def refusal(self, reason: object) -> str:
        return f"Query {self.title}: {reason}" if self.title else str(reason)

    def undefined(self) -> QueryError:
        return QueryError(
            self.refusal(
                f"{self.query} is undefined or cannot be checked: on the analyst's own rows its "
                "slice is too small, mostly null, or lacks a class that it needs. "
                "Check the spelling and case of any text in it, widen the slice, or use more rows."
            )
        )


def with_screens(questions: Sequence[Question]) -> list[Question]:
    """The questions, each after its screens, so that a batch never stops with an answer unscreened."""
    listed: list[Question] = []
    for question in questions:
        listed += question.screens
        listed.append(question)
    return listed


class Result(NamedTuple):
    """What the outcomes say of one part of an answer, in the query's units."""

    value: float  # NaN if there is none
    low: float
    high: float
    verdict: Verdict
    guess: float = math.nan
    spent: int = 0
    is_moved: bool = False  # whether clipping or binning mattered
    resolution: float = math.nan  # about how far from a limit the value must be for a decision
    remark: str | None = None

    @classmethod
    def unchecked(cls, statistic: Statistic, reason: str | None = TOO_FEW_ROWS) -> "Result":
        if statistic.is_zero:
            return cls(0.0, 0.0, 0.0, "confirmed", 0.0)
        return cls(float("nan"), *statistic.bounds, "too_small", remark=reason)


class Sources(NamedTuple):
    """What each result rests on, for the audit."""

    claims: Ints  # the number of a claim, or 0
    more: dict[int, Any]  # by row: the numbers of more claims, or else the checks under the lectures' rule

    def to_data(self, questions: Sequence[Question], starts: Ints, stops: Ints) -> list[Any]:
        """JSON data for each of the answers that have these rows.

        If each row has the claim after that of the row before, it is the first one's number, perhaps under
        `first` and beside a `link`. Otherwise it is a list, with an entry for each row: a link and the
        numbers of claims, or the checks under the lectures' rule, or null.
        """
        is_odd = self.claims <= 0
        is_odd[list(self.more)] = True
        is_break = is_odd.copy()
        is_break[1:] |= self.claims[1:] != self.claims[:-1] + 1
        breaks = is_break.cumsum()
        is_no_run = is_odd[starts] | (breaks[starts] < breaks[stops - 1])
        data: list[Any] = self.claims[starts].tolist()
        for at, (question, is_so) in enumerate(zip(questions, is_no_run.tolist(), strict=True)):
            if is_so or len(question.parts) > 1:
                data[at] = self._of_rows(question, int(starts[at]))
            elif question.parts[0].link is not None:
                data[at] = {"link": question.parts[0].link, "first": data[at]}
        return data

    def _of_rows(self, question: Question, start: int) -> list[Any]:
        links = [part.link for part in question.parts for _ in range(part.count)]
        claims = self.claims[start : start + len(links)].tolist()
        return [
            [link, claim, *self.more.get(row, ())] if claim else self.more.get(row)
            for row, (link, claim) in enumerate(zip(links, claims, strict=True), start)
        ]


class Results(NamedTuple):
    """A batch's results: a column for each field of `Result`, and a row for each part of each question."""

    value: Floats
    low: Floats
    high: Floats
    verdict: NDArray[np.object_]
    guess: Floats
    spent: Ints
    is_moved: Flags
    resolution: Floats
    remark: NDArray[np.object_]
    questions: Sequence[Question]  # with their screens, up to where the batch stopped
    sources: Sources

    @classmethod
    def of_rows(
        cls, rows: Sequence[Result], questions: Sequence[Question], checks: dict[int, Any]
    ) -> "Results":
        """`checks` has, by row, those under the lectures' rule."""
        kinds = float, float, float, object, float, np.int64, bool, float, object
        columns = [np.fromiter((row[at] for row in rows), kind) for at, kind in enumerate(kinds)]
        return cls._make([*columns, questions, Sources(np.zeros(len(rows), np.int64), checks)])

    def rows(self, rows: slice) -> list[Result]:
        columns: Any = self[: len(Result._fields)]
        return list(map(Result, *[column[rows].tolist() for column in columns]))

    def put(self, at: int, result: Result) -> None:
        columns: Any = self[: len(Result._fields)]
        for column, field in zip(columns, result, strict=True):
            column[at] = field


def decision(traits: Traits, low: float, high: float, is_withheld: bool = False) -> Decision | None:
    """A gate's or a comparison's decision. It is taken from the interval, never from the estimate."""
    kind, limit, direction = traits
    if is_withheld and traits.has_limit:
        return "undecided"
    if kind == "compare":
        if not (low > 0 or high < 0):
            return "undecided"
        side: Decision = "higher" if low > 0 else "lower"
        return side if direction is None else "better" if side == direction else "worse"
    if limit is None:
        return None
    if low >= limit if direction == "higher" else high <= limit:
        return "passed"
    return "failed" if (high < limit if direction == "higher" else low > limit) else "undecided"


def gate_decision(of_groups: Iterable[str | None]) -> Decision:
    """A gate fails if any group does, and passes only if all do."""
    found = set(of_groups)
    return "failed" if "failed" in found else "passed" if found == {"passed"} else "undecided"


class BandCheck(NamedTuple):
    key: bytes
    outcome: bands.Outcome
    cause: str  # where its guess came from
    measure: Measure
    lesson: str | None  # the measure as JSON, if it corrected a domain's guesser, to replay that update


class Index(NamedTuple):
    """Where statistics' claims are among those of a round, so that they can be used again."""

    keys: Sequence[bytes]
    # For each key, a column: the place of its first claim, its number of claims, and the first one's group.
    places: Ints


class Round(NamedTuple):
    """What the ledger keeps of one batch under priced claims, beside the accountant's closing account."""

    memory: Mapping[str, Any]  # what the mechanism has learnt
    statistics: Statistics  # of every check, the discarded ones too
    measures: Sequence[Measure]
    columns: Ints
    screens: Sequence[int]
    claims: Claims
    listed: Index
    causes: Mapping[int, str]  # of the claims that spent


class Earlier(NamedTuple):
    """A claim in the ledger."""

    group: int
    number: int  # of its check
    claim: Claims  # of one row


class Past(Protocol):
    """What a mechanism may read from the ledger."""

    def last_check(self) -> int: ...

    def best(self, board: str) -> float | None: ...

    def memory(self) -> dict[str, Any]: ...

    def claims_by_key(self, keys: Sequence[bytes]) -> dict[bytes, list[Earlier]]: ...

    def band_outcome(self, key: bytes) -> bands.Outcome | None: ...

    def lessons(self) -> list[tuple[str, bands.Outcome]]: ...


class Allowance(NamedTuple):
    """How much budget and how many nats a batch may spend, and the errors that end it then."""

    spend: float
    error: BatchStopped
    nats: float = math.inf
    worn_error: BatchStopped | None = None

    def stop(self, spent: int, nats: float) -> BatchStopped | None:
        return self.error if spent >= self.spend else self.worn_error if nats >= self.nats else None


class Plan(Protocol):
    """A batch's checks. Making one reads no holdout, so whatever it refuses is refused for free."""

    stop: BatchStopped | None

    def reads_holdout(self, allowance: Allowance) -> bool: ...

    def run(self, accountant: Accountant, allowance: Allowance) -> None: ...

    def made(self, accountant: Accountant) -> Round | list[BandCheck]:
        """What the ledger must keep, once the accountant has looked."""

    def results(self) -> Results: ...

    def most_spent(self) -> int: ...


GuessSums = Mapping[Measure, AnySums]
Planner = Callable[[Sequence[Question], Account], Plan]


class OpenSplits(Protocol):
    """What a mechanism may scan. The holdout is not among it."""

    types: Types

    @property
    def sizes(self) -> Mapping[str, int]: ...

    def guess_sums(self, measures: Iterable[Measure], as_refitted: bool = False) -> GuessSums: ...

    def check_on_domain(self, mean: Mean) -> None: ...

    def cell_values(self, mean: Mean) -> Ints: ...

    def train_histogram(self) -> Ints: ...


class Rule(Protocol):
    groups_together: bool  # whether one statistic may stand for all the groups of a mean

    def adapt(self, question: Question) -> None:
        """Put the question's statistics in the form that the mechanism checks, or raise a QueryError."""

    def planner(self, sums: GuessSums) -> Planner:
        """Do whatever takes a scan. The planner may run again under the lock, on some of the questions."""


def refuse_options(question: Question, mechanism: object, takes_guess: bool) -> None:
    """Refuse options such as `margin`, for a mechanism that fixes the tolerance itself."""
    chosen = [
        part.options._replace(guess=None) if takes_guess and part.is_plain else part.options
        for part in question.parts
    ]
    if question.board or any(options != DEFAULT for options in chosen):
        raise QueryError(
            f"A {type(mechanism).__name__} has one fixed tolerance. Drop {'guess, ' * (not takes_guess)}"
            "tolerance, margin, precise and ladder, or use the default mechanism."
        )
