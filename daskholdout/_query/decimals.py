"""Which expressions are decimals, and with how many digits after the point.

The engine holds a decimal as the nearest float. Rounding each sum and product to its scale gives the float
nearest to the exact result, as long as that has at most 15 digits. So decimals compare as they do in SQL.
"""

from decimal import Decimal
from typing import TYPE_CHECKING, NamedTuple

from daskholdout._query.dtypes import Detailed
from daskholdout._query.nodes import Node, branches

if TYPE_CHECKING:
    from daskholdout._query.typecheck import Types

# Larger powers of ten are no exact floats.
_MOST_SCALE = 22
ARITHMETIC = ("add", "mul", "mod", "floordiv")
_TO_WHOLE = ("floor", "ceil", "round", "floordiv")
_EXACT = (*ARITHMETIC, *_TO_WHOLE, "div", "neg", "abs", "clip", "when", "fill_null")


class Exact(NamedTuple):
    """A number that SQL would compute exactly."""

    scale: int
    columns: frozenset[str] = frozenset()  # the decimal columns that it comes from
    is_computed: bool = False  # whether arithmetic has changed them


def exact(types: "Types", node: Node) -> Exact | None:
    if node.text not in types.exact:
        number = _exact(types, node)
        types.exact[node.text] = number if number and number.scale <= _MOST_SCALE else None
    return types.exact[node.text]


def scale(types: "Types", node: Node) -> int:
    """The digits after the point if a decimal column makes the expression a decimal, and otherwise 0."""
    number = exact(types, node) if types.has_decimals else None
    return number.scale if number and number.columns else 0


def _exact(types: "Types", node: Node) -> Exact | None:
    dtype = types.of(node)
    if node.op == "col" and isinstance(dtype, Detailed) and dtype.scale is not None:
        return Exact(min(dtype.scale, _MOST_SCALE), frozenset([node.value]))
    if dtype.kind != "float":
        return Exact(0) if dtype.kind in ("boolean", "integer", "null") else None
    if node.op == "lit":
        exponent = Decimal(repr(node.value)).normalize().as_tuple().exponent
        return Exact(max(-exponent, 0)) if isinstance(exponent, int) else None
    if _power_of_ten(node) is not None:
        return Exact(0)
    if node.op not in _EXACT:
        return None
    operands = [exact(types, arg) for arg in (branches(node) if node.op == "when" else node.args)]
    numbers = [number for number in operands if number]
    if len(numbers) < len(operands):
        return None
    scales = [number.scale for number in numbers]
    if node.op == "div":
        # A quotient is a float, except within the formulas by which SQL and Python round to some digits.
        digits = (
            _power_of_ten(node.args[1]) if node.args[1].op == "pow" or node.args[0].op == "round" else None
        )
        if digits is None:
            return None
        scales = [scales[0] + digits]
    elif node.op == "mul":
        scales = [sum(scales)]
    elif node.op in _TO_WHOLE:
        scales = [0]
    columns = frozenset().union(*(number.columns for number in numbers))
    return Exact(max(scales), columns, node.op in ARITHMETIC or any(number.is_computed for number in numbers))


def _power_of_ten(node: Node) -> int | None:
    """The exponent of a constant such as 100, or of 10 ^ greatest(2, 0), which SQL's `round` becomes."""
    if node.op == "lit":
        return next((digits for digits in range(_MOST_SCALE) if node.value == 10**digits), None)
    if node.op != "pow" or node.args[0].value != 10 or node.args[1].op != "clip":
        return None
    digits, least, most = node.args[1].args
    sign = 1
    while digits.op == "neg":
        digits = digits.args[0]
        sign = -sign
    is_constant = (
        digits.op == "lit" and type(digits.value) is int and (least.text, most.text) == ("0", "null")
    )
    return max(sign * digits.value, 0) if is_constant else None


def rounded_column(types: "Types", comparison: Node) -> str | None:
    """A decimal column with more digits than a float keeps, if they could decide this comparison."""
    numbers = [exact(types, arg) for arg in comparison.args]
    sides = [number for number in numbers if number]
    is_equality = comparison.op in ("eq", "ne", "is_in") and all(arg.text != "0" for arg in comparison.args)
    if len(sides) < len(numbers) or not (is_equality or any(side.is_computed for side in sides)):
        return None
    columns = (name for side in sides for name in side.columns)
    return min((name for name in columns if getattr(types.schema[name], "is_rounded", False)), default=None)
