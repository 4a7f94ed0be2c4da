"""Metrics of predicted classes and of their probabilities."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from decimal import Context, Decimal
from itertools import pairwise
from typing import Any, cast

import numpy as np

from daskholdout._arguments import shorten
from daskholdout._core.scale import UNIT, Range
from daskholdout._mechanisms.statistics import Statistic
from daskholdout._query.dtypes import BOOLEAN, FLOAT, TEXT
from daskholdout._query.expr import Expr, lit, when
from daskholdout._query.measures import Binned, Ranking
from daskholdout._query.nodes import Node
from daskholdout._query.printing import predicted_class, show
from daskholdout._query.statistics import Bins, group_key
from daskholdout._query.typecheck import NUMBERS
from daskholdout._study.facts import each
from daskholdout._study.recipes import cautions
from daskholdout._study.recipes.rows import Grouped, Rows, both_known, with_cap
from daskholdout._study.recipes.sums import macro_average
from daskholdout.errors import QueryError

_AUC_BINS = 1024
_LEAST_PROBABILITY = 2.0**-52
_MAX_CLASSES = 200
_MAX_MATRIX_CLASSES = 100

OfOneClass = Callable[[Rows, Expr, Expr], Statistic]


def accuracy(rows: Rows, label: Node, prediction: Node) -> Statistic:
    _check_predicted_classes(rows, label, prediction)
    return rows.mean((Expr(label) == Expr(prediction))._node)


def _precision(rows: Rows, actual: Expr, predicted: Expr) -> Statistic:
    return rows.within(predicted).mean(actual._node)


def _recall(rows: Rows, actual: Expr, predicted: Expr) -> Statistic:
    return rows.within(actual).mean(predicted._node)


def _false_positive_rate(rows: Rows, actual: Expr, predicted: Expr) -> Statistic:
    return rows.within(~actual).mean(predicted._node)


def _f1(rows: Rows, actual: Expr, predicted: Expr) -> Statistic:
    jaccard = rows.within(actual | predicted).mean((actual & predicted)._node)
    return replace(jaccard, link="f1")


def _by_class(of_one: OfOneClass, overlap: int) -> Callable[..., Statistic]:
    """`overlap` is the most classes in whose slices one row can be."""

    def recipe(
        rows: Rows, label: Node, prediction: Node, pos_label: Any = None, average: str = "binary"
    ) -> Statistic:
        _check_predicted_classes(rows, label, prediction)

        def for_class(positive: Any) -> Statistic:
            statistic = of_one(rows, Expr(label) == positive, Expr(prediction) == positive)
            return cautions.on_order(cautions.on_units(statistic, rows), label, prediction)

        if average == "macro":
            classes = _classes(_scored(rows, label, prediction), label, prediction)
            return macro_average(rows, each(for_class, classes), overlap)
        return for_class(_positive(rows, label, pos_label, ", or use average='macro'"))

    return recipe


precision, recall = _by_class(_precision, 1), _by_class(_recall, 1)
false_positive_rate, f1 = _by_class(_false_positive_rate, _MAX_CLASSES), _by_class(_f1, 2)


def balanced_accuracy(rows: Rows, label: Node, prediction: Node) -> Statistic:
    _check_predicted_classes(rows, label, prediction)

    def for_class(one: Any) -> Statistic:
        statistic = _recall(rows, Expr(label) == one, Expr(prediction) == one)
        return cautions.on_order(cautions.on_units(statistic, rows), label, prediction)

    return macro_average(rows, each(for_class, _classes(_scored(rows, label, prediction), label)), 1)


def confusion_matrix(rows: Rows, label: Node, prediction: Node, normalize: str = "all") -> Grouped:
    _check_predicted_classes(rows, label, prediction)
    classes, cells = _classes(replace(rows, where=None), label, prediction, most=_MAX_MATRIX_CLASSES), {}
    if not classes:
        raise QueryError(
            f"{show(label)} is null on every row of train. Check the expression and its columns."
        )
    for truth in classes:
        for guess in classes:
            is_truth, is_guess = Expr(label) == truth, Expr(prediction) == guess
            if normalize == "all":
                cell = rows.mean(both_known(is_truth & is_guess, Expr(label), Expr(prediction))._node)
            else:
                cell = (_recall if normalize == "true" else _precision)(rows, is_truth, is_guess)
                cautions.on_units(cell, rows)
            cells[truth, guess] = cautions.on_order(cell, label, prediction)
    return cells


def log_loss(rows: Rows, label: Node, cap: float | None = None, **given: Any) -> Statistic:
    def capped() -> Statistic:
        outcomes = _scored_outcomes(rows, label, **given)
        if len(outcomes) == 1:
            [(actual, probability)] = outcomes
            of_truth: Expr = when(actual).then(probability).when(~actual).then(1 - probability)
        else:
            of_truth = sum((actual * probability for actual, probability in outcomes), lit(0))
        of_truth = of_truth.clip(_LEAST_PROBABILITY, 1.0)
        # Unlike the C library's, Decimal's logarithm is the same on every machine.
        most = cap or -float(Context(prec=30).ln(Decimal(rows.facts.extent(of_truth._node)[0]))) or 1.0
        most = cap or max(most, rows.least_cap)
        statistic = with_cap(rows.mean((-of_truth.log())._node, Range(0.0, most)), "loss")
        return cautions.on_probability(statistic, rows, label, outcomes[0][1]._node)

    # One survey of train then checks the probabilities and finds the cap.
    steps: list[Callable[[], Any]] = [lambda: _check_probabilities(rows, label, **given), capped]
    return cast(Statistic, each(operator.call, steps)[1])


def brier_score(rows: Rows, label: Node, **given: Any) -> Statistic:
    outcomes = _outcomes(rows, label, **given)
    first, *rest = [(probability - actual) ** 2 for actual, probability in outcomes]
    statistic = rows.mean(sum(rest, first)._node, Range(0.0, 2.0 if rest else 1.0))
    return cautions.on_probability(statistic, rows, label, outcomes[0][1]._node)


def roc_auc(rows: Rows, label: Node, **given: Any) -> Statistic:
    def for_class(outcome: tuple[Expr, Expr]) -> Statistic:
        actual, score = outcome
        histogram = rows.facts.distribution(score._node, rows.where)
        edges = histogram.points
        if len(edges) > _AUC_BINS:
            edges = np.unique(histogram.quantiles(np.arange(1, _AUC_BINS) / _AUC_BINS))
        statistic = Statistic(
            Ranking(actual._node, (Binned(score._node, edges.tobytes()),), rows.where), UNIT, rows.options
        )
        return cautions.on_probability(
            cautions.on_units(statistic, rows), rows, label, score._node, is_any_score=True
        )

    parts = each(for_class, _scored_outcomes(rows, label, **given))
    return parts[0] if len(parts) == 1 else macro_average(rows, parts, len(parts))


def calibration_curve(rows: Rows, label: Node, n_bins: int, **given: Any) -> Grouped:
    [(actual, probability)] = _outcomes(rows, label, **given)
    edges = [at / n_bins for at in range(n_bins + 1)]
    # A probability on an edge belongs to the bin below it, as in scikit-learn.
    binned = Expr(group_key(Bins(tuple(math.nextafter(edge, 2) for edge in edges[1:-1]), probability)))
    names = [f"{'(' if low else '['}{low:.4g}, {high:.4g}]" for low, high in pairwise(edges)]
    shares = {name: rows.within(binned == at).mean(actual._node) for at, name in enumerate(names)}
    return {
        (name,): cautions.on_probability(share, rows, label, probability._node)
        for name, share in shares.items()
    }


def _outcomes(rows: Rows, label: Node, **given: Any) -> list[tuple[Expr, Expr]]:
    """As `_scored_outcomes`, where the scores must be probabilities."""
    _check_probabilities(rows, label, **given)
    return _scored_outcomes(rows, label, **given)


def _check_probabilities(
    rows: Rows, label: Node, probability: Any, labels: Sequence[Any] = (), **_: Any
) -> None:
    scores = [score for score in _scores(rows, label, probability, labels) if score.op != "predict"]
    for score, (low, high) in zip(scores, each(rows.facts.range, scores), strict=True):
        if low < -1e-6 or high > 1 + 1e-6:
            raise QueryError(
                f"{show(score)} runs from {low:.4g} to {high:.4g} on train, "
                "so it is not a probability. Rescale it."
            )


def _scores(rows: Rows, label: Node, probability: Any, labels: Sequence[Any]) -> Sequence[Node]:
    if label.op == "predict":
        raise QueryError(
            f"The label {show(label)} is a model's score. Give the true label first, then the probability."
        )
    scores: Sequence[Node] = probability if labels else [probability]
    for score in scores:
        rows.facts.types.expect(score, NUMBERS, "A probability", "Use dh.predict_proba(model).")
    return scores


def _scored_outcomes(
    rows: Rows, label: Node, probability: Any, pos_label: Any = None, labels: Sequence[Any] = ()
) -> list[tuple[Expr, Expr]]:
    """For each class that has a score: whether a row is of it, and that score."""
    columns = _scores(rows, label, probability, labels)
    classes = labels or [_positive(rows, label, pos_label, ", or give a condition as the label")]
    outcomes = [(Expr(label) == each, Expr(column)) for each, column in zip(classes, columns, strict=True)]
    for actual, _ in outcomes:
        rows.facts.types.of(actual._node)
    if labels and (others := [each for each in rows.facts.classes(label, rows.where) if each not in labels]):
        raise QueryError(
            f"There is no probability for {others[0]!r}, which {show(label)} takes on train. "
            "Add that class, or leave its rows out with where=."
        )
    return outcomes


def _check_predicted_classes(rows: Rows, label: Node, prediction: Node) -> None:
    if rows.facts.types.common((label, prediction)) == TEXT:
        _check_shared_classes(rows, label, prediction)
    for node in (prediction, label):
        if rows.facts.types.of(node) == FLOAT and True in rows.facts.classes(
            (Expr(node) != Expr(node).floor())._node
        ):
            raise QueryError(
                f"{show(node)} has fractions, so it is a score and not a class. "
                "Give the label and then dh.predict(model), or compare the score with a threshold."
            )


def _check_shared_classes(rows: Rows, *sides: Node) -> None:
    def values(node: Node) -> set[Any]:
        if node.op == "lit":
            return {node.value} - {None}
        return {*node.models[0].head.classes} if predicted_class(node) else rows.facts.all_values(node)

    actual, predicted = each(values, sides)
    if actual and predicted and actual.isdisjoint(predicted):
        label, prediction = (
            f"{show(node)} takes {shorten(', '.join(map(repr, sorted(found))), 80)}"
            for node, found in zip(sides, (actual, predicted), strict=True)
        )
        raise QueryError(
            f"The label and the prediction share no class on train: {label}, and {prediction}. "
            "Check that this is the model's label, with the same spelling and case."
        )


def _scored(rows: Rows, label: Node, prediction: Node) -> Rows:
    return rows.within(Expr(label).is_not_null() & Expr(prediction).is_not_null())


def _classes(rows: Rows, *nodes: Node, most: int = _MAX_CLASSES) -> list[Any]:
    found = each(lambda node: rows.facts.classes(node, rows.where), nodes)
    if len(classes := sorted({one for listed in found for one in listed})) > most:
        raise QueryError(
            f"{show(nodes[0])} has more than {most} classes. Merge some, or use a regression metric."
        )
    return classes


def _positive(rows: Rows, label: Node, pos_label: Any, alternative: str) -> Any:
    if rows.facts.types.of(label) == BOOLEAN:
        if pos_label in (None, False, True):
            return pos_label is None or bool(pos_label)
        raise QueryError(
            f"The label {show(label)} is True or False, but the positive class is {pos_label!r}. Drop any "
            "pos_label=. Of a model's probabilities, pick the class for which the label is True: "
            "dh.predict_proba(model)[that_class]."
        )
    classes = rows.facts.classes(label)
    if pos_label in classes or (pos_label is None and any({*classes} <= {other, 1} for other in (0, -1))):
        return 1 if pos_label is None else pos_label
    listed = shorten(", ".join(map(repr, classes)))
    problem = (
        "Name the positive class" if pos_label is None else f"No row has the label {pos_label!r}. Name one"
    )
    raise QueryError(
        f"On train, {show(label)} takes the values {listed}. {problem} with pos_label={alternative}."
    )
