"""The interface between a study and its mechanism: what that is given for a batch, and what it gives back."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from daskholdout._arrays import Floats, Ints
from daskholdout._core import bands
from daskholdout._core.account import Account
from daskholdout._core.accountant import Accountant
from daskholdout._core.intervals import Records, Statistics
from daskholdout._core.sums import AnySums
from daskholdout._mechanisms.statistics import Statistic
from daskholdout._query.decisions import Traits
from daskholdout._query.measures import Mean, Measure
from daskholdout._query.query import DEFAULT, Spec
from daskholdout._query.typecheck import Types
from daskholdout._query.verdicts import Decision, Verdict
from daskholdout.errors import BatchStopped, QueryError

KEY_BYTES = 16
TOO_FEW_ROWS = "too few rows, or a class is missing"
FINAL = "final "  # prefixed to the keys of `finish`'s queries, so that they do not count as repeats


def digest(text: str) -> bytes:
    """The key of a query, a check or a release."""
    return hashlib.sha256(text.encode()).digest()[:KEY_BYTES]


@dataclass(slots=True)
class Question:
    """A query with its statistics: one, or one for each group."""

    query: Spec
    traits: Traits
    title: str | None = None  # what its errors should call it, which is nothing if it is alone
    parts: Sequence[Statistic] = ()
    groups: Sequence[tuple[Any, ...]] | None = None
    board: str | None = None
    family: bytes | None = None  # shared by the same metric of other models on the same rows
    screens: Sequence["Question"] = ()  # of a decision: whether it leaves out too many of the holdout's rows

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


class Result(NamedTuple):
    """What the outcomes say of one statistic, in the query's units."""

    value: float  # NaN if there is none
    low: float
    high: float
    verdict: Verdict
    guess: float | None = None
    spent: int = 0
    remark: str | None = None
    source: Any = None  # the checks that it rests on, as JSON data for the audit
    is_moved: bool = False  # whether clipping or binning mattered
    left_out: str | None = None  # why no decision may rest on it

    @classmethod
    def too_small(cls, statistic: Statistic, reason: str | None = TOO_FEW_ROWS) -> "Result":
        return cls(float("nan"), *statistic.bounds, "too_small", remark=reason)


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


class Anchor(NamedTuple):
    """A check whose value is known finely enough to improve the guesses for similar models."""

    family: bytes
    measure: Measure
    shift: float  # from its guess to the middle of its cell
    deviation: float  # the standard deviation of a value that is uniform within its cell


class BandCheck(NamedTuple):
    key: bytes
    outcome: bands.Outcome
    cause: str  # where its guess came from
    measure: Measure
    lesson: str | None  # the measure as JSON, if it corrected a domain's guesser, to replay that update


class Round(NamedTuple):
    """All that the accountant released under priced claims in one batch."""

    account: Account  # after it
    is_last: bool
    memory: Mapping[str, Any]  # what the mechanism has learnt
    lanes: Ints  # of every check, the discarded ones too
    portions: Floats
    statistics: Statistics
    measures: Sequence[Measure]
    claims: Records
    keys: Sequence[bytes | None]  # by which a claim is used again
    families: Sequence[bytes | None]
    causes: Sequence[str | None]  # of those that spent
    anchors: Sequence[Anchor]


class Earlier(NamedTuple):
    """A claim in the ledger, and the number of its check."""

    number: int
    claim: Any


class Past(Protocol):
    """What a mechanism may read from the ledger."""

    def last_check(self) -> int: ...

    def best(self, board: str) -> float | None: ...

    def memory(self) -> dict[str, Any]: ...

    def claims_by_key(self, keys: Sequence[bytes]) -> dict[bytes, Earlier]: ...

    def anchor(self, family: bytes) -> Anchor | None: ...

    def family_size(self, family: bytes) -> int: ...

    def spent_band_keys(self) -> set[bytes]: ...

    def band_outcome(self, key: bytes) -> bands.Outcome | None: ...

    def lessons(self) -> list[tuple[str, bands.Outcome]]: ...


class Allowance(NamedTuple):
    """How much a batch may spend, and the error that ends it then."""

    spend: int
    error: BatchStopped


class Plan(Protocol):
    """A batch's checks. Making one reads no holdout, so whatever it refuses is refused for free."""

    stop: BatchStopped | None

    def run(self, accountant: Accountant, allowance: Allowance) -> None: ...

    def made(self, accountant: Accountant) -> Round | list[BandCheck]:
        """What the ledger must keep, once the accountant has looked."""

    def results(self) -> Iterator[list[Result]]:
        """Each question's results in turn, up to where the batch stopped."""

    def most_spent(self) -> int: ...


GuessSums = Mapping[Measure, AnySums]
Planner = Callable[[Sequence[Question], Account], Plan]


class OpenSplits(Protocol):
    """What a mechanism may scan. The holdout is not among it."""

    types: Types

    def guess_sums(self, measures: Iterable[Measure]) -> GuessSums: ...

    def check_on_domain(self, mean: Mean) -> None: ...

    def cell_values(self, mean: Mean) -> Ints: ...

    def train_histogram(self) -> Ints: ...


class Rule(Protocol):
    def refuse(self, question: Question) -> None:
        """Raise a QueryError if the mechanism cannot check this."""

    def planner(self, questions: Sequence[Question], sums: GuessSums) -> Planner:
        """Do whatever takes a scan. The planner then runs under the lock, on some of the questions."""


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
