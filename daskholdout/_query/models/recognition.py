"""Says which library class an object is, without importing any library, and refuses the rest."""

from typing import Any

from daskholdout.errors import QueryError

_LIBRARIES = ("sklearn", "lightgbm", "xgboost")


def kind_of(step: object) -> str:
    """Such as "sklearn.Pipeline". A subclass made elsewhere may behave differently, so it never matches."""
    cls = type(step)
    library = cls.__module__.partition(".")[0]
    return f"{library if library in _LIBRARIES else cls.__module__}.{cls.__qualname__}"


def kinds(library: str, names: str) -> list[str]:
    return [f"{library}.{name}" for name in names.split()]


def unsupported(step: object, setting: str = "", fix: str = "") -> QueryError:
    what = f"{type(step).__name__} with {setting}" if setting else kind_of(step)
    return QueryError(
        f"{what} cannot be turned into an expression. {f'{fix} Or' if fix else 'Instead,'} have the "
        "custodian score the model and attach its predictions by key, with `daskholdout attach`."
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
