"""What goes into each section of the report. Every list is cut to a fixed length."""

import datetime as dt
import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from markupsafe import Markup

from daskholdout._answers.types import Answer, Status
from daskholdout._report import plots
from daskholdout._report.items import Item, limit_of
from daskholdout._report.runs import Run
from daskholdout._report.wording import counted

_SLICE_PLOTS, _SLICES = 6, 12
_MODEL_PLOTS = 4
PLOTTED = ("calibration", "confusion", "curve")
_TREND_PLOTS, _TREND_POINTS = 4, 120
_BUDGET_STEPS = 200


class Plot(NamedTuple):
    item: Item | None
    svg: Markup
    caption: str


class Strip(NamedTuple):
    """An interval and any line that it must clear, in percent of the strip's width."""

    low: float
    high: float
    value: float
    line: float | None


def strip(answer: Answer) -> Strip | None:
    limit = limit_of(answer)
    line = float(limit.number) if limit else 0.0
    reach = 1.08 * max(abs(answer.low - line), abs(answer.high - line))
    if answer.value is None or not 0 < reach < math.inf:
        return None
    numbers = (answer.low, answer.high, answer.value, line)
    return Strip(*[round(50 + 50 * (number - line) / reach, 1) for number in numbers])


def strips(metrics: Sequence[Item]) -> list[tuple[Item, Strip | None]]:
    """Each metric's interval, on one scale with the other models' intervals for that metric."""
    ends: dict[str, list[float]] = {}
    for item in metrics:
        ends.setdefault(item.name, []).extend([item.answer.low, item.answer.high])

    def placed(item: Item) -> Strip | None:
        answer, least, most = item.answer, min(ends[item.name]), max(ends[item.name])
        if answer.value is None or len(ends[item.name]) == 2 or not 0 < most - least < math.inf:
            return None
        low, high, value = (
            round(4 + 92 * (number - least) / (most - least), 1)
            for number in (answer.low, answer.high, answer.value)
        )
        return Strip(low, high, value, None)

    return [(item, placed(item)) for item in metrics]


def slices(items: Sequence[Item]) -> Iterator[Plot]:
    overall = {(item.name, item.model): item.answer.value for item in items if item.role == "metric"}
    for item in [item for item in items if item.role == "slices"][:_SLICE_PLOTS]:
        is_histogram = item.kind == "histogram"
        rows = item.ranked[::-1] if is_histogram else item.ranked
        unanswered = len(item.parts) - len(rows)
        order = "Worst" if item.better else "Largest" if is_histogram else "Lowest"
        whole = overall.get((item.name, item.model)) if item.by else None
        notes = [
            f"{order} {_SLICES} of {len(rows):,}." if len(rows) > _SLICES else f"{order} first." * bool(rows),
            "The dashed line is all rows." * (whole is not None and bool(rows)),
            "Amber was corrected." * any(part.verdict == "corrected" for _, part in rows[:_SLICES]),
            f"{counted(unanswered, 'slice')} had too few rows to answer." * bool(unanswered),
        ]
        svg = plots.forest(rows[:_SLICES], whole) if rows else Markup()
        yield Plot(item, svg, " ".join(filter(None, notes)))


def model_plots(items: Sequence[Item]) -> Iterator[Plot]:
    plotted = [item for item in items if item.role in PLOTTED]
    for item in sorted(plotted, key=lambda item: (item.role == "curve", item.kind == "compare"))[
        :_MODEL_PLOTS
    ]:
        cells = item.answer.groups or {}
        if item.role == "curve":
            caption = (
                "The difference at each point." if item.kind == "compare" else "The band joins intervals."
            )
            yield Plot(item, plots.curve(item.answer), caption)
            continue
        if item.role == "calibration":
            caption = "Each bin is drawn at its middle. A calibrated model stays near the diagonal."
            if empty := sum(cell.value is None for cell in cells.values()):
                caption += f" Left out for too few rows: {empty} of {len(cells)} bins."
            yield Plot(item, plots.calibration(list(cells.values())), caption)
            continue
        classes = math.isqrt(len(cells))
        whole = re.search(r"normalize='(true|pred)'", item.answer.query)
        base = (
            {"true": "each actual class", "pred": "each predicted class"}[whole[1]] if whole else "all rows"
        )
        cut = f" Only {plots.MOST_CLASSES} of {classes} classes are shown." * (classes > plots.MOST_CLASSES)
        yield Plot(item, plots.confusion(cells), f"Shares of {base}.{cut}")


def misled(items: Sequence[Item]) -> list[tuple[Item, str | None, Answer]]:
    """The corrected guesses, those furthest off for their interval first."""

    def miss(answer: Answer) -> float:
        return 0 if answer.guess is None else abs(answer.guess - float(answer)) / (answer.high - answer.low)

    found = [
        (item, group, part)
        for item in items
        for group, part in item.parts
        # A leaderboard makes no guess.
        if part.verdict == "corrected" and item.kind != "ladder"
        if part.value is not None and part.high > part.low
        # A precise answer spends even if its guess was right.
        if part.guess is None or part.value != min(max(part.guess, part.low), part.high)
    ]
    return sorted(found, key=lambda row: -miss(row[2]))


def trends(runs: Sequence[tuple[str, Run]]) -> Iterator[Plot]:
    """A plot for each of the last run's first metrics, or for its gates if it has no metrics."""
    runs = runs[-_TREND_POINTS:]
    single = [item for item in runs[-1][1].items if item.answer.groups is None] if len(runs) > 1 else []
    role = "metric" if any(item.role == "metric" for item in single) else "gate"
    shown = [item for item in single if item.role == role]
    for name in list(dict.fromkeys(item.name for item in shown))[:_TREND_PLOTS]:
        points = [
            plots.Point(
                study,
                run.number,
                run.outcome == "failed",
                {
                    each.model or "": each.answer
                    for each in run.items
                    if (each.role, each.name) == (role, name)
                },
            )
            for study, run in runs
        ]
        models = list(dict.fromkeys(model for point in reversed(points) for model in point.answers))
        notes = [
            "Bands are intervals.",
            f"{plots.MOST_LINES} of {len(models)} models are drawn." * (len(models) > plots.MOST_LINES),
            "Red marks a run that did not pass." * any(point.failed for point in points),
            "A dotted line starts a fresh holdout." * (len({point.study for point in points}) > 1),
        ]
        first = next(item for item in shown if item.name == name)
        yield Plot(Item(first.answer, name), plots.trend(points, models), " ".join(filter(None, notes)))


def spending(history: Sequence[Answer], status: Status) -> Plot:
    # Counted back from the present, since the history may be cut short.
    spent = status.spent - sum(answer.spent for answer in history)
    steps = [(dt.datetime.fromisoformat(str(history[0].time)), spent)]
    for answer in history:
        spent += answer.spent
        if answer.spent or answer is history[-1]:
            steps.append((dt.datetime.fromisoformat(str(answer.time)), spent))
    kept = [*steps[: -1 : math.ceil(len(steps) / _BUDGET_STEPS)], steps[-1]]
    return Plot(
        None, plots.budget(kept, status.budget), "Spent so far, by UTC. The dashed line is the budget."
    )
