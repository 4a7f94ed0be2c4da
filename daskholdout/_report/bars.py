"""Intervals as bars in a table's rows."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from daskholdout._answers.plotting import view
from daskholdout._answers.types import Answer
from daskholdout._report.items import Item


class Bar(NamedTuple):
    """Places are in percent of the column's width. An end that is cut lies beyond the scale."""

    low: int
    high: int
    value: int | None
    line: int | None
    is_cut_low: bool
    is_cut_high: bool


class Scale(NamedTuple):
    left: float
    right: float
    line: float | None = None

    @classmethod
    def of(cls, answers: Sequence[Answer], line: float | None = None) -> "Scale":
        known = [answer for answer in answers if answer.value is not None]
        return cls(*view(known, [] if line is None else [line]), line)

    def bar(self, answer: Answer) -> Bar | None:
        left, right, line = self
        if answer.value is None or not 0 < right - left < math.inf:
            return None

        def place(number: float) -> int:
            return round(100 * (min(max(number, left), right) - left) / (right - left))

        value = place(answer.value) if left <= answer.value <= right else None
        cuts = answer.low < left, answer.high > right
        return Bar(place(answer.low), place(answer.high), value, None if line is None else place(line), *cuts)


def beside_limit(answer: Answer) -> Bar | None:
    """With a gate's limit, or a comparison's zero, in the middle."""
    line = answer.limit or 0.0
    numbers = (answer.low, float(answer), answer.high)
    reach = 1.08 * max((abs(each - line) for each in numbers if math.isfinite(each)), default=0)
    return Scale(line - reach, line + reach, line).bar(answer)


def side_by_side(metrics: Sequence[Item]) -> list[tuple[Item, Bar | None]]:
    """Each metric on one scale with the other models' values of it."""
    alike: dict[str, list[Answer]] = {}
    for item in metrics:
        alike.setdefault(item.name, []).extend([item.answer] * bool(item.model))
    scales = {name: Scale.of(answers) for name, answers in alike.items() if len(answers) > 1}
    return [(item, scales[item.name].bar(item.answer) if item.name in scales else None) for item in metrics]
