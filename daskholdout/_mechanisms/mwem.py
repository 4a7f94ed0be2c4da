"""MWEM (Hardt, Ligett and McSherry): pick a badly answered question, measure it, and tilt the weights to fit.

A question here is a partition of the rows, such as a whole marginal. Replacing a row moves two of its
counts by one, so the partition's L1 sensitivity is 2 however many counts it has.
"""

import math
import random
from collections.abc import Iterator
from fractions import Fraction
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from daskholdout import _arguments as arguments
from daskholdout._arrays import Floats, Ints
from daskholdout._mechanisms import sampling
from daskholdout._mechanisms.workload import Block, Workload
from daskholdout.errors import UsageError

MAX_ROUNDS = 200
_CHOOSING_SHARE = Fraction(1, 10)
_PASSES, _LAST_PASSES, _RECONCILING_STEPS = 3, 10, 40
_MOMENTUM = 0.85


class Partition(NamedTuple):
    """Cuts the table over some axes into parts: the listed cells into theirs, all others into the last."""

    axes: tuple[int, ...]
    cells: NDArray[Any]
    parts: NDArray[Any]
    size: int

    def counts(self, table: NDArray[Any]) -> NDArray[Any]:
        counts = np.zeros(self.size, table.dtype)
        np.add.at(counts, self.parts, table[self.cells])
        counts[-1] += table.sum() - counts.sum()
        return counts


class Mwem:
    def __init__(self, workload: Workload, n: int, epsilon: float, rounds: int | None) -> None:
        if not find_spec("opendp"):
            raise UsageError(
                "MWEM draws its noise with OpenDP. Install daskholdout with its [privacy] extra."
            )
        self._workload, self._n = workload, n
        self.partitions = [each for block in workload.blocks for each in self._partitions(block)]
        if rounds is None:
            rounds = max(1, min(30, round((epsilon * n) ** (1 / 3) / 2)))
            if len(self.partitions) <= 1.5 * rounds:
                rounds = len(self.partitions)
        elif arguments.whole("rounds", rounds) > MAX_ROUNDS:
            raise UsageError(
                f"rounds must be at most {MAX_ROUNDS}, not {rounds:,}. More rounds mean more noise."
            )
        self.rounds = min(rounds, len(self.partitions))
        # With a round for each partition there is nothing to choose.
        share = _CHOOSING_SHARE if self.rounds < len(self.partitions) else 0
        self._choosing_epsilon = Fraction(epsilon) * share / self.rounds
        self._measuring_epsilon = Fraction(epsilon) / self.rounds - self._choosing_epsilon

    def draw(self, histogram: Ints, source: random.Random) -> Ints:
        """Draw a synthetic table of n rows. True counts reach it only via `exponential` and `laplace`."""
        truths = self._counts(histogram)
        weights = np.full(self._workload.shape, self._n / self._workload.cells)
        waiting = list(range(len(truths)))
        measured: list[tuple[Partition, Floats]] = []
        for _ in range(self.rounds):
            at = 0
            if self._choosing_epsilon:
                self._fit(weights, measured, _PASSES)
                guesses = self._counts(weights)
                gaps = [np.abs(truths[each] - np.rint(guesses[each]).astype(np.int64)) for each in waiting]
                losses = [-int(gap.max()) for gap in gaps]
                at = sampling.exponential(losses, self._choosing_epsilon / 2, None, source)
            chosen = waiting.pop(at)
            noisy = sampling.laplace(truths[chosen], 2, self._measuring_epsilon)
            measured.append((self.partitions[chosen], noisy.astype(np.float64)))
        self._fit(weights, measured, _LAST_PASSES)
        self._reconcile(weights, measured)
        return _rounded(weights.ravel(), self._n)

    def _counts(self, histogram: NDArray[Any]) -> list[NDArray[Any]]:
        tables = {block.axes: self._workload.table(histogram, block.axes) for block in self._workload.blocks}
        return [partition.counts(tables[partition.axes]) for partition in self.partitions]

    def _fit(self, weights: Floats, measured: list[tuple[Partition, Floats]], passes: int) -> None:
        """Tilt toward each measurement in turn. It is quick, but keeps all the noise of the last."""
        noise = float(2 / self._measuring_epsilon)
        for _ in range(passes):
            for partition, noisy in measured:
                counts = partition.counts(self._workload.table(weights, partition.axes))
                factors = np.exp(np.clip((noisy - counts) / (counts + 3 * noise), -1, 1))
                weights *= self._spread(partition, factors * (self._n / (factors * counts).sum()))

    def _reconcile(self, weights: Floats, measured: list[tuple[Partition, Floats]]) -> None:
        """Tilt toward the least-squares fit of all measurements, in which their noise averages out."""
        noise, tilts = float(2 / self._measuring_epsilon), np.zeros_like(weights)
        for _ in range(_RECONCILING_STEPS):
            shortfalls, sizes = np.zeros_like(weights), np.zeros_like(weights)
            for partition, noisy in measured:
                counts = partition.counts(self._workload.table(weights, partition.axes))
                shortfalls += self._spread(partition, noisy - counts)
                sizes += self._spread(partition, counts + noise)
            # Centred, so that the step keeps the number of rows.
            shortfalls -= np.average(shortfalls, weights=weights / sizes)
            tilts = np.clip(_MOMENTUM * tilts + shortfalls / sizes, -1, 1)
            weights *= np.exp(tilts)
            weights *= self._n / weights.sum()

    def _spread(self, partition: Partition, by_part: Floats) -> Floats:
        """Each part's number in each of its cells, shaped to broadcast to the grid."""
        spread = np.full(self._workload.table_shape(partition.axes), by_part[-1])
        spread.flat[partition.cells] = by_part[partition.parts]
        return spread

    def _partitions(self, block: Block) -> Iterator[Partition]:
        """Turn a block's queries into partitions of the cells.

        Cells that no query tells apart form an atom. If the atoms are few, as for marginals and ranges, they
        are the one partition. Otherwise each stretch of queries that share no cell makes a partition.
        """
        size = math.prod(self._workload.table_shape(block.axes))
        atoms = block.atoms(size)
        if (count := int(atoms.max()) + 1) <= 2 * len(block.supports) + 1:
            yield Partition(block.axes, np.arange(size), atoms, count)
            return
        taken, start = np.zeros(size, np.bool_), 0
        for at, support in enumerate(block.supports):
            if taken[support].any():
                yield _disjoint(block, start, at)
                taken[:], start = False, at
            taken[support] = True
        yield _disjoint(block, start, len(block.supports))


def _disjoint(block: Block, start: int, stop: int) -> Partition:
    supports = block.supports[start:stop]
    parts = np.repeat(np.arange(len(supports), dtype=np.int32), [len(each) for each in supports])
    return Partition(block.axes, np.concatenate(supports), parts, len(supports) + 1)


def _rounded(weights: Floats, n: int) -> Ints:
    """Round the running total, so that the errors of neighbouring cells cancel."""
    running = np.cumsum(weights)
    ends: Ints = np.rint(running / running[-1] * n).astype(np.int64)
    return np.diff(ends, prepend=0)
