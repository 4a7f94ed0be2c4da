"""A statistic as a formula of several means, and its bounds by interval arithmetic.

A formula is a number, or a tuple of an operator and its operands. ("mean", i) is its i-th mean.
Bounds are pairs of arrays, so one call serves every check that has the same formula.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache, reduce
from typing import Any

import numpy as np

from daskholdout._arrays import Floats
from daskholdout._core import curves

Formula = float | tuple[Any, ...]
Bounds = curves.Bounds


def _product(a: Bounds, b: Bounds) -> Bounds:
    corners = a[0] * b[0], a[0] * b[1], a[1] * b[0], a[1] * b[1]
    return reduce(np.minimum, corners), reduce(np.maximum, corners)


def _inverse(a: Bounds) -> Bounds:
    """Bounds on 1 / a, for an `a` that is positive wherever the statistic is defined."""
    return np.where(a[1] > 0, 1 / a[1], np.nan), np.where(a[0] > 0, 1 / a[0], np.inf)


def _square(a: Bounds) -> Bounds:
    return np.maximum(0, np.maximum(a[0], -a[1])) ** 2, np.maximum(a[1], -a[0]) ** 2


def _quantile(level: Bounds, *pairs: Bounds) -> Bounds:
    """Bounds on a quantile. The operands are rising points, each followed by the share of values up to it.

    For points on the lower side, the share leaves out the point itself.
    """
    points, shares = pairs[::2], pairs[1::2]
    short = [
        np.where(high < level[0], at, -np.inf) for (at, _), (_, high) in zip(points, shares, strict=True)
    ]
    past = [np.where(low >= level[0], at, np.inf) for (at, _), (low, _) in zip(points, shares, strict=True)]
    return np.max(short, axis=0), np.min(past, axis=0)


def _each_end(function: Callable[..., Floats]) -> Callable[..., Bounds]:
    """Bound a function by applying it to each end. That is right if it rises with every operand."""
    return lambda *operands: (function(*[a[0] for a in operands]), function(*[a[1] for a in operands]))


_OPERATORS: dict[str, Callable[..., Bounds]] = {
    "add": _each_end(lambda *terms: sum(terms[1:], terms[0])),
    "max": _each_end(lambda *terms: reduce(np.maximum, terms)),
    "sqrt": _each_end(lambda a: np.sqrt(np.maximum(a, 0))),
    "neg": lambda a: (-a[1], -a[0]),
    "mul": _product,
    "share": lambda a, b: (a[0] / (a[0] + b[1]), a[1] / (a[1] + b[0])),  # of two that are never negative
    "inverse": _inverse,
    "square": _square,
    "both": lambda a, b: (np.fmax(a[0], b[0]), np.fmin(a[1], b[1])),  # two forms of one quantity
    "at_least": lambda a: (a[0], np.full_like(a[1], np.inf)),
    "quantile": _quantile,
    "step": curves.height,
    "line": curves.gentle_height,
    "precision_at_recall": curves.precision_at_recall,
    "average_precision": curves.average_precision,
}
# For those whose bounds leave a gap between two points, even on exact means.
_ESTIMATES: dict[str, Callable[..., Floats]] = {
    "both": lambda a, b: a,
    "line": curves.height_between,
    "precision_at_recall": curves.precision_estimate,
    "average_precision": curves.average_precision_estimate,
}


def bounds(formula: Formula, means: Sequence[Bounds]) -> Bounds:
    """An interval that holds the formula's value if each mean is within its bounds. A NaN end is no bound."""
    if not isinstance(formula, tuple):
        return np.asarray(formula), np.asarray(formula)
    operator, *operands = formula
    if operator == "mean":
        return means[operands[0]]
    if operator == "or_else":
        return bounds(operands[0], means)
    return _OPERATORS[operator](*[bounds(each, means) for each in operands])


def value(formula: Formula, means: Sequence[Floats]) -> Floats:
    """The formula's value, or NaN where it is undefined.

    It only picks a cell, and no interval rests on it.
    """
    if not isinstance(formula, tuple):
        return np.asarray(formula)
    operator, *operands = formula
    if operator == "mean":
        return means[operands[0]]
    found = [value(each, means) for each in operands]
    if operator == "or_else":
        return np.where(np.isnan(found[0]), found[1], found[0])
    if operator in _ESTIMATES:
        return _ESTIMATES[operator](*found)
    if operator == "quantile":
        # A share that equals the level must reach it, though with units or weights it has been rounded.
        found[0] = found[0] - 1e-6 * np.minimum(found[0], 1 - found[0])
    low, high = _OPERATORS[operator](*[(each, each) for each in found])
    if operator == "quantile":
        return np.where(np.isnan(found[2]), np.nan, np.minimum(high, found[-2]))
    if operator == "step":
        return np.where(np.isnan(sum(found)), np.nan, low)
    return low


def from_data(data: Any) -> Formula:
    """A formula from JSON data, which has lists for its tuples."""
    return tuple(map(from_data, data)) if isinstance(data, list) else data


def is_quantile_of_means(formula: Any) -> bool:
    return formula[0] == "quantile" and all(share[0] == "mean" for share in formula[3::2])


def _signs_of_operands(operator: str, operands: Sequence[Any]) -> Sequence[int]:
    """For each operand, 1 if an end of the result rests only on its same end, -1 on its other, or else 0."""
    if operator in ("add", "max", "sqrt", "both", "at_least", "or_else"):
        return [1] * len(operands)
    if operator == "mul":
        # An inverse is never negative.
        return [
            int(other[0] == "inverse") if isinstance(other, tuple) else 1 if other >= 0 else -1
            for other in operands[::-1]
        ]
    if operator in ("step", "line"):
        return [0, *[-1, 1] * (len(operands) // 2)]
    if operator == "quantile":
        return [-1] * len(operands)
    return {"neg": [-1], "inverse": [-1], "share": [1, -1]}.get(operator, [0] * len(operands))


@lru_cache(maxsize=256)
def ends_used(formula: Formula, count: int) -> Floats:
    """How many of each mean's ends one end of the formula's bounds may rest on: 1 or 2."""
    signs: list[set[int]] = [set() for _ in range(count)]

    def visit(node: Any, sign: int) -> None:
        if not isinstance(node, tuple):
            return
        if node[0] == "mean":
            signs[node[1]] |= {sign} if sign else {-1, 1}
            return
        for operand, own in zip(node[1:], _signs_of_operands(node[0], node[1:]), strict=True):
            visit(operand, sign * own)

    visit(formula, 1)
    return np.array([max(1.0, len(used)) for used in signs])
