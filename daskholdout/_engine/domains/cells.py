"""The reduction that counts the rows in each cell of a domain."""

from collections.abc import Sequence

import numpy as np

from daskholdout._arrays import Ints
from daskholdout._engine.lowering.core import Lowering
from daskholdout._engine.program import BoundProgram
from daskholdout._query.dtypes import INTEGER
from daskholdout._query.requests import Cells
from daskholdout._query.typecheck import Types
from daskholdout.errors import UsageError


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
