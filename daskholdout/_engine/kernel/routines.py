"""The less common instructions. Each group is compiled when a program first needs it.

The interpreter calls a routine by its address, with the address of a frame that holds the operands.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from daskholdout._arrays import Ints
from daskholdout._engine.kernel import coding, logarithm, numbers, reductions, searching
from daskholdout._engine.kernel import opcodes as oc
from daskholdout._engine.kernel.machine import ints, routine

# The fields of a frame. A, B and C are addresses, and WIDTH is A's bytes per row.
OP, OUT, A, B, C, HAS_B, HAS_C, K, M, WIDTH, SCRATCH, SLOTS, ROWS, COUNTERS = range(14)
FRAME_BYTES = 128


def _from_ints(frame: int) -> None:
    f = ints(frame)
    numbers.from_ints(f[OP], f[OUT], f[A], f[WIDTH], f[K], f[M])


def _convert(frame: int) -> None:
    f = ints(frame)
    numbers.convert(f[OP], f[OUT], f[A], f[K], f[M])


def _int_arithmetic(frame: int) -> None:
    f = ints(frame)
    numbers.int_arithmetic(f[OP], f[OUT], f[A], f[B])


def _rare_arithmetic(frame: int) -> None:
    f = ints(frame)
    numbers.rare_arithmetic(f[OP], f[OUT], f[A], f[B])


def _quick_log(frame: int) -> None:
    f = ints(frame)
    logarithm.quick_log(f[OUT], f[A], f[SCRATCH])


def _search(frame: int) -> None:
    f = ints(frame)
    if f[OP] == oc.RANK:
        searching.rank(f[OUT], f[A], f[WIDTH], f[K], f[SCRATCH])
    else:
        searching.search(f[OUT], f[A], f[WIDTH], f[K], f[B] * f[HAS_B])


def _encode(frame: int) -> None:
    f = ints(frame)
    coding.encode(f[OUT], f[A], f[WIDTH], f[K])


def _row_by_row(frame: int) -> None:
    f = ints(frame)
    if f[OP] == oc.EXCESS:
        reductions.add_excess(f[SLOTS], f[A], f[B], f[C] * f[HAS_C], f[M])
    else:
        reductions.tally(f[SLOTS], f[A], f[B])


def _of_units(frame: int) -> None:
    f = ints(frame)
    count = reductions.unit_totals(f[SCRATCH], f[A], f[B], f[C], f[ROWS], f[COUNTERS])
    if f[OP] == oc.UNIT_SUM:
        reductions.add_totals(f[SLOTS], f[SCRATCH], count, f[M])
    else:
        reductions.extend(f[SLOTS], f[SCRATCH], count)


_ROUTINES: dict[int, Callable[[int], None]] = {
    **dict.fromkeys([oc.WIDEN_INT, oc.INT_TO_FLOAT, oc.LOOKUP, oc.BIN], _from_ints),
    **dict.fromkeys([oc.WIDEN_FLOAT, oc.FLOAT_TO_INT, oc.SEARCH_INT, oc.CALENDAR, oc.TO_SINGLE], _convert),
    **dict.fromkeys(range(oc.FIRST_INT_ARITHMETIC, oc.FIRST_RARE_ARITHMETIC), _int_arithmetic),
    **dict.fromkeys(range(oc.FIRST_RARE_ARITHMETIC, oc.FIRST_CHAINED), _rare_arithmetic),
    **dict.fromkeys([oc.SEARCH_FLOAT, oc.RANK], _search),
    **dict.fromkeys([oc.EXCESS, oc.TALLY], _row_by_row),
    **dict.fromkeys([oc.UNIT_SUM, oc.UNIT_EXTENT], _of_units),
    oc.QUICK_LOG: _quick_log,
    oc.CODES: _encode,
}
_compiled = cache(routine)


def addresses(ops: Ints) -> Ints:
    """Return a table of routine addresses by opcode, filled in for the opcodes in `ops`."""
    table = np.zeros(oc.SKIP + 1, np.int64)
    for op in _ROUTINES.keys() & np.bincount(ops).nonzero()[0].tolist():
        table[op] = _compiled(_ROUTINES[op]).address
    return table
