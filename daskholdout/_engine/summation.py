"""The reductions that read the holdout. They return only integer sums, or a domain's counts."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskholdout._arrays import Ints
from daskholdout._core.scale import U
from daskholdout._core.sums import Sums
from daskholdout._engine import binned_means, clipping, rankings
from daskholdout._engine.binned_counts import Flags
from daskholdout._engine.kernel import opcodes as oc
from daskholdout._engine.kernel.opcodes import NONE
from daskholdout._engine.lowering import conditions
from daskholdout._engine.lowering.core import Lowering
from daskholdout._engine.program import BoundProgram
from daskholdout._engine.rankings import Placements, Tally
from daskholdout._query.dtypes import INTEGER
from daskholdout._query.measures import Mean
from daskholdout._query.requests import Cells
from daskholdout._query.typecheck import Types
from daskholdout.errors import UsageError

Summed = Mean | Tally | Placements


# An instruction, its first slot, and a tally's number of bins or the first slot of what clipping cuts off.
_Slots = tuple[int, int, int | None]


class Summation:
    def __init__(self, measures: Sequence[Summed], types: Types, by_unit: bool) -> None:
        lowering = Lowering(types)
        flags, cuts = Flags(lowering), dict[Any, Any]()
        means = {at: mean for at, mean in enumerate(measures) if type(mean) is Mean and not mean.of_units}
        self._grouped = {
            at: binned_means.by_groups(lowering, flags, mean, cuts) for at, mean in means.items() if mean.by
        }
        ungrouped = {at: mean for at, mean in means.items() if not mean.by}
        self._families = binned_means.find(lowering, flags, ungrouped)
        flags.lower()
        binned = {*self._grouped, *(at for members, _ in self._families for at in members)}
        self._others = {at: _lower(lowering, one) for at, one in enumerate(measures) if at not in binned}
        self.program, self._count = lowering.assembler.finish(), len(measures)

    def __getstate__(self) -> dict[str, Any]:
        """Pickle only the program, which is all that workers need."""
        return {"program": self.program}

    def run(self, bound: BoundProgram) -> NDArray[Any]:
        return bound.sums()

    def merge(self, parts: Sequence[NDArray[Any]]) -> NDArray[Any]:
        # A shard's sums fit in int64, but those of ten billion rows need Python's integers.
        fits = sum(int(part.max()) for part in parts) < 2**63
        return np.asarray(reduce(np.add, parts[1:], parts[0] if fits else parts[0].astype(object)))

    def finish(self, whole: NDArray[Any]) -> list[Any]:
        results: list[Any] = [None] * self._count
        for place, sums in self._grouped.items():
            results[place] = sums.of_groups(whole)
        for members, sums in self._families:
            for place, result in zip(members, sums.of_members(whole), strict=True):
                results[place] = result
        firsts = np.array([at for _, at, _ in self._others.values()], np.int64)
        fields = whole.take(firsts + np.arange(3)[:, None], mode="clip").tolist()
        for (place, (op, at, more)), size, total, squares in zip(self._others.items(), *fields, strict=True):
            if op == oc.COUNT:
                results[place] = Sums(size, total * U, total * U)
            elif op == oc.TALLY:
                results[place] = whole[at : at + 2 * more].reshape(2, -1).astype(np.float64)
            elif more is None or not (excess := whole[more : more + oc.EXCESS_SLOTS]).any():
                results[place] = Sums(size, total, squares)
            else:
                moved = clipping.moved(excess, whole[at : at + 1])
                results[place] = Sums(size, total, squares, tuple(moved[:, 0].tolist()))
        return results


def _lower(lowering: Lowering, request: Summed) -> _Slots:
    if isinstance(request, Tally):
        return oc.TALLY, *rankings.lower_tally(lowering, request)
    if isinstance(request, Placements):
        return oc.SUM, rankings.lower_placements(lowering, request), None
    value, where, span, is_open, of_units, _, _ = request
    assembler = lowering.assembler
    if of_units:
        first_slot = assembler.with_range(
            oc.UNIT_SUM, 3 + oc.EXCESS_SLOTS, lowering.of_units(value, where), span
        )
        return oc.SUM, first_slot, first_slot + 3 if is_open else None
    if lowering.is_count(value, span):
        if where is None and value.op == "and":
            *first, second, third = lowering.truths(value.args)
            joined = conditions.join(lowering, oc.AND, first) if first else NONE
            return oc.COUNT, assembler.reduce(oc.COUNT_AND, 2, joined, second, third), None
        return oc.COUNT, assembler.reduce(oc.COUNT, 2, lowering.truth(value), lowering.slice(where)), None
    chosen, real = lowering.slice(where), lowering.to_be_rounded(value)
    first_slot = assembler.reduce(oc.SUM, 3, lowering.quantised(real, span), chosen)
    return oc.SUM, first_slot, clipping.lower(lowering, real, span, chosen) if is_open else None


class CellCounts:
    def __init__(self, requests: Sequence[Cells], types: Types, by_unit: bool) -> None:
        if by_unit:
            raise UsageError(
                "A domain counts rows, so each row must be its own unit. Keep one row a key, and drop unit=."
            )
        lowering = Lowering(types)
        for request in requests:
            lowering.assembler.emit(lowering.value(request.cell, INTEGER))
        self._sizes = [request.size for request in requests]
        self.program = lowering.assembler.finish()

    def run(self, bound: BoundProgram) -> list[Ints]:
        counts = [np.zeros(size, np.int64) for size in self._sizes]
        for emitted in bound.rows():
            for histogram, cells in zip(counts, emitted, strict=True):
                histogram += np.bincount(cells, minlength=len(histogram))
        return counts

    def merge(self, parts: Sequence[list[Ints]]) -> list[Ints]:
        return [sum(rest, first) for first, *rest in zip(*parts, strict=True)]

    def finish(self, whole: list[Ints]) -> list[Ints]:
        return whole
