"""The Net Mechanism: the exponential mechanism picks a synthetic table from the net of candidates.

An atom is a set of cells that no query tells apart. The net holds every table of `points` rows over atoms.
"""

import math
import random
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from daskholdout._arrays import Ints
from daskholdout._mechanisms import matrices, multisets, sampling
from daskholdout._mechanisms.multisets import Multisets
from daskholdout._mechanisms.workload import Workload
from daskholdout.errors import UsageError

# The most work allowed: the net's members times (the number of atoms + the number of distinct queries).
MAX_WORK = 10_000_000_000
MAX_ATOMS = 2000
LEAST_ALPHA = 1e-5
# Every number of two figures from LEAST_ALPHA to 0.49, in order.
_ROUND_ALPHAS: list[float] = [
    each for power in range(6, 1, -1) for at in range(10, 100) if (each := at / 10**power) < 0.5
]
_FEWEST_IN_CHUNK = 500_000
_MOST_CHUNKS = 256
# In a larger product OpenBLAS starts threads, which fight with Dask's and cost several times the work.
_PRODUCTS_AT_ONCE = 400_000

# Makes the calls, here or on a cluster, and returns their results in order.
Run = Callable[[Sequence[Callable[[], Any]]], list[Any]]


def in_process(calls: Sequence[Callable[[], Any]]) -> list[Any]:
    return [call() for call in calls]


def net_points(queries: int, atoms: int, alpha: float, n: float = math.inf) -> int:
    """The fewest points whose multisets are known to come within alpha of every table of n rows."""
    # Rounding a histogram by largest remainders moves no count by more than this many points.
    moved = Fraction(atoms // 2 * ((atoms + 1) // 2), atoms)
    return int(max(1, min(multisets.sample_size(queries, alpha), math.ceil(moved / Fraction(alpha)), n)))


def rows_needed(log_size: float, alpha: float, beta: float, epsilon: float) -> float:
    return 2 * (log_size - math.log(beta)) / (epsilon * alpha)


class Net:
    """The net for one class of queries. It is built without the data.

    Without alpha, it is the finest for which the guarantee holds.
    """

    def __init__(self, workload: Workload, n: int, alpha: float | None, beta: float, epsilon: float) -> None:
        self._workload, self._n = workload, n
        self._atom_of = workload.atoms(MAX_ATOMS)
        self._cells = np.unique(self._atom_of, return_index=True)[1]
        self.atoms = len(self._cells)
        if self.atoms > MAX_ATOMS:
            points = net_points(workload.queries, self.atoms, alpha or 0.1, n)
            size = multisets.count_in_words(points, self.atoms)
            raise UsageError(
                f"The queries tell over {MAX_ATOMS:,} kinds of row apart, the limit, and their net at "
                f"alpha={alpha or 0.1:g} has {size} members or more. "
                "Use method='mwem' (MWEM), or release fewer queries."
            )
        self._matrix = matrices.distinct_rows(workload.columns(self._cells))
        self.alpha = alpha = alpha or self._finest(beta, epsilon)
        self.points = self._points(alpha)
        if not self._fits(alpha):
            raise UsageError(self._too_large(alpha))
        self.members = Multisets(self.points, self.atoms)

    def draw(self, histogram: Ints, epsilon: float, run: Run, source: random.Random) -> Ints:
        """A member, as counts of cells, with probability proportional to exp(-epsilon * n * distance / 2).

        Members with the same integer error are equally likely. So draw an error, then one of its members.
        """
        scorer, size = self._scorer(histogram), self.members.size
        count = max(1, min(_MOST_CHUNKS, size // _FEWEST_IN_CHUNK))
        chunks = list(pairwise(size * at // count for at in range(count + 1)))
        tallies = run([partial(scorer.tally, *chunk) for chunk in chunks])
        whole: Counter[int] = Counter()
        for tally in tallies:
            whole.update(tally)
        errors = sorted(whole)
        rate = Fraction(epsilon) / (2 * self.points)
        error = errors[sampling.exponential(errors, rate, [whole[each] for each in errors], source)]
        rank, at = source.randrange(whole[error]), 0
        while rank >= tallies[at][error]:
            rank, at = rank - tallies[at][error], at + 1
        [number] = run([partial(scorer.find, *chunks[at], error, rank)])
        counts = np.zeros(self._workload.cells, np.int64)
        counts[self._cells] = self.members.between(number, number + 1)[:, 0]
        return counts

    def _scorer(self, histogram: Ints) -> "NetErrors":
        by_atom = np.zeros(self.atoms, np.int64)
        np.add.at(by_atom, self._atom_of, histogram)
        return NetErrors(self.members, self._matrix, self._matrix @ by_atom, self._n)

    def rows_needed(self, alpha: float, beta: float, epsilon: float) -> int:
        return math.ceil(
            rows_needed(multisets.log_count(self._points(alpha), self.atoms), alpha, beta, epsilon)
        )

    def _finest(self, beta: float, epsilon: float) -> float:
        for alpha in _ROUND_ALPHAS:
            if self.rows_needed(alpha, beta, epsilon) <= self._n:
                return alpha
        raise UsageError(
            f"At epsilon={epsilon:g}, {self._n:,} rows are too few for any accuracy guarantee. "
            "Raise epsilon, or give alpha, such as alpha=0.05, to release without one."
        )

    def _points(self, alpha: float) -> int:
        return net_points(len(self._matrix), self.atoms, alpha, self._n)

    @property
    def _most_members(self) -> int:
        return MAX_WORK // (self.atoms + len(self._matrix))

    def _fits(self, alpha: float) -> bool:
        points = self._points(alpha)
        return multisets.count(points, self.atoms) <= self._most_members and points * self._n < 2**63

    def _too_large(self, alpha: float) -> str:
        least = next(filter(self._fits, _ROUND_ALPHAS), None)
        return (
            f"At alpha={alpha:g} the net has {multisets.count_in_words(self.points, self.atoms)} members. "
            f"The limit for this class is {self._most_members:,}. Use method='mwem' (MWEM), or fewer queries"
            + (f", or give alpha={least:g}." if least else ".")
        )


class NetErrors:
    """Finds the errors of the net's members on the data.

    An error is the member's distance from the data, times n, times the member's points. So it is an integer.
    """

    def __init__(self, members: Multisets, matrix: Any, totals: Ints, n: int) -> None:
        self._members, self._matrix, self._n = members, matrix, n
        self._targets = (totals * members.points)[:, None]

    def errors(self, start: int, stop: int) -> Iterator[Ints]:
        # Floats are far faster to multiply, and exact while every product is below 2^53.
        kind = np.float64 if self._n * self._members.points < 2**53 else np.int64
        matrix, targets = self._matrix.astype(kind) * self._n, self._targets.astype(kind)
        step = max(64, _PRODUCTS_AT_ONCE // matrix.size)
        for first in range(start, stop, step):
            gaps = matrix @ self._members.between(first, min(stop, first + step)).astype(kind)
            gaps -= targets
            yield np.abs(gaps, out=gaps).max(axis=0).astype(np.int64)

    def tally(self, start: int, stop: int) -> Counter[int]:
        tally: Counter[int] = Counter()
        for errors in self.errors(start, stop):
            distinct, counts = np.unique(errors, return_counts=True)
            tally.update(dict(zip(distinct.tolist(), counts.tolist(), strict=True)))
        return tally

    def find(self, start: int, stop: int, error: int, rank: int) -> int:
        """The number of the member that has this error, and `rank` such members before it."""
        for errors in self.errors(start, stop):
            if rank < len(found := np.flatnonzero(errors == error)):
                return start + int(found[rank])
            start, rank = start + len(errors), rank - len(found)
        raise AssertionError("The chunk was tallied with other errors.")
