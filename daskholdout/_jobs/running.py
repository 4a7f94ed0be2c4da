"""Runs a job. The ledger is its only memory, so a run may be repeated, overlapped or killed."""

from __future__ import annotations

import hashlib
import json
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from daskholdout._answers.display import printable
from daskholdout._answers.types import AnswerMap, Preview
from daskholdout._jobs import jobfile, outputs, studies, tracking
from daskholdout._jobs.outputs import Record
from daskholdout._jobs.suite import Suite
from daskholdout._jobs.writing import exclusive, write_whole
from daskholdout._query.query import Query
from daskholdout._report.page import name_of, render
from daskholdout._report.runs import Pace, Run, read_runs
from daskholdout._study.study import Study
from daskholdout.errors import BatchStopped, BudgetExhausted, HoldoutWarning, MaxSpendReached, UsageError

if TYPE_CHECKING:
    from distributed import Client


@dataclass(frozen=True)
class Result:
    """What a run decided. It is true only if the run passed."""

    passed: bool
    answers: AnswerMap[str] = field(repr=False)
    spent: int  # by this call, so 0 on a rerun
    output: Path
    _record: Record = field(repr=False)
    _stop: BatchStopped | None = field(repr=False)

    def __bool__(self) -> bool:
        return self.passed


def run(job: str | os.PathLike[str], *, client: Client | None = None) -> Result:
    """Run a job file and write its outputs. A gate that does not pass is no error: read `.passed`.

    Args:
        job: the TOML file.
        client: a Dask client for a study in a folder, in place of the embedded cluster.

    Raises:
        BudgetExhausted: at the job's `max_spend` or the study's budget, once the outputs are written.
    """
    result = Runner(job).run(client)
    if result._stop:
        raise result._stop
    return result


class Runner:
    """Reads the job and its models, so that a fault in them is found before any study is touched."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not isinstance(path, str | os.PathLike):
            raise UsageError(f"A job is the path of a TOML file, not a {type(path).__name__}.")
        file = Path(path).expanduser()
        self._job, self._base = jobfile.load(file), file.absolute().parent
        self._name = self._job.name or printable(file.stem)[: jobfile.MAX_NAME]
        self._queries = Suite(self._job, file).queries()
        if self._job.mlflow_experiment:
            tracking.require_mlflow()

    def preview(self, client: Client | None) -> Preview:
        with studies.open_study(studies.locate(self._job, self._base)[-1], client) as study:
            preview = study.preview(self._queries)
        return replace(preview, most_spent=min(preview.most_spent, self._job.max_spend or preview.most_spent))

    def run(self, client: Client | None) -> Result:
        *before, current = studies.locate(self._job, self._base)
        folder = self._base / Path(self._job.output).expanduser()
        earlier = studies.earlier_runs(before, self._name)
        with studies.open_study(current, client) as study, exclusive(folder):
            spent_before = study.status().spent
            asked, answers, stop = self._ask(study, spent_before)
            runs = _up_to(asked, read_runs(study, self._name))
            status = study.status()
            pace = Pace.of(runs, status)
            record = Record(
                runs[-1],
                name_of(study),
                status,
                [name for name in self._queries if name not in answers],
                str(stop) if stop else None,
                [str(pace)] if pace and pace.is_alarming else [],
            )
            contents = {
                "results.parquet": outputs.as_parquet(record),
                "junit.xml": outputs.as_junit(record),
                "summary.md": outputs.as_markdown(record),
                "report.html": render(study, runs, earlier).encode(),
                "results.json": outputs.as_json(record),
            }
            write_whole(folder, contents)
            if self._job.mlflow_experiment:
                tracking.log(record, self._job.mlflow_experiment, [folder / name for name in contents])
        for warning in record.warnings:
            warnings.warn(warning, HoldoutWarning, stacklevel=3)
        # A stop can leave a query with spent checks and no answer.
        spent = status.spent - spent_before if stop else sum(answer.spent for answer in answers.values())
        return Result(record.run.outcome == "passed", answers, spent, folder, record, stop)

    def _ask(self, study: Study, spent: int) -> tuple[Run, AnswerMap[str], BatchStopped | None]:
        """Unchanged work replays the last run, and so a scheduler's retries cannot get round the cap."""
        work, runs = _fingerprint(self._queries, self._job.max_spend), read_runs(study, self._name)
        if runs and runs[-1].work == work:
            answers, stop = self._send(study, runs[-1])
            # Any other stop is the custodian's to lift, and may have been lifted since.
            if not stop or isinstance(stop, MaxSpendReached) or not study.status().remaining:
                return runs[-1], answers, stop
        number = 1 + max((each.number for each in runs), default=0)
        fresh = Run(self._name, number, spent, work)
        return fresh, *self._send(study, fresh)

    def _send(self, study: Study, run: Run) -> tuple[AnswerMap[str], BatchStopped | None]:
        try:
            answers = study.ask_many(self._queries, request_id=run.request_id, max_spend=self._job.max_spend)
        except BudgetExhausted as error:
            stop = type(error)(
                f"The run has spent its max_spend of {self._job.max_spend}, and a rerun spends no more. "
                "The report shows what was corrected. To go on, raise max_spend."
                if isinstance(error, MaxSpendReached)
                else "The study's budget, or this token's share of it, is spent. "
                "Have the custodian raise it and run the job again, or move to a fresh holdout."
            )
            stop.answers = error.answers
            return error.answers, stop
        return answers, None


def _fingerprint(queries: Mapping[str, Query], cap: int | None) -> str:
    listed = json.dumps([cap, [(name, query._text) for name, query in queries.items()]])
    return hashlib.sha256(listed.encode()).hexdigest()[:24]


def _up_to(asked: Run, runs: Sequence[Run]) -> Sequence[Run]:
    """Another checkout may have run a job of this name since, with other models."""
    return runs[: 1 + max(at for at, run in enumerate(runs) if run.request_id == asked.request_id)]
