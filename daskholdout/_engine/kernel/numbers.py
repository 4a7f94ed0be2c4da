"""Arithmetic on one block. It never fails: overflow, division by zero and bad casts give null."""

import math
from typing import Any

import numpy as np

from daskholdout._engine.kernel import machine as mc
from daskholdout._engine.kernel import opcodes as oc
from daskholdout._engine.kernel.machine import compiled, floats, ints
from daskholdout._engine.kernel.opcodes import BLOCK, NULL_INT

_DAY = 86_400 * 10**6


@compiled
def _rare_float(op: int, x: float, y: float) -> float:
    if math.isnan(x) or math.isnan(y):
        return math.nan
    if op == oc.FLOORDIV:
        return float(np.floor(x / y))
    if op == oc.MOD:
        return x - y * float(np.floor(x / y))
    if op == oc.POW:
        return float(x**y)
    if op == oc.LOG:
        return math.log(x)
    if op == oc.EXP:
        return math.exp(x)
    if op == oc.SQRT:
        return math.sqrt(x)
    return float(np.floor(x) if op == oc.FLOOR else np.ceil(x) if op == oc.CEIL else np.rint(x))


@compiled
def rare_arithmetic(op: int, out_at: int, a_at: int, b_at: int) -> None:
    out, a, b = floats(out_at), floats(a_at), floats(b_at)
    for i in range(BLOCK):
        result = _rare_float(op, a[i], b[i])
        out[i] = result if abs(result) < math.inf else math.nan


@compiled
def _checked_sum(x: int, y: int) -> int:
    total = x + y
    return NULL_INT if (x == NULL_INT) | (y == NULL_INT) | ((x ^ total) & (y ^ total) < 0) else total


@compiled
def _rare_int(op: int, x: int, y: int) -> int:
    if x == NULL_INT:
        return NULL_INT
    if op == oc.INT_RAISE_TO:
        return max(x, y)
    if op == oc.INT_LOWER_TO:
        return x if y == NULL_INT else min(x, y)
    if op == oc.INT_ABS:
        return abs(x)
    if y == NULL_INT:
        return NULL_INT
    if op == oc.INT_MUL:
        return NULL_INT if mc.product_overflows(x, y) else x * y
    if y == 0:
        return NULL_INT
    return x // y if op == oc.INT_FLOORDIV else x % y


@compiled
def int_arithmetic(op: int, out_at: int, a_at: int, b_at: int) -> None:
    out, a, b = ints(out_at), ints(a_at), ints(b_at)
    if op == oc.INT_ADD:
        for i in range(BLOCK):
            out[i] = _checked_sum(a[i], b[i])
    elif op == oc.INT_SUB:
        for i in range(BLOCK):
            out[i] = _checked_sum(a[i], NULL_INT if b[i] == NULL_INT else ~b[i] + 1)
    else:
        for i in range(BLOCK):
            out[i] = _rare_int(op, a[i], b[i])


@compiled
def _from_ints(op: int, out_at: int, a: Any, null: int, k: int, m: int) -> None:
    out = ints(out_at)
    if op == oc.WIDEN_INT:
        for i in range(BLOCK):
            out[i] = NULL_INT if a[i] == null else a[i]
    elif op == oc.INT_TO_FLOAT:
        real = floats(out_at)
        for i in range(BLOCK):
            real[i] = math.nan if a[i] == null else a[i]
    elif op == oc.BIN:
        offsets = mc.ints32(out_at)
        # With ends of the column's own type, the comparisons take a few times as many rows at once.
        narrow, most = type(a[0]), -(null + 1)
        low, high = narrow(min(max(k - 1, null), most)), narrow(min(max(k + m - 1, null), most))
        before, nothing = min(max(k - 1, high - m), most), narrow(null)
        for i in range(BLOCK):
            offsets[i] = 0 if a[i] == nothing else (min(max(a[i], low), high) - before) * oc.BIN_BYTES
    elif m == oc.NONE:
        bitmap = ints(k)
        for i in range(BLOCK):
            out[i] = NULL_INT if a[i] == null else bitmap[a[i] >> 6] >> (a[i] & 63) & 1
    else:
        table = ints(k)
        for i in range(BLOCK):
            out[i] = table[m if a[i] == null else a[i]]


@compiled
def from_ints(op: int, out: int, a: int, width: int, k: int, m: int) -> None:
    null = -1 << (8 * width - 1)
    if width == 1:
        _from_ints(op, out, mc.ints8(a), null, k, m)
    elif width == 2:
        _from_ints(op, out, mc.ints16(a), null, k, m)
    elif width == 4:
        _from_ints(op, out, mc.ints32(a), null, k, m)
    else:
        _from_ints(op, out, ints(a), null, k, m)


@compiled
def _edges_at_most(edges: Any, count: int, x: float) -> int:
    """Count the edges that are at most `x`, by a binary search with no branch that depends on the data."""
    base = 0
    while count > 1:
        half = count >> 1
        base = base + half if edges[base + half - 1] <= x else base
        count -= half
    return base + (1 if count and edges[base] <= x else 0)


@compiled
def _calendar(part: int, moment: int) -> int:
    days = moment // _DAY
    if part == oc.WEEKDAY:
        return (days + 3) % 7 + 1
    # Years that start in March put the leap day last, and repeat every 400 years of 146,097 days.
    era, day_of_era = divmod(days + 719_468, 146_097)
    year_of_era = (day_of_era - day_of_era // 1460 + day_of_era // 36_524 - day_of_era // 146_096) // 365
    since_march = day_of_era - (365 * year_of_era + year_of_era // 4 - year_of_era // 100)
    months_since_march = (5 * since_march + 2) // 153
    month = (months_since_march + 2) % 12 + 1
    year = 400 * era + year_of_era + (month <= 2)
    if part == oc.YEAR:
        return year
    if part == oc.QUARTER:
        return (month + 2) // 3
    if part == oc.MONTH:
        return month
    if part == oc.DAY:
        return since_march - (153 * months_since_march + 2) // 5 + 1
    leap = year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)
    return since_march - 305 if month <= 2 else since_march + 60 + leap


@compiled
def convert(op: int, out_at: int, a_at: int, k: int, m: int) -> None:
    out, whole, real = ints(out_at), ints(a_at), floats(a_at)
    if op == oc.WIDEN_FLOAT:
        wide, narrow = floats(out_at), mc.floats32(a_at)
        for i in range(BLOCK):
            wide[i] = narrow[i]
    elif op == oc.TO_SINGLE:
        rounded = floats(out_at)
        for i in range(BLOCK):
            rounded[i] = np.float32(real[i])
    elif op == oc.FLOAT_TO_INT:
        for i in range(BLOCK):
            out[i] = int(real[i]) if abs(real[i]) < 2.0**63 else NULL_INT
    elif op == oc.SEARCH_INT:
        for i in range(BLOCK):
            out[i] = NULL_INT if whole[i] == NULL_INT else _edges_at_most(ints(k), m, whole[i])
    else:
        for i in range(BLOCK):
            out[i] = NULL_INT if whole[i] == NULL_INT else _calendar(k, whole[i])
