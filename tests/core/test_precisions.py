"""A difference of average precisions, on populations of a few thousand kinds of rows with known chances."""

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from daskholdout._core import precisions
from daskholdout._core.precisions import Curve

KINDS, ROWS, RUNS, LEVEL = 4000, 3000, 60, 2.0
TROUBLES = ["none", "ties", "rare top negatives", "memorised", "coarse bins"]


@pytest.fixture(autouse=True)
def silent():
    with np.errstate(all="ignore"):
        yield


def population(trouble):
    """Each kind's label, its two scores, and its chance."""
    rng = np.random.default_rng(TROUBLES.index(trouble))
    y, chance = rng.random(KINDS) < 0.3, np.full(KINDS, 1 / KINDS)
    a = (6 if trouble == "rare top negatives" else 2) * y + rng.normal(size=KINDS)
    b = a + rng.normal(0, 0.3, KINDS)
    if trouble == "ties":
        a, b = np.round(a), np.round(3 * b)
    if trouble == "rare top negatives":
        # A third of the samples have none of them, and they top one score only.
        y[0], a[0], b[0], chance[0] = False, 99, -99, 1 / ROWS
    return y, (a, b), chance / chance.sum()


class Score:
    """One score's bins and guess, and the population's influence by its definition."""

    def __init__(self, y, score, chance, trouble):
        self.y, values = y, np.unique(score)
        edges = values[:: {"ties": 1, "coarse bins": 150}.get(trouble, 8)]
        self.bins = np.searchsorted(edges, score, "right")
        self.is_one_score = np.full(len(edges) + 1, trouble == "ties")
        self.guess = None
        whole = self.curve(ROWS * chance)
        guess = np.ones(len(edges) + 1) if trouble == "memorised" else whole.precision
        self.guess = np.where(whole.least_above[1] >= 16, guess, np.nan)

        place, own = np.searchsorted(values, score), self.guess[self.bins]
        positives, everything = (np.bincount(place, chance * rows)[::-1].cumsum()[::-1] for rows in (y, 1))
        hazard = np.where(np.isnan(own), 0, y * chance / everything[place])
        met, guessed = (np.bincount(place, hazard * by).cumsum()[place] for by in (1, np.nan_to_num(own)))
        self.influence = y * (np.where(np.isnan(own), (positives / everything)[place], own) + met) - guessed

    def curve(self, rows):
        counts = [np.bincount(self.bins, rows * side, len(self.is_one_score)) for side in (~self.y, self.y)]
        return Curve(np.array(counts), self.is_one_score, self.guess)

    def estimate(self, curve):
        return curve.influence[self.y * 1, self.bins] * np.where(self.y, 1, -1)

    def by_class(self, values):
        return np.bincount(self.y, values)


@pytest.mark.parametrize("trouble", TROUBLES)
def test_the_influence_has_the_right_mean_and_lies_within_its_bounds(trouble):
    y, (a, _), chance = population(trouble)
    score, misses = Score(y, a, chance, trouble), np.zeros(3)
    truth = average_precision_score(y, a, sample_weight=chance)
    assert chance @ score.influence == pytest.approx(truth * chance[y].sum())
    for rows in np.random.default_rng(0).multinomial(ROWS, chance, RUNS):
        curve = score.curve(rows)
        total, error, largest = precisions._influence(curve, 0.0)
        distance = np.sqrt(score.by_class(rows * (score.influence - score.estimate(curve)) ** 2))
        reached = -score.influence.min(), score.influence.max()
        holds = (
            total[0] <= rows @ score.influence <= total[1],
            all(distance <= error),
            all(reached <= largest),
        )
        misses += np.logical_not(holds)
    # At the level 0 these bounds together may miss in a quarter of the runs.
    assert misses.sum() <= RUNS / 4


@pytest.mark.parametrize("trouble", TROUBLES)
def test_each_end_misses_no_more_often_than_its_level_allows(trouble):
    y, scores, chance = population(trouble)
    a, b = (Score(y, score, chance, trouble) for score in scores)
    truth = np.subtract(*(average_precision_score(y, score, sample_weight=chance) for score in scores))
    ends = []
    for rows in np.random.default_rng(1).multinomial(ROWS, chance, RUNS):
        curves = a.curve(rows), b.curve(rows)
        estimate = curves[0].average_precision - curves[1].average_precision
        squares = a.by_class(rows * (a.estimate(curves[0]) - b.estimate(curves[1]) - estimate * y) ** 2)
        below, above = precisions.reaches(curves, a.by_class(rows), squares, 10, LEVEL, True)
        ends.append([estimate - below, estimate + above])
    low, high = np.transpose(ends)
    assert max(np.mean(truth < low), np.mean(truth > high)) <= np.exp(-LEVEL)
    assert np.median(high - low) < {"memorised": 0.4, "coarse bins": 0.6}.get(trouble, 0.2)


def test_there_is_no_bound_if_no_row_scores_as_high_as_the_guess_goes():
    curve = Curve(np.array([[900.0, 50, 0], [100, 400, 0]]), np.zeros(3, bool), np.array([0.3, 0.9, np.nan]))
    reach = precisions.reaches((curve, curve), curve.counts.sum(axis=1), np.zeros(2), 10, LEVEL, True)
    assert reach.tolist() == [1, 1]
