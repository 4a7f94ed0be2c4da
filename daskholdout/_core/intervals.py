"""Private intervals of means. Each end misses the population's value with probability at most exp(-level).

They hold given a slice's number of rows, so it needs no floor. Nothing here is ever released, except
by `finish`. Values are shares of the range, and an upper end is the lower end of the mirror image.
"""

import numpy as np
from scipy.special import betainc

from daskholdout._arrays import Flags, Floats, clip, where_true
from daskholdout._core import precisions
from daskholdout._core.formulas import Bounds
from daskholdout._core.inequalities import bernstein, best_bet, binomial, chernoff, penalty
from daskholdout._core.scale import ROUNDING
from daskholdout._core.sums import Moments
from daskholdout._core.tables import Means

# The methods. SIGNS is BOUNDED for values of -1, 0 and 1, which also have a sign test. Then come two for
# AUCs, and one for a difference of average precisions.
COUNT, BOUNDED, SIGNS, RANKS, WEIGHTED_RANKS, PRECISIONS = METHODS = range(6)

# Portions of an end's chance to miss: for the fallback, and for each bound that an AUC's main one rests on.
_CHERNOFF_PORTION, _AUXILIARY_PORTION = 0.03, 0.025
# The points that a weighted AUC is tested against, from its centre. Each is 6% farther than the last.
_STEPS = np.geomspace(2e-4, 1, 150)
_OFFSETS = np.concatenate([-_STEPS[::-1], _STEPS])
_AUCS_AT_ONCE = 500


def _upper(mean: Floats, size: Floats, level: Floats) -> Floats:
    return np.asarray(1 - np.fmax(0, chernoff(1 - mean, size, level)))


def wins_and_losses(sample: Moments) -> Floats:
    """The numbers of 1 and of -1 among values that are otherwise 0."""
    lead = sample.size[0] * (2 * sample.mean - 1)
    differing = sample.size[0] * (4 * sample.square[0] - 4 * sample.mean + 1)
    return np.rint([(differing + lead) / 2, (differing - lead) / 2])


def sign_test(wins: Floats, losses: Floats, level: Floats) -> Flags:
    """Whether a fair coin would win so often with probability below exp(-level)."""
    return np.asarray((wins > 0) & (betainc(np.maximum(wins, 1), losses + 1, 0.5) < np.exp(-level)))


def _hidden_spread(means: Means, sample: Moments, spread: Floats, level: Floats) -> Floats:
    """A bound on the second class's mean square, had it been ranked against all of the first class.

    Its root is the mean, over the first class, of a projection whose mean in the sample is at most the root
    of `spread`. By Cauchy and Schwarz that projection varies only as much as pairs are ranked wrongly:
    its direction is fixed given the second class, and a row's square of it is at most that row's mean square.
    """
    size, centre = sample.size[0], means["centre"]
    is_weighted, is_difference = means["method"] == WEIGHTED_RANKS, means["low"] < 0
    offset, farthest = abs(centre - 0.5), np.maximum(centre, 1 - centre)
    # A pair's squared distance from the centre is at most `fixed`, plus `slope` if it is ranked wrongly.
    fixed = np.where(is_difference, offset, 1 - centre) ** 2
    slope = np.where(is_difference, 0.5 + 2 * offset, np.maximum(0, 2 * centre - 1))
    variance = np.fmin(slope * _upper(sample.disorder, size, level) + fixed, 0.25)
    # Bernstein's inequality, for a projection that is never farther than 1 from its mean.
    skew = level / (3 * size)
    reach = skew + np.sqrt(skew**2 + 2 * variance * level / size)

    def most_square(weights: Floats, weight_squares: Floats, disorder: Floats) -> Floats:
        by_order = weights.prod(axis=0) * (slope * disorder + fixed)
        return np.asarray(np.fmin(by_order, weight_squares.prod(axis=0) * farthest**2))

    if is_weighted.any():
        # A bound on the variance would itself allow for unseen heavy rows, so the sample's squares serve.
        foretold = (means[name].T.astype(np.float64) for name in ("weight", "weight_square", "disorder"))
        square = most_square(sample.weight, sample.weight_square, sample.disorder)
        room = farthest * np.sqrt(sample.weight_square[1])
        reach = np.where(
            is_weighted, bernstein(room, size, square, level, most_square(*foretold), size), reach
        )
    return np.asarray((np.sqrt(spread) + reach) ** 2)


def _least_lead(means: Means, at: Floats, sample: Moments, spreads: Floats, level: Floats) -> Floats:
    """A lower bound on the mean over pairs of both weights times the lead over the centre, and on its mirror.

    Given the second class, that is a mean over the first, and what remains is a mean over the second. One bet
    serves for both.
    """
    is_weighted, centre = means["method"] == WEIGHTED_RANKS, np.array([means["centre"], 1 - means["centre"]])
    sizes, variance, weights, weight_squares = (
        sample.size,
        *(means[name].T.astype(np.float64) for name in ("variance", "weight", "weight_square")),
    )
    auxiliary = level - np.log(_AUXILIARY_PORTION)
    main = level - np.log1p(-_CHERNOFF_PORTION - 2 * _AUXILIARY_PORTION)
    foretold = sample._replace(weight=weights, weight_square=weight_squares, disorder=means["disorder"])
    hidden_variance = _hidden_spread(means, foretold, variance[1] * weights[0] ** 2, auxiliary)
    # The first class's range follows the second's mean weight in the sample, and needs no bound on it.
    most_foretold = np.where(is_weighted, [_upper(weights[0], sizes[0], auxiliary), weights[1]], 1)
    total_variance = variance[0] * weights[1] ** 2 / sizes[0] + hidden_variance / sizes[1]
    bet = best_bet(main, total_variance, centre * (most_foretold[::-1] / sizes).max(axis=0))

    most = np.where(is_weighted, _upper(sample.weight, sizes, auxiliary), 1)
    hidden = _hidden_spread(means, sample, spreads[1] * sample.weight[0] ** 2, auxiliary)
    first = spreads[0] * sample.weight[1] ** 2 * penalty(bet * centre * sample.weight[1] / sizes[0])
    second = hidden * penalty(bet * centre * most[0] / sizes[1])
    lead = sample.weight.prod(axis=0) * (at - centre)
    fallback = chernoff(centre + lead, sizes.min(axis=0), level - np.log(_CHERNOFF_PORTION)) - centre
    return np.asarray(np.fmax(lead - main / bet - bet * (first / sizes[0] + second / sizes[1]), fallback))


def two_sample(means: Means, at: Floats, sample: Moments, spreads: Floats, level: Floats) -> Floats:
    """The lower ends of an AUC without weights and of its mirror image."""
    return np.array([means["centre"], 1 - means["centre"]]) + _least_lead(means, at, sample, spreads, level)


def weighted_two_sample(means: Means, at: Floats, sample: Moments, spreads: Floats, level: Floats) -> Floats:
    """As `two_sample`, with weights. An AUC is above a point if its weighted lead over it is positive.

    Fixed points are tested in rising order, up to the first that fails. Only the one next above the truth can
    then make the end miss, so each has the whole chance.
    """
    points = clip(means["centre"][:, None] + _OFFSETS, 0, 1)
    rows = np.repeat(np.arange(len(means)), len(_OFFSETS))
    tested, sample = means[rows], sample.take(rows)
    spreads = spreads[:, rows] - sample.spreads(tested["centre"]) + sample.spreads(points.ravel())
    tested["centre"] = points.ravel()
    passes = (_least_lead(tested, at[:, rows], sample, spreads, level[rows]) > 0).reshape(2, *points.shape)
    in_order = np.logical_and.accumulate([passes[0], passes[1, :, ::-1]], axis=2)
    return np.asarray((in_order * np.array([points, 1 - points[:, ::-1]])).max(axis=2))


def _rarer_first(means: Means, sample: Moments, spreads: Floats) -> tuple[Means, Moments, Floats]:
    """Order an AUC's classes. Its bound holds given their sizes, so it may look at those."""
    swap, means = sample.size[0] > sample.size[1], means.copy()
    for name in ("variance", "weight", "weight_square"):
        means[name][swap] = means[name][swap, ::-1]
    by_class = ("size", "square", "cross", "weight", "weight_square")
    swapped = {name: np.where(swap, getattr(sample, name)[::-1], getattr(sample, name)) for name in by_class}
    return means, sample._replace(**swapped), np.where(swap, spreads[::-1], spreads)


def _reach_of_precisions(mean: Means, sample: Moments, spreads: Floats, level: float, exact: bool) -> Floats:
    """For one difference of average precisions, whose range is 2 long."""
    if not sample.size.all():
        return np.ones(2)
    squares = sample.size * np.maximum(
        0, spreads - sample.weight_square * (sample.mean - mean["centre"]) ** 2
    )
    # The bound is not given the classes' sizes, so its bet may look only at their total.
    odds = float(mean["weight"][1])
    foretold = sample.size.sum() * float(mean["variance"][0] * odds + mean["variance"][1]) / (1 + odds)
    curves = sample.curves.item()
    return precisions.reaches(curves, sample.size[::-1], 4 * squares[::-1], 4 * foretold, level, exact) / 2


def mean_bounds(
    means: Means, at: Floats, sample: Moments, spreads: Floats, level: Floats, exact: bool = True
) -> Bounds:
    """Each mean's private interval, in its own units.

    `at` holds the sample's mean twice: for the lower end, and for the upper.
    """
    at, method = np.array([at[0], 1 - at[1]]), means["method"]
    # A ranking that lacks a class has no curves, and keeps its whole range.
    ends = np.zeros((2, len(means)))
    if len(rows := where_true(method == COUNT)):
        ends[0, rows], ends[1, rows] = binomial(at.take(rows, 1), sample.size[0][rows], level[rows], exact)
    if len(rows := where_true((method == BOUNDED) | (method == SIGNS))):
        size, centre, its_level = sample.size[0][rows], means["centre"][rows], level[rows]
        forecasts = means["variance"][:, 0][rows].astype(np.float64), means["size"][rows]
        main, its_at = its_level - np.log1p(-_CHERNOFF_PORTION), at.take(rows, 1)
        reach = bernstein(np.array([centre, 1 - centre]), size, spreads[0][rows], main, *forecasts)
        # A wrong forecast ruins the bet, so a little of the chance goes to a bound that needs none.
        fallback = chernoff(its_at, size, its_level - np.log(_CHERNOFF_PORTION))
        ends[0, rows], ends[1, rows] = np.fmax(its_at - reach, fallback)
    for kind, bound in ((RANKS, two_sample), (WEIGHTED_RANKS, weighted_two_sample)):
        alike = where_true(method == kind)
        for start in range(0, len(alike), _AUCS_AT_ONCE):
            rows = alike[start : start + _AUCS_AT_ONCE]
            ordered, classes, own = _rarer_first(means[rows], sample.take(rows), spreads[:, rows])
            ends[:, rows] = bound(ordered, at[:, rows], classes, own, level[rows])
    for row in where_true(method == PRECISIONS) if sample.curves.size else ():
        reach = _reach_of_precisions(means[row], sample.take(row), spreads[:, row], level[row], exact)
        ends[:, row] = at[:, row] - reach
    ends, width = np.fmax(0, ends - 2 * ROUNDING), means["high"] - means["low"]
    return means["low"] + ends[0] * width, (means["high"] - ends[1] * width) * (means["portion"] > 0)
