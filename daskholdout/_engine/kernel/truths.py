"""Comparisons and three-valued logic on one block.

A truth is the addresses of two bitmaps: its true rows, and its known (not null) rows. True rows are always
known, and known rows always exist. Without nulls the second address is `live`, the bitmap of existing rows,
and half of the work is skipped. Each function fills `out` and returns the address of the known rows.
"""

from daskholdout._engine.kernel import bitmaps, coding
from daskholdout._engine.kernel import opcodes as oc
from daskholdout._engine.kernel.machine import as_float, compiled, floats, ints
from daskholdout._engine.kernel.opcodes import WORDS

BITMAP_BYTES = WORDS * 8


@compiled
def _restrict(out: int, known_at: int, negate: int, live: int) -> int:
    true, known = ints(out), ints(known_at)
    for w in range(WORDS):
        true[w] = (true[w] ^ -negate) & known[w]
    if known_at == live:
        return live
    for w in range(WORDS):
        true[WORDS + w] = known[w]
    return out + BITMAP_BYTES


@compiled
def _fill(out: int, word: int) -> None:
    true = ints(out)
    for w in range(WORDS):
        true[w] = word


@compiled
def _against_constant(op: int, out: int, a: int, width: int, k: int) -> None:
    if op == oc.FLOAT_AT_LEAST:
        bitmaps.at_least_single(out, a, k) if width == 4 else bitmaps.at_least_double(out, a, k)
    elif op == oc.FLOAT_IS:
        bitmaps.is_single(out, a, k) if width == 4 else bitmaps.is_double(out, a, k)
    elif width < 8 and abs(k) >= 1 << (8 * width - 1):
        _fill(out, -1 if op == oc.INT_AT_LEAST and k < 0 else 0)
    elif width == 1:
        bitmaps.at_least8(out, a, k) if op == oc.INT_AT_LEAST else bitmaps.is8(out, a, k)
    elif width == 2:
        bitmaps.at_least16(out, a, k) if op == oc.INT_AT_LEAST else bitmaps.is16(out, a, k)
    elif width == 4:
        bitmaps.at_least32(out, a, k) if op == oc.INT_AT_LEAST else bitmaps.is32(out, a, k)
    else:
        bitmaps.at_least64(out, a, k) if op == oc.INT_AT_LEAST else bitmaps.is64(out, a, k)


@compiled
def constant(out: int, k: int, live: int) -> int:
    _fill(out, -1 if k == 1 else 0)
    return out if k == oc.NONE else _restrict(out, live, 0, live)


_MINUS_INFINITY_BITS = -(2**52)


@compiled
def present(op: int, out: int, a: int, width: int, live: int) -> int:
    if op == oc.KNOWN_INT:
        test, least = oc.INT_AT_LEAST, 1 - (1 << (8 * width - 1))
    else:
        test, least = oc.FLOAT_AT_LEAST, _MINUS_INFINITY_BITS
    _against_constant(test, out, a, width, least)
    true, exists, missing = ints(out), ints(live), 0
    for w in range(WORDS):
        true[w] &= exists[w]
        missing |= true[w] ^ exists[w]
    return out if missing else live


@compiled
def against_constant(
    op: int, out: int, a: int, width: int, k: int, negate: int, known: int, live: int
) -> int:
    _against_constant(op, out, a, width, k)
    return _restrict(out, known, negate, live)


@compiled
def at_least_coded(
    out: int, a: int, width: int, k: int, negate: int, known: int, live: int, codes: int, grid: int
) -> int:
    code = coding.code_of(as_float(k), floats(grid)[0], floats(grid)[1])
    if width == 4:
        bitmaps.at_least_coded_single(out, a, k, codes, code)
    else:
        bitmaps.at_least_coded_double(out, a, k, codes, code)
    return _restrict(out, known, negate, live)


@compiled
def against_numbers(op: int, out: int, a: int, b: int, negate: int, known: int, live: int) -> int:
    if op == oc.INT_LESS:
        bitmaps.less_ints(out, a, b)
    elif op == oc.INT_EQUAL:
        bitmaps.equal_ints(out, a, b)
    elif op == oc.FLOAT_LESS:
        bitmaps.less_floats(out, a, b)
    else:
        bitmaps.equal_floats(out, a, b)
    return _restrict(out, known, negate, live)


@compiled
def logic(op: int, out: int, true_at: tuple[int, int, int], known_at: tuple[int, int, int], live: int) -> int:
    true, known = ints(out), ints(out + BITMAP_BYTES)
    a, b, c = ints(true_at[0]), ints(true_at[1]), ints(true_at[2])
    ka, kb, kc = ints(known_at[0]), ints(known_at[1]), ints(known_at[2])
    nulls = known_at[0] != live or known_at[1] != live or known_at[2] != live
    if op == oc.AND:
        for w in range(WORDS):
            true[w] = a[w] & b[w] & c[w]
        for w in range(WORDS * nulls):
            known[w] = true[w] | (ka[w] ^ a[w]) | (kb[w] ^ b[w]) | (kc[w] ^ c[w])
    elif op == oc.OR:
        for w in range(WORDS):
            true[w] = a[w] | b[w] | c[w]
        for w in range(WORDS * nulls):
            known[w] = true[w] | (ka[w] & kb[w] & kc[w])
    elif op == oc.NOT:
        for w in range(WORDS):
            true[w], known[w] = ka[w] ^ a[w], ka[w]
    elif op == oc.XOR:
        for w in range(WORDS):
            true[w], known[w] = (a[w] ^ b[w]) & ka[w] & kb[w], ka[w] & kb[w]
    elif op == oc.UNKNOWN:
        exists = ints(live)
        for w in range(WORDS):
            true[w] = exists[w] ^ ka[w]
        return live
    else:
        for w in range(WORDS):
            true[w], known[w] = (a[w] & b[w]) | (~a[w] & c[w]), (a[w] & kb[w]) | (~a[w] & kc[w])
    return out + BITMAP_BYTES if nulls else live
