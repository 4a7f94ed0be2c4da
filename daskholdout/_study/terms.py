"""A metric as arithmetic on checks. All intervals hold at once, so they combine by interval arithmetic."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from daskholdout._engine.measures import Measure
from daskholdout._query.query import Options

if TYPE_CHECKING:
    from daskholdout._study.checker import Checker


class Result(NamedTuple):
    value: float  # NaN if there is none
    low: float
    high: float
    decision: str | None = None
    note: str | None = None
    guess: float | None = None  # of a single check


class Term:
    """What an answer is computed from."""

    range: tuple[float, float]
    parts: Sequence[Term] = ()
    note: str | None = None
    decides = False

    def checks(self) -> Iterator[tuple[Measure, object]]:
        """Every check that `evaluate` might make: its measure, and how it would be checked."""
        for part in self.parts:
            yield from part.checks()

    def answerable(self, checker: Checker) -> bool:
        """Whether the guessing split has enough rows. This never depends on the holdout."""
        return all(part.answerable(checker) for part in self.parts)

    def evaluate(self, checker: Checker) -> Result:
        raise NotImplementedError


Grouped = dict[tuple[Any, ...], Term]  # a term for each group, under the parts of its name


def joined(*notes: str | None) -> str | None:
    """One note, in which nothing is said twice."""
    return "; ".join(dict.fromkeys(part for note in notes if note for part in note.split("; "))) or None


def _unchanged(value: float) -> float:
    return value


class Single(Term):
    """One check, through a rising function."""

    def __init__(
        self, measure: Measure, options: Options, through: Callable[[float], float] = _unchanged
    ) -> None:
        self.measure, self.options, self.through = measure, options, through
        low, high = measure.range
        self.range = through(low), through(high)

    @property
    def is_plain(self) -> bool:
        return self.through is _unchanged

    def checks(self) -> Iterator[tuple[Measure, object]]:
        yield self.measure, self.options

    def answerable(self, checker: Checker) -> bool:
        return checker.floor(self.measure) >= 1

    def evaluate(self, checker: Checker) -> Result:
        result = checker.estimate(self.measure, self.options)
        if self.is_plain:
            return result
        value, low, high, guess = map(self.through, (*result[:3], result.guess or 0.0))
        return Result(value, low, high, guess=guess)


class Formula(Term):
    """A function that rises with each of its parts, except those listed as `falling`."""

    def __init__(
        self,
        function: Callable[..., float],
        parts: Sequence[Term],
        range: tuple[float, float],
        falling: Sequence[int] = (),
    ) -> None:
        self._function, self.parts, self.range, self._falling = function, parts, range, falling
        self.note = joined(*(part.note for part in parts))

    def evaluate(self, checker: Checker) -> Result:
        results = [part.evaluate(checker) for part in self.parts]
        ends = [(r.high, r.low) if at in self._falling else (r.low, r.high) for at, r in enumerate(results)]
        low, high = (self._function(*side) for side in zip(*ends, strict=True))
        value = self._function(*[result.value for result in results])
        # An end that cannot be computed, as in 0 / 0, is no bound at all.
        low, high = self.range[0] if math.isnan(low) else low, self.range[1] if math.isnan(high) else high
        return Result(value, low, high, note=joined(*(result.note for result in results)))


def ratio(numerator: float, denominator: float) -> float:
    return numerator / denominator if denominator > 0 else math.nan


def difference(a: Term, b: Term) -> Term:
    return Formula(
        lambda x, y: x - y, [a, b], (a.range[0] - b.range[1], a.range[1] - b.range[0]), falling=[1]
    )


class Quotient(Term):
    """Of a numerator of either sign and a denominator that is never negative."""

    def __init__(self, numerator: Term, denominator: Term, range: tuple[float, float]) -> None:
        self.parts, self.range = [numerator, denominator], range

    def evaluate(self, checker: Checker) -> Result:
        top, bottom = (part.evaluate(checker) for part in self.parts)
        low = ratio(top.low, bottom.low if top.low < 0 else bottom.high)
        high = ratio(top.high, bottom.low if top.high > 0 else bottom.high)
        return Result(
            ratio(top.value, bottom.value) if top.value else 0.0,
            self.range[0] if math.isnan(low) else low,
            self.range[1] if math.isnan(high) else high,
        )


def through(term: Term, function: Callable[[float], float]) -> Term:
    if isinstance(term, Single):
        single = Single(term.measure, term.options, function)
        single.note = term.note
        return single
    return Formula(function, [term], (function(term.range[0]), function(term.range[1])))


class Average(Term):
    """The mean over classes. One with too few rows may take any value in its range.

    In the estimate, a class with no rows at all counts as `absent`.
    """

    def __init__(self, parts: Sequence[Term], absent: float = 0.0) -> None:
        self.parts, self.range, self._absent = parts, parts[0].range if parts else (0.0, 1.0), absent
        self.note = joined(*(part.note for part in parts))

    def answerable(self, checker: Checker) -> bool:
        return any(part.answerable(checker) for part in self.parts)

    def evaluate(self, checker: Checker) -> Result:
        results, unchecked = [], 0
        for part in self.parts:
            if part.answerable(checker):
                results.append(part.evaluate(checker)[:3])
            else:
                guess = part.evaluate(checker.unchecked()).value
                results.append((self._absent if math.isnan(guess) else guess, *part.range))
                unchecked += 1
        value, low, high = (math.fsum(side) / len(results) for side in zip(*results, strict=True))
        note = f"{unchecked} of {len(results)} classes have too few rows to check, which widens the interval"
        return Result(value, low, high, note=note if unchecked else None)


class Variance(Term):
    """From the mean square of the distance to a fixed centre, and the mean itself."""

    def __init__(self, mean_square: Term, mean: Term, centre: float) -> None:
        self.parts, self.range, self._centre = [mean_square, mean], mean_square.range, centre

    def evaluate(self, checker: Checker) -> Result:
        square, mean = (part.evaluate(checker) for part in self.parts)
        below, above = mean.low - self._centre, mean.high - self._centre
        nearest, farthest = max(0.0, below, -above), max(above, -below)
        value = square.value - (mean.value - self._centre) ** 2
        return Result(value, max(0.0, square.low - farthest**2), square.high - nearest**2)


class Quantile(Term):
    """Checks the distribution function at points ever farther from the guess, until each side is bounded."""

    range = (-math.inf, math.inf)

    def __init__(
        self,
        level: float,
        guess: float,
        under: Sequence[tuple[float, Term]],
        up_to: Sequence[tuple[float, Term]],
    ) -> None:
        self._level, self._guess, self._under, self._up_to = level, guess, under, up_to
        self.parts = [share for _, share in (*under, *up_to)]

    def evaluate(self, checker: Checker) -> Result:
        low, high = self.range
        for point, share_under in self._under:
            share = share_under.evaluate(checker)
            if math.isnan(share.value):
                return Result(math.nan, low, high)
            if share.high < self._level:
                low = point
                break
            if share.low >= self._level:
                high = point
        for point, share_up_to in self._up_to if high == math.inf else ():
            share = share_up_to.evaluate(checker)
            if share.low >= self._level:
                high = point
                break
            if share.high < self._level:
                low = point
        return Result(min(max(self._guess, low), high), low, high)
