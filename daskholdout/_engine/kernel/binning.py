"""Adds one block to sums and counts that are kept for each bin.

Each row adds to a 16-byte counter of its bin, without a branch. A counter packs several fields, which are
unpacked into the results before any can overflow. A bin has four counters, which rows take in turn, so that
a run of rows in one bin does not wait on its own stores.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from daskholdout._engine.kernel import machine as mc
from daskholdout._engine.kernel import vectors as vc
from daskholdout._engine.kernel.machine import I8, I32, I64, compiled, instruction, ints
from daskholdout._engine.kernel.opcodes import BIN_BYTES, FLAGS, ROW, SUM_BY, WORDS
from daskholdout._engine.kernel.reductions import chosen_and_squared

BLOCKS_BETWEEN_UNPACKING = 32

# For each byte of flags, a counter with a 16-bit field for each bit.
_FLAG_COUNTERS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], 1, bitorder="little").astype(np.int16)


def _add_counter(b: Any, counters: Any, bins: Any, row: Any, turn: int, counter: Any) -> None:
    at = b.add(counters, b.zext(vc.load(b, bins, row, I32), I64))
    vc.store(b, at, turn % 4, b.add(vc.load(b, at, turn % 4, I64, 2), counter))


def add_tile(b: Any, counters: Any, bins: Any, index: Any, values: Any, squares: Any) -> None:
    lanes = values.type.count
    for lane, row in enumerate(vc.parts(b, index, lanes)):
        _add_counter(b, counters, bins, row, lane, vc.pick(b, values, squares, [lane, lanes + lane]))


def _add_values(b: Any, counters: Any, values: Any, chosen: Any, bins: Any) -> None:
    with (
        vc.repeat(b, WORDS * 4) as index,
        b.if_then(b.icmp_signed("!=", word := vc.load(b, chosen, index, mc.I16), word.type(0))),
    ):
        terms = chosen_and_squared(b, vc.load(b, values, index, I64, 16), vc.mask(b, chosen, index, 16))
        add_tile(b, counters, bins, index, *terms)


def _add_flags(b: Any, counters: Any, flags: Any, bins: Any, flag_counters: Any) -> None:
    with vc.repeat(b, WORDS * 8) as index:
        eight = vc.load(b, flags, index, I64)
        for lane, row in enumerate(vc.parts(b, index, 8)):
            byte = b.and_(b.lshr(eight, I64(8 * lane)), I64(0xFF))
            _add_counter(b, counters, bins, row, lane, vc.load(b, flag_counters, byte, I64, 2))


def _set_flags(b: Any, out: Any, before: Any, first: Any, second: Any, place: Any) -> None:
    zero = ir.Constant(ir.VectorType(I8, 32), None)
    bits = [vc.splat(b, b.trunc(b.shl(I64(bit), place), I8), 32) for bit in (1, 2)]
    with vc.repeat(b, WORDS * 2) as index:
        flags = b.select(b.icmp_signed("==", place, I64(0)), zero, vc.load(b, before, index, I8, 32))
        for bitmap, bit in zip((first, second), bits, strict=True):
            flags = b.or_(flags, b.select(vc.mask(b, bitmap, index, 32), bit, zero))
        vc.store(b, out, index, flags)


_values_to_bins, _flags_to_bins = (instruction(types.void, 4, each) for each in (_add_values, _add_flags))
_two_flags = instruction(types.void, 5, _set_flags)


@compiled
def add(op: int, counters: int, a: int, chosen: int, bins: int) -> None:
    if op == SUM_BY:
        _values_to_bins(counters, a, chosen, bins)
    else:
        _flags_to_bins(counters, a, bins, np.int64(_FLAG_COUNTERS.ctypes.data))


@compiled
def set_flags(
    out: int, before: int, true_at: int, known_at: int, where_at: int, place: int, scratch: int
) -> None:
    """Set flag `place` on the rows of `where` that are known, and the next flag on those that are true."""
    true, known, where, both = ints(true_at), ints(known_at), ints(where_at), ints(scratch)
    for w in range(WORDS):
        both[w], both[WORDS + w] = known[w] & where[w], true[w] & where[w]
    _two_flags(out, before if place else out, scratch, scratch + 8 * WORDS, place)


@compiled
def _unpack_values(results: int, counters_at: int, bins: int) -> None:
    for at in range(bins):
        slots, counters = ints(results + 24 * at), ints(counters_at + BIN_BYTES * at)
        for word in range(0, BIN_BYTES // 8, 2):
            slots[0] += counters[word] // ROW
            slots[1] += counters[word] % ROW
            slots[2] += counters[word + 1]
            counters[word] = counters[word + 1] = 0


@compiled
def _unpack_flags(results: int, counters_at: int, bins: int) -> None:
    for at in range(bins):
        slots, fields = ints(results + 8 * FLAGS * at), mc.ints16(counters_at + BIN_BYTES * at)
        for field in range(BIN_BYTES // 2):
            slots[field % FLAGS] += fields[field] & 0xFFFF
            fields[field] = 0


@compiled
def unpack(op: int, results: int, counters: int, bins: int) -> None:
    _unpack_values(results, counters, bins) if op == SUM_BY else _unpack_flags(results, counters, bins)
