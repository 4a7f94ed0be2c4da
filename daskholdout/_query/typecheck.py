"""Gives each expression a type from the schema alone, or says what is wrong with it."""

import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from daskholdout import _arguments as arguments
from daskholdout._query import constants, decimals, nodes, periods, zones
from daskholdout._query.dtypes import (
    BOOLEAN,
    DATE,
    DURATION,
    FLOAT,
    INTEGER,
    NULL,
    TEXT,
    TIME,
    TIMESTAMP,
    DType,
    Schema,
)
from daskholdout._query.nodes import Node
from daskholdout._query.printing import SYMBOLS, show
from daskholdout._query.spellings import features_for
from daskholdout.errors import QueryError

if TYPE_CHECKING:
    from daskholdout._models.formats.model import Model

NUMBERS = ("boolean", "integer", "float", "null")
_MOMENTS = ("date", "timestamp")
_HOW_TO_ENCODE = "Encode it inside the model's Pipeline, or give it in columns= with .cast(float)."
_FORMULA = re.compile(r"[<>=(+*/&|~]| (-|and|or|in|is|like|between) |^not ", re.IGNORECASE)


class Types:
    """The types of expressions over one schema, each worked out once."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.models: dict[str, Any] = {}
        self._known: dict[str, DType] = {}
        self.exact: dict[str, decimals.Exact | None] = {}
        self.has_decimals = any(getattr(dtype, "scale", None) is not None for dtype in schema.values())

    def of(self, node: Node) -> DType:
        dtype = self._known.get(node.text)
        if dtype is None:
            dtype = OPERATORS[node.op].rule(self, node) if node.args else self._of_leaf(node)
            self._known[node.text] = dtype
        return dtype

    def expect(self, node: Node, kinds: Sequence[str], user: str, hint: str = "") -> DType:
        """The node's type, which must be of one of these kinds. `user` names what needs it, for the error."""
        dtype = self.of(node)
        if dtype.kind not in kinds and dtype != NULL:
            wanted = " or ".join(kind for kind in kinds if kind != "null")
            raise QueryError(f"{user} needs {wanted}, but {show(node)} is {dtype}. {hint}".strip())
        return dtype

    def common(self, operands: Sequence[Node]) -> DType:
        """The one type in which the operands can be compared or chosen among."""
        # Nearly every comparison is of a number with a constant that fits its type.
        if len(operands) == 2 and not self.has_decimals and operands[1].op == "lit":
            own, kind = self.of(operands[0]), type(operands[1].value)
            if (own == FLOAT and kind in (int, float)) or (own == INTEGER and kind is int):
                return own
        # Constants come last, since they adapt to the columns beside them.
        first, *rest = sorted(operands, key=lambda node: (node.op == "lit", isinstance(node.value, str)))
        merged = self.of(first)
        for operand in rest:
            dtype = self.of(operand)
            if operand.op == "lit":
                dtype = constants.type_of(constants.read_as(operand.value, merged))
                if merged.zone and dtype in (DATE, TIMESTAMP):
                    continue
            if (wider := _merge(merged, dtype)) is None:
                raise QueryError(
                    f"{show(first)} is {merged} and {show(operand)} is {dtype}, which do not mix. "
                    + _how_to_mix({merged.kind: first, dtype.kind: operand})
                )
            first, merged = operand if merged == NULL else first, wider
        return merged

    def _require_inputs(self, model: "Model") -> None:
        for name in [*sorted(nodes.columns_in(model.features)), *model.columns]:
            if name not in self.schema:
                raise QueryError(
                    f"There is no column {name[:100]!r}, which {model.describe(0)} reads. Compute that input "
                    "from the study's columns in columns=, or have the custodian add it with `attach`. "
                    + arguments.did_you_mean(name[:100], self.schema)
                )

    def _of_leaf(self, node: Node) -> DType:
        if node.op == "lit":
            return constants.type_of(node.value)
        if node.op == "predict":
            model = self.models.setdefault(node.models[0].digest, node.models[0])
            for fit in model.fits:
                self._require_inputs(fit)
                for feature in features_for(fit, self.schema):
                    if nodes.has_window(feature.text):
                        raise QueryError(
                            "A model scores each row alone, so its input cannot be dh.unit_size(). "
                            "Store the size as a column."
                        )
                    self.expect(feature, NUMBERS, "The model's input", _HOW_TO_ENCODE)
                for name in fit.columns:
                    self.of(nodes.column(name))
            return FLOAT
        if node.value not in self.schema:
            name = node.value[:100]
            hint = (
                "Text here names one column. Write a condition or a formula with dh.col, "
                "as in dh.col('age') > 30, or the whole query with dh.sql. "
            ) * bool(_FORMULA.search(name))
            raise QueryError(
                f"There is no column {name!r}. {hint}{arguments.did_you_mean(name, self.schema)}"
            )
        if self.schema[node.value].kind == "unsupported":
            raise QueryError(
                f"The column {node.value!r} is nested, or of a type that queries cannot read. "
                "Flatten it into plain columns before splitting."
            )
        return self.schema[node.value]


def _how_to_mix(by_kind: dict[str, Node]) -> str:
    text = by_kind.pop("text", None)
    if text is None or not by_kind.keys() <= {*NUMBERS}:
        return "Give both the same type, and use dh.col(name) for a column."
    [(kind, other)] = by_kind.items()
    if text.op == "lit":
        wanted = "True or False" if kind == "boolean" else "a number, without quotes"
        return f"Compare it with {wanted}, or use dh.col(name) if the text names a column."
    if kind == "boolean" or (other.models and other.models[0].head.classes) or text.models:
        return (
            "Code the text like the other side: compare it with its positive class, as in "
            "dh.col('label') == 'yes', or map it with .replace_strict({'no': 0, 'yes': 1})."
        )
    quoted = "Put the constant in quotes, or read" if other.op == "lit" else "Read"
    return f"{quoted} the text as a number with .cast(float), or map it with .replace_strict({{...}})."


def _merge(left: DType, right: DType) -> DType | None:
    if left == right or NULL in (left, right):
        return right if left == NULL else left
    if left.kind in NUMBERS and right.kind in NUMBERS:
        return FLOAT if FLOAT in (left, right) else INTEGER
    if left.kind in _MOMENTS and right.kind in _MOMENTS and bool(left.zone) == bool(right.zone):
        return DType("timestamp", left.zone)
    return None


def _name(node: Node) -> str:
    return SYMBOLS.get(node.op) or {"not": "~", "neg": "-"}.get(node.op) or f"{node.op}()"


def sum_type(left: DType, right: DType, subtract: bool) -> DType | None:
    if left.kind in NUMBERS and right.kind in NUMBERS:
        return FLOAT if FLOAT in (left, right) else INTEGER
    if right == DURATION and left.kind in (*_MOMENTS, "duration"):
        return TIMESTAMP if left == DATE else left
    if subtract:
        return (
            DURATION if left.kind in (*_MOMENTS, "time") and right != NULL and _merge(left, right) else None
        )
    return sum_type(right, left, False) if left == DURATION and right.kind in _MOMENTS else None


def terms(node: Node) -> list[tuple[Node, bool]]:
    """The operands of a sum after the first, each with whether it is subtracted."""
    return [(arg.args[0], True) if arg.op == "neg" else (arg, False) for arg in node.args[1:]]


def _sum(types: Types, node: Node) -> DType:
    total = types.of(node.args[0])
    for term, subtract in terms(node):
        if (result := sum_type(total, types.of(term), subtract)) is None:
            raise QueryError(
                f"Cannot compute {total} {'-' if subtract else '+'} {types.of(term)} in {show(node)}. "
                "Add numbers to numbers, and durations (timedelta) to dates and timestamps."
            )
        total = result
    return total


def _arithmetic(types: Types, node: Node) -> DType:
    dtypes = [types.of(arg) for arg in node.args]
    if node.op in ("neg", "abs") and dtypes == [DURATION]:
        return DURATION
    if any(dtype.kind not in NUMBERS for dtype in dtypes):
        raise QueryError(
            f"{_name(node)} needs numbers, but {show(node)} gives it {' and '.join(map(str, dtypes))}. "
            "Read text with .cast(float), and a duration with .dt.total_seconds()."
        )
    is_real = FLOAT in dtypes or node.op in ("div", "pow", "log", "exp", "sqrt", "product_error")
    return FLOAT if is_real else INTEGER


def _comparison(types: Types, node: Node) -> DType:
    if node.op == "is_in":
        _constants_only(node)
    types.common(node.args)
    if types.has_decimals and (name := decimals.rounded_column(types, node)):
        raise QueryError(
            f"The decimals of {name!r} have more digits than a float keeps, so {show(node)} could come out "
            "wrong. Use .cast(float), in SQL ::DOUBLE, and compare within a tolerance."
        )
    for arg in node.args if node.op in ("lt", "le", "gt", "ge") else ():
        if arg.op == "col" and getattr(types.of(arg), "is_ordered", False):
            raise QueryError(
                f"The categories of {arg.value!r} have an order that queries do not see, so {show(node)} "
                "would compare them letter by letter. List the categories with .is_in(), in SQL IN."
            )
    return BOOLEAN


def _logic(types: Types, node: Node) -> DType:
    for arg in node.args:
        if types.of(arg) is not BOOLEAN:
            types.expect(
                arg, ["boolean"], _name(node), "Put brackets around each comparison: (a > 1) & (b < 2)."
            )
    return BOOLEAN


def _choice(types: Types, node: Node) -> DType:
    if node.op == "when":
        for condition in node.args[:-1:2]:
            types.expect(condition, ["boolean"], "when()", "Give it a comparison.")
    return types.common(nodes.branches(node))


def _constants_only(node: Node) -> None:
    if any(arg.op != "lit" for arg in node.args[1:]):
        raise QueryError(f"{_name(node)} takes constants, not expressions, in {show(node)}.")


def _replace(types: Types, node: Node) -> DType:
    _constants_only(node)
    types.common((node.args[0], *node.args[2::2]))
    for new in node.args[1::2]:
        types.expect(new, NUMBERS, "replace_strict()")
    return FLOAT


def _bin(types: Types, node: Node) -> DType:
    _constants_only(node)
    for arg in node.args:
        types.expect(arg, NUMBERS, "bins()")
    for edge in node.args[1:]:
        arguments.finite("Each edge", edge.value, QueryError)
    return INTEGER


def _text(types: Types, node: Node) -> DType:
    types.expect(node.args[0], ["text"], f".str.{node.op}()")
    _constants_only(node)
    settings = [arg.value for arg in node.args[1:]]
    if node.op == "slice":
        offset, length = settings
        if type(offset) is not int or not (length is None or (type(length) is int and length >= 0)):
            raise QueryError(".str.slice() takes a whole offset, and a whole length of at least 0 or None.")
    elif any(type(setting) is not str for setting in settings):
        raise QueryError(f".str.{node.op}() takes text, not {types.of(node.args[1])}.")
    return BOOLEAN if node.op in nodes.TEXT_TESTS else INTEGER if node.op == "len_chars" else TEXT


def _moment(types: Types, node: Node) -> tuple[DType, list[Any]]:
    """The type of the first operand, a date or a timestamp, and the values of the constants after it."""
    _constants_only(node)
    return types.expect(node.args[0], _MOMENTS, _name(node)), [arg.value for arg in node.args[1:]]


def _truncate(types: Types, node: Node) -> DType:
    dtype, [every] = _moment(types, node)
    period = periods.period(every)
    # A period such as 5h can start on the day before.
    return TIMESTAMP if dtype == DATE and not period.is_of_days and periods.DAY % period.length else dtype


def _strftime(types: Types, node: Node) -> DType:
    periods.resolution(*_moment(types, node)[1])
    return TEXT


def _zone_change(types: Types, node: Node) -> DType:
    dtype, [zone, *ambiguous] = _moment(types, node)
    for choice in ambiguous:
        arguments.choice("ambiguous", choice, ("earliest", "latest", "null"), QueryError)
    if zone is not None or node.op != "replace_time_zone":
        zones.zone(arguments.text("A time zone", zone, QueryError))
    if node.op == "at_time_zone":
        return TIMESTAMP if dtype.zone else DType("timestamp", "UTC")
    return DType("timestamp", zone)


def _date_diff(types: Types, node: Node) -> DType:
    *ends, unit = node.args
    arguments.choice("unit", unit.value if unit.op == "lit" else show(node), list(periods.UNITS), QueryError)
    if (dtype := types.common(ends)).kind not in (*_MOMENTS, "null"):
        raise QueryError(
            f"date_diff needs dates or timestamps, but {' and '.join(map(show, ends))} are {dtype}. "
            "Use dh.col(name) for a column."
        )
    return INTEGER


def _unit_ranking(types: Types, node: Node) -> DType:
    relevance, score, chosen, name, k = node.args
    types.expect(relevance, NUMBERS, "A ranking's label", "Give a grade, or a condition for being relevant.")
    types.expect(score, NUMBERS, "A ranking's score")
    types.expect(chosen, ["boolean"], "where=")
    arguments.choice("A ranking", name.value if name.op == "lit" else show(name), nodes.RANKINGS, QueryError)
    if k.text != "null":
        arguments.whole("k", k.value if k.op == "lit" else show(k), 1, QueryError)
    return FLOAT


TypeRule = Callable[[Types, Node], DType]


def _from(kinds: Sequence[str], result: DType) -> TypeRule:
    def rule(types: Types, node: Node) -> DType:
        types.expect(node.args[0], kinds, _name(node))
        return result

    return rule


def _is_null(types: Types, node: Node) -> DType:
    types.of(node.args[0])
    return BOOLEAN


class Operator(NamedTuple):
    operands: range
    rule: TypeRule


def _each(names: Sequence[str], operands: range, rule: TypeRule) -> dict[str, Operator]:
    return dict.fromkeys(names, Operator(operands, rule))


_ONE, _TWO, _THREE, _MANY = range(1, 2), range(2, 3), range(3, 4), range(2, nodes.MAX_TEXT)

OPERATORS = {
    **_each(["add"], _MANY, _sum),
    **_each(["mul", "div", "floordiv", "mod", "pow", "product_error"], _TWO, _arithmetic),
    **_each(["neg", "abs", "log", "exp", "sqrt", "floor", "ceil", "round"], _ONE, _arithmetic),
    **_each(["clip"], _THREE, _arithmetic),
    **_each(nodes.COMPARISONS, _TWO, _comparison),
    **_each(["is_in"], range(1, nodes.MAX_TEXT), _comparison),
    **_each(["and", "or"], _MANY, _logic),
    **_each(["xor"], _TWO, _logic),
    **_each(["not"], _ONE, _logic),
    **_each(["when"], range(3, nodes.MAX_TEXT, 2), _choice),
    **_each(["fill_null"], _MANY, _choice),
    **_each(["is_null"], _ONE, _is_null),
    **_each(["to_integer"], _ONE, _from([*NUMBERS, "text"], INTEGER)),
    **_each(["to_float"], _ONE, _from([*NUMBERS, "text"], FLOAT)),
    **_each(["to_single"], _ONE, _from(NUMBERS, FLOAT)),
    **_each(["replace"], range(2, nodes.MAX_TEXT, 2), _replace),
    **_each(["bin"], _MANY, _bin),
    **_each(["to_boolean"], _ONE, _from(NUMBERS, BOOLEAN)),
    **_each(nodes.TEXT_TESTS, _TWO, _text),
    **_each(["to_lowercase", "to_uppercase", "strip_chars", "len_chars"], _ONE, _text),
    **_each(["slice"], _THREE, _text),
    **_each(nodes.DATE_PARTS, _ONE, _from(_MOMENTS, INTEGER)),
    **_each(nodes.TIME_PARTS, _ONE, _from(["timestamp", "time"], INTEGER)),
    **_each(["date"], _ONE, _from(_MOMENTS, DATE)),
    **_each(["truncate"], _TWO, _truncate),
    **_each(["strftime"], _TWO, _strftime),
    **_each(["convert_time_zone", "at_time_zone"], _TWO, _zone_change),
    **_each(["replace_time_zone"], _THREE, _zone_change),
    **_each(["date_diff"], _THREE, _date_diff),
    **_each(["unit_size"], _ONE, _from(["boolean"], INTEGER)),
    **_each(["unit_ranking"], range(5, 6), _unit_ranking),
    **_each(["time"], _ONE, _from(["timestamp"], TIME)),
    **_each(list(nodes.DURATION_UNITS), _ONE, _from(["duration"], INTEGER)),
}
