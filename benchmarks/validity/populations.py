"""Samples whose true means are known. Of a sample's 2n rows, the first n are train and the rest held out."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

# Sums of multiples of this are exact in float32, so a vote is the same in any order of addition.
WEIGHT_STEP = 2.0**-14


def generators(runs, *key):
    return (np.random.default_rng([*key, run]) for run in range(runs))


@dataclass
class Indicators:
    """A batch of queries, each 0 or 1 on every row."""

    values: np.ndarray  # queries by rows
    truth: np.ndarray
    range = (0.0, 1.0)

    def means(self, rows):
        values = self.values[:, rows]
        return values.sum(axis=1, dtype=np.int32) / values.shape[1]

    def variances(self, rows):
        means = self.means(rows)
        return means * (1 - means)


class Coins:
    """Fair ±1 features and a fair ±1 label, so that every classifier's true accuracy is one half."""

    def __init__(self, rng, n, features):
        self.n = n
        self.label = rng.choice([-1, 1], 2 * n)
        self._bits = np.frombuffer(rng.bytes(features * 2 * n // 8), np.uint8).reshape(features, -1)

    def agreements(self, start, stop):
        """For each of these features, 1 on the rows where it equals the label."""
        return np.unpackbits(self._bits[start:stop], axis=1)

    def lead(self, agreements, weights):
        """On each row, the weight of the features that vote for the true label, less that of the rest."""
        weights = np.float32(np.round(weights / WEIGHT_STEP) * WEIGHT_STEP)
        return 2 * (weights @ agreements.astype(np.float32)) - weights.sum()

    def correct(self, lead):
        """1 on the rows that a vote gets right. A tie predicts +1."""
        return np.where(lead == 0, self.label > 0, lead > 0).astype(np.uint8)[None]

    @staticmethod
    def batch(*values):
        values = np.vstack(values)
        return Indicators(values, np.full(len(values), 0.5))


class Normals:
    """Normal features and a fair ±1 label. As a batch, it asks each feature's correlation with the label.

    Only what an analyst's queries depend on is drawn. Feature times label is normal, so a block's mean is
    independent of its rows' deviations from that mean, and signed sums of deviations are normal too.
    That leaves out the clipping to `range`, which would touch one value in a million.
    """

    range = (-5.0, 5.0)
    _BLOCKS = 4

    def __init__(self, rng, n, shifts):
        self.n, self.truth, self._rng = n, shifts, rng
        self._block = 2 * n // self._BLOCKS
        self._means = shifts + rng.normal(0, self._block**-0.5, (self._BLOCKS, len(shifts)))

    def means(self, rows):
        assert rows.start % self._block == rows.stop % self._block == 0
        return self._means[rows.start // self._block : rows.stop // self._block].mean(axis=0)

    def variances(self, rows):
        return np.ones_like(self.truth)

    def accuracies(self, ranked, signs, sizes):
        """A batch: for each size k, the accuracy of the signed sum of the first k ranked features."""
        sizes = np.minimum(sizes, len(ranked))
        steps = self._rng.normal(size=(len(sizes), self._BLOCKS, self._block))
        steps -= steps.mean(axis=2, keepdims=True)
        deviations = np.cumsum(np.sqrt(np.diff(sizes, prepend=0))[:, None, None] * steps, axis=0)
        centres = np.cumsum(self._means[:, ranked] * signs, axis=1)[:, sizes - 1].T
        correct = (centres[:, :, None] + deviations > 0).reshape(len(sizes), -1)
        return Indicators(correct, ndtr(np.cumsum(self.truth[ranked] * signs)[sizes - 1] / np.sqrt(sizes)))
