"""How many rows a private release needs: enough for the Net Mechanism, and too few for any mechanism.

`error` and `beta` state the aim: except with probability beta, every answer is within the error.
The net that reaches it has spacing alpha = error / 2.
"""

import math
from bisect import bisect_left
from dataclasses import dataclass
from fractions import Fraction

from daskholdout import _arguments as arguments
from daskholdout._mechanisms import multisets
from daskholdout._mechanisms.net import LEAST_ALPHA, net_points, rows_needed
from daskholdout._mechanisms.private import checked_epsilon
from daskholdout.errors import UsageError

MAX_DIMENSION = 1_000_000


@dataclass(frozen=True)
class ReleaseSizes:
    """How many rows a private release needs, from above and from below.

    Examples:
        >>> dh.theory.release_sizes(queries=2, atoms=3, error=0.1, epsilon=1).sufficient
        312
    """

    sufficient: int  # with this many rows, the Net Mechanism reaches the aim
    necessary: int  # with fewer, no epsilon-private mechanism does


def rows_by_net_size(size: int, *, error: float, epsilon: float, beta: float = 0.05) -> float:
    """Theorem 1: rows that suffice, given a net of this size and of spacing error / 2.

    Examples:
        >>> round(dh.theory.rows_by_net_size(1000, error=0.1, epsilon=1))
        396
    """
    error, epsilon, beta = _aim(error, epsilon, beta)
    return rows_needed(_log_size("size", size), error / 2, beta, epsilon)


def rows_by_class_size(
    queries: int, *, cells: int, error: float, epsilon: float, beta: float = 0.05
) -> float:
    """Theorem 3 in its second form, with ln(4 * queries), which holds for a single query too.

    Examples:
        >>> round(dh.theory.rows_by_class_size(100, cells=16, error=0.1, epsilon=1))
        277773
    """
    error, epsilon, beta = _aim(error, epsilon, beta)
    logs = _log_size("cells", cells) * (math.log(4) + _log_size("queries", queries))
    return (16 * logs - 4 * math.log(beta)) / (epsilon * error**3)


def rows_by_vc_dimension(
    dimension: int, *, cells: int, error: float, epsilon: float, beta: float = 0.05
) -> float:
    """Theorem 8 with a constant: Theorem 1 for the net of all databases of `vc_sample_size` rows.

    Examples:
        >>> round(dh.theory.rows_by_vc_dimension(2, cells=16, error=0.1, epsilon=1))
        9244374
    """
    error, epsilon, beta = _aim(error, epsilon, beta)
    points = vc_sample_size(dimension, alpha=error / 2)
    return rows_needed(points * _log_size("cells", cells), error / 2, beta, epsilon)


def vc_sample_size(dimension: int, *, alpha: float) -> int:
    """Lemma 6 with a constant: some database of this many rows is within alpha of any given one.

    A sample of s rows misses with probability at most 4 S exp(-alpha² s / 8), if the class picks out S
    subsets of 2s points (Vapnik and Chervonenkis). By Sauer's lemma, S <= (2 e s / dimension)^dimension.

    Examples:
        >>> dh.theory.vc_sample_size(2, alpha=0.1)
        18424
    """
    if (dimension := arguments.whole("dimension", dimension, 0)) > MAX_DIMENSION:
        raise UsageError(f"dimension must be at most {MAX_DIMENSION:,}, not {dimension:,}.")
    alpha = _at_least("alpha", alpha, LEAST_ALPHA)

    def suffices(size: int) -> bool:
        subsets = dimension * (1 + math.log(2 * size / dimension)) if dimension else 0
        return 8 * (math.log(4) + subsets) < alpha * alpha * size

    sizes = range(max(1, dimension), 2**62)
    return sizes[bisect_left(sizes, True, key=suffices)]


def posterior_bound(prior: float, *, epsilon: float, n: int) -> float:
    """Lemma 16 and Corollary 17: the most belief in a set of databases that any output can leave.

    Examples:
        >>> round(dh.theory.posterior_bound(0.001, epsilon=0.1, n=10), 4)
        0.0027
    """
    if not 0 <= (prior := arguments.finite("prior", prior)) <= 1:
        raise UsageError(f"prior is a probability, so it must lie between 0 and 1, not {prior:g}.")
    exponent = arguments.positive("epsilon", epsilon) * arguments.whole("n", n)
    return math.exp(min(0.0, exponent + math.log(prior))) if prior else 0.0


def least_epsilon_n(packing_size: int, *, beta: float = 0.05) -> float:
    """Theorem 15: the least epsilon * n for a mechanism to be (alpha, beta)-useful.

    The packing is of databases of n rows, more than 2 * alpha apart.

    Examples:
        >>> round(dh.theory.least_epsilon_n(10), 2)
        2.25
    """
    return max(
        0.0, _log_size("packing_size", packing_size) + math.log1p(-arguments.probability("beta", beta))
    )


def release_sizes(
    *, queries: int, atoms: int, error: float, epsilon: float, beta: float = 0.05
) -> ReleaseSizes:
    """The sufficient and the necessary rows, for counting queries that tell `atoms` kinds of row apart.

    Examples:
        >>> dh.theory.release_sizes(queries=5, atoms=3, error=0.02, epsilon=1)
        ReleaseSizes(sufficient=2152, necessary=75)
    """
    error, epsilon, beta = _aim(error, epsilon, beta)
    queries, atoms = arguments.whole("queries", queries), arguments.whole("atoms", atoms)
    if (atoms - 1).bit_length() > queries:
        raise UsageError(f"{queries} queries tell at most {2**queries:,} kinds of row apart. Lower atoms.")
    log_size = multisets.log_count(net_points(queries, atoms, error / 2), atoms)
    return ReleaseSizes(
        math.ceil(rows_needed(log_size, error / 2, beta, epsilon)), _necessary(atoms, error, epsilon, beta)
    )


def _necessary(atoms: int, error: float, epsilon: float, beta: float) -> int:
    """The converse, for a packing whose databases differ in few rows.

    Put m = floor(2 * error * n) + 1 rows in one atom and leave the rest alone: a database for each atom, and
    their balls are disjoint. On any of them the mechanism lands in each other's ball with probability at
    least (1 - beta) * exp(-epsilon * m), and all of those misses together may come to no more than beta.
    """
    if atoms == 1 or error >= 0.5:
        return 1
    moved = math.ceil(math.log((atoms - 1) * (1 - beta) / beta) / epsilon)
    # The error is taken as it was written, so that 0.3 is no less than three tenths.
    return max(1, math.ceil((moved - 1) / (2 * Fraction(repr(error)))))


def _aim(error: float, epsilon: float, beta: float) -> tuple[float, float, float]:
    return (
        _at_least("error", error, 2 * LEAST_ALPHA),
        checked_epsilon(epsilon),
        _at_least("beta", beta, 1e-100),
    )


def _at_least(name: str, value: float, least: float) -> float:
    if (value := arguments.probability(name, value)) < least:
        raise UsageError(f"{name} must be at least {least:g}, not {value:g}.")
    return value


def _log_size(name: str, size: int) -> float:
    """Sizes of nets and classes are often far past 64 bits."""
    return math.log(size if type(size) is int and size > 0 else arguments.whole(name, size))
