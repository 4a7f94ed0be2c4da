"""Expressions that are true, false or null, and constants as exact thresholds on integers or floats."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from daskholdout._engine import text
from daskholdout._engine.assembler import bits
from daskholdout._engine.kernel import opcodes as oc
from daskholdout._engine.kernel.opcodes import NONE
from daskholdout._query import constants, nodes
from daskholdout._query.dtypes import BOOLEAN, FLOAT, NULL, TEXT
from daskholdout._query.nodes import Node

if TYPE_CHECKING:
    from daskholdout._engine.lowering.core import Lowering

# Past this many constants, a table beats a comparison with each.
_SHORT_LIST = 32


def lower(to: Lowering, node: Node) -> int:
    op, args = node.op, node.args
    if op in ("and", "or"):
        return join(to, oc.AND if op == "and" else oc.OR, to.truths(args))
    if op in nodes.COMPARISONS:
        return _comparison(to, op, *args)
    if op == "lit" or to.types.of(node) == NULL:
        return to.add(oc.TRUTH, k=NONE if node.value is None else int(node.value))
    if op == "col":
        return _nonzero(to, to.stored(node))
    if op in ("not", "xor"):
        return to.add(oc.NOT if op == "not" else oc.XOR, *map(to.truth, args))
    if op == "is_null":
        return to.add(oc.UNKNOWN, to.known(args[0]))
    if op == "is_in":
        return _membership(to, args[0], args[1:])
    if op == "to_boolean":
        return _comparison(to, "ne", args[0], nodes.literal(0))
    if op in nodes.TEXT_TESTS:
        if op == "matches":
            text.check_pattern(args[1].value)
        return _nonzero(to, to.from_text(args[0], text.Step.of(node)))
    return to.choice(node, oc.CHOOSE_TRUTH, to.truth)


def join(to: Lowering, op: int, truths: list[int]) -> int:
    joined = truths[0]
    for at in range(1, len(truths), 2):
        joined = to.add(op, joined, truths[at], truths[min(at + 1, len(truths) - 1)])
    return joined


def _nonzero(to: Lowering, ints: int) -> int:
    return to.add(oc.INT_IS, ints, to.add(oc.KNOWN_INT, ints), k=0, m=True)


def _comparison(to: Lowering, op: str, left: Node, right: Node) -> int:
    if left.op == "lit":
        op, left, right = nodes.MIRRORED[op], right, left
    if NULL in (to.types.of(left), to.types.of(right)):
        return to.add(oc.TRUTH, k=NONE)
    dtype = to.types.common((left, right))
    if dtype == BOOLEAN and op in ("eq", "ne"):
        if right.op == "lit" and right.value == (op == "eq"):
            return to.truth(left)
        differ = to.add(oc.XOR, to.truth(left), to.truth(right))
        return differ if op == "ne" else to.add(oc.NOT, differ)
    if right.op == "lit" and left.op != "lit":
        if dtype == TEXT:
            return _against_word(to, op, left, right.value)
        return _against_number(to, op, left, constants.as_number(right.value, dtype))
    a, b = to.value(left, dtype), to.value(right, dtype)
    both_known = to.add(oc.XOR, to.known(left), to.known(right))
    if op in ("eq", "ne"):
        return to.add(oc.FLOAT_EQUAL if dtype == FLOAT else oc.INT_EQUAL, a, b, both_known, m=op == "ne")
    a, b = (a, b) if op in ("lt", "ge") else (b, a)
    return to.add(oc.FLOAT_LESS if dtype == FLOAT else oc.INT_LESS, a, b, both_known, m=op in ("ge", "le"))


def _against_number(to: Lowering, op: str, node: Node, constant: float) -> int:
    """Lower a comparison with a constant. Each is "equals" or "at least", perhaps negated."""
    dtype = to.types.of(node)
    real, equality, negate = dtype == FLOAT, op in ("eq", "ne"), op in ("ne", "lt", "le")
    least = least_above(constant, real) if op in ("gt", "le") else least_from(constant, real)
    if least is None or (equality and not real and least != constant):
        # No value of this type qualifies, which is the negation of "at least the lowest value".
        equality, negate, least = False, not negate, -math.inf if real else -LARGEST_INT
    a = to.value(node, dtype) if dtype == BOOLEAN else to.stored(node)
    if real and equality:
        return to.add(oc.FLOAT_IS, a, to.known(node), k=bits(least), m=negate)
    if real:
        return to.assembler.float_at_least(a, to.known(node), least, negate)
    return to.add(oc.INT_IS if equality else oc.INT_AT_LEAST, a, to.known(node), k=int(least), m=negate)


def _against_word(to: Lowering, op: str, node: Node, word: str) -> int:
    if op not in ("eq", "ne"):
        return _nonzero(to, to.from_text(node, text.Step(op, (word,))))
    if node.op == "col":
        equal = to.assembler.text_equals(to.input(node), word)
    else:
        equal = _nonzero(to, to.from_text(node, text.Step("is_in", (word,))))
    return equal if op == "eq" else to.add(oc.NOT, equal)


def _membership(to: Lowering, node: Node, listed: Sequence[Node]) -> int:
    dtype = to.types.common((node, *listed))
    wanted = [each for each in listed if each.value is not None]
    if not wanted:
        found = to.add(oc.XOR, to.known(node), to.known(node))
    elif len(wanted) <= _SHORT_LIST or node.op == "lit" or to.types.of(node) == NULL:
        found = join(to, oc.OR, [_comparison(to, "eq", node, each) for each in wanted])
    elif dtype == TEXT:
        found = _nonzero(to, to.from_text(node, text.Step("is_in", tuple(each.value for each in wanted))))
    else:
        members = {constants.as_number(each.value, dtype): 1 for each in wanted}
        found = _nonzero(to, look_up(to, node, members, 0, oc.NULL_INT))
    return found if len(wanted) == len(listed) else join(to, oc.OR, [found, to.add(oc.TRUTH, k=NONE)])


LARGEST_INT = 2**63 - 1


def least_from(constant: float, real: bool) -> float | None:
    """The least float, or int64, that is at least the constant."""
    if real:
        return float(constant)
    return None if constant > LARGEST_INT else math.ceil(max(constant, -LARGEST_INT))


def least_above(constant: float, real: bool) -> float | None:
    if real:
        return None if constant == math.inf else math.nextafter(constant, math.inf)
    return None if constant >= LARGEST_INT else math.floor(max(constant, oc.NULL_INT)) + 1


def look_up(to: Lowering, node: Node, table: Mapping[float, int], missing: int, null: int) -> int:
    """Map numbers to 8-byte results. Each key opens a stretch of the line, and the next number closes it."""
    dtype = to.types.of(node)
    real = dtype == FLOAT
    possible = {least: table[key] for key in table if (least := least_from(key, real)) == key or real}
    edges, results = [], [missing]
    for key in sorted(key for key in possible if key is not None):
        edges.append(key)
        results.append(possible[key])
        if (above := least_above(key, real)) is not None:
            edges.append(above)
            results.append(missing)
    search, storage = (oc.SEARCH_FLOAT, np.float64) if real else (oc.SEARCH_INT, np.int64)
    stretch = to.assembler.with_table(search, to.value(node, dtype), np.array(edges, storage))
    return to.assembler.with_table(oc.LOOKUP, stretch, np.array([*results, null], np.int64))
