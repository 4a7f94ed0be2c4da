"""Audits the records against the data. It knows no metric and no policy.

A fresh accountant is offered each round's recorded menus, on the recorded measures, and must release the same
outcomes at the same price. Each answer must then say no more than the checks that it names.
"""

import json
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, lru_cache
from itertools import islice, pairwise
from typing import Any

import numpy as np

from daskholdout._answers.types import Answer
from daskholdout._core import bands, formulas, menus
from daskholdout._core.account import RULE, Account
from daskholdout._core.accountant import Accountant
from daskholdout._core.bands import BandAccount
from daskholdout._core.statistics import Statistics
from daskholdout._core.tables import Claims, Means
from daskholdout._ledger import encoding
from daskholdout._ledger.revisions import Revision, in_key, of_round
from daskholdout._ledger.store import Ledger
from daskholdout._mechanisms.band_plan import WORST_FIRST, combined
from daskholdout._mechanisms.plans import FINAL, decision, digest, gate_decision
from daskholdout._mechanisms.statistics import linked
from daskholdout._query.decisions import Traits
from daskholdout._query.measures import Measure
from daskholdout.errors import QueryError, StudyError

MODELS_AT_ONCE, _MEASURES_AT_ONCE = 4, 5000
_MODEL = re.compile(r'\{"predict":\["(\w+)"')


# Scans a revision's holdout for the chunks' measures. The accountant knows them by their places.
NewAccountant = Callable[[Revision, Iterable[list[Measure]], Account, BandAccount], Accountant]


def mismatch(what: str) -> StudyError:
    return StudyError(f"{what}. The ledger has been edited or damaged, so its intervals cannot be trusted.")


def _few_models_at_a_time(texts: Iterable[str]) -> Iterator[list[str]]:
    chunk, models = list[str](), set[str]()
    for text in texts:
        own = set(_MODEL.findall(text))
        if len(chunk) == _MEASURES_AT_ONCE or (
            models and own - models and len(models | own) > MODELS_AT_ONCE
        ):
            yield chunk
            chunk, models = [], set()
        chunk.append(text)
        models |= own
    if chunk:
        yield chunk


class Audit:
    def __init__(
        self,
        ledger: Ledger,
        delta: float,
        revisions: Sequence[Revision],
        new_accountant: NewAccountant,
        band_interval: Callable[[bands.Outcome], tuple[float, float]],
        advance: Callable[[int], None],
    ) -> None:
        self._ledger, self._delta, self._advance = ledger, delta, advance
        self._revisions = revisions
        self._new_accountant, self._band_interval = new_accountant, band_interval
        self._round_claims = lru_cache(maxsize=4)(self._read_claims)
        self._sealed: dict[str, int] = defaultdict(int)  # in each table, the last row that a migration sealed

    def run(self) -> int:
        """Audit the whole ledger, and return the number of answers."""
        try:
            for _, kind, detail in self._ledger.events():
                if kind == "migrated":
                    self._sealed = detail["ends"]
                    if self._ledger.seal(self._sealed) != detail["seal"]:
                        raise mismatch("A record from before the study's migration has changed")
            self._rounds(self._band_checks())
            return self._answers()
        except (AssertionError, LookupError, QueryError, TypeError, ValueError) as error:
            raise mismatch(f"A record cannot be read ({type(error).__name__})") from None

    def _measures(self, texts: Iterable[str]) -> Iterator[list[Measure]]:
        for chunk in _few_models_at_a_time(texts):
            find_model = cache(self._ledger.model)
            yield [encoding.measure_from(json.loads(text), find_model) for text in chunk]

    def _band_checks(self) -> BandAccount:
        account = BandAccount(self._delta)
        rows = self._ledger.rows(
            "SELECT CASE WHEN number > ? THEN measure END, cost, floor, guess, least, most, cells, number, "
            "charge, verdict, cell FROM band_checks ORDER BY number",
            self._sealed["band_checks"],
        )
        while some := list(islice(rows, _MEASURES_AT_ONCE)):
            measures = self._measures(row[0] for row in some if row[0])
            accountant = self._new_accountant(self._revisions[0], measures, Account(self._delta), account)
            place = 0
            for measure, cost, *row in some:
                band, (number, _, verdict, cell) = bands.Band(*row[:5]), row[5:]
                if measure:
                    outcome, place = accountant.check_band(place, band), place + 1
                elif number > self._sealed["band_checks"]:
                    outcome = account.decide(band, 0, 0)  # a batch that failed
                else:
                    outcome = account.decide(band, *_sums_that_give(band, verdict, cell))
                    outcome = outcome._replace(cell=cell) if cell in range(band.cells) else outcome
                paid = None if outcome.verdict == "confirmed" else band.cost
                if not _agree([*outcome[1:], paid], [*row[5:], cost]):
                    raise mismatch(f"Check {outcome.number} is not what the data gives")
            self._advance(len(some))
        return account

    def _rounds(self, before: BandAccount) -> None:
        account, checks, is_over = Account(self._delta), before.checks, False
        for number, rule, kind, paid, price, batches, first, count in self._ledger.rows(
            "SELECT id, rule, kind, paid, price, batches, first_check, checks FROM rounds"
        ):
            opening = account
            # What was paid before the window's oldest period came does not count.
            aged, aged_batches = self._ledger.totals_at(of_round(self._revisions, number).fresh_at)
            own = Account(self._delta, max(0.0, account.paid - aged), account.batches - aged_batches)
            if number <= self._sealed["rounds"]:
                account = Account(self._delta, paid, batches)
                opening = account.paying(-price)
            elif rule != RULE:
                raise StudyError(f"Round {number} was made under rule {rule}. Upgrade daskholdout.")
            elif is_over or first != checks + 1:
                raise mismatch(f"Check {checks + 1} is missing or out of place")
            else:
                if kind in ("batch", "last"):
                    own = self._replay(number, first, count, own, kind == "last")
                else:
                    own = own.failed() if kind == "failed" else own.paying(max(0.0, price))
                account = Account(self._delta, aged + own.paid, aged_batches + own.batches)
            if not _agree([account.paid, account.batches, opening.paid + price], [paid, batches, paid]):
                raise mismatch(f"The account after round {number} does not add up")
            checks, is_over = max(checks, first + count - 1), is_over or kind == "last"
        if checks != self._ledger.last_check():
            raise mismatch(f"Check {checks + 1} belongs to no round")
        for number, first, count, places in self._ledger.rows(
            "SELECT number, first_check, checks, places FROM claims LEFT JOIN rounds ON rounds.id = round "
            "WHERE number > ?",
            self._sealed["claims"],
        ):
            starts, sizes, _ = encoding.places_from(places)
            if number != first or starts.min() < 0 or (starts + sizes).max() > count:
                raise mismatch(f"Check {number} is listed under another round")
        if is_over and not any(kind == "retired" for _, kind, _ in self._ledger.events()):
            raise mismatch("The study was finished but is not retired")

    def _replay(self, number: int, first: int, count: int, account: Account, is_last: bool) -> Account:
        [[listed, expressions, screens, *arrays]] = self._ledger.rows(
            "SELECT formulas, expressions, screens, measures, columns, means, ends FROM rounds WHERE id = ?",
            number,
        )
        measures, columns, packed_means, packed_ends = map(encoding.unpacked, arrays)
        means, ends = Means.from_bytes(packed_means), np.frombuffer(packed_ends).reshape(2, -1)
        stored = self._read_claims(number)
        formulas_of = [
            (formulas.from_data(formula), size, np.array(its)) for formula, size, its in json.loads(listed)
        ]
        checks = np.arange(ends.shape[1])
        statistics = Statistics(means, np.searchsorted(means["check"], checks), formulas_of, *ends)
        texts = encoding.measures_from_lines(expressions, measures)
        revision = of_round(self._revisions, number)
        accountant = self._new_accountant(revision, self._measures(texts), account, BandAccount(self._delta))
        is_screen = np.isin(checks, json.loads(screens))
        accountant.open(
            statistics, range(len(texts)), np.frombuffer(columns, "<i4").cumsum(), is_screen, is_last
        )
        accountant.reveal() if is_last else _offer_again(accountant, stored)
        claims = accountant.claims
        spent = self._ledger.rows("SELECT number FROM spent_claims WHERE round = ? ORDER BY number", number)
        if (
            len(claims) != count
            or [check - first for (check,) in spent] != np.flatnonzero(claims["spent"]).tolist()
        ):
            raise mismatch(f"The spending of round {number} is not what the data gives")
        for name in [
            "level",
            "cell",
            "widenings",
            "moved",
            "side",
            "interval",
            "price",
            "spent",
            *["value"] * is_last,
        ]:
            if not (same := np.isclose(claims[name], stored[name], 1e-9, 0, equal_nan=True)).all():
                raise mismatch(f"Check {first + np.argwhere(~same)[0, 0]} is not what the data gives")
        self._advance(count)
        return accountant.closing()

    def _read_claims(self, round_id: int) -> Claims:
        [[data]] = self._ledger.rows("SELECT claims FROM rounds WHERE id = ?", round_id)
        return encoding.claims_from(data)

    def _claim(self, number: int, window: tuple[int, int]) -> tuple[float, float, float, bool]:
        """A check's value, its interval's ends, and whether it spent."""
        [[round_id, first]] = self._ledger.rows(
            "SELECT id, first_check FROM rounds WHERE first_check <= ? AND checks "
            "ORDER BY first_check DESC LIMIT 1",
            number,
        )
        if of_round(self._revisions, round_id).ends != window:
            raise mismatch(f"Check {number} is of other periods than an answer that rests on it")
        claims, at = self._round_claims(round_id), number - first
        return claims["value"].item(at), *claims["interval"][at].tolist(), claims["spent"].item(at)

    def _answers(self) -> int:
        for batch, entries, found in self._ledger.rows(
            "SELECT id, entries, coalesce(found, 0) FROM batches LEFT JOIN "
            "(SELECT batch, count(*) AS found FROM answers GROUP BY batch) ON id = batch "
            "WHERE entries IS NOT NULL"
        ):
            if entries != found:
                raise mismatch(f"Batch {batch} had {entries} new answers, and has {found}")
        count = spent = 0
        for number, key, query, edition, sources, batch, *row in self._ledger.rows(
            f"SELECT answers.id, key, query, coalesce(edition, ''), sources, batches.id, {encoding.ANSWER}, "
            "NULL, NULL FROM answers LEFT JOIN batches ON batches.id = batch WHERE +key IS NOT NULL"
        ):
            answer, given = encoding.answer_from_row(row), json.loads(query)
            traits, parts = Traits.of(given["query"], given), list((answer.groups or {0: answer}).values())
            decisions = [decision(traits, part.low, part.high, part.withheld) for part in parts]
            named = query + edition + in_key(answer.window)
            is_sound = [
                batch is not None,
                key in (digest(named), digest(FINAL + named)) and traits == tuple(row[13:16]),
                traits.kind == "ladder" or all(map(_is_decided_so, parts, decisions)),
                traits.kind != "gate" or answer.decision == gate_decision(part.decision for part in parts),
                answer.verdict == min((part.verdict for part in parts), key=WORST_FIRST.index),
            ]
            if number > self._sealed["answers"]:
                listed = encoding.sources_from(sources, len(parts))
                is_sound += [self._follows(*pair) for pair in zip(parts, listed, strict=True)]
            if not all(is_sound):
                raise mismatch(f"The answer to {answer.query} is not what the data gives")
            count, spent = count + 1, spent + answer.spent
        if spent > len(self._ledger.spent_checks(ever=True)):
            raise mismatch("The answers have spent more than the checks")
        return count

    def _follows(self, part: Answer, source: Any) -> bool:
        if source is None and part.range == (0, 0):
            return part.value == part.low == part.high == 0
        if source is None:
            return part.value is None and part.low <= part.range[0] and part.high >= part.range[1]
        value = math.nan
        if isinstance(source, dict):
            outcomes = [number and self._ledger.band_outcome(number) for number in source["checks"]]
            has_spent = any(outcome and outcome.verdict != "confirmed" for outcome in outcomes)
            shares = [outcome and self._band_interval(outcome) for outcome in outcomes]
            link, formula, span, ranges = (source[name] for name in ("link", "formula", "span", "ranges"))
            low, high = combined(
                formulas.from_data(formula), span, ranges, shares, source.get("outer"), part.verdict
            )
        else:
            link, *numbers = source
            values, lows, highs, spent = zip(*[self._claim(at, part.window) for at in numbers], strict=True)
            low, high = max(lows), min(highs)
            value, has_spent = min(max(values[0], low), high), spent[0]
        if has_spent and part.verdict not in ("corrected", "void"):
            return False
        value, low, high = linked(link, value, low, high)
        may_lack_value = part.withheld or (part.verdict == "final" and math.isinf(high - low))
        is_own_value = not (
            math.isnan(value) or part.decision == "not_improved" or (may_lack_value and part.value is None)
        )
        return _agree([part.low, part.high], [low, high]) and (
            not is_own_value or _agree([part.value], [value])
        )


def _is_decided_so(part: Answer, decided: str | None) -> bool:
    return part.decision == ("undecided" if decided and part.verdict == "too_small" else decided)


def _offer_again(accountant: Accountant, stored: Claims) -> None:
    ends = menus.is_away(stored) | menus.is_widened(stored) | stored["moved"]
    for start, stop in pairwise([0, *np.flatnonzero(ends[:-1]) + 1, len(stored)]):
        run = stored[start:stop]
        if len(told := accountant.locate(run)) < len(run):
            raise mismatch("An outcome is not what the data gives")
        if menus.is_away(told)[-1]:
            accountant.cover(run[-1:])
    rows = np.argsort(stored["turn"])[np.count_nonzero(stored["turn"] == 0) :]
    while len(rows):
        rows = rows[len(accountant.decide(rows, stored["limits"][rows], stored["side_chances"][rows])) :]


def _sums_that_give(band: bands.Band, verdict: str, cell: int | None) -> tuple[int, int]:
    """Make up a total and a count that lead to a check's verdict, where its measure was not stored."""
    if verdict == "confirmed":
        return max(0, band.least) * band.floor, band.floor
    return (0, 0) if cell is None else ((band.most + 1) * band.floor, band.floor)


def _agree(new: Sequence[Any], old: Sequence[Any]) -> bool:
    """Whether two records are equal, but for the last bit, in which logarithms differ between machines."""
    return all(
        math.isclose(a, b, rel_tol=1e-9) if isinstance(a, float) and isinstance(b, float) else a == b
        for a, b in zip(new, old, strict=True)
    )
