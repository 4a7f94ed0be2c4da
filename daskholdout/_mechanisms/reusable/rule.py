"""The default mechanism, as a study holds it."""

from collections.abc import Sequence

from daskholdout._mechanisms.plans import Past, Question
from daskholdout._mechanisms.reusable import anchors
from daskholdout._mechanisms.reusable.final import FinalPlan
from daskholdout._mechanisms.reusable.forecast import Guesses
from daskholdout._mechanisms.reusable.plan import ReusablePlan
from daskholdout._mechanisms.rules import GuessSums, OpenSplits, Planner
from daskholdout._mechanisms.settings import ReusableHoldout, Settings


class ReusableRule:
    def __init__(self, settings: Settings, splits: OpenSplits, past: Past) -> None:
        assert isinstance(settings.mechanism, ReusableHoldout)
        self._settings, self._splits, self._past = settings, splits, past
        self._source, self._noise = settings.guesses_from, settings.mechanism.guess_noise

    def refuse(self, question: Question) -> None:
        pass

    def _guesses(self, sums: GuessSums) -> Guesses:
        sizes, types = self._settings.sizes, None if self._settings.unit else self._splits.types
        return Guesses(sums, sizes[self._source], sizes["holdout"], types)

    def planner(self, questions: Sequence[Question], sums: GuessSums) -> Planner:
        guesses, past = self._guesses(sums), self._past
        chosen = anchors.choose(questions, sums, guesses.n_guess, past, self._splits.guess_sums)
        return lambda some, account: ReusablePlan(
            some, guesses, chosen, past, account, self._source, self._noise
        )

    def last_plan(self, questions: Sequence[Question], sums: GuessSums, is_retired: bool) -> FinalPlan:
        return FinalPlan(questions, self._guesses(sums), self._past, is_retired)
