"""Statistics of a score at public thresholds, which the guessing split places.

A cut is the condition `score >= threshold`. The shares of each class that meet some cuts are points of a
curve, and `_core.curves` bounds a metric by the bands on those points.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np

from daskholdout._arrays import Floats
from daskholdout._core.scale import UNIT, Range
from daskholdout._mechanisms.statistics import Statistic, Tree
from daskholdout._metrics.precisions import Scored
from daskholdout._metrics.profile import each, together
from daskholdout._metrics.rows import Composite, Rows, both_known
from daskholdout._query.expr import Expr, as_node, when
from daskholdout._query.measures import Binned, Mean, Ranking, Weighing
from daskholdout._query.requests import Histogram

# Distances from the level that is asked for, in standard errors.
_STEPS = np.array([*range(9), 10, 13, 18, 30])
_FEWEST_BINS, _MOST_BINS, _BINS_FOR_ROOT = 1024, 8192, 4
_FEWEST_STEPS, _MOST_STEPS, _STEPS_FOR_ROOT = 48, 256, 2
_POINT_SCATTER, _PRECISION_SCATTER, _AREA_SCATTER = 0.8, 0.5, 0.45
_MANY_TIES = 0.05  # of the top share
_BINS_MOVED = (
    "the holdout's scores crowd together where the guessing split has few, and the interval was widened to "
    "cover their exact AUC: guess from a validation split on which the model was not fitted"
)
_ENDS_IN_TIES = "the share ends among tied scores, and the interval covers every way to break the tie"


def _above(point: float) -> float:
    return math.nextafter(point, math.inf)


def _tied(histogram: Histogram, least_rows: float = 1) -> set[float]:
    return set(
        histogram.points[(histogram.rows > least_rows) & (histogram.ends == histogram.points)].tolist()
    )


def _from_the_top(histogram: Histogram, shares: Floats) -> list[float]:
    """For each share, the least value above which no more than that share lies."""
    if not len(histogram.points):
        return [0.0] * len(shares)
    finite, (below, above) = histogram.rows.sum(), histogram.infinite
    points = histogram.quantiles(((1 - shares) * (below + finite + above) - below) / finite - 1e-12)
    return list(histogram.ends[np.searchsorted(histogram.points, points)].tolist())


def _around(rows: Rows, histogram: Histogram, level: float) -> tuple[list[float], list[float]]:
    """Two lists of thresholds, one rising and one falling, from the score with a share `level` above it."""
    size = max(
        1.0,
        rows.profile.effective_size(histogram.rows.sum()) * min(1.0, rows.profile.holdout_for_each_guessed),
    )
    steps = _STEPS * (math.sqrt(level * (1 - level) / size) + 1 / size)
    higher, lower = (
        list(dict.fromkeys(_from_the_top(histogram, level + offsets))) for offsets in (-steps, steps)
    )
    return higher, lower


def _share(rows: Rows, score: Expr, cut: float) -> Mean:
    return Mean(as_node(score >= cut), rows.where, UNIT)


def _beyond(rows: Rows, score: Expr, cut: float, base: float) -> Tree:
    """The share that meets the cut, less the share that meets the base. Few rows lie between the two."""
    between = Mean(as_node(score.is_between(min(cut, base), max(cut, base), "left")), rows.where, UNIT)
    return 0.0 if cut == base else between if cut < base else ("neg", between)


def _read_off(rows: Rows, tree: Tree, scatter: float) -> Statistic:
    return Statistic(tree, UNIT, rows.options, scatter=scatter, is_read_off=True)


def auc(rows: Rows, actual: Expr, score: Expr) -> Statistic:
    """An AUC over bins of the score. A score that many rows share gets its own bin, so that ties are true."""
    profile = rows.profile
    histogram, weighing = together(
        lambda: profile.distribution(as_node(score), rows.where), lambda: _weighing(rows, actual)
    )
    # Binning must move an AUC by less than its interval reaches, which shrinks with the root of the size.
    size = histogram.rows.sum() * profile.holdout_for_each_guessed
    bins, edges = int(np.clip(_BINS_FOR_ROOT * math.sqrt(size), _FEWEST_BINS, _MOST_BINS)), histogram.points
    if len(edges) > bins:
        edges = np.unique(histogram.quantiles(np.arange(1, bins) / bins))
    tied = _tied(histogram, max(1, histogram.rows.sum() / bins / 2))
    tied |= {end for end, count in zip((-math.inf, math.inf), histogram.infinite, strict=True) if count}
    edges = np.union1d(edges, list({*tied, *map(_above, tied)} - {-math.inf}))
    ranking = Ranking(as_node(actual), (Binned(as_node(score), edges.tobytes()),), rows.where, True, weighing)
    return Statistic(ranking, UNIT, rows.options, note=rows.on_weights(), if_moved=_BINS_MOVED)


def _weighing(rows: Rows, actual: Expr) -> Weighing | None:
    if rows.weight is None and not rows.profile.has_units:
        return None
    weight = as_node(rows.weights()[0].clip(0.0))
    negatives, positives = each(
        lambda members: rows.profile.observed(weight, rows.within(members).where)[1] or 1.0, [~actual, actual]
    )
    return Weighing(weight, (negatives, positives))


def recall_at(rows: Rows, actual: Expr, score: Expr, rate: float) -> Statistic:
    positives, negatives, score = rows.within(actual), rows.within(~actual), score.cast(float)
    higher, lower = _around(
        rows, rows.profile.distribution(as_node(score), negatives.where, finely_at_top=True), rate
    )
    # Each point is a false positive rate and a recall. If over `rate` of the negatives score at least s,
    # the threshold must be above s, so only the positives strictly above s count.
    points = [(_share(negatives, score, _above(cut)), _above(cut)) for cut in higher]
    points += [(_share(negatives, score, cut), _above(cut)) for cut in lower]
    curve = chain(*[(x, _share(positives, score, cut)) for x, cut in points])
    statistic = _read_off(rows, ("step", rate, 0.0, 0.0, *curve, 2.0, 1.0), _POINT_SCATTER)

    def for_pairing() -> Composite:
        base = _above(higher[0])
        rest = chain(*[(x, _beyond(positives, score, cut, base)) for x, cut in points])
        main = Statistic(_share(positives, score, base), UNIT, rows.options)
        return Composite([main], ("step", rate, 0.0, -1.0, *rest, 2.0, 1.0), is_rough=True)

    statistic.origin = for_pairing
    return statistic


def precision_at(rows: Rows, actual: Expr, score: Expr, share: float) -> Statistic:
    """The precision in the top share, from the count of its rarer class, which varies less."""
    score = both_known(score.cast(float), actual)
    histogram = rows.profile.distribution(as_node(score), rows.where, finely_at_top=True)
    (higher, lower), tied = _around(rows, histogram, share), _tied(histogram)
    base, points = _above(higher[0]), {*higher, *lower}
    cuts = sorted({*map(_above, points), *(points & tied), higher[0]}, reverse=True)
    [precision] = rows.profile.guesses([Mean(as_node(actual), rows.within(score >= higher[0]).where, UNIT)])
    counted = ~actual if (counts_misses := precision > 0.5) else actual
    own = when(counted).then(score).when(score.is_not_null()).then(-math.inf)
    everything = both_known(counted, score)
    scale, start = (-1 / share, 1.0) if counts_misses else (1 / share, 0.0)

    def line(first: Tree, heights: Sequence[Tree], last: Tree) -> Tree:
        curve = chain(*zip([_share(rows, score, cut) for cut in cuts], heights, strict=True))
        return "mul", scale, ("line", share, 0.0, first, *curve, 1.0, last)

    last = Mean(as_node(everything), rows.where, UNIT)
    tree = "add", start, line(0.0, [_share(rows, own, cut) for cut in cuts], last)
    statistic = _read_off(rows, tree, _POINT_SCATTER)

    def for_pairing() -> Composite:
        value, span = start + scale * (own >= base).cast(float), Range(*sorted((start, start + scale)))
        first = "neg", _share(rows, own, base)
        rest = line(first, [_beyond(rows, own, cut, base) for cut in cuts], ("add", last, first))
        return Composite([rows.mean(as_node(value), span)], rest, is_rough=True)

    statistic.origin = for_pairing
    if higher[0] in _tied(histogram, max(1, _MANY_TIES * share * histogram.rows.sum())):
        statistic.note = _ENDS_IN_TIES
    return statistic


def _roc(rows: Rows, actual: Expr, score: Expr, points: Sequence[float], tied: set[float]) -> Iterator[Tree]:
    """The prevalence, and then the points as `curves.precision_at_recall` takes them."""
    yield Mean(as_node(both_known(actual, score)), rows.where, UNIT)
    classes = rows.within(actual), rows.within(~actual)
    for point in sorted(set(points), reverse=True):
        for is_tied, cut in [(0.0, _above(point)), (1.0, point)] if point in tied else [(0.0, point)]:
            yield from (is_tied, *(_share(members, score, cut) for members in classes))
    yield from (0.0, 1.0, 1.0)


def precision_at_recall(rows: Rows, actual: Expr, score: Expr, recall: float) -> Statistic:
    score = score.cast(float)
    histogram = rows.profile.distribution(as_node(score), rows.within(actual).where)
    roc = _roc(rows, actual, score, [*chain(*_around(rows, histogram, recall))], _tied(histogram))
    return _read_off(rows, ("precision_at_recall", recall, *roc), _PRECISION_SCATTER)


def average_precision(rows: Rows, actual: Expr, score: Expr) -> Statistic:
    score = score.cast(float)
    histogram = rows.profile.distribution(as_node(score), rows.within(actual).where)
    size = histogram.rows.sum() * rows.profile.holdout_for_each_guessed
    steps = int(np.clip(_STEPS_FOR_ROOT * math.sqrt(size), _FEWEST_STEPS, _MOST_STEPS))
    roc = _roc(rows, actual, score, _from_the_top(histogram, np.arange(steps + 1) / steps), _tied(histogram))
    statistic = _read_off(rows, ("average_precision", *roc), _AREA_SCATTER)
    statistic.origin = Scored(as_node(actual), rows.where, as_node(score), histogram)
    return statistic
