"""No decision rests on a metric that leaves out too many rows.

The guessing split tells of most such cases, for free. But the holdout alone may lack predictions, or have a
group of its own. So a decision is preceded by screens: checks that tell only whether the share of such rows
on the holdout is above a limit. That has a price, as any outcome does, but a tiny one if the share is low.
"""

from collections.abc import Iterable, Iterator, Sequence

from daskholdout._mechanisms.plans import Question, Result
from daskholdout._query.decisions import DECISIONS

KIND = "screen"
_PART_OF_WEIGHT = 1e-4


def part_of_weight(question: Question) -> float:
    """A question's relative weight. A screen claims no interval, so it needs next to none."""
    return _PART_OF_WEIGHT if question.traits.kind == KIND else 1.0


def ahead_of(questions: Sequence[Question]) -> list[Question]:
    """The questions, each after its screens, so that a batch never stops with a decision unscreened."""
    return [each for question in questions for each in (*question.screens, question)]


def applied(questions: Sequence[Question], results: Iterable[list[Result]]) -> Iterator[list[Result]]:
    """The asked questions' results, from `ahead_of`'s. A failed screen withholds its decision."""
    reason = None
    for question, found in zip(questions, results, strict=False):
        if question.traits.kind != KIND:
            # Only what a decision rests on is ever withheld.
            yield withheld(question, found, reason) if question.traits.kind in DECISIONS else found
            reason = None
        elif found[0].value > (question.traits.limit or 0):
            reason = question.parts[0].note


def withheld(question: Question, results: list[Result], reason: str | None) -> list[Result]:
    return [
        result._replace(left_out=part.left_out or reason) if part.left_out or reason else result
        for part, result in zip(question.parts, results, strict=True)
    ]
