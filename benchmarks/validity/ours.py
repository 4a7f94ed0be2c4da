"""A default study without its tables or its ledger: its own plans and accountant, run on simulated sums."""

from types import SimpleNamespace

import numpy as np

from benchmarks.validity.holdouts import DELTA, Answers, Holdout
from daskholdout._core.account import Account
from daskholdout._core.accountant import Accountant
from daskholdout._core.holdout import HoldoutSums
from daskholdout._core.scale import Range, U
from daskholdout._core.sums import Sums
from daskholdout._mechanisms.plans import Allowance, Question
from daskholdout._mechanisms.refusals import budget_spent
from daskholdout._mechanisms.reusable.forecast import Guesses
from daskholdout._mechanisms.reusable.plan import FinalPlan, ReusablePlan
from daskholdout._mechanisms.statistics import Statistic
from daskholdout._query.decisions import Traits
from daskholdout._query.dtypes import BOOLEAN
from daskholdout._query.measures import Mean
from daskholdout._query.nodes import column
from daskholdout._query.query import Options
from daskholdout.errors import MarginTooSmall

_LIFTED = Allowance(10**9, budget_spent(10**9))
# Every simulated value in the unit range is 0 or 1. A value in another range is not asked its type.
_TYPES = SimpleNamespace(of=lambda _: BOOLEAN)


class Past:
    """No query is asked twice, so only the policy's memory and the count of checks carry over."""

    def __init__(self):
        self.checks, self.learnt = 0, {}

    def last_check(self):
        return self.checks

    def memory(self):
        return self.learnt

    def claims_by_key(self, keys):
        return {}


class Ours(Holdout):
    """Each query is `dh.mean` of a new column, guessed from train. The budget is lifted.

    With `singly`, each query of a batch is asked on its own. `options` are those of `Study.ask`.
    """

    def __init__(self, n, rng=None, *, noise=0.0, singly=False, delta=DELTA, **options):
        super().__init__(n)
        self.account, self.spent, self._past = Account(delta), 0, Past()
        self._noise, self._singly, self._options = noise, singly, Options(**options)
        # The noise comes from a hash of the check, so each run needs names of its own.
        self.prefix = f"q{rng.integers(2**62)}_" if noise else "q"

    @property
    def paid(self):
        return self.account.paid

    def ask(self, batch, at_least=None):
        """With `at_least`, each query is a gate with that limit."""
        traits = Traits("mean", None, None) if at_least is None else Traits("gate", at_least, "higher")
        sums, rows = self._sums(batch), []
        step = 1 if self._singly else len(sums)
        for start in range(0, len(sums), step):
            questions, guesses, held_out = self._pose(batch, sums[start : start + step], traits)
            try:
                plan = ReusablePlan(questions, guesses, self._past, self.account, "train", self._noise)
            except MarginTooSmall:
                break
            rows += self._run(plan, held_out, batch.truth[start : start + step])
        return Answers(*np.reshape(rows, (-1, 3)).T, batch.truth[: len(rows)])

    def finish(self, batch):
        questions, guesses, held_out = self._pose(batch, self._sums(batch), Traits("mean", None, None))
        rows = self._run(FinalPlan(questions, guesses, self._past, False), held_out, batch.truth)
        return Answers(*np.transpose(rows), batch.truth)

    def _sums(self, batch):
        """For each query, its sums on train and on the holdout."""
        (low, high), splits = batch.range, []
        for rows in (self.train, self.held_out):
            share = (batch.means(rows) - low) / (high - low)
            square = batch.variances(rows) / (high - low) ** 2 + share**2
            totals = np.rint(np.transpose([share, square]) * self.n * U).astype(np.int64).tolist()
            splits.append([Sums(self.n, *pair) for pair in totals])
        return list(zip(*splits, strict=True))

    def _pose(self, batch, sums, traits):
        span, first = Range(*batch.range), self._past.checks
        means = [Mean(column(f"{self.prefix}{first + at}"), None, span) for at in range(len(sums))]
        questions = [Question(None, traits, parts=[Statistic(mean, span, self._options)]) for mean in means]
        train, held_out = (dict(zip(means, split, strict=True)) for split in zip(*sums, strict=True))
        return questions, Guesses(train, self.n, self.n, _TYPES), HoldoutSums(held_out)

    def _run(self, plan, held_out, truth):
        accountant = self._accountant(held_out)
        plan.run(accountant, _LIFTED)
        if accountant.has_looked:
            made = plan.made(accountant)
            self.account, self._past.learnt = accountant.closing(), made.memory
            self._past.checks += len(made.claims)
            self.spent += int(made.claims["spent"].sum())
        return list(zip(*plan.results()[:3], strict=True))

    def _accountant(self, held_out):
        return Accountant(held_out, self.account, None)
