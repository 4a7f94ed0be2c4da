"""A test set that can be reused without going stale."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from daskholdout import _arguments, errors

if TYPE_CHECKING:
    from daskholdout import theory
    from daskholdout._answers.types import Answer
    from daskholdout._data.splitting import split
    from daskholdout._jobs.exporting import export
    from daskholdout._jobs.running import run
    from daskholdout._mechanisms.settings import (
        LectureHoldout,
        MedianOracle,
        MultiplicativeWeights,
        NetMechanism,
        ReusableHoldout,
    )
    from daskholdout._query.decisions import compare, gap, gate, ladder
    from daskholdout._query.domain import Domain
    from daskholdout._query.expr import Expr, col, lit, when
    from daskholdout._query.metrics import (
        accuracy,
        balanced_accuracy,
        brier_score,
        calibration_curve,
        confusion_matrix,
        f1,
        false_positive_rate,
        log_loss,
        mean_absolute_error,
        mean_squared_error,
        precision,
        r2,
        recall,
        roc_auc,
        root_mean_squared_error,
    )
    from daskholdout._query.models.predict import predict, predict_proba
    from daskholdout._query.query import Query
    from daskholdout._query.sql import sql
    from daskholdout._query.statistics import bins, histogram, mean, quantile, rate
    from daskholdout._service.client import connect
    from daskholdout._study.study import Study, create, open

__all__ = [
    "Answer",
    "Domain",
    "Expr",
    "LectureHoldout",
    "MedianOracle",
    "MultiplicativeWeights",
    "NetMechanism",
    "Query",
    "ReusableHoldout",
    "Study",
    "accuracy",
    "balanced_accuracy",
    "bins",
    "brier_score",
    "calibration_curve",
    "col",
    "compare",
    "confusion_matrix",
    "connect",
    "create",
    "errors",
    "export",
    "f1",
    "false_positive_rate",
    "gap",
    "gate",
    "histogram",
    "ladder",
    "lit",
    "log_loss",
    "mean",
    "mean_absolute_error",
    "mean_squared_error",
    "open",
    "precision",
    "predict",
    "predict_proba",
    "quantile",
    "r2",
    "rate",
    "recall",
    "roc_auc",
    "root_mean_squared_error",
    "run",
    "split",
    "sql",
    "theory",
    "when",
]

# Each name loads on first use, so that `--help` imports no NumPy, and a client no Dask.
_HOMES = {
    name: f"daskholdout.{module}"
    for module, names in {
        "_data.splitting": "split",
        "_jobs.exporting": "export",
        "_jobs.running": "run",
        "_query.decisions": "compare gap gate ladder",
        "_query.domain": "Domain",
        "_query.expr": "Expr col lit when",
        "_query.metrics": "accuracy balanced_accuracy brier_score calibration_curve confusion_matrix f1 "
        "false_positive_rate log_loss mean_absolute_error mean_squared_error precision r2 recall roc_auc "
        "root_mean_squared_error",
        "_query.models.predict": "predict predict_proba",
        "_query.query": "Query",
        "_query.sql": "sql",
        "_query.statistics": "bins histogram mean quantile rate",
        "_service.client": "connect",
        "_answers.types": "Answer",
        "_mechanisms.settings": "LectureHoldout MedianOracle MultiplicativeWeights NetMechanism "
        "ReusableHoldout",
        "_study.study": "Study create open",
    }.items()
    for name in names.split()
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name == "theory":
            return import_module("daskholdout.theory")
        if name in _HOMES:
            return globals().setdefault(name, getattr(import_module(_HOMES[name]), name))
        # Many of scikit-learn's names are ours with a suffix.
        ours = name.removesuffix("_score").removesuffix("_loss")
        hint = "" if name.startswith("_") else _arguments.did_you_mean(ours, __all__)
        raise AttributeError(f"module 'daskholdout' has no attribute {name!r}. {hint}".rstrip(), name="")


def __dir__() -> list[str]:
    return __all__
