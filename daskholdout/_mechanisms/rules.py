"""What a study asks of its mechanism, whichever that is."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Protocol

from daskholdout._arrays import Ints
from daskholdout._core.account import Account
from daskholdout._core.sums import AnySums
from daskholdout._mechanisms.plans import Plan, Question
from daskholdout._query.measures import Mean, Measure
from daskholdout._query.query import DEFAULT
from daskholdout._query.typecheck import Types
from daskholdout.errors import QueryError

GuessSums = Mapping[Measure, AnySums]
Planner = Callable[[Sequence[Question], Account], Plan]


class OpenSplits(Protocol):
    """What a mechanism may scan. The holdout is not among it."""

    types: Types

    def guess_sums(self, measures: Iterable[Measure]) -> GuessSums: ...

    def check_on_domain(self, mean: Mean) -> None: ...

    def cell_values(self, mean: Mean) -> Ints: ...

    def train_histogram(self) -> Ints: ...


class Rule(Protocol):
    def refuse(self, question: Question) -> None:
        """Raise a QueryError if the mechanism cannot check this."""

    def planner(self, questions: Sequence[Question], sums: GuessSums) -> Planner:
        """Do whatever takes a scan. The planner then runs under the lock, on some of the questions."""


def refuse_options(question: Question, mechanism: object, takes_guess: bool) -> None:
    """Refuse options such as `margin`, for a mechanism that fixes the tolerance itself."""
    chosen = [
        part.options._replace(guess=None) if takes_guess and part.is_plain else part.options
        for part in question.parts
    ]
    if question.board or any(options != DEFAULT for options in chosen):
        raise QueryError(
            f"A {type(mechanism).__name__} has one fixed tolerance. Drop {'guess, ' * (not takes_guess)}"
            "tolerance, margin, precise and ladder, or use the default mechanism."
        )
