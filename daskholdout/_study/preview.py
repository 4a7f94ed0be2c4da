"""A batch tried on the analyst's own splits. It reads no holdout and writes no ledger."""

import math
from dataclasses import replace
from itertools import takewhile
from typing import Any

from daskholdout._answers.groups import Groups
from daskholdout._answers.status import Preview
from daskholdout._answers.types import Answer
from daskholdout._core.scale import UNIT
from daskholdout._mechanisms.plans import Allowance, GuessSums, Question
from daskholdout._mechanisms.refusals import budget_spent, retired
from daskholdout._mechanisms.reusable import policy
from daskholdout._mechanisms.reusable.plan import ReusablePlan
from daskholdout._mechanisms.settings import LectureHoldout
from daskholdout._query.measures import Mean
from daskholdout._query.nodes import call, prediction
from daskholdout._study import advice, answering, history
from daskholdout._study.batch import Batch
from daskholdout._study.scanner import Scanner
from daskholdout._study.state import State


def preview(batch: Batch, state: State, scanner: Scanner) -> Preview:
    keys, ledger, source = state.keys_of(batch.queries), state.ledger, state.settings.guesses_from
    known = ledger.answers(keys)
    fresh: dict[bytes, Question] = {}
    for key, asked in zip(keys, answering.questions_of(batch), strict=True):
        if key in known:
            continue
        if asked.query.kind == "ladder" and (leader := history.superseded_leader(state, asked.query)):
            [its_key] = state.keys_of([leader])
            if not ledger.answers([its_key]):
                fresh.setdefault(its_key, replace(asked, query=leader))
        fresh[key] = asked
    questions = list(fresh.values())
    scanner.begin()
    scanner.predictions.admit([*batch.queries, *(asked.query for asked in questions)], questions)
    answering.prepare(questions, state, scanner)
    sums = scanner.guess_sums(answering.measures_of(questions))
    account, band_account = state.account(), ledger.band_account(state.settings.delta)
    plan = scanner.rule.planner(sums)(questions, account)
    # No limit applies, not even the checks that a lecture has used up.
    is_lecture = isinstance(state.settings.mechanism, LectureHoldout)
    accountant = scanner.make_believe(sums)(
        account, replace(band_account, checks=0) if is_lecture else band_account
    )
    plan.run(accountant, Allowance(math.inf, budget_spent(state.budget)))
    if accountant.has_looked:
        plan.made(accountant)
    guessed, _ = answering.Answers(plan.results(), ledger).made()
    known |= zip(fresh, map(_as_guess, guessed), strict=False)
    # Answers are matched to queries by position, so none may follow a query that was not reached.
    reached = takewhile(known.__contains__, keys)
    answers = [replace(known[key], name=name) for key, name in zip(reached, batch.names, strict=False)]
    warnings = [str(stop) for stop in (plan.stop, retired() if fresh and state.retired else None) if stop]
    models = scanner.types.models.values()
    warnings += map(advice.on_seen_validation, filter(state.has_seen_validation, models))
    if source == "validation" and "train" in state.sizes:
        names = dict(zip(keys, batch.names, strict=True))
        disagreeing = _disagreeing(fresh, sums, scanner, "train" if state.unit else "sample").items()
        warnings += [
            advice.on_disagreement(names.get(key) or asked.query.label) for key, asked in disagreeing
        ]
    if source == "train":
        warnings += map(advice.on_flexible_model, filter(advice.is_flexible, models))
    if source in ("train", "validation"):
        warnings += _on_null_predictions(state, scanner)
    most_spent = min(plan.most_spent(), state.budget - len(ledger.spent_checks()))
    if not isinstance(plan, ReusablePlan):
        return Preview(answers, most_spent, warnings)
    price = plan.expected_price()
    widening = policy.wear(account.paying(price)) / policy.wear(account)
    return Preview(answers, most_spent, warnings, widening, price)


def _disagreeing(
    questions: dict[bytes, Question], sums: GuessSums, scanner: Scanner, train: str
) -> dict[bytes, Question]:
    on_train = scanner.compute(sums, [train]) if sums else {}
    return {
        key: question
        for key, question in questions.items()
        if any(
            advice.disagree(on_train[measure][0], sums[measure])
            for measure in answering.measures_of([question])
        )
    }


def _on_null_predictions(state: State, scanner: Scanner) -> list[str]:
    split, models = state.settings.guesses_from, list(scanner.types.models.values())
    nulls = [Mean(call("is_null", prediction(model, 0)), None, UNIT) for model in models]
    sums = scanner.compute(nulls, [split]) if models else {}
    return [
        advice.on_null_predictions(model, counted.mean, split)
        for model, measure in zip(models, nulls, strict=True)
        if (counted := sums[measure][0]).total
    ]


def _as_guess(answer: Answer) -> Answer:
    def shown(verdict: str) -> Any:
        return "too_small" if verdict == "too_small" else "preview"

    if isinstance(groups := answer.groups, Groups):
        answer.groups = groups.sharing(spent=0)
        answer.groups.columns["verdict"] = list(map(shown, groups.column("verdict")))
        answer.groups.shared.pop("verdict", None)
    answer.verdict, answer.spent = shown(answer.verdict), 0
    return answer
