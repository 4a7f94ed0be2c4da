"""Ways to answer batches of queries from a sample. Each `ask` gives the answers until it refuses one."""

import itertools
import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri
from scipy.stats import binom

DELTA = 0.05
# Rounding must not push a distance of exactly the margin over it.
_SLACK = 1e-12


def single_use(variance, n):
    """Half of a plain holdout's 95% interval for one query: what a user would assume."""
    return -ndtri(DELTA / 2) * math.sqrt(variance / n)


class Answers(NamedTuple):
    value: np.ndarray
    low: np.ndarray  # NaN where no interval is given
    high: np.ndarray
    truth: np.ndarray

    @classmethod
    def around(cls, value, reach, batch):
        return cls(value, value - reach, value + reach, batch.truth[: len(value)])

    @classmethod
    def joined(cls, parts):
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @property
    def missed(self):
        return (self.truth < self.low - _SLACK) | (self.truth > self.high + _SLACK)

    def exceed(self, margin):
        return np.maximum(self.high - self.value, self.value - self.low) > margin + _SLACK


class Holdout:
    """`margin`, where a holdout takes one, is the half-width that it claims for every answer."""

    spent = paid = math.nan

    def __init__(self, n):
        self.n, self.train, self.held_out = n, slice(0, n), slice(n, 2 * n)


class Plain(Holdout):
    """Exact means, with normal intervals that would hold for all `queries` at once were they not adaptive."""

    def __init__(self, n, queries, margin=None, rows=None):
        super().__init__(n)
        self._z, self._margin, self.rows = -ndtri(DELTA / (2 * queries)), margin, rows or self.held_out

    def ask(self, batch):
        return self._answer(batch, self.rows)

    def _answer(self, batch, rows):
        reach = self._margin or self._z * np.sqrt(batch.variances(rows) / (rows.stop - rows.start))
        return Answers.around(batch.means(rows), reach, batch)


class Splitting(Plain):
    """Answers each batch from rows of its own. The number of batches is fixed beforehand."""

    def __init__(self, n, queries, batches, margin=None, rows=None):
        super().__init__(n, queries, margin, rows)
        size = (self.rows.stop - self.rows.start) // batches
        self._blocks = (slice(start, start + size) for start in itertools.count(self.rows.start, size))

    def ask(self, batch):
        return self._answer(batch, next(self._blocks))


class SplittingByQuery(Splitting):
    def __init__(self, n, queries, margin, rows):
        super().__init__(n, queries, queries, margin, rows)

    def ask(self, batch):
        value = np.array([values[next(self._blocks)].mean() for values in batch.values])
        return Answers.around(value, self._margin, batch)


def splitting_capacity(rows, margin, batches_for):
    """The most fair-coin queries that splitting keeps within `margin`, by exact tails and a union bound."""
    queries = np.arange(1, rows + 1)
    size = rows // batches_for(queries)
    miss = 2 * binom.sf(np.floor(size * (0.5 + margin) + 1e-9), size, 0.5)
    return int(queries[queries * miss <= DELTA].max())


class Thresholdout(Holdout):
    """Dwork et al.'s mechanism as their experiment ran it: normal noise, no budget and no interval."""

    THRESHOLD, NOISE = 0.04, 0.01

    def __init__(self, n, rng, margin=math.nan):
        super().__init__(n)
        self._rng, self._margin = rng, margin

    def ask(self, batch):
        train, holdout = batch.means(self.train), batch.means(self.held_out)
        jitter, noise = self._rng.normal(0, self.NOISE, (2, len(train)))
        value = np.where(abs(train - holdout) > self.THRESHOLD + jitter, holdout + noise, train)
        return Answers.around(value, self._margin, batch)


class Ladder(Holdout):
    """Blum and Hardt's leaderboard: repeats the best score unless beaten by a paired standard error."""

    def __init__(self, n):
        super().__init__(n)
        self._best, self._leader = -math.inf, np.zeros(n, np.uint8)

    def ask(self, batch):
        scores = []
        for values, score in zip(batch.values[:, self.held_out], batch.means(self.held_out), strict=True):
            if score > self._best and score > self._best + np.std(1.0 * values - self._leader) / self.n**0.5:
                self._best, self._leader = score, values
            scores.append(self._best)
        return Answers.around(np.array(scores), math.nan, batch)
