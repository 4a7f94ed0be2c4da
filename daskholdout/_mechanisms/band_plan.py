"""One batch under the lectures' rule: each measure is a check of its own, decided one after another."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from daskholdout._core import formulas
from daskholdout._core.accountant import Accountant
from daskholdout._core.bands import Band, Outcome
from daskholdout._core.scale import Range, U
from daskholdout._core.sums import Sums
from daskholdout._mechanisms.plans import Allowance, BandCheck, Past, Question, Result, Results, digest
from daskholdout._mechanisms.statistics import Statistic, Tree, linked
from daskholdout._query.expr import Expr, as_node
from daskholdout._query.measures import Mean, Measure, Ranking
from daskholdout._query.query import DEFAULT
from daskholdout._query.verdicts import Verdict
from daskholdout.errors import BatchStopped, QueryError

WORST_FIRST: tuple[Verdict, ...] = ("void", "corrected", "confirmed", "final", "too_small")
_VOID_IF_MOVED = "the holdout has too few such rows, or too many beyond the range: set cap= or range="


class Guesser(Protocol):
    source: str

    def floor(self, measure: Measure) -> int:
        """The number of holdout units that the measure's slice all but surely has."""

    def tolerance(self) -> int: ...

    def guessed(self, measure: Measure) -> Sums: ...

    def learn(self, measure: Measure, outcome: Outcome) -> str | None:
        """Take in a correction. Returns what the ledger must keep, if anything."""

    def halt(self, checks: int) -> BatchStopped | None:
        """The error that stops the study after this many checks, if the mechanism has such a limit."""

    def interval(self, outcome: Outcome) -> tuple[float, float]: ...


def plainly(question: Question) -> None:
    """Put a question in the form that suits this rule.

    It cannot use a low variance, but does give a small mean a narrow interval. It makes no screens, and has
    no way to cover rows of a kind that only the holdout has.
    """

    def rewritten(tree: Tree) -> Tree:
        if isinstance(tree, Ranking) and tree.weighing:
            raise QueryError("An AUC with weights or units needs the default mechanism. Use that, or a loss.")
        if isinstance(tree, Mean) and tree.difference_of and tree.range.low < 0 < tree.range.high:
            # The mean amount by which the first side exceeds the second, minus that by which it falls short.
            value, (low, high) = Expr(tree.value), tree.range
            over = tree._replace(value=as_node(value.clip(0.0)), range=Range(0.0, high), difference_of=None)
            under = over._replace(value=as_node((-value).clip(0.0)), range=Range(0.0, -low))
            return "add", over, ("neg", under)
        if type(tree) is not tuple:
            return tree
        if tree[0] in ("either", "unseen"):
            return rewritten(tree[2]) if tree[0] == "either" else 0.0
        return tree[0], *map(rewritten, tree[1:])

    question.parts = [replace(part, tree=rewritten(part.tree)) for part in question.parts]
    question.screens = ()


class BandPlan:
    stop: BatchStopped | None = None

    def __init__(self, questions: Sequence[Question], guesser: Guesser, past: Past) -> None:
        self._questions, self._guesser, self._checks = questions, guesser, past.last_check()
        self._made: dict[bytes, BandCheck] = {}
        self._outcomes: dict[bytes, Outcome] = {}
        self._wanted: dict[bytes, tuple[Measure, float | None]] = {}
        for question in questions:
            for part in question.parts:
                if not (keys := self._keys(part)) and question.groups is None and not part.is_zero:
                    raise question.undefined()
                for measure, key in keys.items():
                    if outcome := past.band_outcome(key):
                        self._outcomes[key] = outcome
                    else:
                        self._wanted[key] = measure, part.options.guess

    def _keys(self, part: Statistic) -> dict[Measure, bytes]:
        """The keys of those of the statistic's measures that are large enough to check.

        There are none if the statistic cannot do without one that is too small.
        """
        if part.is_zero:
            return {}
        suffix = "" if part.options == DEFAULT else f" {tuple(part.options)}"
        keys = {each: digest(each.text + suffix) for each in part.measures if self._guesser.floor(each) >= 1}
        needed = zip(part.measures, part.compiled.is_needed, strict=True)
        return keys if all(each in keys for each, is_needed in needed if is_needed) else {}

    def most_spent(self) -> int:
        return len(self._wanted)

    def reads_holdout(self, allowance: Allowance) -> bool:
        return bool(self._wanted) and allowance.spend > 0 and not self._guesser.halt(self._checks)

    def run(self, accountant: Accountant, allowance: Allowance) -> None:
        guesser, account = self._guesser, accountant.band_account
        most = account.spent + allowance.spend
        for key, (measure, own_guess) in self._wanted.items():
            self.stop = guesser.halt(account.checks) or (allowance.error if account.spent >= most else None)
            if self.stop:
                return
            size, total, *_ = guesser.guessed(measure)
            guess = (2 * total + size) // (2 * size) if own_guess is None else measure.range.point(own_guess)
            outcome = accountant.check_band(
                measure, Band.around(guesser.floor(measure), guess, guesser.tolerance())
            )
            lesson = guesser.learn(measure, outcome) if outcome.verdict == "corrected" else None
            cause = guesser.source if own_guess is None else "analyst"
            self._outcomes[key], self._made[key] = outcome, BandCheck(key, outcome, cause, measure, lesson)

    def made(self, accountant: Accountant) -> list[BandCheck]:
        return list(self._made.values())

    def results(self) -> Results:
        unpaid = {key for key, check in self._made.items() if check.outcome.verdict != "confirmed"}
        rows, checks = list[Result](), dict[int, Any]()
        for reached, question in enumerate(self._questions):
            for part in question.parts:
                keys = self._keys(part)
                if not all(key in self._outcomes for key in keys.values()):
                    return Results.of_rows(rows, self._questions[:reached], checks)
                spent, unpaid = len(unpaid.intersection(keys.values())), unpaid.difference(keys.values())
                result, checks[len(rows)] = (
                    self._result(part, keys) if keys else (Result.unchecked(part), None)
                )
                rows.append(result._replace(spent=spent))
        return Results.of_rows(rows, self._questions, checks)

    def _result(self, part: Statistic, keys: dict[Measure, bytes]) -> tuple[Result, dict[str, Any]]:
        """The result, and what it rests on."""
        outcomes = [self._outcomes[keys[each]] if each in keys else None for each in part.measures]
        values, guesses = [], []
        for measure, outcome in zip(part.measures, outcomes, strict=True):
            share = outcome.band.guess / U if outcome else self._guesser.guessed(measure).mean
            guess = measure.range.at(share)
            guesses.append(guess if part.options.guess is None else part.options.guess)
            if outcome and outcome.verdict != "confirmed":
                values.append(math.nan if outcome.estimate is None else measure.range.at(outcome.estimate))
            else:
                values.append(guesses[-1])
        formula, ranges = part.compiled.formula, [each.range for each in part.measures]
        with np.errstate(all="ignore"):
            value, guess = (formulas.value(formula, np.array(each)).item() for each in (values, guesses))  # type: ignore[arg-type]
        shares = [outcome and self._guesser.interval(outcome) for outcome in outcomes]
        verdict = min((each.verdict for each in outcomes if each), key=WORST_FIRST.index)
        low, high = combined(formula, part.span, ranges, shares, part.outer, verdict)
        numbers = [outcome and outcome.number for outcome in outcomes]
        source = {
            "formula": formula,
            "span": part.span,
            "outer": part.outer,
            "link": part.link,
            "ranges": ranges,
            "checks": numbers,
        }
        value = min(max(value, low), high) if math.isfinite(value) and verdict != "void" else math.nan
        guess = linked(part.link, guess, low, high)[0]
        remark = _VOID_IF_MOVED if verdict == "void" and part.if_moved else None
        return Result(*linked(part.link, value, low, high), verdict, guess, remark=remark), source


@np.errstate(all="ignore")
def combined(
    formula: Any,
    span: Sequence[float],
    ranges: Sequence[Sequence[float]],
    shares: Sequence[Any],
    outer: Sequence[float] | None,
    verdict: Verdict,
) -> tuple[float, float]:
    """Join the intervals of a formula's means by interval arithmetic, which is valid as they hold at once.

    A mean that was not checked may be anywhere in its range.
    """
    ends: Any = np.array(
        [
            [Range(*each).at(end) for end in share or (0, 1)]
            for each, share in zip(ranges, shares, strict=True)
        ]
    )
    (low, high), (least, most) = formulas.bounds(formula, ends), outer or span
    if outer and verdict == "void":
        return least, most
    return low.item() if low > span[0] else least, high.item() if high < span[1] else most
