"""Which checks a batch makes. A statistic is checked once: later questions use its claim again."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any
from zlib import crc32

import numpy as np

from daskholdout._arrays import Floats, Ints
from daskholdout._core.account import DECISIONS, ESTIMATES
from daskholdout._mechanisms import screens
from daskholdout._mechanisms.plans import KEY_BYTES, Earlier, Past, Question, digest
from daskholdout._mechanisms.statistics import Statistic
from daskholdout._query.query import DEFAULT, Options

# A tiny relative gap at a limit, so that strict inequalities survive rounding, as in RMSE's square root.
_LIMIT_GAP = 1e-12


Source = int | Earlier  # a check of this batch by its place, or one in the ledger


class Checks:
    """A batch's new checks, as parallel lists, and the check that answers each part of each question."""

    def __init__(self, questions: Sequence[Question], past: Past) -> None:
        self.asked = questions
        self.statistics: list[Statistic] = []
        self.questions: list[Question] = []
        self.keys: list[bytes] = []
        self.limits: dict[int, tuple[float, float]] = {}
        # If a statistic is checked already and is now tested against a new limit, an extra check tells only
        # which side of the limit it is on. This maps each such check to the one that it follows.
        self.follows: dict[int, Source] = {}
        self.sources: list[list[Source]] = []
        self.also: dict[int, list[list[Earlier]]] = {}  # for each part of a precise question
        self.sides: dict[int, dict[int, Source]] = {}  # by the places of the question and of the part
        keys = [_keys(question.parts, question) for question in questions]
        # What a study paid for under format 1 is checked afresh, but does not spend again.
        paid = past.spent_band_keys()
        self.prepaid = {
            (at, place)
            for at, row in enumerate(keys if paid else [])
            for place, key in enumerate(row)
            if key[-KEY_BYTES:] in paid and not questions[at].board
        }
        self._past, self._counts = past, list[int]()
        self._known: dict[bytes, Source] = {**past.claims_by_key([key for row in keys for key in row])}
        for at, (question, row) in enumerate(zip(questions, keys, strict=True)):
            before, known = len(self.keys), self._known
            sources = [
                known[key] if key in known else self._add(key, part, question)
                for key, part in zip(row, question.parts, strict=True)
            ]
            if question.traits.has_limit:
                self._add_limits(at, question, row, sources, before)
            self.sources.append(sources)
            if question.parts[0].options.precise:
                self.also[at] = [claims_so_far(question, part, past) for part in question.parts]
            self._counts.append(len(self.keys) - before)

    @cached_property
    def screens(self) -> Ints:
        return np.flatnonzero([each.traits.kind == screens.KIND for each in self.questions])

    def screens_of(self, question: Question) -> list[Source]:
        at = next(at for at, each in enumerate(self.asked) if each is question)
        return [source for [source] in self.sources[at - len(question.screens) : at]]

    @property
    def estimates(self) -> int:
        """The number of this batch's new checks that are not screens, or 1 if there are none."""
        return max(1, len(self.keys) - len(self.screens))

    def _add(self, key: bytes, statistic: Statistic, question: Question) -> int:
        self._known[key] = place = len(self.keys)
        self.keys.append(key)
        self.statistics.append(statistic)
        self.questions.append(question)
        return place

    def _add_limits(
        self, at: int, question: Question, keys: Sequence[bytes], sources: Sequence[Source], first_new: int
    ) -> None:
        for place, (key, part, source) in enumerate(zip(keys, question.parts, sources, strict=True)):
            limits = _limits(question, part)
            if isinstance(source, Earlier):
                claim = source.claim
                is_decided = tuple(claim["limits"]) == limits or not holds_limit(claim["interval"], limits)
                if is_decided or np.isnan(claim["cell"]):
                    continue
            elif source >= first_new or self.limits.get(source) == limits:
                self.limits[source] = limits
                continue
            side_key = _side_key(key, limits)
            if side_key not in self._known:
                self._known |= self._past.claims_by_key([side_key])
            if side_key not in self._known:
                new = self._add(side_key, part, question)
                self.follows[new], self.limits[new] = source, limits
            self.sides.setdefault(at, {})[place] = self._known[side_key]

    def lanes_and_portions(self) -> tuple[Ints, Floats]:
        """Each check's lane, and its portion of that lane's weight.

        The weight is split among the lane's questions, and a question's equally among its checks.
        """
        counts = np.array(self._counts)
        counts = counts[counts > 0]
        firsts = (np.cumsum(counts) - counts).tolist()
        lanes = np.array([_lane(self.questions[at], self.statistics[at]) for at in firsts])
        parts = np.array([screens.part_of_weight(self.questions[at]) for at in firsts])
        return np.repeat(lanes, counts), np.repeat(
            parts / (np.bincount(lanes, parts)[lanes] * counts), counts
        )


def claims_so_far(question: Question, part: Statistic, past: Past) -> list[Earlier]:
    """Earlier claims about this statistic. A new interval may be cut to theirs, as all hold at once."""
    keys = _keys([replace(part, options=each) for each in (DEFAULT, Options(precise=True))], question)
    if question.traits.has_limit:
        keys += [_side_key(key, _limits(question, part)) for key in keys]
    return list(past.claims_by_key(keys).values())


def holds_limit(interval: Any, limits: Any) -> Any:
    return (interval[0] < limits[1]) & (interval[1] > limits[0])


def _lane(question: Question, statistic: Statistic) -> int:
    decides = question.traits.kind in ("gate", "compare", "ladder", screens.KIND) or statistic.options.precise
    return DECISIONS if decides else ESTIMATES


def _keys(statistics: Sequence[Statistic], question: Question) -> list[bytes]:
    """Each statistic's key in the ledger.

    The slices of one value share a prefix, so that they fall on few pages of the index.
    """
    role = f" ladder {question.board}" if question.board else ""
    if not role and question.traits.kind == screens.KIND:
        role = f" screen {question.traits.limit}"
    keys, value, prefix = [], None, b""
    for statistic in statistics:
        if (own := getattr(statistic.tree, "value", None)) is not value:
            value, prefix = own, crc32(own.text.encode()).to_bytes(4) if own else b""
        options = statistic.options
        ending = role or ("" if options is DEFAULT or options == DEFAULT else f" {tuple(options)}")
        keys.append(prefix + digest(statistic.text + ending))
    return keys


def _side_key(key: bytes, limits: tuple[float, float]) -> bytes:
    return digest(f"{key.hex()} {limits}")


def _limits(question: Question, statistic: Statistic) -> tuple[float, float]:
    """The limit of a gate or a comparison, as a pair.

    An interval is below it if it ends by the first number, and above it if it starts from the second.
    """
    _, limit, direction = question.traits
    at = statistic.before_link(limit or 0.0)
    gap = _LIMIT_GAP * (abs(at) or min(1.0, statistic.span[1] - statistic.span[0]))
    if limit is None or isinstance(statistic.link, str):
        return at - gap, at + gap
    return (at - gap, at) if direction == "higher" else (at, at + gap)
