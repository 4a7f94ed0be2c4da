"""Measures: the sums that a scan takes over a split. Every statistic is one, or a formula of several."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from daskholdout._core.scale import UNIT, Range
from daskholdout._query.expr import Expr, as_node
from daskholdout._query.nodes import Node, models_in

# Replaces infinity, on which arithmetic gives null and would leave the row out. It can still be squared.
HUGE = 1e150

Group = tuple[Node, ...]  # the conditions that its rows meet


@lru_cache(maxsize=256)
def _spelled(span: Range, is_open: bool, of_units: bool) -> str:
    return f"{span.low + 0.0!r} {span.high + 0.0!r}" + " open" * is_open + " units" * of_units


class Grouping(NamedTuple):
    """The keys of `by=`, and each group's values of them."""

    text: str  # identifies the rest
    keys: tuple[Node, ...]
    groups: tuple[tuple[Any, ...], ...]

    @classmethod
    def of(cls, keys: Sequence[Node], groups: Sequence[Sequence[Any]]) -> "Grouping":
        text = f"[[{','.join(key.text for key in keys)}],{json.dumps(groups)}]"
        return cls(text, tuple(keys), tuple(map(tuple, groups)))

    def __hash__(self) -> int:
        return hash(self.text)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Grouping) and self.text == other.text

    def __ne__(self, other: object) -> bool:
        return not self == other


def is_value(key: Node, value: Any) -> Expr:
    """The condition that a key has this value. It is null where the key is, unless the value is null too."""
    return Expr(key).is_null() if value is None else Expr(key) == value


@lru_cache(maxsize=4)
def group_conditions(by: Grouping) -> list[Group]:
    """Each group's conditions. They are cached, since queries often share their groups."""
    return [
        tuple(as_node(is_value(key, value)) for key, value in zip(by.keys, group, strict=True))
        for group in by.groups
    ]


class Mean(NamedTuple):
    """The sums of `value` on the fixed-point scale, over rows where it is not null and `where` is true.

    `is_open` means that the study chose the range, and not the user. Values may then lie beyond the range,
    and the scan also finds how far clipping them moved the mean.
    """

    value: Node
    where: Node | None
    range: Range
    is_open: bool = False
    of_units: bool = False  # the mean is then of each unit's total over those rows, and so is the range
    by: Grouping | None = None
    difference_of: Literal["numbers", "counts"] | None = None  # it decides how the mean is best bounded

    @property
    def text(self) -> str:
        value, where, span, is_open, of_units, by, _ = self
        text = f"{value.text} {where.text if where else 'None'} {_spelled(span, is_open, of_units)}"
        return f"{text} by {by.text}" if by else text

    @property
    def number(self) -> Expr:
        """A row's value as a float, for use in another mean. That mean must be open if this one is."""
        low, high = self.range
        ends = (min(low, -HUGE), max(high, HUGE)) if self.is_open else (low, high)
        return Expr(self.value).cast(float).clip(*ends)

    def minus(self, other: "Mean") -> "Mean":
        """The mean of the difference on each row, over this mean's slice."""
        span = Range(self.range.low - other.range.high, self.range.high - other.range.low)
        return Mean(as_node(self.number - other.number), self.where, span, self.is_open or other.is_open)

    @property
    def covers_every_row(self) -> bool:
        return self.where is None and self.value.never_null

    @property
    def nodes(self) -> list[Node]:
        return [self.value, *([self.where] if self.where else ()), *(self.by.keys if self.by else ())]


class Weighing(NamedTuple):
    """How an AUC weighs its rows, if they have weights or belong to units."""

    weight: Node
    heaviest: tuple[float, float]  # the most that one unit's negatives count as, and its positives


class Binned(NamedTuple):
    """A score, and the edges of the bins in which it is ranked."""

    score: Node
    edges: bytes  # float64 values, held as bytes because bytes cache their hash
    precisions: bytes = b""  # for an average precision, `Curve.guess`


class Ranking(NamedTuple):
    """The AUC of one binned score, or of two the first's AUC minus the second's, on the rows that have both.

    If `is_open`, the scan also finds how far binning may have moved the result. If the scores have
    `precisions`, it is the difference of their average precisions.
    """

    positive: Node
    scores: tuple[Binned, ...]
    where: Node | None
    is_open: bool = False
    weighing: Weighing | None = None

    @property
    def by(self) -> None:
        return None

    @property
    def nodes(self) -> list[Node]:
        others = self.where, self.weighing and self.weighing.weight
        return [self.positive, *(binned.score for binned in self.scores), *filter(None, others)]

    @property
    def is_of_precisions(self) -> bool:
        return bool(self.scores[0].precisions)

    def minus(self, other: "Ranking") -> "Ranking":
        return self._replace(scores=self.scores + other.scores)

    @property
    def range(self) -> Range:
        return UNIT if len(self.scores) == 1 else Range(-1.0, 1.0)

    @property
    def covers_every_row(self) -> bool:
        return False

    @property
    def text(self) -> str:
        scores = " ".join(binned.score.text for binned in self.scores)
        edges = " ".join(
            hashlib.sha256(binned.edges + binned.precisions).hexdigest() for binned in self.scores
        )
        kind = "precisions" if self.is_of_precisions else "auc"
        text = f"{kind} {self.positive.text} {scores} {self.where and self.where.text} {edges}"
        weighed = f" weighed {self.weighing.weight.text} {self.weighing.heaviest}" if self.weighing else ""
        return text + " open" * self.is_open + weighed


Measure = Mean | Ranking


def models_of(measures: Iterable[Measure]) -> tuple[Any, ...]:
    # Most batches have no model.
    others = [
        one
        for one in measures
        if type(one) is not Mean or one.value.models or one.by or (one.where and one.where.models)
    ]
    return models_in(node for measure in others for node in measure.nodes if node.models)
