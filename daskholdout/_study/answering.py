"""The steps of an answer: build the recipes, scan for their sums, and evaluate them in order."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import repeat

from daskholdout._engine.measures import Measure
from daskholdout._query.query import DEFAULT, Options, Query
from daskholdout._study.answers import Answer
from daskholdout._study.checker import Checker
from daskholdout._study.evidence import Evidence, SplitEvidence
from daskholdout._study.facts import Facts, Pending
from daskholdout._study.oracle import as_mean
from daskholdout._study.recipes.build import Recipe, build
from daskholdout._study.scanner import Scanner
from daskholdout._study.settings import NetMechanism, ReusableHoldout, Settings
from daskholdout._study.state import State
from daskholdout._study.terms import Term
from daskholdout._study.verdicts import Ladder
from daskholdout._study.wire import group_named
from daskholdout.errors import MarginTooSmall, QueryError, UsageError

_WORST_FIRST = ("void", "corrected", "confirmed", "too_small")
_ONE_BY_ONE = repeat(None)
# Fewer terms do not repay loading the compiled code, and more units could overflow it.
_FEWEST_IN_STREAKS, _MOST_UNITS_IN_STREAKS = 50, 2**31


@dataclass(slots=True)
class Question:
    """A query with what its errors should call it, which is nothing if it is alone."""

    query: Query
    title: str | None = None
    recipe: Recipe | None = None

    @property
    def terms(self) -> Sequence[Term]:
        assert self.recipe is not None
        return list(self.recipe.values()) if isinstance(self.recipe, dict) else [self.recipe]

    @property
    def board(self) -> str | None:
        return self.recipe.board if isinstance(self.recipe, Ladder) else None

    def refusal(self, reason: object) -> str:
        return f"Query {self.title}: {reason}" if self.title else str(reason)


def build_recipes(questions: Sequence[Question], state: State, scanner: Scanner) -> None:
    """Give each question its recipe, or refuse them all. The holdout plays no part."""
    settings, waiting = state.settings, questions
    source = "train" if settings.domain else settings.guesses_from
    facts = Facts(scanner.types, source, "train" in settings.sizes, bool(settings.unit))
    while waiting:
        for question in waiting:
            try:
                question.recipe = build(question.query, facts)
            except Pending:
                if "train" not in settings.sizes:
                    reason = (
                        "It needs train, and there is none. Ask for the share of rows that meet a condition."
                    )
                    raise QueryError(question.refusal(reason)) from None
            except QueryError as error:
                raise QueryError(question.refusal(error)) from None
        waiting = [question for question in waiting if question.recipe is None]
        facts.fetch(scanner.survey)


def prepare(questions: Sequence[Question], state: State, scanner: Scanner) -> None:
    """Build the recipes, and refuse those that the study's mechanism cannot check."""
    if isinstance(state.settings.mechanism, NetMechanism):
        raise UsageError("A private study checks no guesses. Pass the queries to `release`, with an epsilon.")
    build_recipes(questions, state, scanner)
    for question in () if state.settings.is_default else questions:
        try:
            _refuse_options(question, state.settings)
            for measure in _measures([question]) if state.settings.domain else ():
                scanner.points.check(as_mean(measure))
        except QueryError as error:
            raise QueryError(question.refusal(error)) from None


def _refuse_options(question: Question, settings: Settings) -> None:
    chosen = [rule for term in question.terms for _, rule in term.checks() if isinstance(rule, Options)]
    if not settings.domain:
        chosen = [options._replace(guess=None) for options in chosen]
    if question.board or any(options != DEFAULT for options in chosen):
        raise QueryError(
            f"A {type(settings.mechanism).__name__} has one fixed tolerance. Drop "
            f"{'guess, ' if settings.domain else ''}tolerance, margin, precise and ladder, "
            "or use the default mechanism."
        )


def _measures(questions: Sequence[Question]) -> dict[Measure, None]:
    return {
        measure: None for question in questions for term in question.terms for measure, _ in term.checks()
    }


def gather(
    questions: Sequence[Question], state: State, scanner: Scanner, against: str = "holdout"
) -> Evidence:
    """Scan the guessing split, and the one that the guesses are checked against."""
    settings, measures = state.settings, _measures(questions)
    if settings.domain:
        if measures and against == "holdout":
            scanner.histogram(against)
        return scanner.oracle
    splits = list(dict.fromkeys([settings.guesses_from, against]))
    return SplitEvidence(settings, scanner.compute(measures, splits) if measures else {})


def refuse_too_small(questions: Sequence[Question], checker: Checker) -> None:
    for question in questions:
        if isinstance(question.recipe, Term) and not question.recipe.answerable(checker):
            raise QueryError(
                question.refusal(
                    f"{question.query} is undefined or cannot be checked: on the analyst's own rows its "
                    "slice is too small, mostly null, or lacks a class that it needs. "
                    "Check the spelling and case of any text in it, widen the slice, or use more rows."
                )
            )


def refuse_unanswerable(questions: Sequence[Question], checker: Checker) -> None:
    """Raise now, while it is free, whatever the guessing split and the ledger can foresee."""
    refuse_too_small(questions, checker)
    if any('"margin":' in question.query._text for question in questions):
        rehearsal = checker.rehearsal()
        for question in questions:
            evaluate(question, rehearsal)


def in_streaks(
    questions: Sequence[Question], state: State, evidence: Evidence, checker: Checker
) -> Iterator[Answer | None]:
    """For `evaluate`, which must then be given just these questions, in order."""
    settings, terms = state.settings, [term for question in questions for term in question.terms]
    is_usual = (
        settings.mechanism == ReusableHoldout() and max(settings.sizes.values()) < _MOST_UNITS_IN_STREAKS
    )
    if len(terms) < _FEWEST_IN_STREAKS or not is_usual:
        return _ONE_BY_ONE
    from daskholdout._study import streaks

    assert isinstance(evidence, SplitEvidence)
    labels = [question.query._label for question in questions for _ in question.terms]
    return streaks.confirmed(labels, terms, evidence, checker, state.ledger)


def evaluate(question: Question, checker: Checker, ahead: Iterator[Answer | None] = _ONE_BY_ONE) -> Answer:
    label, recipe = question.query._label, question.recipe
    if isinstance(recipe, Term):
        try:
            return _evaluate(label, recipe, checker) if (answer := next(ahead)) is None else answer
        except MarginTooSmall as error:
            raise MarginTooSmall(question.refusal(error)) from None
    assert recipe
    groups = {
        group_named(key): _evaluate_group(label, term, checker) if part is None else part
        for (key, term), part in zip(recipe.items(), ahead, strict=False)
    }
    parts = groups.values()
    span = min(part.range[0] for part in parts), max(part.range[1] for part in parts)
    verdict = min({part.verdict for part in parts}, key=_WORST_FIRST.index)
    decision = None
    if question.query._kind == "gate":
        decisions = {part.decision for part in parts}
        decision = next(each for each in ("failed", "undecided", "passed") if each in decisions)
    return Answer(
        label, None, *span, verdict, span, decision, None, groups, None, sum(part.spent for part in parts)
    )


def _evaluate(label: str, term: Term, checker: Checker) -> Answer:
    before, checker.verdicts = checker.account.spent, []
    value, low, high, decision, note, guess = term.evaluate(checker)
    verdict = min(checker.verdicts, key=_WORST_FIRST.index)
    note = "; ".join(filter(None, [note, term.note])) or None if note else term.note
    spent = checker.account.spent - before
    return Answer(
        label,
        None if math.isnan(value) else value,
        low,
        high,
        verdict,
        term.range,
        decision,
        note,
        None,
        guess,
        spent,
    )


def _evaluate_group(label: str, term: Term, checker: Checker) -> Answer:
    reason = "too few rows, or a class is missing"
    if term.answerable(checker):
        try:
            return _evaluate(label, term, checker)
        except MarginTooSmall:
            reason = "too few rows for this margin"
    return Answer(
        label, None, *term.range, "too_small", term.range, "undecided" if term.decides else None, reason
    )
