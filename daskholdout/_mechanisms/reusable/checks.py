"""Which checks a batch makes. A statistic is checked once: later questions use its claims again."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, repeat
from typing import Any

import numpy as np

from daskholdout._arrays import Floats, Ints, ranges
from daskholdout._core.accountant import NEXT_TO_ZERO
from daskholdout._core.tables import Claims
from daskholdout._mechanisms.plans import SCREEN, Past, Question, digest
from daskholdout._mechanisms.statistics import Statistic
from daskholdout._query.query import DEFAULT, Options

# A tiny relative gap at a limit, so that strict inequalities survive rounding, as in RMSE's square root.
_LIMIT_GAP = 1e-12

# A check of this batch by its place. A negative one is a claim of the ledger, from the end of `earlier`.
Source = int


class Checks:
    """A batch's new checks, and the check that answers each part of each question.

    The new checks of one statistic are an entry. `keys`, `statistics`, `askers` and `sizes` list them.
    """

    def __init__(self, questions: Sequence[Question], past: Past, is_last: bool = False) -> None:
        self.asked, self._past, self.count = questions, past, 0
        self.keys: list[bytes] = []
        self.statistics: list[Statistic] = []
        self.askers: list[Question] = []
        self._sizes: list[int] = []
        self._some_groups: dict[int, int] = {}  # the group of each check that was added alone
        self.limits: dict[int, tuple[float, float]] = {}
        # If a statistic is checked already and is now tested against a new limit, an extra check tells only
        # which side of the limit it is on. This maps each such check to the one that it follows.
        self.follows: dict[int, Source] = {}
        self.also: dict[int, list[Source]] = {}  # for some parts, more claims that hold at once
        self._claims: list[Claims] = []
        self._numbers: list[int] = []
        self._known: dict[bytes, Sequence[Source | None]] = {}
        self.parts = [part for question in questions for part in question.parts]
        self.askers_of_parts = [question for question in questions for _ in question.parts]
        self._add_parts(is_last)
        self.earlier = Claims.joined(self._claims[::-1])
        self.earlier_numbers = self._numbers[::-1]
        self.sizes = np.array(self._sizes, np.int64)
        self.firsts = self.sizes.cumsum() - self.sizes
        self.entry_of = np.arange(len(self.sizes)).repeat(self.sizes)
        self.group_of = np.arange(self.count) - self.firsts[self.entry_of]
        self.group_of[list(self._some_groups)] = list(self._some_groups.values())
        self.is_screen = self.for_each([asker.traits.kind == SCREEN for asker in self.askers], bool)

    def _add_parts(self, is_last: bool) -> None:
        parts, askers = self.parts, self.askers_of_parts
        keys, counts = list(map(_key, parts, askers, repeat(is_last))), [part.count for part in parts]
        # Each part's first row among the sources, and then their number.
        self.starts = list(accumulate(counts, initial=0))
        self._earlier = self._past.claims_by_key(keys)
        firsts, known_before, asker, first_new = [], {}, None, 0
        for key, part, question, count, start in zip(keys, parts, askers, counts, self.starts, strict=False):
            firsts.append(first := self.count)
            if question is not asker:
                asker, first_new = question, first
            if key in self._known or key in self._earlier:
                sources = known_before[start] = self._resolve(key, part, question, range(count))
            else:
                sources = self._known[key] = range(first, first + count)
                self._add_entry(key, part, question, count)
            if not is_last and question.traits.has_limit:
                self._add_limits(key, part, question, sources, start, first_new)
            if is_last or part.options.precise:
                self._add_claims_so_far(part, question, sources, start)
        # For each part of each answer.
        self.sources = ranges(np.array(firsts, np.int64), np.array(counts, np.int64))
        for start, sources in known_before.items():
            self.sources[start : start + len(sources)] = sources

    def _add_entry(self, key: bytes, part: Statistic, question: Question, size: int) -> None:
        self.keys.append(key)
        self.statistics.append(part)
        self.askers.append(question)
        self._sizes.append(size)
        self.count += size

    def for_each(self, of_entries: Sequence[Any], dtype: Any = np.float64) -> Any:
        """Repeat each entry's value for each of its checks."""
        return np.fromiter(of_entries, dtype, len(self.sizes)).repeat(self.sizes)

    def statistic(self, check: int) -> Statistic:
        return self.statistics[self.entry_of[check]]

    def asker(self, check: int) -> Question:
        return self.askers[self.entry_of[check]]

    def screens_of(self, question: Question) -> Ints:
        at = next(at for at, asked in enumerate(self.asked) if asked is question)
        start = sum(asked.count for asked in self.asked[:at])
        return self.sources[start - len(question.screens) : start]

    def shares(self) -> Floats:
        """Each check's share of the batch's nats: split among its questions, then among their checks."""
        # A question's checks are next to each other.
        asked = self.for_each(list(map(id, self.askers)), np.int64)
        places = np.concatenate([[0], asked[1:] != asked[:-1]]).cumsum()
        estimates = np.bincount(places, ~self.is_screen)
        return 1 / np.where(
            self.is_screen, self.is_screen.sum(), np.count_nonzero(estimates) * estimates[places]
        )

    def _sources_of(self, key: bytes, count: int) -> list[Source | None]:
        sources = list(self._known.get(key) or [None] * count)
        for group, number, claim in () if key in self._known else self._earlier.get(key, ()):
            self._claims.append(claim)
            self._numbers.append(number)
            sources[group] = -len(self._claims)
        self._known[key] = sources
        return sources

    def _resolve(
        self, key: bytes, part: Statistic, question: Question, wanted: Sequence[int]
    ) -> Sequence[Any]:
        """The source of each wanted group, which is a new check unless it has one."""
        sources = self._sources_of(key, part.count)
        if missing := [group for group in wanted if sources[group] is None]:
            for check, group in enumerate(missing, self.count):
                sources[group], self._some_groups[check] = check, group
            self._add_entry(key, part, question, len(missing))
        return [sources[group] for group in wanted]

    def _add_limits(
        self,
        key: bytes,
        part: Statistic,
        question: Question,
        sources: Sequence[Source],
        start: int,
        first_new: int,
    ) -> None:
        if part.is_zero:
            return
        limits, open_groups = _limits(question, part), []
        for group, source in enumerate(sources):
            if source < 0:
                claim = self._claims[-source - 1]
                is_tested = tuple(claim["limits"][0]) == limits
                if holds_limit(claim["interval"][0], limits) and not (
                    is_tested or np.isnan(claim["cell"][0])
                ):
                    open_groups.append(group)
            elif source >= first_new or self.limits.get(source) == limits:
                self.limits[source] = limits
            else:
                open_groups.append(group)
        if not open_groups:
            return
        side_key, first_side = _side_key(key, limits), self.count
        self._earlier |= self._past.claims_by_key([side_key])
        for group, side in zip(
            open_groups, self._resolve(side_key, part, question, open_groups), strict=True
        ):
            self.also[start + group] = [side]
            if side >= first_side:
                self.follows[side], self.limits[side] = sources[group], limits

    def _add_claims_so_far(
        self, part: Statistic, question: Question, sources: Sequence[Source], start: int
    ) -> None:
        """A new interval may be cut to the earlier ones of the same statistic, as all hold at once."""
        keys = [
            _key(replace(part, options=options), question, False)
            for options in (DEFAULT, Options(precise=True))
        ]
        if question.traits.has_limit:
            keys += [_side_key(key, _limits(question, part)) for key in keys]
        self._earlier |= self._past.claims_by_key(keys)
        for key in filter(self._earlier.__contains__, keys):
            for group, source in enumerate(self._sources_of(key, part.count)):
                if source is not None and source < 0 and source != sources[group]:
                    self.also.setdefault(start + group, []).append(source)


def holds_limit(interval: Any, limits: Any) -> Any:
    return (interval[0] < limits[1]) & (interval[1] > limits[0])


def _key(statistic: Statistic, question: Question, is_last: bool) -> bytes:
    """A statistic's key in the ledger."""
    if is_last:
        ending = " final" + " screen" * (question.traits.kind == SCREEN)
    elif question.board:
        ending = f" ladder {question.board}"
    elif question.traits.kind == SCREEN:
        ending = f" screen {question.traits.limit}"
    else:
        ending = "" if statistic.options == DEFAULT else f" {tuple(statistic.options)}"
    return digest(statistic.text + ending)


def _side_key(key: bytes, limits: tuple[float, float]) -> bytes:
    return digest(f"{key.hex()} {limits}")


def _limits(question: Question, statistic: Statistic) -> tuple[float, float]:
    """The limit of a gate or a comparison, as a pair.

    An interval is below it if it ends by the first number, and above it if it starts from the second.
    """
    _, limit, direction = question.traits
    at = statistic.before_link(limit or 0.0)
    gap = _LIMIT_GAP * abs(at) or NEXT_TO_ZERO
    if limit is None or isinstance(statistic.link, str):
        return at - gap, at + gap
    return (at - gap, at) if direction == "higher" else (at, at + gap)
