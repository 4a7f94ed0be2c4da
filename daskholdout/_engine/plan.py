"""A program for the kernel: what it holds, and how it is run on one shard's columns."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from daskholdout._arrays import Ints
from daskholdout._engine import text
from daskholdout._engine.columns import Column, Input
from daskholdout._engine.kernel import bitmaps, interpreter
from daskholdout._engine.kernel import opcodes as oc
from daskholdout._engine.kernel.opcodes import BLOCK

OP, A, K, M = 0, 1, 4, 5  # fields of an instruction
_EMITTED_BYTES = 16 << 20


class TextLookup(NamedTuple):
    """Steps applied to a text column. A result that is still text becomes its rank in the vocabulary."""

    source: Input
    steps: text.Steps


class Plan:
    """The program, and the numbers of those instructions that each shard must complete."""

    program: Ints
    placed: Ints  # its registers

    def __init__(self) -> None:
        self.slots = 0
        self.emitted: list[int] = []
        self.selections: list[int] = []
        self.columns: dict[Input, int] = {}
        self.null_tests: dict[Input, int] = {}
        self.codings: dict[Input, int] = {}
        self.lookups: dict[TextLookup, int] = {}
        self.word_tests: dict[Input, dict[str, int]] = {}
        self.words: dict[str, int] = {}
        self.tables: dict[int, NDArray[Any]] = {}
        self.grids: dict[int, NDArray[Any]] = {}


class BoundPlan:
    """A plan with the addresses of one shard's arrays in it. It keeps those arrays alive."""

    def __init__(self, plan: Plan, columns: Mapping[Input, Column], rows: int) -> None:
        self._plan, self._columns, self._rows = plan, columns, rows
        self._program = program = plan.program.copy()
        for number, grid in plan.grids.items():
            program[number, K] = grid.ctypes.data
        self._codes = {source: columns[source].codes() for source in plan.codings}
        for source, codes in self._codes.items():
            if codes:
                number = plan.codings[source]
                program[number, [OP, K, M]] = oc.CODES, codes.grid.ctypes.data, codes.values.ctypes.data
                program[plan.null_tests[source], [OP, A]] = oc.KNOWN_INT, number
        for source, number in plan.columns.items():
            values = columns[source].values
            program[number, K:] = values.ctypes.data, values.itemsize
            if not columns[source].has_nulls:
                program[plan.null_tests[source], [OP, K]] = oc.TRUTH, 1
        for source, tests in plan.word_tests.items():
            found = pc.index_in(text.array(list(tests)), columns[source].dictionary)
            program[list(tests.values()), K] = found.fill_null(-1).to_numpy()
            program[list(tests.values()), M] = 0
        self._tables = plan.tables | self._text_tables()
        for number, table in self._tables.items():
            # A lookup table's last entry is its null.
            program[number, K:] = table.ctypes.data, len(table) - (program[number, OP] == oc.LOOKUP)

    def _text_tables(self) -> dict[int, Ints]:
        plan = self._plan
        results = {
            number: text.apply(steps, self._columns[source].dictionary)
            for (source, steps), number in plan.lookups.items()
        }
        ranked = [number for number, result in results.items() if result.type == pa.large_string()]
        if ranked or plan.words:
            words = text.array(list(plan.words))
            self.vocabulary = pa.concat_arrays([words, *map(results.get, ranked)]).unique().drop_null().sort()
            self._program[list(plan.words.values()), K] = pc.index_in(words, self.vocabulary).to_numpy()
            results |= {number: pc.index_in(results[number], self.vocabulary) for number in ranked}
        return {number: text.lookup_table(result) for number, result in results.items()}

    def sums(self, start: int = 0) -> Ints:
        results = np.full(self._plan.slots, start, np.int64)
        interpreter.run(self._program, self._plan.placed, 0, self._rows, results)
        return results

    def rows(self) -> Iterator[Ints]:
        """The emitted values, one to a row of the array, for a bounded stretch of the shard at a time."""
        return (values for values, _ in self.selected_rows())

    def selected_rows(self, at_once: bool = False) -> Iterator[tuple[Ints, Iterator[Ints]]]:
        """As `rows`, with the positions in each selection. Those last only until the next are taken."""
        emitted, selections = self._plan.emitted, self._plan.selections
        blocks, block_bytes = -(-self._rows // BLOCK), 8 * BLOCK * len(emitted) + BLOCK // 8 * len(selections)
        stretch = BLOCK * max(1, blocks if at_once else min(blocks, _EMITTED_BYTES // block_bytes))
        starts = np.cumsum([0, *[stretch] * len(emitted), *[stretch // 64] * len(selections)])
        self._program[emitted + selections, K] = starts[:-1]
        for first in range(0, self._rows or 1, stretch):
            rows, results = min(self._rows - first, stretch), np.empty(starts[-1], np.int64)
            interpreter.run(self._program, self._plan.placed, first, first + rows, results)
            values, words = np.split(results, [starts[len(emitted)]])
            yield values.reshape(-1, stretch)[:, :rows], _positions(words.reshape(-1, stretch // 64), rows)


def _positions(selections: Ints, rows: int) -> Iterator[Ints]:
    positions = np.empty(rows, np.int64)
    for bitmap in selections:
        yield positions[: bitmaps.list_rows(bitmap[: -(-rows // 64)], positions)]
