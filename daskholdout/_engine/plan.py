"""A program for the kernel: how it is assembled, bound to one shard's columns, and run."""

import struct
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from daskholdout._arrays import Ints
from daskholdout._engine import text
from daskholdout._engine.columns import Column, Input
from daskholdout._engine.kernel import bitmaps, coding, interpreter, registers
from daskholdout._engine.kernel import opcodes as oc
from daskholdout._engine.kernel.opcodes import BLOCK, NONE
from daskholdout._engine.kernel.searching import search_table

_OP, _A, _K, _M = 0, 1, 4, 5
# Coding a float costs about as much as this many comparisons, and makes each of them several times cheaper.
_FEWEST_CODED = 5
# Ranks among the thresholds cost far more than codes, but never tie with one, which halves a comparison.
_FEWEST_RANKED, _MOST_RANKED = 128, 2**15 - 1
_EMITTED_BYTES = 16 << 20


def bits(number: float) -> int:
    return int(struct.unpack("q", struct.pack("d", number))[0])


class TextLookup(NamedTuple):
    """Steps applied to a text column. A result that is still text becomes its rank in the vocabulary."""

    source: Input
    steps: text.Steps


class Assembler:
    """Collects instructions, each distinct one once, and notes those that depend on the shard."""

    def __init__(self) -> None:
        self._numbers: dict[tuple[int, ...], int] = {}
        self._searches: dict[tuple[int, int, int, bytes], int] = {}
        self.thresholds: dict[int, dict[int, float]] = {}  # by the float's codes, then by the comparison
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

    def add(self, op: int, a: int = NONE, b: int = NONE, c: int = NONE, k: int = 0, m: int = 0) -> int:
        return self._numbers.setdefault((op, a, b, c, k, m), len(self._numbers))

    def _unbound(self, op: int, a: int = NONE, b: int = NONE) -> int:
        """An instruction whose constants the shard will set, and which so equals no other."""
        return self.add(op, a, b, k=len(self._numbers), m=NONE)

    def column(self, source: Input) -> int:
        if source not in self.columns:
            self.columns[source] = column = self._unbound(oc.COLUMN)
            real = source.dtype.kind == "float"
            if real:
                # It becomes CODES if they are worth having, and the test for nulls can then read those.
                self.codings[source] = self.add(oc.SKIP, column)
            self.null_tests[source] = self.add(oc.KNOWN_FLOAT if real else oc.KNOWN_INT, column)
        return self.columns[source]

    def lookup(self, lookup: TextLookup) -> int:
        if lookup not in self.lookups:
            self.lookups[lookup] = self._unbound(oc.LOOKUP, self.column(lookup.source))
        return self.lookups[lookup]

    def text_equals(self, source: Input, word: str) -> int:
        tests = self.word_tests.setdefault(source, {})
        if word not in tests:
            tests[word] = self._unbound(oc.INT_IS, self.column(source), self.null_tests[source])
        return tests[word]

    def rank_of(self, word: str) -> int:
        if word not in self.words:
            self.words[word] = self._unbound(oc.CONSTANT)
        return self.words[word]

    def with_table(self, op: int, a: int, table: NDArray[Any], b: int = NONE) -> int:
        key = op, a, b, table.tobytes()
        if key not in self._searches:
            self._searches[key] = number = self._unbound(op, a, b)
            self.tables[number] = search_table(table) if op == oc.SEARCH_FLOAT else table
        return self._searches[key]

    def float_at_least(self, a: int, known: int, least: float, negate: bool) -> int:
        codes = self.add(oc.SKIP, a)
        number = self.add(oc.FLOAT_AT_LEAST, a, known, codes, bits(least), negate)
        self.thresholds.setdefault(codes, {})[number] = least
        return number

    def reserve(self, slots: int) -> int:
        """Return the first of so many result slots."""
        self.slots += slots
        return self.slots - slots

    def reduce(self, op: int, slots: int, a: int, b: int = NONE, c: int = NONE, m: int = 0) -> int:
        """Return the first of the result slots that the instruction gets."""
        self.add(op, a, b, c, self.slots, m)
        return self.reserve(slots)

    def emit(self, a: int) -> int:
        """Return the values' place among those emitted."""
        self.emitted.append(self._unbound(oc.EMIT, a))
        return len(self.emitted) - 1

    def select(self, truth: int) -> None:
        self.selections.append(self._unbound(oc.EMIT_BITS, truth))

    def finish(self) -> "Plan":
        program = np.fromiter(chain.from_iterable(self._numbers), np.int64).reshape(-1, 6)
        for codes, tests in self.thresholds.items():
            numbers, thresholds = list(tests), np.array(list(tests.values()))
            if _FEWEST_RANKED <= len(tests) <= _MOST_RANKED:
                edges, places = np.unique(thresholds, return_inverse=True)
                program[codes, _OP], self.tables[codes] = oc.RANK, search_table(edges)
                program[numbers, _OP], program[numbers, _A], program[numbers, _K] = (
                    oc.INT_AT_LEAST,
                    codes,
                    places + 1,
                )
            elif len(tests) >= _FEWEST_CODED:
                program[codes, _OP], self.grids[codes] = oc.CODES, coding.grid_over(thresholds)
        return Plan(program, self)


class Plan:
    def __init__(self, program: Ints, parts: Assembler) -> None:
        self.program, self.placed = program, registers.layout(program)
        self.slots, self.emitted, self.tables, self.grids = (
            parts.slots,
            parts.emitted,
            parts.tables,
            parts.grids,
        )
        self.columns, self.null_tests, self.selections = parts.columns, parts.null_tests, parts.selections
        self.codings = {
            source: codes
            for source, codes in parts.codings.items()
            if codes in parts.thresholds and program[codes, _OP] != oc.RANK
        }
        self.lookups, self.word_tests, self.words = parts.lookups, parts.word_tests, parts.words


class BoundPlan:
    """A plan with the addresses of one shard's arrays in it. It keeps those arrays alive."""

    def __init__(self, plan: Plan, columns: Mapping[Input, Column], rows: int) -> None:
        self._plan, self._columns, self._rows = plan, columns, rows
        self._program = program = plan.program.copy()
        for number, grid in plan.grids.items():
            program[number, _K] = grid.ctypes.data
        self._codes = {source: columns[source].codes() for source in plan.codings}
        for source, codes in self._codes.items():
            if codes:
                number = plan.codings[source]
                program[number, [_OP, _K, _M]] = oc.CODES, codes.grid.ctypes.data, codes.values.ctypes.data
                program[plan.null_tests[source], [_OP, _A]] = oc.KNOWN_INT, number
        for source, number in plan.columns.items():
            values = columns[source].values
            program[number, _K:] = values.ctypes.data, values.itemsize
            if not columns[source].has_nulls:
                program[plan.null_tests[source], [_OP, _K]] = oc.TRUTH, 1
        for source, tests in plan.word_tests.items():
            found = pc.index_in(text.array(list(tests)), columns[source].dictionary)
            program[list(tests.values()), _K] = found.fill_null(-1).to_numpy()
            program[list(tests.values()), _M] = 0
        self._tables = plan.tables | self._text_tables()
        for number, table in self._tables.items():
            # A lookup table's last entry is its null.
            program[number, _K:] = table.ctypes.data, len(table) - (program[number, _OP] == oc.LOOKUP)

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
            self._program[list(plan.words.values()), _K] = pc.index_in(words, self.vocabulary).to_numpy()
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
        self._program[emitted + selections, _K] = starts[:-1]
        for first in range(0, self._rows or 1, stretch):
            rows, results = min(self._rows - first, stretch), np.empty(starts[-1], np.int64)
            interpreter.run(self._program, self._plan.placed, first, first + rows, results)
            values, words = np.split(results, [starts[len(emitted)]])
            yield values.reshape(-1, stretch)[:, :rows], _positions(words.reshape(-1, stretch // 64), rows)


def _positions(selections: Ints, rows: int) -> Iterator[Ints]:
    positions = np.empty(rows, np.int64)
    for bitmap in selections:
        yield positions[: bitmaps.list_rows(bitmap[: -(-rows // 64)], positions)]
