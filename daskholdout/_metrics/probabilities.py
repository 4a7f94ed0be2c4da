"""Metrics of predicted probabilities."""

import math
from collections.abc import Sequence
from typing import Any

from daskholdout._core.scale import Range
from daskholdout._mechanisms.statistics import Statistic
from daskholdout._metrics import cautions, operands
from daskholdout._metrics.labels import (
    NO_PROBABILITIES,
    SLACK,
    check_probabilities,
    is_probability,
    mean_given_probabilities,
    probable_outcomes,
    scored_outcomes,
)
from daskholdout._metrics.operands import By, Operand, scope
from daskholdout._metrics.profile import together
from daskholdout._metrics.rows import Rows, either
from daskholdout._models.formats.head import Label
from daskholdout._query.expr import Expr, as_node, lit, when
from daskholdout._query.measures import HUGE
from daskholdout._query.nodes import Node
from daskholdout._query.query import Query, make
from daskholdout._query.registry import metric

__all__ = ["brier_score", "log_loss"]

_LN_2 = 0.6931471805599453  # spelled out, since the C library's may differ between machines


def _surprise(outcomes: Sequence[tuple[Expr, Expr]], bits: int, is_unsure: bool) -> tuple[Expr, Node]:
    """A row's loss, and the probability that it gives to its true class."""
    if len(outcomes) == 1:
        [(actual, probability)] = outcomes
        of_truth: Expr = when(actual).then(probability).when(~actual).then(1 - probability)
    else:
        of_truth = sum((actual * probability for actual, probability in outcomes), lit(0))
    loss = -of_truth.clip(2.0**-bits, 1.0).log()
    # The holdout alone may have a score that is no probability, and clipping would reward it.
    loss = when(abs(of_truth - 0.5) > 0.5 + SLACK).then(HUGE).otherwise(loss) if is_unsure else loss
    return loss, as_node(of_truth)


def _log_loss(rows: Rows, label: Node, cap: float | None = None, **given: Any) -> Statistic:
    def capped() -> Statistic:
        outcomes = scored_outcomes(rows, label, **given)
        # As in scikit-learn, no probability counts as less than its own type's precision.
        bits = 23 if all(rows.profile.is_float32(as_node(score)) for _, score in outcomes) else 52
        is_unsure = not all(is_probability(as_node(score)) for _, score in outcomes)
        key = "log loss", *[as_node(part) for outcome in outcomes for part in outcome]
        loss, of_truth = rows.profile.once(key, lambda: _surprise(outcomes, bits, is_unsure))

        def largest() -> float:
            # This scan takes no logarithms.
            return -math.log(min(1.0, max(2.0**-bits, rows.profile.extent(of_truth, is_bounded=True)[0])))

        statistic = rows.loss(loss, "loss", cap, bits * _LN_2, largest)
        if is_unsure and statistic.outer:
            statistic.if_moved = either(statistic.if_moved, NO_PROBABILITIES)
        return cautions.on_probability(statistic, rows, label, as_node(outcomes[0][1]))

    # One scan of train then checks the probabilities and finds the cap.
    return together(lambda: check_probabilities(rows, label, **given), capped)[1]


@metric(_log_loss, better="lower")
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
    """The mean of -ln(the probability given to the true class).

    Args:
        probability: that of the positive class, `dh.predict_proba(model)`, or a list with one for each class.
        labels: the class of each entry of that list.
        cap: the most that one row's loss counts as. By default it comes from train and validation.

    Examples:
        >>> round(study.ask(dh.log_loss("label", "score")).value, 1)
        0.3
    """
    given = operands.scored(label, probability, pos_label, labels)
    return make("log_loss", **given, cap=operands.cap(cap), **scope(where, by, sample_weight))


def _brier_score(rows: Rows, label: Node, cap: float | None = None, **given: Any) -> Statistic:
    outcomes = probable_outcomes(rows, label, **given)
    first, *rest = [(probability - actual) ** 2 for actual, probability in outcomes]
    loss, most = sum(rest, first), 2.0 if rest else 1.0
    if len(outcomes) == 2:
        # As in scikit-learn, two probabilities give the same score as the positive class's alone.
        loss, most = loss / 2, 1.0
    if cap:
        statistic = rows.loss(loss, "loss", cap, most)
    else:
        statistic = mean_given_probabilities(rows, loss, Range(0.0, most), outcomes)
        statistic.outer = statistic.outer and (0.0, math.inf)
    return cautions.on_probability(statistic, rows, label, as_node(outcomes[0][1]))


@metric(_brier_score, better="lower", version=lambda given: 1 + (len(given.get("labels", ())) == 2))
def brier_score(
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
    """The mean squared error of the probability, summed over the classes if there are more than two.

    Examples:
        >>> round(study.ask(dh.brier_score("label", "score")).value, 1)
        0.1
    """
    given = operands.scored(label, probability, pos_label, labels)
    return make("brier_score", **given, cap=operands.cap(cap), **scope(where, by, sample_weight))
