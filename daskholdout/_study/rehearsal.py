"""A batch tried on the analyst's own splits. It reads no holdout and writes no ledger."""

from daskholdout._engine.measures import Mean
from daskholdout._mechanisms.scale import UNIT, U
from daskholdout._query.nodes import call, prediction
from daskholdout._study import advice, answering
from daskholdout._study.answering import Question
from daskholdout._study.answers import Answer, Preview
from daskholdout._study.batch import Batch
from daskholdout._study.checker import Checker
from daskholdout._study.records import digest
from daskholdout._study.scanner import Scanner
from daskholdout._study.state import State


def preview(batch: Batch, state: State, scanner: Scanner) -> Preview:
    questions = [Question(query, batch.title(at)) for at, query in enumerate(batch.queries)]
    scanner.begin()
    answering.prepare(questions, state, scanner)
    evidence = answering.gather(questions, state, scanner, against="train")
    evidence.recall(state.ledger)
    source = state.settings.guesses_from
    account = state.account()
    checker = Checker(state.settings, account, state.ledger, evidence).rehearsal()
    answering.refuse_unanswerable(questions, checker)
    known = state.ledger.answers([digest(query._text) for query in batch.queries])
    answers, warnings, possible = [], [], set()
    for question, name in zip(questions, batch.names, strict=True):
        if (answer := known.get(digest(question.query._text))) is None:
            answer = _as_guess(answering.evaluate(question, checker))
            checks = {
                check for term in question.terms for check in term.checks() if checker.floor(check[0]) >= 1
            }
            possible |= checks
            if source == "validation" and any(
                advice.disagree(evidence.guessed(measure), evidence.held(measure)) for measure, _ in checks
            ):
                warnings.append(advice.on_disagreement(name or answer.query))
        answer.name = name
        answers.append(answer)
    if source == "train":
        warnings += [
            advice.on_flexible_model(model)
            for model in scanner.types.models.values()
            if advice.is_flexible(model)
        ]
    if source in ("train", "validation"):
        warnings += _on_null_predictions(state, scanner)
    return Preview(answers, min(len(possible), account.budget - account.spent), warnings)


def _on_null_predictions(state: State, scanner: Scanner) -> list[str]:
    split, models = state.settings.guesses_from, list(scanner.types.models.values())
    nulls = [Mean(call("is_null", prediction(model, 0)), None, UNIT) for model in models]
    sums = scanner.compute(nulls, [split]) if models else {}
    return [
        advice.on_null_predictions(model, counted.total / (counted.size * U), split)
        for model, measure in zip(models, nulls, strict=True)
        if (counted := sums[measure][0]).total
    ]


def _as_guess(answer: Answer) -> Answer:
    for part in (answer, *(answer.groups or {}).values()):
        part.verdict, part.spent = "too_small" if part.verdict == "too_small" else "preview", 0
    return answer
