"""Reductions that describe the analyst's own splits. None runs on the holdout."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from daskholdout._arrays import Floats, Ints
from daskholdout._engine.assembler import bits
from daskholdout._engine.kernel import opcodes as oc
from daskholdout._engine.lowering.core import Lowering
from daskholdout._engine.program import BoundProgram
from daskholdout._query import constants
from daskholdout._query.dtypes import BOOLEAN, FLOAT, DType
from daskholdout._query.requests import MAX_GROUPS, Distribution, Extent, Groups, Histogram
from daskholdout._query.typecheck import Types

_MAX_POINTS = 1 << 15


class Extents:
    def __init__(self, extents: Sequence[Extent], types: Types, by_unit: bool) -> None:
        lowering = Lowering(types)
        self._counted = []
        for at, (value, of_units, where) in enumerate(extents):
            # Recipes often ask whether any row meets a condition, and counting those is much quicker.
            if value.op == "to_float" and types.of(value.args[0]) == BOOLEAN and not of_units:
                lowering.assembler.reduce(oc.COUNT, 2 * oc.EXTENT_LANES, lowering.truth(value.args[0]))
                self._counted.append(at)
            elif of_units:
                lowering.assembler.reduce(
                    oc.UNIT_EXTENT, 2 * oc.EXTENT_LANES, *lowering.of_units(value, where)
                )
            else:
                lowering.assembler.reduce(oc.EXTENT, 2 * oc.EXTENT_LANES, lowering.to_be_rounded(value))
        self.program = lowering.assembler.finish()

    def run(self, bound: BoundProgram) -> Floats:
        """For each, the least value and the least negated one."""
        slots = bound.sums(start=bits(math.inf)).reshape(-1, 2, oc.EXTENT_LANES)
        rows, true_rows = (slots[self._counted, 0, :2] - bits(math.inf)).T
        least = np.asarray(slots.view(np.float64).min(axis=2))
        least[self._counted] = np.where(rows, [true_rows == rows, -1.0 * (true_rows > 0)], math.inf).T
        return least

    def merge(self, parts: Sequence[Floats]) -> Floats:
        return np.asarray(np.min(parts, axis=0))

    def finish(self, whole: Floats) -> list[tuple[float, float] | None]:
        return [None if low == math.inf else (low + 0.0, 0.0 - high) for low, high in whole.tolist()]


class GroupKeys:
    def __init__(self, requests: Sequence[Groups], types: Types, by_unit: bool) -> None:
        lowering = Lowering(types)
        emit = cache(lowering.assembler.emit)
        self._keys: list[list[tuple[int, DType]]] = []
        for keys, where in requests:
            self._keys.append([(emit(lowering.value(key, types.of(key))), types.of(key)) for key in keys])
            lowering.assembler.select(lowering.slice(where))
        self.program = lowering.assembler.finish()

    def run(self, bound: BoundProgram) -> list[set[tuple[Any, ...]]]:
        found: list[set[tuple[Any, ...]]] = [set() for _ in self._keys]
        for emitted, selections in bound.selected_rows():
            for seen, keys, chosen in zip(found, self._keys, selections, strict=True):
                table = pa.table({str(at): emitted[place].take(chosen) for at, (place, _) in enumerate(keys)})
                distinct = table.group_by(table.column_names, use_threads=False).aggregate([])
                decoded = [
                    [_decode(raw, dtype, bound) for raw in column[: 2 * MAX_GROUPS].to_pylist()]
                    for column, (_, dtype) in zip(distinct.columns, keys, strict=True)
                ]
                if len(seen) <= MAX_GROUPS:
                    seen.update(zip(*decoded, strict=True))
        return found

    def merge(self, parts: Sequence[list[set[Any]]]) -> list[set[Any]]:
        return [set().union(*alike) for alike in zip(*parts, strict=True)]

    def finish(self, whole: list[set[Any]]) -> list[set[Any]]:
        return whole


def _decode(raw: int, dtype: DType, bound: BoundProgram) -> Any:
    if dtype == FLOAT:
        number = float(np.int64(raw).view(np.float64))
        return None if math.isnan(number) else number + 0.0
    if raw == oc.NULL_INT:
        return None
    if dtype.kind == "text":
        return bound.vocabulary[raw].as_py()
    if dtype.kind in ("date", "timestamp"):
        return constants.as_text(raw, dtype)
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
            keys = np.sort(keys)
        else:
            order = np.argsort(keys, kind="stable")
            keys, weights = keys[order], weights[order]
        # Neighbours stay apart for as long as the highest bit in which they differ is kept.
        differences = (keys[1:] ^ keys[:-1]).view(np.uint64)
        extra = 0
        if len(differences) >= _MAX_POINTS:
            extra = int(np.partition(differences, -_MAX_POINTS)[-_MAX_POINTS]).bit_length()
        starts = np.flatnonzero(np.append(len(keys) > 0, differences >= 1 << extra))
        sums = np.diff(starts, append=len(keys)) if weights is None else np.add.reduceat(weights, starts)
        return cls(dropped + extra, keys[starts] >> extra, sums)


def _in_order(floats: Ints) -> Ints:
    """Maps the bits of floats to integers of the same order, and back."""
    return floats ^ ((floats >> 63) & (2**63 - 1))


class Distributions:
    def __init__(self, requests: Sequence[Distribution], types: Types, by_unit: bool) -> None:
        lowering = Lowering(types)
        emit = cache(lowering.assembler.emit)
        self._places, self._stretches = [], [np.array(each.within) for each in requests]
        for value, where, _ in requests:
            self._places.append(emit(lowering.value(value, FLOAT)))
            lowering.assembler.select(lowering.slice(where))
        self.program = lowering.assembler.finish()

    def run(self, bound: BoundProgram) -> list[_Sketch]:
        parts = []
        for emitted, selections in bound.selected_rows():
            sketches = []
            for place, stretches, chosen in zip(self._places, self._stretches, selections, strict=True):
                values = emitted[place].view(np.float64).take(chosen)
                values = values[~np.isnan(values)] + 0.0
                if len(stretches):
                    inside = np.searchsorted(stretches[:, 0], values, "right") > np.searchsorted(
                        stretches[:, 1], values
                    )
                    values = values[inside]
                sketches.append(_Sketch.of(0, _in_order(values.view(np.int64)), None))
            parts.append(sketches)
        return parts[0] if len(parts) == 1 else self.merge(parts)

    def merge(self, parts: Sequence[list[_Sketch]]) -> list[_Sketch]:
        merged = []
        for alike in zip(*parts, strict=True):
            dropped = max(sketch.dropped for sketch in alike)
            keys = np.concatenate([sketch.keys >> (dropped - sketch.dropped) for sketch in alike])
            merged.append(_Sketch.of(dropped, keys, np.concatenate([sketch.weights for sketch in alike])))
        return merged

    def finish(self, whole: list[_Sketch]) -> list[Histogram]:
        return list(map(_histogram, whole))


def _histogram(sketch: _Sketch) -> Histogram:
    starts, rows = sketch.keys << sketch.dropped, sketch.weights.astype(np.float64)
    points, ends = (_in_order(each).view(np.float64) for each in (starts, starts + (1 << sketch.dropped) - 1))
    # Dropping bits rounds down, which takes minus infinity to NaN.
    finite, above = np.isfinite(points), points == math.inf
    infinite = float(rows[~finite & ~above].sum()), float(rows[above].sum())
    return Histogram(points[finite], ends[finite], rows[finite], infinite)
