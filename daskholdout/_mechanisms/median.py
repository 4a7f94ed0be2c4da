"""MedianOracle's version space: every small dataset that no correction has ruled out."""

import math
from bisect import bisect_left
from decimal import ROUND_CEILING, Context
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskholdout import _arguments as arguments
from daskholdout._arrays import Ints
from daskholdout._mechanisms import bounds, multisets
from daskholdout._mechanisms.guessers import Limits, checked_tolerance, on_scale
from daskholdout._mechanisms.multisets import Multisets
from daskholdout.errors import BudgetExhausted, UsageError

MAX_MEMBERS = 5_000_000
MAX_COUNTS = 60_000_000
MAX_POINTS = 20_000
# With this tolerance, a guess of one half is right for every query.
_USELESS_TOLERANCE = 0.5
# Far above the floating-point error of a share of the weight. A nearer tie is settled in integers.
_NEAR_TIE = 1e-7
_STEP = 1 << 16


def median_oracle_bound(*, n: int, queries: int, cells: int, delta: float = 0.05) -> float:
    """Theorem 6 with its constants: the half-width of all of MedianOracle's answers, known beforehand.

    Examples:
        >>> round(dh.theory.median_oracle_bound(n=10**6, queries=100, cells=4), 2)
        0.15
    """
    n, queries = arguments.whole("n", n), arguments.whole("queries", queries)
    tolerance = _oracle_tolerance(arguments.whole("cells", cells), n, queries)
    budget = math.floor(multisets.sample_size(queries, tolerance) * math.log2(cells)) + 1
    return bounds.theorem4(n, queries, budget, arguments.probability("delta", delta), tolerance)


def _oracle_tolerance(cells: int, n: int, queries: int) -> float:
    """The lectures' tolerance, sqrt(budget / n), solved together with the budget that it implies."""
    return min(1.0, math.pow(math.log2(max(2, cells)) * math.log(4 * queries) / (2 * n), 0.25))


def fallback_tolerance(cells: int, *, n: int, queries: int) -> float | None:
    """The tolerance to use where the lectures' needs too many datasets.

    It is None if the lectures' fits, or if no useful one does.
    """
    points = multisets.sample_size(queries, _oracle_tolerance(cells, n, queries))
    return None if _fits(points, cells) else _finest_tolerance(cells, queries)


class VersionSpace:
    """Datasets are held as multisets, weighted by their orderings. They are listed on first use."""

    def __init__(self, cells: int, *, n: int, queries: int, tolerance: float | None = None) -> None:
        """Without a tolerance, it and the budget are solved together as in the lectures."""
        self._cells, n = arguments.whole("cells", cells), arguments.whole("n", n)
        queries = arguments.whole("queries", queries)
        if tolerance is None:
            tolerance = _oracle_tolerance(cells, n, queries)
        else:
            tolerance = checked_tolerance(tolerance)
        self.points = multisets.sample_size(queries, tolerance)
        if not _fits(self.points, cells):
            raise UsageError(_too_large(self.points, cells, queries))
        self.limits = Limits(on_scale(tolerance), (cells**self.points).bit_length())
        self._held: tuple[NDArray[Any], NDArray[np.float64]] | None = None

    @property
    def counts(self) -> NDArray[Any]:
        """A row for each cell and a column for each multiset still in the space."""
        return self._state()[0]

    def guess(self, values: Ints) -> int:
        """The lower weighted median, rounded to the scale."""
        counts, log_weights = self._state()
        if not len(log_weights):
            raise BudgetExhausted(
                "MedianOracle has answered the queries it was sized for. Use a fresh holdout."
            )
        step = int(np.gcd.reduce(values)) or 1
        totals = self._totals(values // step)
        if totals.max() < len(totals):
            levels, level_of = np.arange(totals.max() + 1), totals
        else:
            levels, level_of = np.unique(totals, return_inverse=True)
        below = np.cumsum(np.bincount(level_of, np.exp(log_weights - log_weights.max())))
        first, last = np.searchsorted(below / below[-1], [0.5 - _NEAR_TIE, 0.5 + _NEAR_TIE])
        at = first + bisect_left(range(first, last), True, key=lambda at: _is_half(counts, level_of <= at))
        return (2 * int(levels[at]) * step + self.points) // (2 * self.points)

    def correct(self, values: Ints, guess: int, above: bool) -> None:
        """Keep only the datasets whose mean is on the holdout's side of the guess, and does not round to it.

        The guess was the median, so this removes at least half of the weight.
        """
        counts, log_weights = self._state()
        excess = 2 * (self._totals(values) - self.points * guess)
        kept = excess > self.points if above else excess < -self.points
        self._held = np.compress(kept, counts, axis=1), log_weights[kept]

    def _totals(self, values: Ints) -> Ints:
        totals = np.zeros(self.counts.shape[1], np.int64)
        for cell in np.flatnonzero(values):
            totals += self.counts[cell] if values[cell] == 1 else self.counts[cell] * np.int64(values[cell])
        return totals

    def _state(self) -> tuple[NDArray[Any], NDArray[np.float64]]:
        if self._held is None:
            members = Multisets(self.points, self._cells)
            log_factorials = np.array([math.lgamma(count + 1) for count in range(self.points + 1)])
            counts = np.empty((self._cells, members.size), np.min_scalar_type(self.points))
            log_weights = np.empty(members.size)
            for start in range(0, members.size, _STEP):
                counts[:, start : start + _STEP] = part = members.between(
                    start, min(members.size, start + _STEP)
                )
                log_weights[start : start + _STEP] = -log_factorials[part].sum(axis=0)
            self._held = counts, log_weights
        return self._held


def _is_half(counts: NDArray[Any], chosen: NDArray[np.bool_]) -> bool:
    """Whether the chosen multisets have at least half of all orderings, exactly."""
    # Multisets with the same counts in another order weigh the same, so in a tie most of them cancel.
    shapes = np.sort(counts, axis=0)
    order = np.lexsort(shapes)
    shapes = shapes[:, order]
    starts = np.flatnonzero(np.concatenate([[True], (shapes[:, 1:] != shapes[:, :-1]).any(axis=0)]))
    lead = np.add.reduceat(np.where(chosen[order], 1, -1), starts)
    uneven = zip(lead[lead != 0].tolist(), shapes[:, starts[lead != 0]].T.tolist(), strict=True)
    return bool(sum(times * _orderings(shape) for times, shape in uneven) >= 0)


def _orderings(shape: list[int]) -> int:
    orderings, placed = 1, 0
    for count in shape:
        placed += count
        orderings *= math.comb(placed, count)
    return orderings


def _most_members(cells: int) -> int:
    return min(MAX_MEMBERS, MAX_COUNTS // cells)


def _fits(points: int, cells: int) -> bool:
    return points <= MAX_POINTS and multisets.count(points, cells) <= _most_members(cells)


def _finest_tolerance(cells: int, queries: int) -> float | None:
    """The finest tolerance whose datasets fit the limits, to three figures, if that is of any use."""
    if not (most := bisect_left(range(1, MAX_POINTS + 1), True, key=lambda points: not _fits(points, cells))):
        return None
    finest = float(Context(3, ROUND_CEILING).create_decimal(math.sqrt(math.log(4 * queries) / (2 * most))))
    return finest if finest < _USELESS_TOLERANCE else None


def _too_large(points: int, cells: int, queries: int) -> str:
    finest = _finest_tolerance(cells, queries)
    return (
        f"MedianOracle's version space would hold {multisets.count_in_words(points, cells)} datasets of "
        f"{points:,} points over {cells:,} cells. The limit is {_most_members(cells):,} datasets of up to "
        f"{MAX_POINTS:,} points. Use dh.MultiplicativeWeights, which also never halts, or a smaller domain"
        + (f", or tolerance={finest:g}." if finest else ".")
    )
