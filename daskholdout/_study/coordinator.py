"""Answers batches on the custodian's side.

The scan runs outside the ledger's lock, since sums depend on nothing but the query. The checks run
inside it, on the ledger as it is by then, and are committed before anything is returned.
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

from daskholdout import errors
from daskholdout._study import answering, custody, rehearsal, releasing, verification
from daskholdout._study.answering import Question
from daskholdout._study.answers import Answer, Preview, Status, Verification
from daskholdout._study.batch import LOCAL, Batch, Reply, Requested, allowance
from daskholdout._study.checker import Checker
from daskholdout._study.evidence import Evidence
from daskholdout._study.ledger import Entry, Request, now
from daskholdout._study.recipes.build import board_id
from daskholdout._study.records import KEY_BYTES, digest
from daskholdout._study.releases import Release, ReleaseTerms
from daskholdout._study.scanner import Scanner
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


class Coordinator:
    def __init__(self, folder: Path, client: Client | None) -> None:
        self._state = State(folder)
        self._ledger, self._scanner = self._state.ledger, Scanner(self._state, client)
        self._lock = threading.RLock()

    def close(self) -> None:
        with self._lock:
            self._scanner.close()
            self._ledger.close()

    @contextmanager
    def _current(self, write: bool = False) -> Iterator[State]:
        with self._lock, self._ledger.transaction(write):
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
            return self._answer_together(batches)

    def _answer_together(self, batches: Sequence[Batch]) -> list[Reply | errors.HoldoutError]:
        try:
            with self._current():
                self._scanner.begin()
            works = [self._prepare(batch) for batch in batches]
            questions = [question for work in works for question in work.fresh.values()]
            evidence = answering.gather(questions, self._state, self._scanner)
        except errors.HoldoutError as error:
            if len(batches) == 1:
                return [error]
            return [reply for batch in batches for reply in self._answer_together([batch])]
        return [self._commit(work, evidence) for work in works]

    def _prepare(self, batch: Batch) -> _Work:
        keys = [digest(query._text) for query in batch.queries]
        fresh: dict[bytes, Question] = {}
        with self._current() as state:
            known = self._ledger.answers(keys)
            for at, key in enumerate([] if self._replay(batch, keys) else keys):
                if key not in known and key not in fresh:
                    fresh[key] = Question(batch.queries[at], batch.title(at))
            last_batch = self._ledger.last_batch()
        if fresh:
            state.require_active()
        answering.prepare(list(fresh.values()), state, self._scanner)
        return _Work(batch, keys, fresh, known, last_batch)

    def _commit(self, work: _Work, evidence: Evidence) -> Reply | errors.HoldoutError:
        try:
            with self._current(write=True) as state:
                evidence.recall(self._ledger)
                checker = Checker(state.settings, state.account(), self._ledger, evidence)
                return self._replay(work.batch, work.keys) or self._decide(work, checker, evidence)
        except errors.HoldoutError as error:
            return error.with_traceback(None)

    def _decide(self, work: _Work, checker: Checker, evidence: Evidence) -> Reply:
        batch, keys, fresh, known, last_batch = work
        # Others may have answered some of these during the scan, or retired the study.
        if self._ledger.last_batch() != last_batch:
            known = self._ledger.answers(keys)
        if questions := [question for key, question in fresh.items() if key not in known]:
            self._state.require_active()
        answering.refuse_unanswerable(questions, checker)
        self._limit_spending(batch, checker)
        ahead = answering.in_streaks(questions, self._state, evidence, checker)
        account, time, stop = checker.account, now(), None
        spent_before, answers, entries = account.spent, [], []
        for key, query, name in zip(keys, batch.queries, batch.names, strict=True):
            if key in known:
                answers.append(_repeated(known[key], name))
                continue
            checks_before = account.checks
            try:
                answer = known[key] = answering.evaluate(fresh[key], checker, ahead)
            except errors.BatchStopped as error:
                if account.checks > checks_before:
                    entries.append(Entry(None, query._text, account.checks, None, None))
                stop = error
                break
            answer.name, answer.time, answer.who = name, time, batch.who
            answers.append(answer)
            entries.append(Entry(key, query._text, account.checks, fresh[key].board, answer))
        if entries or batch.request_id:
            request = Request(batch.who, len(answers))
            if batch.request_id:
                names = json.dumps(batch.names)
                request = request._replace(request_id=batch.request_id, keys=b"".join(keys), names=names)
            if stop:
                request = request._replace(stop_kind=type(stop).__name__, stop_message=str(stop))
            models = {model for query in batch.queries[: len(answers) + 1] for model in query._models}
            self._ledger.append(request, time, entries, checker.made.values(), models)
        if account.spent == spent_before:
            return Reply(answers, stop)
        return Reply(answers, stop, self._state.advice(account))

    def _limit_spending(self, batch: Batch, checker: Checker) -> None:
        if batch.max_spend:
            message = (
                "The batch has spent as much as max_spend allows, and any further check could spend more. "
                "Ask again to go on: what is answered is free to repeat."
            )
            checker.stop_after(batch.max_spend, errors.MaxSpendReached(message))
        if batch.share is not None:
            allowed = allowance(batch.share, self._state.budget)
            used = sum(check.who == batch.who for check in self._ledger.spent_checks())
            message = f"{batch.who} has spent its share of the budget, {allowed}. Ask the custodian for more."
            checker.stop_after(allowed - used, errors.BudgetExhausted(message))

    def _replay(self, batch: Batch, keys: list[bytes]) -> Reply | None:
        if not batch.request_id or not (earlier := self._ledger.request(batch.who, batch.request_id)):
            return None
        if earlier.keys != b"".join(keys):
            raise errors.UsageError(
                f"The request_id {batch.request_id!r} was used for other queries. Choose a new one."
            )
        answers = self._answers_to(earlier)
        if not earlier.stop_kind:
            return Reply(answers)
        message = (
            f"{earlier.stop_message} (This replays {batch.request_id!r}. To go on, use a new request_id.)"
        )
        return Reply(answers, getattr(errors, earlier.stop_kind)(message))

    def _answers_to(self, request: Request) -> list[Answer]:
        assert request.keys is not None and request.names is not None
        keys = [request.keys[at * KEY_BYTES : (at + 1) * KEY_BYTES] for at in range(request.answered)]
        known = self._ledger.answers(keys)
        return [
            _repeated(known[key], name) for key, name in zip(keys, json.loads(request.names), strict=False)
        ]

    def preview(self, batch: Batch) -> Preview:
        with self._current() as state:
            return rehearsal.preview(batch, state, self._scanner)

    def release(self, batch: Batch, terms: ReleaseTerms) -> Release:
        key = releasing.key_of(batch, terms)
        with self._lock:
            with self._current() as state:
                self._scanner.begin()
                if earlier := self._ledger.draws(key):
                    return releasing.deliver(earlier[0], state, batch, repeat=True)
                releasing.require_room(state, batch, terms)
            drawn = releasing.draw(state, self._scanner, batch, terms)
            # If another process got there first, this draw is dropped unseen.
            with self._current(write=True):
                if not (earlier := self._ledger.draws(key)):
                    releasing.require_room(state, batch, terms)
                    self._ledger.add_draw(drawn)
            return releasing.deliver(earlier[0] if earlier else drawn, state, batch, repeat=bool(earlier))

    def status(self) -> Status:
        with self._current() as state:
            return state.status()

    def history(self, last: int | None) -> list[Answer]:
        with self._current():
            released = [answer for drawn in self._ledger.draws() for answer in releasing.answers(drawn)]
            return released[-(last or 0) :] or self._ledger.history(last)

    def requests(self, prefix: str, last: int) -> list[Requested]:
        """The latest batches whose request_id starts with `prefix`, oldest first."""
        with self._current():
            return [
                Requested(
                    str(request.request_id),
                    time,
                    request.who,
                    self._answers_to(request),
                    not request.stop_kind,
                )
                for time, request in self._ledger.requests(prefix, last)
            ]

    def leaderboard(self, board: str) -> list[Answer]:
        with self._current():
            return self._ledger.submissions(board_id(board))

    def verify(self) -> Verification:
        with self._current() as state:
            return verification.replay(state, self._scanner)

    def raise_budget(self, budget: int, who: str = LOCAL) -> None:
        with self._current(write=True) as state:
            custody.raise_budget(state, budget, who)

    def retire(self, who: str = LOCAL) -> None:
        with self._current(write=True) as state:
            if not state.retired:
                self._ledger.add_event("retired", {}, who)

    def attach(
        self, table: object, key: str | Sequence[str], columns: Sequence[str] | None, who: str = LOCAL
    ) -> list[str]:
        with self._current() as state:
            self._scanner.check_files()
        with custody.aligned(state, table, key, columns) as attachment, self._current(write=True):
            custody.record_attachment(state, attachment, key, who)
        return list(attachment.schema)


@contextmanager
def _seldom_collecting() -> Iterator[None]:
    """A batch makes many short-lived objects and no cycles. They would set off passes over the whole heap."""
    usual, *rest = gc.get_threshold()
    if not 0 < usual < _OBJECTS_BETWEEN_COLLECTIONS:
        yield
        return
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS, *rest)
    try:
        yield
    finally:
        gc.set_threshold(usual, *rest)


def _repeated(answer: Answer, name: str | None) -> Answer:
    groups = answer.groups and {key: _repeated(part, None) for key, part in answer.groups.items()}
    return replace(answer, groups=groups, spent=0, name=name, repeat=True)
