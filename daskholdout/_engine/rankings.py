"""The sums of an AUC, from each class's histogram of the binned score.

A unit's placement is the share of the other class that it is rightly ordered against, ties counting one half.
For a difference of two AUCs, a second pass sums the differences of placements. That takes the place of
a joint histogram, which would have a million bins.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from daskholdout._arrays import Floats
from daskholdout._core.scale import U
from daskholdout._core.sums import RankSums, Sums
from daskholdout._engine.kernel import opcodes as oc
from daskholdout._engine.kernel.opcodes import NONE, TALLY_HEAD
from daskholdout._engine.lowering.core import Lowering
from daskholdout._query.dtypes import FLOAT
from daskholdout._query.measures import Ranking
from daskholdout._query.requests import Results, Scan

_NEGATIVES, _POSITIVES = range(2)
_EMPTY = RankSums(0, 0, 0, Sums(0, 0, 0))


class Tally(NamedTuple):
    """The `Histograms` of one of a ranking's scores."""

    ranking: Ranking
    score: int


class Placements(NamedTuple):
    """The `Sums`, over one class, of the first score's placement minus the second's."""

    ranking: Ranking
    side: int
    tables: tuple[bytes, ...]  # for each score, the placement in each bin


class Histograms(NamedTuple):
    sizes: list[int]
    shares: Floats  # a row for each class

    @classmethod
    def of(cls, slots: NDArray[Any], bins: int) -> "Histograms":
        tallies = slots[: 2 * (TALLY_HEAD + 2 * bins)].reshape(2, -1)
        weights = tallies[:, TALLY_HEAD : TALLY_HEAD + bins].astype(np.float64)
        return cls(tallies[:, 0].tolist(), weights / np.maximum(1, weights.sum(axis=1, keepdims=True)))

    @property
    def placements(self) -> Floats:
        negatives, positives = np.cumsum(self.shares, axis=1) - self.shares / 2
        return np.clip([1 - positives, negatives], 0, 1)

    def binning(self, edges: bytes) -> float:
        """Half the share of pairs that meet in a bin of several scores, and so count as ties by mistake."""
        ends = np.concatenate([[-np.inf], np.frombuffer(edges), [np.nan]])
        is_one_score = (np.nextafter(ends[:-1], np.inf) == ends[1:]) | (ends[:-1] == np.inf)
        return float(self.shares.prod(axis=0)[~is_one_score].sum() / 2)

    def sums(self) -> RankSums:
        """The AUC's sums.

        With units the squares are of rows' placements, which bounds those of units' means.
        """
        if not min(self.sizes):
            return _EMPTY
        placements = self.placements
        auc = min(1.0, float(np.sum(self.shares[_POSITIVES] * placements[_POSITIVES])))
        negatives, positives = (
            Sums(size, round(auc * U) * size, math.ceil(square * U) * size)
            for size, square in zip(self.sizes, np.sum(self.shares * placements**2, axis=1), strict=True)
        )
        return RankSums(*positives, negatives)


def compute(requests: Iterable[Any], splits: Sequence[str], scan: Scan) -> Results:
    """As `scan`, which takes every kind of request but a `Ranking`."""
    requests = list(requests)
    tallies = {
        each: [Tally(each, at) for at in range(len(each.scores))]
        for each in requests
        if type(each) is Ranking
    }
    if not tallies:
        return scan(requests, splits)
    others = [each for each in requests if type(each) is not Ranking]
    results = scan([*others, *(tally for listed in tallies.values() for tally in listed)], splits)
    found = {ranking: [results.pop(tally) for tally in listed] for ranking, listed in tallies.items()}
    by_split = []
    for at, split in enumerate(splits):
        sums = {ranking: scores[0][at].sums() for ranking, scores in found.items() if len(scores) == 1}
        pairs = {
            ranking: [
                Placements(ranking, side, tuple(score[at].placements[side].tobytes() for score in scores))
                for side in (_POSITIVES, _NEGATIVES)
            ]
            for ranking, scores in found.items()
            if len(scores) == 2
        }
        placed = scan([each for both in pairs.values() for each in both], [split])
        for ranking, both in pairs.items():
            [positives], [negatives] = map(placed.__getitem__, both)
            sums[ranking] = (
                RankSums._make([*positives, negatives, 0.0]) if positives.size and negatives.size else _EMPTY
            )
        for ranking, scores in found.items():
            if ranking.is_open:
                own = [
                    each[at].binning(binned.edges)
                    for each, binned in zip(scores, ranking.scores, strict=True)
                ]
                sums[ranking] = sums[ranking]._replace(binning=sum(own) / len(own))
        by_split.append(sums)
    return results | {ranking: tuple(sums[ranking] for sums in by_split) for ranking in tallies}


def lower(lowering: Lowering, request: Tally | Placements, ids: int) -> tuple[int, int, int]:
    """Add the tally to the program, and return its first slot, its instruction and its number of bins."""
    assembler, ranking = lowering.assembler, request.ranking
    scores = [(lowering.value(score, FLOAT), np.frombuffer(edges)) for score, edges in ranking.scores]
    known = [assembler.add(oc.KNOWN_FLOAT, score) for score, _ in scores]
    scored = assembler.add(oc.AND, lowering.slice(ranking.where), *known)

    def members(side: int) -> int:
        positive, on_side = lowering.truth(ranking.positive), NONE
        # The two-sample bound needs independent samples, so each unit stands for only one of the classes.
        if ids != NONE:
            coin = assembler.add(oc.INT_MOD, ids, assembler.add(oc.CONSTANT, k=2))
            on_side = assembler.add(oc.INT_IS, coin, k=side)
        return assembler.add(oc.AND, scored, positive if side else assembler.add(oc.NOT, positive), on_side)

    if isinstance(request, Tally):
        score, edges = scores[request.score]
        binned, bins = assembler.with_table(oc.SEARCH_FLOAT, score, edges, scored), len(edges) + 1
        slots = [
            assembler.reduce(oc.TALLY, TALLY_HEAD + 2 * bins, binned, members(side), ids, m=bins)
            for side in (_NEGATIVES, _POSITIVES)
        ]
        return slots[0], oc.TALLY, bins
    placements = [
        assembler.with_table(
            oc.LOOKUP,
            assembler.with_table(oc.SEARCH_FLOAT, score, edges),
            np.append(np.frombuffer(table), np.nan).view(np.int64),
        )
        for (score, edges), table in zip(scores, request.tables, strict=True)
    ]
    scaled = lowering.quantised(assembler.add(oc.SUB, *placements), ranking.range)
    if ids == NONE:
        return assembler.reduce(oc.SUM, 3, scaled, members(request.side)), oc.SUM, 0
    return assembler.reduce(oc.UNIT_SUM, 6, scaled, members(request.side), ids), oc.SUM, 0
