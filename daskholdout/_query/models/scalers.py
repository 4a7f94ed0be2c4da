"""scikit-learn's imputer and scalers as expressions.

Each does the library's own operations in the library's order: XGBoost's thresholds are values from the data,
so a difference in the last bit would send rows the other way.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from daskholdout._query.expr import Expr, when
from daskholdout._query.models.frame import Column, Frame, is_missing, to_single
from daskholdout._query.nodes import literal

Operation = tuple[Callable[[Expr, float], Expr], Any]


def impute(step: Any, frame: Frame) -> Frame:
    marker = None if is_missing(step.missing_values) else step.missing_values
    numeric = step._fit_dtype.kind != "O"
    frame = frame.refusing_infinite() if numeric else frame
    frame = frame if marker is None or not numeric else frame.refusing_missing()
    gaps = [
        value.is_null() if marker is None else (value == marker).fill_null(False) for value in frame.values
    ]
    columns = []
    for column, gap, statistic in zip(frame.columns, gaps, step.statistics_, strict=True):
        if (
            isinstance(statistic, float | np.floating)
            and np.isnan(statistic)
            and not step.keep_empty_features
        ):
            continue
        fill = (
            np.array([statistic]).astype(getattr(step, "_fill_dtype", step._fit_dtype))[0]
            if numeric
            else statistic
        )
        if marker is None:
            value = column.value if literal(fill).value is None else column.value.fill_null(fill)
            columns.append(Column(value, column.absent, finite=numeric, filled=(column.value, fill)))
        else:
            columns.append(
                Column(when(gap).then(fill).otherwise(column.value), column.absent, finite=numeric)
            )
    if step.add_indicator:
        for position in step.indicator_.features_:
            columns.append(Column(gaps[position], ~gaps[position] if frame.sparse else None, finite=True))
    return replace(frame, columns=tuple(columns), single=step._fit_dtype == np.float32)


def _scale(frame: Frame, single: bool | None, operations: list[Operation], clip: Any = None) -> Frame:
    columns = []
    for position, column in enumerate(frame.columns):
        value = column.value
        for operate, constants in operations:
            value = operate(value, float(constants[position]))
            value = to_single(value) if single else value
        if clip is not None:
            value = value.clip(*np.array(clip, np.float32 if single else np.float64))
        columns.append(Column(value, column.absent, finite=True))
    assumed_float64 = frame.assumed_float64 or single is None
    return replace(
        frame.refusing_infinite(), columns=tuple(columns), single=single, assumed_float64=assumed_float64
    )


def _divide(frame: Frame, divisors: Any) -> Operation:
    # The library divides a dense array, but multiplies a sparse one by the reciprocal.
    return (Expr.__mul__, 1.0 / divisors) if frame.sparse else (Expr.__truediv__, divisors)


def standardise(step: Any, frame: Frame) -> Frame:
    dtype = np.float32 if frame.single and not frame.sparse else np.float64
    operations: list[Operation] = [(Expr.__sub__, step.mean_.astype(dtype))] if step.with_mean else []
    if step.with_std:
        operations.append(_divide(frame, step.scale_.astype(dtype)))
    return _scale(frame, frame.single, operations)


def scale_to_range(step: Any, frame: Frame) -> Frame:
    operations: list[Operation] = [(Expr.__mul__, step.scale_), (Expr.__add__, step.min_)]
    return _scale(
        frame, step.scale_.dtype == np.float32, operations, step.feature_range if step.clip else None
    )


def scale_by_largest(step: Any, frame: Frame) -> Frame:
    clip = (-1, 1) if getattr(step, "clip", False) else None
    return _scale(frame, step.scale_.dtype == np.float32, [_divide(frame, step.scale_)], clip)


def scale_robustly(step: Any, frame: Frame) -> Frame:
    operations: list[Operation] = [(Expr.__sub__, step.center_)] if step.with_centering else []
    if step.with_scaling:
        operations.append(_divide(frame, step.scale_))
    return _scale(
        frame, step.center_.dtype == np.float32 if step.with_centering else frame.single, operations
    )
