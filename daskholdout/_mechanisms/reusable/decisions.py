"""The second outcome of a gate or a comparison: on which side of its limit the private interval lies."""

from collections.abc import Sequence

import numpy as np
from scipy.special import entr, ndtr

from daskholdout._arrays import Floats, Ints
from daskholdout._core import menus
from daskholdout._core.intervals import Records
from daskholdout._mechanisms.plans import Question

_MOST_FLOOR = 0.15
_RESERVE, _RESERVE_FOR_GATES = 2.0, 0.5  # nats
_FOR_GROUPS = 0.25
_LOT = 3
MOST_OVERRUN = 8  # nats beyond the expected price, after which a batch buys no more


def chances(cells: Records, limits: Floats, reach: Floats, blur: Floats, floor: Floats) -> Floats:
    """The chances that each private interval is below its limit, and above it, given the value's cell.

    `reach` is the interval's likeliest reach on each side, and `blur` the standard deviation of that. No side
    gets less than `floor`.
    """
    low, high = np.clip(menus.edges(cells), cells["range"][:, :1], cells["range"][:, 1:]).T
    prior = cells["spread"].mean(axis=1)
    # Approximate the value's distribution, a normal about the guess truncated to the cell, by a normal.
    deviation = np.fmin(prior, 1 / np.hypot(1 / prior, np.sqrt(12) / (high - low)))
    pull = (deviation / prior) ** 2
    middle = np.where(np.isfinite(high - low), low / 2 + high / 2, cells["mean"])
    value = np.where(cells["spent"], middle, np.clip(pull * cells["mean"] + (1 - pull) * middle, low, high))
    slack = np.transpose([limits[:, 0] - value, value - limits[:, 1]]) - reach[:, ::-1]
    predicted = np.nan_to_num(ndtr(slack / np.hypot(deviation[:, None], blur[:, ::-1])))
    floor = np.minimum(_MOST_FLOOR, floor)[:, None]
    return np.asarray(
        floor + (1 - 3 * floor) * predicted / np.maximum(1, predicted.sum(axis=1, keepdims=True))
    )


def expected_price(sides: Floats) -> Floats:
    return np.asarray(entr(sides).sum(axis=1) + entr(1 - sides.sum(axis=1)))


def affordable(
    sides: Floats, weight: Floats, questions: Sequence[Question], is_precise: Records, allowance: float
) -> list[Ints]:
    """Choose which checks to ask for their side, within the allowance, in the order in which to ask.

    First come those that are all but certain, then those most likely to be decided for their price. The last
    of the allowance is kept for gates that are likely to be decided. Groups get only a part of it, or one
    query could leave none for the next.
    """
    is_gate = np.array([each.traits.kind == "gate" and each.groups is None for each in questions])
    is_group = np.array([each.groups is not None for each in questions])
    price = np.where(is_precise, 0, expected_price(sides))
    price[price <= 4 * weight] = 0
    kept = _RESERVE * np.minimum(1, price / sides.sum(axis=1)) + _RESERVE_FOR_GATES * ~is_gate
    kept = np.where(is_group, np.maximum(kept, allowance - _FOR_GROUPS * (allowance - kept)), kept)
    order = np.lexsort((price / sides.sum(axis=1), kept))
    order = order[(np.cumsum(price[order]) <= allowance - kept[order]) & (price[order] > 0)]
    lots = [np.flatnonzero(price == 0), *np.split(order, range(_LOT, len(order), _LOT))]
    return [lot for lot in lots if len(lot)]
