"""An answer with its part in a suite. The part is spelled in the answer's name, so the ledger keeps it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from daskholdout._answers.display import group_text
from daskholdout._answers.types import Answer
from daskholdout._arguments import shorten
from daskholdout._query.registry import metrics

SEPARATOR = " · "
_FACETS = {"gate", "plot", "model", "versus", "by", "better", "undecided"}

Role = Literal["gate", "comparison", "confusion", "calibration", "curve", "slices", "metric"]


def title(name: str, *marks: str, **facets: str | None) -> str:
    """Such as `accuracy · model forest · by origin`. A mark keeps a gate or a plot apart from a metric."""
    return SEPARATOR.join([name, *marks, *[f"{facet} {text}" for facet, text in facets.items() if text]])


class Limit(NamedTuple):
    side: str  # "least" or "most"
    number: str


def limit_of(answer: Answer) -> Limit | None:
    if answer.limit is None:
        return None
    return Limit("least" if answer.direction == "higher" else "most", f"{answer.limit:.12g}")


@dataclass(frozen=True)
class Item:
    answer: Answer
    name: str
    model: str | None = None
    versus: str | None = None
    by: str | None = None
    better: str | None = None  # "higher" or "lower", if that is known
    undecided_passes: bool = False
    is_plot: bool = False

    @classmethod
    def of(cls, answer: Answer) -> "Item":
        name, *rest = answer.name.split(SEPARATOR) if answer.name else [shorten(answer.query, 120)]
        facets = {facet: text for facet, _, text in (each.partition(" ") for each in rest)}
        if not facets.keys() <= _FACETS:
            name, facets = str(answer.name), {}
        return cls(
            answer,
            name,
            facets.get("model"),
            facets.get("versus"),
            facets.get("by"),
            facets.get("better", answer.direction),
            facets.get("undecided") == "passes",
            "plot" in facets,
        )

    @property
    def kind(self) -> str:
        return str(self.answer.kind)

    @property
    def role(self) -> Role:
        if self.kind == "gate":
            return "gate"
        if self.answer.groups is None:
            return "comparison" if self.kind == "compare" else "metric"
        keys = {len(key) if isinstance(key, tuple) else 1 for key in self.answer.groups}
        if self.kind == "confusion_matrix" and keys == {2}:
            return "confusion"
        is_curve = self.kind != "calibration_curve" and self.kind in metrics() and metrics()[self.kind].axes
        if is_curve or (self.kind == "compare" and self.is_plot):
            return "curve"
        return "calibration" if self.kind == "calibration_curve" and keys == {1} else "slices"

    @property
    def parts(self) -> list[tuple[str | None, Answer]]:
        groups = self.answer.groups
        return [(None, self.answer)] if groups is None else [(group_text(k), a) for k, a in groups.items()]

    @property
    def ranked(self) -> list[tuple[str, Answer]]:
        """The groups that have a value: the worst first, or the lowest if neither way is better."""
        answered = [(group or "(empty)", part) for group, part in self.parts if part.value is not None]
        return sorted(answered, key=lambda row: float(row[1]), reverse=self.better == "lower")

    @property
    def blocks(self) -> bool:
        """Whether this is a gate that fails the run."""
        allowed = (
            ("passed", "undecided") if self.undecided_passes and not self.answer.withheld else ("passed",)
        )
        return self.role == "gate" and self.answer.decision not in allowed

    @property
    def limit(self) -> Limit | None:
        return limit_of(self.answer)

    @property
    def deciding_part(self) -> tuple[str | None, Answer]:
        """Of a gate over groups, the worst group among those that gave the gate its decision."""
        parts = [each for each in self.parts if each[1].decision == self.answer.decision]
        parts = [each for each in parts if each[1].withheld] or parts
        is_floor = self.limit is not None and self.limit.side == "least"
        return min(parts, key=lambda each: each[1].low if is_floor else -each[1].high)

    @property
    def standing(self) -> str:
        """Of a comparison: better, worse or undecided; higher or lower if neither is known to be better."""
        if self.answer.decision == "undecided":
            return "undecided"
        side = "higher" if self.answer.low > 0 else "lower" if self.answer.high < 0 else None
        if side and self.better:
            return "better" if side == self.better else "worse"
        return side or "undecided"


def gates_in(items: Iterable[Item]) -> list[Item]:
    """Those that fail the run come first."""
    return sorted((item for item in items if item.role == "gate"), key=lambda item: not item.blocks)
