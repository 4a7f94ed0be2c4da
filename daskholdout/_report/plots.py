"""The report's plots, as inline SVG. Each is drawn as narrow as a phone, so its text is never tiny."""

import datetime as dt
import io
import math
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from itertools import groupby
from typing import Any, NamedTuple, ParamSpec

import matplotlib as mpl
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from daskholdout._answers.display import group_text, printable
from daskholdout._answers.types import Answer
from daskholdout._arguments import shorten

MOST_CLASSES = 6
_WIDTH = 4.4
_BLUE, _AMBER, _RED, _GREY = "#2563b0", "#b45309", "#c0262d", "#66707d"
_LINES = (_BLUE, _GREY, "#0f8a6d", "#8b46b8")
MOST_LINES = len(_LINES)
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "daskholdout",
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 10.5,
    "font.family": "DejaVu Sans",
    "legend.frameon": False,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#c3cad3",
    "xtick.color": _GREY,
    "ytick.color": _GREY,
    "axes.labelcolor": _GREY,
    "grid.color": "#e8ebef",
    "timezone": "UTC",
}
# Matplotlib's settings are global, and a server draws from several threads.
_DRAWING = threading.Lock()

Arguments = ParamSpec("Arguments")


class Point(NamedTuple):
    """One run on the trend."""

    study: str
    number: int
    failed: bool
    answers: Mapping[str, Answer]  # by model


def _as_svg(draw: Callable[Arguments, Axes]) -> Callable[Arguments, Markup]:
    @wraps(draw)
    def drawn(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Markup:
        with _DRAWING, mpl.rc_context(_STYLE), warnings.catch_warnings():
            # The browser draws the text, with its own fonts.
            warnings.filterwarnings("ignore", "Glyph .* missing")
            figure, svg = draw(*args, **kwargs).get_figure(root=True), io.StringIO()
            assert figure
            figure.savefig(svg, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
        return Markup(svg.getvalue()[svg.getvalue().index("<svg") :])

    return drawn


def _axes(height: float, left: float = 0.65, bottom: float = 0.5, top: float = 0.1) -> Axes:
    """Margins are in inches, and fixed, because measuring the text would double the time to draw."""
    box = (left / _WIDTH, bottom / height, 1 - (left + 0.2) / _WIDTH, 1 - (bottom + top) / height)
    return Figure((_WIDTH, height)).add_axes(box)


def _label(text: str, width: int) -> str:
    return shorten(printable(text), width)


def _scale(axis: Axis) -> None:
    """Each tick reads in full, with no factor or offset in a corner to overlook."""
    large = EngFormatter(sep="")
    axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    axis.set_major_formatter(lambda tick, _: large(tick) if abs(tick) >= 1e4 else f"{tick + 0.0:g}")


def _interval(axes: Axes, answers: Sequence[Answer], places: Sequence[float], across: bool) -> None:
    colors = [_AMBER if answer.verdict == "corrected" else _BLUE for answer in answers]
    values = [float(answer) for answer in answers]
    ends = np.array([[answer.low, answer.high] for answer in answers]).reshape(-1, 2)
    known = [*ends[np.isfinite(ends)], *values] or [0.0]
    lows, highs = ends.clip(min(known), max(known)).T
    (axes.hlines if across else axes.vlines)(places, lows, highs, colors=colors, linewidth=3, alpha=0.4)
    x, y = (values, places) if across else (places, values)
    axes.scatter(x, y, c=colors, s=26, zorder=3, clip_on=False)


@_as_svg
def forest(rows: Sequence[tuple[str, Answer]], overall: float | None) -> Axes:
    labels = [_label(name, 20) for name, _ in rows]
    axes = _axes(0.5 + 0.25 * len(rows), left=0.25 + 0.095 * max(map(len, labels)), bottom=0.3)
    _interval(axes, [answer for _, answer in rows], range(len(rows)), across=True)
    if overall is not None:
        axes.axvline(overall, color=_GREY, linestyle="--", linewidth=1)
    axes.set_yticks(range(len(rows)), labels, color="#1c2430")
    axes.set_ylim(len(rows) - 0.4, -0.6)
    _scale(axes.xaxis)
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x")
    return axes


@_as_svg
def calibration(bins: Sequence[Answer]) -> Axes:
    axes = _axes(3.1)
    axes.plot([0, 1], [0, 1], color=_GREY, linestyle="--", linewidth=1)
    known = {(at + 0.5) / len(bins): answer for at, answer in enumerate(bins) if answer.value is not None}
    _interval(axes, list(known.values()), list(known), across=False)
    axes.set(xlim=(0, 1), ylim=(0, 1), xlabel="predicted probability", ylabel="share that were positive")
    axes.grid()
    return axes


@_as_svg
def curve(answer: Answer) -> Axes:
    axes = answer.plot(ax=_axes(3.1))
    if answer.kind == "compare":
        # Each decision is written beside the plot.
        axes.set_position(axes.get_position().shrunk(0.75, 1))
    axes.set_title("")
    return axes


@_as_svg
def confusion(cells: Mapping[tuple[Any, Any], Answer]) -> Axes:
    weights: dict[Any, float] = {}
    for (truth, _), answer in cells.items():
        weights[truth] = weights.get(truth, 0) + (answer.value or 0)
    largest = sorted(weights, key=lambda truth: -weights[truth])[:MOST_CLASSES]
    classes = [truth for truth in weights if truth in largest]
    shares = np.array([[float(cells[truth, guess]) for guess in classes] for truth in classes])
    names = [group_text(each) for each in classes]
    axes = _axes(3.1, left=0.5 + 0.095 * min(10, max(map(len, names))))
    axes.pcolormesh(shares, cmap="Blues", vmin=0, vmax=1, edgecolors="white", linewidth=2)
    for (row, column), share in np.ndenumerate(shares):
        text = "–" if math.isnan(share) else f"{share:.1%}" if len(classes) < 5 else f"{share:.0%}"
        color = "white" if share > 0.55 else "#1c2430"
        axes.text(column + 0.5, row + 0.5, text, ha="center", va="center", color=color)
    middles = np.arange(len(classes)) + 0.5
    axes.set_xticks(middles, [_label(name, 32 // len(classes)) for name in names])
    axes.set_yticks(middles, [_label(name, 10) for name in names])
    axes.set(xlabel="predicted", ylabel="actual", ylim=(len(classes), 0), frame_on=False)
    axes.tick_params(length=0)
    return axes


@_as_svg
def trend(points: Sequence[Point], models: Sequence[str]) -> Axes:
    axes, lines = _axes(2.9, left=0.8, top=0.3 + 0.2 * (len(models) > 2)), {}
    for model, color in zip(models, _LINES, strict=False):
        answers = [point.answers.get(model) for point in points]
        values, lows, highs = np.array(
            [(float(a), a.low, a.high) if a is not None else (math.nan,) * 3 for a in answers]
        ).T
        axes.fill_between(range(len(points)), lows, highs, color=color, alpha=0.14, linewidth=0)
        [lines[model]] = axes.plot(values, color=color, marker=".", markersize=4, linewidth=1.3)
    start, studies = 0, [(name, len([*same])) for name, same in groupby(point.study for point in points)]
    for name, count in studies if len(studies) > 1 else []:
        if start:
            axes.axvline(start - 0.5, color=_GREY, linestyle=":", linewidth=1)
        if (room := 34 * count // len(points)) >= 4:
            place = axes.get_xaxis_transform()
            axes.text(start - 0.3, 0.02, _label(name, room), transform=place, color=_GREY, fontsize=9.5)
        start += count
    for at in (at for at, point in enumerate(points) if point.failed):
        axes.axvspan(at - 0.5, at + 0.5, color=_RED, alpha=0.15, linewidth=0)
    if any(lines):
        labels = [_label(model, 14) for model in lines]
        axes.legend(lines.values(), labels, ncols=2, loc="lower left", bbox_to_anchor=(0, 1), borderpad=0)
    ticks = range(0, len(points), math.ceil(len(points) / 6))
    axes.set_xticks(ticks, [str(points[at].number) for at in ticks])
    axes.set(xlabel="run", xlim=(-0.5, len(points) - 0.5))
    _scale(axes.yaxis)
    axes.grid(axis="y")
    return axes


@_as_svg
def budget(steps: Sequence[tuple[dt.datetime, int]], total: int) -> Axes:
    axes = _axes(2.4)
    times: Any = [time for time, _ in steps]
    spent = [so_far for _, so_far in steps]
    axes.fill_between(times, spent, step="post", color=_BLUE, alpha=0.14, linewidth=0)
    axes.plot(times, spent, drawstyle="steps-post", color=_BLUE, marker="o", markevery=[-1], clip_on=False)
    axes.axhline(total, color=_RED, linestyle="--", linewidth=1)
    slack = max((times[-1] - times[0]) / 30, dt.timedelta(minutes=30))
    axes.set(xlim=(times[0] - slack, times[-1] + slack), ylim=(0, total * 1.06), ylabel="wrong guesses")
    # Matplotlib gives these two no types.
    dates: Any = AutoDateLocator
    formats: Any = ConciseDateFormatter
    axes.xaxis.set_major_locator(locator := dates(minticks=2, maxticks=6))
    axes.xaxis.set_major_formatter(formats(locator))
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.grid(axis="y")
    return axes
