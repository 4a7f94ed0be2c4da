"""Answers batches on the custodian's side.

A batch is planned from public facts, which settles every free refusal. The holdout is then scanned, outside
the ledger's lock, since sums depend on nothing but the query. The accountant decides inside it, on the ledger
as it is by then, and its outcomes are committed. Only then are answers made.
"""

from __future__ import annotations

import hashlib
import json
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from daskholdout import _interruption, errors
from daskholdout._answers.periods import Added
from daskholdout._answers.releases import Release, ReleaseOptions
from daskholdout._answers.runs import RunBatch
from daskholdout._answers.selection import Selection, Suspect
from daskholdout._answers.spending import Spending
from daskholdout._answers.status import Preview, Status, Verification
from daskholdout._answers.types import Answer
from daskholdout._ledger.database import LedgerBusy, now
from daskholdout._ledger.revisions import Revision
from daskholdout._ledger.store import Entries, Request
from daskholdout._mechanisms.plans import FINAL, KEY_BYTES, Plan, Planner, Question, Results
from daskholdout._mechanisms.reusable.plan import ReusableRule
from daskholdout._query.identity import boards_named
from daskholdout._query.measures import Measure
from daskholdout._study import (
    accounting,
    advice,
    answering,
    custody,
    history,
    preview,
    releasing,
    slice_search,
    spending,
    verification,
)
from daskholdout._study.batch import LOCAL, AddOptions, Batch, Reply, Search
from daskholdout._study.model_checks import ModelChecks
from daskholdout._study.scanner import NewAccountant, Scanner
from daskholdout._study.state import State

if TYPE_CHECKING:
    from distributed import Client

    from daskholdout._study.renewal import Renewal

_REPEAT_WAIT_SECONDS = 0.2


class _Overtaken(Exception):
    """Another process has added or corrected rows since the batch began, so it must begin again."""


class _Work(NamedTuple):
    batch: Batch
    revision: Revision
    keys: list[bytes]
    fresh: dict[bytes, Question]
    known: dict[bytes, Answer]
    length: int  # of the ledger, when this was worked out
    measures: Sequence[Measure] = ()  # of the fresh questions
    plan: Plan | None = None
    last_check: int = 0  # the number of the last check before this batch
    scanned: NewAccountant | None = None  # once the holdout has been read for it
    carried: Sequence[bytes] = ()  # the keys of superseded leaders, which are ranked before their rivals

    @property
    def name(self) -> bytes:
        return hashlib.sha256(b"".join(self.fresh)).digest()[:KEY_BYTES]


def _measures_of(works: Sequence[_Work]) -> Sequence[Measure]:
    if len(works) == 1:
        return works[0].measures
    return list(dict.fromkeys(measure for work in works for measure in work.measures))


def _own_limit(batch: Batch) -> AbstractContextManager[None]:
    """Stopping a batch while it is decided counts against it, so others' time and cancels must not do so."""
    limit = _interruption.current.get()
    is_cancelled = batch.cancelled.is_set if batch.cancelled else limit.is_cancelled
    return _interruption.limited(2 * limit.seconds, is_cancelled)


class Coordinator:
    def __init__(self, folder: Path, client: Client | None) -> None:
        self._state = State(folder)
        self._ledger, self._client = self._state.ledger, client
        self._lock = threading.RLock()
        # Whoever may wait for the ledger's own lock takes this one first.
        self._writer = threading.RLock()
        self._start_on_revision()

    def _start_on_revision(self) -> None:
        """All that these two remember is of one revision's rows."""
        self._revision = self._state.revision
        self._scanner = Scanner(self._state, self._client)
        self._model_checks = ModelChecks(self._state, self._scanner.predictions.null_words)

    def close(self) -> None:
        with self._lock:
            self._scanner.close()
            self._ledger.close()

    @contextmanager
    def _transaction(self, write: bool = False, sync: bool = True) -> Iterator[State]:
        with self._lock, self._ledger.transaction(write, sync):
            self._state.catch_up()
            if self._state.revision != self._revision:
                self._scanner.close()
                self._start_on_revision()
            yield self._state

    def _require(self, revision: Revision) -> None:
        if revision != self._revision:
            raise _Overtaken

    @contextmanager
    def _writing(self) -> Iterator[State]:
        """A write that is no batch's. It takes the batches' lock, so it cannot come between their commits."""
        with self._writer, self._ledger.batch_lock(), self._transaction(write=True) as state:
            yield state

    def answer(self, batch: Batch) -> Reply:
        [reply] = self.answer_together([batch])
        if isinstance(reply, errors.HoldoutError):
            raise reply
        return reply

    def answer_together(
        self, batches: Sequence[Batch], is_last: bool = False
    ) -> list[Reply | errors.HoldoutError]:
        """Scan once for all the batches, then decide and commit each in turn. Each fails on its own."""
        with self._writer, self._lock:
            try:
                works, planner, reads = self._plan(batches, is_last)
                works = self._scan(works, reads)
            except _Overtaken:
                return self.answer_together(batches, is_last)
            except errors.HoldoutError as error:
                if len(batches) == 1:
                    return [error]
                return [reply for batch in batches for reply in self.answer_together([batch])]
            return [self._conclude(work, planner, is_last) for work in works]

    def _plan(self, batches: Sequence[Batch], is_last: bool) -> tuple[list[_Work], Planner, list[bool]]:
        """Do all that needs no holdout, so that a refusal in here is free. Last comes who needs it."""
        with _interruption.restarted(), self._scanner.within_time():
            with self._transaction() as state:
                (scanner := self._scanner).begin()
                works = [self._looked_up(batch, is_last) for batch in batches]
            works = [self._prepare(work, is_last) for work in works]
            sums, rule = scanner.guess_sums(_measures_of(works)), scanner.rule
            if is_last:
                assert isinstance(rule, ReusableRule)
                planner = rule.last_planner(sums, lambda: state.retired)
            else:
                planner = rule.planner(sums)
            with self._transaction():
                works = [self._planned(work, planner) for work in works]
                if any(reads := list(map(self._reads_holdout, works))):
                    scanner.require_time()
        return works, planner, reads

    def _scan(self, works: list[_Work], reads: Sequence[bool]) -> list[_Work]:
        """Read the holdout, only for those that may go on: the time that it takes tells of their queries."""
        if not (reading := list(compress(works, reads))):
            return works
        try:
            scanned = self._scanner.holdout(_measures_of(reading))
        except (KeyboardInterrupt, _interruption.Cancelled):
            cancelled = [work for work in reading if work.batch.cancelled and work.batch.cancelled.is_set()]
            for work in cancelled or reading[:1]:
                self._abandon(work)
            raise
        except errors.EngineError:
            # Of several, each is tried again alone.
            if len(works) == 1:
                self._abandon(works[0])
            raise
        return [
            work._replace(scanned=scanned if read else None) for work, read in zip(works, reads, strict=True)
        ]

    def _looked_up(self, batch: Batch, is_last: bool) -> _Work:
        state, fresh, carried = self._state, dict[bytes, Question](), list[bytes]()
        keys = state.keys_of(batch.queries, FINAL * is_last)
        known = self._ledger.answers(keys)
        is_repeat = history.replay(state, batch) or all(map(known.__contains__, keys))
        questions = [] if is_repeat else answering.questions_of(batch)
        for key, question in zip(keys, questions, strict=False):
            if key in known or key in fresh:
                continue
            is_ranked = question.query.kind == "ladder" and not is_last
            if is_ranked and (leader := history.superseded_leader(state, question.query)):
                [its_key] = state.keys_of([leader])
                if its_key != key and its_key not in fresh and not self._ledger.answers([its_key]):
                    title = f"{leader.name!r}, the board's leader, whose score is superseded"
                    fresh[its_key] = replace(question, query=leader, title=title, name=leader.name)
                    carried.append(its_key)
            fresh[key] = question
        return _Work(batch, self._revision, keys, fresh, known, self._ledger.length, carried=carried)

    def _prepare(self, work: _Work, is_last: bool) -> _Work:
        if (questions := list(work.fresh.values())) and not is_last:
            self._state.require_active()
        leaders = [work.fresh[key].query for key in work.carried]
        self._scanner.predictions.admit([*work.batch.queries, *leaders], questions)
        answering.prepare(questions, self._state, self._scanner)
        self._model_checks.check_and_warn(self._scanner.types.models.values())
        return work._replace(measures=answering.measures_of(questions))

    def _planned(self, work: _Work, planner: Planner) -> _Work:
        """The work with a plan for the ledger as it is now, without the queries that others have answered."""
        self._require(work.revision)
        if work.length != self._ledger.length:
            known = self._ledger.answers([*work.keys, *work.carried])
            fresh = {} if history.replay(self._state, work.batch) else work.fresh
            fresh = {key: question for key, question in fresh.items() if key not in known}
            work = work._replace(fresh=fresh, known=known, length=self._ledger.length, plan=None)
            work = work._replace(measures=answering.measures_of(list(fresh.values())))
        if work.plan or not work.fresh:
            return work
        plan = planner(list(work.fresh.values()), self._state.account())
        return work._replace(plan=plan, last_check=self._ledger.last_check())

    def _reads_holdout(self, work: _Work) -> bool:
        return bool(work.plan and work.plan.reads_holdout(accounting.allowance_of(work.batch, self._state)))

    def _abandon(self, work: _Work) -> None:
        with self._writing() as state:
            accounting.record_abandoned((work.batch.who, work.batch.request_id), work.name, state)

    def _conclude(self, work: _Work, planner: Planner, is_last: bool) -> Reply | errors.HoldoutError:
        try:
            if not work.fresh:
                return self._repeated(work)
            with self._ledger.batch_lock(), _own_limit(work.batch):
                return self._commit_answers(self._commit_outcomes(work, planner, is_last))
        except _Overtaken:
            return self.answer_together([work.batch], is_last)[0]
        except errors.HoldoutError as error:
            # Another batch has changed what could be planned, so this refusal follows a scan.
            if work.scanned and isinstance(error, errors.QueryError | errors.MarginTooSmall):
                self._abandon(work)
            return error.with_traceback(None)

    def _repeated(self, work: _Work) -> Reply:
        """The reply to a batch of repeats. If the ledger cannot be written, its new names go unrecorded."""
        with self._transaction():
            if replayed := history.replay(self._state, work.batch):
                return replayed
        if self._is_listed(work):
            try:
                with self._ledger.batch_lock():
                    return self._commit_answers(work)
            except errors.StudyError:
                if work.batch.run:
                    raise
        with self._transaction():
            return self._reply(work, may_write=False)

    def _commit_outcomes(self, work: _Work, planner: Planner, is_last: bool) -> _Work:
        """Run the plan on the accountant, and commit its outcomes.

        This commit survives a killed process but is not synced. The next one syncs both, before any reply.
        """
        with self._transaction(write=True, sync=False) as state:
            work = self._planned(work, planner)
            if not work.plan:
                return work
            if not is_last:
                state.require_active()
            if self._reads_holdout(work):
                # It has no scan yet if the budget was raised meanwhile.
                new_accountant = work.scanned or self._scanner.holdout(work.measures)
            else:
                new_accountant = self._scanner.make_believe({})
            accountant = new_accountant(state.account(), self._ledger.band_account(state.settings.delta))
            try:
                failure = accounting.run_plan(work.plan, accountant, work.batch, work.name, state)
            except (ArithmeticError, LookupError, ValueError) as error:
                raise self._opaque(error, "The batch could not be planned, and nothing was spent.") from None
        if failure:
            raise self._failed(
                work.batch, failure, "The ledger has recorded that, and nothing else was released."
            )
        return work

    def _commit_answers(self, work: _Work) -> Reply:
        try:
            with self._transaction(write=True):
                return history.replay(self._state, work.batch) or self._reply(work)
        except errors.HoldoutError:
            raise
        except Exception as error:
            raise self._failed(
                work.batch, error, "Its checks are in the ledger, and free to repeat."
            ) from None

    def _failed(self, batch: Batch, error: BaseException, consequence: str) -> BaseException:
        """Record a failed batch, and return an opaque error. The real one may tell of the holdout."""
        with self._transaction(write=True):
            self._ledger.add_answers(
                Request(batch.who, 0, share=batch.share),
                now(),
                Entries(),
                self._state.editions,
            )
        if not isinstance(error, Exception):
            return type(error)()
        return self._opaque(error, f"The batch failed after the holdout was read. {consequence}")

    def _opaque(self, error: Exception, what_happened: str) -> errors.EngineError:
        from daskholdout._engine.tasks import Failure

        return self._scanner.opaque(what_happened, Failure.of(error))

    @staticmethod
    def _is_listed(work: _Work) -> bool:
        """Whether the batch's keys and names must be stored.

        A request_id may replay it. And a repeat gets no row in `answers`, so if it has a new name or asker,
        `history(name=)` can find it only through this list.
        """
        batch = work.batch
        first_names = {key: (answer.name, answer.who) for key, answer in work.known.items()}
        return bool(batch.request_id) or any(
            first_names.setdefault(key, (name, batch.who)) != (name, batch.who)
            for key, name in compress(zip(work.keys, batch.names, strict=True), batch.names)
        )

    def _reply(self, work: _Work, may_write: bool = True) -> Reply:
        batch, keys, fresh, known, plan = work.batch, work.keys, work.fresh, work.known, work.plan
        is_listed = may_write and self._is_listed(work)
        time, results = now(), plan.results() if plan else Results.of_rows([], [], {})
        made, sources = answering.Answers(results, self._ledger).made(time, batch.who)
        new, asked = list(fresh)[: len(made)], list(fresh.values())[: len(made)]
        answers = (
            made
            if new == keys
            else history.in_order(keys, batch.names, known, dict(zip(new, made, strict=True)), work.carried)
        )
        entries = Entries(
            new, [each.query.text for each in asked], [each.board for each in asked], made, sources
        )
        if stop := plan.stop if plan and len(answers) < len(keys) else None:
            entries = self._cut_short(work, len(answers), entries)
        if plan or is_listed:
            request = Request(batch.who, len(answers), share=batch.share)
            if is_listed:
                names = json.dumps(batch.names)
                request = request._replace(request_id=batch.request_id, keys=b"".join(keys), names=names)
            if stop:
                request = request._replace(stop_kind=type(stop).__name__, stop_message=str(stop))
            self._ledger.add_answers(request, time, entries, self._state.editions)
            if batch.run:
                stopped_by = accounting.limit_reached(stop, batch, self._state) if stop else None
                self._ledger.add_run(batch.run, stopped_by)
            self._ledger.add_models(
                {model for query in batch.queries[: len(answers)] for model in query.models}
            )
        if stop:
            return Reply(answers, stop, self._state.advice())
        spent = sum(made.columns["spent"])
        seen = {
            model for asked in fresh.values() if asked.has_seen_guessing_split for model in asked.query.models
        }
        warnings = [*map(advice.on_seen_validation, filter(self._state.has_seen_validation, seen))]
        if spent and (news := self._state.news_for(batch.who, spent)):
            warnings.append(news)
        return Reply(answers, None, " ".join(warnings) or None)

    def _cut_short(self, work: _Work, at: int, entries: Entries) -> Entries:
        """With the query at which a batch stopped, if its checks had spent by then."""
        spent = sum(check.number > work.last_check for check in self._ledger.spent_checks())
        if (spent := spent - sum(answer.spent for answer in entries.answers)) <= 0:
            return entries
        query, name = work.batch.queries[at], work.batch.names[at]
        unanswered = Answer(query.label, None, 0, 0, "void", (0, 0), spent=spent, name=name)
        last: Any = None, query.text, None, unanswered, []
        return Entries._make([*column, field] for column, field in zip(entries, last, strict=True))

    def repeat(self, batch: Batch) -> Reply | None:
        """The reply, if all of the batch was answered before and no other writer must be waited for.

        A server need not queue it behind a scan.
        """
        with self._transaction() as state:
            if replayed := history.replay(self._state, batch):
                return replayed
            keys = state.keys_of(batch.queries)
            # Look up the first query alone first: if it is new, the rest need no look-up.
            if not self._ledger.answers(keys[:1]) or len(known := self._ledger.answers(keys)) < len({*keys}):
                return None
            self._scanner.check_files()
            work = _Work(batch, state.revision, keys, {}, known, self._ledger.length)
            if not self._is_listed(work):
                return self._reply(work)
        with (
            self._writer,
            suppress(LedgerBusy, errors.StudyError),
            self._ledger.batch_lock(_REPEAT_WAIT_SECONDS),
        ):
            return self._commit_answers(work)
        return None

    def finish(self, batch: Batch) -> list[Answer]:
        if not batch.queries:
            raise errors.UsageError(
                "finish needs the queries of the last batch. To end without any, use retire."
            )
        if not self._state.settings.is_default:
            name = type(self._state.settings.mechanism).__name__
            raise errors.UsageError(f"A {name} has no last batch. End the study with retire.")
        [reply] = self.answer_together([batch], is_last=True)
        if isinstance(reply, errors.HoldoutError):
            raise reply
        return list(reply.answers)

    def preview(self, batch: Batch) -> Preview:
        with self._transaction() as state, self._scanner.within_time():
            foretold = preview.preview(batch, state, self._scanner)
            cautions = self._model_checks.check(self._scanner.types.models.values())
        return replace(foretold, warnings=[*cautions, *foretold.warnings])

    def find_slices(self, batch: Batch, wanted: Search) -> list[Suspect]:
        with self._transaction() as state, self._scanner.within_time():
            return slice_search.search(batch, wanted, state, self._scanner)

    def release(self, batch: Batch, options: ReleaseOptions) -> Release:
        key = releasing.key_of(batch, options)
        with self._writer, self._lock:
            with self._transaction() as state:
                self._scanner.begin()
                if earlier := self._ledger.draws(key):
                    return releasing.deliver(earlier[0], state, batch, repeat=True)
                releasing.require_room(state, batch, options)
            drawn = releasing.draw(state, self._scanner, batch, options)
            # If another process got there first, this draw is dropped unseen.
            with self._writing():
                if not (earlier := self._ledger.draws(key)):
                    releasing.require_room(state, batch, options)
                    self._ledger.add_draw(drawn)
            return releasing.deliver(earlier[0] if earlier else drawn, state, batch, repeat=bool(earlier))

    def status(self) -> Status:
        with self._transaction() as state:
            return state.status()

    def history(self, selection: Selection) -> list[Answer]:
        with self._transaction() as state:
            return history.selected(state, selection)

    def runs(self, job: str | None, numbers: Sequence[int] = ()) -> list[RunBatch]:
        with self._transaction() as state:
            return history.runs(state, job, numbers)

    def spending(self) -> Spending:
        with self._transaction() as state:
            return spending.read(state)

    def spent_by(self, who: str) -> float:
        with self._transaction() as state:
            return float(state.epsilon_spent(who)) or accounting.spent_by(who, self._ledger.spent_checks())

    def paid_by(self, who: str) -> float:
        with self._transaction():
            return self._ledger.paid_by(who)

    def leaderboard(self, board: str) -> list[Answer]:
        with self._transaction() as state:
            return self._ledger.submissions(boards_named(board), state.editions)

    def verify(self) -> Verification:
        with self._transaction() as state:
            return verification.verify(state, self._scanner, self._client)

    def raise_budget(self, budget: int, who: str = LOCAL) -> None:
        with self._writing() as state:
            custody.raise_budget(state, budget, who)

    def retire(self, who: str = LOCAL) -> None:
        with self._writing() as state:
            if not state.retired:
                self._ledger.add_event("retired", {}, who)

    def attach(
        self,
        table: object,
        key: str | Sequence[str],
        columns: Sequence[str] | None,
        allow_missing: bool = False,
        who: str = LOCAL,
    ) -> list[str]:
        with self._transaction() as state:
            self._scanner.check_files()
            before = state.at(state.revision)
        with custody.aligned(before, table, key, columns, allow_missing) as attachment, self._writing():
            custody.record_attachment(state, attachment, key, who)
        return list(attachment.manifest.schema)

    def add(self, source: object, options: AddOptions, who: str = LOCAL) -> Added:
        return self._renewal(who).add(source, options)

    def correct(
        self, table: object, key: str | Sequence[str], columns: Sequence[str] | None, who: str = LOCAL
    ) -> int:
        return self._renewal(who).correct(table, key, columns)

    def _renewal(self, who: str) -> Renewal:
        # The readers of every kind of source take a while to import.
        from daskholdout._study.renewal import Renewal

        return Renewal(self._transaction, self._writing, self._client, who)
