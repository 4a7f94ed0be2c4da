"""The proof, added up over every history that a tiny holdout can give: true and false claims, and errors."""

import math
from collections import defaultdict
from dataclasses import dataclass
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest
from scipy.stats import multinomial

from daskholdout._core.account import Account
from daskholdout._core.accountant import Accountant
from daskholdout._core.holdout import HoldoutSums
from daskholdout._core.scale import UNIT, Range, U
from daskholdout._core.sums import Sums
from daskholdout._mechanisms.plans import Allowance, Earlier, Question
from daskholdout._mechanisms.refusals import budget_spent
from daskholdout._mechanisms.reusable.forecast import Guesses
from daskholdout._mechanisms.reusable.plan import FinalPlan, ReusablePlan
from daskholdout._mechanisms.statistics import Statistic
from daskholdout._query.decisions import Traits
from daskholdout._query.dtypes import BOOLEAN
from daskholdout._query.measures import Mean
from daskholdout._query.nodes import column
from daskholdout._query.query import Options

# A holdout is the number of rows of each of three kinds, and a query has a value on each kind.
SIZE, GUESSING, DELTA, BUDGET = 14, (300, 300, 400), 0.5, 3
HOLDOUTS = np.array([(a, b, SIZE - a - b) for a in range(SIZE + 1) for b in range(SIZE + 1 - a)])
POPULATIONS = np.array([(a, b, 20 - a - b) for a in range(1, 19) for b in range(1, 20 - a)]) / 20
A, B, C = (Mean(column(name), None, UNIT) for name in "abc")
LEAD = Mean(column("lead"), None, Range(-1.0, 1.0), difference_of="counts")
VALUES = {A: (1, 0, 0), B: (0, 1, 0), C: (0, 0, 1), LEAD: (1, -1, 0)}
TYPES = SimpleNamespace(of=lambda _: BOOLEAN)


def sums(counts, mean):
    own = [(int(n), mean.range.point(value)) for n, value in zip(counts, VALUES[mean], strict=True)]
    return Sums(*map(sum, zip(*[(n, n * at, n * (at * at // U)) for n, at in own], strict=True)))


def asking(mean, kind="mean", limit=None, **options):
    traits = Traits(kind, limit, None if kind == "mean" else "higher")
    return Question(None, traits, parts=[Statistic(mean, mean.range, Options(**options))])


def analyst(told):
    """The next batch, given the intervals of each one so far. An error's are None."""
    if not told:
        return [asking(A, precise=True, tolerance=0.25), asking(LEAD, "compare", precise=True, tolerance=2)]
    if len(told) == 2:
        return [asking(C), asking(B)]
    if told[0] is None:
        return [asking(B, "gate", 0.3)]
    low, high = told[0][0]
    return [asking(A, "gate", (low + 3 * high) / 4, precise=True, tolerance=0.25), asking(B, "gate", 0.25)]


def fails(counts, told):
    """The analyst's model fails on some holdouts, which tells of them."""
    return counts[len(told)] == 5


@dataclass
class Past:
    """What a ledger would hold after these rounds."""

    rounds: tuple = ()

    def last_check(self):
        return sum(len(made.claims) for made in self.rounds)

    def memory(self):
        return self.rounds[-1].memory if self.rounds else {}

    def claims_by_key(self, keys):
        listed = [
            (key, made.claims[[first]])
            for made in self.rounds
            for key, first in zip(made.listed.keys, made.listed.places[0], strict=True)
        ]
        return {key: [Earlier(0, at, claim)] for at, (key, claim) in enumerate(listed, 1) if key in keys}


class Node(NamedTuple):
    """One history."""

    holdouts: list  # that lead to it
    paid: float
    claims: list  # of its latest batch, each as a mean and two ends
    views: set  # the distinct things that its holdouts were shown
    children: list


def grow(kind, holdouts, past, account, told):
    questions, is_last, branches = analyst(told), len(told) == 2, defaultdict(list)
    guesses = Guesses({mean: sums(GUESSING, mean) for mean in VALUES}, sum(GUESSING), SIZE, TYPES)
    left = BUDGET - sum(made.claims["spent"].sum() for made in past.rounds)
    for at in holdouts:
        if is_last:
            plan = FinalPlan(questions, guesses, past, False)
        else:
            plan = ReusablePlan(questions, guesses, past, account, "train", 0.0)
        accountant = kind(HoldoutSums({mean: sums(HOLDOUTS[at], mean) for mean in VALUES}), account, None)
        plan.run(accountant, Allowance(left, budget_spent(BUDGET)))
        if fails(HOLDOUTS[at], told):
            branches["error"].append((at, "error", None, accountant.closing(failed=True), None))
            continue
        made, results = plan.made(accountant), plan.results()
        view = repr(
            [
                results.rows(slice(None)),
                plan.stop,
                made.memory,
                b"".join(made.claims.buffers()),
                accountant.closing(),
            ]
        )
        outcome = [made.claims[name].tolist() for name in ("cell", "widenings", "moved", "side")]
        branches[view if is_last else repr(outcome)].append((at, view, made, accountant.closing(), results))
    for branch in branches.values():
        own, views = [entry[0] for entry in branch], {entry[1] for entry in branch}
        *_, made, closing, results = branch[0]
        ends = results and list(zip(results.low, results.high, strict=True))
        claims = [(asked.parts[0].tree, *pair) for asked, pair in zip(questions, ends or [], strict=False)]
        after = Past((*past.rounds, made)) if made else past
        children = [] if is_last else list(grow(kind, own, after, closing, [*told, ends]))
        yield Node(own, closing.paid, claims, views, children)


def tree_of(kind):
    children = list(grow(kind, range(len(HOLDOUTS)), Past(), Account(DELTA), []))
    return Node(list(range(len(HOLDOUTS))), 0.0, [], {""}, children)


@pytest.fixture(scope="module")
def tree():
    return tree_of(Accountant)


def nodes(node):
    yield node
    for child in node.children:
        yield from nodes(child)


def first_false(node, population):
    if any(not low <= population @ VALUES[mean] <= high for mean, low, high in node.claims):
        yield node
    else:
        for child in node.children:
            yield from first_false(child, population)


def chances_to_miss(tree):
    misled = [[at for node in first_false(tree, law) for at in node.holdouts] for law in POPULATIONS]
    return [
        multinomial.pmf(HOLDOUTS, SIZE, law)[own].sum() for law, own in zip(POPULATIONS, misled, strict=True)
    ]


def test_no_population_is_missed_more_often_than_delta(tree):
    # Some claims are false, though on so few rows the tests are far from tight.
    assert 0.03 < max(chances_to_miss(tree)) <= DELTA


def test_an_accountant_that_forgets_the_prices_misses_more_often():
    class Forgetful(Accountant):
        def _private(self, checks, levels):
            return super()._private(checks, np.full_like(levels, -math.log(DELTA)))

    assert max(chances_to_miss(tree_of(Forgetful))) > DELTA


def test_each_batchs_outcomes_have_chances_that_add_up_to_at_most_1(tree):
    priced = [node for node in nodes(tree) if node.children and node.children[0].children]
    totals = [sum(math.exp(node.paid - child.paid) for child in node.children) for node in priced]
    assert len(priced) > 5 and 0.9 < max(totals) <= 1


def test_holdouts_with_the_same_outcomes_are_shown_the_same(tree):
    assert 5 < len(tree.children) < len(HOLDOUTS) / 4
    assert {"error"} in [node.views for node in tree.children]
    assert {len(node.views) for node in nodes(tree)} == {1}


@pytest.mark.parametrize("batches", [0, 7])
def test_a_batchs_first_menu_adds_up_to_1(batches):
    account, tests = Account(DELTA, 2.0, batches), 6
    error, going_on = (
        math.exp(account.paid - after.paid) for after in (account.failed(), account.going_on())
    )
    reserve = tests * math.exp(account.level - account.reserve_level(tests))
    last = tests * math.exp(account.level - account.last_level(tests))
    assert (error + reserve + going_on, error + last) == pytest.approx((1, 1), abs=1e-12)


def test_reference_values():
    assert Account(0.05).paying(-math.log(0.9)).level == pytest.approx(3.10109279, abs=1e-8)
    assert Account(0.05).reserve_level(20) == pytest.approx(11.5934030, abs=1e-7)
