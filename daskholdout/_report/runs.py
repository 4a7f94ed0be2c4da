"""A job's runs, as the ledger remembers them: each is one batch, whose request id says what it was."""

import datetime as dt
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from daskholdout._answers.types import Status
from daskholdout._report.items import Item
from daskholdout._report.wording import counted
from daskholdout._study.study import Study

RUNS_READ = 60
_PACE_RUNS = 10
_WARN_RUNS_AHEAD = 14
_REQUEST_ID = re.compile(r"job/([^/]+)/([0-9]{1,18})/([0-9]{1,18})/(\w+)")


@dataclass(frozen=True)
class Run:
    job: str
    number: int
    spent_before: int
    work: str  # a hash of the queries, their names and the cap
    time: str = ""
    items: Sequence[Item] = ()
    is_complete: bool = False

    @property
    def request_id(self) -> str:
        return f"job/{self.job}/{self.number}/{self.spent_before}/{self.work}"

    @property
    def outcome(self) -> str:
        if not self.is_complete:
            return "stopped"
        return "failed" if any(item.blocks for item in self.items) else "passed"


def read_runs(study: Study, job: str | None = None) -> list[Run]:
    """The latest runs of one job or of all, oldest first."""
    runs = [
        Run(
            found[1],
            int(found[2]),
            int(found[3]),
            found[4],
            request.time,
            list(map(Item.of, request.answers)),
            request.is_complete,
        )
        for request in study._open.requests(f"job/{job}/" if job else "job/", RUNS_READ)
        if (found := _REQUEST_ID.fullmatch(request.request_id))
    ]
    # Two tokens that send one run at once are each recorded.
    return [[*same][-1] for _, same in groupby(runs, lambda run: run.request_id)]


@dataclass(frozen=True)
class Pace:
    """The study's spending, by anyone, over a job's latest runs."""

    runs: int
    spent: int
    remaining: int
    days_apart: float

    @classmethod
    def of(cls, runs: Sequence[Run], status: Status) -> "Pace | None":
        """A guesser on a domain spends as it learns, and never runs out, so it has no pace."""
        if status.domain or not runs:
            return None
        recent = runs[-_PACE_RUNS:]
        first, last = (dt.datetime.fromisoformat(run.time) for run in (recent[0], recent[-1]))
        days = (last - first) / dt.timedelta(days=1) / max(1, len(recent) - 1)
        return cls(len(recent), max(0, status.spent - recent[0].spent_before), status.remaining, days)

    @property
    def runs_left(self) -> float:
        return self.remaining * self.runs / self.spent if self.spent else float("inf")

    @property
    def is_alarming(self) -> bool:
        return not self.remaining or self.runs_left <= _WARN_RUNS_AHEAD

    def __str__(self) -> str:
        fix = "Move to a fresh holdout, or have the custodian raise the budget."
        recent = "the last run" if self.runs == 1 else f"the last {self.runs} runs"
        if not self.remaining:
            return f"The budget is spent. {fix}"
        if not self.spent:
            return f"Nothing was spent over {recent}."
        days = round(self.runs_left * self.days_apart)
        span = counted(max(1, round(self.runs_left)), "run") + (f" ({counted(days, 'day')})" if days else "")
        forecast = f"At the present pace, {self.spent} over {recent}, the budget runs out in about {span}."
        return f"{forecast} {fix}" if self.is_alarming else forecast
