"""Lemma 5: a few rows of any dataset answer given queries nearly as it does."""

import numpy as np
from numpy.typing import ArrayLike

from daskholdout import _arguments as arguments
from daskholdout._arrays import Ints
from daskholdout._mechanisms import matrices, multisets
from daskholdout._mechanisms.guessers import checked_tolerance


def small_witness(queries: ArrayLike, database: ArrayLike, *, tolerance: float, seed: int = 0) -> Ints:
    """A histogram of ceil(ln(4k) / (2 tolerance²)) of the database's rows, within tolerance on all k queries.

    Rows are drawn with replacement until they fit, which each draw does at least half the time.

    Examples:
        >>> int(dh.theory.small_witness([[1, 0]], [700, 300], tolerance=0.1).sum())
        70
    """
    matrix, tolerance = matrices.statistical_queries(queries), checked_tolerance(tolerance)
    counts = matrices.histogram("database", database, matrix.shape[1])
    rng = np.random.default_rng(arguments.whole("seed", seed, 0))
    size, present = multisets.sample_size(len(matrix), tolerance), np.flatnonzero(counts)
    shares, witness = counts / counts.sum(), np.zeros_like(counts)
    while True:
        witness[present] = rng.multinomial(size, shares[present])
        if np.abs(matrix @ (witness / size - shares)).max() <= tolerance:
            return witness
