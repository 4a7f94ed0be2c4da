"""All the ways to place some points in some cells, numbered so that any stretch can be listed alone."""

import math

import numpy as np

from daskholdout._arrays import Ints

_EXACT_DIGITS = 15


def log_count(points: int, cells: int) -> float:
    fewer, total = min(points, cells - 1), points + cells - 1
    if fewer <= 1000:
        return math.log(math.comb(total, fewer))
    return math.lgamma(total + 1) - math.lgamma(fewer + 1) - math.lgamma(total - fewer + 1)


def count(points: int, cells: int) -> float:
    """The number of multisets, or infinity where it is too large to be worth working out."""
    if log_count(points, cells) > _EXACT_DIGITS * math.log(10):
        return math.inf
    return math.comb(points + cells - 1, cells - 1)


def count_in_words(points: int, cells: int) -> str:
    exact = count(points, cells)
    return f"{exact:,}" if exact < math.inf else f"about 10^{log_count(points, cells) / math.log(10):.0f}"


def sample_size(queries: int, error: float) -> int:
    """Lemma 5: this many points, drawn with replacement, answer all the queries at least half the time."""
    return max(1, math.ceil(math.log(4 * queries) / (2 * error * error)))


class Multisets:
    def __init__(self, points: int, cells: int) -> None:
        self.points, self.cells = points, cells
        # Entry t of a table counts the multisets that leave fewer than t points for the later cells.
        table = np.minimum(np.arange(points + 2), 1)
        self._tables = [table := np.cumsum(table) for _ in range(cells - 1)]
        self.size = int(table[-1])

    def between(self, start: int, stop: int) -> Ints:
        """The counts of the multisets with these numbers: a row for each cell, a column for each multiset."""
        ranks = np.arange(start, stop)
        counts = np.empty((self.cells, stop - start), np.int64)
        left = np.full(stop - start, self.points)
        for cell, table in enumerate(reversed(self._tables)):
            later = np.searchsorted(table, ranks, "right") - 1
            ranks -= table[later]
            counts[cell], left = left - later, later
        counts[-1] = left
        return counts
