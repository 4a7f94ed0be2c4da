"""Instructions that add one block of rows to the result slots."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from daskholdout._core.scale import SCALE_BITS, U
from daskholdout._engine.kernel import bitmaps
from daskholdout._engine.kernel import machine as mc
from daskholdout._engine.kernel import vectors as vc
from daskholdout._engine.kernel.machine import I64, compiled, instruction, ints
from daskholdout._engine.kernel.opcodes import ROW, TALLY_HEAD, WORDS

_ZEROS = ir.Constant(ir.VectorType(I64, 16), None)


def chosen_and_squared(b: Any, values: Any, chosen: Any, index: Any) -> tuple[Any, Any]:
    """Generate code for 16 quantised values and their squares, which are 0 on rows that are not chosen."""
    value = b.select(vc.mask(b, chosen, index, 16), vc.load(b, values, index, I64, 16), _ZEROS)
    # Keeping the low half drops ROW, and tells LLVM that a 32-bit multiply will do.
    low = b.and_(value, vc.splat(b, I64(2**32 - 1), 16))
    return value, b.lshr(b.mul(low, low), vc.splat(b, I64(SCALE_BITS), 16))


def _sum_block(b: Any, out: Any, values: Any, chosen: Any) -> None:
    sums = [cgutils.alloca_once_value(b, _ZEROS) for _ in range(2)]
    with vc.repeat(b, WORDS * 4) as index:
        for running, term in zip(sums, chosen_and_squared(b, values, chosen, index), strict=True):
            b.store(b.add(b.load(running), term), running)
    for offset, running in enumerate(sums):
        vc.store(b, out, offset, vc.total(b, b.load(running)))


_block_sums = instruction(types.void, 3, _sum_block)


@compiled
def add_values(results: int, values: int, chosen: int, scratch: int) -> None:
    if bitmaps.rows_in_both(chosen, chosen):
        _block_sums(scratch, values, chosen)
        slots, sums = ints(results), ints(scratch)
        slots[0] += sums[0] // ROW
        slots[1] += sums[0] % ROW
        slots[2] += sums[1]


@compiled
def copy(out_at: int, values_at: int, words: int) -> None:
    out, values = ints(out_at), ints(values_at)
    for i in range(words):
        out[i] = values[i]


@compiled
def _close_unit(slots: Any) -> None:
    total, rows = slots[4], slots[5]
    if rows:
        mean, rest = divmod(total, rows)
        mean += 2 * rest + (mean & 1) > rows
        slots[0] += 1
        slots[1] += mean
        slots[2] += mean * mean >> SCALE_BITS
        slots[4] = slots[5] = 0


@compiled
def add_units(results: int, values_at: int, chosen_at: int, ids_at: int, is_last_block: bool) -> None:
    """Sum the units' means as `add_values` sums rows. Slots 3 to 5 hold this unit's id, total and rows."""
    slots, values, chosen, ids = ints(results), ints(values_at), ints(chosen_at), ints(ids_at)
    for w in range(WORDS):
        word = chosen[w]
        while word:
            row = 64 * w + mc.lowest_bit(word)
            word &= word - 1
            if ids[row] != slots[3]:
                _close_unit(slots)
                slots[3] = ids[row]
            slots[4] += values[row] % ROW
            slots[5] += values[row] // ROW
    if is_last_block:
        _close_unit(slots)


@compiled
def _close_tally(slots: Any, bins: int) -> None:
    """Share one unit's weight of U among its rows' bins, so that no partial sum is off by more than 1."""
    rows, seen, given = slots[2], 0, 0
    if rows:
        for at in range(TALLY_HEAD, TALLY_HEAD + bins):
            if slots[at + bins]:
                seen += slots[at + bins]
                slots[at] += seen * U // rows - given
                given, slots[at + bins] = seen * U // rows, 0
        slots[0] += 1
        slots[2] = 0


@compiled
def tally(results: int, binned_at: int, chosen_at: int, ids_at: int, bins: int, is_last_block: bool) -> None:
    """Count rows, or units, by bin.

    The slots hold the number of units, the current unit's id and rows, each bin's weight, and the current
    unit's rows in each bin.
    """
    slots, binned, chosen, ids = ints(results), ints(binned_at), ints(chosen_at), ints(ids_at)
    for w in range(WORDS):
        word = chosen[w]
        while word:
            row = 64 * w + mc.lowest_bit(word)
            word &= word - 1
            if not ids_at:
                slots[0] += 1
                slots[TALLY_HEAD + binned[row]] += 1
                continue
            if ids[row] != slots[1]:
                _close_tally(slots, bins)
                slots[1] = ids[row]
            slots[2] += 1
            slots[TALLY_HEAD + bins + binned[row]] += 1
    if is_last_block:
        _close_tally(slots, bins)
