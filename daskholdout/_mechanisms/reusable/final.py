"""The last batch. It takes all the weight that is left, and releases the holdout's values themselves."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from daskholdout._core.accountant import Accountant
from daskholdout._mechanisms import screens
from daskholdout._mechanisms.plans import Allowance, Earlier, Past, Question, Result, Round, digest
from daskholdout._mechanisms.refusals import retired
from daskholdout._mechanisms.reusable import results
from daskholdout._mechanisms.reusable.checks import claims_so_far
from daskholdout._mechanisms.reusable.forecast import Forecast, Guesses
from daskholdout._mechanisms.reusable.policy import Memory
from daskholdout._mechanisms.statistics import Statistic
from daskholdout.errors import BatchStopped, QueryError


class FinalPlan:
    stop: BatchStopped | None = None

    @np.errstate(all="ignore")
    def __init__(self, questions: Sequence[Question], guesses: Guesses, past: Past, is_retired: bool) -> None:
        self._questions = questions = screens.ahead_of(questions)
        self._past, self._memory, self._first_number = past, past.memory(), past.last_check() + 1
        self._keys = [[digest(f"{part.text} final") for part in question.parts] for question in questions]
        parts, portions, whole = {}, dict[bytes, float](), sum(map(screens.part_of_weight, questions))
        for question, keys in zip(questions, self._keys, strict=True):
            if question.board:
                raise QueryError(question.refusal("A last batch ranks nothing. Give the metric itself."))
            portion = screens.part_of_weight(question) / (whole * len(keys))
            for key, part in zip(keys, question.parts, strict=True):
                parts[key], portions[key] = part, portions.get(key, 0) + portion
        self._places = {key: at for at, key in enumerate(parts)}
        # After an error or a kill, the values may be in the ledger without their answers.
        self._claims = past.claims_by_key(list(parts))
        if is_retired and len(self._claims) < len(parts):
            raise retired()
        self._portions = np.array(list(portions.values()))
        forecast, self._measures = Forecast.of(list(parts.values()), guesses, Memory().tail(1))
        self._statistics, shares = forecast.statistics, forecast.slice_share()
        for question, keys in zip(questions, self._keys, strict=True):
            is_whole = question.groups is None and question.traits.kind != screens.KIND
            if is_whole and not shares[self._places[keys[0]]]:
                raise question.undefined()

    def most_spent(self) -> int:
        return 0

    def run(self, accountant: Accountant, allowance: Allowance) -> None:
        if self._claims:
            return
        lanes = np.zeros(len(self._portions), np.int64)
        accountant.open(self._statistics, self._measures, lanes, self._portions, is_last=True)
        accountant.reveal()

    def made(self, accountant: Accountant) -> Round:
        claims, keys = accountant.claims, list(self._places)
        self._claims = {key: Earlier(self._first_number + at, claims[at]) for at, key in enumerate(keys)}
        planned = (accountant.lanes, self._portions, self._statistics, self._measures)
        nothing = [None] * len(keys)
        return Round(accountant.closing(), True, self._memory, *planned, claims, keys, nothing, nothing, [])

    def results(self) -> Iterator[list[Result]]:
        found = (
            [self._result(question, *pair) for pair in zip(question.parts, keys, strict=True)]
            for question, keys in zip(self._questions, self._keys, strict=True)
        )
        return screens.applied(self._questions, found)

    def _result(self, question: Question, part: Statistic, key: bytes) -> Result:
        result = results.of_earlier(self._claims[key])
        if math.isnan(result.value):
            return Result.too_small(part)
        for earlier in claims_so_far(question, part, self._past):
            result = results.within(result, results.of_earlier(earlier))
        remark = "the value is read off some fixed points" if part.is_read_off else None
        return results.through_link(result, part.link)._replace(verdict="final", guess=None, remark=remark)
