"""Private release on domains small enough to list every database and every output."""

import itertools
import math
import random
from collections import Counter
from fractions import Fraction
from functools import cache
from unittest import mock

import numpy as np
import pytest
from scipy import optimize, sparse, stats

from daskholdout import theory
from daskholdout._mechanisms import mwem, net, sampling
from daskholdout._mechanisms.private import ReleasePlan
from daskholdout._mechanisms.workload import Block, Workload
from daskholdout.errors import DataError, UsageError

# Queries, n, epsilon, alpha.
CASES = {
    "one query": ([[1, 0]], 40, 1.0, 0.1),
    "thresholds": ([[1, 0, 0], [1, 1, 0]], 9, 4.0, 0.2),
    "two cells alike": ([[1, 1, 0, 0], [0, 0, 1, 0], [1, 1, 0, 0]], 4, 0.3, 0.25),
    "the net is every database": ([[1, 0, 0], [0, 1, 0], [0, 0, 1]], 4, 0.5, 0.01),
}


def workload_of(matrix):
    return Workload((matrix.shape[1],), [Block.of((0,), range(len(matrix)), matrix)])


def plan_of(queries, n, epsilon, alpha=None, **options):
    return ReleasePlan(workload_of(np.array(queries)), n=n, epsilon=epsilon, alpha=alpha, **options)


def law_of(plan, database):
    """Runs the release down every path of its two draws. The first draw's own law is tested with it."""
    law, source = Counter(), mock.Mock()
    with mock.patch.object(sampling, "exponential", return_value=0) as first:
        source.randrange.return_value = 0
        plan.run(database, source=source)
        losses, rate, counts, _ = first.call_args.args
        weights = [count * math.exp(-rate * loss) for loss, count in zip(losses, counts, strict=True)]
        for first.return_value, count in enumerate(counts):
            for source.randrange.return_value in range(count):
                output = tuple(plan.run(database, source=source).counts.tolist())
                assert source.randrange.call_args.args == (count,)
                law[output] += weights[first.return_value] / sum(weights) / count
    return law


@cache
def enumerated(case):
    """All databases, all outputs, and each output's probability and distance for each database."""
    queries, n, *_ = CASES[case]
    plan, databases = plan_of(*CASES[case]), theory.all_databases(cells=len(queries[0]), n=n)
    laws = [law_of(plan, each) for each in databases]
    outputs = sorted(set().union(*laws))
    assert len(outputs) == plan.members
    distances = [[theory.query_distance(queries, each, output) for output in outputs] for each in databases]
    return databases, outputs, np.array([[law[y] for y in outputs] for law in laws]), np.array(distances)


def neighbours(databases):
    return np.nonzero(np.abs(databases[:, None] - databases).sum(axis=2) == 2)


@pytest.mark.parametrize("case", CASES)
def test_the_law_is_the_exponential_mechanism_over_a_net(case):
    _, n, epsilon, alpha = CASES[case]
    _, _, law, distances = enumerated(case)
    weights = np.exp(-epsilon * n * distances / 2)
    np.testing.assert_allclose(law, weights / weights.sum(axis=1, keepdims=True), rtol=1e-12)
    assert distances.min(axis=1).max() <= alpha


@pytest.mark.parametrize("case", CASES)
def test_no_neighbour_moves_any_output_by_more_than_epsilon(case):
    databases, _, law, _ = enumerated(case)
    first, second = neighbours(databases)
    assert CASES[case][2] / 2 < np.log(law[first] / law[second]).max() <= CASES[case][2]


@pytest.mark.parametrize(("case", "beta"), [("one query", 0.9), ("thresholds", 0.5)])
def test_the_guarantee_holds_for_every_database(case, beta):
    guarantee = plan_of(*CASES[case], beta=beta).guarantee
    _, _, law, distances = enumerated(case)
    assert guarantee == (2 * CASES[case][3], beta)
    assert 0 < (law * (distances > guarantee.error)).sum(axis=1).max() <= beta


def test_the_guarantee_starts_at_the_sufficient_size():
    queries = [[1, 0, 0], [1, 1, 0]]
    sizes = theory.release_sizes(queries=2, atoms=3, error=0.2, epsilon=1)
    assert sizes.sufficient == math.ceil(2 * math.log(math.comb(7 + 2, 2) / 0.05) / 0.1)
    short, enough = (plan_of(queries, n, 1, 0.1) for n in (sizes.sufficient - 1, sizes.sufficient))
    assert (short.guarantee, enough.guarantee) == (None, (0.2, 0.05))
    assert f"No accuracy guarantee holds: an error of 0.2 needs {sizes.sufficient} rows" in short.statement
    answers = theory.all_databases(cells=3, n=sizes.sufficient) @ np.transpose(queries) / sizes.sufficient
    outputs = np.array(list(law_of(enough, np.array([0, 0, sizes.sufficient])))) @ np.transpose(queries) / 7
    distances = np.abs(answers[:, None] - outputs).max(axis=2)
    weights = np.exp(-sizes.sufficient * distances / 2)
    assert ((weights * (distances > 0.2)).sum(axis=1) / weights.sum(axis=1)).max() <= 0.05


@pytest.mark.parametrize("atoms", [2, 3, 4, 5])
def test_the_net_reaches_every_database_on_every_possible_query(atoms):
    queries = np.array(list(itertools.product([0, 1], repeat=atoms)))
    databases = theory.all_databases(cells=atoms, n=12) @ queries.T / 12
    for alpha in (0.5, 0.3, 0.25, 0.2):
        points = net.net_points(len(queries), atoms, alpha)
        members = theory.all_databases(cells=atoms, n=points) @ queries.T / points
        assert np.abs(databases[:, None] - members).max(axis=2).min(axis=1).max() <= alpha + 1e-12


def test_the_reference_draw():
    law = law_of(plan_of([[1, 0]], 20, 1, 0.05), np.array([0, 20]))
    assert law[0, 10] / (law[0, 10] + law[1, 9]) == pytest.approx(0.731058579)


def test_whole_releases_follow_the_law():
    databases, outputs, law, _ = enumerated("two cells alike")
    plan, source = plan_of(*CASES["two cells alike"]), random.Random(1)
    drawn = Counter(tuple(plan.run(databases[7], source=source).counts.tolist()) for _ in range(1500))
    assert stats.chisquare([drawn[each] for each in outputs], 1500 * law[7]).pvalue > 0.01


def test_chunks_do_not_change_the_law(monkeypatch):
    databases, outputs, law, _ = enumerated("the net is every database")
    monkeypatch.setattr(net, "_FEWEST_IN_CHUNK", 4)
    chunked = law_of(plan_of(*CASES["the net is every database"]), databases[4])
    np.testing.assert_allclose([chunked[each] for each in outputs], law[4], rtol=1e-12)


@pytest.mark.parametrize("case", ["two cells alike", "the net is every database"])
def test_lemma_16_bounds_every_posterior(case):
    (_, n, epsilon, _), (databases, _, law, _) = CASES[case], enumerated(case)
    rng = np.random.default_rng(0)
    for size in (12, len(databases)):
        chosen = law[rng.permutation(len(databases))[:size]]
        likeliest = np.sort(chosen / chosen.sum(axis=0), axis=0)[::-1].cumsum(axis=0).max(axis=1)
        bounds = [theory.posterior_bound((at + 1) / size, epsilon=epsilon, n=n) for at in range(size)]
        assert 1 / size < likeliest[0] <= bounds[0] == pytest.approx(math.exp(epsilon * n) / size)
        assert (likeliest <= np.array(bounds) + 1e-12).all()


def best_success(queries, n, epsilon, error):
    """The greatest 1 - beta of any private mechanism whatever, by linear programming over its law."""
    databases = theory.all_databases(cells=len(queries[0]), n=n)
    totals, reach = databases @ np.transpose(queries), math.floor(2 * Fraction(str(error)) * n)
    # An output is as good as the set of databases that it is right for, which a box of answers holds.
    corners = np.array(list(itertools.product(range(n + 1 - reach), repeat=len(queries))))
    right = np.unique(
        ((totals >= corners[:, None]) & (totals <= corners[:, None] + reach)).all(axis=2), axis=0
    )
    first, second = neighbours(databases)
    rows, outputs = np.eye(len(databases)), len(right)
    private = sparse.kron(rows[first] - math.exp(epsilon) * rows[second], sparse.eye(outputs))
    useful = -sparse.block_diag(right.T[:, None].astype(float))
    result = optimize.linprog(
        [0] * useful.shape[1] + [-1],
        sparse.bmat([[private, None], [useful, np.ones((len(rows), 1))]]),
        np.zeros(private.shape[0] + len(rows)),
        np.hstack([np.kron(rows, np.ones(outputs)), np.zeros((len(rows), 1))]),
        np.ones(len(rows)),
    )
    return -result.fun


@pytest.mark.parametrize(
    ("atoms", "n", "epsilon", "error"), [(2, 8, 0.1, 0.05), (3, 4, 0.2, 0.1), (3, 4, 0.1, 0.2)]
)
def test_the_converse_binds_the_best_mechanism(atoms, n, epsilon, error):
    queries = np.eye(atoms)
    packing = theory.packing(queries, theory.all_databases(cells=atoms, n=n), alpha=2 * error, exact=True)
    beta = 1 - best_success(queries, n, epsilon, error)
    assert 0 < theory.least_epsilon_n(len(packing), beta=beta) <= epsilon * n


@pytest.mark.parametrize(("atoms", "epsilon", "error"), [(2, 1, 0.1), (2, 0.4, 0.3), (3, 1.5, 0.2)])
def test_no_mechanism_succeeds_below_the_necessary_size(atoms, epsilon, error):
    sizes = theory.release_sizes(queries=atoms - 1, atoms=atoms, error=error, epsilon=epsilon)
    queries = np.eye(atoms)[1:]
    assert 4 < sizes.necessary < sizes.sufficient
    assert max(best_success(queries, n, epsilon, error) for n in range(1, sizes.necessary)) < 0.95
    if atoms == 2:
        assert best_success(queries, 3 * sizes.necessary, epsilon, error) > 0.95


def test_the_bounds_by_size_and_by_dimension():
    aim = {"error": 0.2, "epsilon": 1}
    assert theory.rows_by_net_size(1000, **aim) == pytest.approx(198.069751)
    assert theory.rows_by_net_size(10**400, **aim) == pytest.approx(20 * (400 * math.log(10) + math.log(20)))
    for queries, cells in [(1, 2), (1, 10**6), (50, 8), (10**9, 1000)]:
        points = math.ceil(math.log(4 * queries) / (2 * 0.1**2))
        by_net = theory.rows_by_net_size(cells**points, **aim)
        assert by_net <= theory.rows_by_class_size(queries, cells=cells, **aim) <= 4 * by_net
    points = theory.vc_sample_size(3, alpha=0.1)
    assert theory.rows_by_vc_dimension(3, cells=9, **aim) == pytest.approx(
        theory.rows_by_net_size(9**points, **aim)
    )
    for size, enough in [(points, True), (points * 85 // 100, False)]:
        subsets = sum(math.comb(2 * size, chosen) for chosen in range(4))
        assert (4 * subsets * math.exp(-(0.1**2) * size / 8) < 1) is enough


def marginals(shape, k):
    blocks, count = [], 0
    for axes in itertools.combinations(range(len(shape)), k):
        size = math.prod(shape[at] for at in axes)
        blocks.append(Block.of(axes, range(count, count := count + size), np.eye(size)))
    return Workload(shape, blocks)


@pytest.mark.parametrize(
    ("workload", "rounds"),
    [
        (marginals((2, 3, 2), 2), 2),
        (marginals((2, 3, 2), 1), 3),
        (workload_of(np.random.default_rng(0).random((5, 24)) < 0.4), 3),
    ],
)
def test_mwem_sees_the_data_only_through_steps_that_add_up_to_epsilon(workload, rounds):
    """With the steps' results held fixed, each neighbour gives the same table, at a bounded cost."""

    def replay(histogram):
        choices, measures = [], []

        def exponential(losses, rate, counts, source):
            choices.append((np.array(losses), rate))
            return len(losses) - 1

        def laplace(counts, sensitivity, epsilon):
            measures.append((counts, epsilon / sensitivity))
            return np.arange(len(counts)) * 9

        with mock.patch.multiple(sampling, exponential=exponential, laplace=laplace):
            return plan.run(histogram).counts, choices, measures

    histogram = np.random.default_rng(1).integers(1, 30, workload.cells)
    plan = ReleasePlan(workload, n=int(histogram.sum()), epsilon=0.7, method="mwem", rounds=rounds)
    (table, choices, measures), costs = replay(histogram), []
    for leaves, joins in itertools.permutations(np.eye(workload.cells, dtype=int)[[0, 1, 3, 5, 8, 11]], 2):
        other_table, other_choices, other_measures = replay(histogram - leaves + joins)
        assert np.array_equal(table, other_table)
        choosing, measuring = (
            zip(choices, other_choices, strict=True),
            zip(measures, other_measures, strict=True),
        )
        costs.append(
            sum(2 * rate * int(np.abs(a - b).max()) for (a, rate), (b, _) in choosing)
            + sum(rate * int(np.abs(a - b).sum()) for (a, rate), (b, _) in measuring)
        )
    assert Fraction(0.7) * 9 / 10 <= max(costs) <= Fraction(0.7)


def test_mwem_errs_less_than_the_noise_that_it_draws(monkeypatch):
    rng, workload, noises = np.random.default_rng(0), marginals((5, 6, 4, 3, 3, 3), 3), []

    def laplace(counts, sensitivity, epsilon):
        noises.append(stats.dlaplace(float(epsilon / sensitivity)).rvs(len(counts), rng))
        return counts + noises[-1]

    monkeypatch.setattr(sampling, "laplace", laplace)
    histogram = rng.multinomial(50_000, rng.dirichlet(np.full(workload.cells, 0.01)))
    release = ReleasePlan(workload, n=50_000, epsilon=1, method="mwem").run(histogram)
    worst = np.abs(workload.totals(release.counts - histogram)).max()
    assert worst < 0.5 * np.abs(np.concatenate(noises)).max()


def test_mwem_learns_the_marginals():
    rng, workload = np.random.default_rng(0), marginals((4, 5, 3, 4), 2)
    histogram = rng.multinomial(200_000, rng.dirichlet(np.full(workload.cells, 0.1)))
    release = ReleasePlan(workload, n=200_000, epsilon=1, method="mwem").run(histogram)
    cube = histogram.reshape(workload.shape) / 200_000
    others = reversed(list(itertools.combinations(range(4), 2)))
    truths = np.concatenate([cube.sum(axis=axes).ravel() for axes in others])
    assert (release.counts.sum(), release.counts.min(), release.guarantee) == (200_000, 0, None)
    assert np.abs(release.answers - truths).max() < 0.003


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: plan_of(np.eye(40), 1000, 1, 0.05), r"about 10\^\d+ members.*mwem"),
        (lambda: plan_of(np.eye(2001), 1000, 1, 0.05), "kinds of row.*mwem"),
        (lambda: plan_of([[1, 0]], 9, 1), "too few for any accuracy guarantee"),
        (lambda: plan_of([[1, 0]], 9, 1, 0.1, method="mwem"), "Drop the other"),
        (lambda: plan_of([[1, 0]], 9, 1, 0.1, rounds=2), "Drop the other"),
        (lambda: plan_of([[1, 0]], 9, 0, 0.1), "epsilon must be greater than 0"),
        (lambda: plan_of([[1, 0]], 9, 1e9, 0.1), "epsilon must lie between"),
        (lambda: plan_of([[1, 0]], 9, 1, 1e-9), "alpha must be at least"),
        (lambda: plan_of([[1, 0]], 9, 1, method="mwme"), "Did you mean 'mwem'"),
        (lambda: plan_of([[1, 0]], 9, 1, method="mwem", rounds=999), "at most 200"),
        (lambda: theory.release_sizes(queries=2, atoms=5, error=0.1, epsilon=1), "at most 4 kinds"),
        (lambda: theory.rows_by_net_size(0, error=0.1, epsilon=1), "size must be a whole number"),
        (lambda: theory.rows_by_class_size(5, cells=2, error=1e-200, epsilon=1), "error must be at least"),
        (lambda: theory.posterior_bound(2, epsilon=1, n=1), "between 0 and 1"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(UsageError, match=message):
        call()


def test_the_default_alpha_is_the_finest_with_a_guarantee():
    queries = [[1, 0, 0], [1, 1, 0]]
    error = plan_of(queries, 5000, 1).guarantee.error
    assert plan_of(queries, 5000, 1, error / 2).guarantee == (error, 0.05)
    assert plan_of(queries, 5000, 1, error / 2 * 0.9).guarantee is None


def test_a_net_too_large_offers_an_alpha_that_fits():
    with pytest.raises(UsageError, match="give alpha=") as refusal:
        plan_of(np.eye(8), 10**6, 1, 0.001)
    offered = float(str(refusal.value).rpartition("alpha=")[2].rstrip("."))
    assert plan_of(np.eye(8), 10**6, 1, offered).members > 10**8


def test_mwem_without_opendp_is_refused_while_planning(monkeypatch):
    monkeypatch.setattr(mwem, "find_spec", lambda name: None)
    with pytest.raises(UsageError, match=r"\[privacy\] extra"):
        plan_of([[1, 0]], 9, 1, method="mwem")


def test_a_histogram_of_another_size_is_refused():
    with pytest.raises(DataError, match="planned for"):
        plan_of([[1, 0]], 9, 1, 0.1).run(np.array([5, 5]))
