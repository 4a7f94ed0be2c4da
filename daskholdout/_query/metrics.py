"""Metrics of a model's predictions. Names and definitions follow scikit-learn, with the label first.

Rows are left out where the label or the prediction is null.
"""

import reprlib
from collections.abc import Callable, Sequence
from typing import Any, Literal, Protocol, TypeVar

import numpy as np

from daskholdout import _arguments as arguments
from daskholdout._query.models.head import Label
from daskholdout._query.models.predict import Probabilities
from daskholdout._query.nodes import Node, literal
from daskholdout._query.printing import show
from daskholdout._query.query import Query, make, operand, statistic
from daskholdout._query.statistics import MAX_BINS, By, Operand, scope
from daskholdout.errors import QueryError

Function = TypeVar("Function", bound=Callable[..., Query])


class PlainMetric(Protocol):
    def __call__(
        self,
        label: Operand,
        prediction: Operand,
        *,
        where: Operand | None = None,
        by: By | None = None,
        sample_weight: Operand | None = None,
    ) -> Query: ...


class ClassMetric(Protocol):
    def __call__(
        self,
        label: Operand,
        prediction: Operand,
        *,
        pos_label: Label | None = None,
        average: Literal["binary", "macro"] = "binary",
        where: Operand | None = None,
        by: By | None = None,
        sample_weight: Operand | None = None,
    ) -> Query: ...


def _publish(metric: Function, name: str, summary: str) -> Function:
    metric.__name__, metric.__qualname__, metric.__doc__ = name, name, summary
    return statistic(metric)


def _plain_metric(name: str, summary: str) -> PlainMetric:
    def metric(
        label: Operand,
        prediction: Operand,
        *,
        where: Operand | None = None,
        by: By | None = None,
        sample_weight: Operand | None = None,
    ) -> Query:
        return make(
            name,
            label=_label_operand(label),
            prediction=_prediction_operand(prediction),
            **scope(where, by, sample_weight),
        )

    return _publish(metric, name, summary)


def _class_metric(name: str, summary: str) -> ClassMetric:
    def metric(
        label: Operand,
        prediction: Operand,
        *,
        pos_label: Label | None = None,
        average: Literal["binary", "macro"] = "binary",
        where: Operand | None = None,
        by: By | None = None,
        sample_weight: Operand | None = None,
    ) -> Query:
        if str(average) == "micro":
            raise QueryError("A micro average over all the classes is the accuracy. Use dh.accuracy.")
        if average is None or str(average) == "weighted":
            raise QueryError(
                f"average={average!r} is not offered. Use 'macro', or ask for each class with pos_label=."
            )
        arguments.choice("average", average, ("binary", "macro"), QueryError)
        if average == "macro" and pos_label is not None:
            raise QueryError("A macro average covers every class. Drop pos_label or average.")
        return make(
            name,
            label=_label_operand(label),
            prediction=_prediction_operand(prediction),
            pos_label=_class_value(pos_label),
            average=None if average == "binary" else average,
            **scope(where, by, sample_weight),
        )

    return _publish(metric, name, summary)


accuracy = _plain_metric("accuracy", "The share of rows whose prediction equals the label.")
balanced_accuracy = _plain_metric("balanced_accuracy", "The mean of each class's recall.")
precision = _class_metric("precision", "The share of predicted positives that are positive.")
recall = _class_metric("recall", "The share of positives that are predicted so.")
f1 = _class_metric("f1", "The harmonic mean of precision and recall.")
false_positive_rate = _class_metric(
    "false_positive_rate", "The share of negatives that are predicted positive."
)
mean_absolute_error = _plain_metric("mean_absolute_error", "The mean size of the errors.")
mean_squared_error = _plain_metric("mean_squared_error", "The mean square of the errors.")
root_mean_squared_error = _plain_metric("root_mean_squared_error", "The root of the mean squared error.")
r2 = _plain_metric("r2", "The share of the label's variance that the predictions explain.")


@statistic
def log_loss(
    label: Operand,
    probability: Operand | Sequence[Operand],
    *,
    pos_label: Label | None = None,
    labels: Sequence[Label] | None = None,
    cap: float | None = None,
    where: Operand | None = None,
    by: By | None = None,
    sample_weight: Operand | None = None,
) -> Query:
    """The mean of -ln(the probability given to the true class), with each row's loss capped.

    The default cap is the largest loss on train and validation, and at most 36.04.
    """
    return make(
        "log_loss",
        label=_label_operand(label),
        **_probabilities(probability, pos_label, labels),
        cap=None if cap is None else arguments.positive("cap", cap, QueryError),
        **scope(where, by, sample_weight),
    )


@statistic
def brier_score(
    label: Operand,
    probability: Operand | Sequence[Operand],
    *,
    pos_label: Label | None = None,
    labels: Sequence[Label] | None = None,
    where: Operand | None = None,
    by: By | None = None,
    sample_weight: Operand | None = None,
) -> Query:
    """The mean squared error of the probability, summed over the classes if there are more than two."""
    given = _probabilities(probability, pos_label, labels)
    return make("brier_score", label=_label_operand(label), **given, **scope(where, by, sample_weight))


@statistic
def roc_auc(
    label: Operand,
    probability: Operand | Sequence[Operand],
    *,
    pos_label: Label | None = None,
    labels: Sequence[Label] | None = None,
    where: Operand | None = None,
    by: By | None = None,
) -> Query:
    """The chance that a positive row outscores a negative one. Any score will do for `probability`.

    With more than two classes it is the mean of each class's AUC against the rest.
    """
    return make(
        "roc_auc",
        label=_label_operand(label),
        **_probabilities(probability, pos_label, labels),
        **scope(where, by),
    )


@statistic
def confusion_matrix(
    label: Operand,
    prediction: Operand,
    *,
    normalize: Literal["all", "true", "pred"] = "all",
    where: Operand | None = None,
    by: By | None = None,
    sample_weight: Operand | None = None,
) -> Query:
    """For each (label, prediction), its share of all rows, of that label's, or of that prediction's."""
    arguments.choice("normalize", normalize, ("all", "true", "pred"), QueryError)
    return make(
        "confusion_matrix",
        label=_label_operand(label),
        prediction=_prediction_operand(prediction),
        normalize=None if normalize == "all" else normalize,
        **scope(where, by, sample_weight),
    )


@statistic
def calibration_curve(
    label: Operand,
    probability: Operand,
    *,
    pos_label: Label | None = None,
    n_bins: int = 10,
    where: Operand | None = None,
    by: By | None = None,
    sample_weight: Operand | None = None,
) -> Query:
    """For each of `n_bins` equal bins of the probability, the share of its rows that are positive."""
    if arguments.whole("n_bins", n_bins, 2, QueryError) > MAX_BINS:
        raise QueryError(f"n_bins can be at most {MAX_BINS}.")
    given = _probabilities(probability, pos_label, None)
    if "labels" in given:
        raise QueryError("A calibration curve is of one class. Name it with pos_label=.")
    return make(
        "calibration_curve",
        label=_label_operand(label),
        **given,
        n_bins=int(n_bins),
        **scope(where, by, sample_weight),
    )


def _label_operand(label: object) -> Node:
    if (node := operand(label)).op == "lit":
        raise QueryError(
            f"The label is the constant {show(node)}, and must come from a column. "
            "In SQL, a column's name goes bare or in \"double quotes\", and 'single quotes' make text."
        )
    return node


def _prediction_operand(given: object, function: str = "predict") -> Node:
    if hasattr(given, "predict"):
        raise QueryError(
            f"A metric takes a model's output, not the {type(given).__name__}. Write dh.{function}(model)."
        )
    return operand(given)


def _class_value(value: object) -> Label | None:
    plain = literal(value).value
    if not isinstance(plain, Label | None):
        raise QueryError(f"A label must be a boolean, a number or text, not {value!r}.")
    return plain


def _probabilities(given: object, pos_label: Label | None, labels: Sequence[Label] | None) -> dict[str, Any]:
    """Either one probability and perhaps its class, or one for each of the labels."""
    labels = labels.tolist() if isinstance(labels, np.ndarray) else labels
    if isinstance(given, Probabilities):
        # The model knows its classes, so scikit-learn's habit of naming them adds nothing.
        if isinstance(labels, list | tuple) and {*map(_class_value, labels)} == {*given.classes}:
            labels = None
        if labels is not None:
            raise QueryError(
                f"labels= differs from the model's classes, {reprlib.repr(given.classes)}. Drop it."
            )
        if pos_label is None and len(given.classes) > 2:
            labels, given = given.classes, [given[each] for each in given.classes]
        else:
            pos_label = given.classes[-1] if pos_label is None else pos_label
            given = given[pos_label]
    if not isinstance(given, list | tuple) and labels is None:
        return {
            "probability": _prediction_operand(given, "predict_proba"),
            "pos_label": _class_value(pos_label),
        }
    if (
        not (isinstance(given, list | tuple) and isinstance(labels, list | tuple))
        or pos_label is not None
        or not 1 < len(given) == len(set(map(_class_value, labels)) - {None}) == len(labels)
    ):
        raise QueryError(
            "Give dh.predict_proba(model), or one probability, or a list with one for each class "
            "and those classes, in the same order, as labels=."
        )
    return {"probability": tuple(map(operand, given)), "labels": tuple(map(_class_value, labels))}
