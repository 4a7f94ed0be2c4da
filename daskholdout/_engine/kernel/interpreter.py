"""Runs a program's instructions, block by block."""

from collections.abc import Iterable
from contextvars import ContextVar
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from daskholdout._arrays import Ints
from daskholdout._engine.kernel import binning, bitmaps, chains, reductions, truths
from daskholdout._engine.kernel import machine as mc
from daskholdout._engine.kernel import opcodes as oc
from daskholdout._engine.kernel import routines as rt
from daskholdout._engine.kernel.opcodes import BLOCK, NONE, WORDS
from daskholdout._engine.kernel.registers import OFFSETS, READERS
from daskholdout._engine.kernel.truths import BITMAP_BYTES

# After the counters of bins, the working memory begins with the bitmap of the rows that exist.
_SCRATCH = BITMAP_BYTES
_CHAIN = _SCRATCH + 8 * BLOCK
_FRAME = _CHAIN + chains.BYTES
_REGISTERS = _FRAME + rt.FRAME_BYTES

_LINE = 64  # bytes of the processor's cache
_BLOCKS_TAKEN = 8  # at a time, since memory is read ahead

# The fields of the frame that a compiled loop gets. All are addresses.
PARAMETERS, PROGRAM, AT, KNOWN, REGISTERS, COUNTERS, RESULTS = range(7)

# Another thread sets the flag's only entry to stop this thread's work.
_NEVER_SET = np.zeros(1, np.int64)
stop_flag: ContextVar[Ints] = ContextVar("stop_flag", default=_NEVER_SET)


class Work(NamedTuple):
    """A program on rows `first` to `stop`. Every column must be padded to a whole block."""

    program: Ints
    first: int
    stop: int
    # Where it is not 0, a compiled loop does a run of instructions, and this is its parameters' address.
    loops: Ints
    # A count of rows. Threads that run the same work take each block once between them.
    taken: Ints
    alive: object  # the arrays whose addresses it reads

    @classmethod
    def of(
        cls, program: Ints, first: int, stop: int, loops: Ints | None = None, alive: object = None
    ) -> "Work":
        loops = np.zeros(len(program), np.int64) if loops is None else loops
        return cls(program, first, stop, loops, np.zeros(1, np.int64), alive)


@mc.entry_point
def _run(
    program: Ints,
    first: int,
    stop: int,
    loops: Ints,
    taken: Ints,
    placed: Ints,
    state: Ints,
    workspace: NDArray[np.uint8],
    result_slots: Ints,
    routines: Ints,
    flag: Ints,
) -> None:
    offsets, readers = placed[OFFSETS], placed[READERS]
    all_counters = (int(np.int64(workspace.ctypes.data)) + _LINE - 1) & -_LINE
    memory, results = all_counters + oc.BIN_BYTES * readers[-1], int(np.int64(result_slots.ctypes.data))
    for w in range((memory - all_counters) // 8):
        mc.ints(all_counters)[w] = 0
    # For each instruction: its result's address, that of its known rows, and its bytes per row.
    # The last entries stand for NONE, the truth that holds on every row.
    at, known, width = state[0], state[1], state[2]
    live, scratch, chain, frame = memory, memory + _SCRATCH, memory + _CHAIN, memory + _FRAME
    at[NONE], known[NONE] = live, live
    for i in range(len(width)):
        width[i] = 8
    # These cannot take NONE, and so need no test for a negative index.
    true_at, known_at = mc.ints(at.ctypes.data), mc.ints(known.ctypes.data)
    chains.clear(chain)
    following, blocks = first + mc.fetch_add(taken.ctypes.data, _BLOCKS_TAKEN * BLOCK), 0
    while following < stop and not flag[0]:
        start, following, blocks = following, following + BLOCK, blocks + 1
        # Blocks are taken ahead, so that this thread's last is known as such.
        if blocks % _BLOCKS_TAKEN == 0:
            following = first + mc.fetch_add(taken.ctypes.data, _BLOCKS_TAKEN * BLOCK)
        rows, counters = BLOCK if stop - start > BLOCK else stop - start, all_counters
        is_last = following >= stop
        unpacks = is_last or blocks % binning.BLOCKS_BETWEEN_UNPACKING == 0
        for w in range(WORDS):
            left = rows - 64 * w
            mc.ints(live)[w] = -1 if left >= 64 else (1 << left) - 1 if left > 0 else 0
        end_of_loop = 0
        for i in range(len(program)):
            row = mc.ints(program.ctypes.data + program.strides[0] * i)
            op, a, b, c, k = row[0], row[1], row[2], row[3], row[4]
            # Tested first because batches have many. It reads only truths, which no pending chain makes.
            if op == oc.COUNT_AND:
                slots = mc.ints(results + 8 * k)
                trues, knowns = (true_at[a], true_at[b], true_at[c]), (known_at[a], known_at[b], known_at[c])
                if knowns[0] == knowns[1] == knowns[2] == live:
                    slots[0] += rows
                else:
                    slots[0] += bitmaps.rows_in_both(truths.logic(oc.AND, scratch, trues, knowns, live), live)
                slots[1] += bitmaps.rows_in_all(trues[0], trues[1], trues[2])
                continue
            m = row[5]
            if loops[i] and rows == BLOCK:
                chains.finish(chain)
                f = mc.ints(frame)
                f[PARAMETERS], f[PROGRAM] = loops[i], program.ctypes.data
                f[AT], f[KNOWN] = at.ctypes.data, known.ctypes.data
                f[REGISTERS], f[COUNTERS], f[RESULTS] = memory + _REGISTERS, counters, results
                mc.call(mc.ints(loops[i])[0], frame)
                end_of_loop = mc.ints(loops[i])[1]
            if i < end_of_loop and op != oc.SUM_BY:
                continue
            out = at[i] = memory + _REGISTERS + offsets[i]
            if op == oc.COLUMN:
                at[i], width[i] = k + start * m, m
                continue
            if op == oc.CODES and m:
                at[i], width[i] = m + start * 2, 2
                continue
            if (op == oc.WIDEN_INT or op == oc.WIDEN_FLOAT) and width[a] == 8 and program[a, 0] == oc.COLUMN:
                at[i] = at[a]
                continue
            if op == oc.SKIP or (op == oc.CONSTANT and not readers[i]):
                continue
            if oc.FIRST_CHAINED <= op < oc.END_OF_CHAINED:
                chains.append(chain, program, i, at, known, readers, live if rows < BLOCK else 0, results)
                continue
            if mc.ints(chain)[chains.LENGTH]:
                chains.finish(chain)
            if op == oc.COUNT:
                slots = mc.ints(results + 8 * k)
                everywhere = known[a] == live and b == NONE
                slots[0] += rows if everywhere else bitmaps.rows_in_both(known[a], at[b])
                slots[1] += bitmaps.rows_in_both(at[a], at[b])
            elif oc.AND <= op < oc.FIRST_NUMBER:
                known[i] = truths.logic(op, out, (at[a], at[b], at[c]), (known[a], known[b], known[c]), live)
            elif op == oc.FLOAT_AT_LEAST and c != NONE and program[c, 0] == oc.CODES:
                known[i] = truths.at_least_coded(
                    out, at[a], width[a], k, m, known[b], live, at[c], program[c, 4]
                )
            elif oc.INT_AT_LEAST <= op <= oc.FLOAT_IS:
                known[i] = truths.against_constant(op, out, at[a], width[a], k, m, known[b], live)
            elif oc.INT_LESS <= op <= oc.FLOAT_EQUAL:
                known[i] = truths.against_numbers(op, out, at[a], at[b], m, known[c], live)
            elif op == oc.TRUTH:
                known[i] = truths.constant(out, k, live)
            elif op < oc.FIRST_NUMBER:
                known[i] = truths.present(op, out, at[a], width[a], live)
            elif op == oc.SUM:
                reductions.add_values(results + 8 * k, at[a], at[b])
            elif op == oc.SUM_BY or op == oc.COUNT_BY:
                if i >= end_of_loop:
                    binning.add(op, counters, at[a], at[b], at[c])
                if unpacks:
                    binning.unpack(op, results + 8 * k, counters, m)
                counters += m * oc.BIN_BYTES
            elif op == oc.FLAG:
                binning.set_flags(out, at[a], at[b], known[b], at[c], k, scratch)
            elif op == oc.EMIT:
                reductions.copy(results + 8 * (k + start - first), at[a], BLOCK)
            elif op == oc.EMIT_BITS:
                reductions.copy(results + 8 * k + (start - first) // 8, at[a], WORDS)
            else:
                f = mc.ints(frame)
                f[rt.OP], f[rt.OUT], f[rt.A], f[rt.B], f[rt.C] = op, out, at[a], at[b], at[c]
                f[rt.HAS_B], f[rt.HAS_C], f[rt.K], f[rt.M], f[rt.WIDTH] = b != NONE, c != NONE, k, m, width[a]
                f[rt.SCRATCH], f[rt.SLOTS], f[rt.COUNTERS] = scratch, results + 8 * k, counters
                f[rt.ROWS] = -rows if is_last else rows
                mc.call(routines[op], frame)
                counters += oc.BIN_BYTES * (op == oc.UNIT_SUM or op == oc.UNIT_EXTENT)
                width[i] = 2 if op == oc.RANK else 8
        chains.finish(chain)


def run(works: Iterable[Work], placed: Ints, results: Ints) -> None:
    """Add all to the same results. They must be one program, though it may be bound to different columns."""
    counters, registers = oc.BIN_BYTES * placed.item(READERS, -1), placed.item(OFFSETS, -1)
    workspace = np.empty(_LINE + counters + _REGISTERS + registers, np.uint8)
    state, routines = np.empty((3, placed.shape[1]), np.int64), None
    for work in works:
        routines = rt.addresses(work.program[:, 0]) if routines is None else routines
        _run(*work[:-1], placed, state, workspace, results, routines, stop_flag.get())
        raise_if_stopped()
        # Its tables can be freed before the next one's are made.
        del work


def raise_if_stopped() -> None:
    if stop_flag.get()[0]:
        raise InterruptedError
