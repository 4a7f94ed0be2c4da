"""A job's runs, as the ledger remembers them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import NamedTuple, overload

from daskholdout._answers.runs import Purpose, RunBatch, RunHeader, StoppedBy
from daskholdout._arguments import did_you_mean
from daskholdout._report.items import Item
from daskholdout._study.study import Study
from daskholdout.errors import UsageError

_FAILURES_READ_WHOLE = 30


@dataclass(frozen=True, eq=False)
class Run:
    study: str
    header: RunHeader
    time: str
    who: str
    stopped_by: StoppedBy | None
    stop_message: str | None
    items: Sequence[Item]
    baseline: Sequence[Item]  # the champion's slices, if the run failed
    is_whole: bool  # every answer has its groups. Otherwise only the gates that did not pass have them

    @property
    def job(self) -> str:
        return self.header.job

    @property
    def number(self) -> int:
        return self.header.number

    @property
    def challengers(self) -> list[str]:
        models = (purpose.model for purpose in self.header.purposes)
        return list(dict.fromkeys(model for model in models if model and model != self.header.champion))

    @property
    def unreached(self) -> list[Purpose]:
        return self.header.purposes[len(self.items) :]

    @property
    def unreached_gates(self) -> list[Purpose]:
        return [purpose for purpose in self.unreached if purpose.section == "gate"]

    @property
    def outcome(self) -> str:
        if self.stopped_by:
            return "stopped"
        return "failed" if any(item.blocks for item in self.items) else "passed"


class JobHistory(NamedTuple):
    shown: Run
    runs: list[Run]  # oldest first, with the one that is shown


def name_of(study: Study) -> str:
    """The study's name, without the folders above it, which a server's readers need not know."""
    return PurePath(study._location).name


def request_id(header: RunHeader) -> str:
    """A run's request id. It is the same for the same run, so that sending it again replays it."""
    return f"job/{header.job}/{header.number}/{header.spent_before}/{header.work}"


def job_names(study: Study) -> list[str]:
    """The names of the study's jobs, ending with the one that ran last."""
    return [batch.header.job for batch in study._open.runs(None)]


@overload
def read_job(study: Study, job: str, number: int | None = None, work: str | None = None) -> JobHistory: ...
@overload
def read_job(study: Study, job: None, number: int | None = None) -> JobHistory | None: ...
def read_job(
    study: Study, job: str | None, number: int | None = None, work: str | None = None
) -> JobHistory | None:
    """A job's runs, by default those of the job that ran last. None if no job has run and none is named."""
    jobs = job_names(study)
    if not jobs and job is None and number is None:
        return None
    if not jobs or job not in (*jobs, None):
        hint = did_you_mean(str(job), jobs) if jobs else "Run one with `daskholdout run`."
        raise UsageError(f"No job{f' named {job!r}' * (job is not None)} has run on this study. {hint}")
    job = jobs[-1] if job is None else job
    runs = _runs(study, study._open.runs(job), is_whole=False)
    latest = [*runs.values()][-1].number
    failures = [run.number for run in runs.values() if run.outcome != "passed"][-_FAILURES_READ_WHOLE:]
    numbers = {each - back for each in (*failures, number or latest) for back in (0, 1)} - {0, -1}
    runs |= _runs(study, study._open.runs(job, sorted(numbers)), is_whole=True)
    wanted = [
        run for run in runs.values() if run.number == (number or latest) and work in (None, run.header.work)
    ]
    if not wanted:
        raise UsageError(f"The job {job!r} has no run {number} on this study. Its latest is {latest}.")
    return JobHistory(wanted[-1], sorted(runs.values(), key=lambda run: run.number))


def _runs(study: Study, batches: Iterable[RunBatch], is_whole: bool) -> dict[str, Run]:
    """The runs in these batches. If two tokens sent one run, the later stands for both."""
    own, baselines = dict[str, RunBatch](), dict[str, list[Item]]()
    for batch in batches:
        if batch.header.is_baseline:
            baselines[request_id(batch.header)] = _items(batch)
        else:
            own[request_id(batch.header)] = batch
    return {
        key: Run(name_of(study), *batch[:-1], _items(batch), baselines.get(key, []), is_whole)
        for key, batch in own.items()
    }


def _items(batch: RunBatch) -> list[Item]:
    return list(map(Item, batch.answers, batch.header.purposes))
