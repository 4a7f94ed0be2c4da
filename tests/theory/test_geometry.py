import itertools
import math
import subprocess
import sys
from fractions import Fraction

import numpy as np
import pytest

from daskholdout import theory
from daskholdout._theory import shattering
from daskholdout.errors import UsageError


def thresholds(points):
    return np.tri(points + 1, points, -1)


def intervals(points):
    ends = itertools.combinations(range(points + 1), 2)
    return np.array([[low <= at < high for at in range(points)] for low, high in ends])


def distance(queries, first, second):
    def mean(query, counts):
        return Fraction(int(query @ counts), int(sum(counts)))

    return max(abs(mean(query, first) - mean(query, second)) for query in np.array(queries, int))


def test_distances_and_balls_are_exact_at_a_tie():
    queries, databases = intervals(3), theory.all_databases(cells=3, n=10)
    assert len({tuple(each) for each in databases.tolist() if sum(each) == 10}) == len(databases) == 66
    for centre in ([1, 2, 7], [1, 1, 0], [5, 0, 1]):
        exact = [distance(queries, centre, each) for each in databases]
        assert [theory.query_distance(queries, centre, each) for each in databases] == list(map(float, exact))
        for tenths in range(11):
            inside = databases[[each <= Fraction(tenths, 10) for each in exact]]
            assert np.array_equal(theory.ball(queries, databases, centre=centre, alpha=tenths / 10), inside)


@pytest.mark.parametrize("seed", range(8))
def test_exact_nets_and_packings_match_a_search_of_all_subsets(seed):
    rng = np.random.default_rng(seed)
    queries, databases = rng.integers(0, 2, (4, 5)), rng.integers(1, 9, (11, 5)) ** 2
    near = np.array([[distance(queries, a, b) <= Fraction(1, 4) for a in databases] for b in databases])
    subsets = np.array(list(itertools.product([0, 1], repeat=len(databases))))
    neighbours = subsets @ near
    least = subsets[(neighbours >= 1).all(axis=1)].sum(axis=1).min()
    most = subsets[(neighbours * subsets <= 1).all(axis=1)].sum(axis=1).max()
    assert len(theory.net(queries, databases, alpha=0.25, exact=True)) == least
    assert len(theory.packing(queries, databases, alpha=0.25, exact=True)) == most


@pytest.mark.parametrize("queries", [thresholds(3), intervals(3), intervals(4)[:6], [[1, 1, 0, 0]]])
@pytest.mark.parametrize("sixths", [0, 1, 2, 3])
def test_lemma_21(queries, sixths):
    databases, alpha = theory.all_databases(cells=len(queries[0]), n=6), Fraction(sixths, 6)
    sizes = {}
    for exact in (False, True):
        net = theory.net(queries, databases, alpha=alpha, exact=exact)
        packing = theory.packing(queries, databases, alpha=alpha, exact=exact)
        for cover in (net, packing):
            assert all(len(theory.ball(queries, cover, centre=each, alpha=alpha)) for each in databases)
        assert all(distance(queries, *pair) > alpha for pair in itertools.combinations(packing, 2))
        sizes[exact] = len(net), len(packing)
    assert sizes[True][0] <= min(sizes[False]) <= sizes[False][1] <= sizes[True][1]
    assert sizes[True][1] <= len(theory.net(queries, databases, alpha=alpha / 2, exact=True))


@pytest.mark.parametrize(
    ("queries", "dimension"),
    [
        (thresholds(30), 1),
        (intervals(30), 2),
        (np.kron(intervals(5), intervals(5)), 4),
        (list(itertools.product([0, 1], repeat=9)), 9),
        ([[1, 0, 1]] * 100, 0),
    ],
)
def test_known_vc_dimensions(queries, dimension):
    found = theory.vc_dimension(queries)
    assert found.dimension == len(found.witness) == dimension
    assert len({tuple(row) for row in np.array(queries)[:, list(found.witness)]}) == 2**dimension


@pytest.mark.parametrize("seed", range(30))
def test_vc_dimension_matches_a_search_of_all_subsets(seed):
    rng = np.random.default_rng(seed)
    queries = rng.random((rng.integers(1, 50), 7)) < rng.uniform(0.1, 0.9)
    subsets = [each for size in range(8) for each in itertools.combinations(range(7), size)]
    shattered = [each for each in subsets if len({tuple(row) for row in queries[:, each]}) == 2 ** len(each)]
    assert [each for each in subsets if theory.shatters(queries, each)] == shattered
    found = theory.vc_dimension(queries)
    assert found.witness in shattered
    assert found.dimension == len(shattered[-1]) <= math.log2(len(queries))


def test_a_long_search_stops_with_what_it_knows(monkeypatch):
    monkeypatch.setattr(shattering, "MAX_STEPS", 50_000)
    with pytest.raises(UsageError, match="between 4 and 8"):
        theory.vc_dimension(np.kron(intervals(6), intervals(6)))


@pytest.mark.parametrize("seed", range(10))
def test_lemma_5_gives_a_small_witness(seed):
    rng = np.random.default_rng(seed)
    queries, database = rng.random((3, 40)).round(seed % 2), rng.integers(0, 2, 40) * rng.integers(1, 999, 40)
    for draw in range(30):
        witness = theory.small_witness(queries, database, tolerance=0.1, seed=draw)
        assert witness.sum() == math.ceil(math.log(4 * 3) / (2 * 0.1**2))
        assert not witness[database == 0].any()
        assert np.abs(queries @ witness / witness.sum() - queries @ database / database.sum()).max() <= 0.1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: theory.vc_dimension([1, 0]), "a row for each query"),
        (lambda: theory.vc_dimension([[1, 0], [1]]), "a row for each query"),
        (lambda: theory.vc_dimension([[]]), "a row for each query"),
        (lambda: theory.vc_dimension([["1"]]), "a row for each query"),
        (lambda: theory.vc_dimension([[1, np.nan]]), "from 0 to 1"),
        (lambda: theory.vc_dimension([[1, 0.5]]), "only 0 and 1"),
        (lambda: theory.shatters([[1, 0]], [2]), "from 0 to 1"),
        (lambda: theory.shatters([[1, 0]], [-1]), "at least 0"),
        (lambda: theory.shatters([[1, 0]], 1), "list of column numbers"),
        (lambda: theory.query_distance([[1, 0]], [1, 2, 3], [1, 2]), "first must be a histogram"),
        (lambda: theory.query_distance([[1, 0]], [1, 2], [0, 0]), "not all zero"),
        (lambda: theory.query_distance([[1, 0]], [1, 2], [0.5, 0.5]), "whole count"),
        (lambda: theory.query_distance([[1, 0]], [1, 2], [np.inf, 1]), "whole count"),
        (lambda: theory.net([[1, 0]], [1, 2], alpha=0.1), "each row is a histogram"),
        (lambda: theory.net([[1, 0]], [[1, 2]], alpha=-1), "at least 0"),
        (lambda: theory.all_databases(cells=50, n=50), r"about 10\^29 such"),
        (lambda: theory.packing(np.eye(3), theory.all_databases(cells=3, n=40), alpha=0, exact=True), "drop"),
        (lambda: theory.net(np.eye(3), theory.all_databases(cells=3, n=150), alpha=0), "limit is 10,000"),
        (lambda: theory.small_witness([[1, 0]], [1, 2], tolerance=0), "tolerance"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(UsageError, match=message):
        call()


def test_importing_loads_neither_scipy_nor_opendp():
    code = "import sys, daskholdout.theory; print(sorted({'scipy', 'opendp'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
