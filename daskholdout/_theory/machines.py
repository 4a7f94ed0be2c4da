"""The lectures' machines, for numbers that the caller computes on the holdout."""

import itertools
from dataclasses import dataclass
from math import ceil, sqrt

from daskholdout import _arguments as arguments
from daskholdout._core.bands import Band, BandAccount, Outcome, Verdict, cell_of
from daskholdout._core.scale import ROUNDING, UNIT, Range, U
from daskholdout._mechanisms import bounds
from daskholdout._mechanisms.refusals import budget_spent, out_of_reach
from daskholdout.errors import BudgetExhausted, UsageError

_JUMPS = 12


class AboveThreshold:
    """Says for free that each value is below the threshold, and halts at the first that is not.

    Examples:
        >>> machine = dh.theory.AboveThreshold(0.9)
        >>> machine.check(0.85), machine.check(0.91), machine.halted
        (False, True, True)
    """

    def __init__(self, threshold: float) -> None:
        self.threshold = arguments.finite("threshold", threshold)
        self.halted = False

    def check(self, value: float) -> bool:
        """Return True, and halt, if `value` is at or above the threshold."""
        if self.halted:
            raise BudgetExhausted("AboveThreshold has halted. Start a new one.")
        self.halted = arguments.finite("value", value) >= self.threshold
        return self.halted


def truncate(value: float, tolerance: float) -> float:
    """The centre of the cell that holds `value`, when [0, 1] is cut into cells no wider than `tolerance`.

    Examples:
        >>> dh.theory.truncate(0.62, 0.25)
        0.625
    """
    cells = Band.around(1, 0, UNIT.length(arguments.positive("tolerance", tolerance))).cells
    return (cell_of(UNIT.point(_within("value", value, UNIT, "Rescale it.")), 1, cells) + 0.5) / cells


@dataclass(frozen=True)
class Estimate:
    """A machine's answer: the guess or its correction, and an interval around that.

    Examples:
        >>> estimate = dh.theory.OneWrongGuess(n=10_000).check(0.51, guess=0.5, tolerance=0.02)
        >>> estimate.value, round(estimate.low, 2), round(estimate.high, 2)
        (0.5, 0.46, 0.54)
    """

    verdict: Verdict
    value: float
    low: float
    high: float


class GuessAndCheck:
    """Confirms guesses for free, corrects wrong ones, and halts after `budget` corrections.

    With probability 1 - `delta`, every interval it ever gives holds its number's expectation.

    Examples:
        >>> machine = dh.theory.GuessAndCheck(10, n=100_000)
        >>> [machine.check(value, guess=0.91, tolerance=0.005).verdict for value in (0.912, 0.85)]
        ['confirmed', 'corrected']
        >>> machine.checks, machine.spent, machine.halted
        (2, 1, False)
    """

    def __init__(self, budget: int, *, n: int, delta: float = 0.05) -> None:
        self._n = arguments.whole("n", n)
        self._budget = arguments.whole("budget", budget)
        self._account = BandAccount(arguments.probability("delta", delta))

    @property
    def checks(self) -> int:
        """How many guesses have been checked."""
        return self._account.checks

    @property
    def spent(self) -> int:
        """How many of them were wrong."""
        return self._account.spent

    @property
    def halted(self) -> bool:
        """Whether the budget is spent."""
        return self._account.spent >= self._budget

    def check(
        self,
        value: float,
        *,
        guess: float,
        tolerance: float | None = None,
        margin: float | None = None,
        sensitivity: float | None = None,
        range: tuple[float, float] = (0.0, 1.0),
    ) -> Estimate:
        """Check `guess` against `value`, a mean of n independent numbers within `range`.

        Give either `tolerance`, how far off a guess may be, or `margin`, how far the interval may reach.
        For any other statistic give its `sensitivity`: the most that replacing one unit can move it.
        """
        scale = Range(*arguments.span("range", range))
        point = scale.point(_within("guess", guess, scale))
        share = (_within("value", value, scale) - scale.low) / (scale.high - scale.low)
        if (tolerance is None) == (margin is None):
            raise UsageError("Give either tolerance or margin. A margin chooses the tolerance itself.")
        reach = None if sensitivity is None else self._reach(sensitivity, scale)
        if margin is None:
            check = Band.around(self._n, point, scale.length(arguments.positive("tolerance", tolerance)))
        else:
            check = self._margin_check(point, arguments.positive("margin", margin), scale, reach)
        if self.halted:
            raise budget_spent(self._budget)
        # As a total over n units, a count is the very integer that a study would have summed.
        outcome = self._account.decide(check, min(round(share * U * self._n), U * self._n), self._n)
        if reach is None:
            low, high = outcome.interval
        else:
            least, most = outcome.revealed
            low, high = max(0.0, least - reach), min(1.0, most + reach)
        assert outcome.estimate is not None
        answer = float(guess) if outcome.verdict == "confirmed" else scale.at(outcome.estimate)
        return Estimate(outcome.verdict, answer, scale.at(low), scale.at(high))

    def _reach(self, sensitivity: float, scale: Range) -> float:
        """How far the next interval reaches beyond what its verdict reveals, as a share of the range."""
        share = arguments.positive("sensitivity", sensitivity) / (scale.high - scale.low)
        return bounds.mcdiarmid(share, self._n, self._account.next_charge) + ROUNDING

    def _margin_check(self, guess: int, margin: float, scale: Range, reach: float | None) -> Band:
        if reach is None:
            return margin_check(self._n, guess, margin, scale, self._account.next_charge)
        width = scale.high - scale.low
        tolerance = int(min(1.0, max(0.0, margin / width - reach - ROUNDING)) * U)
        if not tolerance:
            raise out_of_reach(margin, (reach + 2 * ROUNDING) * width)
        return Band.around(self._n, guess, tolerance)._replace(cells=cells_within(tolerance / U))


class OneWrongGuess(GuessAndCheck):
    """GuessAndCheck that halts at its first correction.

    Examples:
        >>> machine = dh.theory.OneWrongGuess(n=100_000)
        >>> machine.check(0.85, guess=0.91, tolerance=0.005).verdict, machine.halted
        ('corrected', True)
    """

    def __init__(self, *, n: int, delta: float = 0.05) -> None:
        super().__init__(1, n=n, delta=delta)


def theorem4_bound(*, n: int, queries: int, budget: int, delta: float = 0.05) -> float:
    """The lectures' half-width for `queries` answers, fixed beforehand, at tolerance sqrt(budget / n).

    Examples:
        >>> round(dh.theory.theorem4_bound(n=10**6, queries=1000, budget=10), 4)
        0.0114
    """
    n, budget = arguments.whole("n", n), arguments.whole("budget", budget)
    queries, delta = arguments.whole("queries", queries), arguments.probability("delta", delta)
    return bounds.theorem4(n, queries, budget, delta, bounds.lecture_tolerance(n, budget))


def transcript_count(*, checks: int, budget: int, outcomes: int) -> int:
    """How many transcripts GuessAndCheck can produce, if a spent check has `outcomes` outcomes.

    Examples:
        >>> dh.theory.transcript_count(checks=2, budget=1, outcomes=3)
        7
    """
    return bounds.transcripts(
        arguments.whole("checks", checks, 0),
        arguments.whole("budget", budget, 0),
        arguments.whole("outcomes", outcomes),
    )


def _within(name: str, value: float, scale: Range, fix: str = "Rescale it or give range=.") -> float:
    number = arguments.finite(name, value)
    if not scale.low <= number <= scale.high:
        raise UsageError(f"{name} must lie within [{scale.low:g}, {scale.high:g}]. {fix}")
    return number


def confirmed_margin(floor: int, guess: int, tolerance: int, charge: float) -> float:
    """How far from the guess the interval reaches if the guess is confirmed."""
    low, high = Outcome(Band.around(floor, guess, tolerance), 0, charge, "confirmed").interval
    return max(guess / U - low, high - guess / U)


def widest_tolerance(floor: int, guess: int, margin: float, charge: float) -> int | None:
    """The largest tolerance whose confirmed interval stays within `margin` of the guess, if any does."""
    fits, too_wide, trial = 0, U + 1, 1
    for attempt in itertools.count():
        spare = margin - confirmed_margin(floor, guess, trial, charge)
        fits, too_wide = (trial, too_wide) if spare >= 0 else (fits, trial)
        if too_wide - fits == 1:
            break
        # The interval grows about as fast as the tolerance, so a few jumps usually land on the answer.
        aim = trial + int(min(spare, 1) * U) if attempt < _JUMPS else (fits + too_wide) // 2
        trial = min(max(aim, fits + 1), too_wide - 1)
    return fits or None


def margin_check(floor: int, guess: int, margin: float, span: Range, charge: float) -> Band:
    """The cheapest check whose interval stays within `margin`, in the units of `span`, of its answer.

    The band is as wide, and the cells are as few, as the margin allows. Near an end of the range a margin
    can be in reach of the guess but not of every cell; the cells are then as wide as the tolerance.
    """
    width = span.high - span.low
    # A confirmed answer is the guess as it was given, before it was rounded to the scale.
    share = margin / width - ROUNDING
    tolerance = widest_tolerance(floor, guess, share, charge)
    if tolerance is None:
        raise out_of_reach(margin, (confirmed_margin(floor, guess, 1, charge) + ROUNDING) * width)
    check = Band.around(floor, guess, tolerance)
    # By Pinsker's inequality no interval reaches further than this root beyond its cell.
    half_cell = share - sqrt(charge / (2 * floor)) - ROUNDING
    return check._replace(cells=cells_within(half_cell)) if half_cell > ROUNDING else check


def cells_within(reach: float) -> int:
    """The fewest cells whose every point is within `reach` of a centre. There are at least two."""
    return max(2, ceil(0.5 / reach))
