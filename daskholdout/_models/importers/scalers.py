"""scikit-learn's imputer and scalers as expressions.

Each does the library's own operations in the library's order: XGBoost's thresholds are values from the data,
so a difference in the last bit would send rows the other way.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from daskholdout._models.frame import DOUBLE, SINGLE, Feature, Frame, is_missing, to_single
from daskholdout._models.recognition import version_of
from daskholdout._query.expr import Expr, when
from daskholdout._query.nodes import literal

Operation = tuple[Callable[[Expr, float], Expr], Any]


def impute(step: Any, frame: Frame) -> Frame:
    marker = None if is_missing(step.missing_values) else step.missing_values
    numeric = step._fit_dtype.kind != "O"
    frame = frame.fitted_as(step._fit_dtype) if numeric else frame.as_array(DOUBLE)
    frame = frame.refusing_infinite() if numeric else frame
    frame = frame if marker is None or not numeric else frame.refusing_missing()
    gaps = [
        value.is_null() if marker is None else (value == marker).fill_null(False) for value in frame.values
    ]
    columns = []
    for column, gap, statistic in zip(frame.columns, gaps, step.statistics_, strict=True):
        if column.source and column.filled is None:
            if marker is None:
                column.source.null = None if step.missing_values is None else column.source.null
            else:
                column.source.marker = marker
        is_empty = isinstance(statistic, float | np.floating) and np.isnan(statistic)
        if is_empty and not step.keep_empty_features:
            continue
        fill = np.array([statistic]).astype(step._fit_dtype)[0] if numeric else statistic
        if marker is None:
            value = column.value if literal(fill).value is None else column.value.fill_null(fill)
        else:
            value = when(gap).then(fill).otherwise(column.value)
        filled = (column.value, fill) if marker is None else None
        columns.append(replace(column, value=value, finite=numeric, filled=filled, one_hot=None))
    if step.add_indicator:
        for position in step.indicator_.features_:
            gap = gaps[position]
            columns.append(
                Feature(gap, ~gap if frame.sparse else None, finite=True, dtype=frame.columns[0].dtype)
            )
    return replace(frame, columns=tuple(columns))


def _scale(frame: Frame, operations: list[Operation], clip: Any = None) -> Frame:
    single, inputs, columns = frame.single, frame.typed_by, []
    dtype = None if single is None else SINGLE if single else DOUBLE
    for position, column in enumerate(frame.columns):
        value = column.value
        for operate, constants in operations:
            value = operate(value, float(constants[position]))
            value = to_single(value) if single else value
        if clip is not None:
            value = value.clip(*np.array(clip, np.float32 if single else np.float64))
        columns.append(Feature(value, column.absent, finite=True, dtype=dtype, typed_by=inputs))
    assumed_float64 = frame.assumed_float64 or single is None
    return replace(frame.refusing_infinite(), columns=tuple(columns), assumed_float64=assumed_float64)


def _recorded(frame: Frame, constants: Any) -> Frame:
    """The frame in the type that a scaler's constants show: float32 if its input was, or else float64."""
    return frame.fitted_as(SINGLE if constants.dtype == SINGLE else DOUBLE)


def _divide(frame: Frame, divisors: Any) -> Operation:
    # The library divides a dense array, but multiplies a sparse one by the reciprocal.
    return (Expr.__mul__, 1.0 / divisors) if frame.sparse else (Expr.__truediv__, divisors)


def standardise(step: Any, frame: Frame) -> Frame:
    # Only since 1.8 does the library round its constants to the type of the input.
    rounds = frame.single and not frame.sparse and version_of("sklearn") >= (1, 8)
    dtype = np.float32 if rounds else np.float64
    operations: list[Operation] = [(Expr.__sub__, step.mean_.astype(dtype))] if step.with_mean else []
    if step.with_std:
        operations.append(_divide(frame, step.scale_.astype(dtype)))
    return _scale(frame, operations)


def scale_to_range(step: Any, frame: Frame) -> Frame:
    operations: list[Operation] = [(Expr.__mul__, step.scale_), (Expr.__add__, step.min_)]
    return _scale(_recorded(frame, step.scale_), operations, step.feature_range if step.clip else None)


def scale_by_largest(step: Any, frame: Frame) -> Frame:
    clip = (-1, 1) if getattr(step, "clip", False) else None
    return _scale(_recorded(frame, step.scale_), [_divide(frame, step.scale_)], clip)


def scale_robustly(step: Any, frame: Frame) -> Frame:
    operations: list[Operation] = [(Expr.__sub__, step.center_)] if step.with_centering else []
    if step.with_scaling:
        operations.append(_divide(frame, step.scale_))
    return _scale(_recorded(frame, step.center_) if step.with_centering else frame, operations)
