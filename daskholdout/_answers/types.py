"""What an analyst gets back."""

from __future__ import annotations

import difflib
import reprlib
from collections.abc import Collection, Hashable, ItemsView, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar, overload

from daskholdout._answers.columns import Columns
from daskholdout._answers.display import grid, group_text, one_line
from daskholdout._answers.tabular import Tabular
from daskholdout._query.verdicts import Decision, Verdict
from daskholdout.errors import UsageError

Key = TypeVar("Key", bound=Hashable)

_LISTED_GROUPS = 20


class NoSuchGroup(UsageError, KeyError):
    __str__ = BaseException.__str__  # KeyError's would quote the message


@dataclass(slots=True, repr=False)
class Answer(Tabular):
    """An estimate, and an interval that holds the population's value however the query was chosen.

    An answer with `by=` has no value of its own: `answer[group]` is each group's answer.

    Attributes:
        value: the estimate, or None if there were too few rows. If confirmed, it is the guess.
        low: the interval's lower end.
        high: its upper end.
        verdict: "confirmed" if the guess was right, and "corrected" if not. "void" if the holdout lacked
            rows that were expected, and "too_small" if there are too few to say anything. "final" is
            from `Study.finish`, and has the holdout's own value. "preview" is from `Study.preview`, and
            "private" from `Study.release`.
        decision: of a comparison, a gate or a ladder, such as "better", "passed" or "undecided".
        withheld: whether a decision or a value was kept back, because too many rows were left out.
        superseded: in a history, whether the same query would now get a corrected answer.
        window: the first and the last of the periods that it pools.
        drifts: whether it differs clearly between those periods on validation.
        note: what to know before you rely on the answer.
        range: the least and the most that a row's value counts as, or that the metric can be.
        guess: the guess that was checked.
        spent: how much of the budget it took.
        repeat: whether it came from the ledger, as the query had been answered before.
        kind: the query's function, such as "accuracy", "compare" or "gate".
        limit: a gate's limit.
        resolution: of a gate or a comparison, about how far from its limit a value must be to be decided.
        direction: "higher" or "lower": the side of the limit that passes, or the metric's better way.

    Examples:
        >>> answer = study.ask(dh.recall("label", "pred", by="region"))
        >>> for region, part in answer.items():
        ...     print(region, part.verdict, f"{part.low:.2f} to {part.high:.2f}")
        north confirmed 0.71 to 0.83
        south confirmed 0.70 to 0.82
    """

    query: str
    value: float | None
    low: float
    high: float
    verdict: Verdict
    range: tuple[float, float]
    decision: Decision | None = None
    note: str | None = None
    groups: Mapping[Any, Answer] | None = None
    guess: float | None = None
    spent: int = field(default=0, compare=False)
    name: str | None = field(default=None, compare=False)
    time: str | None = field(default=None, compare=False)
    who: str | None = field(default=None, compare=False)
    repeat: bool = field(default=False, compare=False)
    kind: str | None = field(default=None, compare=False)
    limit: float | None = field(default=None, compare=False)
    direction: str | None = field(default=None, compare=False)
    withheld: bool = field(default=False, compare=False)
    superseded: bool = field(default=False, compare=False)
    resolution: float | None = field(default=None, compare=False)
    window: tuple[int, int] = field(default=(1, 1), compare=False)
    drifts: bool = field(default=False, compare=False)

    def _answers(self) -> Sequence[Answer]:
        return [self]

    def _groups(self) -> Mapping[Any, Answer]:
        if self.groups is None:
            raise NoSuchGroup("This answer has no groups. Read .value, .low and .high, or ask with by=.")
        return self.groups

    def __getitem__(self, group: Any) -> Answer:
        groups = self._groups()
        try:
            return groups[group]
        except (KeyError, TypeError):
            raise NoSuchGroup(f"There is no group {reprlib.repr(group)}. {_offer(group, groups)}") from None

    def __iter__(self) -> Iterator[Any]:
        return iter(self._groups())

    def items(self) -> ItemsView[Any, Answer]:
        """Each group, with its answer."""
        return self._groups().items()

    def __bool__(self) -> bool:
        """True for "passed", "better" and "improved", so that `assert study.ask(gate)` works.

        A comparison with no better direction is true once it is decided, whether "higher" or "lower".
        """
        if self.decision is None:
            raise UsageError(
                "This answer has no decision, so it is neither true nor false. To test a metric against a "
                "limit, ask dh.gate(metric, at_least=...). To test for a value, use `.value is None`."
            )
        return self.decision not in ("failed", "undecided", "worse", "not_improved")

    def __float__(self) -> float:
        return float("nan") if self.value is None else self.value

    def __format__(self, spec: str) -> str:
        return format(float(self), spec) if spec else repr(self)

    def __repr__(self) -> str:
        return one_line(self) if self.groups is None else f"{self.query}\n{Tabular.__repr__(self)}"


def _offer(wrong: object, groups: Mapping[Any, Answer]) -> str:
    """The groups, with those that are spelled most like the wrong one first."""
    by_text = {group_text(group).casefold(): group for group in groups}
    near = [by_text[text] for text in difflib.get_close_matches(group_text(wrong).casefold()[:100], by_text)]
    listed = ", ".join(map(repr, list(dict.fromkeys([*near, *groups]))[:_LISTED_GROUPS]))
    more = len(groups) - _LISTED_GROUPS
    return f"Choose from {listed}{f' and {more:,} more' * (more > 0)}."


def _all_pass(answers: Collection[Answer]) -> bool:
    return len(answers) > 0 and all(answer for answer in answers if answer.decision is not None)


class AnswerList(Tabular, Sequence[Answer]):
    """Answers in the order of their queries. They are true only if every decision among them is.

    Examples:
        >>> answers = study.ask_many([dh.precision("label", "pred"), dh.recall("label", "pred")])
        >>> answers.to_pandas()[["kind", "verdict"]].values.tolist()
        [['precision', 'confirmed'], ['recall', 'confirmed']]
    """

    def __init__(self, answers: Iterable[Answer]) -> None:
        self._list: Sequence[Answer] = answers if isinstance(answers, Columns) else list(answers)

    def _answers(self) -> Sequence[Answer]:
        return self._list

    @overload
    def __getitem__(self, index: int) -> Answer: ...
    @overload
    def __getitem__(self, index: slice) -> AnswerList: ...
    def __getitem__(self, index: int | slice) -> Answer | AnswerList:
        return type(self)(self._list[index]) if isinstance(index, slice) else self._list[index]

    def __iter__(self) -> Iterator[Answer]:
        return iter(self._list)

    def __len__(self) -> int:
        return len(self._list)

    def __bool__(self) -> bool:
        return _all_pass(self._list)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self._list) == list(other)


class PastAnswers(AnswerList):
    """Answers from the ledger. They are no batch, so they are true if there are any."""

    def __bool__(self) -> bool:
        return len(self) > 0


class History(PastAnswers):
    """Past answers, shown with who asked, when, and what each spent."""

    def _grid(self) -> list[list[str]]:
        return grid(self._list, with_askers=True)


class AnswerMap(Tabular, Mapping[Key, Answer], Generic[Key]):
    """Answers under the keys of their queries. They are true only if every decision among them is.

    Examples:
        >>> answers = study.ask_many({name: dh.accuracy("label", name) for name in ("pred", "old")})
        >>> round(answers["old"].value, 1)
        0.8
        >>> axes = answers.plot()
    """

    def __init__(self, answers: Iterable[tuple[Key, Answer]]) -> None:
        self._dict = dict(answers)

    def _answers(self) -> Sequence[Answer]:
        return list(self._dict.values())

    def __getitem__(self, key: Key) -> Answer:
        if isinstance(key, slice):
            raise UsageError("A dict's answers are found by key. To slice them, take list(answers.values()).")
        return self._dict[key]

    def __iter__(self) -> Iterator[Key]:
        return iter(self._dict)

    def __len__(self) -> int:
        return len(self._dict)

    def __bool__(self) -> bool:
        return _all_pass(self._dict.values())
