"""The difference of two average precisions on the same rows."""

import math
from typing import NamedTuple

import numpy as np

from daskholdout._core import formulas, precisions
from daskholdout._core.inequalities import binomial
from daskholdout._core.sums import Moments, RankSums
from daskholdout._mechanisms.statistics import Statistic, Tree, compile_tree
from daskholdout._metrics.profile import Profile, each, together
from daskholdout._metrics.rows import Rows
from daskholdout._query.measures import Binned, Ranking
from daskholdout._query.nodes import Node
from daskholdout._query.requests import Histogram

_BINS_FOR_ROOT, _MOST_BINS = 24, 8192
_TOP_POSITIVES = 16  # above them a precision is too rough to guess
_USUAL_LEVEL = 6.0


class Scored(NamedTuple):
    """What an average precision was made from, so that a comparison can pair it."""

    positive: Node
    where: Node | None
    score: Node
    positives: Histogram  # of their scores


def difference(rows: Rows, a: Statistic, b: Statistic) -> Statistic | None:
    """The paired form, unless the guessing split foretells that it would be no narrower."""
    profile, (positive, where, *_) = rows.profile, a.origin
    if profile.has_units or profile.is_on_domain or (positive, where) != b.origin[:2]:
        return None
    draft = Ranking(positive, tuple(_binned(profile, side.origin) for side in (a, b)), where)
    if not (curves := profile.rank_sums(draft).curves):
        return None
    fewest = _TOP_POSITIVES / min(1.0, profile.holdout_for_each_guessed)
    guesses = [np.where(curve.least_above[1] >= fewest, curve.precision, np.nan) for curve in curves]
    pairs = zip(draft.scores, guesses, strict=True)
    ranking = draft._replace(scores=tuple(one._replace(precisions=guess.tobytes()) for one, guess in pairs))
    sums, widths = together(
        lambda: profile.rank_sums(ranking), lambda: each(lambda side: _width(profile, side.tree), (a, b))
    )
    if not _paired_width(profile, sums) < sum(widths):
        return None
    # The bands still hold where the holdout is so unlike the guessing split that pairing fails.
    unpaired = "add", a.tree, ("neg", b.tree)
    tree = "either", ("both", ranking, ("minor", unpaired)), unpaired
    return Statistic(tree, ranking.range, rows.options)


def _binned(profile: Profile, side: Scored) -> Binned:
    """Bins of the positives, which are finest at the top. A tie gets its own. Nothing is guessed yet."""
    histogram, edges = side.positives, np.array([math.inf])
    size = histogram.rows.sum() * profile.holdout_for_each_guessed
    if bins := min(_MOST_BINS, math.ceil(_BINS_FOR_ROOT * math.sqrt(size))):
        points = histogram.quantiles(1 - np.linspace(0, 1, bins + 1) ** 2)
        tied = np.intersect1d(points, histogram.points[histogram.rows > 1])
        edges = np.unique(np.concatenate([points, np.nextafter(tied, math.inf), edges]))
    if histogram.infinite[0]:
        edges = np.union1d(edges, np.nextafter(-math.inf, 0))
    return Binned(side.score, edges.tobytes(), np.full(len(edges) + 1, np.nan).tobytes())


@np.errstate(all="ignore")
def _paired_width(profile: Profile, sums: RankSums) -> float:
    guessed = Moments.of([sums])
    sizes = guessed.size[::-1, 0] * profile.holdout_for_each_guessed
    squares = 4 * sizes * guessed.spreads(guessed.mean)[::-1, 0]
    return float(precisions.reaches(sums.curves, sizes, squares, squares.sum(), _USUAL_LEVEL, False).sum())


def _width(profile: Profile, tree: Tree) -> float:
    """Of one average precision's private interval, from the bands on its curve."""
    formula, measures, *_ = compile_tree(tree)
    shares, sizes = np.transpose([(sums.mean, sums.size) for sums in profile.sums(measures)])
    level = np.array(_USUAL_LEVEL + math.log(4 * len(measures)))
    with np.errstate(all="ignore"):
        sizes *= profile.holdout_for_each_guessed
        lows, mirrored = np.fmax(0, binomial(np.array([shares, 1 - shares]), sizes, level, exact=False))
        low, high = formulas.bounds(formula, list(zip(lows, 1 - mirrored, strict=True)))
    return float((high - low).item())
