"""From released claims to what each part of each question is told."""

import math
from bisect import bisect_right
from collections.abc import Callable
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from daskholdout._arrays import Floats, Ints, clip, ranges, where_true
from daskholdout._core import menus
from daskholdout._core.tables import Claims
from daskholdout._mechanisms.plans import SCREEN, TOO_FEW_ROWS, Result, Results, Sources
from daskholdout._mechanisms.reusable.checks import Checks
from daskholdout._mechanisms.reusable.forecast import has_signs
from daskholdout._mechanisms.statistics import linked

WhyUnchecked = Callable[[int], str | None]

_VERDICTS = np.array(["confirmed", "corrected", "too_small", "void"], object)
_UNCHECKED, _UNREACHED = 0, -1  # in place of a check's number
_SIGNS_REACH = 0.75  # about, as a share of the private interval's
_READ_OFF = "the value is read off some fixed points"
UNTESTED = "it is a close call, and testing it would wear the study: precise=True tests it all the same"


def values(claims: Claims) -> Floats:
    """Each claim's estimate: the guess, unless it was corrected or lies outside the interval."""
    estimates = claims["guess"].copy()
    is_refuted = (estimates < claims["interval"][:, 0]) | (estimates > claims["interval"][:, 1])
    if len(rows := where_true((claims["spent"] | claims["is_screen"] | is_refuted) & (claims["cell"] != 0))):
        low, high = clip(menus.edges(claims[rows]), claims["range"][rows, :1], claims["range"][rows, 1:]).T
        estimates[rows] = low / 2 + high / 2
    return np.where(np.isnan(claims["cell"]), np.nan, clip(estimates, *claims["interval"].T))


class Told(NamedTuple):
    """What the accountant released. A check is named by its place among those that were planned."""

    claims: Claims
    made: Ints  # the check of each claim
    unreached: Ints  # the checks that a stop discarded
    first_number: int  # of the first claim, in the ledger
    untested: set[int]  # the checks whose side was left open


@np.errstate(all="ignore")
def read(checks: Checks, told: Told, why_unchecked: WhyUnchecked) -> Results:
    """The results, up to the first question that needs a check which a stop discarded."""
    claims = told.claims
    if len(claims) < checks.count:
        claims = Claims.blank(checks.count)
        claims[told.made] = told.claims
    claims = Claims.joined([claims, checks.earlier]) if len(checks.earlier) else claims
    numbers = np.full(len(claims), _UNCHECKED)
    numbers[told.made] = told.first_number + np.arange(len(told.made))
    numbers[told.unreached] = _UNREACHED
    numbers[checks.count :] = checks.earlier_numbers
    sources = checks.sources
    of_rows = numbers[sources]
    table, is_unreached = _of_claims(claims, of_rows, sources), of_rows == _UNREACHED
    if told.untested:
        table.remark[np.isin(sources, list(told.untested))] = UNTESTED
    for row, others in checks.also.items():
        for other in others:
            is_unreached[row] |= numbers[other] == _UNREACHED
            if numbers[other] > 0 and of_rows[row]:
                _cut(table, row, claims["interval"][other], int(numbers[other]))
        if told.untested.intersection(others):
            table.remark[row] = UNTESTED
    _as_asked(table, checks)
    for row in where_true(of_rows == _UNCHECKED).tolist():
        part = checks.parts[bisect_right(checks.starts, row) - 1]
        table.put(row, Result.unchecked(part, None if part.is_zero else why_unchecked(int(sources[row]))))
    reached = len(checks.asked)
    if is_unreached.any():
        reached = bisect_right([*accumulate(asked.count for asked in checks.asked)], is_unreached.argmax())
    return table._replace(questions=checks.asked[:reached])


def _of_claims(claims: Claims, numbers: Ints, sources: Ints) -> Results:
    is_wrong, (low, high) = claims["spent"][sources], claims["interval"].T.take(sources, axis=1)
    # Only the first question to read a new check is told that it spent.
    spent = np.zeros(len(sources), np.int64)
    if len(rows := where_true(is_wrong & (sources >= 0))):
        spent[rows[np.unique(sources[rows], return_index=True)[1]]] = 1
    return Results(
        value=claims["value"][sources],
        low=low,
        high=high,
        verdict=_VERDICTS[2 * np.isnan(claims["cell"][sources]) + is_wrong],
        guess=claims["guess"][sources],
        spent=spent,
        is_moved=claims["moved"][sources],
        # Half of the private interval's width, as far as the outcomes tell it.
        resolution=np.fmin(menus.reach(claims).sum(axis=1)[sources], high - low) / 2,
        remark=np.empty(len(sources), object),
        questions=(),
        sources=Sources(numbers, {}),
    )


def _cut(table: Results, row: int, interval: Floats, number: int) -> None:
    """Cut a result to another interval for the same statistic, since both hold at once."""
    table.low[row] = max(table.low[row], interval[0])
    table.high[row] = min(table.high[row], interval[1])
    table.value[row] = min(max(table.value[row], table.low[row]), table.high[row])
    table.sources.more.setdefault(row, []).append(number)


def _as_asked(table: Results, checks: Checks) -> None:
    """Apply each statistic's last step, and the sign test's shorter reach."""
    starts, by_link = checks.starts, dict[Any, list[tuple[int, int]]]()
    for at, (part, question) in enumerate(zip(checks.parts, checks.askers_of_parts, strict=True)):
        if part.link is not None:
            by_link.setdefault(part.link, []).append((starts[at], part.count))
        if question.traits.has_limit and not question.traits.limit and has_signs(part.tree):
            table.resolution[starts[at] : starts[at + 1]] *= _SIGNS_REACH
    for link, listed in by_link.items():
        rows = ranges(*np.array(listed).T)
        low, high = table.low[rows], table.high[rows]
        table.guess[rows] = linked(link, table.guess[rows], low, high)[0]
        table.value[rows], table.low[rows], table.high[rows] = linked(link, table.value[rows], low, high)
        if isinstance(link, str):
            growth = (table.high[rows] - table.low[rows]) / (high - low)
            table.resolution[rows] *= np.where((low < high) & (high < np.inf), growth, 1)


def as_final(table: Results) -> Results:
    start = 0
    for question in table.questions:
        for part in question.parts:
            for row in range(start, start := start + part.count):
                if math.isnan(table.value[row]) and question.traits.kind != SCREEN:
                    table.put(row, Result.unchecked(part, TOO_FEW_ROWS))
                    table.sources.claims[row] = 0
                    table.sources.more.pop(row, None)
                    continue
                table.verdict[row] = "final"
                table.guess[row] = math.nan
                table.remark[row] = _READ_OFF if part.is_read_off else None
                # The holdout's own value may then lie far beyond the outermost point.
                if part.is_read_off and math.isinf(table.high[row] - table.low[row]):
                    table.value[row] = math.nan
                    table.remark[row] = "too few rows to read a value off"
    return table
