"""The last outcome of a gate or a comparison: on which side of its limit the population's value lies."""

import numpy as np
from scipy.special import entr, ndtr, ndtri_exp

from daskholdout._arrays import Floats, Ints, clip
from daskholdout._core import menus
from daskholdout._core.accountant import NEXT_TO_ZERO
from daskholdout._core.tables import Claims
from daskholdout._mechanisms.plans import Question
from daskholdout._mechanisms.reusable.forecast import SIDES, Forecast
from daskholdout._mechanisms.statistics import Statistic

LEAST_CHANCE = 0.05  # of each side, over a study's life
_MOST_FLOOR = 0.15
_ROUNDS = 4
_GATE_WORTH, _COMPARISON_WORTH, _THRIFT_NATS = 40.0, 5.0, 2.0
_LEAST_WORTH = 0.5  # however worn the study, a decision with a chance of 85% is tested
_ROOM = 1.1  # for the choice of a model by its guess


def chances(
    forecast: Forecast, known: Claims, limits: Floats, level: float, most_level: float, floor: Floats
) -> Floats:
    """The chances that each check is found below its limit, and above it, as two columns.

    `known` holds what has been told of each. A side's chance sets its level, and so the threshold that the
    value must clear, which in turn sets the chance.
    """
    low, high = clip(menus.edges(known), known["range"][:, :1], known["range"][:, 1:]).T
    is_centre = (known["cell"] == 0) | np.isinf(high - low)
    middle = np.where(is_centre, clip(known["mean"], low, high), low / 2 + high / 2)
    deviation = np.where(is_centre, _ROOM * known["spread"].mean(axis=1), (high - low) / 3)
    at = np.where(forecast.is_single, middle, forecast.guess)
    growth = menus.GROWTH ** known["widenings"].T
    is_signed = forecast.statistics.has_signs & (abs(limits).max(axis=1) <= NEXT_TO_ZERO)

    def reach(levels: Floats, has_room: bool) -> Floats:
        """Beyond the value, toward the limit: upward to be below it, and downward to be above it."""
        z, both = np.zeros(len(at)), np.array([at, at])
        above, below = (forecast.claim(z, own, both, has_room) for own in levels[::-1])
        ends = np.array([below[1] - at, at - above[0]]) * growth[::-1]
        if is_signed.any():
            share, count = forecast.differing()
            count = np.maximum(1, count)
            ends = np.where(is_signed, (1 - ndtri_exp(-levels) * np.sqrt(count)) * share / count, ends)
        return np.asarray(ends)

    sides, floor = np.full((2, len(at)), 0.5), np.minimum(_MOST_FLOOR, floor)
    levels = np.minimum(most_level, level - np.log(sides))
    likely = reach(levels, False)
    blur = np.nan_to_num(abs(reach(levels, True) - likely) / 1.5 + likely / 50, posinf=0)
    spread = np.hypot(deviation, blur)
    # Mirrored, so that each side is cleared upward.
    near, far = (SIDES * (np.array(ends) - middle) for ends in ([high, low], [low, high]))
    near, far = ndtr((2 * blur - near) / spread), ndtr((-2 * blur - far) / spread)
    for number in range(_ROUNDS):
        if number:
            likely = reach(np.minimum(most_level, level - np.log(sides)), False)
        cleared = ndtr((SIDES * (middle - limits.T) - likely) / spread)
        predicted = np.nan_to_num(clip((cleared - far) / (near - far), 0, 1))
        sides = floor + (1 - 3 * floor) * predicted / np.maximum(1, predicted.sum(axis=0))
    return np.asarray(sides.T)


def expected_price(sides: Floats) -> Floats:
    return np.asarray(entr(sides).sum(axis=1) + entr(1 - sides.sum(axis=1)))


def worth(question: Question, statistic: Statistic) -> float:
    """The nats that a decision is worth on a fresh study. The groups of one query share theirs."""
    if statistic.options.precise:
        return np.inf
    return (_GATE_WORTH if question.traits.kind == "gate" else _COMPARISON_WORTH) / np.sqrt(question.count)


def worth_testing(sides: Floats, floor: Floats, worth: Floats, paid: float) -> Ints:
    """The checks whose chance to be decided is worth its price, with the cheapest first.

    A close call costs ln 2 whether or not it is decided, and every later decision pays for that. So the more
    has been paid, the likelier a decision must be.
    """
    price = expected_price(sides) - expected_price(np.transpose([floor, floor]))
    order = np.argsort(price, kind="stable")
    decided = np.maximum(0, sides.sum(axis=1) - 2 * floor)
    least = np.minimum(_LEAST_WORTH, worth * _LEAST_WORTH / _COMPARISON_WORTH)
    worth_now = np.maximum(least, worth / (1 + paid / _THRIFT_NATS) ** 2)
    return order[(np.isinf(worth) | (price <= worth_now * decided))[order]]
