"""The groups of `by=` take one pass between them, and so do means that differ only in one constant.

The constants cut the compared value into bins. The kernel sums each bin, and a mean is a run of bins.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from operator import attrgetter
from types import NoneType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from daskholdout._arrays import Floats, Ints, pairs
from daskholdout._core.scale import UNIT, Range
from daskholdout._engine import clipping, text
from daskholdout._engine.binned_counts import Flags
from daskholdout._engine.kernel import opcodes as oc
from daskholdout._engine.kernel.opcodes import NONE
from daskholdout._engine.lowering import conditions
from daskholdout._engine.lowering.core import Lowering
from daskholdout._query import constants
from daskholdout._query.dtypes import BOOLEAN, FLOAT, INTEGER, NULL, TEXT
from daskholdout._query.expr import Expr, as_node, lit, when
from daskholdout._query.measures import Grouping, Mean, group_conditions
from daskholdout._query.nodes import Node, call, conjuncts, literal
from daskholdout._query.typecheck import Types

# With fewer members than these, a pass for each is quicker.
_FEWEST_COUNTS, _FEWEST_SUMS = 24, 6
_BINS_TO_AN_EDGE = 4
_MOST_CONDITIONS = 16  # of a slice. The time to find its families grows with their square
_AT, _ABOVE, _LEAST, _MOST = range(4)
# Each comparison holds from one of these and below another: its constant, the next float, or an infinity.
_CUTS = {
    "eq": (_AT, _ABOVE),
    "lt": (_LEAST, _AT),
    "le": (_LEAST, _ABOVE),
    "gt": (_ABOVE, _MOST),
    "ge": (_AT, _MOST),
}
_TEXT = attrgetter("text")
_NUMBERS = {int, float, NoneType}


class Family(NamedTuple):
    key: Node
    value: Node | None  # None if the comparison is itself the value
    span: Range
    is_open: bool
    others: tuple[Node, ...]  # the rest of the slice's conditions


@dataclass(eq=False)
class Cut:
    instruction: int  # that gives each row's bin
    bins: int
    runs: Ints  # the first bin of each comparison, and in a second row the bin after its last

    @cached_property
    def reads_first_bin(self) -> bool:
        return not self.runs[0].all()

    def over_runs(self, by_bin: NDArray[Any]) -> NDArray[Any]:
        """On the last axis, from a sum for each bin to one for each comparison."""
        firsts, stops = self.runs
        if (stops - firsts == 1).all():
            return by_bin.take(firsts, axis=-1)
        before = np.cumsum(np.insert(by_bin, 0, 0, axis=-1), axis=-1)
        return np.asarray(before[..., stops] - before[..., firsts])


class BinnedSums:
    """A value's sums in each bin, from one pass."""

    def __init__(self, lowering: Lowering, flags: Flags, family: Family, cut: Cut) -> None:
        key, value, span, is_open, others = family
        self.cut, self.has_value, self.is_count = cut, value is not None, lowering.is_count(value, span)
        self.excess: slice | None = None  # the slots of what is clipped
        has_bin, within = lowering.known(key), list(map(lowering.truth, others))
        if value is None or self.is_count:
            truth = NONE if value is None else lowering.truth(value)
            self.terms = flags.count(truth, within, has_bin, cut.instruction, cut.bins)
            return
        chosen = conditions.join(lowering, oc.AND, [has_bin, *within])
        real = lowering.to_be_rounded(value)
        scaled = lowering.quantised(real, span)
        # Rows without a key are summed in bin 0, which does no harm unless some mean reads it.
        summed = chosen if within or cut.reads_first_bin else NONE
        first = lowering.assembler.reduce(oc.SUM_BY, 3 * cut.bins, scaled, summed, cut.instruction, cut.bins)
        self.terms = [(first, 1, 0, 0), (first + 1, 0, 1, 0), (first + 2, 0, 0, 1)]
        if is_open:
            first = clipping.lower(lowering, real, span, chosen, cut.instruction, cut.bins)
            self.excess = slice(first, first + oc.EXCESS_SLOTS * cut.bins)


def by_groups(
    lowering: Lowering, flags: Flags, mean: Mean, cuts: dict[Grouping, tuple[Node, Cut]]
) -> BinnedSums:
    """The sums of a mean with `by=`. Means with the same groups share what `cuts` holds."""
    assert mean.by
    if mean.by not in cuts and _are_numbered(lowering.types, mean.by):
        [key], places = mean.by.keys, np.arange(len(mean.by.groups))
        bins = lowering.add(oc.BIN, lowering.stored(key), k=0, m=len(places) + 1)
        cuts[mean.by] = key, Cut(bins, len(places) + 2, np.array([places + 1, places + 2]))
    if mean.by not in cuts:
        key, *more_keys = mean.by.keys
        tests = [] if more_keys else [test for (test,) in group_conditions(mean.by)]
        if more_keys or (None,) in mean.by.groups or not all(_can_bin(lowering.types, key, tests)):
            key = _group_number(mean.by)
            tests = [call("eq", key, literal(number)) for number in range(len(mean.by.groups))]
        cuts[mean.by] = key, _cut(lowering, key, tests)
    key, cut = cuts[mean.by]
    return BinnedSums(
        lowering, flags, Family(key, mean.value, mean.range, mean.is_open, conjuncts(mean.where)), cut
    )


def _are_numbered(types: Types, by: Grouping) -> bool:
    """Whether the groups are 0, 1, 2 and so on of one integer, so that a row's key is its bin."""
    return types.of(by.keys[0]) == INTEGER and by.groups == tuple(zip(range(len(by.groups))))


def _group_number(by: Grouping) -> Node:
    """Each row's place among the groups, or -1. Keys are taken in turn, so that no number grows large."""
    number, numbers = lit(0), [0] * len(by.groups)
    for key, values in zip(by.keys, zip(*by.groups, strict=True), strict=True):
        places = {value: place for place, value in enumerate(dict.fromkeys(values))}
        known = {value: place for value, place in places.items() if value is not None}
        place = Expr(key).replace_strict(known, default=len(places)) if known else lit(len(places))
        place = when(Expr(key).is_null()).then(places.get(None, len(places))).otherwise(place)
        radix = len(places) + 1
        codes = [before * radix + places[value] for before, value in zip(numbers, values, strict=True)]
        renumbered = {code: at for at, code in enumerate(dict.fromkeys(codes))}
        number = (number * radix + place).replace_strict(renumbered, default=-1)
        numbers = [renumbered[code] for code in codes]
    return as_node(number)


def find(lowering: Lowering, flags: Flags, means: Mapping[int, Mean]) -> list[tuple[list[int], BinnedSums]]:
    """The families of means that can share a pass, with their members' places. No mean joins two."""
    types, families, taken = lowering.types, [], set[int]()
    # Families often share their comparisons.
    cuts: dict[tuple[str, ...], Cut] = {}
    for family, members in sorted(_families(means), key=lambda item: -len(item[1])):
        free = {at: test for at, test in members.items() if at not in taken}
        free = dict(compress(free.items(), _can_bin(types, family.key, list(free.values()))))
        if len(free) >= (_FEWEST_COUNTS if lowering.is_count(family.value, family.span) else _FEWEST_SUMS):
            if (texts := tuple(map(_TEXT, free.values()))) not in cuts:
                cuts[texts] = _cut(lowering, family.key, list(free.values()))
            families.append((list(free), BinnedSums(lowering, flags, family, cuts[texts])))
            taken.update(free)
    return families


def _families(means: Mapping[int, Mean]) -> list[tuple[Family, dict[int, Node]]]:
    """Each family of some size, with the comparison of each member under that member's place."""
    # Texts stand for nodes, which are slow to hash.
    found: dict[tuple[Any, ...], tuple[tuple[Any, ...], dict[int, Node]]] = {}
    for at, (value, where, span, is_open, _, _, _) in means.items():
        if where is None and value.op not in _CUTS:
            continue
        tests = conjuncts(where)
        for place, test in enumerate(tests if len(tests) <= _MOST_CONDITIONS else ()):
            if _is_cut(test):
                key, others = test.args[0], tests[:place] + tests[place + 1 :]
                name = key.text, value.text, span, is_open, *map(_TEXT, others)
                if (entry := found.get(name)) is None:
                    entry = found[name] = (key, value, span, is_open, others), {}
                entry[1][at] = test
        if value.op in _CUTS and span == UNIT and _is_cut(value):
            key = value.args[0]
            if (entry := found.get(counted := (key.text, where and where.text))) is None:
                entry = found[counted] = (key, None, span, False, tests), {}
            entry[1][at] = value
    return [(Family(*family), members) for family, members in found.values() if len(members) >= _FEWEST_SUMS]


def _is_cut(node: Node) -> bool:
    return node.op in _CUTS and node.args[1].op == "lit" and not isinstance(node.args[1].value, bool)


def _constants(types: Types, comparisons: Sequence[Node]) -> list[Any]:
    return [
        value
        if type(value := test.args[1].value) in _NUMBERS
        else constants.as_number(value, types.common(test.args))
        for test in comparisons
    ]


def _can_bin(types: Types, key: Node, comparisons: Sequence[Node]) -> list[bool]:
    """Of each comparison of this key with a constant, whether it can be binned."""
    dtype = types.of(key)
    if key.op == "lit" or dtype in (NULL, BOOLEAN):
        return [False] * len(comparisons)
    if dtype == TEXT:
        return [test.op == "eq" and test.args[1].value is not None for test in comparisons]
    # Integers bin as floats, which is exact for constants below 2**53.
    return [value is not None and abs(value) < 2**53 for value in _constants(types, comparisons)]


def _cut(lowering: Lowering, key: Node, comparisons: Sequence[Node]) -> Cut:
    if lowering.types.of(key) == TEXT:
        words = tuple(dict.fromkeys(each.args[1].value for each in comparisons))
        places = {word: at for at, word in enumerate(words, 1)}
        firsts = np.array([places[each.args[1].value] for each in comparisons])
        bins = lowering.add(oc.BIN, lowering.from_text(key, text.Step("index_in", words)), k=1, m=len(words))
        return Cut(bins, len(words) + 1, np.array([firsts, firsts + 1]))
    stretches = _stretches(lowering.types, comparisons)
    edges = np.unique(stretches[np.isfinite(stretches)])
    if lowering.types.of(key) != FLOAT and edges[-1] - edges[0] < _BINS_TO_AN_EDGE * len(edges):
        # With every integer between the ends as an edge, a bin takes no search.
        stretches, edges = np.ceil(stretches), np.arange(math.ceil(edges[0]), math.ceil(edges[-1]) + 1)
        bins = lowering.add(oc.BIN, lowering.stored(key), k=int(edges[0]), m=len(edges))
    else:
        found = lowering.assembler.with_table(oc.SEARCH_FLOAT, lowering.value(key, FLOAT), edges)
        bins = lowering.add(oc.BIN, found, k=1, m=len(edges))
    return Cut(bins, len(edges) + 1, edges.searchsorted(stretches, "right") + (stretches == np.inf))


def _stretches(types: Types, comparisons: Sequence[Node]) -> Floats:
    """Where each comparison holds: from the first row, and below the second unless that is infinite."""
    at = np.array(_constants(types, comparisons), np.float64)
    ends = np.array([at, np.nextafter(at, np.inf), np.full(len(at), -np.inf), np.full(len(at), np.inf)])
    chosen = pairs([_CUTS[each.op] for each in comparisons]).astype(np.int64)
    return np.asarray(ends[chosen, np.arange(len(at))])
