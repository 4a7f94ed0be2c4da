"""From released claims to what each question is told."""

from collections.abc import Callable, Iterator
from itertools import repeat
from operator import attrgetter
from typing import Any

import numpy as np

from daskholdout._arrays import Floats
from daskholdout._core import menus
from daskholdout._core.intervals import Records
from daskholdout._mechanisms.plans import Earlier, Question, Result
from daskholdout._mechanisms.reusable.checks import Checks, Source
from daskholdout._mechanisms.statistics import Link, Statistic, linked

_VERDICTS = np.array(["confirmed", "corrected", "too_small", "void"], object)
_SPENT = attrgetter("spent")
_NOT_BOUGHT = (
    "a sharper test of the limit was not made, since close calls have used up their allowance: "
    "precise=True always makes it"
)


def values(claims: Records, is_refined: Any) -> Floats:
    """Each claim's estimate: in the centre cell the guess, moved by any anchor, and otherwise the middle."""
    found = np.where(is_refined, claims["mean"], claims["guess"])
    if claims["cell"].any():
        low, high = np.clip(menus.edges(claims), claims["range"][:, :1], claims["range"][:, 1:]).T
        found = np.where(claims["cell"] == 0, found, low / 2 + high / 2)
    found = np.clip(found, *claims["interval"].T)
    return np.where(np.isnan(claims["cell"]), np.nan, found)


def of_claims(claims: Records, first_number: int) -> list[Result]:
    is_void, spent = np.isnan(claims["cell"]), claims["spent"].astype(int)
    columns = claims["value"], *claims["interval"].T, _VERDICTS[2 * is_void + spent], claims["guess"], spent
    numbers = range(first_number, first_number + len(claims))
    rest = repeat(None), numbers, claims["moved"].tolist(), repeat(None)
    rows = zip(*[each.tolist() for each in columns], *rest, strict=False)
    # This is `Result._make` without a Python call for each.
    return list(map(tuple.__new__, repeat(Result), rows))


def of_earlier(earlier: Earlier) -> Result:
    return of_claims(np.array([earlier.claim]), earlier.number)[0]._replace(spent=0)


def within(result: Result, other: Result) -> Result:
    """Cut a result to an earlier interval for the same statistic, since both hold at once."""
    low, high = max(result.low, other.low), min(result.high, other.high)
    numbers = [*(result.source if isinstance(result.source, list) else [None, result.source]), other.source]
    return result._replace(value=min(max(result.value, low), high), low=low, high=high, source=numbers)


class Reader:
    def __init__(
        self,
        checks: Checks,
        found: dict[Any, Result],
        not_bought: set[int],
        why_unchecked: Callable[[Any, Statistic], str | None],
    ) -> None:
        """`found` holds the new checks' results, by their places."""
        self._checks, self._found = checks, found
        self._not_bought, self._why_unchecked = not_bought, why_unchecked

    def until(self, unmade: set[int]) -> Iterator[list[Result]]:
        """Each question's results, up to the first question that needs a check which a stop discarded."""
        checks = self._checks
        for at, (question, sources) in enumerate(zip(checks.asked, checks.sources, strict=True)):
            sides = checks.sides.get(at, {})
            if unmade and any(type(each) is int and each in unmade for each in (*sources, *sides.values())):
                return
            has_limit, results = question.traits.has_limit, []
            if not (has_limit or checks.prepaid or at in checks.also) and (
                plain := self._plain(question, sources)
            ):
                yield plain
                continue
            for place, (part, source) in enumerate(zip(question.parts, sources, strict=True)):
                if (result := self._read(source)) is None:
                    results.append(Result.too_small(part, self._why_unchecked(source, part)))
                    continue
                if checks.prepaid and (at, place) in checks.prepaid and result.verdict == "confirmed":
                    result = result._replace(verdict="corrected")
                if has_limit:
                    result = self._with_side(result, sides.get(place, source), place in sides)
                for earlier in checks.also[at][place] if at in checks.also else ():
                    result = within(result, of_earlier(earlier))
                results.append(result if part.link is None else through_link(result, part.link))
            yield results

    def _plain(self, question: Question, sources: list[Source]) -> list[Result] | None:
        """A short cut for when all checks are new and need only a look-up, as in most large batches."""
        if set(map(type, sources)) != {int} or any(part.link is not None for part in question.parts):
            return None
        results = list(map(self._found.get, sources))
        return None if None in results or any(map(_SPENT, results)) else results  # type: ignore[return-value]

    def _read(self, source: Source) -> Result | None:
        """One check's result. Only the first question to read it is told that it spent."""
        if isinstance(source, Earlier):
            return of_earlier(source)
        if (result := self._found.get(source)) and result.spent:
            self._found[source] = result._replace(spent=0)
        return result

    def _with_side(self, result: Result, side: Source, is_own_check: bool) -> Result:
        if type(side) is int and side in self._not_bought:
            result = result._replace(remark=_NOT_BOUGHT)
        return within(result, cut) if is_own_check and (cut := self._read(side)) else result


def through_link(result: Result, link: Link) -> Result:
    value, low, high, verdict, guess, spent, remark, source, is_moved, _ = result
    numbers = source[1:] if isinstance(source, list) else [source]
    guess = linked(link, guess or 0.0, low, high)[0]
    return Result(*linked(link, value, low, high), verdict, guess, spent, remark, [link, *numbers], is_moved)
