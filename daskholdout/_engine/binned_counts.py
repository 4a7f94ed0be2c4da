"""Counts in each bin. A pass takes eight flags of each row, as one byte.

Counts that are made of the same two truths share one table of four, as a model's accuracy, precision, recall
and F1 do.
"""

from collections import Counter
from collections.abc import Sequence
from functools import reduce
from operator import and_
from typing import NamedTuple

from daskholdout._engine.kernel import opcodes as oc
from daskholdout._engine.kernel.opcodes import NONE
from daskholdout._engine.lowering import conditions
from daskholdout._engine.lowering.core import Lowering

# Two truths that are true, false or null have nine cases. A set of cases is nine bits.
_ALL_CASES = 0b111_111_111
_TRUE_AND_FALSE_CASES = (0b000_000_111, 0b000_111_000), (0b001_001_001, 0b010_010_010)
_BOTH_KNOWN = 0b000_011_011
# Logic that is nested deeper is taken as one truth.
_DEEPEST = 3


# A slot of the first bin, and how many times it counts toward the size, the total and the squares.
Term = tuple[int, int, int, int]
# The rows of each set of cases, from the known rows and the true ones. Bit 0 is true, and bit 1 false.
_FROM_FLAGS = (0, 0), (0, 1), (1, -1), (1, 0)


class Count(NamedTuple):
    truth: int
    within: Sequence[int]
    has_bin: int
    bin_of_row: int
    bins: int
    terms: list[Term]

    def add_pair(self, slot: int, counted: int, true: int) -> None:
        """Count the rows of two sets of cases, by a pair of flags."""
        (size, more), (total, more_true) = _FROM_FLAGS[counted & 0b11], _FROM_FLAGS[true & 0b11]
        self.terms.extend([(slot, size, total, total), (slot + 1, more, more_true, more_true)])


class Flags:
    def __init__(self, lowering: Lowering) -> None:
        self._lowering = lowering
        self._counts: list[Count] = []
        self._slots: dict[tuple[int, ...], int] = {}
        # For each way to bin, the byte that is being filled: its first slot, its flags and the next place.
        self._open: dict[tuple[int, int], tuple[int, int, int]] = {}

    def count(
        self, truth: int, within: Sequence[int], has_bin: int, bin_of_row: int, bins: int
    ) -> list[Term]:
        """Among the rows where all of `within` hold, those where the truth is known, and where it is true.

        `lower` fills in the terms.
        """
        self._counts.append(Count(truth, within, has_bin, bin_of_row, bins, []))
        return self._counts[-1].terms

    def lower(self) -> None:
        program = self._lowering.assembler.so_far() if self._counts else []
        tables = [_table(program, count) for count in self._counts]
        sharers = Counter(table[0] for table in tables if table)
        for count, table in zip(self._counts, tables, strict=True):
            if table and sharers[table[0]] > 1:
                self._read_off(count, *table)
            else:
                count.add_pair(self._pair(count, count.truth, count.within), 0b11, 0b01)
        for bins in list(self._open):
            self._close(bins)

    def _read_off(self, count: Count, truths: tuple[int, int], counted: int, true: int) -> None:
        first, second = truths
        for shift, side in ((0, first), (3, self._lowering.add(oc.NOT, first))):
            if counted >> shift & 0b11:
                count.add_pair(self._pair(count, second, [side]), counted >> shift, true >> shift)

    def _pair(self, count: Count, truth: int, within: Sequence[int]) -> int:
        """The slot for the chosen rows where the truth is known. That for true rows follows."""
        assembler, bins = self._lowering.assembler, (count.bin_of_row, count.bins)
        chosen = conditions.join(self._lowering, oc.AND, [count.has_bin, *within])
        if (key := (truth, chosen, *bins)) not in self._slots:
            first, flags, place = self._open.get(bins) or (assembler.reserve(oc.FLAGS * count.bins), NONE, 0)
            self._open[bins] = first, assembler.add(oc.FLAG, flags, truth, chosen, place), place + 2
            self._slots[key] = first + place
            if place + 2 == oc.FLAGS:
                self._close(bins)
        return self._slots[key]

    def _close(self, bins: tuple[int, int]) -> None:
        first, flags, _ = self._open.pop(bins)
        self._lowering.assembler.add(oc.COUNT_BY, flags, NONE, bins[0], first, bins[1])


def _table(program: Sequence[tuple[int, ...]], count: Count) -> tuple[tuple[int, int], int, int] | None:
    """If a count needs two truths to be known and no others: those, its cases, and its true cases."""
    leaves: set[int] = set()
    cases_of: dict[int, tuple[int, int]] = {}

    def cases(number: int, depth: int = 0) -> tuple[int, int]:
        """Where the truth is true, and where it is false."""
        if number == NONE:
            return _ALL_CASES, 0
        op, a, b, c, _, _ = program[number]
        if depth == _DEEPEST or not oc.AND <= op <= oc.XOR:
            leaves.add(number)
            return cases_of.get(number, (0, 0))
        true_a, false_a = cases(a, depth + 1)
        if op == oc.NOT:
            return false_a, true_a
        true_b, false_b = cases(b, depth + 1)
        if op == oc.XOR:
            return true_a & false_b | false_a & true_b, true_a & true_b | false_a & false_b
        true_c, false_c = cases(c, depth + 1)
        if op == oc.AND:
            return true_a & true_b & true_c, false_a | false_b | false_c
        return true_a | true_b | true_c, false_a & false_b & false_c

    for number in (count.truth, *count.within):
        cases(number)
    if len(leaves) != 2:
        return None
    first, second = sorted(leaves)
    cases_of[first], cases_of[second] = _TRUE_AND_FALSE_CASES
    true, false = cases(count.truth)
    counted = reduce(and_, [cases(number)[0] for number in count.within], true | false)
    return ((first, second), counted, counted & true) if counted and not counted & ~_BOTH_KNOWN else None
