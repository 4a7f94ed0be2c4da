"""What a checker works from: for each measure a guess, and the holdout's sums to check it against."""

import math
from collections.abc import Mapping
from typing import Protocol

from daskholdout._engine.measures import Measure, Sums
from daskholdout._mechanisms import bounds
from daskholdout._mechanisms.checks import Outcome
from daskholdout._mechanisms.scale import U
from daskholdout._study.records import Past
from daskholdout._study.settings import Settings


class Evidence(Protocol):
    def floor(self, measure: Measure) -> int:
        """The number of holdout units that the measure is sure enough to cover."""

    def tolerance(self, measure: Measure) -> int: ...

    def guessed(self, measure: Measure) -> Sums: ...

    def held(self, measure: Measure) -> Sums: ...

    def recall(self, past: Past) -> None:
        """Guess from now on as if just this past had happened."""

    def learn(self, measure: Measure, outcome: Outcome) -> str | None:
        """Take in a correction. Returns what the ledger must keep for `recall`."""


class SplitEvidence:
    def __init__(self, settings: Settings, sums: Mapping[Measure, tuple[Sums, ...]]) -> None:
        """`sums` holds each measure's sums on the guessing split, then on the holdout."""
        self._settings, self.sums = settings, sums
        self.n, self.n_guess = settings.sizes["holdout"], settings.sizes[settings.guesses_from]
        self._floors: dict[int, int] = {}

    def floor(self, measure: Measure) -> int:
        if measure.covers_every_row:
            return self.n
        size = self.sums[measure][0].size
        if size not in self._floors:
            self._floors[size] = bounds.slice_floor(size, self.n_guess, self.n)
        return self._floors[size]

    def tolerance(self, measure: Measure) -> int:
        if not self._settings.is_default:
            return math.floor(U * self._settings.lecture_tolerance)
        return bounds.slice_tolerance(*self.sums[measure][0], self.n_guess, self.n)

    def guessed(self, measure: Measure) -> Sums:
        return self.sums[measure][0]

    def held(self, measure: Measure) -> Sums:
        return self.sums[measure][1]

    def recall(self, past: Past) -> None:
        pass

    def learn(self, measure: Measure, outcome: Outcome) -> None:
        pass
