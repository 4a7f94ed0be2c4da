"""A program for the kernel: what it holds, and how it is run on one shard's columns."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from daskholdout._arrays import Ints
from daskholdout._engine import fusion, text, text_tables
from daskholdout._engine.columns import Column, Input
from daskholdout._engine.kernel import bitmaps, interpreter
from daskholdout._engine.kernel import opcodes as oc
from daskholdout._engine.kernel.interpreter import Work
from daskholdout._engine.kernel.opcodes import BLOCK
from daskholdout._engine.loops import Shape
from daskholdout._engine.text_tables import Formatted, TextLookup
from daskholdout._engine.windows import Window

OP, A, K, M = 0, 1, 4, 5  # fields of an instruction
_EMITTED_BYTES = 16 << 20
# On a smaller shard, even finding the runs that could be fused takes too long.
_ROWS_WORTH_FUSING = 50_000


class Program:
    """The instructions, and the indices of those that need a shard's own addresses or values filled in."""

    instructions: Ints
    placed: Ints  # its registers

    def __init__(self) -> None:
        self.slots = 0
        self.emitted: list[int] = []
        self.selections: list[int] = []
        self.columns: dict[Input, int] = {}
        self.null_tests: dict[Input, int] = {}
        self.codings: dict[Input, int] = {}
        self.lookups: dict[TextLookup, int] = {}
        self.formats: dict[Formatted, tuple[int, Program]] = {}  # with the program that emits the moments
        self.windows: dict[str, tuple[int, Program, Window]] = {}  # with the program that emits the operands
        self.word_tests: dict[Input, dict[str, int]] = {}
        self.words: dict[str, int] = {}
        self.tables: dict[int, NDArray[Any]] = {}
        self.grids: dict[int, NDArray[Any]] = {}
        self.ranges: dict[int, NDArray[Any]] = {}

    @cached_property
    def runs(self) -> dict[Shape, fusion.Runs]:
        """They depend on nothing in a shard, or the time to compile one would tell of the holdout."""
        return fusion.find(self.instructions, self.placed)


# The work on one split that threads have in hand, and that another may join.
Running = dict[int, Work]


class BoundProgram:
    """A program on one shard's columns. Its `vocabulary` is that of the rows that it last gave."""

    def __init__(
        self, program: Program, columns: Mapping[Input, Column], rows: int, running: Running | None = None
    ) -> None:
        self._program, self._columns, self._rows, self._running = program, columns, rows, running

    def _stretches(self) -> Iterator[int]:
        """Bind the program to as many rows at a time as its text leaves room for, and give their number."""
        read = {source: self._columns[source] for source in self._program.columns}
        for columns, rows in text_tables.stretches(self._program.lookups, read, self._rows):
            self._alive: object = columns, self._bind(columns, rows)
            yield rows
            self._alive = None

    def _bind(self, columns: Mapping[Input, Column], rows: int) -> object:
        """Put the arrays' addresses in the program. Returns the arrays that were made for it."""
        program = self._program
        self._instructions = instructions = program.instructions.copy()
        for number, grid in program.grids.items():
            instructions[number, K] = grid.ctypes.data
        for number, ends in program.ranges.items():
            instructions[number, M] = ends.ctypes.data
        coded = {source: columns[source].codes() for source in program.codings}
        for source, codes in coded.items():
            if codes:
                number = program.codings[source]
                instructions[number, OP] = oc.CODES
                instructions[number, K], instructions[number, M] = codes.addresses
                null_test = program.null_tests[source]
                instructions[null_test, OP], instructions[null_test, A] = oc.KNOWN_INT, number
        for source, number in program.columns.items():
            column, null_test = columns[source], program.null_tests[source]
            instructions[number, K], instructions[number, M] = column.address, column.values.itemsize
            if not column.has_nulls:
                instructions[null_test, OP], instructions[null_test, K] = oc.TRUTH, 1
        for source, tests in program.word_tests.items():
            found = pc.index_in(text.array(list(tests)), columns[source].dictionary)
            instructions[list(tests.values()), K] = found.fill_null(-1).to_numpy()
            instructions[list(tests.values()), M] = 0
        for number, table in program.tables.items():
            # A lookup table's last entry is its null.
            instructions[number, K:] = table.ctypes.data, len(table) - (instructions[number, OP] == oc.LOOKUP)
        computed = []
        for number, of_operands, window in program.windows.values():
            operands = np.concatenate(list(BoundProgram(of_operands, columns, rows).rows()), axis=1)
            computed.append(window(operands))
            instructions[number, K:] = computed[-1].ctypes.data, computed[-1].itemsize
        return coded, computed, self._bind_text(columns, rows)

    def _bind_text(self, columns: Mapping[Input, Column], rows: int) -> object:
        program, instructions = self._program, self._instructions
        if not (program.lookups or program.words or program.emitted):
            return None
        texts = dict[Input | Formatted, Column](columns.items())
        for source, (number, of_moments) in program.formats.items():
            [moments] = np.concatenate(list(BoundProgram(of_moments, columns, rows).rows()), axis=1)
            texts[source] = made = text_tables.formatted(moments, source.format)
            instructions[number, K:] = made.values.ctypes.data, made.values.itemsize
        words = text.array(list(program.words))
        tables, self.vocabulary = text_tables.build(program.lookups, texts, words)
        if program.words:
            instructions[list(program.words.values()), K] = pc.index_in(words, self.vocabulary).to_numpy()
        for number, (entries, null_at) in tables.items():
            instructions[number, K:] = entries.ctypes.data, null_at
        return texts, tables

    def sums(self, start: int = 0, is_shared: bool = False) -> Ints:
        """If `is_shared`, the threads that have the same `running` take over each other's rows.

        Only the total of their sums is then right.
        """
        results, program = np.full(self._program.slots, start, np.int64), self._program
        running = self._running if is_shared and self._running is not None else {}
        interpreter.run(self._works(running), program.placed, results)
        return results

    def _works(self, running: Running) -> Iterator[Work]:
        runs = self._program.runs if self._rows >= _ROWS_WORTH_FUSING else {}
        loops, alive = fusion.bind(runs, len(self._program.instructions), self._rows)
        for rows in self._stretches():
            running[id(self)] = Work.of(self._instructions, 0, rows, loops, (alive, self._alive))
            yield running[id(self)]
            del running[id(self)]
        # Cores differ in speed and start at different times. Smaller tasks would slow a short scan.
        yield from running.copy().values()

    def rows(self) -> Iterator[Ints]:
        """The emitted values, one to a row of the array, for a bounded stretch of the shard at a time."""
        return (values for values, _ in self.selected_rows())

    def selected_rows(self, at_once: bool = False) -> Iterator[tuple[Ints, Iterator[Ints]]]:
        """As `rows`, with the positions in each selection. Those last only until the next are taken."""
        for rows in self._stretches():
            yield from self._selected_rows(rows, at_once)

    def _selected_rows(self, bound_rows: int, at_once: bool) -> Iterator[tuple[Ints, Iterator[Ints]]]:
        emitted, selections = self._program.emitted, self._program.selections
        blocks, block_bytes = -(-bound_rows // BLOCK), 8 * BLOCK * len(emitted) + BLOCK // 8 * len(selections)
        stretch = BLOCK * max(1, blocks if at_once else min(blocks, _EMITTED_BYTES // block_bytes))
        starts = np.cumsum([0, *[stretch] * len(emitted), *[stretch // 64] * len(selections)])
        self._instructions[emitted + selections, K] = starts[:-1]
        for first in range(0, bound_rows or 1, stretch):
            rows, results = min(bound_rows - first, stretch), np.empty(starts[-1], np.int64)
            interpreter.run([Work.of(self._instructions, first, first + rows)], self._program.placed, results)
            values, words = np.split(results, [starts[len(emitted)]])
            yield values.reshape(-1, stretch)[:, :rows], _positions(words.reshape(-1, stretch // 64), rows)


def _positions(selections: Ints, rows: int) -> Iterator[Ints]:
    positions = np.empty(rows, np.int64)
    for bitmap in selections:
        yield positions[: bitmaps.list_rows(bitmap[: -(-rows // 64)], positions)]
