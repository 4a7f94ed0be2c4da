"""Each experiment yields one record for each run of each holdout. Within a run, holdouts share a sample."""

import math

import numpy as np

from benchmarks.validity import analysts
from benchmarks.validity.holdouts import (
    Ladder,
    Plain,
    Splitting,
    SplittingByQuery,
    Thresholdout,
    single_use,
    splitting_capacity,
)
from benchmarks.validity.ours import Ours
from benchmarks.validity.populations import Coins, Normals, generators
from daskholdout import theory
from daskholdout._mechanisms import bounds

MARGIN, NOISE = 0.1, 0.01
SELECTED = [10, 20, 50, 100, 200, 300, 400, 500]
# Blum and Hardt's reported losses, each a mean of 5 runs, by number of submissions.
PUBLISHED_LOSS = {
    "plain": {100: 0.46695, 200: 0.45225, 400: 0.42745},
    "Ladder": {100: 0.49035, 200: 0.48640, 400: 0.48425},
}
# Median queries answered by Rogers et al.'s own implementation, by rows in all. Not figures from their paper.
THEIR_GUESS_AND_CHECK = {
    "ours": {5_000: 80, 10_000: 305, 30_000: 2_123},
    "ours, noisy guess": {5_000: 91, 10_000: 450, 30_000: 4_619},
}


def feature_selection(runs, n=10_000, features=10_000):
    queries = features + len(SELECTED)
    for shifted in (0, 20):
        for rng in generators(runs, 1, shifted):
            sample = Normals(rng, n, 0.06 * (np.arange(features) < shifted))
            holdouts = {
                "plain": Plain(n, queries),
                "Thresholdout": Thresholdout(n, rng),
                "splitting by batch": Splitting(n, queries, batches=2),
                "ours": Ours(n),
            }
            for name, holdout in holdouts.items():
                answers = analysts.select_features(holdout, sample, SELECTED)
                for at, k in enumerate(SELECTED, features):
                    record = _record(holdout, answers, at)
                    record |= {"first_width": _half_width(answers, 0), "first_single_use": single_use(1, n)}
                    yield {"shifted": shifted, "holdout": name, "k": k} | record


def boosting(runs, n=4_000, submissions=(100, 200, 400)):
    for k in submissions:
        for rng in generators(runs, 2, k):
            coins = Coins(rng, n, k)
            holdouts = {
                "plain": Plain(n, k + 1),
                "Ladder": Ladder(n),
                "Thresholdout": Thresholdout(n, rng),
                "splitting by batch": Splitting(n, k + 1, batches=2),
                "ours": Ours(n),
                "ours, tight tolerance": Ours(n, guess=0.5, tolerance=0.004),
            }
            for name, holdout in holdouts.items():
                record = _record(holdout, analysts.boost(holdout, coins, k))
                yield {"k": k, "holdout": name, "loss": 1 - record["value"]} | record


def fixed_margin(runs, sizes=(5_000, 10_000, 30_000)):
    """`runs` is for the largest size. Smaller ones are cheaper and vary more, so they get more."""
    for rows in sizes:
        n, every_row, horizon = rows // 2, slice(0, rows), rows // 4
        by_query = splitting_capacity(rows, MARGIN, lambda queries: queries)
        by_batch = splitting_capacity(rows, MARGIN, lambda queries: np.sqrt(queries).astype(int))
        for rng in generators(runs * max(sizes) // rows, 3, rows):
            coins = Coins(rng, n, horizon)
            holdouts = {
                "plain": (Plain(n, horizon, MARGIN, every_row), horizon),
                "Thresholdout": (Thresholdout(n, rng, MARGIN), horizon),
                "splitting by query": (SplittingByQuery(n, by_query, MARGIN, every_row), by_query),
                "splitting by batch": (
                    Splitting(n, by_batch, math.isqrt(by_batch), MARGIN, every_row),
                    by_batch,
                ),
                "ours": (Ours(n, margin=MARGIN), horizon),
                "ours, noisy guess": (Ours(n, rng, margin=MARGIN, noise=NOISE), horizon),
            }
            for name, (holdout, queries) in holdouts.items():
                answers = analysts.vote(holdout, coins, queries, analysts.squares(queries))
                yield {"rows": rows, "holdout": name, "horizon": horizon} | _within(MARGIN, holdout, answers)


def guess_noise(runs, n=5_000, horizon=2_500):
    squares = analysts.squares(horizon)
    kinds = {
        "votes by the answers": (MARGIN, squares, False),
        "votes by train": (MARGIN, squares, True),
        # At a margin of 0.1 this analyst outlasts the horizon.
        "never votes, margin 0.065": (0.065, [], False),
    }
    for rng in generators(runs, 4):
        coins = Coins(rng, n, horizon)
        for analyst, (margin, votes, reads_train) in kinds.items():
            for noise in (0, 0.005, 0.01, 0.02):
                holdout = Ours(n, rng, margin=margin, noise=noise)
                # One batch of all the queries would be answered whole or refused whole.
                answers = analysts.vote(holdout, coins, horizon, votes, reads_train, pauses=squares)
                yield {"analyst": analyst, "noise": noise} | _within(margin, holdout, answers)


def non_adaptive(runs, n=10_000, budgets=range(1, 7)):
    """The lectures' machine is asked about unrelated fair coins, at their tolerance, until it halts."""
    for budget in budgets:
        tolerance = bounds.lecture_tolerance(n, budget)
        for rng in generators(runs, 5, budget):
            machine, missed = theory.GuessAndCheck(budget, n=n), False
            while not machine.halted:
                value, guess = (rng.binomial(n, 0.5, 2) / n).tolist()
                estimate = machine.check(value, guess=guess, tolerance=tolerance)
                missed |= not estimate.low <= 0.5 <= estimate.high
            yield {
                "budget": budget,
                "answered": machine.checks,
                "expected": budget / math.erfc(budget**0.5),
                "missed": missed,
                "width": (estimate.high - estimate.low) / 2,
                "single_use": single_use(0.25, n),
            }


def linear_attack(runs, n=10_000):
    for features in (100, 400, 1_600):
        for rng in generators(runs, 6, features):
            coins = Coins(rng, n, features)
            for name, holdout in {"plain": Plain(n, features + 1), "ours": Ours(n)}.items():
                answers = analysts.vote(holdout, coins, features + 1, [features + 1])
                yield {"features": features, "holdout": name} | _record(holdout, answers)


def milder_analyst(runs, n=10_000, queries=2_000):
    """The votes are spread over the second half, where each overfits train. The last query is never one."""
    worst_case = theory.theorem4_bound(n=n, queries=queries, budget=100)
    for rng in generators(runs, 7):
        coins = Coins(rng, n, queries)
        for votes in (0, 1, 3, 10, 30, 99):
            holdout, numbers = Ours(n), np.linspace(queries // 2, queries - 1, votes).astype(int)
            answers = analysts.vote(holdout, coins, queries, numbers.tolist())
            yield {"votes": votes, "theorem4": worst_case} | _record(holdout, answers)


def _record(holdout, answers, at=-1):
    """What holds of the whole run, and the answer numbered `at`."""
    return {
        "answered": len(answers.value),
        "missed": math.nan if np.isnan(answers.low).all() else float(answers.missed.any()),
        "spent": holdout.spent,
        "paid": holdout.paid,
        "single_use": single_use(answers.truth[at] * (1 - answers.truth[at]), holdout.n),
        "value": answers.value[at],
        "truth": answers.truth[at],
        "low": answers.low[at],
        "high": answers.high[at],
        "width": _half_width(answers, at),
    }


def _within(margin, holdout, answers):
    """Counts the answers before the first whose interval misses or is too wide."""
    answered = int(np.append(answers.missed | answers.exceed(margin), True).argmax())
    error = np.median(abs(answers.value - answers.truth)[:answered]) if answered else math.nan
    return _record(holdout, answers) | {"answered": answered, "error": error}


def _half_width(answers, at):
    return (answers.high[at] - answers.low[at]) / 2
