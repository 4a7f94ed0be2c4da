"""The lectures' reusable holdout: guesses from train, one tolerance, and Theorem 4's bound."""

import math

from daskholdout._core.bands import Outcome
from daskholdout._core.scale import U
from daskholdout._core.sums import GroupSums, Sums
from daskholdout._mechanisms import bounds
from daskholdout._mechanisms.band_plan import BandPlan, plainly
from daskholdout._mechanisms.plans import GuessSums, Past, Planner, Question, refuse_options
from daskholdout._mechanisms.settings import LectureHoldout, Settings
from daskholdout._query.measures import Measure
from daskholdout.errors import BudgetExhausted


class LectureRule:
    groups_together = False

    def __init__(self, settings: Settings, past: Past) -> None:
        self._settings, self._past = settings, past

    def adapt(self, question: Question) -> None:
        plainly(question)
        refuse_options(question, self._settings.mechanism, takes_guess=True)

    def planner(self, sums: GuessSums) -> Planner:
        return lambda some, _: BandPlan(some, TrainGuesser(self._settings, sums), self._past)


class TrainGuesser:
    source = "train"

    def __init__(self, settings: Settings, sums: GuessSums) -> None:
        assert isinstance(settings.mechanism, LectureHoldout)
        self._settings, self._sums, self._queries = settings, sums, settings.mechanism.queries
        self._n = settings.sizes["holdout"]
        self._tolerance = bounds.lecture_tolerance(self._n, settings.budget)

    def floor(self, measure: Measure) -> int:
        if measure.covers_every_row:
            return self._n
        return bounds.slice_floor(self.guessed(measure).size, self._settings.sizes["train"], self._n)

    def tolerance(self) -> int:
        return math.floor(U * self._tolerance)

    def guessed(self, measure: Measure) -> Sums:
        sums = self._sums[measure]
        assert not isinstance(sums, GroupSums)
        return sums.pooled()

    def learn(self, measure: Measure, outcome: Outcome) -> None:
        pass

    def halt(self, checks: int) -> BudgetExhausted | None:
        if checks < self._queries:
            return None
        return BudgetExhausted(
            f"All {self._queries} checks that Theorem 4 was fixed for are made. Move to a fresh holdout."
        )

    def interval(self, outcome: Outcome) -> tuple[float, float]:
        if (share := outcome.estimate) is None:
            return 0.0, 1.0
        settings = self._settings
        reach = bounds.theorem4(
            outcome.band.floor, self._queries, settings.budget, settings.delta, self._tolerance
        )
        return max(0.0, share - reach), min(1.0, share + reach)
