"""Many means that differ only in one comparison with a constant take one pass between them.

The constants cut the compared value into bins. The kernel sums each bin, and a mean is a run of bins.
"""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, repeat
from typing import Any, NamedTuple

import numpy as np

from daskholdout._core.scale import UNIT, Range, U
from daskholdout._core.sums import Sums
from daskholdout._engine import text
from daskholdout._engine.assembler import Assembler
from daskholdout._engine.kernel import opcodes as oc
from daskholdout._engine.kernel.opcodes import NONE
from daskholdout._engine.lowering import conditions
from daskholdout._engine.lowering.core import Lowering
from daskholdout._query import constants
from daskholdout._query.dtypes import BOOLEAN, FLOAT, NULL, TEXT
from daskholdout._query.measures import Mean
from daskholdout._query.nodes import Node, conjuncts
from daskholdout._query.typecheck import Types

# With fewer members than these, a pass for each is quicker.
_FEWEST_COUNTS, _FEWEST_SUMS = 24, 6
_BINS_TO_AN_EDGE = 4
_CUTS = ("eq", "lt", "le", "gt", "ge")
# A slice's comparison that could cut it, its other conditions, and a name for all but the constant.
_Way = tuple[Node, tuple[Node, ...], str]


class _Family(NamedTuple):
    key: Node
    value: Node | None  # None if the comparison is itself the value
    span: Range
    others: tuple[Node, ...]  # the rest of the slice's conditions


class _Cut(NamedTuple):
    instruction: int  # that gives each row's bin
    bins: int
    runs: list[tuple[int, int]]  # of bins, one for each comparison


class _Flags:
    """Counts that share their bins. Four are taken at a time, each as two bits of a byte for each row."""

    def __init__(self, assembler: Assembler) -> None:
        self._assembler = assembler
        # For each way to bin: the first slot, the flags so far, and the next flag's place.
        self._open: dict[tuple[int, int], tuple[int, int, int]] = {}

    def count(self, truth: int, chosen: int, cut: _Cut) -> int:
        """The slot of the first bin's known rows. Its true rows follow, and each bin has FLAGS slots."""
        bins = cut.instruction, cut.bins
        if bins not in self._open:
            self._open[bins] = self._assembler.reserve(oc.FLAGS * cut.bins), NONE, 0
        first, flags, place = self._open[bins]
        self._open[bins] = first, self._assembler.add(oc.FLAG, flags, truth, chosen, place), place + 2
        if place + 2 == oc.FLAGS:
            self._close(bins)
        return first + place

    def close_all(self) -> None:
        for bins in list(self._open):
            self._close(bins)

    def _close(self, bins: tuple[int, int]) -> None:
        first, flags, _ = self._open.pop(bins)
        self._assembler.add(oc.COUNT_BY, flags, NONE, bins[0], first, bins[1])


class BinnedMeans:
    def __init__(
        self, lowering: Lowering, flags: _Flags, family: _Family, positions: list[int], cut: _Cut
    ) -> None:
        """`positions` are the members' places in the batch."""
        key, value, span, others = family
        self.positions, self._cut, self._has_value = positions, cut, value is not None
        chosen = conditions.join(lowering, oc.AND, [lowering.known(key), *map(lowering.truth, others)])
        self._is_count = lowering.is_count(value, span)
        if value is None or self._is_count:
            self._first = flags.count(NONE if value is None else lowering.truth(value), chosen, cut)
        else:
            scaled = lowering.scaled(value, span)
            self._first = lowering.assembler.reduce(
                oc.SUM_BY, 3 * cut.bins, scaled, chosen, cut.instruction, cut.bins
            )

    def finish(self, slots: list[int]) -> Iterator[Sums]:
        if not self._is_count:
            return _sums(*(self._over_runs(slots, part, 3) for part in range(3)))
        sizes, true = (self._over_runs(slots, part, oc.FLAGS) for part in range(2))
        if not self._has_value:
            sizes = [sum(self._by_bin(slots, 0, oc.FLAGS))] * len(true)
        totals = [count * U for count in true]
        return _sums(sizes, totals, totals)

    def _by_bin(self, slots: list[int], part: int, stride: int) -> list[int]:
        return slots[self._first + part : self._first + stride * self._cut.bins : stride]

    def _over_runs(self, slots: list[int], part: int, stride: int) -> list[int]:
        before = list(accumulate(self._by_bin(slots, part, stride), initial=0))
        return [before[stop] - before[start] for start, stop in self._cut.runs]


def _sums(*columns: list[int]) -> Iterator[Sums]:
    """`Sums._make` for many, without a Python call for each."""
    return map(tuple.__new__, repeat(Sums), zip(*columns, strict=True))


def find(lowering: Lowering, measures: Sequence[object]) -> list[BinnedMeans]:
    """The families of means that can share a pass, the largest first. A mean joins at most one."""
    types, flags, found, taken = lowering.types, _Flags(lowering.assembler), [], set[int]()
    # Families often share their comparisons, as when many metrics have the same groups.
    cuts: dict[tuple[str, ...], _Cut] = {}
    can_bin: dict[str, bool] = {}
    for family, members in sorted(_families(measures), key=lambda item: -len(item[1])):
        can_bin |= {each.text: _can_bin(types, each) for each in members.values() if each.text not in can_bin}
        free = {at: each for at, each in members.items() if at not in taken and can_bin[each.text]}
        if len(free) >= (_FEWEST_COUNTS if lowering.is_count(family.value, family.span) else _FEWEST_SUMS):
            if (texts := tuple([each.text for each in free.values()])) not in cuts:
                cuts[texts] = _cut(lowering, family.key, list(free.values()))
            found.append(BinnedMeans(lowering, flags, family, list(free), cuts[texts]))
            taken.update(free)
    flags.close_all()
    return found


def _families(measures: Sequence[object]) -> list[tuple[_Family, dict[int, Node]]]:
    """Each family of some size, with the comparison of each member under that member's place."""
    found: dict[tuple[Any, ...], tuple[tuple[Any, ...], dict[int, Node]]] = {}
    # Texts stand for nodes, which are slow to hash. A batch's slices and values come again and again.
    ways_of_slice: dict[str, list[_Way]] = {}
    for at, measure in enumerate(measures):
        if not isinstance(measure, Mean):
            continue
        value, where, span, _ = measure
        ways = ways_of_slice.get(where.text) if where else []
        if ways is None:
            ways = ways_of_slice[where.text] = _ways(conjuncts(where))  # type: ignore[union-attr]
        for cut, others, name in ways:
            if (entry := found.get(whole := (name, value.text, span))) is None:
                entry = found[whole] = (cut.args[0], value, span, others), {}
            entry[1][at] = cut
        if value.op in _CUTS and span == UNIT and _is_cut(value):
            key = value.args[0]
            if (entry := found.get(counted := (key.text, where and where.text))) is None:
                entry = found[counted] = (key, None, span, conjuncts(where)), {}
            entry[1][at] = value
    return [(_Family(*family), members) for family, members in found.values() if len(members) >= _FEWEST_SUMS]


def _is_cut(node: Node) -> bool:
    return node.op in _CUTS and node.args[1].op == "lit" and not isinstance(node.args[1].value, bool)


def _ways(conditions: tuple[Node, ...]) -> list[_Way]:
    ways = []
    for place, cut in enumerate(conditions):
        if _is_cut(cut):
            others = conditions[:place] + conditions[place + 1 :]
            ways.append((cut, others, " ".join([cut.args[0].text, *[each.text for each in others]])))
    return ways


def _constant(types: Types, comparison: Node) -> float:
    value = comparison.args[1].value
    return value if type(value) in (int, float) else constants.as_number(value, types.common(comparison.args))


def _can_bin(types: Types, comparison: Node) -> bool:
    """Whether a comparison can be binned.

    Integers bin as floats, which is exact for constants below 2**53.
    """
    key, constant = comparison.args
    dtype = types.of(key)
    if key.op == "lit" or constant.value is None or dtype in (NULL, BOOLEAN):
        return False
    return comparison.op == "eq" if dtype == TEXT else abs(_constant(types, comparison)) < 2**53


def _cut(lowering: Lowering, key: Node, comparisons: Sequence[Node]) -> _Cut:
    if lowering.types.of(key) == TEXT:
        words = tuple(dict.fromkeys(each.args[1].value for each in comparisons))
        places = {word: at for at, word in enumerate(words)}
        runs = [(at := places[each.args[1].value], at + 1) for each in comparisons]
        return _Cut(lowering.from_text(key, text.Step("index_in", words)), len(words) + 1, runs)
    stretches = [_stretch(each.op, float(_constant(lowering.types, each))) for each in comparisons]
    edges: Sequence[float] = sorted({end for stretch in stretches for end in stretch if math.isfinite(end)})
    if lowering.types.of(key) != FLOAT and edges[-1] - edges[0] < _BINS_TO_AN_EDGE * len(edges):
        # With every integer between the ends as an edge, a bin takes no search.
        edges = range(math.ceil(edges[0]), math.ceil(edges[-1]) + 1)
        stretches = [(_whole(low), _whole(high)) for low, high in stretches]
        bins = lowering.add(oc.SEARCH_RUN, lowering.stored(key), k=edges[0], m=len(edges))
    else:
        bins = lowering.assembler.with_table(oc.SEARCH_FLOAT, lowering.value(key, FLOAT), np.array(edges))
    runs = [
        (bisect_right(edges, low), bisect_right(edges, high) + (high == math.inf)) for low, high in stretches
    ]
    return _Cut(bins, len(edges) + 1, runs)


def _whole(end: float) -> float:
    return math.ceil(end) if math.isfinite(end) else end


def _stretch(op: str, constant: float) -> tuple[float, float]:
    """Where a comparison holds: from the first number, and below the second unless that is infinite."""
    above = math.nextafter(constant, math.inf)
    if op in ("lt", "le"):
        return -math.inf, constant if op == "lt" else above
    return above if op == "gt" else constant, above if op == "eq" else math.inf
