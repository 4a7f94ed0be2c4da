"""Answers as JSON data, which has no infinity and no tuples."""

from math import inf, isfinite
from typing import Any

from daskholdout._answers.types import Answer

_PLAIN = ("query", "value", "verdict", "decision", "note", "guess", "spent", "name", "time", "who", "repeat")
# A server of an earlier release sends none of these.
_TRAITS = ("kind", "limit", "direction")


def to_data(answer: Answer) -> dict[str, Any]:
    """An end that is null is unbounded."""
    # Spelled out, and not read from _PLAIN, since every group of every answer passes through here.
    low, high, (least, most) = answer.low, answer.high, answer.range
    return {
        "query": answer.query,
        "value": answer.value,
        "verdict": answer.verdict,
        "decision": answer.decision,
        "note": answer.note,
        "guess": answer.guess,
        "spent": answer.spent,
        "name": answer.name,
        "time": answer.time,
        "who": answer.who,
        "repeat": answer.repeat,
        "kind": answer.kind,
        "limit": answer.limit,
        "direction": answer.direction,
        "withheld": answer.withheld,
        "low": low if isfinite(low) else None,
        "high": high if isfinite(high) else None,
        "range": [least if isfinite(least) else None, most if isfinite(most) else None],
        "groups": groups_to_data(answer.groups),
    }


def from_data(data: dict[str, Any]) -> Answer:
    low, high = _ends(data["low"], data["high"])
    plain: dict[str, Any] = {name: data[name] for name in _PLAIN} | {name: data.get(name) for name in _TRAITS}
    plain["withheld"] = data.get("withheld", False)
    return Answer(
        **plain, low=low, high=high, range=_ends(*data["range"]), groups=groups_from_data(data["groups"])
    )


def groups_to_data(groups: dict[Any, Answer] | None) -> list[dict[str, Any]] | None:
    if groups is None:
        return None
    parts = list(map(to_data, groups.values()))
    for key, part in zip(groups, parts, strict=True):
        part["group"] = list(map(_spelled, key)) if isinstance(key, tuple) else [_spelled(key)]
    return parts


def groups_from_data(data: list[dict[str, Any]] | None) -> dict[Any, Answer] | None:
    if data is None:
        return None
    return {group_named(tuple(map(_read, part["group"]))): from_data(part) for part in data}


def _spelled(value: Any) -> Any:
    return {"infinity": 1 if value > 0 else -1} if isinstance(value, float) and not isfinite(value) else value


def _read(value: Any) -> Any:
    return value["infinity"] * inf if isinstance(value, dict) else value


def group_named(parts: tuple[Any, ...]) -> Any:
    return parts[0] if len(parts) == 1 else parts


def _ends(low: float | None, high: float | None) -> tuple[float, float]:
    return -inf if low is None else low, inf if high is None else high
