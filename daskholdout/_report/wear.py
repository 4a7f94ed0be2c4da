"""What the report says of spending: its history, and why each guess was corrected."""

import datetime as dt
import math
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from markupsafe import Markup

from daskholdout._answers.spending import Charge, Spending
from daskholdout._answers.types import Answer, Status
from daskholdout._report import plots
from daskholdout._report.items import Item
from daskholdout._report.runs import Run
from daskholdout._study.batch import allowance

_STEPS = 200
_FITTED = "The holdout disagreed with the {0} rows. A model fitted or tuned on them is the usual cause."
# For each cause of spending, its name in a table and what it means.
CAUSES = {
    "train": ("train misled", _FITTED.format("train")),
    "validation": ("validation misled", _FITTED.format("validation")),
    "analyst": ("own guess", "The analyst's own guess, tolerance or margin did not hold."),
    "precise": (
        "precise",
        "A precise answer spends, however good its guess. Answers that rest on one check spend once.",
    ),
    "ladder": ("new leader", "A leaderboard spends when a submission takes the lead."),
    "domain": ("learning", "This is how the guesser learns. The budget has room for all that it needs."),
    "gate": ("close gate", "Under an earlier release, a gate near its limit spent to decide."),
    "error": ("error", "The batch failed after the holdout was read."),
    "release": ("release", "A private release adds its ε to the total."),
}


class Correction(NamedTuple):
    item: Item
    group: str | None
    answer: Answer
    cause: str


class Use(NamedTuple):
    """One token's use of the holdout."""

    who: str
    spent: float
    allowed: float | None
    part_of_spending: float | None
    part_of_wear: float | None


def corrections_in(run: Run, status: Status) -> list[Correction]:
    """A run's corrected guesses, starting with those furthest off for their interval."""

    def cause(item: Item, part: Answer) -> str:
        # An answer may rest on a check that another query made precise. Then its value is its guess.
        was_right = part.guess is not None and part.value == min(max(part.guess, part.low), part.high)
        return (
            "domain"
            if status.domain
            else "precise"
            if item.purpose.precise or was_right
            else status.guesses_from
        )

    def miss(row: Correction) -> float:
        answer, width = row.answer, row.answer.high - row.answer.low
        return abs(answer.guess - float(answer)) / width if answer.guess is not None and width else 0

    found = [
        Correction(item, group, part, cause(item, part))
        for item in (*run.items, *run.baseline)
        for group, part in item.parts
        if part.verdict == "corrected"
    ]
    return sorted(found, key=miss, reverse=True)


def corrections_by_hand(charges: Sequence[Charge]) -> list[Correction]:
    """The corrected guesses that no job asked for, over the study's whole life, the latest first."""
    return [
        Correction(item, group, part, charge.cause)
        for charge in reversed(charges)
        if charge.answer is not None and charge.job is None
        for item in [Item.by_hand(charge.answer)]
        for group, part in item.parts
        if part.verdict == "corrected"
    ]


def uses(spending: Spending, status: Status) -> list[Use]:
    """Each token's use, the largest spender first."""
    total = status.epsilon_spent or status.spent
    return [
        Use(
            who,
            spent,
            None
            if share is None
            else share * status.epsilon
            if status.epsilon
            else allowance(share, status.budget),
            spent / total if total else None,
            nats / status.nats if status.nats else None,
        )
        for who, spent, nats, share in sorted(spending.accounts, key=lambda each: (-each.spent, -each.nats))
    ]


def budget_plot(spending: Spending, status: Status) -> Markup | None:
    totals = accumulate(charge.spent for charge in spending.charges)
    steps = [
        (charge.time, total) for charge, total in zip(spending.charges, totals, strict=True) if charge.time
    ]
    if not steps:
        return None
    times = [time for time, _ in (*steps, *spending.widening)]
    kept = [(min(times), 0.0), *steps[:: -math.ceil(len(steps) / _STEPS)][::-1], (max(times), steps[-1][1])]
    return plots.over_time(
        _dated(kept), "ε" if status.epsilon else "wrong guesses", status.epsilon or status.budget
    )


def widening_plot(spending: Spending) -> Markup | None:
    if not spending.widening:
        return None
    return plots.over_time(_dated([(spending.widening[0][0], 1), *spending.widening]), "times as wide", None)


def _dated(steps: Sequence[tuple[str, float]]) -> list[tuple[dt.datetime, float]]:
    return [(dt.datetime.fromisoformat(time), value) for time, value in steps]
