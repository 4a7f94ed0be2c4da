"""The query metric, and its balls, nets and packings. A database is a histogram over the points."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from daskholdout import _arguments as arguments
from daskholdout._arrays import Floats, Ints
from daskholdout._mechanisms import matrices, multisets
from daskholdout._mechanisms.multisets import Multisets
from daskholdout.errors import UsageError

MAX_COUNTS = 10_000_000
MAX_DATABASES = 10_000
MAX_COMPARISONS = 2_000_000_000
MAX_EXACT = 500
MAX_SECONDS = 30

Truths = NDArray[np.bool_]


def all_databases(*, cells: int, n: int) -> Ints:
    """Every histogram of `n` rows over so many points, one in each row of the result.

    Examples:
        >>> dh.theory.all_databases(cells=2, n=2).tolist()
        [[2, 0], [1, 1], [0, 2]]
    """
    cells, n = arguments.whole("cells", cells), arguments.whole("n", n)
    if cells * max(n, multisets.count(n, cells)) > MAX_COUNTS:
        raise UsageError(
            f"There are {multisets.count_in_words(n, cells)} such databases, and the limit is "
            f"{MAX_COUNTS:,} counts in all. Lower cells or n."
        )
    members = Multisets(n, cells)
    return members.between(0, members.size).T


def query_distance(queries: ArrayLike, first: ArrayLike, second: ArrayLike) -> float:
    """The most by which a query's mean differs between two databases.

    Examples:
        >>> dh.theory.query_distance([[1, 0]], [3, 1], [1, 3])
        0.5
    """
    matrix = matrices.statistical_queries(queries)
    pair = [
        matrices.histogram(name, each, matrix.shape[1])
        for name, each in [("first", first), ("second", second)]
    ]
    return float(_Space(matrix, np.array(pair)).distances(0)[1])


def ball(queries: ArrayLike, databases: ArrayLike, *, centre: ArrayLike, alpha: float) -> Ints:
    """Those of the databases that lie within `alpha` of the centre.

    Examples:
        >>> queries, databases = [[1, 0]], dh.theory.all_databases(cells=2, n=4)
        >>> dh.theory.ball(queries, databases, centre=[4, 0], alpha=0.25).tolist()
        [[4, 0], [3, 1]]
    """
    matrix, members, alpha = _checked(queries, databases, alpha)
    space = _Space(matrix, np.vstack([matrices.histogram("centre", centre, matrix.shape[1]), members]))
    return members[space.distances(0)[1:] <= alpha]


def net(queries: ArrayLike, databases: ArrayLike, *, alpha: float, exact: bool = False) -> Ints:
    """Some of the databases, such that each of the others is within `alpha` of one. The fewest, if exact.

    Examples:
        >>> queries, databases = [[1, 0]], dh.theory.all_databases(cells=2, n=4)
        >>> len(dh.theory.net(queries, databases, alpha=0.25, exact=True))
        2
    """
    members, near = _nearness(queries, databases, alpha, exact)
    if exact:
        return members[_solve(1, near, 1, np.inf)]
    chosen, gains, waiting = [], near.sum(axis=1), np.ones(len(near), np.bool_)
    while waiting.any():
        chosen.append(best := int(gains.argmax()))
        covered = near[best] & waiting
        gains -= near[covered].sum(axis=0)
        waiting &= ~covered
    return members[sorted(chosen)]


def packing(queries: ArrayLike, databases: ArrayLike, *, alpha: float, exact: bool = False) -> Ints:
    """Some of the databases, each more than `alpha` from the others. The most, if exact.

    No database can be added to it, so it is a net as well.

    Examples:
        >>> queries, databases = [[1, 0]], dh.theory.all_databases(cells=2, n=4)
        >>> dh.theory.packing(queries, databases, alpha=0.25, exact=True).tolist()
        [[4, 0], [2, 2], [0, 4]]
    """
    members, near = _nearness(queries, databases, alpha, exact)
    if exact:
        return members[_solve(-1, np.array(list(_cliques(near))), 0, 1)]
    chosen, losses, free = [], near.sum(axis=1), np.ones(len(near), np.bool_)
    while free.any():
        chosen.append(best := int(np.flatnonzero(free)[losses[free].argmin()]))
        blocked = near[best] & free
        losses -= near[blocked].sum(axis=0)
        free &= ~blocked
    return members[sorted(chosen)]


class _Space:
    def __init__(self, matrix: Floats, members: Ints) -> None:
        if len(matrix) * len(members) > 10 * MAX_COUNTS:
            raise UsageError(f"Queries times databases must be at most {10 * MAX_COUNTS:,}. Give fewer.")
        self.totals, self.rows = matrix @ members.T, members.sum(axis=1).astype(np.float64)

    def distances(self, at: int) -> Floats:
        # One division of whole numbers, so that 3 rows in 10 are within 0.3.
        gaps = np.abs(self.totals * self.rows[at] - self.totals[:, at, None] * self.rows)
        return np.asarray(gaps.max(axis=0) / (self.rows * self.rows[at]))


def _checked(queries: ArrayLike, databases: ArrayLike, alpha: float) -> tuple[Floats, Ints, float]:
    matrix = matrices.statistical_queries(queries)
    if (alpha := arguments.finite("alpha", alpha)) < 0:
        raise UsageError(f"alpha is a distance, so it must be at least 0, not {alpha:g}.")
    return matrix, matrices.histograms("databases", databases, matrix.shape[1]), alpha


def _nearness(queries: ArrayLike, databases: ArrayLike, alpha: float, exact: bool) -> tuple[Ints, Truths]:
    """One database for each distinct list of answers, and which pairs of them are within alpha."""
    matrix, members, alpha = _checked(queries, databases, alpha)
    space = _Space(matrix, members)
    members = members[np.sort(np.unique(space.totals / space.rows, axis=1, return_index=True)[1])]
    most = min(MAX_EXACT if exact else MAX_DATABASES, int((MAX_COMPARISONS / len(matrix)) ** 0.5))
    if len(members) > most:
        raise UsageError(
            f"The queries tell {len(members):,} of the databases apart, and the limit is {most:,}. "
            f"Give fewer{', or drop exact=True' if most == MAX_EXACT else ''}."
        )
    space = _Space(matrix, members)
    return members, np.array([space.distances(at) <= alpha for at in range(len(members))])


def _cliques(near: Truths) -> Iterator[Truths]:
    """Sets of mutually near databases that cover every near pair: far tighter constraints than the pairs."""
    uncovered = near.copy()
    for first in range(len(near)):
        while uncovered[first].any():
            clique, candidates = np.zeros(len(near), np.bool_), near[first].copy()
            while candidates.any():
                preferred = candidates & uncovered[first]
                added = (preferred if preferred.any() else candidates).argmax()
                candidates &= near[added]
                clique[added], candidates[added] = True, False
            uncovered[np.ix_(clique, clique)] = False
            yield clique


def _solve(cost: int, sets: NDArray[Any], least: float, most: float) -> Truths:
    """The cheapest choice of columns with between `least` and `most` of them in each set."""
    from scipy.optimize import milp

    result = milp(
        np.full(sets.shape[1], cost),
        integrality=1,
        bounds=(0, 1),
        constraints=(sets, least, most),
        options={"time_limit": MAX_SECONDS, "mip_rel_gap": 0},
    )
    if not result.success:
        raise UsageError(
            f"No optimum was proved in {MAX_SECONDS} seconds. Give fewer databases, or drop exact=True."
        )
    return np.asarray(result.x > 0.5)
