"""Asks the ledger's queries again, from the data, and compares every check and answer."""

import functools
import math
from collections.abc import Iterator
from itertools import islice
from typing import Any

from daskholdout._data import files
from daskholdout._mechanisms.checks import Account, Outcome
from daskholdout._progress import track
from daskholdout._query.decoding import parse_json
from daskholdout._query.query import from_data
from daskholdout._study import answering, releasing, wire
from daskholdout._study.answering import Question
from daskholdout._study.answers import Verification
from daskholdout._study.checker import Checker
from daskholdout._study.ledger import Entry
from daskholdout._study.records import Lesson, Record, digest
from daskholdout._study.scanner import Scanner
from daskholdout._study.settings import NetMechanism
from daskholdout._study.state import State
from daskholdout.errors import BatchStopped, DataChanged, StudyError

_ENTRIES_AT_ONCE = 5000


class _Replayed:
    """The past as the replay has made it. An outcome counts only once its check has been made again."""

    def __init__(self, state: State) -> None:
        self._ledger, self.checks = state.ledger, 0
        self.bests: dict[str, float] = {}

    def outcome(self, key: bytes) -> Outcome | None:
        outcome = self._ledger.outcome(key)
        return outcome if outcome and outcome.number <= self.checks else None

    def lessons(self) -> list[Lesson]:
        return [lesson for lesson in self._ledger.lessons() if lesson.outcome.number <= self.checks]

    def best(self, board: str) -> float | None:
        return self.bests.get(board)


class _UpTo(Checker):
    """Stops where the recorded answer did."""

    last_check = 0

    def require_room(self) -> None:
        if self.account.checks >= self.last_check:
            raise BatchStopped


def replay(state: State, scanner: Scanner) -> Verification:
    _rehash(state)
    if isinstance(state.settings.mechanism, NetMechanism):
        return Verification(releasing.verify(state, scanner), 0, 0)
    ledger, settings, past = state.ledger, state.settings, _Replayed(state)
    account, answers = Account(state.budget, settings.delta), 0
    entries, recorded = ledger.entries(), ledger.records()
    with track("Verifying", ledger.last_check()) as advance:
        while some := list(islice(entries, _ENTRIES_AT_ONCE)):
            find_model = functools.cache(ledger.model)
            questions = [Question(from_data(parse_json(entry.query), find_model)) for entry in some]
            scanner.begin()
            answering.prepare(questions, state, scanner)
            evidence = answering.gather(questions, state, scanner)
            evidence.recall(past)
            checker = _UpTo(settings, account, past, evidence)
            answering.refuse_too_small(questions, checker)
            for entry, question in zip(some, questions, strict=True):
                answers += _answer_again(entry, question, checker)
            _compare_checks(checker, recorded)
            advance(account.checks - past.checks)
            past.checks, past.bests = account.checks, past.bests | checker.bests
    if account.checks != ledger.last_check():
        raise _mismatch(f"Check {account.checks + 1} belongs to no answer")
    return Verification(answers, account.checks, account.spent)


def _rehash(state: State) -> None:
    """Read every byte, where other work trusts a file whose size and times are unchanged."""
    frozen = [
        file
        for each in (state.manifest, *state.attachments)
        for split in each.splits.values()
        for file in split.files
    ]
    with track("Checking the files", len(frozen)) as advance:
        for file in frozen:
            if not files.is_file(file.path) or files.sha256(file.path) != file.sha256:
                raise DataChanged(f"{files.shown(file.path)} is missing or has changed. Restore it.")
            advance(1)


def _answer_again(entry: Entry, question: Question, checker: _UpTo) -> bool:
    checker.last_check = entry.last_check
    try:
        answer = answering.evaluate(question, checker)
    except BatchStopped:
        answer = None
    same = answer is entry.answer
    if answer is not None and entry.answer is not None:
        answer.name = entry.answer.name
        same = entry.key == digest(entry.query) and _agree(wire.to_data(answer), wire.to_data(entry.answer))
    if not same or checker.account.checks != entry.last_check:
        raise _mismatch(f"The answer to {question.query} is not what the data gives")
    return answer is not None


def _compare_checks(checker: Checker, recorded: Iterator[Record]) -> None:
    for record in checker.made.values():
        if not _agree(record, next(recorded, None)):
            raise _mismatch(f"Check {record.number} is not what the data gives")


def _agree(new: Any, old: Any) -> bool:
    """Logarithms may differ in the last bit between machines, and wording between releases."""
    if isinstance(new, float) and isinstance(old, float):
        return math.isclose(new, old, rel_tol=1e-9, abs_tol=1e-12)
    if isinstance(new, dict) and isinstance(old, dict):
        return all(_agree(new[name], old.get(name)) for name in new.keys() - {"query", "note"})
    if isinstance(new, list | tuple) and isinstance(old, list | tuple):
        return len(new) == len(old) and all(map(_agree, new, old))
    return bool(new == old)


def _mismatch(what: str) -> StudyError:
    return StudyError(f"{what}. The ledger has been edited or damaged, so its intervals cannot be trusted.")
