"""Turns the engine's sums into checks, in order, and keeps the outcomes for the ledger.

The holdout's sums go nowhere but into `Account.decide`. `streaks` is a shortcut for `estimate`.
"""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace
from statistics import NormalDist

from daskholdout._engine.measures import Measure, Sums
from daskholdout._mechanisms.checks import Account, Check, Outcome, margin_check, nearest
from daskholdout._mechanisms.scale import U
from daskholdout._query.query import DEFAULT, Options
from daskholdout._study.evidence import Evidence
from daskholdout._study.records import Past, Record, digest
from daskholdout._study.settings import ReusableHoldout, Settings
from daskholdout._study.terms import Result, Single
from daskholdout.errors import BudgetExhausted

# A paid answer's cells are this many times finer than the default tolerance, which is five standard errors.
_PAID_FINENESS = 50
_LADDER_FINENESS = 5
_NOISE_REACH = 5  # standard deviations


class Checker:
    def __init__(self, settings: Settings, account: Account, past: Past, evidence: Evidence) -> None:
        self._settings, self.account, self._past, self._evidence = settings, account, past, evidence
        self._lecture_queries, self._source = settings.lecture_queries, settings.guesses_from
        self._noise = settings.mechanism.guess_noise if isinstance(settings.mechanism, ReusableHoldout) else 0
        self._stops: list[tuple[int, BudgetExhausted]] = []
        self.floor = evidence.floor
        self.made: dict[bytes, Record] = {}
        self.bests: dict[str, float] = {}
        self.verdicts: list[str] = []

    def stop_after(self, spend: int, error: BudgetExhausted) -> None:
        self._stops.append((self.account.spent + spend, error))

    def estimate(self, measure: Measure, options: Options) -> Result:
        key = digest(measure.text if options == DEFAULT else f"{measure.text} {tuple(options)}")
        outcome = self._earlier(key) or self._make(key, measure, *self._guess_check(key, measure, options))
        self.verdicts.append(outcome.verdict)
        share, at = outcome.estimate, measure.range.at
        guess = at(outcome.check.guess / U) if options.guess is None else options.guess
        if share is None:
            return Result(math.nan, *measure.range, guess=guess)
        if self._lecture_queries:
            reach = self._settings.lecture_bound(outcome.check.floor)
            low, high = max(0.0, share - reach), min(1.0, share + reach)
        else:
            low, high = outcome.interval
        return Result(guess if outcome.cell is None else at(share), at(low), at(high), None, None, guess)

    def one_sided(
        self,
        metric: Single,
        rule: str,
        expected: float,
        upward: bool,
        decides: Callable[[float, float], bool],
    ) -> tuple[float, float]:
        """AboveThreshold, at the nearest threshold that would decide, pointed so that `expected` is free."""
        measure, floor, charge = metric.measure, self.floor(metric.measure), self.account.next_charge

        def would_decide(threshold: int) -> bool:
            outcome = Outcome(Check.beyond(floor, threshold, upward), 0, charge, "confirmed")
            return decides(*_in_units(metric, outcome.interval))

        key = digest(f"{measure.text} {rule}")
        if not (outcome := self._earlier(key)):
            thresholds = range(U + 1) if upward else range(U, -1, -1)
            if not self._settings.is_default or not would_decide(thresholds[-1]):
                return metric.range
            threshold = thresholds[bisect_left(thresholds, True, key=would_decide)]
            check = Check.beyond(floor, threshold, _point(metric, expected) >= threshold)
            outcome = self._make(key, measure, check, "gate")
        self.verdicts.append(outcome.verdict)
        return _in_units(metric, outcome.interval)

    def climb(self, metric: Single, board: str, best: float | None, upward: bool) -> Result:
        """Free unless the metric passes `best` by a step. The value is NaN unless it does."""
        measure, floor = metric.measure, self.floor(metric.measure)
        key = digest(f"{measure.text} ladder {board}")
        if not (outcome := self._earlier(key)):
            own = metric.options.tolerance
            step = (
                measure.range.length(own)
                if own
                else max(1, self._evidence.tolerance(measure) // _LADDER_FINENESS)
            )
            check = Check.paid(floor, 0, step)
            if best is not None:
                threshold = _point(metric, best) + (step if upward else -step)
                check = Check.beyond(floor, threshold, not upward)._replace(cells=check.cells)
            outcome = self._make(key, measure, check, "ladder")
        self.verdicts.append(outcome.verdict)
        share = outcome.estimate if outcome.verdict == "corrected" else None
        value = math.nan if share is None else metric.through(measure.range.at(share))
        return Result(value, *_in_units(metric, outcome.interval))

    def best(self, board: str) -> float | None:
        return self.bests[board] if board in self.bests else self._past.best(board)

    def rehearsal(self) -> "Checker":
        """A checker without limits, for which the holdout agrees exactly with the guessing split."""
        return _Rehearsal(self._settings, replace(self.account, budget=2**63), self._past, self._evidence)

    def unchecked(self) -> "Checker":
        """A checker that makes no checks and answers with the guess alone."""
        return _Guesses(self._settings, self.account, self._past, self._evidence)

    def _earlier(self, key: bytes) -> Outcome | None:
        return self.made[key].outcome if key in self.made else self._past.outcome(key)

    def _make(self, key: bytes, measure: Measure, check: Check, cause: str) -> Outcome:
        self.require_room()
        size, total, _ = self._held(measure)
        outcome = self.account.decide(check, total, size)
        lesson = self._evidence.learn(measure, outcome) if outcome.verdict == "corrected" else None
        self.made[key] = Record.of(key, outcome, cause, lesson)
        return outcome

    def _held(self, measure: Measure) -> Sums:
        return self._evidence.held(measure)

    def require_room(self) -> None:
        """Raise unless another check may be made."""
        if self._lecture_queries and self.account.checks >= self._lecture_queries:
            raise BudgetExhausted(
                f"All {self._lecture_queries} checks that Theorem 4 was fixed for are made. "
                "Move to a fresh holdout."
            )
        for spent, error in self._stops:
            if self.account.spent >= spent and not self.account.halted:
                raise error
        self.account.require_room()

    def _guess_check(self, key: bytes, measure: Measure, options: Options) -> tuple[Check, str]:
        size, total, _ = self._evidence.guessed(measure)
        floor, span, guess, slack = self.floor(measure), measure.range, nearest(total, size), 0
        if options.precise:
            own = options.tolerance and span.length(options.tolerance)
            fineness = int(own or max(1, self._evidence.tolerance(measure) // _PAID_FINENESS))
            return Check.paid(floor, guess, fineness), "precise"
        if options.guess is not None:
            guess = span.point(options.guess)
        elif self._noise:
            guess = min(U, max(0, guess + round(U * self._noise * _standard_normal(key))))
            slack = math.ceil(U * self._noise * _NOISE_REACH)
        if options.margin:
            return margin_check(floor, guess, options.margin, span, self.account.next_charge), "analyst"
        if options.tolerance:
            tolerance = span.length(options.tolerance)
        else:
            tolerance = min(U, math.ceil(math.hypot(self._evidence.tolerance(measure), slack)))
        return Check.around(floor, guess, tolerance), self._source if options == DEFAULT else "analyst"


class _Rehearsal(Checker):
    def _held(self, measure: Measure) -> Sums:
        size, total, _ = self._evidence.guessed(measure)
        n = self._settings.sizes["holdout"]
        return Sums(size * n, total * n, 0)

    def require_room(self) -> None:
        pass


class _Guesses(Checker):
    def estimate(self, measure: Measure, options: Options) -> Result:
        size, total, _ = self._evidence.guessed(measure)
        return Result(measure.range.at(total / (size * U)) if size else math.nan, *measure.range)


def _standard_normal(key: bytes) -> float:
    """Drawn from the check's own hash, so that a replay finds the same guess."""
    return NormalDist().inv_cdf((int.from_bytes(key[:6]) + 0.5) / 2**48)


def _in_units(metric: Single, shares: tuple[float, float]) -> tuple[float, float]:
    low, high = (metric.through(metric.measure.range.at(share)) for share in shares)
    return low, high


def _point(metric: Single, value: float) -> int:
    """The least point of the scale at which the metric reaches `value`."""
    return bisect_left(range(U), value, key=lambda point: metric.through(metric.measure.range.at(point / U)))
