"""Jobs that describe the analyst's own splits. They are never run on the holdout."""

import datetime as dt
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from daskholdout._engine.columns import UNIT_IDS
from daskholdout._engine.kernel import opcodes as oc
from daskholdout._engine.kernel.interpreter import Ints
from daskholdout._engine.lowering.core import Lowering
from daskholdout._engine.measures import MAX_GROUPS, Distribution, Extent, Groups, Histogram
from daskholdout._engine.plan import BoundPlan, bits
from daskholdout._mechanisms.scale import U
from daskholdout._query.dtypes import FLOAT, DType
from daskholdout._query.nodes import MICROSECOND, Node
from daskholdout._query.typecheck import Types

Floats = NDArray[np.float64]
_MAX_POINTS = 1 << 15


class Extents:
    def __init__(self, extents: Sequence[Extent], types: Types, by_unit: bool) -> None:
        lowering = Lowering(types)
        for extent in extents:
            lowering.assembler.reduce(oc.EXTENT, 2 * oc.EXTENT_LANES, lowering.to_be_rounded(extent.value))
        self.plan = lowering.assembler.finish()

    def run(self, bound: BoundPlan) -> Floats:
        lanes = bound.sums(start=bits(math.inf)).view(np.float64).reshape(-1, 2, oc.EXTENT_LANES)
        return np.asarray(lanes.min(axis=2))

    def merge(self, parts: Sequence[Floats]) -> Floats:
        return np.asarray(np.min(parts, axis=0))

    def finish(self, whole: Floats) -> list[tuple[float, float] | None]:
        return [None if low == math.inf else (low + 0.0, 0.0 - high) for low, high in whole.tolist()]


def _emit_where(lowering: Lowering, where: Node | None) -> None:
    chosen = oc.NONE if where is None else lowering.truth(where)
    lowering.assembler.emit(lowering.assembler.add(oc.FROM_TRUTH, chosen, k=1))


class GroupKeys:
    def __init__(self, requests: Sequence[Groups], types: Types, by_unit: bool) -> None:
        lowering = Lowering(types)
        self._dtypes = [[types.of(key) for key in groups.keys] for groups in requests]
        for groups in requests:
            _emit_where(lowering, groups.where)
            for key in groups.keys:
                lowering.assembler.emit(lowering.value(key, types.of(key)))
        self.plan = lowering.assembler.finish()

    def run(self, bound: BoundPlan) -> list[set[tuple[Any, ...]]]:
        found: list[set[tuple[Any, ...]]] = [set() for _ in self._dtypes]
        for emitted in bound.rows():
            rows = iter(emitted)
            for seen, dtypes in zip(found, self._dtypes, strict=True):
                chosen = next(rows) == 1
                keys = pa.table({str(at): next(rows)[chosen] for at in range(len(dtypes))})
                distinct = keys.group_by(keys.column_names, use_threads=False).aggregate([])
                decoded = [
                    [_decode(raw, dtype, bound) for raw in column[: 2 * MAX_GROUPS].to_pylist()]
                    for column, dtype in zip(distinct.columns, dtypes, strict=True)
                ]
                if len(seen) <= MAX_GROUPS:
                    seen.update(zip(*decoded, strict=True))
        return found

    def merge(self, parts: Sequence[list[set[Any]]]) -> list[set[Any]]:
        return [set().union(*alike) for alike in zip(*parts, strict=True)]

    def finish(self, whole: list[set[Any]]) -> list[set[Any]]:
        return whole


def _decode(raw: int, dtype: DType, bound: BoundPlan) -> Any:
    if dtype == FLOAT:
        number = float(np.int64(raw).view(np.float64))
        return None if math.isnan(number) else number + 0.0
    if raw == oc.NULL_INT:
        return None
    if dtype.kind == "text":
        return bound.vocabulary[raw].as_py()
    if dtype.kind == "date":
        return (dt.date(1970, 1, 1) + raw * MICROSECOND).isoformat()
    return bool(raw) if dtype.kind == "boolean" else raw


class _Sketch(NamedTuple):
    """Weights of floats with their lowest `dropped` bits dropped: the fewest that leave few enough points.

    That number depends on the set of values alone, so the order of merging changes nothing.
    """

    dropped: int
    keys: Ints
    weights: Ints

    @classmethod
    def of(cls, dropped: int, keys: Ints, weights: Ints | None) -> "_Sketch":
        if weights is None:
            keys, weights = np.unique(keys, return_counts=True)
        else:
            order = np.argsort(keys, kind="stable")
            keys, weights = keys[order], weights[order]
        # Neighbours stay apart for as long as the highest bit in which they differ is kept.
        differences = np.sort((keys[1:] ^ keys[:-1]).view(np.uint64))
        extra = int(differences[-_MAX_POINTS]).bit_length() if len(differences) >= _MAX_POINTS else 0
        keys, starts = np.unique(keys >> extra, return_index=True)
        return cls(dropped + extra, keys, np.add.reduceat(weights, starts))


def _in_order(floats: Ints) -> Ints:
    """Maps the bits of floats to integers of the same order, and back."""
    return floats ^ ((floats >> 63) & (2**63 - 1))


class Distributions:
    def __init__(self, requests: Sequence[Distribution], types: Types, by_unit: bool) -> None:
        lowering = Lowering(types)
        for request in requests:
            lowering.assembler.emit(lowering.value(request.value, FLOAT))
            _emit_where(lowering, request.where)
        if by_unit:
            lowering.assembler.emit(lowering.assembler.column(UNIT_IDS))
        self._by_unit = by_unit
        self.plan = lowering.assembler.finish()

    def run(self, bound: BoundPlan) -> list[_Sketch]:
        parts = []
        for emitted in bound.rows(at_once=self._by_unit):
            sketches = []
            for values, where in zip(emitted[0::2].view(np.float64), emitted[1::2], strict=False):
                chosen, weights = (where == 1) & np.isfinite(values), None
                if self._by_unit:
                    ids = emitted[-1][chosen]
                    weights = U // np.bincount(ids)[ids]
                sketches.append(_Sketch.of(0, _in_order((values[chosen] + 0.0).view(np.int64)), weights))
            parts.append(sketches)
        return self.merge(parts)

    def merge(self, parts: Sequence[list[_Sketch]]) -> list[_Sketch]:
        merged = []
        for alike in zip(*parts, strict=True):
            dropped = max(sketch.dropped for sketch in alike)
            keys = np.concatenate([sketch.keys >> (dropped - sketch.dropped) for sketch in alike])
            merged.append(_Sketch.of(dropped, keys, np.concatenate([sketch.weights for sketch in alike])))
        return merged

    def finish(self, whole: list[_Sketch]) -> list[Histogram]:
        return [
            Histogram(_in_order(keys << dropped).view(np.float64), weights / (U if self._by_unit else 1))
            for dropped, keys, weights in whole
        ]
