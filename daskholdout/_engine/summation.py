"""The job that reads the holdout. All it returns is integer sums."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskholdout._engine import sweeps
from daskholdout._engine.columns import UNIT_IDS
from daskholdout._engine.kernel import opcodes as oc
from daskholdout._engine.kernel.opcodes import NONE, TALLY_HEAD
from daskholdout._engine.lowering import conditions
from daskholdout._engine.lowering.core import Lowering
from daskholdout._engine.measures import Mean, Measure, Ranking, Sums
from daskholdout._engine.plan import BoundPlan
from daskholdout._mechanisms.scale import U
from daskholdout._query.dtypes import FLOAT
from daskholdout._query.typecheck import Types


class Summation:
    def __init__(self, measures: Sequence[Measure], types: Types, by_unit: bool) -> None:
        lowering = Lowering(types)
        ids = lowering.assembler.column(UNIT_IDS) if by_unit else NONE
        self._sweeps = [] if by_unit else sweeps.find(lowering, measures)
        swept = {at for sweep in self._sweeps for at in sweep.positions}
        # For each other measure: its first slot, its instruction, and its number of bins.
        self._layout = {
            at: _mean(lowering, measure, ids)
            if isinstance(measure, Mean)
            else _ranking(lowering, measure, ids)
            for at, measure in enumerate(measures)
            if at not in swept
        }
        self.plan = lowering.assembler.finish()

    def __getstate__(self) -> dict[str, Any]:
        """Workers need only the plan."""
        return {"plan": self.plan}

    def run(self, bound: BoundPlan) -> NDArray[Any]:
        return bound.sums()

    def merge(self, parts: Sequence[NDArray[Any]]) -> NDArray[Any]:
        # A shard's sums fit in int64, but those of ten billion rows need Python's integers.
        fits = sum(int(part.max()) for part in parts) < 2**63
        return np.asarray(np.sum(parts, axis=0, dtype=np.int64 if fits else object))

    def finish(self, whole: NDArray[Any]) -> list[Sums]:
        slots, results = whole.tolist(), dict[int, Sums]()
        for sweep in self._sweeps:
            results.update(zip(sweep.positions, sweep.finish(slots), strict=True))
        for position, (at, op, bins) in self._layout.items():
            if op == oc.COUNT:
                results[position] = Sums(slots[at], total := slots[at + 1] * U, total)
            elif op == oc.TALLY:
                results[position] = _auc(whole[at : at + 2 * (TALLY_HEAD + 2 * bins)].reshape(2, -1), bins)
            else:
                results[position] = Sums(*slots[at : at + 3])
        return [results[position] for position in range(len(results))]


def _mean(lowering: Lowering, mean: Mean, ids: int) -> tuple[int, int, int]:
    value, where, span = mean
    assembler = lowering.assembler
    chosen = lowering.slice(where)
    if ids == NONE and sweeps.is_count(lowering.types, value, span):
        if where is None and value.op == "and":
            *first, second, third = [NONE, *map(lowering.truth, value.args)]
            joined = first[-1] if len(first) <= 2 else conditions.join(lowering, oc.AND, first)
            return assembler.reduce(oc.COUNT_AND, 2, joined, second, third), oc.COUNT, 0
        return assembler.reduce(oc.COUNT, 2, lowering.truth(value), chosen), oc.COUNT, 0
    scaled = lowering.scaled(value, span)
    if ids == NONE:
        return assembler.reduce(oc.SUM, 3, scaled, chosen), oc.SUM, 0
    return assembler.reduce(oc.UNIT_SUM, 6, scaled, chosen, ids), oc.SUM, 0


def _ranking(lowering: Lowering, ranking: Ranking, ids: int) -> tuple[int, int, int]:
    assembler = lowering.assembler
    edges = np.frombuffer(ranking.edges)
    bins, tallies = len(edges) + 1, []
    score = lowering.value(ranking.score, FLOAT)
    scored = assembler.add(oc.AND, assembler.add(oc.KNOWN_FLOAT, score), lowering.slice(ranking.where))
    binned = assembler.with_table(oc.SEARCH_FLOAT, score, edges, scored)
    positive = lowering.truth(ranking.positive)
    for side, members in enumerate((assembler.add(oc.NOT, positive), positive)):
        # The two-sample bound needs independent samples, so each unit stands for only one of the classes.
        on_side = NONE
        if ids != NONE:
            coin = assembler.add(oc.INT_MOD, ids, assembler.add(oc.CONSTANT, k=2))
            on_side = assembler.add(oc.INT_IS, coin, k=side)
        rows = assembler.add(oc.AND, scored, members, on_side)
        tallies.append(assembler.reduce(oc.TALLY, TALLY_HEAD + 2 * bins, binned, rows, ids, m=bins))
    return tallies[0], oc.TALLY, bins


def _auc(tallies: NDArray[Any], bins: int) -> Sums:
    """Ties count one half. The variance is DeLong's, scaled to the size of the rarer class."""
    sizes = [int(size) for size in tallies[:, 0]]
    if not (size := min(sizes)):
        return Sums(0, 0, 0)
    weights = tallies[:, TALLY_HEAD : TALLY_HEAD + bins].astype(np.float64)
    negative, positive = weights / weights.sum(axis=1, keepdims=True)
    negatives_below = np.cumsum(negative) - negative / 2
    positives_above = 1 - np.cumsum(positive) + positive / 2
    auc = min(1.0, float(np.sum(positive * negatives_below)))
    variance = np.sum(positive * (negatives_below - auc) ** 2) / sizes[1]
    variance += np.sum(negative * (positives_above - auc) ** 2) / sizes[0]
    return Sums(size, round(auc * U) * size, round((size * variance + auc**2) * U) * size)
