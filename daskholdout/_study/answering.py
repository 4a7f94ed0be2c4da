"""From queries to questions, and from their results to answers. The holdout plays no part in either."""

import math
from collections.abc import Sequence
from itertools import repeat

from daskholdout._answers.types import Answer
from daskholdout._answers.wire import group_named
from daskholdout._mechanisms.band_plan import WORST_FIRST
from daskholdout._mechanisms.plans import Past, Question, Result, decision, gate_decision
from daskholdout._mechanisms.screens import KIND as SCREEN
from daskholdout._mechanisms.screens import ahead_of
from daskholdout._mechanisms.statistics import Statistic, joined
from daskholdout._metrics.build import board_id, build, check_options, family, screens
from daskholdout._metrics.profile import Pending, Profile
from daskholdout._query.decisions import DECISIONS, Traits
from daskholdout._query.measures import Measure
from daskholdout._query.query import DEFAULT, Spec
from daskholdout._query.registry import metrics
from daskholdout._query.verdicts import Decision
from daskholdout._study.batch import Batch
from daskholdout._study.scanner import Scanner
from daskholdout._study.state import State
from daskholdout.errors import QueryError


def question_of(query: Spec, title: str | None = None) -> Question:
    return Question(query, Traits.of(query.kind, query.arguments), title)


def question_at(batch: Batch, at: int) -> Question:
    """The batch's question at index `at`. Errors call it by its name, or else "2 of 5" in a batch of five."""
    name, count = batch.names[at], len(batch.queries)
    title = repr(name) if name else f"{at + 1} of {count}" if count > 1 else None
    return question_of(batch.queries[at], title)


def questions_of(batch: Batch) -> list[Question]:
    return [question_at(batch, at) for at in range(len(batch.queries))]


def build_recipes(
    questions: Sequence[Question], state: State, scanner: Scanner, as_in_format_1: bool = False
) -> None:
    """Give each question its statistics, or refuse them all."""
    settings, waiting = state.settings, questions
    by_lectures_rule = as_in_format_1 or not settings.is_default
    profile = Profile(scanner.types, settings, by_lectures_rule, as_in_format_1, state.float32_columns)
    while waiting:
        for question in waiting:
            try:
                _build(question, profile)
            except Pending:
                if "train" not in settings.sizes:
                    reason = (
                        "It needs train, and there is none. Ask for the share of rows that meet a condition."
                    )
                    raise QueryError(question.refusal(reason)) from None
            except QueryError as error:
                raise QueryError(question.refusal(error)) from None
        waiting = [question for question in waiting if not question.parts]
        profile.fetch(scanner.profile)


def _build(question: Question, profile: Profile) -> None:
    query = question.query
    recipe = build(query, profile)
    question.screens = [
        Question(query, Traits(SCREEN, limit, "lower"), parts=[share])
        for share, limit in screens(query, profile, recipe.values() if isinstance(recipe, dict) else [recipe])
    ]
    if isinstance(recipe, dict):
        if not recipe:
            raise question.undefined()
        question.parts, question.groups = list(recipe.values()), list(recipe)
    else:
        question.parts, question.family = [recipe], family(query, recipe)
    if query.kind == "ladder":
        question.board = board_id(
            query.arguments["board"], query.arguments["metric"], question.traits.direction
        )
    check_options(query.kind, question.parts)


def prepare(questions: Sequence[Question], state: State, scanner: Scanner) -> None:
    """Build the recipes, and refuse those that the study's mechanism cannot check."""
    rule = scanner.rule
    build_recipes(questions, state, scanner)
    for question in questions:
        try:
            rule.refuse(question)
        except QueryError as error:
            raise QueryError(question.refusal(error)) from None


def measures_of(questions: Sequence[Question]) -> dict[Measure, None]:
    return {measure: None for each in ahead_of(questions) for part in each.parts for measure in part.measures}


class Answers:
    """Turns a batch's results into answers. They must come in order, since a leaderboard depends on it."""

    def __init__(self, past: Past) -> None:
        self._past, self._bests = past, dict[str, float | None]()

    def of(self, question: Question, results: Sequence[Result]) -> Answer:
        if question.groups is None:
            return self._part(question, question.parts[0], results[0])
        parts = list(map(self._part, repeat(question), question.parts, results))
        # Groups nearly always share these, so each is worked out once.
        alike = {(each.span, each.outer, id(each.link)): each for each in question.parts}.values()
        span = min(each.range[0] for each in alike), max(each.range[1] for each in alike)
        ends = min(each.bounds[0] for each in alike), max(each.bounds[1] for each in alike)
        verdict, decided = min({part.verdict for part in parts}, key=WORST_FIRST.index), None
        if question.traits.kind == "gate":
            decided = gate_decision(part.decision for part in parts)
        groups = dict(zip(map(group_named, question.groups), parts, strict=True))
        spent = sum(part.spent for part in parts)
        answer = Answer(question.query.label, None, *ends, verdict, span, decided, None, groups, None, spent)
        answer.kind, answer.limit, answer.direction = question.traits
        answer.withheld = any(part.withheld for part in parts)
        return answer

    def _part(self, question: Question, statistic: Statistic, result: Result) -> Answer:
        value, low, high, verdict, guess, spent, remark, _, is_moved, left_out = result
        traits, decided = question.traits, None
        note = joined(statistic.note, statistic.if_moved) if is_moved else statistic.note
        if verdict == "confirmed" and traits.kind not in DECISIONS and statistic.options is DEFAULT:
            # Nearly every answer of a large batch.
            span = statistic.span if statistic.link is None else statistic.range
            answer = Answer(question.query.label, value, low, high, verdict, span, None, note, None, guess)
            answer.kind, answer.limit, answer.direction = traits
            return answer
        if verdict == "too_small":
            note, remark = left_out or remark or "the holdout has no such rows", None
        elif verdict == "void":
            remark = remark or "the holdout lacks rows that were expected, or a class"
        elif statistic.guess_note:
            said = statistic.guess_note + " on the analyst's own rows" * (verdict != "confirmed")
            note = joined(said, note)
        if question.board:
            own = value if verdict == "corrected" and not left_out else math.nan
            value, decided, on_rank = self._rank(question, own)
            note, guess = joined(left_out, on_rank, note, _on_direction(question.query)), None
        elif traits.has_limit:
            decided = "undecided" if verdict == "too_small" else decision(traits, low, high, bool(left_out))
            if verdict != "too_small":
                note = joined(_on_decision(traits, decision(traits, low, high), low, high), left_out, note)
            remark = remark if decided == "undecided" and not left_out else None
        if (margin := statistic.options.margin) and max(high - value, value - low) > margin * (1 + 1e-9):
            remark = joined(remark, "the holdout is too unlike the guess for the margin to be kept")
        shown, note = None if value != value else value, joined(note, remark) if remark else note
        label, span = question.query.label, statistic.range
        answer = Answer(label, shown, low, high, verdict, span, decided, note, None, guess, spent)
        answer.kind, answer.limit, answer.direction = traits
        answer.withheld = bool(left_out)
        return answer

    def _rank(self, question: Question, value: float) -> tuple[float, Decision, str | None]:
        """Blum and Hardt's leaderboard repeats the best so far, unless the submission clearly beats it."""
        board = str(question.board)
        best = self._bests[board] if board in self._bests else self._past.best(board)
        if math.isnan(value) and best is None:
            return value, "not_improved", None
        if best is None or (value > best if question.traits.direction == "higher" else value < best):
            self._bests[board] = value
            return value, "improved", None
        return best, "not_improved", "the value is the best so far, not this submission's"


def _on_direction(ladder: Spec) -> str | None:
    is_known = "better" in ladder.arguments or metrics()[ladder.arguments["metric"].kind].better
    return None if is_known else "higher is taken as better: for a cost, give better='lower'"


def _on_decision(traits: Traits, decided: str | None, low: float, high: float) -> str | None:
    if traits.limit is not None:
        return f"must be at {'least' if traits.direction == 'higher' else 'most'} {traits.limit:.12g}"
    if decided != "undecided" and min(abs(low), abs(high)) < 1e-6 * (high - low) < math.inf:
        return "the interval ends next to zero, which it leaves out"
    word = "better" if traits.direction else "higher"
    return f"cannot tell which is {word}: the interval holds zero" if decided == "undecided" else None
