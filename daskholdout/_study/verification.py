"""Checks the files' hashes, audits the ledger, and compares answers in ledger format 1 with the holdout."""

import functools
import json

import numpy as np

from daskholdout._answers.types import Answer, Verification
from daskholdout._answers.wire import group_named
from daskholdout._core import formulas
from daskholdout._core.scale import U
from daskholdout._data import files, predictions
from daskholdout._ledger.audit import Audit, few_models_at_a_time, mismatch
from daskholdout._mechanisms.lecture import TrainGuesser
from daskholdout._mechanisms.plans import Question, digest
from daskholdout._mechanisms.settings import LectureHoldout, NetMechanism
from daskholdout._mechanisms.statistics import compile_tree
from daskholdout._progress import track
from daskholdout._query.measures import Measure
from daskholdout._query.query import from_data, spec_of
from daskholdout._study import answering, releasing
from daskholdout._study.scanner import Scanner
from daskholdout._study.state import State
from daskholdout.errors import DataChanged


def verify(state: State, scanner: Scanner) -> Verification:
    _rehash(state)
    ledger, settings = state.ledger, state.settings
    if isinstance(settings.mechanism, NetMechanism):
        return Verification(releasing.verify(state, scanner), 0, 0)
    is_lecture = isinstance(settings.mechanism, LectureHoldout)
    interval = TrainGuesser(settings, {}).interval if is_lecture else lambda outcome: outcome.interval
    with track("Verifying", ledger.last_check()) as advance:
        answers = Audit(ledger, settings.delta, scanner.for_audit, interval, advance).run()
    _verify_format_1(state, scanner)
    return Verification(answers, ledger.last_check(), len(ledger.spent_checks()))


def _rehash(state: State) -> None:
    """Read every byte, where other work trusts a file whose size and times are unchanged."""
    frozen = [file for each in state.manifests for split in each.splits.values() for file in split.files]
    with track("Checking the files", len(frozen)) as advance:
        for file in frozen:
            if not files.is_file(file.path) or files.sha256(file.path) != file.sha256:
                raise DataChanged(f"{files.shown(file.path)} is missing or has changed. Restore it.")
            advance(1)
    for path in predictions.kept_in(state.folder):
        predictions.require_intact(path)


def _verify_format_1(state: State, scanner: Scanner) -> None:
    """Check the answers of format 1. It did not store what a check measured, so today's recipes stand in."""
    ledger = state.ledger
    rows = ledger.rows("SELECT query FROM answers WHERE sources IS NULL AND +key IS NOT NULL ORDER BY id")
    for texts in few_models_at_a_time(text for (text,) in rows):
        find_model = functools.cache(ledger.model)
        questions = [
            answering.question_of(spec_of(from_data(json.loads(text), find_model))) for text in texts
        ]
        scanner.begin()
        answering.build_recipes(questions, state, scanner, as_in_format_1=True)
        measures = list(answering.measures_of(questions))
        means = {}
        for measure, sums in zip(measures, scanner.on_holdout(measures), strict=True):
            size, total, _ = sums.pooled()
            ends = [(total / size + step) / U for step in (-1, 1)] if size else [0, 1]
            means[measure] = np.array([measure.range.at(max(0, end)) for end in ends])
        answers = ledger.answers(list(map(digest, texts)))
        for text, question in zip(texts, questions, strict=True):
            if not _holds(answer := answers[digest(text)], question, means):
                raise mismatch(f"The interval of {answer.query} does not hold the holdout's value")


@np.errstate(all="ignore")
def _holds(answer: Answer, question: Question, means: dict[Measure, np.ndarray]) -> bool:
    parts = [answer] if question.groups is None else [answer[group_named(key)] for key in question.groups]
    for part, statistic in zip(parts, question.parts, strict=True):
        formula, measures, *_ = compile_tree(statistic.whole)
        low, high = formulas.bounds(formula, [tuple(means[measure]) for measure in measures])
        if low > part.high or high < part.low:
            return False
    return True
