"""What one check estimates: a measure, or a formula of measures."""

import json
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

import numpy as np

from daskholdout._arrays import Floats
from daskholdout._core.formulas import Formula
from daskholdout._query.measures import Grouping, Measure
from daskholdout._query.query import Options

# A formula of `_core.formulas` with measures in place of numbered means. ("minor", tree) marks measures that
# only enter small terms, and so can do with a small portion of the check's chance to miss.
# ("unseen", measure) is for a slice that is empty on train and validation. Its interval runs from 0 to
# the number of holdout rows in that slice. ("either", a, b) gives two forms of one quantity: a is sharp if
# its means are bounded by their variance, and b if they are bounded by their size, as in the lectures.
Tree = Any
# An answer's last step: an increasing function ("sqrt" or "f1"), or the values a quantile is rounded to.
Link = str | Sequence[float] | None
Number = TypeVar("Number", float, Floats)

_MINOR_PORTION = 0.15
_LINKS: dict[str, tuple[Callable[[Any], Any], Callable[[float], float], Callable[[Tree], Tree]]] = {
    "sqrt": (np.sqrt, lambda root: root * abs(root), lambda tree: ("sqrt", tree)),
    "f1": (
        lambda j: 2 * j / (1 + j),
        lambda f1: f1 / (2 - f1),
        lambda tree: ("add", 2.0, ("mul", -2.0, ("inverse", ("add", 1.0, tree)))),
    ),
}


class Compiled(NamedTuple):
    formula: Formula
    measures: list[Measure]
    portions: list[float]
    is_needed: list[bool]  # whether the statistic has no value unless the measure has rows


@dataclass(slots=True)
class Statistic:
    tree: Tree
    span: tuple[float, float]  # the tree's range, with every row clipped
    options: Options
    link: Link = None
    note: str | None = None
    origin: Any = None  # what a comparison needs in order to pair it
    guess_note: str | None = None  # a note on the guessing split's values, such as the highest group
    rivals: int = 1  # the number of means of which it takes the largest
    scatter: float = 1.0  # its error, as a share of what it would be if all its means erred the same way
    outer: tuple[float, float] | None = None  # the tree's range without default clipping, if that is wider
    if_moved: str | None = None  # the note if clipping or binning mattered on the holdout
    if_undecided: str | None = None  # what else to ask, if a gate or a comparison is undecided
    left_out: str | None = None  # why no decision may rest on it
    is_read_off: bool = False  # whether it is estimated from a grid of thresholds, as a quantile is
    is_zero: bool = False  # whether it is known without a check, as a difference from itself is
    _compiled: Compiled | None = field(default=None, init=False)

    def with_tree(self, tree: Tree) -> "Statistic":
        # `replace` would take ten times as long.
        return Statistic(tree, *_all_but_the_tree(self))

    @property
    def by(self) -> Grouping | None:
        """The groups, if it is one mean that stands for all of them."""
        return None if type(self.tree) is tuple else self.tree.by

    @property
    def count(self) -> int:
        """The number of its checks."""
        by = None if type(self.tree) is tuple else self.tree.by
        return 1 if by is None else len(by.groups)

    @property
    def is_single(self) -> bool:
        return type(self.tree) is not tuple

    @property
    def is_plain(self) -> bool:
        return self.link is None and type(self.tree) is not tuple

    @property
    def range(self) -> tuple[float, float]:
        return self.span if self.link is None else self._linked(self.span)

    @property
    def bounds(self) -> tuple[float, float]:
        """The least and the most that the metric can be."""
        return self._linked(self.outer or self.span)

    def _linked(self, ends: tuple[float, float]) -> tuple[float, float]:
        if not isinstance(self.link, str):
            return ends
        forward = _LINKS[self.link][0]
        return float(forward(ends[0])), float(forward(ends[1]))

    @property
    def whole(self) -> Tree:
        """The formula with its last step applied, such as RMSE's root, for use inside a larger formula."""
        return _LINKS[self.link][2](self.tree) if isinstance(self.link, str) else self.tree

    @property
    def compiled(self) -> Compiled:
        self._compiled = self._compiled or compile_tree(self.tree)
        return self._compiled

    @property
    def measures(self) -> Sequence[Measure]:
        return self.compiled.measures if type(self.tree) is tuple else (self.tree,)

    @property
    def text(self) -> str:
        if type(self.tree) is not tuple:
            return self.tree.text
        return " ".join([json.dumps(self.compiled.formula), *(each.text for each in self.measures)])

    def before_link(self, number: float) -> float:
        if not isinstance(self.link, str):
            return number
        low, high = self.bounds
        # Beyond the range any rising continuation will do.
        within = min(max(number, low), high)
        return _LINKS[self.link][1](within) + (number - within)


_all_but_the_tree = attrgetter(*[each.name for each in fields(Statistic)[1:] if each.init])


def linked(link: Link, value: Number, low: Number, high: Number) -> tuple[Number, Number, Number]:
    if link is None:
        return value, low, high
    if isinstance(link, str):
        forward = _LINKS[link][0]
        return forward(value), forward(low), forward(high)
    # A quantile's private interval ends on these points or at infinity, so rounding inward is safe.
    points: Any = np.hstack([-math.inf, link, math.inf])
    low, high = points[points.searchsorted(low)], points[points.searchsorted(high, "right") - 1]
    nearest: Any = points[1 + abs(np.subtract.outer(value, link)).argmin(axis=-1)]
    nearest = np.where(np.isnan(value), value, nearest)[()]
    ends: Any = np.sort([low, high], axis=0)
    return nearest, ends[0], ends[1]


def leaves(tree: Tree) -> Iterator[Measure]:
    """The measures of a tree, but for those that count what only the holdout has."""
    if type(tree) is tuple:
        for operand in () if tree[0] == "unseen" else tree[1:]:
            yield from leaves(operand)
    elif not isinstance(tree, float):
        yield tree


def with_leaves(tree: Tree, change: Callable[[Any], Tree]) -> Tree:
    if type(tree) is not tuple:
        return tree if isinstance(tree, float) else change(tree)
    return tree if tree[0] == "unseen" else (tree[0], *[with_leaves(operand, change) for operand in tree[1:]])


def compile_tree(tree: Tree) -> Compiled:
    found: dict[Measure, list[Any]] = {}  # each one's number, whether it is major, and whether it is needed
    unseen: set[Measure] = set()

    def formula(node: Tree, is_major: bool, is_needed: bool) -> Formula:
        if isinstance(node, float):
            return node
        if type(node) is not tuple:
            entry = found.setdefault(node, [len(found), False, False])
            entry[1:] = entry[1] or is_major, entry[2] or is_needed
            return "mean", entry[0]
        operator, *operands = node
        if operator == "unseen":
            unseen.add(operands[0])
            return "or_else", formula(operands[0], False, False), 0.0
        if operator == "either":
            return formula(operands[0], is_major, is_needed)
        if operator == "minor":
            return formula(operands[0], False, is_needed)
        return operator, *[formula(each, is_major, is_needed and operator != "or_else") for each in operands]

    whole = formula(tree, True, True)
    _, is_major, is_needed = zip(*found.values(), strict=True)
    majors, minors = sum(is_major), len(found) - len(unseen) - sum(is_major)
    minor = _MINOR_PORTION if majors and minors else float(not majors)
    portions = [
        0.0 if each in unseen else (1 - minor) / majors if major else minor / minors
        for each, major in zip(found, is_major, strict=True)
    ]
    return Compiled(whole, list(found), portions, list(is_needed))


def joined(*notes: str | None) -> str | None:
    """Join notes into one, in which nothing is said twice."""
    return "; ".join(dict.fromkeys(part for note in notes if note for part in note.split("; "))) or None
