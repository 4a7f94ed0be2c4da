"""Metrics of predicted numbers."""

import math
from dataclasses import replace

from daskholdout import _arguments as arguments
from daskholdout._mechanisms.statistics import Statistic, joined
from daskholdout._metrics import cautions, operands
from daskholdout._metrics.operands import By, Operand, predicted, scope
from daskholdout._metrics.rows import Rows
from daskholdout._metrics.sums import as_mean
from daskholdout._metrics.variance import RSquared, divided_by_variance
from daskholdout._query.expr import Expr, as_node, when
from daskholdout._query.measures import HUGE
from daskholdout._query.nodes import Node
from daskholdout._query.query import Query, make
from daskholdout._query.registry import metric
from daskholdout._query.typecheck import NUMBERS
from daskholdout.errors import QueryError

__all__ = [
    "mean_absolute_error",
    "mean_absolute_percentage_error",
    "mean_pinball_loss",
    "mean_squared_error",
    "r2",
    "root_mean_squared_error",
]

_LEAST_LABEL = 2.0**-52  # as in scikit-learn
_FEWEST_CAPS = 20  # that the squared errors should add up to
_HEAVY_TAIL = "a few vast errors make the interval wide: set cap=, or clip the label and the prediction"
_LABELS_MOVED = (
    "the holdout has errors or labels beyond those of train and validation, and the interval was widened to "
    "cover them: set cap=, clip the label, or fit no model on validation"
)


def _error(rows: Rows, label: Node, prediction: Node) -> Expr:
    for node in (label, prediction):
        rows.profile.types.expect(node, NUMBERS, "A regression metric", "For classes use dh.accuracy.")
    return Expr(prediction).cast(float).clip(-HUGE, HUGE) - Expr(label)


def _absolute(rows: Rows, label: Node, prediction: Node, cap: float | None = None) -> Statistic:
    return rows.loss(abs(_error(rows, label, prediction)), "error", cap)


@metric(_absolute, better="lower")
def mean_absolute_error(
    label: Operand,
    prediction: Operand,
    *,
    cap: float | None = None,
    where: Operand | None = None,
    by: By | None = None,
    sample_weight: Operand | None = None,
) -> Query:
    """The mean size of the errors. Each counts as at most `cap`.

    Examples:
        >>> round(study.ask(dh.mean_absolute_error("amount", "fit")).value)
        4
    """
    given = predicted(label, prediction)
    return make("mean_absolute_error", **given, cap=operands.cap(cap), **scope(where, by, sample_weight))


def _squared(rows: Rows, label: Node, prediction: Node, cap: float | None = None) -> Statistic:
    statistic = rows.loss(_error(rows, label, prediction) ** 2, "squared error", cap)
    if statistic.outer and (mean := as_mean(statistic)) and not rows.profile.is_on_domain:
        [sums] = rows.profile.sums([mean[0]._replace(where=rows.own_where)])
        # An interval must allow for a few more rows at the cap than the holdout has.
        if 0 < sums.mean * sums.size * rows.profile.holdout_for_each_guessed < _FEWEST_CAPS < sums.size / 20:
            statistic.note = joined(statistic.note, _HEAVY_TAIL)
    return statistic


@metric(_squared, better="lower")
def mean_squared_error(
    label: Operand,
    prediction: Operand,
    *,
    cap: float | None = None,
    where: Operand | None = None,
    by: By | None = None,
    sample_weight: Operand | None = None,
) -> Query:
    """The mean square of the errors. Each square counts as at most `cap`.

    Examples:
        >>> 23 < study.ask(dh.mean_squared_error("amount", "fit")).value < 27
        True
    """
    given = predicted(label, prediction)
    return make("mean_squared_error", **given, cap=operands.cap(cap), **scope(where, by, sample_weight))


def _root(rows: Rows, label: Node, prediction: Node, cap: float | None = None) -> Statistic:
    return replace(_squared(rows, label, prediction, cap and cap * cap), link="sqrt")


@metric(_root, better="lower")
def root_mean_squared_error(
    label: Operand,
    prediction: Operand,
    *,
    cap: float | None = None,
    where: Operand | None = None,
    by: By | None = None,
    sample_weight: Operand | None = None,
) -> Query:
    """The root of the mean squared error. Each error counts as at most `cap`, before it is squared.

    Examples:
        >>> round(study.ask(dh.root_mean_squared_error("amount", "fit")).value)
        5
    """
    given = predicted(label, prediction)
    return make("root_mean_squared_error", **given, cap=operands.cap(cap), **scope(where, by, sample_weight))


def _percentage(rows: Rows, label: Node, prediction: Node, cap: float | None = None) -> Statistic:
    error, size = abs(_error(rows, label, prediction)), abs(Expr(label).cast(float))
    loss = error / size.clip(_LEAST_LABEL)
    # Labels near 0 give vast errors, which must not set the cap once they are left out.
    loss = when(Expr(rows.own_where)).then(loss) if rows.own_where else loss

    def largest() -> float:
        try:
            return rows.profile.extent(as_node(loss))[1]
        except QueryError:
            # The slice is empty, which is said later in the analyst's own terms.
            return 0.0

    statistic = rows.loss(loss, "relative error", cap, largest=largest)
    if cap is None and rows.has_any(size == 0):
        statistic.note = joined(
            "some labels are 0, which makes their errors vast: leave them out with where=", statistic.note
        )
    return cautions.on_order(statistic, label, prediction)


@metric(_percentage, better="lower")
def mean_absolute_percentage_error(
    label: Operand,
    prediction: Operand,
    *,
    cap: float | None = None,
    where: Operand | None = None,
    by: By | None = None,
    sample_weight: Operand | None = None,
) -> Query:
    """The mean of each error's size over its label's, so 0.1 is 10%. Each counts as at most `cap`.

    Examples:
        >>> round(study.ask(dh.mean_absolute_percentage_error("amount", "fit", cap=1)).value, 1)
        0.1
    """
    given = predicted(label, prediction)
    return make(
        "mean_absolute_percentage_error", **given, cap=operands.cap(cap), **scope(where, by, sample_weight)
    )


def _pinball(rows: Rows, label: Node, prediction: Node, alpha: float, cap: float | None = None) -> Statistic:
    over = _error(rows, label, prediction)
    loss = (1 - alpha) * over.clip(0.0) - alpha * over.clip(None, 0.0)
    return cautions.on_order(rows.loss(loss, "loss", cap), label, prediction)


@metric(_pinball, better="lower")
def mean_pinball_loss(
    label: Operand,
    prediction: Operand,
    *,
    alpha: float = 0.5,
    cap: float | None = None,
    where: Operand | None = None,
    by: By | None = None,
    sample_weight: Operand | None = None,
) -> Query:
    """The loss of a forecast of the quantile `alpha`. A row counts as at most `cap`.

    A forecast that is too low costs `alpha` times its error, and one that is too high `1 - alpha` times.

    Examples:
        >>> round(study.ask(dh.mean_pinball_loss("amount", "fit", alpha=0.9)).value)
        2
    """
    if not 0 <= (level := arguments.finite("alpha", alpha, QueryError) + 0.0) <= 1:
        raise QueryError(
            f"alpha is the quantile that was forecast, from 0 to 1, not {level:g}. Write 90% as 0.9."
        )
    given = predicted(label, prediction)
    return make(
        "mean_pinball_loss", **given, alpha=level, cap=operands.cap(cap), **scope(where, by, sample_weight)
    )


def _r2(rows: Rows, label: Node, prediction: Node, cap: float | None = None) -> Statistic:
    squared = _squared(replace(rows, weight=None), label, prediction, cap)
    tree = "add", 1.0, ("neg", divided_by_variance(rows, squared.tree, label))
    statistic = Statistic(tree, (-math.inf, 1.0), rows.options, None, joined(squared.note, rows.on_weights()))
    statistic.origin, statistic.if_moved = RSquared(squared.tree, rows.weight, label), _LABELS_MOVED
    return cautions.on_order(statistic, label, prediction)


@metric(_r2, better="higher")
def r2(
    label: Operand,
    prediction: Operand,
    *,
    cap: float | None = None,
    where: Operand | None = None,
    by: By | None = None,
    sample_weight: Operand | None = None,
) -> Query:
    """The share of the label's variance that the predictions explain. `cap` limits each squared error.

    Examples:
        >>> round(study.ask(dh.r2("amount", "fit")).value, 1)
        0.8
    """
    given = predicted(label, prediction)
    return make("r2", **given, cap=operands.cap(cap), **scope(where, by, sample_weight))
