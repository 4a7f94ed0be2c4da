"""Means, quantiles and histograms."""

import math

import numpy as np

from daskholdout._arrays import Floats
from daskholdout._core.scale import UNIT, Range
from daskholdout._mechanisms.statistics import Statistic
from daskholdout._query.dtypes import BOOLEAN
from daskholdout._query.expr import Expr
from daskholdout._query.measures import Mean
from daskholdout._query.nodes import Node
from daskholdout._query.typecheck import NUMBERS
from daskholdout._study.recipes.rows import Grouped, Rows, group_name, is_value

# In standard errors of the guessing split. Under the lectures' rule each point takes a check.
_LECTURE_STEPS = (0, 11, 14, 19, 28, 45, 90, math.inf)
_STEPS = (*np.arange(0, 10, 0.8).tolist(), 11, 13, 15, 18, 22, 28, 45, 90, math.inf)
_AS_NUMBER = (
    "Compare it with something to get a share, or turn it into a number, as .cast(float) does for text."
)


def mean(rows: Rows, value: Node, range: tuple[float, float] | None = None) -> Statistic:
    dtype = rows.facts.types.expect(value, NUMBERS, "A mean", _AS_NUMBER)
    return rows.mean(
        value, Range(*range) if range else UNIT if dtype == BOOLEAN else rows.facts.range_on_train(value)
    )


def rate(rows: Rows, condition: Node) -> Statistic:
    rows.facts.types.expect(condition, ["boolean"], "A rate", "Give it a comparison, or use dh.mean.")
    return rows.mean(condition)


def quantile(rows: Rows, value: Node, q: float) -> Statistic:
    rows.facts.types.expect(value, NUMBERS, "A quantile", _AS_NUMBER)
    histogram, number = rows.facts.distribution(value, rows.where), Expr(value)
    finite, (below, above) = float(histogram.units.sum()), histogram.infinite
    if not (size := below + finite + above):
        return rows.mean((number < 0)._node)

    def points_at(levels: Floats) -> list[float]:
        """Infinities count, but the nearest finite value stands for them."""
        if not finite:
            return [0.0]
        return list(dict.fromkeys(histogram.quantiles(levels * (size / finite) - below / finite).tolist()))

    steps = np.array(_LECTURE_STEPS if rows.facts.by_lectures_rule else _STEPS)
    steps *= math.sqrt(q * (1 - q) / size) + 3 / size
    lower, upper = points_at(q - steps)[::-1], points_at(q + steps)
    # A point can stand for several values, and the quantile may be any of them short of the next point.
    upper = sorted({*upper, *histogram.points[histogram.points > upper[0]][:1].tolist()})
    shares = [(point, number < point) for point in lower] + [(point, number <= point) for point in upper]
    operands = [each for point, share in shares for each in (point, Mean(share._node, rows.where, UNIT))]
    points = tuple(sorted({*lower, *upper}))
    statistic = Statistic(("quantile", q, *operands), (-math.inf, math.inf), rows.options, points)
    if not below < q * size <= below + finite:
        statistic.note = "it is infinite on the analyst's own rows, and the value is only a finite stand-in"
    return statistic


def histogram(rows: Rows, value: Node) -> Grouped:
    if value.op == "bin":
        rows.facts.types.of(value)
        return {
            (group_name(value, at),): rows.mean(is_value(value, at)._node) for at in range(len(value.args))
        }
    seen = [each for (each,) in rows.facts.groups([value], rows.where)]
    cells = {each: is_value(value, each).fill_null(False) for each in seen}
    other = "(other)"
    while other in cells:
        other = f"({other})"
    known = Expr(value).is_in([each for each in seen if each is not None]).fill_null(None in cells)
    cells[other] = ~known
    return {(name,): rows.mean(cell._node) for name, cell in cells.items()}
