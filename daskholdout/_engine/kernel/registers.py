"""Gives each instruction's result a place in the working memory. Places are reused."""

import numpy as np

from daskholdout._arrays import Ints
from daskholdout._engine.kernel import machine as mc
from daskholdout._engine.kernel import opcodes as oc
from daskholdout._engine.kernel.truths import BITMAP_BYTES

OFFSETS, READERS = range(2)
# The padding keeps the same row of different registers out of one set of the processor's cache.
_SIZES = 2 * BITMAP_BYTES + 64, 8 * oc.BLOCK + 320


def layout(program: Ints) -> Ints:
    """Return two rows: each instruction's offset, and its number of readers.

    The first is followed by the total size, and the second by the number of counters.
    """
    # Numba takes a second to compile NumPy's `zeros`.
    placed, free, spare = np.zeros((3, 2, len(program) + 1), np.int64)
    _place(program, placed[OFFSETS], placed[READERS], free, spare[0], spare[1])
    return placed


@mc.entry_point
def _place(program: Ints, offsets: Ints, readers: Ints, free: Ints, stacked: Ints, last_use: Ints) -> None:
    """For each size of register, `free` is a stack of offsets, whose height is in `stacked`."""
    count, end = len(program), 0
    for i in range(count):
        for field in range(1, 4):
            used = program[i, field]
            if used >= 0 and last_use[used] != i:
                last_use[used] = i
                # A chain has its own copy of a constant.
                is_chained = oc.FIRST_CHAINED <= program[i, 0] < oc.END_OF_CHAINED
                readers[used] += not (is_chained and program[used, 0] == oc.CONSTANT)
    for i in range(count):
        if program[i, 0] < oc.FIRST_EFFECT:
            size = int(program[i, 0] >= oc.FIRST_NUMBER)
            if stacked[size]:
                stacked[size] -= 1
                offsets[i] = free[size, stacked[size]]
            else:
                offsets[i], end = end, end + _SIZES[size]
        # Operands are released only now, so that no result overwrites its own operand.
        for field in range(1, 4):
            used = program[i, field]
            if used >= 0 and last_use[used] == i and program[used, 0] < oc.FIRST_EFFECT:
                size = int(program[used, 0] >= oc.FIRST_NUMBER)
                free[size, stacked[size]], last_use[used] = offsets[used], -1
                stacked[size] += 1
    offsets[count] = end
    for i in range(count):
        op = program[i, 0]
        is_binned = op == oc.SUM_BY or op == oc.COUNT_BY
        readers[count] += program[i, 5] if is_binned else op == oc.UNIT_SUM or op == oc.UNIT_EXTENT
