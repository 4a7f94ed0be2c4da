"""The reduction that reads the holdout. All it returns is integer sums."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskholdout._core.scale import U
from daskholdout._core.sums import Sums
from daskholdout._engine import binned_means, clipping, rankings
from daskholdout._engine.clipping import Beyond
from daskholdout._engine.columns import UNIT_IDS
from daskholdout._engine.kernel import opcodes as oc
from daskholdout._engine.kernel.opcodes import NONE
from daskholdout._engine.lowering import conditions
from daskholdout._engine.lowering.core import Lowering
from daskholdout._engine.program import BoundProgram
from daskholdout._engine.rankings import Placements, Tally
from daskholdout._query.measures import Mean
from daskholdout._query.typecheck import Types

Summed = Mean | Beyond | Tally | Placements


class Summation:
    def __init__(self, measures: Sequence[Summed], types: Types, by_unit: bool) -> None:
        lowering = Lowering(types)
        ids = lowering.assembler.column(UNIT_IDS) if by_unit else NONE
        self._binned = [] if by_unit else binned_means.find(lowering, measures)
        in_families = {at for family in self._binned for at in family.positions}
        # For each other measure: its first slot, its instruction, and its number of bins.
        self._layout = {
            at: _lower(lowering, each, ids) for at, each in enumerate(measures) if at not in in_families
        }
        self.program = lowering.assembler.finish()

    def __getstate__(self) -> dict[str, Any]:
        """Pickle only the program, which is all that workers need."""
        return {"program": self.program}

    def run(self, bound: BoundProgram) -> NDArray[Any]:
        return bound.sums()

    def merge(self, parts: Sequence[NDArray[Any]]) -> NDArray[Any]:
        # A shard's sums fit in int64, but those of ten billion rows need Python's integers.
        fits = sum(int(part.max()) for part in parts) < 2**63
        return np.asarray(np.sum(parts, axis=0, dtype=np.int64 if fits else object))

    def finish(self, whole: NDArray[Any]) -> list[Any]:
        slots, results = whole.tolist(), dict[int, Any]()
        for family in self._binned:
            results.update(zip(family.positions, family.finish(slots), strict=True))
        for position, (at, op, bins) in self._layout.items():
            if op == oc.COUNT:
                results[position] = Sums(slots[at], total := slots[at + 1] * U, total)
            elif op == oc.TALLY:
                results[position] = rankings.Histograms.of(whole[at:], bins)
            else:
                results[position] = Sums(*slots[at : at + 3])
        return [results[position] for position in range(len(results))]


def _lower(lowering: Lowering, request: Summed, ids: int) -> tuple[int, int, int]:
    if isinstance(request, Beyond):
        return clipping.lower(lowering, request)
    if not isinstance(request, Mean):
        return rankings.lower(lowering, request, ids)
    value, where, span, _ = request
    assembler = lowering.assembler
    chosen = lowering.slice(where)
    if ids == NONE and lowering.is_count(value, span):
        if where is None and value.op == "and":
            *first, second, third = [NONE, *map(lowering.truth, value.args)]
            joined = first[-1] if len(first) <= 2 else conditions.join(lowering, oc.AND, first)
            return assembler.reduce(oc.COUNT_AND, 2, joined, second, third), oc.COUNT, 0
        return assembler.reduce(oc.COUNT, 2, lowering.truth(value), chosen), oc.COUNT, 0
    scaled = lowering.scaled(value, span)
    if ids == NONE:
        return assembler.reduce(oc.SUM, 3, scaled, chosen), oc.SUM, 0
    return assembler.reduce(oc.UNIT_SUM, 6, scaled, chosen, ids), oc.SUM, 0
