"""The reductions that read the holdout. They return only integer sums, or a domain's counts."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskholdout._arrays import Ints
from daskholdout._core.sums import SumsTable
from daskholdout._engine import binned_means, clipping, rankings
from daskholdout._engine.binned_counts import Flags
from daskholdout._engine.kernel import opcodes as oc
from daskholdout._engine.kernel.opcodes import NONE
from daskholdout._engine.lowering import conditions
from daskholdout._engine.lowering.core import Lowering
from daskholdout._engine.program import BoundProgram
from daskholdout._engine.rankings import Placements, Tally
from daskholdout._engine.table_layout import Binned, Slots, TableLayout
from daskholdout._query.dtypes import INTEGER
from daskholdout._query.measures import Mean
from daskholdout._query.requests import Cells
from daskholdout._query.typecheck import Types
from daskholdout.errors import UsageError

Summed = Mean | Tally | Placements


class Summation:
    def __init__(self, measures: Sequence[Summed], types: Types, by_unit: bool) -> None:
        self._by_unit, lowering = by_unit, Lowering(types)
        flags, cuts = Flags(lowering), dict[Any, Any]()
        binned, ungrouped = list[Binned](), dict[int, Mean]()
        for at, mean in enumerate(measures):
            if type(mean) is not Mean or mean.of_units:
                continue
            if mean.by:
                binned.append(([at], binned_means.by_groups(lowering, flags, mean, cuts)))
            else:
                ungrouped[at] = mean
        binned += binned_means.find(lowering, flags, ungrouped)
        flags.lower()
        others = sorted(set(range(len(measures))).difference(*[places for places, _ in binned]))
        _lower_shared(lowering, ungrouped.values())
        alone = {at: _lower(lowering, measures[at]) for at in others}
        self.program, self._layout = lowering.assembler.finish(), TableLayout(measures, alone, binned)

    def __getstate__(self) -> dict[str, Any]:
        """Pickle only what workers need."""
        return {"program": self.program, "_by_unit": self._by_unit}

    def run(self, bound: BoundProgram) -> NDArray[Any]:
        # A unit's rows must come in order, to one thread.
        return bound.sums(is_shared=not self._by_unit)

    def merge(self, parts: Sequence[NDArray[Any]]) -> NDArray[Any]:
        # A shard's sums fit in int64, but those of ten billion rows need Python's integers.
        fits = sum(int(part.max()) for part in parts) < 2**63
        return np.asarray(reduce(np.add, parts[1:], parts[0] if fits else parts[0].astype(object)))

    def finish(self, whole: NDArray[Any]) -> SumsTable:
        return self._layout.read(whole)


def _lower_shared(lowering: Lowering, means: Iterable[Mean]) -> None:
    """Put the conditions that recur first, column by column, so that a block of each is fetched once."""
    tests = [test for mean in means if mean.value.op == "and" for test in mean.value.args]
    texts = [test.text for test in tests]
    by_text = dict(zip(texts, tests, strict=True))
    shared = [by_text[text] for text, count in Counter(texts).items() if count > 1]
    lowering.truths(sorted(shared, key=lambda test: test.args[:1]))


def _lower(lowering: Lowering, request: Summed) -> Slots:
    if not isinstance(request, Mean):
        if isinstance(request, Tally):
            return oc.TALLY, *rankings.lower_tally(lowering, request)
        return oc.SUM, rankings.lower_placements(lowering, request), NONE
    value, where, span, is_open, of_units, _, _ = request
    assembler = lowering.assembler
    if of_units:
        first_slot = assembler.with_range(
            oc.UNIT_SUM, 3 + oc.EXCESS_SLOTS, lowering.of_units(value, where), span
        )
        return oc.SUM, first_slot, first_slot + 3 if is_open else NONE
    if lowering.is_count(value, span):
        if where is None and value.op == "and":
            truths = lowering.truths(value.args)
            if len(truths) != 3:
                truths[:-2] = [conditions.join(lowering, oc.AND, truths[:-2] or truths[:1])]
            return oc.COUNT, assembler.reduce(oc.COUNT_AND, 2, truths[0], truths[1], truths[2]), NONE
        return oc.COUNT, assembler.reduce(oc.COUNT, 2, lowering.truth(value), lowering.slice(where)), NONE
    chosen, real = lowering.slice(where), lowering.to_be_rounded(value)
    first_slot = assembler.reduce(oc.SUM, 3, lowering.quantised(real, span), chosen)
    return oc.SUM, first_slot, clipping.lower(lowering, real, span, chosen) if is_open else NONE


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
