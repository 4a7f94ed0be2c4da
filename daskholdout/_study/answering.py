"""From queries to questions, and from their results to answers. The holdout plays no part in either."""

import math
from array import array
from collections.abc import Sequence
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from daskholdout import _interruption
from daskholdout._answers.columns import Columns
from daskholdout._answers.groups import NUMBERS, Groups
from daskholdout._answers.types import Answer
from daskholdout._answers.wire import group_named
from daskholdout._ledger.revisions import in_key
from daskholdout._ledger.store import Ledger
from daskholdout._mechanisms.band_plan import WORST_FIRST
from daskholdout._mechanisms.plans import (
    SCREEN,
    Question,
    Result,
    Results,
    decision,
    gate_decision,
    with_screens,
)
from daskholdout._mechanisms.statistics import Statistic, joined
from daskholdout._metrics import any_slice
from daskholdout._metrics.build import check_options, family, screened
from daskholdout._metrics.profile import Pending, Profile
from daskholdout._query.decisions import DECISIONS, Traits, of_metric
from daskholdout._query.identity import board_of
from daskholdout._query.measures import Measure
from daskholdout._query.nodes import deriving
from daskholdout._query.query import DEFAULT, Spec
from daskholdout._query.registry import metrics
from daskholdout._query.verdicts import Decision
from daskholdout._study import drift
from daskholdout._study.batch import Batch
from daskholdout._study.scanner import Scanner
from daskholdout._study.state import State
from daskholdout.errors import QueryError

MAX_PARTS = 100_000  # of a batch's answers together
_WORDED = "value", "decision", "note", "guess", "withheld"
_Worded = tuple[float | None, Decision | None, str | None, float | None, bool]


def questions_of(batch: Batch) -> list[Question]:
    """Errors call a question by its name, or else "2 of 5" in a batch of five."""
    of_all = f" of {len(batch.queries)}" * (len(batch.queries) > 1)
    return [
        Question(
            query,
            Traits.of(query.kind, query.arguments) if query.kind in DECISIONS else of_metric(query.kind),
            repr(name) if name else f"{number}{of_all}" if of_all else None,
            name,
        )
        for number, (query, name) in enumerate(zip(batch.queries, batch.names, strict=True), 1)
    ]


@deriving()
def build_recipes(
    questions: Sequence[Question], state: State, scanner: Scanner, groups_together: bool = False
) -> None:
    """Give each question its statistics, or refuse them all."""
    profile = Profile(
        scanner.types, state.settings, state.sizes, state.unit, state.float32_columns, scanner.recall
    )
    waiting, parts = questions, 0
    while waiting:
        for question in waiting:
            _interruption.check()
            try:
                _build(question, profile, groups_together)
            except Pending:
                continue
            except QueryError as error:
                raise QueryError(question.refusal(error)) from None
            if (parts := parts + question.count) > MAX_PARTS:
                raise QueryError(
                    f"The batch's answers would have more than {MAX_PARTS:,} parts in all. "
                    "Send fewer queries at a time, or use fewer groups."
                )
            if question.query.kind == "ladder":
                edition = state.editions.of(question.query.text) + in_key(state.revision.ends)
                question.board = board_of(question.query.text, edition)
            if question.query.models:
                question.has_seen_guessing_split = any(map(state.has_seen_validation, question.query.models))
        waiting = [question for question in waiting if not question.parts]
        try:
            profile.fetch(scanner.profile)
        except QueryError as error:
            raise QueryError(waiting[0].refusal(error) if len(waiting) == 1 else error) from None


def _build(question: Question, profile: Profile, groups_together: bool) -> None:
    query = question.query
    parts = (groups_together and any_slice.build(query, profile)) or screened(query, profile, groups_together)
    if not (statistics := parts.statistics):
        raise question.undefined()
    check_options(query.kind, statistics)
    if parts.screens and not all(part.left_out or part.is_zero for part in statistics):
        question.screens = [
            Question(query, Traits(SCREEN, limit, "lower"), parts=[share]) for share, limit in parts.screens
        ]
    question.family = family(query)
    question.parts, question.groups = statistics, parts.names


@deriving()
def prepare(questions: Sequence[Question], state: State, scanner: Scanner) -> None:
    """Build the recipes, and let the study's mechanism adapt them or refuse them."""
    rule = scanner.rule
    build_recipes(questions, state, scanner, rule.groups_together)
    for question in questions:
        try:
            rule.adapt(question)
        except QueryError as error:
            raise QueryError(question.refusal(error)) from None
    # On train a fitted model scores better where it was fitted, so only validation can tell.
    if len(state.revision.window) > 1 and state.settings.guesses_from == "validation":
        drift.note(questions, state.revision.window, bool(state.unit), scanner.compute)


def measures_of(questions: Sequence[Question]) -> list[Measure]:
    parts = [part for asked in with_screens(questions) for part in asked.parts]
    return list(dict.fromkeys([measure for part in parts for measure in part.measures]))


class Answers:
    """Turns a batch's results into answers, in order, since a leaderboard depends on that."""

    def __init__(self, results: Results, past: Ledger) -> None:
        self._results, self._past, self._bests = results, past, dict[str, float | None]()
        self._named: tuple[object, list[Any]] = None, []
        self._numbers = {name: array("d", getattr(results, name).tobytes()) for name in NUMBERS}

    def made(self, time: str | None = None, who: str | None = None) -> tuple[Columns[Answer], list[Any]]:
        """The answers, and what each rests on."""
        results, asked = self._results, self._results.questions
        places = np.array(
            [at for at, question in enumerate(asked) if question.traits.kind != SCREEN], np.int64
        )
        ends = np.array([0, *[question.count for question in asked]]).cumsum()
        questions, starts, stops = [asked[at] for at in places.tolist()], ends[places], ends[1:][places]
        # Nearly all the results of a large batch need no words of their own, and are entered as they are.
        is_odd = (results.verdict != "confirmed") | results.is_moved | np.isnan(results.value + results.guess)
        odd_before = np.concatenate([[0], is_odd.cumsum()])
        parts = [question.parts[0] for question in questions]
        columns = {name: getattr(results, name)[starts].tolist() for name in NUMBERS}
        columns["query"] = [question.query.label for question in questions]
        columns["name"] = [question.name for question in questions]
        columns["range"], columns["note"] = [part.range for part in parts], [part.note for part in parts]
        traits = [question.traits for question in questions]
        columns |= {name: list(map(attrgetter(name), traits)) for name in Traits._fields}
        window = self._past.revision.ends
        answers: Columns[Answer] = Columns(
            Answer, len(places), columns, verdict="confirmed", time=time, who=who, window=window
        )
        are_usual = (odd_before[starts] == odd_before[stops]).tolist()
        for at, question in enumerate(questions):
            reason = self._withheld_by(question.screens, starts[at]) if question.screens else None
            is_usual = are_usual[at] and question.traits.kind not in DECISIONS and not reason
            is_usual = is_usual and parts[at].options is DEFAULT and len(question.parts) == 1
            if question.groups is not None:
                rows = slice(starts[at], stops[at])
                own = self._confirmed(question, rows) if is_usual else self._grouped(question, rows, reason)
                answers.put(at, {"value": None, "guess": None, "note": None, **own})
            elif not is_usual:
                answers.put(at, self._single(question, slice(starts[at], stops[at]), reason))
            if question.drift:
                answers.put(at, {"drifts": True, "note": joined(answers.columns["note"][at], question.drift)})
        return answers, results.sources.to_data(questions, starts, stops)

    def _withheld_by(self, screens: Sequence[Question], start: int) -> str | None:
        """The note of the last of these screens to find too many rows. Their results end at `start`."""
        reason = None
        for screen, share in zip(screens, self._numbers["value"][start - len(screens) : start], strict=True):
            reason = screen.parts[0].note if share > (screen.traits.limit or 0) else reason
        return reason

    def _single(self, question: Question, rows: slice, reason: str | None) -> dict[str, Any]:
        [part], [result] = question.parts, self._results.rows(rows)
        worded = zip(_WORDED, self._worded(question, part, result, reason), strict=True)
        return dict(
            worded, verdict=result.verdict, spent=result.spent, resolution=_resolution(question, result)
        )

    def _confirmed(self, question: Question, rows: slice) -> dict[str, Any]:
        """As `_grouped`, for one statistic whose groups were all confirmed and need no words."""
        [part], columns = question.parts, {name: column[rows] for name, column in self._numbers.items()}
        low, high = part.bounds
        shared = {"range": part.range, "note": part.note, "verdict": "confirmed", "spent": 0}
        return {"low": low, "high": high, "groups": self._groups(question, columns, **shared)}

    def _grouped(self, question: Question, rows: slice, reason: str | None) -> dict[str, Any]:
        parts, results = question.parts, self._results
        columns = {
            name: getattr(results, name)[rows].tolist() for name in ("low", "high", "verdict", "spent")
        }
        of_rows = [part for part in parts for _ in range(part.count)]
        listed = results.rows(rows)
        worded = map(partial(self._worded, question, reason=reason), of_rows, listed)
        columns |= zip(_WORDED, map(list, zip(*worded, strict=True)), strict=True)
        columns["range"] = [part.range for part in of_rows]
        if question.traits.has_limit:
            columns["resolution"] = [_resolution(question, result) for result in listed]
        return {
            "low": min(part.bounds[0] for part in parts),
            "high": max(part.bounds[1] for part in parts),
            "range": (min(part.range[0] for part in parts), max(part.range[1] for part in parts)),
            "verdict": min(set(columns["verdict"]), key=WORST_FIRST.index),
            "decision": gate_decision(columns["decision"]) if question.traits.kind == "gate" else None,
            "groups": self._groups(question, columns),
            "spent": sum(columns["spent"]),
            "withheld": any(columns["withheld"]),
        }

    def _groups(self, question: Question, columns: dict[str, Any], **shared: Any) -> Groups[Answer]:
        shared["query"], shared["window"] = question.query.label, self._past.revision.ends
        shared["kind"], shared["limit"], shared["direction"] = question.traits
        return Groups(self._names_of(question.groups or ()), columns, shared, Answer)

    def _names_of(self, groups: Sequence[tuple[Any, ...]]) -> list[Any]:
        """A batch's queries often have the same groups."""
        if groups is not self._named[0]:
            self._named = groups, list(map(group_named, groups))
        return self._named[1]

    def _worded(
        self, question: Question, statistic: Statistic, result: Result, reason: str | None
    ) -> _Worded:
        """`reason` is why a screen withholds the answer."""
        value, low, high, verdict, guess, _, is_moved, _, remark = result
        traits, decided, left_out = question.traits, None, statistic.left_out or reason
        note = joined(statistic.note, statistic.if_moved) if is_moved else statistic.note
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
            note, guess = joined(left_out, on_rank, note, _on_direction(question.query)), math.nan
        elif traits.has_limit:
            decided = "undecided" if verdict == "too_small" else decision(traits, low, high, bool(left_out))
            if verdict != "too_small":
                note = joined(_on_decision(traits, decision(traits, low, high), low, high), left_out, note)
            remark = (
                joined(remark, statistic.if_undecided) if decided == "undecided" and not left_out else None
            )
        elif left_out:
            value, note = math.nan if traits.kind not in DECISIONS else value, joined(left_out, note)
        if (margin := statistic.options.margin) and max(high - value, value - low) > margin * (1 + 1e-9):
            remark = joined(remark, "the holdout is too unlike the guess for the margin to be kept")
        note = joined(note, remark) if remark else note
        return _or_none(value), decided, note, _or_none(guess), bool(left_out)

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


def _or_none(number: float) -> float | None:
    return None if math.isnan(number) else number


def _resolution(question: Question, result: Result) -> float | None:
    return result.resolution if question.traits.has_limit and math.isfinite(result.resolution) else None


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
