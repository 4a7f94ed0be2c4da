"""Answers for terminals, notebooks and data frames."""

from __future__ import annotations

import html
import math
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from daskholdout._arguments import shorten

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa
    from matplotlib.axes import Axes

    from daskholdout._answers.types import Answer

_PRINTED_ROWS = 60
_COLUMNS = {
    **dict.fromkeys(["name", "query", "group"], "string"),
    **dict.fromkeys(["value", "low", "high"], "float64"),
    **dict.fromkeys(["verdict", "decision"], "string"),
    "spent": "int64",
    "range_low": "float64",
    "range_high": "float64",
    "note": "string",
    "guess": "float64",
    "repeat": "bool",
    "who": "string",
    "kind": "string",
    "limit": "float64",
    "direction": "string",
    "time": "string",
}


class Tabular:
    __slots__ = ()

    def _answers(self) -> Iterable[Answer]:
        raise NotImplementedError

    def to_arrow(self) -> pa.Table:
        """One row for each answer, or for each of its groups."""
        import pyarrow as pa

        rows = [
            {name: getattr(part, name, None) for name in _COLUMNS}
            | {
                "name": whole.name,
                "group": group,
                "repeat": whole.repeat,
                "who": whole.who,
                "time": whole.time,
            }
            | {"range_low": part.range[0], "range_high": part.range[1]}
            for whole, group, part in _parts(self._answers())
        ]
        table = pa.Table.from_pylist(rows, pa.schema(_COLUMNS.items()))
        return table.drop_columns("time").append_column("time", table["time"].cast(pa.timestamp("s", "UTC")))

    def to_pandas(self) -> pd.DataFrame:
        return self.to_arrow().to_pandas()

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each value with its interval, or each curve with its band, on `ax` or on a new figure."""
        from daskholdout._answers.plotting import plot

        return plot(list(self._answers()), ax)

    def _grid(self) -> list[list[str]]:
        return grid(self._answers())

    def __repr__(self) -> str:
        rows = _abridged(self._grid())
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)

    def _repr_html_(self) -> str:
        def line(cells: list[str], tag: str) -> str:
            return "".join(f'<{tag} style="text-align:left">{html.escape(cell)}</{tag}>' for cell in cells)

        header, *rows = _abridged(self._grid())
        body = "".join(f"<tr>{line(row, 'td')}</tr>" for row in rows)
        return f"<table><thead><tr>{line(header, 'th')}</tr></thead><tbody>{body}</tbody></table>"


def grid(answers: Iterable[Answer], with_askers: bool = False) -> list[list[str]]:
    """A header and rows of text, without the columns that are empty throughout."""
    rows, previous = [], None
    for whole, group, part in _parts(answers):
        title = "" if whole is previous else shorten(whole.name or whole.query, 70)
        outcome = [*figures(part), part.verdict, part.decision or "", _remark(part)]
        asked = _asked(whole) if with_askers and whole is not previous else ["", "", ""]
        rows.append([*asked, title, _ranked_by(whole), group or "", *outcome])
        previous = whole
    header = ["time", "who", "spent", "query", "metric", "group"]
    header += ["value", "interval", "verdict", "decision", "note"]
    shown = range(0 if with_askers else 3, len(header))
    kept = [at for at in shown if not rows or any(row[at] for row in rows)]
    return [[printable(row[at]) for at in kept] for row in (header, *rows)]


def one_line(answer: Answer) -> str:
    value, interval = figures(answer)
    details = "; ".join(filter(None, [answer.decision, answer.verdict, _remark(answer)]))
    return printable(f"{answer.query} = {value} in {interval} ({details})")


def group_text(group: Any) -> str:
    return ", ".join(
        "null" if part is None else str(part) for part in (group if isinstance(group, tuple) else [group])
    )


def printable(text: str) -> str:
    """Users' text must not move a terminal's cursor."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _asked(answer: Answer) -> list[str]:
    time = (answer.time or "").replace("T", " ").replace("+00:00", "Z")
    return [time, answer.who or "", "repeat" if answer.repeat else str(answer.spent)]


def _ranked_by(answer: Answer) -> str:
    """A submission to a leaderboard goes by its name, which does not say what was measured."""
    if answer.kind != "ladder":
        return ""
    return shorten(answer.query.removeprefix("ladder(").rsplit(", name=", 1)[0], 120)


def _parts(answers: Iterable[Answer]) -> Iterator[tuple[Answer, str | None, Answer]]:
    for answer in answers:
        if answer.groups is None:
            yield answer, None, answer
        else:
            yield from ((answer, group_text(group), part) for group, part in answer.groups.items())


def _abridged(rows: list[list[str]]) -> list[list[str]]:
    half = _PRINTED_ROWS // 2
    if (hidden := len(rows) - 1 - _PRINTED_ROWS) <= 1:
        return rows
    return [*rows[: half + 1], [f"… {hidden:,} more", *[""] * (len(rows[0]) - 1)], *rows[-half:]]


def figures(answer: Answer) -> tuple[str, str]:
    """As many decimals as the interval's width warrants. Its ends are rounded outward."""
    width = answer.high - answer.low
    places = min(12, max(0, 2 - math.floor(math.log10(width)))) if 0 < width < math.inf else 4
    if answer.verdict == "private":  # its error is often far below what can be promised
        places = max(places, 4)

    def spelled(number: float, to_whole: Any) -> str:
        if not abs(number) < 1e15:
            return f"{number:.6g}"
        return f"{to_whole(round(number * 10**places, 6)) / 10**places:.{places}f}"

    value = "–" if answer.value is None else spelled(answer.value, round)
    return value, f"[{spelled(answer.low, math.floor)}, {spelled(answer.high, math.ceil)}]"


def _remark(answer: Answer) -> str:
    low, high = answer.range
    if answer.note or answer.decision or math.isinf(high - low) or (low, high) == (0, 1):
        return answer.note or ""
    return f"range {low:.6g} to {high:.6g}"
