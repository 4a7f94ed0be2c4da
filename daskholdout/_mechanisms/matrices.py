"""Query classes and databases as plain arrays, checked on the way in."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from daskholdout._arrays import Floats, Ints
from daskholdout.errors import UsageError

MAX_ROWS = 2**53


def statistical_queries(queries: ArrayLike) -> Floats:
    matrix = _numbers(queries)
    if matrix is None or matrix.ndim != 2 or not ((matrix >= 0) & (matrix <= 1)).all():
        raise UsageError(
            "queries must be a matrix of numbers from 0 to 1, with a row for each query and a column "
            "for each point, such as [[1, 0, 0], [1, 1, 0]]."
        )
    return matrix.astype(np.float64)


def predicates(queries: ArrayLike) -> NDArray[np.bool_]:
    matrix = statistical_queries(queries)
    if not ((matrix == 0) | (matrix == 1)).all():
        raise UsageError("Only predicates shatter, so queries must hold only 0 and 1. Compare the others.")
    return matrix.astype(np.bool_)


def distinct_rows(matrix: NDArray[np.bool_]) -> NDArray[np.bool_]:
    return matrix[list({row.tobytes(): at for at, row in enumerate(matrix)}.values())]


def histogram(name: str, counts: ArrayLike, points: int) -> Ints:
    return _counts(counts, 1, points, f"{name} must be")


def histograms(name: str, counts: ArrayLike, points: int) -> Ints:
    return _counts(counts, 2, points, f"{name} must be a matrix in which each row is")


def _counts(counts: ArrayLike, dimensions: int, points: int, subject: str) -> Ints:
    array = _numbers(counts)
    if (
        array is None
        or array.ndim != dimensions
        or array.shape[-1] != points
        or not ((array >= 0) & (array == np.floor(array))).all()
        or not (((rows := array.sum(axis=-1, dtype=np.float64)) > 0) & (rows < MAX_ROWS)).all()
    ):
        raise UsageError(
            f"{subject} a histogram: a whole count of rows for each of the {points:,} points, not all zero."
        )
    return array.astype(np.int64)


def _numbers(values: ArrayLike) -> NDArray[Any] | None:
    try:
        array = np.asarray(values)
    except ValueError:
        return None
    return array if array.size and array.dtype.kind in "biuf" else None
