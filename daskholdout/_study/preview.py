"""A batch tried on the analyst's own splits. It reads no holdout and writes no ledger."""

from dataclasses import replace
from itertools import takewhile

from daskholdout._answers.types import Answer, Preview
from daskholdout._core.scale import UNIT
from daskholdout._mechanisms.plans import Allowance, GuessSums, Question, digest
from daskholdout._mechanisms.refusals import budget_spent, retired
from daskholdout._mechanisms.reusable.plan import ReusablePlan
from daskholdout._mechanisms.settings import LectureHoldout
from daskholdout._query.measures import Mean
from daskholdout._query.nodes import call, prediction
from daskholdout._study import advice, answering
from daskholdout._study.batch import Batch
from daskholdout._study.scanner import Scanner
from daskholdout._study.state import State


def preview(batch: Batch, state: State, scanner: Scanner) -> Preview:
    keys, ledger = [digest(query.text) for query in batch.queries], state.ledger
    known = ledger.answers(keys)
    fresh = {
        key: each for key, each in zip(keys, answering.questions_of(batch), strict=True) if key not in known
    }
    questions, source = list(fresh.values()), state.settings.guesses_from
    scanner.begin()
    scanner.predictions.admit(batch.queries, questions)
    answering.prepare(questions, state, scanner)
    sums, new_accountant = scanner.dry_run(answering.measures_of(questions))
    account, band_account = state.accounts()
    is_lecture = isinstance(state.settings.mechanism, LectureHoldout)
    plan = scanner.rule.planner(questions, sums)(questions, account)
    # No limit applies, not even the checks that a lecture has used up.
    accountant = new_accountant(account, replace(band_account, checks=0) if is_lecture else band_account)
    plan.run(accountant, Allowance(2**62, budget_spent(state.budget)))
    if accountant.has_looked:
        plan.made(accountant)
    answer_maker = answering.Answers(ledger)
    for (key, question), results in zip(fresh.items(), plan.results(), strict=False):
        known[key] = _as_guess(answer_maker.of(question, results))
    # Answers are matched to queries by position, so none may follow a query that was not reached.
    reached = takewhile(known.__contains__, keys)
    answers = [replace(known[key], name=name) for key, name in zip(reached, batch.names, strict=False)]
    warnings = [str(stop) for stop in (plan.stop, retired() if fresh and state.retired else None) if stop]
    if source == "validation":
        names = dict(zip(keys, batch.names, strict=True))
        disagreeing = _disagreeing(fresh, sums, scanner).items()
        warnings += [advice.on_disagreement(names[key] or each.query.label) for key, each in disagreeing]
    if source == "train":
        warnings += map(advice.on_flexible_model, filter(advice.is_flexible, scanner.types.models.values()))
    if source in ("train", "validation"):
        warnings += _on_null_predictions(state, scanner)
    most_spent = min(plan.most_spent(), state.budget - len(ledger.spent_checks()))
    if not isinstance(plan, ReusablePlan):
        return Preview(answers, most_spent, warnings)
    after = accountant.closing()._replace(paid=account.paid + plan.expected_price)
    widening = state.times_plain(after) / state.times_plain(account)
    return Preview(answers, most_spent, warnings, widening, plan.expected_price)


def _disagreeing(
    questions: dict[bytes, Question], sums: GuessSums, scanner: Scanner
) -> dict[bytes, Question]:
    on_train = scanner.compute(sums, ["train"]) if sums else {}
    return {
        key: question
        for key, question in questions.items()
        if any(
            advice.disagree(on_train[measure][0].pooled(), sums[measure].pooled())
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
    for part in (answer, *(answer.groups or {}).values()):
        part.verdict, part.spent = "too_small" if part.verdict == "too_small" else "preview", 0
    return answer
