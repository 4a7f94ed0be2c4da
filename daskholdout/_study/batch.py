"""What passes between a Study and its coordinator."""

import math
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from daskholdout._answers.periods import Added
from daskholdout._answers.releases import Release, ReleaseOptions
from daskholdout._answers.runs import RunBatch, RunHeader
from daskholdout._answers.selection import Selection, Suspect
from daskholdout._answers.spending import Spending
from daskholdout._answers.status import Preview, Status, Verification
from daskholdout._answers.types import Answer
from daskholdout._query.query import Spec
from daskholdout.errors import BatchStopped

LOCAL = "local"
MOST_SLICES = 20


class Batch(NamedTuple):
    queries: Sequence[Spec]
    names: Sequence[str | None]
    request_id: str | None = None
    max_spend: int | None = None
    who: str = LOCAL
    share: float | None = None  # of the budget, that `who` may spend in all
    run: RunHeader | None = None  # if a job sent it
    cancelled: threading.Event | None = None  # on a server, set once its asker gives up


def allowance(share: float, budget: int) -> int:
    """How many wrong guesses a share of the budget allows. The 1e-9 keeps 0.29 * 100 from becoming 28."""
    return math.floor(share * budget + 1e-9)


def may_wear(share: float, budget: int) -> float:
    """How many nats a share allows: one for each wrong guess of it. So raising the budget raises this too."""
    return share * budget


def may_spend(share: float, status: Status) -> float:
    """A token's share of the budget, in wrong guesses or in a private study's epsilon."""
    return share * status.epsilon if status.epsilon else allowance(share, status.budget)


class Search(NamedTuple):
    """Where to look for weak slices, how many to find, and the way in which the metric is better."""

    columns: Sequence[str] | None
    top: int
    better: str


class AddOptions(NamedTuple):
    """The arguments of `Study.add` besides its rows, as JSON data."""

    key: list[str] | None = None
    window: int | None = None
    destination: str | None = None
    snapshot: int | None = None
    allow_copies: bool = False
    csv: dict[str, Any] | None = None


class Reply(NamedTuple):
    answers: Sequence[Answer]
    stop: BatchStopped | None = None
    warning: str | None = None


class Backend(Protocol):
    """A coordinator, in this process or behind a server."""

    def answer(self, batch: Batch) -> Reply: ...

    def preview(self, batch: Batch) -> Preview: ...

    def find_slices(self, batch: Batch, wanted: Search) -> list[Suspect]: ...

    def finish(self, batch: Batch) -> list[Answer]: ...

    def release(self, batch: Batch, options: ReleaseOptions) -> Release: ...

    def status(self) -> Status: ...

    def history(self, selection: Selection) -> list[Answer]: ...

    def runs(self, job: str | None, numbers: Sequence[int] = ()) -> list[RunBatch]: ...

    def spending(self) -> Spending: ...

    def leaderboard(self, board: str) -> list[Answer]: ...

    def verify(self) -> Verification: ...

    def raise_budget(self, budget: int) -> None: ...

    def retire(self) -> None: ...

    def attach(
        self,
        table: object,
        key: str | Sequence[str],
        columns: Sequence[str] | None,
        allow_missing: bool = False,
    ) -> list[str]: ...

    def add(self, source: object, options: AddOptions) -> Added: ...

    def correct(self, table: object, key: str | Sequence[str], columns: Sequence[str] | None) -> int: ...

    def close(self) -> None: ...
