"""Metrics that are read off a curve, bounded by bands on the curve at public points.

The bounds hold for any curve that passes through the bands, so nothing is assumed between two points.
Each function takes and gives pairs of ends, as those of `formulas` do.
"""

from collections.abc import Sequence

import numpy as np

from daskholdout._arrays import Floats

Bounds = tuple[Floats, Floats]


def _columns(operands: Sequence[Bounds], width: int) -> Floats:
    """The operands as one array, indexed by coordinate, end, point and check."""
    ends = np.array(np.broadcast_arrays(*[np.atleast_1d(end) for each in operands for end in each]))
    return ends.reshape(-1, width, 2, ends.shape[-1]).transpose(1, 2, 0, 3)


def height(level: Bounds, *points: Bounds) -> Bounds:
    """Bounds on the height of a rising curve at x = level.

    The operands are each point's x and y, in order.
    """
    (x_low, x_high), (y_low, y_high) = _columns(points, 2)
    low = np.where(x_high <= level[0], y_low, -np.inf).max(axis=0)
    return low, np.where(x_low > level[0], y_high, np.inf).min(axis=0)


def gentle_height(level: Bounds, *points: Bounds) -> Bounds:
    """As `height`, for a curve that rises by no more than x does. So every point bounds it on both sides."""
    (x_low, x_high), (y_low, y_high) = _columns(points, 2)
    low = (y_low - np.maximum(0, x_high - level[0])).max(axis=0)
    return low, (y_high + np.maximum(0, level[0] - x_low)).min(axis=0)


def height_between(level: Floats, *points: Floats) -> Floats:
    """The estimate of `gentle_height`, on the line between two points."""
    (x, _), (y, _) = _columns([(each, each) for each in points], 2)
    return np.array([np.interp(level, *curve) for curve in zip(x.T, y.T, strict=True)])


class _Roc:
    """One check's bands on the ROC curve. A step runs from the point before it to its own, from (0, 0).

    All rows of a tied step have one score, so they share the precision at its end.
    """

    def __init__(self, prevalence: Floats, is_tied: Floats, recall: Floats, false_rate: Floats) -> None:
        most_odds, least_odds = np.clip(1 / prevalence - 1, 0, 1e300)
        self.least, self.most = np.maximum.accumulate(recall[0]), np.minimum.accumulate(recall[1][::-1])[::-1]
        self._start, self._floor = np.append(0, self.least[:-1]), is_tied * self.least
        # False positives for each positive of the whole population.
        self._most_false = most_odds * false_rate[1]
        self._least_false = least_odds * np.where(is_tied, false_rate[0], np.append(0, false_rate[0][:-1]))

    def precision(self, starts: Floats, ends: Floats) -> Bounds:
        """Bounds on the precision at the first threshold whose recall is over `starts`, up to `ends`."""
        may_hold = (self._start < ends[:, None]) & (self.most > starts[:, None])
        found = np.maximum(starts[:, None], self._floor)
        low = np.where(may_hold, np.nan_to_num(found / (found + self._most_false)), 1).min(axis=1)
        return low, np.where(may_hold, self.most / (self.most + self._least_false), 0).max(axis=1)


def _rocs(prevalence: Bounds, points: Sequence[Bounds]) -> list[_Roc]:
    is_tied, recall, false_rate = _columns(points, 3)
    return [
        _Roc(each, is_tied[0, :, at], recall[..., at], false_rate[..., at])
        for at, each in enumerate(np.transpose(prevalence).reshape(-1, 2))
    ]


def precision_at_recall(level: Bounds, prevalence: Bounds, *points: Bounds) -> Bounds:
    """Bounds on the precision at the recall `level`.

    Each point of the curve is three operands: whether its step is tied, its recall, and its false positive
    rate. The last point is at (1, 1).
    """
    recall = np.atleast_1d(level[0])
    low, high = np.hstack(
        [roc.precision(np.nextafter(recall, 0), recall) for roc in _rocs(prevalence, points)]
    )
    return low, high


def average_precision(prevalence: Bounds, *points: Bounds) -> Bounds:
    """The mean of `precision_at_recall` over all recalls."""
    found = []
    for roc in _rocs(prevalence, points):
        grid = np.unique(np.concatenate([[0, 1], roc.least, roc.most]))
        found.append(np.array(roc.precision(grid[:-1], grid[1:])) @ np.diff(grid))
    low, high = np.transpose(found)
    return low, high


def _along_steps(prevalence: Floats, points: Sequence[Floats], level: Floats | None) -> tuple[Floats, ...]:
    """Each step's recall at both ends, and its precision where the recall is `level`, or else halfway."""
    is_tied, *ends = _columns([(each, each) for each in points], 3)[:, 0]
    starts = [np.insert(each[:-1], 0, 0, axis=0) for each in ends]
    way = np.where(is_tied, 1, 0.5 if level is None else (level - starts[0]) / (ends[0] - starts[0]))
    recall, false_rate = (start + way * (end - start) for start, end in zip(starts, ends, strict=True))
    return starts[0], ends[0], recall / (recall + (1 / prevalence - 1) * false_rate)


def precision_estimate(level: Floats, prevalence: Floats, *points: Floats) -> Floats:
    start, end, precision = _along_steps(prevalence, points, level)
    return np.where(
        prevalence > 0, np.where((start < level) & (level <= end), precision, 0).sum(axis=0), np.nan
    )


def average_precision_estimate(prevalence: Floats, *points: Floats) -> Floats:
    start, end, precision = _along_steps(prevalence, points, None)
    return np.where(prevalence > 0, np.where(end > start, (end - start) * precision, 0).sum(axis=0), np.nan)
