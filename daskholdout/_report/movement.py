"""Where a run broke: the slices that differ most from the champion's and from the run before."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from daskholdout._answers.types import Answer
from daskholdout._report.items import Item
from daskholdout._report.lineage import predecessors
from daskholdout._report.runs import Run

_MOST, _MOST_UNCLEAR = 8, 3


class Change(NamedTuple):
    other: Answer
    difference: float
    word: str  # worse or better, else lower or higher. It is unclear if the two intervals overlap
    size: float  # without units, so that metrics can be ranked together

    @classmethod
    def of(cls, now: Answer, other: Answer | None, better: str | None) -> "Change | None":
        if other is None or now.value is None or other.value is None:
            return None
        difference, gap = now.value - other.value, max(now.low - other.high, other.low - now.high)
        if gap <= 0:
            # The size is relative to the intervals' widths, or the smallest groups would always rank first.
            widths = now.high - now.low + other.high - other.low
            return cls(other, difference, "unclear", abs(difference) / widths if widths else 0)
        side, span = "higher" if difference > 0 else "lower", now.range[1] - now.range[0]
        word = side if not better else "better" if side == better else "worse"
        scale = span if 0 < span < math.inf else abs(now.value) + abs(other.value)
        return cls(other, difference, word, gap / scale)

    @property
    def text(self) -> str:
        by = float(f"{abs(self.difference):.2g}")
        return "no clear change" if self.word == "unclear" else f"this run is {by:,g} {self.word}"

    @property
    def rank(self) -> tuple[int, float]:
        return {"unclear": 0, "better": 1}.get(self.word, 2), self.size


class Move(NamedTuple):
    item: Item
    group: str | None
    answer: Answer
    from_champion: Change | None
    from_before: Change | None

    @property
    def rank(self) -> tuple[int, float]:
        return max(change.rank for change in (self.from_champion, self.from_before) if change)


def moves(run: Run, before: Run | None) -> list[Move]:
    """The slices that clearly moved, those for the worse first. If none did, the few that come closest."""
    champion = _groups([*run.items, *run.baseline])
    earlier = _groups(before.items) if before else {}
    replaced = predecessors(before, run) if before else {}
    found = []
    for item in run.items:
        if item.role not in ("slices", "gate") or not item.answer.groups:
            continue
        if item.model and item.model == run.header.champion:
            continue
        has_champion = item.model and run.header.champion
        champions = champion.get(_key(item, run.header.champion), {}) if has_champion else {}
        yesterdays = earlier.get(_key(item, replaced.get(item.model or "", item.model)), {})
        for group, part in item.parts:
            changes = [Change.of(part, each.get(group), item.better) for each in (champions, yesterdays)]
            if any(change and change.difference for change in changes):
                found.append(Move(item, group, part, *changes))
    # A gate and a metric often ask for the same number, which is listed once.
    distinct: dict[tuple[object, ...], Move] = {}
    for move in sorted(found, key=lambda move: move.rank, reverse=True):
        numbers = move.answer.value, move.answer.low, move.answer.high
        distinct.setdefault((move.item.model, move.group, numbers), move)
    found = list(distinct.values())
    return [move for move in found[:_MOST] if move.rank[0]] or found[:_MOST_UNCLEAR]


def _key(item: Item, model: str | None) -> tuple[object, ...]:
    return item.purpose.section, item.name, item.by, bool(item.versus), model


def _groups(items: Sequence[Item]) -> Mapping[tuple[object, ...], Mapping[str | None, Answer]]:
    return {_key(item, item.model): dict(item.parts) for item in items if item.answer.groups}
