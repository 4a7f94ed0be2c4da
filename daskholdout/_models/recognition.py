"""Says which library class an object is, without importing any library, and refuses the rest."""

import re
import sys
from typing import Any

from daskholdout.errors import QueryError

_LIBRARIES = ("sklearn", "lightgbm", "xgboost")
SUPPORTED = "scikit-learn 1.5 to 1.10, LightGBM 4.4 to 4.7 and XGBoost 2.1 to 3.4"
WAYS_OUT = (
    'use dh.predict(model, via="python") on a local study, convert the model to ONNX, or have the '
    "custodian score it and attach its predictions by key, with `daskholdout attach`."
)


def kind_of(step: object) -> str:
    """An object's class, such as "sklearn.Pipeline".

    A subclass made elsewhere may behave differently, so it never matches.
    """
    cls = type(step)
    library = cls.__module__.partition(".")[0]
    return f"{library if library in _LIBRARIES else cls.__module__}.{cls.__qualname__}"


def kinds(library: str, names: str) -> list[str]:
    return [f"{library}.{name}" for name in names.split()]


def version_of(library: str) -> tuple[int, ...]:
    """The major and minor version of a library that the model has already loaded."""
    return tuple(map(int, re.findall(r"\d+", sys.modules[library].__version__)[:2]))


def allows_missing(step: Any) -> bool:
    if version_of("sklearn") < (1, 6):
        return bool(step._get_tags()["allow_nan"])
    return bool(step.__sklearn_tags__().input_tags.allow_nan)


def unsupported(step: object, setting: str = "", fix: str = "") -> QueryError:
    what = f"{type(step).__name__} with {setting}" if setting else kind_of(step)
    return QueryError(
        f"{what} cannot be turned into an expression. {f'{fix} Or' if fix else 'Instead,'} {WAYS_OUT}"
    )


def refuse_lookalike(given: object) -> None:
    """Refuse things that are often passed in place of a model, and that nothing could run."""
    if kind_of(given).startswith("onnxruntime."):
        raise QueryError(
            "The workers start their own InferenceSession. Pass the model that it was made from, "
            'as in dh.predict("model.onnx").'
        )
    if not hasattr(given, "predict") and (
        isinstance(given, list | tuple) or hasattr(type(given), "__array__")
    ):
        raise QueryError(
            f"Expected a fitted model, not this {type(given).__name__}. Pass the model itself. If these are "
            "its predictions, have the custodian attach them by key, with `study.attach` or "
            "`daskholdout attach`."
        )


def several_targets(model: object) -> QueryError:
    return unsupported(model, "several targets", "Fit one model for each target.")


def check_fitted(step: Any) -> None:
    if kind_of(step).endswith(".Booster"):
        return
    from sklearn.exceptions import NotFittedError
    from sklearn.utils.validation import check_is_fitted

    try:
        check_is_fitted(step)
    except NotFittedError:
        raise QueryError(f"The {type(step).__name__} is not fitted. Call its .fit(X, y) first.") from None
