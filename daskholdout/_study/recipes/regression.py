"""Metrics of predicted numbers. An error counts as at most the largest on train and validation."""

import math
from dataclasses import replace
from typing import NamedTuple

from daskholdout._core.scale import Range
from daskholdout._mechanisms.statistics import Statistic, Tree
from daskholdout._query.expr import Expr
from daskholdout._query.measures import Mean
from daskholdout._query.nodes import Node
from daskholdout._query.typecheck import NUMBERS
from daskholdout._study.recipes import cautions
from daskholdout._study.recipes.rows import Rows, ratio, with_cap


class RSquared(NamedTuple):
    """The origin of an R²."""

    mean: Mean  # of the squared error
    weight: Node | None
    label: Node


def _error(rows: Rows, label: Node, prediction: Node) -> Expr:
    for node in (label, prediction):
        rows.facts.types.expect(node, NUMBERS, "A regression metric", "For classes use dh.accuracy.")
    return Expr(prediction).cast(float) - Expr(label)


def _capped(rows: Rows, loss: Expr) -> Range:
    return Range(0.0, max(rows.facts.range(loss._node).high, rows.least_cap))


def mean_absolute_error(rows: Rows, label: Node, prediction: Node) -> Statistic:
    error = abs(_error(rows, label, prediction))
    return with_cap(rows.mean(error._node, _capped(rows, error)), "error")


def mean_squared_error(rows: Rows, label: Node, prediction: Node) -> Statistic:
    square = _error(rows, label, prediction) ** 2
    return with_cap(rows.mean(square._node, _capped(rows, square)), "squared error")


def root_mean_squared_error(rows: Rows, label: Node, prediction: Node) -> Statistic:
    return replace(mean_squared_error(rows, label, prediction), link="sqrt")


def over_variance(rows: Rows, value: Expr, span: Range, label: Node) -> Tree:
    """The mean of the value over the label's variance, on the rows that have the value."""
    rows, facts = rows.within(value.is_not_null()), rows.facts
    (weight, heaviest), labels = rows.weights(), facts.range(label)

    def weighted(value: Expr, low: float, high: float) -> Mean:
        scaled = value if rows.weight is None else weight * value
        return rows.measure(scaled, min(low, 0) * heaviest, max(high, 0) * heaviest)

    # Every mean must be of the same clipped label, or their difference would not be a variance.
    value, number = value.clip(*span), Expr(label).cast(float).clip(*labels)
    total, height = (
        rows.measure(weight, 0, heaviest),
        weighted(number - labels.low, 0, labels.high - labels.low),
    )
    centre = labels.low + ratio(facts.guesses([height, total]), labels.high - labels.low)
    farthest = max(labels.high - centre, centre - labels.low)
    distance, square = number - centre, (number - centre) ** 2
    spread, offset = weighted(square, 0, farthest * farthest), weighted(distance, -farthest, farthest)
    guess = (
        0.0 if facts.by_lectures_rule else ratio(facts.guesses([weighted(value, *span), spread]), math.inf)
    )
    moved = -guess * farthest * farthest
    rest = weighted(value - guess * square, span.low + min(0, moved), span.high + max(0, moved))
    by_spread, by_total = ("inverse", ("minor", spread)), ("inverse", ("minor", total))
    # The spread about the centre exceeds the variance by the square of the mean's offset, which is tiny.
    excess = (
        "mul",
        ("square", ("minor", offset)),
        (by_spread if rows.weight is None else ("mul", by_spread, by_total)),
    )
    return "mul", ("add", guess, ("mul", rest, by_spread)), ("inverse", ("add", 1.0, ("neg", excess)))


def r2(rows: Rows, label: Node, prediction: Node) -> Statistic:
    square = _error(rows, label, prediction) ** 2
    span = _capped(rows, square)
    note = with_cap(rows.mean(square._node, span), "squared error").note
    tree = "add", 1.0, ("neg", over_variance(rows, square, span, label))
    origin = RSquared(Mean(square._node, rows.where, span), rows.weight, label)
    return cautions.on_order(
        Statistic(tree, (-math.inf, 1.0), rows.options, None, note, origin), label, prediction
    )
