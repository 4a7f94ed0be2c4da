"""What one answer and a batch of them share: they print, plot and convert as a table."""

from __future__ import annotations

import html
from array import array
from collections.abc import Iterable, Sequence
from datetime import datetime
from functools import cache, lru_cache
from itertools import chain
from typing import TYPE_CHECKING, Any

from daskholdout._answers.columns import columns_of
from daskholdout._answers.display import grid, group_text
from daskholdout._answers.groups import NUMBERS, column_of, varying

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa
    from matplotlib.axes import Axes

    from daskholdout._answers.types import Answer

_PRINTED_ROWS = 60
# A group's row has the other columns from the answer that holds it.
_OF_A_PART = ("value", "low", "high", "verdict", "decision", "spent", "range", "note", "guess")
_DEFAULTS = {"spent": 0}
_PAIRS = {"range": ("range_low", "range_high"), "window": ("first_period", "last_period")}
_FIELDS = {
    **dict.fromkeys(["name", "query"], "string"),
    **dict.fromkeys(["value", "low", "high"], "float64"),
    **dict.fromkeys(["verdict", "decision"], "string"),
    "spent": "int64",
    "range": "float64",
    "note": "string",
    "guess": "float64",
    "repeat": "bool",
    "who": "string",
    "kind": "string",
    "limit": "float64",
    "direction": "string",
    "window": "int64",
    "time": "timestamp[s]",
}


class Tabular:
    __slots__ = ()

    def _answers(self) -> Sequence[Answer]:
        raise NotImplementedError

    def to_arrow(self) -> pa.Table:
        """One row for each answer, or for each of its groups."""
        import numpy as np
        import pyarrow as pa

        answers = self._answers()
        fields = columns_of(answers, [*_FIELDS, "groups"])
        grouped = [groups for groups in fields.pop("groups") if groups is not None]
        times = {time: time and datetime.fromisoformat(time) for time in set(fields["time"])}
        fields["time"] = list(map(times.__getitem__, fields["time"]))
        columns, places = {}, None
        if grouped:
            places = pa.array(np.arange(len(answers)).repeat(list(map(_rows, answers))))
            for name in varying(grouped, _OF_A_PART):
                columns[name] = _of_parts(answers, name, _types()[name])
            fields |= {name: _shared(answers, name) for name in _OF_A_PART if name not in columns}
        count = len(answers) if places is None else len(places)
        for name in fields.keys() - columns.keys():
            columns[name] = _column(name, fields[name], places, count)
        group = _group_texts(answers) if grouped else pa.nulls(count, pa.string())
        table = dict.fromkeys(["name", "query"]) | {"group": group}
        for name in _FIELDS:
            column = columns[name]
            table |= zip(_PAIRS[name], column.flatten(), strict=True) if name in _PAIRS else {name: column}
        return pa.table(table)

    def to_pandas(self) -> pd.DataFrame:
        """The same table as `to_arrow`, as a DataFrame."""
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
        def line(entries: list[str], tag: str) -> str:
            return "".join(
                f'<{tag} style="text-align:left">{html.escape(entry)}</{tag}>' for entry in entries
            )

        header, *rows = _abridged(self._grid())
        body = "".join(f"<tr>{line(row, 'td')}</tr>" for row in rows)
        return f"<table><thead><tr>{line(header, 'th')}</tr></thead><tbody>{body}</tbody></table>"


@cache
def _types() -> dict[str, pa.DataType]:
    import pyarrow as pa

    types = {name: pa.type_for_alias(alias) for name, alias in _FIELDS.items()}
    pairs = {name: pa.struct([(end, types[name]) for end in ends]) for name, ends in _PAIRS.items()}
    return types | pairs | {"time": pa.timestamp("s", "UTC")}


def _column(name: str, values: list[Any], places: Any, count: int) -> pa.Array:
    """A value for each answer, at these places. Most fields are the same for all of a batch."""
    import pyarrow as pa

    if values and values[0] == values[-1] and values.count(values[0]) == len(values):
        return _repeated(name, values[0], count)
    column = pa.array(values, _types()[name])
    return column if places is None else column.take(places)


@lru_cache(maxsize=2 * len(_FIELDS))
def _repeated(name: str, value: Any, count: int) -> pa.Array:
    """They are often the same for the next batch too."""
    import pyarrow as pa

    kind = _types()[name]
    return pa.nulls(count, kind) if value is None else pa.repeat(pa.scalar(value, kind), count)


def _rows(answer: Answer) -> int:
    return 1 if answer.groups is None else len(answer.groups)


def _of_each_part(answer: Answer, field: str) -> Sequence[Any]:
    if answer.groups is None:
        return [getattr(answer, field)]
    return column_of(answer.groups, field, _DEFAULTS.get(field))


def _shared(answers: Iterable[Any], field: str) -> list[Any]:
    default = _DEFAULTS.get(field)
    return [
        getattr(answer, field) if answer.groups is None else answer.groups.shared.get(field, default)
        for answer in answers
    ]


def _of_parts(answers: Iterable[Answer], field: str, kind: pa.DataType) -> pa.Array:
    import numpy as np
    import pyarrow as pa

    columns = [_of_each_part(answer, field) for answer in answers]
    if field not in NUMBERS:
        return pa.array(list(chain.from_iterable(columns)), kind)
    floats: list[Any] = [column if type(column) is array else np.array(column, float) for column in columns]
    return pa.array(np.frombuffer(b"".join(floats)), from_pandas=True)


def _group_texts(answers: Iterable[Answer]) -> pa.Array:
    import pyarrow as pa

    # A batch's answers often share their names.
    known = {id(None): pa.nulls(1, pa.string())}
    names: list[Any] = [getattr(answer.groups, "names", answer.groups) for answer in answers]
    for own in names:
        if id(own) not in known:
            known[id(own)] = pa.array(list(map(group_text, own)), pa.string())
    return pa.concat_arrays([known[id(own)] for own in names])


def _abridged(rows: list[list[str]]) -> list[list[str]]:
    half = _PRINTED_ROWS // 2
    if (hidden := len(rows) - 1 - _PRINTED_ROWS) <= 1:
        return rows
    return [*rows[: half + 1], [f"… {hidden:,} more", *[""] * (len(rows[0]) - 1)], *rows[-half:]]
