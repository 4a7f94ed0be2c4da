"""Instructions that add one block of rows to the result slots."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from daskholdout._core.scale import SCALE_BITS, U
from daskholdout._engine.kernel import bitmaps
from daskholdout._engine.kernel import machine as mc
from daskholdout._engine.kernel import vectors as vc
from daskholdout._engine.kernel.machine import I64, compiled, floats, instruction, ints
from daskholdout._engine.kernel.opcodes import (
    BIN_BYTES,
    BLOCK,
    EXCESS_SLOTS,
    EXTENT_LANES,
    LIMB_BITS,
    LIMB_PRECISION,
    LIMBS,
    ROW,
    WORDS,
)

_ZEROS = ir.Constant(ir.VectorType(I64, 16), None)


def chosen_and_squared(b: Any, values: Any, is_chosen: Any) -> tuple[Any, Any]:
    """Generate code for quantised values and their squares, which are 0 on rows that are not chosen."""
    value = b.select(is_chosen, values, vc.like(values, 0))
    # Keeping the low half drops ROW, and tells LLVM that a 32-bit multiply will do.
    low = b.and_(value, vc.like(values, 2**32 - 1))
    return value, b.lshr(b.mul(low, low), vc.like(values, SCALE_BITS))


def add_to_slots(b: Any, slots: Any, values: Any, squares: Any) -> None:
    """Generate code that adds a block's sums, which are still in lanes, to the three slots of a SUM."""
    total = vc.total(b, values)
    for slot, term in enumerate([b.udiv(total, I64(ROW)), b.urem(total, I64(ROW)), vc.total(b, squares)]):
        vc.store(b, slots, slot, b.add(vc.load(b, slots, slot, I64), term))


def _sum_block(b: Any, slots: Any, values: Any, chosen: Any) -> None:
    sums = [cgutils.alloca_once_value(b, _ZEROS) for _ in range(2)]
    with vc.repeat(b, WORDS * 4) as index:
        terms = chosen_and_squared(b, vc.load(b, values, index, I64, 16), vc.mask(b, chosen, index, 16))
        for running, term in zip(sums, terms, strict=True):
            b.store(b.add(b.load(running), term), running)
    add_to_slots(b, slots, *map(b.load, sums))


_block_sums = instruction(types.void, 3, _sum_block)


@compiled
def add_values(results: int, values: int, chosen: int) -> None:
    if bitmaps.rows_in_both(chosen, chosen):
        _block_sums(results, values, chosen)


@compiled
def copy(out_at: int, values_at: int, words: int) -> None:
    out, values = ints(out_at), ints(values_at)
    for i in range(words):
        out[i] = values[i]


@compiled
def unit_totals(out_at: int, values_at: int, chosen_at: int, ids_at: int, rows: int, state_at: int) -> int:
    """List the totals of the units that end in this block, and return their number.

    `rows` is negative in the last block. The state holds the total of a unit that goes on, and a flag.
    """
    out, values, state = floats(out_at), floats(values_at), floats(state_at)
    chosen, ids = ints(chosen_at), ints(ids_at)
    total, unit, place = state[0], ids[0] if state[1] else -1, 0 if state[1] else -1
    out[0] = total
    for w in range(WORDS):
        word = chosen[w]
        while word:
            row = 64 * w + mc.lowest_bit(word)
            word &= word - 1
            if values[row] == values[row]:
                # Where units end cannot be predicted, so masks take the place of branches.
                goes_on = -np.int64(ids[row] == unit)
                total = mc.as_float(mc.as_bits(total) & goes_on) + values[row]
                place += 1 + int(goes_on)
                unit = ids[row]
                out[place] = total
    state[0], state[1] = total, rows > 0 and ids[BLOCK] == unit
    return place if state[1] else place + 1


@compiled
def add_totals(results: int, totals_at: int, count: int, range_at: int) -> None:
    slots, totals, low, high = ints(results), floats(totals_at), floats(range_at)[0], floats(range_at)[1]
    size = total = squares = beyond = 0
    for at in range(count):
        clipped = low if totals[at] < low else high if totals[at] > high else totals[at]
        is_known = clipped == clipped
        scaled = np.int32(np.rint((clipped - low) / (high - low) * U if is_known else 0.0))
        size += is_known
        total += int(scaled)
        squares += int(np.int64(scaled) * scaled >> SCALE_BITS)
        beyond += clipped != totals[at]
    slots[0] += size
    slots[1] += total
    slots[2] += squares
    for at in range(count if beyond else 0):
        if totals[at] < low or totals[at] > high:
            _add_cut_off(results + 8 * 3, totals[at], low, high)


@compiled
def extend(results: int, totals_at: int, count: int) -> None:
    ends, totals = floats(results), floats(totals_at)
    least, most = ends[0], -ends[EXTENT_LANES]
    for at in range(count):
        if abs(totals[at]) < math.inf:
            least, most = min(least, totals[at]), max(most, totals[at])
    ends[0], ends[EXTENT_LANES] = least, -most


@compiled
def add_excess(results: int, values_at: int, chosen_at: int, bins_at: int, range_at: int) -> None:
    values, chosen, low, high = floats(values_at), ints(chosen_at), floats(range_at)[0], floats(range_at)[1]
    for w in range(WORDS):
        word = chosen[w]
        while word:
            row = 64 * w + mc.lowest_bit(word)
            word &= word - 1
            slots = results + 8 * EXCESS_SLOTS * (mc.ints32(bins_at)[row] // BIN_BYTES if bins_at else 0)
            _add_cut_off(slots, values[row], low, high)


@compiled
def _add_cut_off(slots: int, value: float, low: float, high: float) -> None:
    """Sum what clipping cuts off as integers, whatever its size, so that no second scan is needed."""
    is_above = value > high
    excess, limb = (value - high if is_above else low - value) / (high - low), 0
    while limb < LIMBS and not excess < 1:
        excess, limb = excess / 2**LIMB_BITS, limb + 1
    ints(slots)[is_above * (LIMBS + 1) + limb] += math.ceil(excess * 2**LIMB_PRECISION) if limb < LIMBS else 1


@compiled
def tally(results: int, binned_at: int, chosen_at: int) -> None:
    slots, binned, chosen = ints(results), ints(binned_at), ints(chosen_at)
    for w in range(WORDS):
        word = chosen[w]
        while word:
            slots[binned[64 * w + mc.lowest_bit(word)]] += 1
            word &= word - 1
