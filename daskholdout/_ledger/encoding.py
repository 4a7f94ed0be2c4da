"""Measures and answers as the ledger's columns hold them."""

import base64
import json
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import numpy as np
from pydantic_core import to_json

from daskholdout._answers.runs import Purpose, RunHeader
from daskholdout._answers.types import Answer
from daskholdout._core.intervals import Records
from daskholdout._core.menus import CLAIM
from daskholdout._core.scale import Range
from daskholdout._query.decoding import FindModel, decode
from daskholdout._query.measures import Binned, Mean, Measure, Ranking
from daskholdout._query.models.model import Model
from daskholdout._query.nodes import Node, models_in

ANSWER = (
    "label, value, low, high, verdict, range_low, range_high, decision, note, groups, guess, spent, name, "
    "kind, gate_limit, direction, withheld"
)
RUN = ", ".join(RunHeader._fields)
ADD_RUN = f"INSERT INTO runs (batch, {RUN}, stopped_by) VALUES (?, ?{', ?' * len(RunHeader._fields)})"
_GROUP = attrgetter("value", "low", "high", "verdict", "range", "decision", "note", "guess", "spent")


def claims_from(data: bytes, rule: int) -> Records:
    """Read stored claims. Format 2 had no outcome `moved`, which is the same as giving it no chance."""
    if rule > 2:
        return np.frombuffer(data, CLAIM)
    stored = np.frombuffer(data, CLAIM.descr[: CLAIM.names.index("moved_chances")])  # type: ignore[union-attr]
    claims = np.zeros(len(stored), CLAIM)
    claims[list(stored.dtype.names or ())] = stored
    return claims


def _value_text(measure: Measure) -> str:
    if isinstance(measure, Mean):
        text = measure.value.text
    else:
        scores = (f'[{score.text},"{base64.b64encode(edges).decode()}"]' for score, edges in measure.scores)
        text = f"[{measure.positive.text},{','.join(scores)}]"
    return f'{{"open":{text}}}' if measure.is_open else text


def measure_from(value: Any, where: Any, span: Sequence[float], find_model: FindModel) -> Measure:
    """Read a measure from JSON data, in which the slice is a list of one condition or of none."""
    condition = decode(where[0], find_model) if where else None
    if is_open := isinstance(value, dict) and "open" in value:
        value = value["open"]
    if not isinstance(value, list):
        return Mean(decode(value, find_model), condition, Range(*span), is_open)
    scores = tuple(Binned(decode(score, find_model), base64.b64decode(edges)) for score, edges in value[1:])
    return Ranking(decode(value[0], find_model), scores, condition, is_open)


def measure_to_json(measure: Measure) -> str:
    where = measure.where.text if measure.where else ""
    return f"[{_value_text(measure)},[{where}],{json.dumps(measure.range)}]"


def measures_to_lines(measures: Sequence[Measure]) -> tuple[str, bytes]:
    """Store a batch's measures compactly. They share values and slices, so each distinct one is a line."""
    lines: dict[str, int] = {}
    values: list[int] = []
    for before, each in zip([None, *measures], measures, strict=False):
        # The groups of a query share their value.
        is_same = (
            type(each) is type(before) is Mean
            and each.value is before.value
            and each.is_open == before.is_open
        )
        values.append(values[-1] if is_same else lines.setdefault(_value_text(each), len(lines)))
    slices = [lines.setdefault(each.where.text, len(lines)) if each.where else -1 for each in measures]
    return "\n".join(lines), np.array([values, slices], "<i4").T.tobytes()


def models_of(measures: Sequence[Measure]) -> tuple[Model, ...]:
    nodes: list[Node] = [each.where for each in measures if each.where and each.where.models]
    for each in measures:
        if not isinstance(each, Mean):
            nodes += [each.positive, *(binned.score for binned in each.scores)]
        elif each.value.models:
            nodes.append(each.value)
    return models_in(nodes)


def groups_to_json(groups: dict[Any, Answer] | None) -> str | None:
    if groups is None:
        return None
    rows = [
        (key, *_GROUP(part), True) if part.withheld else (key, *_GROUP(part)) for key, part in groups.items()
    ]
    return to_json(rows).decode()


def run_to_row(header: RunHeader) -> tuple[Any, ...]:
    return *header[:-1], json.dumps(header.purposes)


def run_from_row(row: Sequence[Any]) -> RunHeader:
    *plain, is_baseline, purposes = row
    return RunHeader._make([*plain, bool(is_baseline), list(map(Purpose._make, json.loads(purposes)))])


def answer_to_row(a: Answer) -> tuple[Any, ...]:
    outcome = a.value, a.low, a.high, a.verdict, *a.range, a.decision, a.note, groups_to_json(a.groups)
    return a.query, *outcome, a.guess, a.spent, a.name, a.kind, a.limit, a.direction, a.withheld or None


def answer_from_row(row: Sequence[Any]) -> Answer:
    """Read an answer from the columns of ANSWER, followed by the time and who asked."""
    label, value, low, high, verdict, least, most, decision, note, groups, guess, spent, name = row[:13]
    traits, (time, who) = dict(zip(("kind", "limit", "direction"), row[13:16], strict=True)), row[17:]
    outcome = value, low, high, verdict, (least, most), decision, note
    parts = None if groups is None else dict(_group(label, each, traits) for each in json.loads(groups))
    return Answer(label, *outcome, parts, guess, spent, name, time, who, **traits, withheld=bool(row[16]))


def _group(label: str, row: Sequence[Any], traits: dict[str, Any]) -> tuple[Any, Answer]:
    key, value, low, high, verdict, (least, most), decision, note, guess, spent, *withheld = row
    answer = Answer(
        label, value, low, high, verdict, (least, most), decision, note, None, guess, spent, **traits
    )
    answer.withheld = bool(withheld)
    return tuple(key) if isinstance(key, list) else key, answer
