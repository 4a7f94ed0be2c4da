"""The forms in which an expression can be had. Each method returns an instruction's number."""

import math
from collections.abc import Callable, Sequence

from daskholdout._core.scale import UNIT, Range
from daskholdout._engine import text
from daskholdout._engine.assembler import Assembler, bits
from daskholdout._engine.columns import UNIT_IDS, Input
from daskholdout._engine.kernel import opcodes as oc
from daskholdout._engine.kernel.opcodes import NONE, NULL_INT
from daskholdout._engine.lowering import arithmetic, conditions, moments
from daskholdout._engine.program import Program
from daskholdout._engine.text_tables import Formatted, TextLookup
from daskholdout._query import constants, nodes
from daskholdout._query.dtypes import BOOLEAN, FLOAT, NULL, TEXT, DType
from daskholdout._query.nodes import Node
from daskholdout._query.typecheck import Types

_NAN = bits(math.nan)


class Lowering:
    def __init__(self, types: Types) -> None:
        self.types = types
        self.assembler = Assembler()
        self.add = self.assembler.add
        self._truths: dict[str, int] = {}
        self._numbers: dict[str, int] = {}

    def is_count(self, value: Node | None, span: Range) -> bool:
        """Whether a mean of the value is a share of rows, which are counted and not summed.

        None stands for a comparison.
        """
        return span == UNIT and (value is None or self.types.of(value) == BOOLEAN)

    def truth(self, node: Node) -> int:
        number = self._truths.get(node.text)
        if number is None:
            number = self._truths[node.text] = conditions.lower(self, node)
        return number

    def truths(self, listed: Sequence[Node]) -> list[int]:
        # A batch's conditions mostly share their parts.
        return [self._truths.get(node.text) or self.truth(node) for node in listed]

    def slice(self, where: Node | None) -> int:
        return NONE if where is None else self.truth(where)

    def value(self, node: Node, dtype: DType) -> int:
        """The expression as 8-byte numbers of type `dtype`, which is its own type or a wider one."""
        own, real = self.types.of(node), dtype == FLOAT
        if own == NULL:
            return self.add(oc.CONSTANT, k=_NAN if real else NULL_INT)
        if dtype == TEXT:
            return self.from_text(node)
        if node.op == "lit":
            constant = constants.as_number(node.value, dtype)
            return self.add(oc.CONSTANT, k=bits(constant) if real else int(constant))
        if own == BOOLEAN:
            one, null = (bits(1.0), _NAN) if real else (1, NULL_INT)
            return self.add(oc.FROM_TRUTH, self.truth(node), k=one, m=null)
        if real and own != FLOAT:
            return self.add(oc.INT_TO_FLOAT, self.stored(node))
        if node.op == "col":
            return self.add(oc.WIDEN_FLOAT if real else oc.WIDEN_INT, self.stored(node))
        return self.stored(node)

    def to_be_rounded(self, node: Node) -> int:
        """The expression as floats whose last place will not matter, which allows the quick logarithm."""
        if node.op == "neg" and node.args[0].op == "log":
            return self.add(oc.SUB, self.add(oc.CONSTANT), self.to_be_rounded(node.args[0]))
        if node.op == "when" and self.types.of(node) == FLOAT:
            return self.choice(node, oc.CHOOSE, self.to_be_rounded)
        if node.op == "log":
            return self.add(oc.QUICK_LOG, self.value(node.args[0], FLOAT))
        return self.value(node, FLOAT)

    def quantised(self, real: int, span: Range) -> int:
        """Floats, clipped to the range and put on the fixed-point scale."""
        real = self.clipped(real, span)
        if span.low:
            real = self.with_constant(oc.SUB, real, span.low)
        if (width := span.high - span.low) != 1:
            # A product is quicker than a quotient, and its error is as far below the scale's step.
            is_tame = 1e-300 < width < 1e300
            real = self.with_constant(*((oc.MUL, real, 1 / width) if is_tame else (oc.DIV, real, width)))
        return self.add(oc.QUANTISE, real)

    def clipped(self, real: int, span: Range) -> int:
        return self.with_constant(oc.LOWER_TO, self.with_constant(oc.RAISE_TO, real, span.low), span.high)

    def with_constant(self, op: int, real: int, constant: float) -> int:
        return self.add(op, real, self.add(oc.CONSTANT, k=bits(constant)))

    def of_units(self, node: Node, where: Node | None) -> tuple[int, int, int]:
        """The operands of an instruction on units' totals."""
        return self.to_be_rounded(node), self.slice(where), self.assembler.column(UNIT_IDS)

    def stored(self, node: Node) -> int:
        """A column, or any number or moment, in its own type and as narrow as it is stored."""
        if node.op == "col":
            return self.assembler.column(self.input(node))
        if node.op == "predict":
            return self.assembler.column(Input(node.models[0].digest, FLOAT, output=node.value))
        if node.op == "lit":
            return self.value(node, self.types.of(node))
        number = self._numbers.get(node.text)
        if number is None:
            number = self._numbers[node.text] = arithmetic.lower(self, node, self.types.of(node))
        return number

    def known(self, node: Node) -> int:
        """A truth that is known exactly where the expression is not null."""
        dtype = self.types.of(node)
        if node.op == "lit" or dtype == NULL:
            return self.add(oc.TRUTH, k=NONE if dtype == NULL else 1)
        if dtype == BOOLEAN:
            return self.truth(node)
        if dtype == TEXT and node.op != "col":
            return self.add(oc.KNOWN_INT, self.from_text(node, text.Step("len_chars")))
        return self.add(oc.KNOWN_FLOAT if dtype == FLOAT else oc.KNOWN_INT, self.stored(node))

    def from_text(self, node: Node, *steps: text.Step) -> int:
        """Apply the steps to each column or constant that the text may come from."""
        if node.op in nodes.TEXT_CHANGES:
            return self.from_text(node.args[0], text.Step.of(node), *steps)
        if node.op == "lit" or self.types.of(node) == NULL:
            result = text.apply(steps, text.array([node.value if node.op == "lit" else None]))
            if isinstance(word := result[0].as_py(), str):
                return self.assembler.rank_of(word)
            return self.add(oc.CONSTANT, k=int(text.lookup_table(result)[0]))
        if node.op == "col":
            return self.assembler.lookup(TextLookup(self.input(node), steps))
        if node.op == "strftime":
            source = Formatted(node.args[0].text, node.args[1].value)
            self.assembler.formatted(source, lambda: self._program_of_moments(node.args[0], source.format))
            return self.assembler.lookup(TextLookup(source, steps))
        return self.choice(node, oc.CHOOSE, lambda value: self.from_text(value, *steps))

    def _program_of_moments(self, node: Node, format: str) -> Program:
        apart = Lowering(self.types)
        apart.assembler.emit(moments.to_be_formatted(apart, node, format))
        return apart.assembler.finish()

    def choice(self, node: Node, op: int, branch: Callable[[Node], int]) -> int:
        """Lower `when` or `fill_null`, with each of its values lowered by `branch`."""
        *values, last = nodes.branches(node)
        chosen = branch(last)
        if node.op == "when":
            for condition, value in reversed(list(zip(node.args[:-1:2], values, strict=True))):
                chosen = self.add(op, self.truth(condition), branch(value), chosen)
        else:
            for value in reversed(values):
                chosen = self.add(op, self.add(oc.UNKNOWN, self.known(value)), chosen, branch(value))
        return chosen

    def input(self, node: Node) -> Input:
        return Input(node.value, self.types.of(node))
