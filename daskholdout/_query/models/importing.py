"""From a fitted object of scikit-learn, LightGBM or XGBoost to a `Model`."""

import math
import reprlib
import warnings
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from daskholdout._query.expr import Expr
from daskholdout._query.models import lightgbm_trees, sklearn_dense, sklearn_trees, xgboost_trees
from daskholdout._query.models.cores import LEAF, Trees
from daskholdout._query.models.frame import Estimator, null_where
from daskholdout._query.models.inputs import fitted_width, input_frame
from daskholdout._query.models.model import Model
from daskholdout._query.models.recognition import check_fitted, kind_of, unsupported
from daskholdout._query.models.transformers import check_transformer, check_width, steps_of, transform
from daskholdout._query.nodes import Node, call, literal
from daskholdout.errors import HoldoutWarning, QueryError

Columns = Iterable[str | Expr] | None

_IMPORTERS = {
    **sklearn_dense.IMPORTERS,
    **sklearn_trees.IMPORTERS,
    **lightgbm_trees.IMPORTERS,
    **xgboost_trees.IMPORTERS,
}


def import_model(fitted: Any, columns: Columns = None) -> Model:
    if isinstance(fitted, type | str | bytes | Expr) or not (steps := steps_of(fitted)):
        raise QueryError(
            f"Expected a fitted model, not {reprlib.repr(fitted)}. "
            "Pass the object on which you called .fit(X, y), or use dh.col(name) for stored predictions."
        )
    *transformers, last = steps
    if kind_of(last) not in _IMPORTERS:
        raise unsupported(last, "" if hasattr(last, "predict") else "no predict method")
    # Checked first, since an unfitted step would otherwise be reported as lacking column names.
    for step in transformers:
        check_transformer(step)
    check_fitted(last)

    frame = input_frame(steps[0], columns)
    for step in transformers:
        frame = transform(step, frame)
    check_width(last, fitted_width(last) or len(frame.columns), frame)
    estimator = _IMPORTERS[kind_of(last)](last, frame)
    if frame.assumed_float64 and isinstance(estimator.core, Trees):
        warnings.warn(
            "The scaler does not record whether its input was float32, and trees feel the last bit. "
            "float64 is assumed. Pass the training DataFrame as columns=X_train, which shows the types.",
            HoldoutWarning,
            stacklevel=3,
        )
    return _finish(type(last).__name__, estimator, frame.refusals)


def _finish(name: str, estimator: Estimator, refusals: tuple[Expr, ...]) -> Model:
    features = [feature._node for feature in estimator.features]
    core = estimator.core
    if isinstance(core, Trees):
        features, core = _without_unread(features, core, estimator)
    required = [not estimator.takes_missing] * len(features)
    # One more feature is null wherever the library would have raised on the way to the estimator.
    if conditions := list(dict.fromkeys(refusal._node for refusal in (*refusals, *estimator.refusals))):
        refused = Expr(call("or", *conditions) if len(conditions) > 1 else conditions[0])
        features.append(null_where(refused, 0.0)._node)
        required.append(True)
        if not isinstance(core, Trees):
            core = core.with_unused_input()
    return Model(name, tuple(features), core, estimator.head, np.array(required, np.uint8), estimator.largest)


def _without_unread(features: list[Node], core: Trees, estimator: Estimator) -> tuple[list[Node], Trees]:
    """Drop the features that no split reads, unless a value of theirs could make the library raise."""
    kept = np.bincount(core.feature[core.feature != LEAF], minlength=len(features)) > 0
    if not estimator.takes_missing or estimator.largest < math.inf:
        kept |= [not feature.never_null for feature in features]
    renumbered = np.append(np.cumsum(kept) - 1, LEAF).astype(np.int32)
    remaining = [features[position] for position in np.flatnonzero(kept)] or [literal(0.0)]
    return remaining, replace(core, feature=renumbered[core.feature])
