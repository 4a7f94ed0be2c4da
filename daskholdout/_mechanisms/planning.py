"""How many rows a piece of work needs, by each way of doing it. No data is involved."""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import NormalDist

from daskholdout import _arguments as arguments
from daskholdout._mechanisms import bounds
from daskholdout._mechanisms.checks import ROUNDING, Check, confirmed_margin
from daskholdout._mechanisms.scale import U
from daskholdout.errors import UsageError

LEAST_MARGIN = 1e-5
_LEAST_DELTA = 1e-15
_MOST_QUERIES = 10**9


@dataclass(frozen=True)
class Goal:
    """Every one of `queries` adaptive answers within `margin`, except with probability `delta`.

    A query is a mean of values in [0, 1], near `mean` if that is known. With `disagreement` it is the
    difference in accuracy of two models that disagree on at most that share of the rows.
    """

    margin: float
    queries: int
    budget: int
    delta: float
    mean: float | None = None
    disagreement: float | None = None

    def __post_init__(self) -> None:
        if not LEAST_MARGIN <= arguments.finite("--margin", self.margin) < 0.5:
            raise UsageError(
                f"--margin must lie between {LEAST_MARGIN:g} and 0.5, not {self.margin:g}. "
                "It is a share of the range: for one point of accuracy, give 0.01."
            )
        if arguments.whole("--queries", self.queries) > _MOST_QUERIES:
            raise UsageError(f"--queries can be at most {_MOST_QUERIES:,}.")
        arguments.whole("--budget", self.budget)
        if arguments.probability("--delta", self.delta) < _LEAST_DELTA:
            raise UsageError(f"--delta must be at least {_LEAST_DELTA:g}, such as 0.05.")
        if self.mean is not None:
            arguments.probability("--mean", self.mean)
        if self.disagreement is not None:
            if self.mean is not None:
                raise UsageError(
                    "--disagreement plans for differences, whose mean is not needed. Drop --mean."
                )
            if not 0 < self.disagreement <= 1:
                raise UsageError(f"--disagreement is a share, such as 0.1, not {self.disagreement:g}.")

    @property
    def parts(self) -> int:
        """A difference is two checks, of rows won and of rows lost, and its range is twice as wide."""
        return 1 if self.disagreement is None else 2

    @property
    def part_mean(self) -> float:
        """Intervals are widest at one half, and for a difference when wins and losses are even."""
        return self.disagreement / 2 if self.disagreement else self.mean or 0.5


def reusable_rows(goal: Goal) -> int:
    """The holdout on which the widest interval meets the margin, wherever the wrong guesses fall."""
    return _least(lambda n: _widest_margin(goal, n) <= goal.margin)


def tolerance(goal: Goal, n: int) -> float:
    """The study's default, with as many validation rows as holdout rows."""
    return bounds.default_tolerance(goal.part_mean * (1 - goal.part_mean), n, n)


def _widest_margin(goal: Goal, n: int) -> float:
    check = Check.around(n, round(goal.part_mean * U), math.ceil(U * tolerance(goal, n)))
    last = goal.queries * goal.parts

    def charge(spent: int) -> float:
        return bounds.charge(last, spent, spent * check.cost, goal.delta)

    # The study halts at its last wrong guess. Each before it raises the charge, until nearly all checks are
    # wrong and there are few ways left to place them.
    most = min(goal.budget, last) - 1
    worst = charge(bisect_left(range(most), True, key=lambda spent: charge(spent + 1) < charge(spent)))
    if goal.mean is None and goal.disagreement is None:
        return (check.most - check.guess) / U + math.sqrt(worst / (2 * n)) + ROUNDING
    return goal.parts * confirmed_margin(n, check.guess, check.most - check.guess, worst)


def plain_rows(goal: Goal) -> int:
    """One ordinary test set, for queries chosen without seeing it.

    This is the normal approximation that people use. It errs on the low side, so it favours splitting.
    """
    miss = goal.delta / (2 * goal.queries)
    variance = goal.disagreement or goal.part_mean * (1 - goal.part_mean)
    # With fewer rows than this, an event as common as the margin might not occur at all.
    to_see_it = math.log(miss) / math.log1p(-goal.margin)
    return math.ceil(max(variance * (NormalDist().inv_cdf(miss) / goal.margin) ** 2, to_see_it))


def theorem4_rows(goal: Goal) -> int:
    budget = min(goal.budget, goal.queries)

    def reach(n: int) -> float:
        return bounds.theorem4(n, goal.queries, budget, goal.delta, bounds.lecture_tolerance(n, budget))

    return _least(lambda n: goal.parts * reach(n) <= goal.margin)


def largest_budget_within(goal: Goal, rows: int) -> int:
    """The most wrong guesses, up to the goal's, for which `rows` would do. It is 0 if none."""
    budgets = range(1, min(goal.budget, goal.queries * goal.parts) + 1)
    return bisect_left(budgets, True, key=lambda budget: reusable_rows(replace(goal, budget=budget)) > rows)


def margin_within(goal: Goal, rows: int, rows_for: Callable[[Goal], int]) -> float | None:
    """To three figures, the finest margin that `rows` reach, whatever the goal's. None if not even 0.499."""
    steps = (float(f"{digits}e{power}") for power in range(-7, -2) for digits in range(100, 1000))
    margins = [margin for margin in steps if margin < 0.5]
    at = bisect_left(margins, True, key=lambda margin: rows_for(replace(goal, margin=margin)) <= rows)
    return margins[at] if at < len(margins) else None


def _least(suffices: Callable[[int], bool]) -> int:
    too_few, enough = 0, 1
    while not suffices(enough):
        too_few, enough = enough, 2 * enough
    while enough - too_few > 1:
        middle = (too_few + enough) // 2
        too_few, enough = (too_few, middle) if suffices(middle) else (middle, enough)
    return enough
