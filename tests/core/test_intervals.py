"""Each end of a private interval misses with a chance of at most exp(-level).

At levels this low a miss is common enough to count. A shrunken interval must fail the same count.
"""

import itertools
import math

import numpy as np
import pytest
from scipy import optimize, special, stats

from daskholdout._core import inequalities, intervals
from daskholdout._core.intervals import BOUNDED, COUNT, RANKS, WEIGHTED_RANKS
from daskholdout._core.scale import U
from daskholdout._core.statistics import Statistics
from daskholdout._core.sums import ClassMoments, Moments, RankSums, Sums
from daskholdout._core.tables import Means

LEVELS = (1.0, 2.0, 3.0)
RUNS = 1000


def private(sample, level, **constants):
    """Each sample's value and ends, as checks of one batch."""
    count = len(sample.mean)
    means = Means.blank(count)
    usual = {"check": np.arange(count), "portion": 1, "high": 1, "weight": 1, "weight_square": 1}
    for name, value in (usual | constants).items():
        means[name] = value
    statistics = Statistics(means, np.arange(count), [], means["low"], means["high"])
    return value_and_ends(statistics, sample, level)


@np.errstate(all="ignore")
def value_and_ends(statistics, sample, level):
    return statistics.value(sample.mean), *statistics.private(sample, np.full(len(statistics.first), level))[
        :2
    ]


def moments(counts, shares):
    """Of samples that have these counts of each share, through the fixed-point scale."""
    points = np.rint(np.asarray(shares) * U).astype(np.int64)
    columns = counts.sum(axis=1), counts @ points, counts @ (points * points // U)
    return Moments.of(list(map(Sums, *(column.tolist() for column in columns))))


def misses(found, truth, shrink=1.0):
    value, low, high = found
    return value - shrink * (value - low) > truth, value + shrink * (high - value) < truth


def counted(size, level):
    events = np.arange(size + 1)
    return private(moments(np.transpose([size - events, events]), [0, 1]), level, method=COUNT)


def worst_count_miss(size, level, shrink=1.0):
    """The chance is greatest just beyond some end, so these are all the truths that matter."""
    value, low, high = counted(size, level)
    low, high, events = value - shrink * (value - low), value + shrink * (high - value), np.arange(size + 1)
    below, above = low[low > 1e-12] - 1e-12, high[high < 1 - 1e-12] + 1e-12
    too_high = stats.binom.pmf(events, size, below[:, None]) * (low > below[:, None])
    too_low = stats.binom.pmf(events, size, above[:, None]) * (high < above[:, None])
    return too_high.sum(axis=1).max(), too_low.sum(axis=1).max()


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("size", [1, 2, 7, 60, 2 * inequalities._MOST_EXACT_COUNT + 150])
def test_a_count_misses_no_more_than_it_may_and_hardly_less(size, level):
    assert max(worst_count_miss(size, level)) <= math.exp(-level)
    assert min(worst_count_miss(size, level, shrink=0.98)) > math.exp(-level)


@pytest.mark.parametrize("level", [*LEVELS, 10.0, 60.0])
@pytest.mark.parametrize("size", [30, 5000])
def test_a_count_holds_clopper_and_pearsons_interval(size, level):
    _, low, high = counted(size, level)
    events = np.arange(1, size + 1)
    exact = stats.beta.ppf(math.exp(-level), events, size - events + 1)
    assert low[0] == 0 and high[-1] == 1
    assert (low[1:] <= exact).all() and (high[:-1] >= 1 - exact[::-1]).all()
    assert (exact - low[1:]).max() < 5 / size


@pytest.mark.parametrize("level", [100.0, 400.0, 599.0, 601.0, 800.0, 5000.0])
@pytest.mark.parametrize("size", [150, 20_000])
def test_a_count_holds_at_levels_where_chances_underflow(size, level):
    _, low, _ = counted(size, level)
    events = np.arange(size + 1)
    for seen in {1, 2, 30, 140, size // 2, size - 100, size - 1, size}:
        tail = special.logsumexp(stats.binom.logpmf(events[seen:], size, low[seen]))
        assert tail <= -level * (1 - 1e-9)


def test_chernoff_is_outside_the_exact_inverse_and_near_it():
    for mean, size, level in itertools.product([0.001, 0.05, 0.5, 0.9, 0.999, 1], [3, 100, 10**6], [1, 30]):

        def excess(p, mean=mean, size=size, level=level):
            return size * (special.rel_entr(mean, p) + special.rel_entr(1 - mean, 1 - p)) - level

        exact = optimize.brentq(excess, 1e-300, mean, xtol=1e-15) if excess(1e-300) > 0 else 0
        end = inequalities.chernoff(np.array(mean), np.array(size), np.array(level))
        assert end <= exact + 1e-12
        assert size * mean < 10 * level or mean - end <= 1.4 * (mean - exact)


def worst_bounded_miss(shares, size, level, shrink=1.0):
    """Exactly, over every sample of three values, many populations, and right and wrong forecasts."""
    counts = np.array([(a, b, size - a - b) for a in range(size + 1) for b in range(size + 1 - a)])
    odds = [0.001, 0.03, 0.3, 1]
    laws = np.array(list(itertools.product(odds, repeat=3)))
    laws /= laws.sum(axis=1, keepdims=True)
    ways = special.gammaln(size + 1) - special.gammaln(counts + 1).sum(axis=1)
    chances, sample, worst = np.exp(ways + np.log(laws) @ counts.T), moments(counts, shares), np.zeros(2)
    for centre, variance, expected in itertools.product([0, 0.1, 0.5, 1], [1e-6, 0.01, 0.25], [1, size, 1e6]):
        found = private(sample, level, method=BOUNDED, centre=centre, variance=variance, size=expected)
        missed = misses(found, (laws @ shares)[:, None], shrink)
        worst = np.maximum(worst, [(chances * each).sum(axis=1).max() for each in missed])
    return worst


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("size", [1, 4, 40])
@pytest.mark.parametrize("shares", [(0, 0.02, 1), (0, 0.5, 1), (0.45, 0.5, 0.55), (0, 0.99, 1)])
def test_a_bounded_mean_misses_no_more_than_it_may(shares, size, level):
    assert worst_bounded_miss(shares, size, level).max() <= math.exp(-level)


def test_a_bounded_mean_with_half_the_reach_would_miss():
    assert worst_bounded_miss((0, 0.5, 1), 40, 3.0, shrink=0.5).min() > math.exp(-3)


@pytest.mark.parametrize("method", [COUNT, BOUNDED, RANKS, WEIGHTED_RANKS])
def test_no_rows_give_the_whole_range(method):
    nothing = ClassMoments(0, 0, 0)
    sums = RankSums(np.nan, nothing, nothing, 0) if method >= RANKS else Sums(0, 0, 0)
    found = private(Moments.of([sums]), 2.0, method=method, centre=0.3, variance=0.1, size=50)
    np.testing.assert_equal(np.ravel(found), [np.nan, 0, 1])


def ordered(scores):
    return (np.sign(np.subtract.outer(scores, scores)) + 1) / 2


# The scores of each kind of unit, with a rival's if it is a difference. Then each kind's share of the
# positives and of the negatives.
RIVALS = [0, 1, 2, 3, 4], [0, 2, 1, 4, 0]
RANKINGS = {
    "a coin": ([range(5)], [0.2] * 5, [0.2] * 5),
    "nearly perfect": ([range(5)], [0.02, 0, 0, 0.08, 0.9], [0.5, 0.4, 0.08, 0, 0.02]),
    "only the negatives vary": ([range(3)], [0, 1, 0], [0.7, 0, 0.3]),
    "only the positives vary": ([range(3)], [0.3, 0, 0.7], [0, 1, 0]),
    "a difference": (RIVALS, [0.1, 0.1, 0.2, 0.3, 0.3], [0.4, 0.3, 0.1, 0.1, 0.1]),
    "a rare difference": (RIVALS, [0.1, 0, 0, 0.88, 0.02], [0.96, 0.02, 0.02, 0, 0]),
}
WEIGHTS = np.array([1, 0.05, 0.3, 0.1, 1])


def ranked(scores, shares, weights, sizes):
    """The `Moments` of samples with these shares of each kind, by brute force over all pairs of kinds."""
    kernels = [ordered(np.array(own)) for own in scores]
    kernel = kernels[0] if len(kernels) == 1 else (kernels[0] - kernels[1] + 1) / 2
    weight = np.array([own @ weights for own in shares])
    ups, downs = (own * weights / total[:, None] for own, total in zip(shares, weight, strict=True))
    placed = np.array([downs @ kernel.T, ups @ kernel])
    square, cross, weight_square = ((shares * weights**2 * placed**power).sum(axis=2) for power in (2, 1, 0))
    disorder = 1 - ((ups @ np.mean(kernels, axis=0)) * downs).sum(axis=1)
    mean, runs = (ups * placed[0]).sum(axis=1), len(ups)
    size, moved = np.outer(sizes, np.ones(runs)), np.zeros((3, runs))
    return Moments(mean, size, square, cross, weight, weight_square, disorder, moved)


def worst_ranking_miss(name, sizes, level, method, shrink=1.0):
    scores, *laws = RANKINGS[name]
    weights = (WEIGHTS if method == WEIGHTED_RANKS else np.ones(5))[: len(laws[0])]
    rng, low = np.random.default_rng(0), 1.0 - len(scores)
    runs = RUNS if method == RANKS else RUNS // 10  # a weighted one is hundreds of tests
    shares = np.array(
        [rng.multinomial(size, law, runs) / size for size, law in zip(sizes, laws, strict=True)]
    )
    sample = ranked(scores, shares, weights, sizes)
    population = ranked(scores, np.array(laws)[:, None], weights, sizes)
    [share] = population.mean
    honest = {name: getattr(population, name).T for name in ("weight", "weight_square", "disorder")}
    forecasts = [
        honest | {"centre": share, "variance": population.spreads(share).T + 1e-6},
        {"centre": share, "variance": 1e-6},
        {"centre": 0, "variance": 0.25, "disorder": 0.5},
        {"centre": 1, "variance": 1e-3, "weight": 0.01 if method == WEIGHTED_RANKS else 1},
    ]
    found = [private(sample, level, method=method, low=low, **forecast) for forecast in forecasts]
    return np.max([np.mean(misses(ends, low + share * (1 - low), shrink), 1) for ends in found], axis=0)


@pytest.mark.parametrize("method", [RANKS, WEIGHTED_RANKS])
@pytest.mark.parametrize("name", RANKINGS)
def test_an_auc_misses_no_more_than_it_may(name, method):
    for sizes, level in itertools.product([(1, 1), (3, 500), (500, 3), (30, 40), (2000, 5000)], LEVELS):
        assert worst_ranking_miss(name, sizes, level, method).max() <= math.exp(-level)


@pytest.mark.parametrize(
    ("name", "method"),
    [
        *itertools.product(["a coin", "a difference"], [RANKS, WEIGHTED_RANKS]),
        ("only the negatives vary", RANKS),
    ],
)
def test_an_auc_with_a_third_of_the_reach_would_miss(name, method):
    assert worst_ranking_miss(name, (2000, 5000), 3.0, method, shrink=1 / 3).min() > math.exp(-3)


def formulas():
    """Each with its means, as columns of a population that are NaN outside their slices, and its truth."""
    rng, first, second, third = np.random.default_rng(1), ("mean", 0), ("mean", 1), ("mean", 2)
    x, weight, group = rng.beta(0.4, 3, 60), rng.beta(0.5, 2, 60), np.arange(60) % 3
    ratio, other = np.average(x, weights=weight), np.average(x, weights=1 - weight)
    square, points = (
        (x - x.mean() / 2 - x * weight) ** 2,
        np.sort(x)[[10, 20, 26, 28, 29, 30, 31, 33, 40, 50]],
    )
    variance = "add", second, ("neg", ("square", third))
    shares = [each for at, point in enumerate(points.tolist()) for each in (point, ("mean", at))]
    groups = [np.where(group == at, (x + at) / 3, np.nan) for at in range(3)]
    gap = "add", ("max", first, second, third), ("max", ("neg", first), ("neg", second), ("neg", third))
    return {
        "a ratio": (("add", 0.5, ("mul", first, ("inverse", second))), [weight * (x - 0.5), weight], ratio),
        "a sum of ratios": (
            ("add", ("share", first, second), ("mul", third, ("inverse", ("mean", 3)))),
            [weight * x, weight * (1 - x), (1 - weight) * x, 1 - weight],
            ratio + other,
        ),
        "r2": (
            ("add", 1.0, ("neg", ("mul", first, ("inverse", variance)))),
            [square, x * x, x],
            1 - square.mean() / x.var(),
        ),
        "a quantile": (("quantile", 0.49, *shares), [x <= point for point in points], np.sort(x)[29]),
        "a gap": (gap, groups, np.ptp(np.nanmean(groups, axis=1))),
    }


def formula_misses(name, size, level, off=0.0, shrink=1.0, runs=300):
    formula, columns, truth = formulas()[name]
    counts = np.random.default_rng(2).multinomial(size, np.full(60, 1 / 60), runs)
    means, samples = Means.blank(runs * len(columns)), []
    means["check"], means["portion"] = np.arange(runs).repeat(len(columns)), 1 / len(columns)
    for at, column in enumerate(columns):
        own, known = means[at :: len(columns)], ~np.isnan(column)
        own["low"], own["high"] = low, high = min(0, column[known].min()), float(column[known].max())
        shares = (column[known] - low) / (high - low)
        own["method"], own["size"] = COUNT if column.dtype == bool else BOUNDED, size * known.mean()
        own["centre"], own["variance"] = min(1, shares.mean() + off), shares.var() / (1 + 100 * off)
        samples.append(moments(counts[:, known], shares))
    fields = (np.stack(each, axis=-1) for each in zip(*(one[:-1] for one in samples), strict=True))
    sample = Moments(*(each.reshape(*each.shape[:-2], -1) for each in fields))
    checks, far = np.arange(runs), np.full(runs, np.inf)
    statistics = Statistics(means, checks * len(columns), [(formula, len(columns), checks)], -far, far)
    found = value_and_ends(statistics, sample, level)
    with np.errstate(all="ignore"):
        missed = (found[1] > truth, found[2] < truth) if shrink == 1 else misses(found, truth, shrink)
    return np.mean(missed, axis=1)


@pytest.mark.parametrize("name", formulas())
def test_a_formula_misses_no_more_than_it_may(name):
    for size, level, off in itertools.product([2, 30, 20_000], (1.0, 3.0), [0, 0.3]):
        assert formula_misses(name, size, level, off).max() <= math.exp(-level)


def test_the_lower_end_of_a_square_at_zero_misses_no_more_than_it_may():
    """It misses if either end of its mean does, so each may have only half the chance."""
    events = np.arange(401)
    means = Means.blank(len(events))
    means["check"], means["portion"], means["high"] = events, 1, 1
    formula = "square", ("add", -0.5, ("mean", 0))
    statistics = Statistics(means, events, [(formula, 1, events)], means["low"], means["high"])
    _, low, _ = value_and_ends(statistics, moments(np.transpose([400 - events, events]), [0, 1]), 3.0)
    assert 0.8 * math.exp(-3) < stats.binom.pmf(events, 400, 0.5)[low > 0].sum() <= math.exp(-3)


@pytest.mark.parametrize("level", [1.0, 3.0])
def test_the_sign_test_is_exact(level):
    for size in (1, 9, 100):
        wins = np.arange(size + 1.0)
        passes = intervals.sign_test(wins, size - wins, level)
        assert (passes == (stats.binom.sf(wins - 1, size, 0.5) < math.exp(-level))).all()


@pytest.mark.parametrize("name", formulas())
def test_a_formula_with_a_tenth_of_the_reach_would_miss(name):
    assert formula_misses(name, 600, 3.0, shrink=0.1).max() > math.exp(-3)


def test_a_checks_means_share_its_chance_to_miss():
    sample = moments(np.array([[30, 10]]), [0, 1])
    np.testing.assert_allclose(
        private(sample, 2.0, method=COUNT, portion=0.25), private(sample, 2 + math.log(4), method=COUNT)
    )


def test_reference_values():
    _, low, high = counted(1000, 10.0)
    assert (low[900], high[900]) == pytest.approx((0.858125660, 0.933328552), abs=1e-8)
    # With the penalty relaxed to 1 / 2(1 - λb) and the bet that suits it, the reach is 0.0031320809.
    bet = inequalities.best_bet(10, 50_000 * 0.02, 1)
    exact = 10 / (bet * 49_000) + 0.021 * (-math.log1p(-bet) - bet) / bet
    assert inequalities.bernstein(1, 49_000, 0.021, 10, 0.02, 50_000) == pytest.approx(exact, rel=1e-12)
    assert 0.97 * 0.0031320809 < exact < 0.0031320809
