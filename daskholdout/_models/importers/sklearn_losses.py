"""The link that a loss implies, for scikit-learn's boosted trees and generalised linear models."""

from typing import Any

from daskholdout._models.labels import classes_of
from daskholdout._models.recognition import kind_of, unsupported
from daskholdout._query.models.head import Head

_LINKS = {
    "IdentityLink": ("identity", 1.0),
    "LogLink": ("exp", 1.0),
    "LogitLink": ("logistic", 1.0),
    "HalfLogitLink": ("logistic", 2.0),
    "MultinomialLogit": ("softmax", 1.0),
}


def head_of_loss(model: Any, loss: Any, decision: str = "score") -> Head:
    library, _, name = kind_of(loss.link).rpartition(".")
    if library != "sklearn" or name not in _LINKS or not kind_of(loss).startswith("sklearn."):
        raise unsupported(model, f"the loss {type(loss).__name__}")
    link, scale = _LINKS[name]
    return Head(link, classes_of(model), decision, scale=scale)
