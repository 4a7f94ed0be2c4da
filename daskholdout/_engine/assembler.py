"""Puts a program together, instruction by instruction."""

import struct
from collections.abc import Callable
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskholdout._arrays import Floats
from daskholdout._engine.columns import Input
from daskholdout._engine.kernel import coding, registers
from daskholdout._engine.kernel import opcodes as oc
from daskholdout._engine.kernel.opcodes import NONE
from daskholdout._engine.kernel.searching import search_table
from daskholdout._engine.program import OP, A, K, Program
from daskholdout._engine.text_tables import Formatted, TextLookup
from daskholdout._engine.windows import Window

# Coding a float costs about as much as this many comparisons, and makes each of them several times cheaper.
_FEWEST_CODED = 5
# Ranks among the thresholds cost far more than codes, but never tie with one, which halves a comparison.
_FEWEST_RANKED, _MOST_RANKED = 128, 2**15 - 1


def bits(number: float) -> int:
    return int(struct.unpack("q", struct.pack("d", number))[0])


class Assembler:
    """Collects instructions, each distinct one once, and notes those that depend on the shard."""

    def __init__(self) -> None:
        self._numbers: dict[tuple[int, ...], int] = {}
        self._searches: dict[tuple[int, int, int, bytes], int] = {}
        self._thresholds: dict[int, dict[int, float]] = {}  # by the float's codes, then by the comparison
        self._program = Program()

    def add(self, op: int, a: int = NONE, b: int = NONE, c: int = NONE, k: int = 0, m: int = 0) -> int:
        return self._numbers.setdefault((op, a, b, c, k, m), len(self._numbers))

    def so_far(self) -> list[tuple[int, ...]]:
        return list(self._numbers)

    def _unbound(self, op: int, a: int = NONE, b: int = NONE) -> int:
        """Add an instruction whose constants each shard will set, so that it is merged with no other."""
        return self.add(op, a, b, k=len(self._numbers), m=NONE)

    def column(self, source: Input) -> int:
        if source not in self._program.columns:
            self._program.columns[source] = column = self._unbound(oc.COLUMN)
            real = source.dtype.kind == "float"
            if real:
                # It becomes CODES if they are worth having, and the test for nulls can then read those.
                self._program.codings[source] = self.add(oc.SKIP, column)
            self._program.null_tests[source] = self.add(oc.KNOWN_FLOAT if real else oc.KNOWN_INT, column)
        return self._program.columns[source]

    def lookup(self, lookup: TextLookup) -> int:
        if lookup not in self._program.lookups:
            source = lookup.source
            codes = self._program.formats[source][0] if isinstance(source, Formatted) else self.column(source)
            self._program.lookups[lookup] = self._unbound(oc.LOOKUP, codes)
        return self._program.lookups[lookup]

    def formatted(self, source: Formatted, program_of_moments: Callable[[], Program]) -> Formatted:
        if source not in self._program.formats:
            self._program.formats[source] = self._unbound(oc.COLUMN), (moments := program_of_moments())
            for read in moments.columns:
                self.column(read)
        return source

    def window(self, text: str, of_operands: Program, compute: Window) -> int:
        number = self._unbound(oc.COLUMN)
        self._program.windows[text] = number, of_operands, compute
        for read in of_operands.columns:
            self.column(read)
        return number

    def text_equals(self, source: Input, word: str) -> int:
        tests = self._program.word_tests.setdefault(source, {})
        if word not in tests:
            tests[word] = self._unbound(oc.INT_IS, self.column(source), self._program.null_tests[source])
        return tests[word]

    def rank_of(self, word: str) -> int:
        if word not in self._program.words:
            self._program.words[word] = self._unbound(oc.CONSTANT)
        return self._program.words[word]

    def with_table(self, op: int, a: int, table: NDArray[Any], b: int = NONE) -> int:
        key = op, a, b, table.tobytes()
        if key not in self._searches:
            self._searches[key] = number = self._unbound(op, a, b)
            self._program.tables[number] = search_table(table) if op == oc.SEARCH_FLOAT else table
        return self._searches[key]

    def float_at_least(self, a: int, known: int, least: float, negate: bool) -> int:
        codes = self.add(oc.SKIP, a)
        number = self.add(oc.FLOAT_AT_LEAST, a, known, codes, bits(least), negate)
        self._thresholds.setdefault(codes, {})[number] = least
        return number

    def reserve(self, slots: int) -> int:
        """Return the first of so many result slots."""
        self._program.slots += slots
        return self._program.slots - slots

    def reduce(self, op: int, slots: int, a: int, b: int = NONE, c: int = NONE, m: int = 0) -> int:
        """Return the first of the result slots that the instruction gets."""
        first = self._program.slots
        self._numbers[op, a, b, c, first, m] = len(self._numbers)
        self._program.slots += slots
        return first

    def with_range(
        self, op: int, slots: int, operands: tuple[int, int, int], span: tuple[float, float]
    ) -> int:
        """As `reduce`, for an instruction that reads a range's two ends."""
        self._program.ranges[len(self._numbers)] = np.array(span, np.float64)
        return self.reduce(op, slots, *operands)

    def emit(self, a: int) -> int:
        """Have the program output these values, and return their place among its outputs."""
        self._program.emitted.append(self._unbound(oc.EMIT, a))
        return len(self._program.emitted) - 1

    def select(self, truth: int) -> None:
        self._program.selections.append(self._unbound(oc.EMIT_BITS, truth))

    def finish(self) -> Program:
        program = self._program
        program.instructions = np.fromiter(chain.from_iterable(self._numbers), np.int64).reshape(-1, 6)
        for codes, tests in self._thresholds.items():
            self._narrow(codes, list(tests), np.array(list(tests.values())))
        program.codings = {
            source: codes
            for source, codes in program.codings.items()
            if codes in self._thresholds and program.instructions[codes, OP] != oc.RANK
        }
        program.placed = registers.layout(program.instructions)
        return program

    def _narrow(self, codes: int, tests: list[int], thresholds: Floats) -> None:
        """Let many comparisons of one float read two bytes a row in its place."""
        program, instructions = self._program, self._program.instructions
        if _FEWEST_RANKED <= len(tests) <= _MOST_RANKED:
            edges, places = np.unique(thresholds, return_inverse=True)
            instructions[codes, OP], program.tables[codes] = oc.RANK, search_table(edges)
            instructions[tests, OP] = oc.INT_AT_LEAST
            instructions[tests, A], instructions[tests, K] = codes, places + 1
        elif len(tests) >= _FEWEST_CODED:
            instructions[codes, OP], program.grids[codes] = oc.CODES, coding.grid_over(thresholds)
