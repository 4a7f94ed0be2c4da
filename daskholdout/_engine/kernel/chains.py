"""Gathers neighbouring float instructions into one chain of steps for `tiles`.

A chain is a buffer, passed by address. It holds its length, the number of the instruction whose value it
computes, its steps and their constants.
"""

from typing import Any

from daskholdout._engine.kernel import opcodes as oc
from daskholdout._engine.kernel import tiles
from daskholdout._engine.kernel.machine import compiled, ints
from daskholdout._engine.kernel.opcodes import NONE
from daskholdout._engine.kernel.tiles import LANES, STEP_BYTES

LENGTH, _HELD = 0, 1
_MOST_STEPS, _STEPS_OF_AN_INSTRUCTION = 40, 4
_STEPS = 64
_CONSTANTS = _STEPS + _MOST_STEPS * STEP_BYTES
BYTES = _CONSTANTS + _MOST_STEPS * 8 * LANES
_NAN_BITS = 0x7FF8 << 48


@compiled
def clear(chain: int) -> None:
    ints(chain)[LENGTH], ints(chain)[_HELD] = 0, NONE


@compiled
def finish(chain: int) -> None:
    tiles.run(chain + _STEPS, ints(chain)[LENGTH])
    clear(chain)


@compiled
def _step(chain: int, op: int, operand: int, is_constant: bool, bitmap: int) -> None:
    """Append one step. The operand is an address, or a constant's bits."""
    length = ints(chain)[LENGTH]
    ints(chain)[LENGTH] += 1
    step, tile = ints(chain + _STEPS + length * STEP_BYTES), chain + _CONSTANTS + length * 8 * LANES
    step[tiles.OP], step[tiles.OPERAND], step[tiles.MOVES], step[tiles.BITMAP] = op, operand, -1, bitmap
    if is_constant:
        step[tiles.OPERAND], step[tiles.MOVES] = tile, 0
        for lane in range(LANES):
            ints(tile)[lane] = operand


@compiled
def _step_on(chain: int, op: int, program: Any, at: Any, operand: int, bitmap: int) -> None:
    is_constant = program[operand, 0] == oc.CONSTANT
    _step(chain, op, program[operand, 4] if is_constant else at[operand], is_constant, bitmap)


@compiled
def append(
    chain: int, program: Any, i: int, at: Any, known: Any, readers: Any, live: int, results: int
) -> None:
    """Append the steps of instruction `i`. `live` is the bitmap of existing rows, or 0 for a full block."""
    if ints(chain)[LENGTH] > _MOST_STEPS - _STEPS_OF_AN_INSTRUCTION:
        finish(chain)
    op, a, b, c = program[i, 0], program[i, 1], program[i, 2], program[i, 3]
    k, m = program[i, 4], program[i, 5]
    held, bitmap = ints(chain)[_HELD], 0
    if op == oc.FROM_TRUTH:
        _step(chain, tiles.LOAD, 0, True, 0)
        _step(chain, tiles.KEEP_UNLESS, k, True, at[a])
        _step(chain, tiles.KEEP_IF, m, True, known[a])
    elif op == oc.CONSTANT:
        _step(chain, tiles.LOAD, k, True, 0)
    else:
        if op == oc.CHOOSE:
            op, bitmap, a, b = tiles.KEEP_IF, at[a], b, c
        elif op == oc.MUL and a == b:
            op, b = tiles.SQUARE, NONE
        if b == held != NONE and a != held and op != oc.RAISE_TO and op != oc.LOWER_TO:
            op, a, b = _with_operands_swapped(op), b, a
        if a != held:
            _step_on(chain, tiles.LOAD, program, at, a, 0)
        elif readers[a] == 1 and b != a:
            # No other instruction reads this value from memory, so drop the STORE before.
            ints(chain)[LENGTH] -= 1
        if op == oc.EXTENT:
            if live:
                _step(chain, tiles.KEEP_IF, _NAN_BITS, True, live)
            _step(chain, op, results + 8 * k, False, 0)
            ints(chain)[_HELD] = NONE
            return
        _step_on(chain, op, program, at, a if b == NONE else b, bitmap)
    _step(chain, tiles.STORE, at[i], False, 0)
    ints(chain)[_HELD] = NONE if op == oc.CONSTANT else i


@compiled
def _with_operands_swapped(op: int) -> int:
    if op == oc.SUB:
        return tiles.SUB_FROM
    return tiles.DIV_INTO if op == oc.DIV else tiles.KEEP_UNLESS if op == tiles.KEEP_IF else op
