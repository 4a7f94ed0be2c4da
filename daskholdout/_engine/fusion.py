"""Finds the runs of float instructions that are worth compiling into one loop each.

The interpreter takes a block through memory at every comparison and sum. A loop keeps the values close,
and gives the same bits. It takes constants and addresses as parameters, so one serves every run of its shape.
"""

import math
import struct
import threading
from collections import Counter
from typing import NamedTuple

import numpy as np

from daskholdout._arrays import Ints
from daskholdout._engine import loops
from daskholdout._engine.kernel import logarithm
from daskholdout._engine.kernel import opcodes as oc
from daskholdout._engine.kernel.opcodes import NONE
from daskholdout._engine.kernel.registers import OFFSETS, READERS
from daskholdout._engine.loops import Shape, Step

# Compiling a shape costs about as much as it saves on this many rows.
_ROWS_WORTH_COMPILING = 4_000_000
_FEWEST_STEPS, _MOST_STEPS = 3, 64
_MOST_SHAPES = 256
# Adding less than this to the largest float rounds back to it.
_CANNOT_OVERFLOW = 1e290

_SUMS = (oc.SUM, oc.SUM_BY, oc.EXTENT)
_TESTS = (oc.KNOWN_FLOAT, oc.FLOAT_AT_LEAST)
_ARITHMETIC = frozenset([*range(oc.FIRST_CHAINED, oc.FIRST_EFFECT), oc.QUICK_LOG]) - {oc.CONSTANT}
_FUSED = frozenset(
    [*_ARITHMETIC, *_SUMS, *_TESTS, oc.FLOAT_EQUAL, oc.AND, oc.OR, oc.NOT, oc.XOR, oc.CONSTANT, oc.SKIP]
)
_READS_ONLY_TRUE_ROWS = {oc.EXCESS: 1, oc.SUM: 1, oc.SUM_BY: 1, oc.CHOOSE: 0}  # of this operand

# What this process knows of each shape: the rows that it has interpreted, or else its loop.
_rows_run: Counter[Shape] = Counter()
_compiled: dict[Shape, loops.Loop] = {}
_lock = threading.Lock()


class Runs(NamedTuple):
    """The runs of one shape."""

    firsts: list[int]
    parameters: Ints  # a row for each run, as `loops` takes it


class _Facts(NamedTuple):
    """Of each instruction."""

    last_readers: list[int]
    last_readers_of_known: list[int]
    offsets: list[int]
    readers: list[int]


def find(instructions: Ints, placed: Ints) -> dict[Shape, Runs]:
    if _ARITHMETIC.isdisjoint(instructions[:, 0].tolist()):
        return {}
    program = instructions.tolist()
    facts = _Facts(*_last_readers(program), placed[OFFSETS].tolist(), placed[READERS].tolist())
    runs: dict[Shape, tuple[list[int], list[list[int]]]] = {}
    for run in _cut(program):
        if sum(program[number][0] in _ARITHMETIC for number in run) >= _FEWEST_STEPS:
            shape, parameters = _shape(program, run, facts)
            firsts, rows = runs.setdefault(shape, ([], []))
            firsts.append(run.start)
            rows.append(parameters)
    return {shape: Runs(firsts, np.array(rows, np.int64)) for shape, (firsts, rows) in runs.items()}


def _last_readers(program: list[list[int]]) -> tuple[list[int], list[int]]:
    """Of each instruction's result, and of which of its rows are known."""
    last, last_of_known = [0] * (len(program) + 1), [0] * (len(program) + 1)
    for number, (op, *operands, _, _) in enumerate(program):
        for field, operand in enumerate(operands if op != oc.SKIP else ()):
            last[operand] = number
            if _READS_ONLY_TRUE_ROWS.get(op) != field:
                last_of_known[operand] = number
    return last, last_of_known


def _cut(program: list[list[int]]) -> list[range]:
    """A run has at most one sum. Only truths follow that, such as which rows were clipped."""
    runs, first, has_sum = [], 0, False
    for number, (op, a, _, c, _, _) in enumerate(program):
        # A stored column may be narrow, and a comparison by codes is quicker than a loop's.
        is_fused = op in _FUSED and not (op in (*_TESTS, oc.SKIP) and program[a][0] == oc.COLUMN)
        is_fused = is_fused and not (op == oc.FLOAT_AT_LEAST and c != NONE and program[c][0] != oc.SKIP)
        if not is_fused or (has_sum and op >= oc.FIRST_NUMBER) or number - first == _MOST_STEPS:
            runs.append(range(first, number))
            first = number + (not is_fused)
            has_sum = False
        has_sum = has_sum or op in _SUMS
    return [*runs, range(first, len(program))]


def _shape(program: list[list[int]], run: range, facts: _Facts) -> tuple[Shape, list[int]]:
    steps: list[Step] = []
    parameters = [0, run.stop]
    places: dict[int, int] = {}

    def add(number: int, step: Step) -> int:
        steps.append(step)
        parameters.extend((number, facts.offsets[number]))
        return len(steps) - 1

    def operand(number: int) -> int:
        # Each use of a constant is a step of its own, so that a shape does not depend on which are equal.
        if number != NONE and program[number][0] == oc.CONSTANT:
            return add(number, Step(oc.CONSTANT, (), _variant(program, number)))
        if number not in places:
            places[number] = add(number, Step(oc.TRUTH if number == NONE else loops.GIVEN))
        return places[number]

    for number in run:
        op, a, b, c, _, _ = program[number]
        if op == oc.CONSTANT:
            # Chains have their own copy of a constant, and do not count among its readers.
            if facts.readers[number]:
                add(number, Step(op, is_kept=True))
        elif op != oc.SKIP:
            operands = tuple(map(operand, (a, b, c)[: loops.OPERANDS[op]]))
            variant = _variant(program, number)
            is_kept = facts.last_readers[number] >= run.stop
            keeps_known = op < oc.FIRST_NUMBER and facts.last_readers_of_known[number] >= run.stop
            places[number] = add(number, Step(op, operands, variant, is_kept, keeps_known))
    return tuple(steps), parameters


def _variant(program: list[list[int]], number: int) -> bool:
    """See `Step.variant`."""
    op, a, _, _, _, m = program[number]

    def constant(operand: int) -> float:
        own_op, _, _, _, k, _ = program[operand]
        return struct.unpack("d", struct.pack("q", k))[0] if own_op == oc.CONSTANT else math.nan

    if op == oc.CONSTANT:
        return not abs(constant(number)) > _CANNOT_OVERFLOW
    if op == oc.QUICK_LOG:
        upper, lower = program[a], program[program[a][1]]
        is_clipped = (upper[0], lower[0]) == (oc.LOWER_TO, oc.RAISE_TO)
        return is_clipped and all(constant(clip[2]) >= logarithm.LEAST_NORMAL for clip in (upper, lower))
    return op in (oc.FLOAT_AT_LEAST, oc.FLOAT_EQUAL) and bool(m)


def bind(runs: dict[Shape, Runs], count: int, rows: int) -> tuple[Ints, object]:
    """For each of `count` instructions, the address of the parameters of a loop that starts there, or 0.

    The second result must stay alive while the program runs.
    """
    addresses, alive = np.zeros(count, np.int64), []
    for shape, (firsts, parameters) in runs.items():
        if loop := _compiled.get(shape) or _compile_if_worthwhile(shape, rows * len(firsts)):
            own = parameters.copy()
            own[:, 0] = loop.address
            addresses[firsts] = range(start := own.ctypes.data, start + own.nbytes, own.strides[0])
            alive.append((loop, own))
    return addresses, alive


def _compile_if_worthwhile(shape: Shape, rows: int) -> loops.Loop | None:
    # While one thread compiles, the others interpret.
    if not _lock.acquire(blocking=False):
        return None
    try:
        if len(_rows_run) > _MOST_SHAPES:
            _rows_run.clear()
        _rows_run[shape] += rows
        if shape not in _compiled and _rows_run[shape] >= _ROWS_WORTH_COMPILING:
            if len(_compiled) == _MOST_SHAPES:
                del _compiled[next(iter(_compiled))]
            _compiled[shape] = loops.build(shape)
            del _rows_run[shape]
        return _compiled.get(shape)
    finally:
        _lock.release()
