"""The proof's union bound, added up over every history that a tiny holdout can give."""

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import cache

import numpy as np
import pyarrow as pa
import pytest

import daskholdout as dh
from daskholdout._core.account import DECISIONS, ESTIMATES, Account
from daskholdout._core.accountant import Accountant
from daskholdout._core.bands import BandAccount
from daskholdout._core.holdout import HoldoutSums
from daskholdout._core.scale import U
from daskholdout._core.sums import Sums
from daskholdout._data.columns import dtype_of
from daskholdout._mechanisms.plans import Allowance
from daskholdout._mechanisms.refusals import budget_spent
from daskholdout._mechanisms.reusable import anchors
from daskholdout._mechanisms.reusable.forecast import Guesses
from daskholdout._mechanisms.reusable.plan import ReusablePlan
from daskholdout._metrics.profile import Profile
from daskholdout._query.expr import Expr
from daskholdout._query.query import spec_of
from daskholdout._query.typecheck import Types
from daskholdout._study import answering

# A holdout is the number of rows of each of three kinds.
KINDS = pa.table({"a": [True, False, False], "b": [False, True, False], "c": [False, False, True]})
SIZE, GUESSING, DELTA, BUDGET = 16, (100, 100, 800), 0.9, 3
HOLDOUTS = [(a, b, SIZE - a - b) for a in range(SIZE + 1) for b in range(SIZE + 1 - a)]
TYPES = Types({field.name: dtype_of(field.type) for field in KINDS.schema})
a, b, c = map(dh.col, "abc")


def analyst(answers):
    """The next batch, or none."""
    if not answers:
        return [dh.rate(a).using(precise=True), dh.rate(b, where=~a).using(tolerance=0.3)]
    if len(answers) > 2:
        return []
    first, second = answers
    return [
        dh.gate(dh.rate(a), at_least=(first.low + 3 * first.high) / 4),
        dh.rate(b).using(guess=second.value or 0.5, tolerance=0.1),
        dh.compare(dh.rate(a if second.spent else b), dh.rate(c)),
        dh.ladder(dh.rate(c), name="c"),
    ]


@dataclass
class Past:
    """What a ledger would hold after these rounds."""

    rounds: tuple = ()

    def last_check(self):
        return sum(len(made.claims) for made in self.rounds)

    def memory(self):
        return self.rounds[-1].memory if self.rounds else {}

    def claims_by_key(self, keys):
        made = [pair for each in self.rounds for pair in zip(each.keys, each.claims, strict=True)]
        return {key: (at, claim) for at, (key, claim) in enumerate(made, 1) if key in keys}

    def spent_band_keys(self):
        return set()

    def best(self, board):
        return None


@dataclass
class Node:
    """One history, with the batch that follows it."""

    account: Account
    levels: np.ndarray
    outcomes: list  # the account after each
    views: list  # for each outcome, the distinct things that holdouts with it were shown


@pytest.fixture(scope="module")
def tree(evaluate):
    @cache
    def points(measure):
        where = Expr(measure.where) if measure.where else a | ~a
        values, is_in = evaluate(KINDS, Expr(measure.value).cast(float), where)
        return {kind: measure.range.point(values[kind]) for kind in range(3) if is_in[kind]}

    def sums(counts, measure):
        own = [(counts[kind], point) for kind, point in points(measure).items()]
        return Sums(*map(sum, zip(*[(n, n * at, n * (at * at // U)) for n, at in own], strict=True)))

    profile = Profile(TYPES, by_lectures_rule=False)
    profile.sums = lambda measures: [sums(GUESSING, measure) for measure in measures]

    def finished(account):
        return Node(account, account.levels(account.weights(np.zeros(1, int), np.ones(1), True)), [], [])

    def grow(holdouts, past, account, answers):
        if not (questions := list(map(answering.question_of, map(spec_of, analyst(answers))))):
            yield finished(account)
            return
        for question in questions:
            answering._build(question, profile)
        guessed = {measure: sums(GUESSING, measure) for measure in answering.measures_of(questions)}
        guesses, branches = Guesses(guessed, sum(GUESSING), SIZE, TYPES), defaultdict(list)
        left = BUDGET - sum(made.claims["spent"].sum() for made in past.rounds)
        for counts in holdouts:
            plan = ReusablePlan(questions, guesses, anchors.Anchors({}, {}, {}), past, account, "train", 0.0)
            holdout = HoldoutSums(lambda measure, counts=counts: sums(counts, measure))
            accountant = Accountant(holdout, account, BandAccount(DELTA))
            plan.run(accountant, Allowance(left, budget_spent(BUDGET)))
            if not accountant.has_looked:
                yield finished(account)
                return
            made, answer_maker = plan.made(accountant), answering.Answers(past)
            new = list(map(answer_maker.of, questions, plan.results()))
            shown = [[getattr(answer, name) for name in answer.__slots__] for answer in new]
            view = repr([shown, plan.stop, made.account, made.memory, made.claims.tolist(), made.causes])
            outcome = repr([made.claims[name].tolist() for name in ("cell", "widenings", "moved", "side")])
            branches[outcome].append((counts, view, made, new))
        firsts = [branch[0] for branch in branches.values()]
        outcomes = [accountant.closing(failed=True), *(made.account for _, _, made, _ in firsts)]
        views = [{view for _, view, _, _ in branch} for branch in branches.values()]
        # Checks that a stop discards take their weight too.
        yield Node(account, account.levels(account.weights(made.lanes, made.portions)), outcomes, views)
        yield finished(outcomes[0])
        for branch, (_, _, made, new) in zip(branches.values(), firsts, strict=True):
            counts = [each[0] for each in branch]
            yield from grow(counts, Past((*past.rounds, made)), made.account, [*answers, *new])

    return list(grow(HOLDOUTS, Past(), Account(DELTA), []))


def test_the_chances_to_miss_of_all_histories_add_up_to_at_most_delta(tree):
    assert len(tree) > 30
    assert sum(2 * np.exp(-node.levels).sum() for node in tree) <= DELTA
    # Without the prices they would not.
    assert sum(2 * np.exp(node.account.paid - node.levels).sum() for node in tree) > 5 * DELTA


def test_each_batchs_outcomes_have_chances_that_add_up_to_at_most_1(tree):
    totals = [sum(math.exp(node.account.paid - each.paid) for each in node.outcomes) for node in tree]
    assert 0.5 < max(totals) <= 1


def test_holdouts_with_the_same_outcomes_are_shown_the_same(tree):
    assert len(tree[0].views) < len(HOLDOUTS) and any(len(node.views) > 1 for node in tree[1:])
    assert {len(views) for node in tree for views in node.views} == {1}


def test_a_free_batch_and_its_error_have_chances_that_add_up_to_1():
    account = Account(DELTA, 2.0, (3, 0))
    for lanes in map(np.array, ([ESTIMATES], [DECISIONS], [ESTIMATES, DECISIONS])):
        closings = account.after(lanes, np.zeros(len(lanes))), account.after(lanes, None)
        assert sum(math.exp(account.paid - each.paid) for each in closings) == pytest.approx(1, abs=1e-12)
        assert closings[0].batches == closings[1].batches != account.batches


def test_the_weights_along_a_history_add_up_to_at_most_1_wherever_it_is_finished():
    rng, account, used = np.random.default_rng(0), Account(DELTA), 0.0
    for _ in range(300):
        lanes = rng.integers(0, 2, rng.integers(1, 4))
        portions = 1 / np.bincount(lanes)[lanes]
        assert 0.95 < used + account.weights(lanes, portions, is_last=True).sum() <= 1 + 1e-9
        used += account.weights(lanes, portions).sum()
        account = account.after(lanes, np.zeros(len(lanes)))


def test_a_last_batch_leaves_weight_for_its_own_failure():
    account, lanes, total = Account(DELTA), np.array([ESTIMATES]), 0.0
    for _ in range(10):
        total += account.weights(lanes, np.ones(1), is_last=True)[0] * math.exp(-account.paid)
        account = account.after(lanes, None)
    assert total <= 1 + 1e-12
