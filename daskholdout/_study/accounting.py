"""Runs a batch's plan on the accountant, and records whatever comes of it. An error is an outcome too."""

from collections.abc import Sequence

from daskholdout._answers.runs import StoppedBy
from daskholdout._core.accountant import Accountant
from daskholdout._ledger.checks import Asker, SpentCheck
from daskholdout._ledger.store import Ledger
from daskholdout._mechanisms.plans import Allowance, BandCheck, Plan, Round
from daskholdout._mechanisms.refusals import budget_spent
from daskholdout._study.batch import Batch, allowance
from daskholdout._study.state import State
from daskholdout.errors import BatchStopped, BudgetExhausted, MaxSpendReached


def run_plan(plan: Plan, accountant: Accountant, batch: Batch, state: State) -> BaseException | None:
    """Run a plan on the accountant and record its outcomes, within the caller's transaction.

    The caller must commit even a failure, so an error is returned and not raised.
    """
    ledger, allowed, asker = state.ledger, _allowance(batch, state), (batch.who, batch.request_id)
    try:
        with ledger.savepoint():
            plan.run(accountant, allowed)
            if accountant.has_looked:
                _record(plan.made(accountant), asker, ledger)
    except BaseException as error:
        if not accountant.has_looked:
            raise
        if accountant.first_band is None:
            ledger.add_failed_round(accountant.closing(failed=True), accountant.lanes, asker)
        else:
            ledger.add_failed_band_check(accountant.first_band, state.settings.delta, asker)
        return error
    return None


def _record(made: Round | list[BandCheck], asker: Asker, ledger: Ledger) -> None:
    if not isinstance(made, Round):
        ledger.add_band_checks(made, asker)
        return
    ledger.add_round(made, asker)
    if made.is_last:
        ledger.add_event("retired", {}, asker[0])


def spent_by(who: str, spent: Sequence[SpentCheck]) -> int:
    return sum(check.who == who for check in spent)


def limit_reached(stop: BatchStopped, batch: Batch, state: State) -> StoppedBy:
    if isinstance(stop, MaxSpendReached):
        return "max_spend"
    if not isinstance(stop, BudgetExhausted):
        return "other"
    if len(spent := state.ledger.spent_checks()) >= state.budget:
        return "budget"
    if batch.share is not None and spent_by(batch.who, spent) >= allowance(batch.share, state.budget):
        return "share"
    return "other"


def _allowance(batch: Batch, state: State) -> Allowance:
    """The tightest of the budget, the batch's own cap and its asker's share."""
    spent = state.ledger.spent_checks()
    limits = [Allowance(state.budget - len(spent), budget_spent(state.budget))]
    if batch.max_spend:
        message = (
            "The batch has spent as much as max_spend allows, and any further check could spend more. "
            "Ask again to go on: what is answered is free to repeat."
        )
        # If a killed request is sent again, what it spent the first time counts toward its max_spend.
        tried = sum(
            (each.who, each.request_id) == (batch.who, batch.request_id) for each in spent if batch.request_id
        )
        limits.append(Allowance(batch.max_spend - tried, MaxSpendReached(message)))
    if batch.share is not None:
        share = allowance(batch.share, state.budget)
        message = f"{batch.who} has spent its share of the budget, {share}. Ask the custodian for more."
        limits.append(Allowance(share - spent_by(batch.who, spent), BudgetExhausted(message)))
    return min(limits, key=lambda limit: max(0, limit.spend))
