"""Bounds from bands, against scikit-learn on the curve itself."""

import numpy as np
import pytest
from sklearn import metrics as sk

from benchmarks.validity.references import precision_at_recall
from daskholdout._core import curves


@pytest.mark.parametrize("seed", range(30))
def test_the_bounds_hold_for_any_curve_through_the_bands(seed):
    rng = np.random.default_rng(seed)
    y = np.append([True, False], rng.random(200) < rng.uniform(0.05, 0.8))
    score, band = np.round(rng.normal(y * rng.normal(1), 1), rng.integers(0, 3)), rng.choice([0, 0.02])

    def around(share):
        return tuple(np.clip([[share - band * rng.random()], [share + band * rng.random()]], 1e-300, 1))

    points = []
    for cut in np.unique(rng.choice(score, rng.integers(1, 30)))[::-1]:
        for is_tied, chosen in (
            [(0.0, score > cut), (1.0, score >= cut)] if rng.random() < 0.5 else [(0.0, score >= cut)]
        ):
            points += [(is_tied, is_tied), around(chosen[y].mean()), around(chosen[~y].mean())]
    operands = around(y.mean()), *points, (0.0, 0.0), (1.0, 1.0), (1.0, 1.0)
    low, high = curves.average_precision(*operands)
    assert low - 1e-12 <= sk.average_precision_score(y, score) <= high + 1e-12
    for recall in rng.random(5):
        low, high = curves.precision_at_recall((recall, recall), *operands)
        assert low - 1e-12 <= precision_at_recall(y, score, recall) <= high + 1e-12
