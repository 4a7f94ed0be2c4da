"""How many rows a piece of work needs, by each way of doing it. No data is involved."""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

from daskholdout import _arguments as arguments
from daskholdout._core.account import Account, schedule
from daskholdout._core.intervals import BOUNDED, COUNT
from daskholdout._core.scale import U
from daskholdout._core.statistics import Statistics
from daskholdout._core.sums import Moments, Sums
from daskholdout._core.tables import Means
from daskholdout._mechanisms import bounds
from daskholdout._mechanisms.reusable import policy
from daskholdout._mechanisms.reusable.forecast import SIDES, Forecast
from daskholdout.errors import UsageError

LEAST_MARGIN = 1e-5
_LEAST_DELTA = 1e-15
_MOST_QUERIES = 10**9
_BAD_LUCK = 4  # nats beyond the expected price of right guesses, which is about one cell off centre
_PRICE_OF_RIGHT_GUESSES, _OWN_PRICE = 0.6, 0.06  # of all in a study's life, and of the last one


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
        """A difference has a range twice as wide as a mean's."""
        return 1 if self.disagreement is None else 2

    @property
    def variance(self) -> float:
        """It is largest at one half, and for a difference when wins and losses are even."""
        return self.disagreement or (self.mean or 0.5) * (1 - (self.mean or 0.5))


def reusable_rows(goal: Goal) -> int:
    """The holdout on which the last query's interval meets the margin, after all but the last wrong guess."""
    return _least(lambda n: _reach(goal, n, is_gate=False) <= goal.margin)


def gate_rows(goal: Goal) -> int:
    """The holdout on which a gate's own interval reaches only the margin, if no gate is a close call."""
    return _least(lambda n: _reach(replace(goal, budget=1), n, is_gate=True) <= goal.margin)


def tolerance(goal: Goal, n: int) -> float:
    """The study's default, with as many validation rows as holdout rows."""
    return goal.parts * min(1.0, bounds.default_tolerance(goal.variance / goal.parts**2, n, n))


@np.errstate(all="ignore")
def _reach(goal: Goal, n: int, is_gate: bool) -> float:
    """How far the last interval reaches beyond its value, or for a gate beyond the holdout's own."""
    share_of_batch = np.array([schedule(goal.queries) * (policy.DECISION_INTEREST if is_gate else 1.0)])
    paid = 0.0 if goal.queries == 1 else _BAD_LUCK + _PRICE_OF_RIGHT_GUESSES
    if wrong := min(goal.budget, goal.queries) - 1:
        # Each is as far off as it can be. The first is the greatest surprise, and the rest come evenly.
        cells = 1 + goal.parts / (2 * math.sqrt(2 * goal.variance / n))
        paid += wrong * math.log(3 * cells * (cells + 1)) + (wrong - 1) * (math.log(goal.queries / wrong) + 2)
        paid -= math.log(policy.least_doubt(share_of_batch)[0])
    means, share = Means.blank(1), goal.mean or 0.5
    means["method"], means["portion"] = BOUNDED if goal.disagreement else COUNT, 1
    means["low"], means["high"] = 1 - goal.parts, 1
    square = goal.variance / goal.parts**2 + share**2
    guessed = Moments.of([Sums(n, round(share * U * n), round(square * U * n))])
    statistics = Statistics(means, np.zeros(1, int), [], means["low"], means["high"])
    forecast = Forecast(statistics, guessed, n, n, policy.Memory().tail(1))
    # A gate's side pays for itself too, at most as much as a close call.
    level = np.array([Account(goal.delta, paid).going_on().level + (math.log(2) if is_gate else _OWN_PRICE)])
    cell = forecast.cell(z := policy.centre_z(share_of_batch, paid))
    claim = forecast.claim(z, level, cell)
    return 1.003 * float(np.max(SIDES * (claim - (cell if is_gate else forecast.guess)))) if n > 50 else 1.0


def plain_rows(goal: Goal) -> int:
    """One ordinary test set, for queries chosen without seeing it.

    This is the normal approximation that people use. It errs on the low side, so it favours splitting.
    """
    miss = goal.delta / (2 * goal.queries)
    # With fewer rows than this, an event as common as the margin might not occur at all.
    to_see_it = math.log(miss) / math.log1p(-goal.margin)
    return math.ceil(max(goal.variance * (NormalDist().inv_cdf(miss) / goal.margin) ** 2, to_see_it))


def theorem4_rows(goal: Goal) -> int:
    budget = min(goal.budget, goal.queries)

    def reach(n: int) -> float:
        return bounds.theorem4(n, goal.queries, budget, goal.delta, bounds.lecture_tolerance(n, budget))

    return _least(lambda n: goal.parts * reach(n) <= goal.margin)


def largest_budget_within(goal: Goal, rows: int) -> int:
    """The most wrong guesses, up to the goal's, for which `rows` would do. It is 0 if none."""
    budgets = range(1, min(goal.budget, goal.queries) + 1)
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
