"""The sums of an AUC, from each class's histogram of the binned score.

A row's placement is the share of the other class that it is rightly ordered against, ties counting one half.
For a difference of two AUCs, a second pass sums the differences of placements. That takes the place of
a joint histogram, which would have a million bins. With weights or units a second pass is always made.

A difference of average precisions takes the same two passes, with influences in place of placements.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from daskholdout._arrays import Floats
from daskholdout._core.precisions import Curve
from daskholdout._core.scale import ROUNDING, U
from daskholdout._core.sums import ClassMoments, RankSums, Sums
from daskholdout._engine.kernel import opcodes as oc
from daskholdout._engine.lowering.core import Lowering
from daskholdout._query.dtypes import FLOAT
from daskholdout._query.measures import Ranking

_Scan = Callable[[list[Any], Sequence[str]], list[Mapping[Any, Any]]]  # gives each split's results

SIDES = _NEGATIVES, _POSITIVES = range(2)
_EMPTY = RankSums(math.nan, ClassMoments(0, 0, 0), ClassMoments(0, 0, 0), 0)


class Tally(NamedTuple):
    """For one of a ranking's scores, the rows in each bin, with a row for each class."""

    ranking: Ranking
    score: int


class Placements(NamedTuple):
    """The `Sums`, over one class, of the first score's placement minus the second's."""

    ranking: Ranking
    side: int
    tables: tuple[bytes, ...]  # for each score, the placement in each bin


class Weights(NamedTuple):
    """Without `tables`, for each score two histograms: of the bounded weights, and of all as they are.

    With them, the `ClassMoments` of each class.
    """

    ranking: Ranking
    tables: tuple[bytes, ...] = ()  # for each score, both classes' placements in each bin


def _shares(histogram: Floats) -> Floats:
    return np.asarray(histogram / np.maximum(1, histogram.sum(axis=1, keepdims=True)))


def _placements(histogram: Floats) -> Floats:
    negatives, positives = np.cumsum(shares := _shares(histogram), axis=1) - shares / 2
    return np.clip([1 - positives, negatives], 0, 1)


def _auc(histogram: Floats) -> float:
    return min(1.0, float(_shares(histogram)[_POSITIVES] @ _placements(histogram)[_POSITIVES]))


def _as_share(histograms: Sequence[Floats]) -> float:
    """One AUC, or the difference of two as a share of its range."""
    first, *second = map(_auc, histograms)
    return (1 + first - second[0]) / 2 if second else first


def _is_one_score(edges: bytes) -> NDArray[np.bool_]:
    ends = np.concatenate([[-np.inf], np.frombuffer(edges), [np.nan]])
    return np.asarray((np.nextafter(ends[:-1], np.inf) == ends[1:]) | (ends[:-1] == np.inf))


def _binning(histogram: Floats, edges: bytes) -> float:
    """Half the share of pairs that meet in a bin of several scores, and so count as ties by mistake."""
    return float(_shares(histogram).prod(axis=0)[~_is_one_score(edges)].sum() / 2)


def _curves(ranking: Ranking, histograms: Sequence[Floats]) -> tuple[Curve, ...]:
    return tuple(
        Curve(counts.astype(np.float64), _is_one_score(edges), np.frombuffer(precisions).clip(0, 1))
        for counts, (_, edges, precisions) in zip(histograms, ranking.scores, strict=True)
    )


def _influences(curves: Sequence[Curve]) -> tuple[list[Floats], float]:
    """As shares of a scale, so that their difference is within the ranking's range. And that scale."""
    influences = [curve.influence for curve in curves]
    scale = max(1.0, *(float(table.max()) for table in influences))
    return [table / scale for table in influences], scale


def _precision_sums(curves: tuple[Curve, ...], placed: Sequence[Sums]) -> RankSums:
    difference = curves[0].average_precision - curves[1].average_precision
    mean, (_, scale) = (1 + difference) / 2, _influences(curves)

    def moments(sums: Sums, centre: float, weight: float) -> ClassMoments:
        spread = scale**2 * (sums.variance + (sums.mean - centre) ** 2 + 4 * ROUNDING)
        return ClassMoments(sums.size, spread + (weight * mean) ** 2, weight**2 * mean, weight, weight**2)

    positives = moments(placed[_POSITIVES], (1 + difference / scale) / 2, 1.0)
    negatives = moments(placed[_NEGATIVES], 0.5, positives.size / placed[_NEGATIVES].size)
    return RankSums(mean, positives, negatives, 0.0, curves=curves)


def _first_pass(ranking: Ranking) -> list[Any]:
    return (
        [Weights(ranking)] if ranking.weighing else [Tally(ranking, at) for at in range(len(ranking.scores))]
    )


def _second_pass(ranking: Ranking, histograms: Sequence[Floats]) -> list[Any]:
    if ranking.is_of_precisions:
        placements, _ = _influences(_curves(ranking, histograms))
    else:
        placements = list(map(_placements, histograms))
    if ranking.weighing:
        return [Weights(ranking, tuple(table.tobytes() for table in placements))]
    if len(histograms) == 1:
        return []
    return [Placements(ranking, side, tuple(table[side].tobytes() for table in placements)) for side in SIDES]


def _sums(
    ranking: Ranking, bounded: Sequence[Floats], whole: Sequence[Floats], placed: Sequence[Any]
) -> RankSums:
    if not bounded[0].any(axis=1).all():
        return _EMPTY
    if ranking.is_of_precisions:
        return _precision_sums(_curves(ranking, bounded), placed)
    mean = _as_share(bounded)
    if ranking.weighing:
        [classes] = placed
    elif placed:
        classes = [_class_moments(sums) for sums in placed]
    else:
        squares = np.sum(_shares(bounded[0]) * _placements(bounded[0]) ** 2, axis=1)
        classes = [
            ClassMoments(int(rows.sum()), square, mean)
            for rows, square in zip(bounded[0], squares, strict=True)
        ]
    binning = np.mean(
        [_binning(rows, binned.edges) for rows, binned in zip(whole, ranking.scores, strict=True)]
    )
    error = float(binning) * ranking.is_open
    disorder = 1 - float(np.mean(list(map(_auc, bounded))))
    return RankSums(
        mean, classes[_POSITIVES], classes[_NEGATIVES], disorder, (_as_share(whole) - mean, error, error)
    )


def _class_moments(sums: Sums) -> ClassMoments:
    return ClassMoments(sums.size, sums.squares / (sums.size * U), sums.mean)


def compute(requests: list[Any], splits: Sequence[str], scan: _Scan) -> list[Mapping[Any, Any]]:
    """As `scan`, which takes every kind of request but a `Ranking`."""
    first = {request: _first_pass(request) for request in requests if type(request) is Ranking}
    if not first:
        return scan(requests, splits)
    others = [request for request in requests if type(request) is not Ranking]
    found = scan([*others, *(request for listed in first.values() for request in listed)], splits)
    by_split: list[Mapping[Any, Any]] = []
    for split, results in zip(splits, found, strict=True):
        histograms = {
            ranking: results[listed[0]] if ranking.weighing else [[results[tally] for tally in listed]] * 2
            for ranking, listed in first.items()
        }
        second = {ranking: _second_pass(ranking, bounded) for ranking, (bounded, _) in histograms.items()}
        [placed] = scan([request for listed in second.values() for request in listed], [split])
        sums = {
            ranking: _sums(ranking, bounded, whole, [placed[request] for request in second[ranking]])
            for ranking, (bounded, whole) in histograms.items()
        }
        by_split.append({request: results[request] for request in others} | sums)
    return by_split


def scores_and_members(lowering: Lowering, ranking: Ranking) -> tuple[list[int], list[int]]:
    """The instructions that give each score, and the rows of each class that have all scores."""
    scores = [lowering.value(binned.score, FLOAT) for binned in ranking.scores]
    scored = lowering.add(
        oc.AND, lowering.slice(ranking.where), *[lowering.add(oc.KNOWN_FLOAT, s) for s in scores]
    )
    positive = lowering.truth(ranking.positive)
    return scores, [lowering.add(oc.AND, scored, side) for side in (lowering.add(oc.NOT, positive), positive)]


def bins_of(lowering: Lowering, score: int, edges: bytes) -> int:
    return lowering.assembler.with_table(oc.SEARCH_FLOAT, score, np.frombuffer(edges))


def lower_tally(lowering: Lowering, request: Tally) -> tuple[int, int]:
    """Add the tally to the program, and return its first slot and its number of bins."""
    scores, members = scores_and_members(lowering, request.ranking)
    edges = np.frombuffer(request.ranking.scores[request.score].edges)
    either = lowering.add(oc.OR, members[0], members[1], members[0])
    binned = lowering.assembler.with_table(oc.SEARCH_FLOAT, scores[request.score], edges, either)
    slots = [lowering.assembler.reduce(oc.TALLY, len(edges) + 1, binned, side) for side in members]
    return slots[0], len(edges) + 1


def lower_placements(lowering: Lowering, request: Placements) -> int:
    scores, members = scores_and_members(lowering, request.ranking)
    placements = [
        lowering.assembler.with_table(
            oc.LOOKUP,
            bins_of(lowering, score, binned.edges),
            np.append(np.frombuffer(table), np.nan).view(np.int64),
        )
        for score, binned, table in zip(scores, request.ranking.scores, request.tables, strict=True)
    ]
    scaled = lowering.quantised(lowering.add(oc.SUB, *placements), request.ranking.range)
    return lowering.assembler.reduce(oc.SUM, 3, scaled, members[request.side])
