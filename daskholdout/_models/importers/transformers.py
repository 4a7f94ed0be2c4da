"""Follows a frame of expressions through scikit-learn's transformers, however they are nested."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from daskholdout._models.frame import DOUBLE, Feature, Frame, to_single
from daskholdout._models.importers import encoders, scalers
from daskholdout._models.recognition import allows_missing, check_fitted, kind_of, kinds, unsupported
from daskholdout.errors import QueryError


def steps_of(model: Any) -> list[Any]:
    """The steps that do something, out of their pipelines and wrappers."""
    kind = kind_of(model)
    if kind == "sklearn.Pipeline":
        active = [step for _, step in model.steps if step is not None and step != "passthrough"]
        return [inner for step in active for inner in steps_of(step)]
    if kind == "sklearn.FrozenEstimator":
        return steps_of(model.estimator)
    if kind in _SEARCHES:
        check_fitted(model)
        if not hasattr(model, "best_estimator_"):
            raise unsupported(model, "refit=False", "Fit it with refit=True.")
        return steps_of(model.best_estimator_)
    return [model]


def check_transformer(step: Any) -> None:
    if kind_of(step) not in _TRANSFORMERS:
        raise unsupported(step)
    check_fitted(step)


def check_width(step: Any, expected: int, frame: Frame) -> None:
    if len(frame.columns) != expected:
        raise QueryError(
            f"The {type(step).__name__} was fitted on {expected} columns but is given {len(frame.columns)}. "
            "Pass one entry in columns= for each, and fit the pipeline as a whole."
        )


def transform(transformer: Any, frame: Frame) -> Frame:
    for step in [] if transformer == "passthrough" else steps_of(transformer):
        check_transformer(step)
        check_width(step, getattr(step, "n_features_in_", len(frame.columns)), frame)
        frame = _TRANSFORMERS[kind_of(step)](step, frame)
    return frame


def _keeps_frames(step: Any) -> bool:
    from sklearn import get_config

    own = getattr(step, "_sklearn_output_config", {})
    return bool(own.get("transform", get_config()["transform_output"]) != "default")


def _weighted(column: Feature, weight: Any) -> Feature:
    is_plain = isinstance(column.dtype, np.dtype)
    dtype = np.result_type(column.dtype, weight) if is_plain else None if column.dtype is None else DOUBLE
    if is_plain and dtype == np.float32:
        value = to_single(column.value * float(np.float32(weight)))
    else:
        value = column.value * float(weight)
    return Feature(value, column.absent, column.finite, dtype=dtype, typed_by=column.typed_by)


def _side_by_side(step: Any, frame: Frame, parts: dict[str, Frame], sparse: bool) -> Frame:
    columns, keeps_frames = [], _keeps_frames(step)
    assumed_float64 = any(part.assumed_float64 for part in parts.values())
    for name, part in parts.items():
        if (weight := (step.transformer_weights or {}).get(name)) is not None:
            part = replace(part, columns=tuple(_weighted(column, weight) for column in part.columns))
            assumed_float64 |= part.single is None
        # NumPy makes objects of a DataFrame that has booleans beside numbers.
        if not (sparse or keeps_frames) and len({str(c.dtype) == "bool" for c in part.columns}) > 1:
            part = part.as_array(DOUBLE)
        for column in part.columns:
            if not sparse or not part.sparse:
                column = replace(column, absent=column.value == 0 if sparse else None)
            columns.append(column)
    refusals = (*frame.refusals, *(refusal for part in parts.values() for refusal in part.refusals))
    joined = Frame(tuple(columns), refusals, sparse, assumed_float64)
    return joined if keeps_frames else joined.as_array()


def _by_column(step: Any, frame: Frame) -> Frame:
    parts = {
        name: transform(transformer, replace(frame.pick(positions), refusals=()))
        for name, transformer, _ in step.transformers_
        if transformer != "drop" and len(positions := step._transformer_to_input_indices[name])
    }
    return _side_by_side(step, frame, parts, bool(step.sparse_output_))


def _union(step: Any, frame: Frame) -> Frame:
    parts = {
        name: transform(transformer, replace(frame, refusals=()))
        for name, transformer in step.transformer_list
        if transformer != "drop"
    }
    return _side_by_side(step, frame, parts, any(part.sparse for part in parts.values()))


def _select(step: Any, frame: Frame) -> Frame:
    if not _keeps_frames(step):
        frame = frame.as_array()
        if not allows_missing(step):
            frame = frame.refusing_missing().refusing_infinite()
    return frame.pick(step.get_support(indices=True).tolist())


def _identity(step: Any, frame: Frame) -> Frame:
    if step.func is not None:
        raise unsupported(
            step,
            f"the function {getattr(step.func, '__name__', type(step.func).__name__)}",
            "Fit on its results, and write it as expressions in columns=, such as dh.col('x').log().",
        )
    return frame.as_array().refusing_missing().refusing_infinite() if step.validate else frame


_SEARCHES = kinds("sklearn", "GridSearchCV RandomizedSearchCV HalvingGridSearchCV HalvingRandomSearchCV")
_SELECTORS = kinds(
    "sklearn",
    "VarianceThreshold SelectKBest SelectPercentile SelectFpr SelectFdr SelectFwe GenericUnivariateSelect "
    "SelectFromModel SequentialFeatureSelector RFE RFECV",
)
_TRANSFORMERS: dict[str, Callable[[Any, Frame], Frame]] = {
    "sklearn.ColumnTransformer": _by_column,
    "sklearn.FeatureUnion": _union,
    "sklearn.FunctionTransformer": _identity,
    "sklearn.SimpleImputer": scalers.impute,
    "sklearn.StandardScaler": scalers.standardise,
    "sklearn.MinMaxScaler": scalers.scale_to_range,
    "sklearn.MaxAbsScaler": scalers.scale_by_largest,
    "sklearn.RobustScaler": scalers.scale_robustly,
    "sklearn.OneHotEncoder": encoders.encode_one_hot,
    "sklearn.OrdinalEncoder": encoders.encode_ordinal,
    "sklearn.TargetEncoder": encoders.encode_by_target,
    **dict.fromkeys(_SELECTORS, _select),
}
