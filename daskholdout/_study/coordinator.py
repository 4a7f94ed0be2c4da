"""Answers batches on the custodian's side.

The scan runs outside the ledger's lock, since sums depend on nothing but the query. The accountant decides
inside it, on the ledger as it is by then, and its outcomes are committed. Only then are answers made.
"""

from __future__ import annotations

import gc
import json
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from daskholdout import _interruption, errors
from daskholdout._answers.releases import Release, ReleaseOptions
from daskholdout._answers.runs import RunBatch
from daskholdout._answers.selection import Selection
from daskholdout._answers.spending import Spending
from daskholdout._answers.types import Answer, Preview, Status, Verification
from daskholdout._ledger.database import now
from daskholdout._ledger.store import Entry, Request
from daskholdout._mechanisms.plans import FINAL, Plan, Planner, Question, digest
from daskholdout._mechanisms.reusable.plan import ReusableRule
from daskholdout._metrics.build import board_id
from daskholdout._study import (
    accounting,
    answering,
    custody,
    history,
    preview,
    releasing,
    spending,
    verification,
)
from daskholdout._study.batch import LOCAL, Batch, Reply, Requested
from daskholdout._study.model_checks import ModelChecks
from daskholdout._study.scanner import NewAccountant, Scanner
from daskholdout._study.state import State

if TYPE_CHECKING:
    from distributed import Client

_OBJECTS_BETWEEN_COLLECTIONS = 500_000


class _Work(NamedTuple):
    batch: Batch
    keys: list[bytes]
    fresh: dict[bytes, Question]
    known: dict[bytes, Answer]
    last_batch: int
    last_check: int = 0  # the number of the last check before this batch


class Coordinator:
    def __init__(self, folder: Path, client: Client | None) -> None:
        self._state = State(folder)
        self._ledger, self._scanner = self._state.ledger, Scanner(self._state, client)
        self._lock = threading.RLock()
        self._model_checks = ModelChecks(self._state, self._scanner.predictions.null_words)

    def close(self) -> None:
        with self._lock:
            self._scanner.close()
            self._ledger.close()

    @contextmanager
    def _transaction(self, write: bool = False, sync: bool = True) -> Iterator[State]:
        with self._lock, self._ledger.transaction(write, sync):
            self._state.catch_up()
            yield self._state

    def answer(self, batch: Batch) -> Reply:
        [reply] = self.answer_together([batch])
        if isinstance(reply, errors.HoldoutError):
            raise reply
        return reply

    def answer_together(self, batches: Sequence[Batch]) -> list[Reply | errors.HoldoutError]:
        """Scan once for all the batches, then decide and commit each in turn. Each fails on its own."""
        with self._lock, _seldom_collecting():
            try:
                works, planners, new_accountant = self._scan(batches)
            except errors.HoldoutError as error:
                if len(batches) == 1:
                    return [error]
                return [reply for batch in batches for reply in self.answer_together([batch])]
            return [self._conclude(*pair, new_accountant) for pair in zip(works, planners, strict=True)]

    def _scan(self, batches: Sequence[Batch]) -> tuple[list[_Work], list[Planner], NewAccountant]:
        """Do all that needs no lock on the ledger. An error in here has spent nothing."""
        with _interruption.restarted():
            with self._transaction():
                self._scanner.begin()
            works = [self._prepare(batch) for batch in batches]
            questions = [question for work in works for question in work.fresh.values()]
            sums, new_accountant = self._scanner.scan(answering.measures_of(questions))
            with self._ledger.explaining_errors():
                planners = [self._scanner.rule.planner(list(work.fresh.values()), sums) for work in works]
        return works, planners, new_accountant

    def _prepare(self, batch: Batch, prefix: str = "") -> _Work:
        keys = [digest(prefix + query.text) for query in batch.queries]
        fresh: dict[bytes, Question] = {}
        with self._transaction() as state:
            known = self._ledger.answers(keys)
            for at, key in enumerate([] if history.replay(self._ledger, batch, keys) else keys):
                if key not in known and key not in fresh:
                    fresh[key] = answering.question_at(batch, at)
            last_batch = self._ledger.last_batch()
        if fresh and not prefix:
            state.require_active()
        self._scanner.predictions.admit(batch.queries, fresh.values())
        answering.prepare(list(fresh.values()), state, self._scanner)
        self._model_checks.check_and_warn(self._scanner.types.models.values())
        return _Work(batch, keys, fresh, known, last_batch)

    def _conclude(
        self, work: _Work, planner: Planner, new_accountant: NewAccountant, is_last: bool = False
    ) -> Reply | errors.HoldoutError:
        try:
            with self._ledger.batch_lock():
                work, plan = self._commit_outcomes(work, planner, new_accountant, is_last)
                return self._commit_answers(work, plan)
        except errors.HoldoutError as error:
            return error.with_traceback(None)

    def _commit_outcomes(
        self, work: _Work, planner: Planner, new_accountant: NewAccountant, is_last: bool
    ) -> tuple[_Work, Plan | None]:
        """Run the plan on the accountant, and commit its outcomes.

        This commit survives a killed process but is not synced. The next one syncs both, before any reply.
        """
        with self._transaction(write=True, sync=False) as state:
            work = self._caught_up(work)
            if not work.fresh or history.replay(self._ledger, work.batch, work.keys):
                return work, None
            if not is_last:
                state.require_active()
            work = work._replace(last_check=self._ledger.last_check())
            account, band_account = state.accounts()
            plan = planner(list(work.fresh.values()), account)
            failure = accounting.run_plan(plan, new_accountant(account, band_account), work.batch, state)
        if failure:
            raise self._failed(
                work.batch, failure, "Its price is in the ledger, and nothing else was released."
            )
        return work, plan

    def _commit_answers(self, work: _Work, plan: Plan | None) -> Reply:
        try:
            with self._transaction(write=True):
                return history.replay(self._ledger, work.batch, work.keys) or self._reply(work, plan)
        except errors.HoldoutError:
            raise
        except Exception as error:
            raise self._failed(
                work.batch, error, "Its checks are in the ledger, and free to repeat."
            ) from None

    def _failed(self, batch: Batch, error: BaseException, consequence: str) -> BaseException:
        """Record a failed batch, and return an opaque error. The real one may tell of the holdout."""
        from daskholdout._engine.tasks import Failure

        with self._transaction(write=True):
            self._ledger.add_answers(Request(batch.who, 0, share=batch.share), now(), [])
        if not isinstance(error, Exception):
            return type(error)()
        return self._scanner.opaque(
            f"The batch failed after the holdout was read. {consequence}", Failure.of(error)
        )

    def _caught_up(self, work: _Work) -> _Work:
        """Drop from the work any queries that others have answered since it was prepared."""
        if (last_batch := self._ledger.last_batch()) == work.last_batch:
            return work
        known = self._ledger.answers(work.keys)
        fresh = {key: question for key, question in work.fresh.items() if key not in known}
        return _Work(work.batch, work.keys, fresh, known, last_batch)

    def _reply(self, work: _Work, plan: Plan | None) -> Reply:
        results = dict(zip(work.fresh, plan.results() if plan else (), strict=False))
        batch, keys, fresh, known, *_ = work
        time, answer_maker, answers, entries = now(), answering.Answers(self._ledger), [], []
        for key, query, name in zip(keys, batch.queries, batch.names, strict=True):
            if key in known:
                answers.append(history.repeated(known[key], name))
                continue
            if key not in results:
                break
            answer = known[key] = answer_maker.of(fresh[key], results[key])
            answer.name, answer.time, answer.who = name, time, batch.who
            answers.append(answer)
            entries.append(
                Entry(key, query.text, fresh[key].board, answer, [each.source for each in results[key]])
            )
        stop = plan.stop if plan and len(answers) < len(keys) else None
        if stop:
            entries += self._cut_short(work, answers)
        # Store the batch's keys and names if a request_id may replay it, or if a repeat has a new name or
        # asker. A repeat gets no row in `answers`, so `history(name=)` can find it only through this list.
        is_listed = batch.request_id or any(
            answer.repeat and answer.name and (answer.name, batch.who) != (known[key].name, known[key].who)
            for key, answer in zip(keys, answers, strict=False)
        )
        if plan or is_listed:
            request = Request(batch.who, len(answers), share=batch.share)
            if is_listed:
                names = json.dumps(batch.names)
                request = request._replace(request_id=batch.request_id, keys=b"".join(keys), names=names)
            if stop:
                request = request._replace(stop_kind=type(stop).__name__, stop_message=str(stop))
            self._ledger.add_answers(request, time, entries)
            if batch.run:
                stopped_by = accounting.limit_reached(stop, batch, self._state) if stop else None
                self._ledger.add_run(batch.run, stopped_by)
            self._ledger.add_models(
                {model for query in batch.queries[: len(answers)] for model in query.models}
            )
        if stop:
            return Reply(answers, stop, self._state.advice())
        spent = sum(entry.answer.spent for entry in entries)
        return Reply(answers, None, self._state.news_for(batch.who, spent) if spent else None)

    def _cut_short(self, work: _Work, answers: Sequence[Answer]) -> list[Entry]:
        """The ledger's entry for the query at which a batch stopped, if its checks had spent by then."""
        spent = sum(check.number > work.last_check for check in self._ledger.spent_checks())
        spent -= sum(answer.spent for answer in answers)
        query, name = work.batch.queries[len(answers)], work.batch.names[len(answers)]
        unanswered = Answer(query.label, None, 0, 0, "void", (0, 0), spent=spent, name=name)
        return [Entry(None, query.text, None, unanswered, [])] if spent > 0 else []

    def repeat(self, batch: Batch) -> Reply | None:
        """The reply, if all of the batch was answered before. A server need not queue it behind a scan."""
        keys = [digest(query.text) for query in batch.queries]
        with self._transaction():
            if replayed := history.replay(self._ledger, batch, keys):
                return replayed
            # Look up the first query alone first: if it is new, the rest need no look-up.
            if not self._ledger.answers(keys[:1]) or len(known := self._ledger.answers(keys)) < len({*keys}):
                return None
            self._scanner.check_files()
        with self._lock, self._ledger.batch_lock():
            return self._commit_answers(_Work(batch, keys, {}, known, 0), None)

    def finish(self, batch: Batch) -> list[Answer]:
        if not batch.queries:
            raise errors.UsageError(
                "finish needs the queries of the last batch. To end without any, use retire."
            )
        with self._lock:
            with self._transaction() as state:
                self._scanner.begin()
            if not state.settings.is_default:
                name = type(state.settings.mechanism).__name__
                raise errors.UsageError(f"A {name} has no last batch. End the study with retire.")
            work, rule = self._prepare(batch, FINAL), self._scanner.rule
            assert isinstance(rule, ReusableRule)
            sums, new_accountant = self._scanner.scan(answering.measures_of(list(work.fresh.values())))
            reply = self._conclude(
                work, lambda some, _: rule.last_plan(some, sums, state.retired), new_accountant, is_last=True
            )
        if isinstance(reply, errors.HoldoutError):
            raise reply
        return reply.answers

    def preview(self, batch: Batch) -> Preview:
        with self._transaction() as state:
            found = preview.preview(batch, state, self._scanner)
            cautions = self._model_checks.check(self._scanner.types.models.values())
        return replace(found, warnings=[*cautions, *found.warnings])

    def release(self, batch: Batch, options: ReleaseOptions) -> Release:
        key = releasing.key_of(batch, options)
        with self._lock:
            with self._transaction() as state:
                self._scanner.begin()
                if earlier := self._ledger.draws(key):
                    return releasing.deliver(earlier[0], state, batch, repeat=True)
                releasing.require_room(state, batch, options)
            drawn = releasing.draw(state, self._scanner, batch, options)
            # If another process got there first, this draw is dropped unseen.
            with self._transaction(write=True):
                if not (earlier := self._ledger.draws(key)):
                    releasing.require_room(state, batch, options)
                    self._ledger.add_draw(drawn)
            return releasing.deliver(earlier[0] if earlier else drawn, state, batch, repeat=bool(earlier))

    def status(self) -> Status:
        with self._transaction() as state:
            return state.status()

    def history(self, selection: Selection) -> list[Answer]:
        with self._transaction():
            return history.selected(self._ledger, selection)

    def requests(self, prefix: str, last: int) -> list[Requested]:
        with self._transaction():
            return history.requests(self._ledger, prefix, last)

    def runs(self, job: str | None, numbers: Sequence[int] = ()) -> list[RunBatch]:
        with self._transaction():
            return history.runs(self._ledger, job, numbers)

    def spending(self) -> Spending:
        with self._transaction() as state:
            return spending.read(state)

    def spent_by(self, who: str) -> float:
        with self._transaction() as state:
            return float(state.epsilon_spent(who)) or accounting.spent_by(who, self._ledger.spent_checks())

    def leaderboard(self, board: str) -> list[Answer]:
        with self._transaction():
            return self._ledger.submissions(board_id(board))

    def verify(self) -> Verification:
        with self._transaction() as state:
            return verification.verify(state, self._scanner)

    def raise_budget(self, budget: int, who: str = LOCAL) -> None:
        with self._transaction(write=True) as state:
            custody.raise_budget(state, budget, who)

    def retire(self, who: str = LOCAL) -> None:
        with self._transaction(write=True) as state:
            if not state.retired:
                self._ledger.add_event("retired", {}, who)

    def attach(
        self, table: object, key: str | Sequence[str], columns: Sequence[str] | None, who: str = LOCAL
    ) -> list[str]:
        with self._transaction() as state:
            self._scanner.check_files()
        with custody.aligned(state, table, key, columns) as attachment, self._transaction(write=True):
            custody.record_attachment(state, attachment, key, who)
        return list(attachment.schema)


@contextmanager
def _seldom_collecting() -> Iterator[None]:
    """Run the garbage collector less often.

    A batch makes many short-lived objects and no cycles, which would set off passes over the whole heap.
    """
    usual, *rest = gc.get_threshold()
    if not 0 < usual < _OBJECTS_BETWEEN_COLLECTIONS:
        yield
        return
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS, *rest)
    try:
        yield
    finally:
        gc.set_threshold(usual, *rest)
