"""Evidence on a finite domain: a guesser that learns from corrections, and the holdout's histogram."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING

from daskholdout._arrays import Ints
from daskholdout._engine.measures import Mean, Measure, Sums
from daskholdout._mechanisms.checks import Outcome
from daskholdout._mechanisms.guessers import is_above
from daskholdout._mechanisms.median import VersionSpace
from daskholdout._mechanisms.scale import Range
from daskholdout._mechanisms.weights import Weights
from daskholdout._query.decoding import decode, parse_json
from daskholdout._study.records import Lesson, Past
from daskholdout._study.settings import MedianOracle, MultiplicativeWeights
from daskholdout.errors import QueryError

if TYPE_CHECKING:
    from daskholdout._engine.domains.points import Points


def new_guesser(
    mechanism: MedianOracle | MultiplicativeWeights, n: int, histogram: Callable[[str], Ints]
) -> VersionSpace | Weights:
    cells = mechanism.domain.size
    if isinstance(mechanism, MedianOracle):
        return VersionSpace(cells, n=n, queries=mechanism.queries, tolerance=mechanism.tolerance)
    start = histogram("train") if mechanism.start == "train" else None
    return Weights(cells, tolerance=mechanism.tolerance, start=start)


def as_mean(measure: Measure) -> Mean:
    if not isinstance(measure, Mean):
        raise QueryError("A domain answers means and shares, and AUC is neither. Use the default mechanism.")
    return measure


class Oracle:
    def __init__(
        self,
        mechanism: MedianOracle | MultiplicativeWeights,
        n: int,
        points: Points,
        histogram: Callable[[str], Ints],
    ) -> None:
        self._mechanism, self._n, self._histogram = mechanism, n, histogram
        self._values = lru_cache(maxsize=1)(lambda measure: next(points.values([as_mean(measure)])))
        self._forget()

    def _forget(self) -> None:
        self._guesser = new_guesser(self._mechanism, self._n, self._histogram)
        self._learnt: list[Lesson] = []

    def floor(self, measure: Measure) -> int:
        return self._n

    def tolerance(self, measure: Measure) -> int:
        return self._guesser.terms.tolerance

    def guessed(self, measure: Measure) -> Sums:
        return Sums(1, self._guesser.guess(self._values(measure)), 0)

    def held(self, measure: Measure) -> Sums:
        # In two halves, since past 2^33 rows the whole would overflow.
        counts, values = self._histogram("holdout"), self._values(measure)
        return Sums(self._n, (int(counts @ (values >> 15)) << 15) + int(counts @ (values & 0x7FFF)), 0)

    def recall(self, past: Past) -> None:
        lessons = past.lessons()
        # What was learnt in a batch that never committed must not shape later guesses.
        if self._learnt != lessons[: len(self._learnt)]:
            self._forget()
        for text, outcome in lessons[len(self._learnt) :]:
            value, low, high = parse_json(text)
            self.learn(Mean(decode(value, None), None, Range(low, high)), outcome)

    def learn(self, measure: Measure, outcome: Outcome) -> str:
        value, _, (low, high) = as_mean(measure)
        text = f"[{value.text},{low!r},{high!r}]"
        self._learnt.append(Lesson(text, outcome))
        self._guesser.correct(self._values(measure), outcome.check.guess, is_above(outcome))
        return text
