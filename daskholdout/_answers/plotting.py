"""Answers on matplotlib's axes: intervals one above another, or curves with their bands."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from daskholdout._answers.display import figures, group_text, printable
from daskholdout._arguments import shorten
from daskholdout._query.registry import metrics
from daskholdout.errors import UsageError

if TYPE_CHECKING:
    from daskholdout._answers.types import Answer

_CURVES = {name: metric.axes for name, metric in metrics().items() if metric.axes}
_TALLEST = 50  # in rows
_INCHES_PER_LABEL = 0.17
_MOST_IN_LEGEND = 12
# Find the stretch of axis that the narrowest half of the intervals cover. An interval more than this many
# times as wide does not set the axis limits, and may be cut off.
_WIDEST = 3
_GREY = "#66707d"
_COLORS = {"failed": "C3", "worse": "C3", "undecided": "C1", "not_improved": _GREY}
# Users' text must not be read as mathematics.
_PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}


class _Row(NamedTuple):
    label: str
    answer: Answer


def plot(answers: Sequence[Answer], ax: Axes | None) -> Axes:
    if not isinstance(ax, Axes | None):
        raise UsageError(f"ax must be one matplotlib Axes, not a {type(ax).__name__}.")
    if not answers:
        raise UsageError("There are no answers to plot.")
    kinds = {answer.kind if answer.groups and answer.kind in _CURVES else None for answer in answers}
    if len(kinds) > 1:
        raise UsageError(
            "A curve shares its axes only with curves of its kind. Plot each answer alone, "
            "as in answers[key].plot()."
        )
    kind = kinds.pop()
    ax = _curves(answers, kind, ax) if kind else _intervals(answers, ax)
    if len(answers) == 1 and answers[0].groups:
        ax.set_title(_text(answers[0].name or answers[0].query, 60), fontsize="medium", **_PLAIN)
    return ax


def _new_axes(height: float) -> Axes:
    # Only a figure that pyplot made shows up in a notebook.
    from matplotlib import pyplot

    return pyplot.subplots(figsize=(7, height), layout="constrained")[1]


def _text(given: str, width: int) -> str:
    return shorten(printable(given), width)


def _label(answer: Answer, is_alone: bool, group: tuple[Any, ...]) -> str:
    name = _text(answer.name or answer.query, 40)
    if not group:
        return name
    return ("" if is_alone else f"{name}: ") + _text(group_text(group), 30)


def _parts(key: Any) -> tuple[Any, ...]:
    return key if isinstance(key, tuple) else (key,)


def _intervals(answers: Sequence[Answer], ax: Axes | None) -> Axes:
    rows = [
        _Row(_label(answer, len(answers) == 1, _parts(key)), part)
        for answer in answers
        for key, part in (answer.groups or {(): answer}).items()
    ]
    ax = ax or _new_axes(1.1 + 0.26 * min(len(rows), _TALLEST))
    marks = {at: mark for at, row in enumerate(rows) if (mark := _mark(row.answer)) is not None}
    known = {at: row.answer for at, row in enumerate(rows) if row.answer.value is not None}
    left, right = _view(list(known.values()), list(marks.values()))
    room = max(1, int(ax.bbox.height / ax.figure.dpi / _INCHES_PER_LABEL))
    places, is_crowded = np.array(list(known)), len(rows) > room
    values, lows, highs = np.array([(a.value, a.low, a.high) for a in known.values()]).reshape(-1, 3).T
    colors = np.array([_COLORS.get(answer.decision or "", "C0") for answer in known.values()])
    ends = lows.clip(left, right), highs.clip(left, right)
    ax.hlines(places, *ends, colors=colors.tolist(), linewidth=1 if is_crowded else 3, alpha=0.45)
    ax.scatter(values, places, c=colors.tolist(), s=6 if is_crowded else 26, zorder=3)
    for edge, is_cut, arrow in ((left, lows < left, "<"), (right, highs > right, ">")):
        if is_cut.any():
            cut = places[is_cut]
            ax.scatter([edge] * len(cut), cut, c=colors[is_cut].tolist(), marker=arrow, s=22, clip_on=False)
    if marks:
        at = np.array(list(marks))
        ax.vlines(list(marks.values()), at - 0.5, at + 0.5, colors=_GREY, linewidth=1)
    for place, (_, answer) in enumerate([] if is_crowded else rows):
        if remark := _remark(answer, left, right):
            where = ax.get_yaxis_transform()
            ax.text(1.02, place, remark, transform=where, va="center", color=_GREY, fontsize="small")
    ticks = range(0, len(rows), math.ceil(len(rows) / room))
    ax.set_yticks(ticks, [rows[at].label for at in ticks], **_PLAIN)
    ax.set(xlim=(left, right), ylim=(len(rows) - 0.5, -0.5))
    ax.grid(axis="x", alpha=0.3)
    return ax


def _mark(answer: Answer) -> float | None:
    """The number that a decision is about."""
    return 0.0 if answer.kind == "compare" else answer.limit


def _remark(answer: Answer, left: float, right: float) -> str:
    """Words for what the picture cannot show."""
    if answer.value is None:
        return answer.verdict.replace("_", " ")
    is_cut = answer.low < left or answer.high > right
    return " ".join([*figures(answer) * is_cut, (answer.decision or "").replace("_", " ")]).strip()


def _view(answers: Sequence[Answer], marks: Sequence[float]) -> tuple[float, float]:
    """The stretch of the axis to show. A few very wide intervals must not squeeze the rest to dots."""
    spans = []
    for answer in answers:
        points = [each for each in (answer.low, float(answer), answer.high) if math.isfinite(each)]
        spans += [(min(points), max(points))] if points else []
    spans.sort(key=lambda span: span[1] - span[0])
    # A group with no rows to speak of can have its whole range, and many such groups can be the majority.
    ranges = {answer.range for answer in answers}
    telling = [span for span in spans if span[0] < span[1] and span not in ranges] or spans
    narrow = telling[: (len(telling) + 1) // 2]
    reach = _WIDEST * float(np.ptp(narrow)) if narrow else 0
    shown = [*marks, *(end for span in spans if span[1] - span[0] <= reach for end in span)] or [0, 1]
    slack = 0.08 * (max(shown) - min(shown)) or 0.05 * abs(shown[0]) or 0.05
    return min(shown) - slack, max(shown) + slack


def _curves(answers: Sequence[Answer], kind: str, ax: Axes | None) -> Axes:
    ax = ax or _new_axes(5)
    for answer in answers:
        lines: dict[tuple[Any, ...], list[tuple[float, ...]]] = {}
        for key, part in answer.items():
            *group, place = _parts(key)
            # A point without a value leaves a gap, where its interval would fill the plot.
            ends = (math.nan, math.nan) if part.value is None else (part.low, part.high)
            lines.setdefault(tuple(group), []).append((_position(place), float(part), *ends))
        for name, points in lines.items():
            _curve(ax, _label(answer, len(answers) == 1, name), *np.array(sorted(points)).T)
    if kind != "precision_recall_curve":
        ax.plot([0, 1], [0, 1], color=_GREY, linestyle="--", linewidth=1, zorder=1)
    # Those of an earlier call on these axes stay in the legend.
    drawn = [line for line in ax.lines if line.get_gid() == "curve"]
    if len(drawn) > 1 or any(isinstance(key, tuple) for key in answers[0]):
        listed, more = drawn[:_MOST_IN_LEGEND], len(drawn) > _MOST_IN_LEGEND
        title = f"{len(listed)} of {len(drawn)}" if more else None
        legend = ax.legend(listed, [""] * len(listed), title=title, fontsize="small")
        for text, line in zip(legend.get_texts(), listed, strict=True):
            text.set(text=line.get_label(), **_PLAIN)
    across, up = _CURVES[kind]
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), xlabel=across, ylabel=up)
    ax.grid(alpha=0.3)
    return ax


def _curve(ax: Axes, label: str, places: Any, values: Any, lows: Any, highs: Any) -> None:
    known = np.isfinite(values)
    label += "" if known.any() else " (too small)"
    [line] = ax.plot(places, values, marker="o", markersize=3, label=label, gid="curve")
    lows, highs = lows.clip(0, 1), highs.clip(0, 1)
    ax.fill_between(places, lows, highs, color=line.get_color(), alpha=0.18, linewidth=0)
    # A band needs two neighbours.
    beside = np.pad(known, 1)
    if (alone := known & ~beside[:-2] & ~beside[2:]).any():
        ax.vlines(places[alone], lows[alone], highs[alone], colors=line.get_color(), linewidth=3, alpha=0.3)


def _position(key: Any) -> float:
    """Where to draw a curve's point. A calibration curve's keys are bins, drawn at their middles."""
    return sum(map(float, key[1:-1].split(","))) / 2 if isinstance(key, str) else float(key)
