"""The frozen expression tree. A node's canonical JSON text is its identity."""

import datetime as dt
import json
import math
import reprlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np

from daskholdout.errors import QueryError

MAX_DEPTH = 100
MAX_TEXT = 4_000_000
# What a study derives from an expression wraps it, and may hold it many times.
_MAX_DERIVED_DEPTH, _MAX_DERIVED_TEXT = MAX_DEPTH + 30, 64 * MAX_TEXT
_is_deriving = ContextVar("is_deriving", default=False)
# About the most distinct constants that fit in MAX_TEXT characters.
MAX_LISTED = 600_000
MICROSECOND = dt.timedelta(microseconds=1)

# What each comparison becomes when its sides change places.
MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
COMPARISONS = tuple(MIRRORED)
TEXT_TESTS = ("starts_with", "ends_with", "contains", "matches")
TEXT_CHANGES = ("to_lowercase", "to_uppercase", "strip_chars", "slice")
DATE_PARTS = ("year", "quarter", "month", "day", "weekday", "ordinal_day", "week", "iso_year")
TIME_PARTS = ("hour", "minute", "second")
# Their values depend on all the rows of a unit, as those of SQL's window functions do.
WINDOWS = ("unit_size", "unit_ranking")
RANKINGS = ("ndcg", "reciprocal_rank", "average_precision", "precision", "recall")
ZONE_CHANGES = ("convert_time_zone", "replace_time_zone", "at_time_zone")
DURATION_UNITS = {
    "total_seconds": 10**6,
    "total_minutes": 60 * 10**6,
    "total_hours": 3600 * 10**6,
    "total_days": 86_400 * 10**6,
}

_to_json = json.JSONEncoder(separators=(",", ":")).encode

# Operators that give a value whenever their operands have one.
_NEVER_FAIL = {*COMPARISONS, "and", "or", "not", "xor"}


# A node is never changed. It is no frozen class, which is slow to build, and no tuple, which is slow to read.
@dataclass(slots=True, eq=False)
class Node:
    text: str
    op: str
    args: tuple["Node", ...] = ()
    value: Any = None
    depth: int = 0
    never_null: bool = False
    models: tuple[Any, ...] = ()

    # The text identifies the whole tree, and a string caches its hash.
    def __hash__(self) -> int:
        return hash(self.text)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Node) and self.text == other.text

    def __lt__(self, other: "Node") -> bool:
        return self.text < other.text


_KEYWORDS = {
    value: Node(_to_json(value), "lit", value=value, never_null=value is not None)
    for value in (False, True, None)
}


def column(name: str) -> Node:
    if not isinstance(name, str):
        raise QueryError(f"A column's name must be text, not {reprlib.repr(name)}.")
    return Node(f'{{"col":{json.dumps(name)}}}', "col", value=name)


def literal(value: object) -> Node:
    if type(value) is int and abs(value) < 2**63:
        return Node(str(value), "lit", (), value, 0, True)
    if type(value) is float and math.isfinite(value):
        return Node(repr(value + 0.0), "lit", (), value + 0.0, 0, True)
    if type(value) is bool or value is None:
        return _KEYWORDS[value]
    plain = _plain(value)
    spelled: object = plain
    if isinstance(plain, dt.datetime):
        spelled = {"timestamp": plain.isoformat()}
    elif isinstance(plain, dt.date):
        spelled = {"day_of": plain.isoformat()}
    elif isinstance(plain, dt.time):
        spelled = {"time_of_day": plain.isoformat()}
    elif isinstance(plain, dt.timedelta):
        spelled = {"microseconds": plain // MICROSECOND}
    elif isinstance(plain, float) and math.isinf(plain):
        spelled = {"infinity": 1 if plain > 0 else -1}
    text = _within_limit(_to_json(spelled))
    return Node(text, "lit", value=plain, never_null=plain is not None)


def call(op: str, *args: Node) -> Node:
    depth, texts, has_models = 0, [], False
    for arg in args:
        texts.append(arg.text)
        if arg.depth > depth:
            depth = arg.depth
        if arg.models:
            has_models = True
    text = f'{{"{op}":[{",".join(texts)}]}}'
    if depth >= MAX_DEPTH or len(text) > MAX_TEXT:
        check_depth(depth)
        check_length(len(text))
    return Node(text, op, args, None, depth + 1, _never_null(op, args), models_in(args) if has_models else ())


def with_operands(node: Node, args: Sequence[Node]) -> Node:
    return node if tuple(args) == node.args else call(node.op, *args)


@contextmanager
def deriving() -> Iterator[None]:
    """Work on expressions that have passed the limits, whose wrapping must not count against the user."""
    token = _is_deriving.set(True)
    try:
        yield
    finally:
        _is_deriving.reset(token)


def check_depth(of_operand: int) -> None:
    """Refuse to put an operator above an operand of this depth."""
    if of_operand >= MAX_DEPTH and not (_is_deriving.get() and of_operand < _MAX_DERIVED_DEPTH):
        raise QueryError(
            f"The expression is nested more than {MAX_DEPTH} deep. "
            "Flatten it: chains of +, -, & or |, and chained when(), count as one level."
        )


def check_length(characters: int) -> None:
    if characters > MAX_TEXT and not (_is_deriving.get() and characters <= _MAX_DERIVED_TEXT):
        raise QueryError(
            f"The expression is over {MAX_TEXT:,} characters as JSON. Make it smaller. In place of a long "
            "list of values, have the custodian `attach` the result as a column."
        )


def check_listed(op: str, count: int) -> None:
    if count > MAX_LISTED:
        raise QueryError(
            f"{op} is given more than {MAX_LISTED:,} values. Remove repeats, or have the custodian `attach` "
            "the result as a column."
        )


def bounded(operands: Iterable[Node]) -> Iterator[Node]:
    """Yield the operands, and raise as soon as their total text is too long, before the rest are built."""
    characters = 0
    for operand in operands:
        check_length(characters := characters + len(operand.text) + 1)
        yield operand


def prediction(model: Any, output: int) -> Node:
    """One output of a model. The text names the model by its hash, and the model travels beside it."""
    return Node(f'{{"predict":["{model.digest}",{output}]}}', "predict", value=output, models=(model,))


def class_of(index: Node, classes: Sequence[Any]) -> Node:
    """The expression that turns a classifier's class index into its label."""
    if tuple(classes) == (False, True) and type(classes[0]) is bool:
        return call("eq", index, literal(1))
    if all(type(label) is int and label == at for at, label in enumerate(classes)):
        return call("to_integer", index)
    cases = [
        node for at, label in enumerate(classes) for node in (call("eq", index, literal(at)), literal(label))
    ]
    return call("when", *cases, literal(None))


def columns_in(nodes: Iterable[Node]) -> set[str]:
    seen, waiting = set(), list(nodes)
    while waiting:
        if (node := waiting.pop()) not in seen:
            seen.add(node)
            waiting += node.args
    return {node.value for node in seen if node.op == "col"}


def has_window(text: str) -> bool:
    """Whether the JSON of a node or a query has one of `WINDOWS`. A constant's quotes would be escaped."""
    return '{"unit_' in text


def models_in(parts: Iterable[Any]) -> tuple[Any, ...]:
    """The distinct models that these nodes use."""
    return tuple({model.digest: model for part in parts for model in part.models}.values())


def chain(op: str, left: Node, right: Node) -> Node:
    """Extend a left-to-right chain, so that a sum of a thousand terms is one level deep."""
    if left.op != op:
        return call(op, left, right)
    # Built from the chain's own fields, since visiting all its operands again would take quadratic time.
    check_depth(right.depth)
    text, both = _within_limit(f"{left.text[:-2]},{right.text}]}}"), (left, right)
    depth, models = max(left.depth, right.depth + 1), models_in(both) if right.models else left.models
    return Node(text, op, left.args + both[1:], None, depth, _never_null(op, both), models)


def conjuncts(where: Node | None) -> tuple[Node, ...]:
    """The conditions that must all hold."""
    return () if where is None else where.args if where.op == "and" else (where,)


def branches(node: Node) -> tuple[Node, ...]:
    """The values among which a `when` or a `fill_null` chooses."""
    return (*node.args[1::2], node.args[-1]) if node.op == "when" else node.args


def _never_null(op: str, args: tuple[Node, ...]) -> bool:
    if op == "when":
        return all(arg.never_null for arg in (*args[1::2], args[-1]))
    if op == "fill_null":
        return any(arg.never_null for arg in args)
    # Testing the first operand nearly always decides it, and costs less than starting the loop.
    return op in ("is_null", "unit_size") or (
        op in _NEVER_FAIL and args[0].never_null and all(arg.never_null for arg in args)
    )


def _within_limit(text: str) -> str:
    check_length(len(text))
    return text


def _plain(value: object) -> object:
    """The built-in value that a NumPy, pandas or decimal scalar stands for."""
    if type(value) is float:
        return None if math.isnan(value) else value + 0.0
    if isinstance(value, np.datetime64):
        value = value.astype("datetime64[us]").item()
    elif isinstance(value, np.timedelta64):
        value = value.astype("timedelta64[us]").item()
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, str):
        if not value.isascii() and value != value.encode(errors="replace").decode():
            raise QueryError(f"The text {reprlib.repr(value)} is not valid Unicode. Remove its surrogates.")
        return str.__str__(value)
    # NaN and NaT are the values that differ from themselves.
    if value is None or (isinstance(value, Real | Decimal | dt.datetime) and value != value):
        return None
    if isinstance(value, Integral) and -(2**63) <= int(value) < 2**63:
        # The least int64 stands for null in the engine, so it moves up by one, as it does in a column.
        return max(int(value), 1 - 2**63)
    if isinstance(value, Real | Decimal):
        return float(Decimal(int(value)) if isinstance(value, Integral) else value) + 0.0
    if isinstance(value, dt.datetime):
        moment = dt.datetime.combine(value.date(), value.timetz())
        try:
            return moment.astimezone(dt.UTC) if moment.tzinfo else moment
        except OverflowError:
            raise QueryError(
                f"{moment} falls outside the years 1 to 9999 in UTC. Use another time."
            ) from None
    if isinstance(value, dt.timedelta) and abs(value // MICROSECOND) < 2**63:
        return value // MICROSECOND * MICROSECOND
    if isinstance(value, dt.date) or (isinstance(value, dt.time) and value.tzinfo is None):
        return value
    if hasattr(value, "__len__"):
        raise QueryError(
            f"A {type(value).__name__} cannot be part of a query, which runs on the study's own rows. Name a "
            "column with dh.col(name), use dh.predict(model), or have the custodian `attach` predictions."
        )
    raise QueryError(
        f"A {type(value).__name__} cannot be part of a query, which is data. Use dh.col(name) for a column, "
        "or a number, text, boolean, date, datetime, time without a zone, timedelta or None."
    )
