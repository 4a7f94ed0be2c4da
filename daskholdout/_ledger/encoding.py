"""Measures and answers as the ledger's columns hold them."""

import base64
import json
import struct
from array import array
from collections.abc import Sequence
from itertools import repeat
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic_core import to_json

from daskholdout._answers.columns import columns_of
from daskholdout._answers.groups import NUMBERS, Groups
from daskholdout._answers.runs import Purpose, RunHeader
from daskholdout._answers.types import Answer
from daskholdout._arrays import Ints, pairs
from daskholdout._core.scale import Range
from daskholdout._core.tables import Claims
from daskholdout._query.decoding import FindModel, decode
from daskholdout._query.measures import Binned, Grouping, Mean, Measure, Ranking, Weighing
from daskholdout._query.nodes import deriving

ANSWER = (
    "label, value, low, high, verdict, range_low, range_high, decision, note, groups, guess, spent, name, "
    "kind, gate_limit, direction, withheld, resolution, first_period, last_period, drifts, numbers"
)
RUN = ", ".join(RunHeader._fields)
ADD_RUN = f"INSERT INTO runs (batch, {RUN}, stopped_by) VALUES (?, ?{', ?' * len(RunHeader._fields)})"
# A group has these from the answer that holds it, or has no use for them.
_OF_THE_WHOLE = ("query", "kind", "limit", "direction", "window")
_FLAGS = ("withheld", "drifts")
_FIELDS = (
    *("query", "value", "low", "high", "verdict", "range", "decision", "note", "groups", "guess", "spent"),
    *("name", "kind", "limit", "direction", "resolution", "window", *_FLAGS),
)
_OF_UNITS = ',"of_units":true'
_LZ4, _LENGTHS = pa.Codec("lz4_raw"), struct.Struct("<II")


def packed(*buffers: Any) -> bytes:
    """A round's arrays repeat much from check to check, and a byte takes longer to sync than to pack."""
    parts: list[Any] = []
    for buffer in buffers:
        block = _LZ4.compress(buffer)
        parts += _LENGTHS.pack(memoryview(buffer).nbytes, block.size), block
    return b"".join(parts)


def unpacked(data: bytes) -> bytes:
    """The buffers, end to end."""
    parts, rest = [], memoryview(data)
    try:
        while rest:
            (size, length), rest = _LENGTHS.unpack_from(rest), rest[_LENGTHS.size :]
            parts.append(_LZ4.decompress(rest[:length], size))
            rest = rest[length:]
    except (OSError, struct.error):
        # Arrow calls damaged data an error of the system.
        raise ValueError("An array of the ledger cannot be unpacked.") from None
    return b"".join(parts)


def claims_from(data: bytes) -> Claims:
    return Claims.from_bytes(unpacked(data))


def places_from(data: bytes) -> Ints:
    """The `places` of an `Index`."""
    return np.frombuffer(data, "<i4").reshape(3, -1).astype(np.int64)


def _binned_text(binned: Binned) -> str:
    tables = [binned.edges, binned.precisions] if binned.precisions else [binned.edges]
    encoded = (f'"{base64.b64encode(table).decode()}"' for table in tables)
    return f"[{binned.score.text},{','.join(encoded)}]"


def _value_text(measure: Measure) -> str:
    end = ',"open":true}' if measure.is_open else "}"
    if isinstance(measure, Mean):
        return f'{{"mean":{measure.value.text}{_OF_UNITS if measure.of_units else ""}{end}'
    scores = map(_binned_text, measure.scores)
    fields = f'"positive":{measure.positive.text},"scores":[{",".join(scores)}]'
    if measure.weighing:
        fields += f',"weighing":[{measure.weighing.weight.text},{json.dumps(measure.weighing.heaviest)}]'
    return f"{{{fields}{end}"


@deriving()
def measure_from(data: Sequence[Any], find_model: FindModel) -> Measure:
    """Read a measure from JSON data. Its slice and its groups are each a list of one, or of none."""
    value, where, by, span = data
    condition, is_open = decode(where[0], find_model) if where else None, "open" in value
    if "mean" in value:
        grouping = Grouping.of([decode(key, find_model) for key in by[0][0]], by[0][1]) if by else None
        return Mean(
            decode(value["mean"], find_model), condition, Range(*span), is_open, "of_units" in value, grouping
        )
    scores = tuple(
        Binned(decode(score, find_model), *map(base64.b64decode, tables))
        for score, *tables in value["scores"]
    )
    weight, heaviest = value.get("weighing", (None, None))
    weighing = Weighing(decode(weight, find_model), tuple(heaviest)) if heaviest else None
    return Ranking(decode(value["positive"], find_model), scores, condition, is_open, weighing)


def measure_to_json(measure: Measure) -> str:
    [text] = measures_from_lines(*measures_to_lines([measure]))
    return text


def measures_to_lines(measures: Sequence[Measure]) -> tuple[str, bytes]:
    """A batch's measures share values, slices and groups, so each distinct one is stored as one line."""
    lines: dict[str, int] = {}
    values = [lines.setdefault(text, len(lines)) for text in map(_value_text, measures)]
    slices = [lines.setdefault(one.where.text, len(lines)) if one.where else -1 for one in measures]
    groups = [lines.setdefault(one.by.text, len(lines)) if one.by else -1 for one in measures]
    ends = pairs([measure.range for measure in measures])
    return "\n".join(lines), np.concatenate([[values, slices, groups], ends], dtype="<f8").T.tobytes()


def measures_from_lines(expressions: str, table: bytes) -> list[str]:
    """Each measure's JSON."""
    lines = [*expressions.split("\n"), ""]
    return [
        f"[{lines[int(value)]},[{lines[int(where)]}],[{lines[int(by)]}],[{low!r},{high!r}]]"
        for value, where, by, low, high in np.frombuffer(table, "<f8").reshape(-1, 5).tolist()
    ]


def sources_to_json(sources: Sequence[Any]) -> list[Any]:
    """A number is its own JSON, once it is in a column of text."""
    return [source if type(source) is int else to_json(source).decode() for source in sources]


def sources_from(text: str, rows: int) -> list[Any]:
    """An entry for each of an answer's rows. See `Sources.to_data`."""
    if isinstance(sources := json.loads(text), list):
        return sources
    run: Any = sources if isinstance(sources, dict) else {"link": None, "first": sources}
    return [[run["link"], run["first"] + row] for row in range(rows)]


def _groups_to_row(groups: Any, spelled: dict[int, str]) -> tuple[str | None, bytes | None]:
    """`spelled` keeps the JSON of the names, which a batch's answers often share."""
    if groups is None:
        return None, None
    shared = {name: value for name, value in groups.shared.items() if name not in _OF_THE_WHOLE}
    columns, numbers = dict(groups.columns), None
    if all(type(columns[name]) is array for name in NUMBERS):
        values, lows, highs, guesses = map(bytes, map(columns.pop, NUMBERS))
        numbers = values + lows + highs + guesses * (guesses != values)
    if id(groups.names) not in spelled:
        spelled[id(groups.names)] = to_json(groups.names).decode()
    return f"[{spelled[id(groups.names)]},{to_json([columns, shared]).decode()[1:]}", numbers


def _groups_from_row(text: str, numbers: bytes | None, of_the_whole: dict[str, Any]) -> Groups[Answer]:
    names, columns, shared = json.loads(text)
    if numbers:
        floats, count = array("d", numbers), len(names)
        columns |= {name: floats[at * count : (at + 1) * count] for at, name in enumerate(NUMBERS)}
        columns["guess"] = columns["guess"] or columns["value"]
    if "range" in columns:
        columns["range"] = list(map(tuple, columns["range"]))
    elif "range" in shared:
        shared["range"] = tuple(shared["range"])
    names = [tuple(name) if isinstance(name, list) else name for name in names]
    return Groups(names, columns, shared | of_the_whole, Answer)


def run_to_row(header: RunHeader) -> tuple[Any, ...]:
    return tuple((header._asdict() | {"purposes": json.dumps(header.purposes)}).values())


def run_from_row(row: Sequence[Any]) -> RunHeader:
    stored = dict(zip(RunHeader._fields, row, strict=True))
    stored["is_baseline"] = bool(stored["is_baseline"])
    stored["purposes"] = [Purpose(*fields) for fields in json.loads(stored["purposes"])]
    return RunHeader(**stored)


def answers_to_columns(answers: Sequence[Answer]) -> dict[str, Sequence[Any]]:
    """The columns of ANSWER. What most answers have is stored as null."""
    fields = columns_of(answers, _FIELDS)
    columns: dict[str, Sequence[Any]] = {"label": fields.pop("query"), "gate_limit": fields.pop("limit")}
    ranges, windows, groups = map(fields.pop, ("range", "window", "groups"))
    columns |= {"range_low": [low for low, _ in ranges], "range_high": [high for _, high in ranges]}
    if windows.count((1, 1)) < len(windows):
        columns["first_period"], columns["last_period"] = zip(*windows, strict=True)
    if any(own is not None for own in groups):
        columns["groups"], columns["numbers"] = zip(*map(_groups_to_row, groups, repeat({})), strict=True)
    return columns | {name: own for name, own in fields.items() if name not in _FLAGS or any(own)}


def answer_from_row(row: Sequence[Any]) -> Answer:
    """Read an answer from the columns of ANSWER, followed by the time and who asked."""
    label, value, low, high, verdict, least, most, decision, note, groups, guess, spent, name = row[:13]
    traits = dict(zip(("kind", "limit", "direction"), row[13:16], strict=True))
    withheld, resolution, first, last, drifts, numbers, time, who = row[16:]
    traits["window"] = (first or 1, last or 1)
    outcome = value, low, high, verdict, (least, most), decision, note
    parts = None if groups is None else _groups_from_row(groups, numbers, {"query": label, **traits})
    answer = Answer(label, *outcome, parts, guess, spent, name, time, who, **traits)
    answer.withheld = bool(withheld)
    answer.resolution = resolution
    answer.drifts = bool(drifts)
    return answer
