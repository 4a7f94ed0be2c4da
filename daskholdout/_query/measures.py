"""What a scan sums over a split. Every statistic is one of these, or a formula of several."""

import hashlib
from functools import lru_cache
from typing import NamedTuple

from daskholdout._core.scale import UNIT, Range
from daskholdout._query.nodes import Node


@lru_cache(maxsize=256)
def _spelled(span: Range) -> str:
    return f"{span.low + 0.0!r} {span.high + 0.0!r}"


class Mean(NamedTuple):
    """The sums of `value` on the fixed-point scale, over rows where it is not null and `where` is true."""

    value: Node
    where: Node | None
    range: Range

    @property
    def text(self) -> str:
        return f"{self.value.text} {self.where and self.where.text} {_spelled(self.range)}"

    @property
    def covers_every_row(self) -> bool:
        return self.where is None and self.value.never_null


class Binned(NamedTuple):
    score: Node
    edges: bytes  # of float64, since bytes remember their hash


class Ranking(NamedTuple):
    """The AUC of one binned score. Of two, the first's AUC minus the second's, on the rows that have both."""

    positive: Node
    scores: tuple[Binned, ...]
    where: Node | None

    @property
    def range(self) -> Range:
        return UNIT if len(self.scores) == 1 else Range(-1.0, 1.0)

    @property
    def covers_every_row(self) -> bool:
        return False

    @property
    def text(self) -> str:
        scores = " ".join(each.score.text for each in self.scores)
        edges = " ".join(hashlib.sha256(each.edges).hexdigest() for each in self.scores)
        return f"auc {self.positive.text} {scores} {self.where and self.where.text} {edges}"


Measure = Mean | Ranking
