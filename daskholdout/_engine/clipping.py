"""How far clipping to a default range moved each mean.

The scan also counts the rows beyond each such range. Nearly always there are none. Otherwise two more scans
find how far they reach, and sum their excess on a scale that fits it.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from daskholdout._core.scale import ROUNDING, UNIT, Range, U
from daskholdout._core.sums import ClippedSums, Sums
from daskholdout._engine.assembler import bits
from daskholdout._engine.kernel import opcodes as oc
from daskholdout._engine.kernel.opcodes import NONE
from daskholdout._engine.lowering.core import Lowering
from daskholdout._progress import hidden
from daskholdout._query.expr import Expr, as_node, when
from daskholdout._query.measures import HUGE, Mean
from daskholdout._query.nodes import Node
from daskholdout._query.requests import Extent, Results, Scan

_AS_INFINITE = HUGE / 1e10


class Beyond(NamedTuple):
    """The `Sums` of whether a row's value is outside the range."""

    value: Node
    range: Range


class _Excess(NamedTuple):
    amount: Node
    is_some: Node
    is_infinite: tuple[Node, Node]  # below and above

    @classmethod
    def of(cls, beyond: Beyond) -> "_Excess":
        number, (low, high) = Expr(beyond.value).cast(float), beyond.range
        excess = number - number.clip(low, high)
        is_finite = (abs(excess) < _AS_INFINITE).fill_null(False)
        amount = when(is_finite).then(excess).when(number.is_not_null()).then(0.0)
        below, above = number < low, number > high
        return cls(
            as_node(amount),
            as_node(below | above),
            (as_node(below & ~is_finite), as_node(above & ~is_finite)),
        )


def compute(requests: Iterable[Any], splits: Sequence[str], scan: Scan) -> Results:
    """As `scan`, but an open mean that was clipped on a split gives `ClippedSums` there."""
    requests, means = list(requests), dict[Beyond, list[Mean]]()
    for each in requests:
        if type(each) is Mean and each.is_open:
            means.setdefault(Beyond(each.value, each.range), []).append(each)
    # Built whatever the rows hold, or an expression that grew too large would tell that one was clipped.
    excesses = {beyond: _Excess.of(beyond) for beyond in means}
    results = scan([*requests, *means], splits)
    counts = {beyond: results.pop(beyond) for beyond in means}
    for at, split in enumerate(splits):
        if clipped := {excesses[each]: means[each] for each in means if counts[each][at].total}:
            # A progress bar would tell the same.
            with hidden():
                for mean, moved in _moved(clipped, [split], scan).items():
                    sums = results[mean]
                    results[mean] = (*sums[:at], ClippedSums._make([*sums[at], *moved]), *sums[at + 1 :])
    return results


def _moved(
    clipped: dict[_Excess, list[Mean]], split: list[str], scan: Scan
) -> dict[Mean, tuple[float, float, float]]:
    extents, parts = scan([Extent(excess.amount) for excess in clipped], split), {}
    for excess, means in clipped.items():
        [extent], (low, high) = extents[Extent(excess.amount)], means[0].range
        most = max(min(high - low, _AS_INFINITE), *map(abs, extent or (0, 0)))
        for mean in means:
            shares = [Mean(each, mean.where, UNIT) for each in (excess.is_some, *excess.is_infinite)]
            parts[mean] = [Mean(excess.amount, mean.where, Range(-most, most)), *shares]
    found = scan(dict.fromkeys(each for listed in parts.values() for each in listed), split)
    return {
        mean: _shift(mean.range, amount.range, *[found[each][0] for each in (amount, *infinite)])
        for mean, (amount, some, *infinite) in parts.items()
        if found[some][0].total
    }


def _shift(span: Range, wide: Range, amount: Sums, *infinite: Sums) -> tuple[float, float, float]:
    scale = (wide.high - wide.low) / (span.high - span.low)
    below, above = (math.inf if each.total else ROUNDING * scale for each in infinite)
    return (2 * amount.total - amount.size * U) / (2 * amount.size * U) * scale, below, above


def lower(lowering: Lowering, request: Beyond) -> tuple[int, int, int]:
    """Add the count to the program, and return its first slot and its instruction."""
    real, (low, high) = lowering.to_be_rounded(request.value), request.range
    known = lowering.add(oc.KNOWN_FLOAT, real)
    below = lowering.add(oc.FLOAT_AT_LEAST, real, known, NONE, bits(low), True)
    above = lowering.add(oc.FLOAT_AT_LEAST, real, known, NONE, bits(math.nextafter(high, math.inf)), False)
    return lowering.assembler.reduce(oc.COUNT, 2, lowering.add(oc.OR, below, above, above)), oc.COUNT, 0
