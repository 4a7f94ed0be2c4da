"""Metrics of predicted classes."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

from daskholdout import _arguments as arguments
from daskholdout._mechanisms.statistics import Statistic
from daskholdout._metrics import averages, cautions, operands
from daskholdout._metrics.labels import MAX_CLASSES, check_predicted, classes_of, positive_class, with_both
from daskholdout._metrics.operands import By, Operand, scope
from daskholdout._metrics.profile import each
from daskholdout._metrics.rows import Grouped, Rows, both_known
from daskholdout._models.formats.head import Label
from daskholdout._query.expr import Expr, as_node
from daskholdout._query.nodes import Node
from daskholdout._query.printing import show
from daskholdout._query.query import Query, Spec, make
from daskholdout._query.registry import metric
from daskholdout.errors import QueryError

__all__ = [
    "accuracy",
    "balanced_accuracy",
    "confusion_matrix",
    "f1",
    "false_positive_rate",
    "precision",
    "recall",
]

_MAX_MATRIX_CLASSES = 100

Averaging = Literal["binary", "macro", "weighted"]
OfOneClass = Callable[[Rows, Expr, Expr], Statistic]


def _class_arguments(label: object, prediction: object, pos_label: object, average: object) -> dict[str, Any]:
    if str(average) == "micro":
        raise QueryError("A micro average over all the classes is the accuracy. Use dh.accuracy.")
    if average is None:
        raise QueryError("average=None is not offered. Use 'macro', or ask for each class with pos_label=.")
    arguments.choice("average", average, ("binary", "macro", "weighted"), QueryError)
    if average != "binary" and pos_label is not None:
        raise QueryError(f"A {average} average covers every class. Drop pos_label or average.")
    chosen = {
        "pos_label": operands.class_value(pos_label),
        "average": None if average == "binary" else average,
    }
    return {**operands.predicted(label, prediction), **chosen}


def _for_class(rows: Rows, of_one: OfOneClass, label: Node, prediction: Node, positive: Any) -> Statistic:
    statistic = of_one(rows, Expr(label) == positive, Expr(prediction) == positive)
    return cautions.on_order(statistic, label, prediction)


def _sides(average: str | None, label: Node, prediction: Node) -> tuple[Node, ...]:
    """The expressions whose classes an average runs over."""
    return (label, prediction) if average == "macro" else (label,)


def is_averaged(query: Spec) -> bool:
    """Whether a metric, of any kind, is a sum of one statistic for each class."""
    if query.kind in ("roc_auc", "average_precision"):
        return "labels" in query.arguments
    average = query.arguments.get("average", query.kind == "balanced_accuracy")
    return bool(average) and (average, query.kind) != ("weighted", "recall")


def classes_averaged(query: Spec, rows: Rows) -> int:
    """The number of classes in an average, found without building their statistics."""
    given, average = query.arguments, query.arguments.get("average")
    if "labels" in given:
        return len(given["labels"])
    both = given["label"], given["prediction"]
    check_predicted(rows, *both)
    return len(classes_of(with_both(rows, *both), *_sides(average, *both)))


def _per_class_recipe(of_one: OfOneClass, overlap: int = MAX_CLASSES) -> Callable[..., Statistic]:
    """The recipe of a metric that is defined for one class, and may be averaged over all.

    `overlap` is the most classes in whose denominators one row can count. The default is always right. A
    lower one narrows an average's interval, but one that is too low makes it wrong.
    """

    def recipe(
        rows: Rows, label: Node, prediction: Node, pos_label: Any = None, average: str = "binary"
    ) -> Statistic:
        check_predicted(rows, label, prediction)
        if average == "binary":
            positive = positive_class(rows, label, pos_label, ", or use average='macro'")
            return _for_class(rows, of_one, label, prediction, positive)
        if (average, of_one) == ("weighted", _recall):
            return _accuracy(rows, label, prediction)
        scored, sides = with_both(rows, label, prediction), _sides(average, label, prediction)
        classes = classes_of(scored, *sides)
        parts = each(lambda one: _for_class(rows, of_one, label, prediction, one), classes)
        if average == "weighted":
            return averages.weighted(rows, parts, overlap, classes, both_known(Expr(label), Expr(prediction)))
        return averages.with_unseen_classes(averages.macro(rows, parts, overlap), scored, classes, sides)

    return recipe


def _accuracy(rows: Rows, label: Node, prediction: Node) -> Statistic:
    check_predicted(rows, label, prediction)
    return rows.mean(as_node(Expr(label) == Expr(prediction)))


@metric(_accuracy, better="higher", is_share=True)
def accuracy(
    label: Operand,
    prediction: Operand,
    *,
    where: Operand | None = None,
    by: By | None = None,
    sample_weight: Operand | None = None,
) -> Query:
    """The share of rows whose prediction equals the label.

    Args:
        label: the true class, as a column's name or an expression.
        prediction: the predicted class, such as `dh.predict(model)`.
        where: count only the rows that meet this condition.
        by: one answer for each group: a column, an expression, `dh.bins`, or a list of them.
        sample_weight: each row's weight.

    Examples:
        >>> answer = study.ask(dh.accuracy("label", "pred"))
        >>> answer.verdict, 0.84 < answer.low < answer.high < 0.9
        ('confirmed', True)
        >>> round(study.ask(dh.accuracy("label", "pred", by="region"))["north"].value, 1)
        0.9
    """
    return make("accuracy", **operands.predicted(label, prediction), **scope(where, by, sample_weight))


def _precision(rows: Rows, actual: Expr, predicted: Expr) -> Statistic:
    return rows.within(predicted).mean(as_node(actual))


@metric(_per_class_recipe(_precision, overlap=1), better="higher", is_share=True)
def precision(
    label: Operand,
    prediction: Operand,
    *,
    pos_label: Label | None = None,
    average: Averaging = "binary",
    where: Operand | None = None,
    by: By | None = None,
    sample_weight: Operand | None = None,
) -> Query:
    """The share of predicted positives that are positive.

    Args:
        pos_label: the class that counts as positive, by default true or 1.
        average: for more than two classes, "macro" counts each alike and "weighted" by its share of labels.

    Examples:
        >>> round(study.ask(dh.precision("label", "pred")).value, 1)
        0.8
    """
    given = _class_arguments(label, prediction, pos_label, average)
    return make("precision", **given, **scope(where, by, sample_weight))


def _recall(rows: Rows, actual: Expr, predicted: Expr) -> Statistic:
    return rows.within(actual).mean(as_node(predicted))


@metric(_per_class_recipe(_recall, overlap=1), better="higher", is_share=True)
def recall(
    label: Operand,
    prediction: Operand,
    *,
    pos_label: Label | None = None,
    average: Averaging = "binary",
    where: Operand | None = None,
    by: By | None = None,
    sample_weight: Operand | None = None,
) -> Query:
    """The share of positives that are predicted positive. The arguments are those of `precision`.

    Examples:
        >>> round(study.ask(dh.recall("label", "pred")).value, 1)
        0.8
    """
    given = _class_arguments(label, prediction, pos_label, average)
    return make("recall", **given, **scope(where, by, sample_weight))


def _false_positive_rate(rows: Rows, actual: Expr, predicted: Expr) -> Statistic:
    return rows.within(~actual).mean(as_node(predicted))


@metric(_per_class_recipe(_false_positive_rate), better="lower", is_share=True)
def false_positive_rate(
    label: Operand,
    prediction: Operand,
    *,
    pos_label: Label | None = None,
    average: Averaging = "binary",
    where: Operand | None = None,
    by: By | None = None,
    sample_weight: Operand | None = None,
) -> Query:
    """The share of negatives that are predicted positive. The arguments are those of `precision`.

    Examples:
        >>> round(study.ask(dh.false_positive_rate("label", "pred")).value, 1)
        0.1
    """
    given = _class_arguments(label, prediction, pos_label, average)
    return make("false_positive_rate", **given, **scope(where, by, sample_weight))


def _f1(rows: Rows, actual: Expr, predicted: Expr) -> Statistic:
    jaccard = rows.within(actual | predicted).mean(as_node(actual & predicted))
    jaccard.link = "f1"
    return jaccard


@metric(_per_class_recipe(_f1, overlap=2), better="higher", is_share=True)
def f1(
    label: Operand,
    prediction: Operand,
    *,
    pos_label: Label | None = None,
    average: Averaging = "binary",
    where: Operand | None = None,
    by: By | None = None,
    sample_weight: Operand | None = None,
) -> Query:
    """The harmonic mean of precision and recall. The arguments are those of `precision`.

    Examples:
        >>> round(study.ask(dh.f1("label", "pred")).value, 1)
        0.8
    """
    given = _class_arguments(label, prediction, pos_label, average)
    return make("f1", **given, **scope(where, by, sample_weight))


def _balanced_accuracy(rows: Rows, label: Node, prediction: Node) -> Statistic:
    check_predicted(rows, label, prediction)
    classes = classes_of(scored := with_both(rows, label, prediction), label)
    parts = each(lambda one: _for_class(rows, _recall, label, prediction, one), classes)
    return averages.with_unseen_classes(averages.macro(rows, parts, 1), scored, classes, [label])


@metric(_balanced_accuracy, better="higher", is_share=True)
def balanced_accuracy(
    label: Operand,
    prediction: Operand,
    *,
    where: Operand | None = None,
    by: By | None = None,
    sample_weight: Operand | None = None,
) -> Query:
    """The mean of each class's recall.

    Examples:
        >>> study.ask(dh.balanced_accuracy("label", "pred")).value > 0.8
        True
    """
    return make(
        "balanced_accuracy", **operands.predicted(label, prediction), **scope(where, by, sample_weight)
    )


def _confusion_matrix(rows: Rows, label: Node, prediction: Node, normalize: str = "all") -> Grouped:
    check_predicted(rows, label, prediction)
    classes, parts = classes_of(replace(rows, where=None), label, prediction, most=_MAX_MATRIX_CLASSES), {}
    if not classes:
        raise QueryError(f"{show(label)} is null on every row of train and validation. Check the expression.")
    for truth in classes:
        for predicted in classes:
            is_truth, is_predicted = Expr(label) == truth, Expr(prediction) == predicted
            if normalize == "all":
                part = rows.mean(as_node(both_known(is_truth & is_predicted, Expr(label), Expr(prediction))))
            else:
                part = (_recall if normalize == "true" else _precision)(rows, is_truth, is_predicted)
            parts[truth, predicted] = cautions.on_order(part, label, prediction)
    return parts


@metric(_confusion_matrix, better=None, is_table=True)
def confusion_matrix(
    label: Operand,
    prediction: Operand,
    *,
    normalize: Literal["all", "true", "pred"] = "all",
    where: Operand | None = None,
    by: By | None = None,
    sample_weight: Operand | None = None,
) -> Query:
    """The share of rows with each pair of label and prediction.

    Args:
        normalize: a share of "all" rows, of those with that label ("true"), or with that prediction ("pred").

    Examples:
        >>> matrix = study.ask(dh.confusion_matrix("label", "pred"))
        >>> round(matrix[True, False].value, 1)  # the false negatives
        0.1
    """
    arguments.choice("normalize", normalize, ("all", "true", "pred"), QueryError)
    return make(
        "confusion_matrix",
        **operands.predicted(label, prediction),
        normalize=None if normalize == "all" else normalize,
        **scope(where, by, sample_weight),
    )
