"""Audits the records against the data. It knows no metric and no policy.

A fresh accountant is offered each round's recorded menus, on the recorded measures, and must release the same
outcomes at the same price. Each answer must then say no more than the checks that it names.
"""

import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, lru_cache
from itertools import islice
from typing import Any

import numpy as np

from daskholdout._answers.types import Answer
from daskholdout._core import bands
from daskholdout._core.account import RULE, Account
from daskholdout._core.accountant import Accountant
from daskholdout._core.bands import BandAccount
from daskholdout._core.intervals import MEAN, Records, Statistics
from daskholdout._ledger import encoding, migration
from daskholdout._ledger.store import Ledger
from daskholdout._mechanisms.band_plan import WORST_FIRST, combined
from daskholdout._mechanisms.plans import FINAL, decision, digest, gate_decision
from daskholdout._mechanisms.statistics import linked
from daskholdout._query.decisions import Traits
from daskholdout._query.measures import Measure
from daskholdout.errors import QueryError, StudyError

MODELS_AT_ONCE, _MEASURES_AT_ONCE = 4, 5000
_FIRST_ROUND = "SELECT kind FROM rounds ORDER BY id LIMIT 1"
_MODEL = re.compile(r'\{"predict":\["(\w+)"')


# Scans the holdout for the chunks' measures, and gives an accountant that knows them by their places.
NewAccountant = Callable[[Iterable[list[Measure]], Account, BandAccount], Accountant]


def mismatch(what: str) -> StudyError:
    return StudyError(f"{what}. The ledger has been edited or damaged, so its intervals cannot be trusted.")


def few_models_at_a_time(texts: Iterable[str]) -> Iterator[list[str]]:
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
        new_accountant: NewAccountant,
        band_interval: Callable[[bands.Outcome], tuple[float, float]],
        advance: Callable[[int], None],
    ) -> None:
        self._ledger, self._delta, self._advance = ledger, delta, advance
        self._new_accountant, self._band_interval = new_accountant, band_interval
        self._round_claims = lru_cache(maxsize=4)(self._read_claims)

    def run(self) -> int:
        """Audit the whole ledger, and return the number of answers."""
        try:
            self._rounds(self._band_checks())
            return self._answers()
        except (AssertionError, LookupError, QueryError, TypeError, ValueError) as error:
            raise mismatch(f"A record cannot be read ({type(error).__name__})") from None

    def _measures(self, texts: Iterable[str]) -> Iterator[list[Measure]]:
        for chunk in few_models_at_a_time(texts):
            find_model = cache(self._ledger.model)
            yield [encoding.measure_from(*json.loads(text), find_model) for text in chunk]  # type: ignore[call-arg]

    def _band_checks(self) -> BandAccount:
        account = BandAccount(self._delta)
        rows = self._ledger.rows(
            "SELECT measure, cost, floor, guess, least, most, cells, number, charge, verdict, cell "
            "FROM band_checks ORDER BY number"
        )
        while some := list(islice(rows, _MEASURES_AT_ONCE)):
            measures = self._measures(row[0] for row in some if row[0])
            accountant, place = self._new_accountant(measures, Account(self._delta), account), 0
            for measure, cost, *row in some:
                band, (_, _, verdict, cell) = bands.Band(*row[:5]), row[5:]
                if measure:
                    outcome, place = accountant.check_band(place, band), place + 1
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
        [[old_checks]] = self._ledger.rows("SELECT count(key) FROM band_checks WHERE measure ISNULL")
        [[old_batches, last_used]] = self._ledger.rows(
            "SELECT count(*), max(last_check) FROM batches JOIN answers ON batches.id = batch "
            "WHERE entries ISNULL"
        )
        if old_batches and (last_used != old_checks or [*self._ledger.rows(_FIRST_ROUND)] != [("migrated",)]):
            raise mismatch("The account that format 1 left does not add up")
        for number, rule, kind, paid, *batches, first, lanes in self._ledger.rows(
            "SELECT id, rule, kind, paid, estimate_batches, decision_batches, first_check, lanes FROM rounds"
        ):
            if kind == "migrated":
                # A lecture's mechanism goes on with band checks, and never uses this account.
                [[spent, cost]] = self._ledger.rows(
                    "SELECT count(cost), total(cost) FROM band_checks WHERE number < ?", first
                )
                assert number == 1 and first - 1 == old_checks
                account = account._replace(paid=migration.opening_price(first - 1, spent, cost))
            elif rule not in (2, RULE):
                raise StudyError(f"Round {number} was made under rule {rule}. Upgrade daskholdout.")
            elif is_over or first != checks + 1:
                raise mismatch(f"Check {checks + 1} is missing or out of place")
            elif kind == "failed":
                account = account.after(np.frombuffer(lanes, "u1"), None)
            else:
                lanes, is_over = np.frombuffer(lanes, "u1").astype(np.int64), kind == "last"
                claims = self._replay(number, first, account, lanes, is_over)
                account, checks = account.after(lanes, claims["price"]), checks + len(claims)
            if not _agree([account.paid, *account.batches], [paid, *batches]):
                raise mismatch(f"The account after round {number} does not add up")
        if checks != self._ledger.last_check():
            raise mismatch(f"Check {checks + 1} belongs to no round")
        if is_over and not any(kind == "retired" for _, kind, _ in self._ledger.events()):
            raise mismatch("The study was finished but is not retired")

    def _replay(self, number: int, first: int, account: Account, lanes: Any, is_last: bool) -> Records:
        [row] = self._ledger.rows(
            "SELECT portions, formulas, expressions, measures, means, claims, rule FROM rounds WHERE id = ?",
            number,
        )
        portions, lines = np.frombuffer(row[0], "<f8"), [*row[2].split("\n"), ""]
        means, stored = np.frombuffer(row[4], MEAN), encoding.claims_from(*row[5:])
        formulas = [(formula, count, np.array(its, np.int64)) for formula, count, its in json.loads(row[1])]
        starts = np.searchsorted(means["check"], np.arange(len(stored)))
        statistics = Statistics(means, starts, formulas, *stored["range"].T)
        texts = (
            f"[{lines[value]},[{lines[where]}],[{low!r},{high!r}]]"
            for (value, where), (low, high) in zip(
                np.frombuffer(row[3], "<i4").reshape(-1, 2).tolist(),
                means[["low", "high"]].tolist(),
                strict=True,
            )
        )
        accountant = self._new_accountant(self._measures(texts), account, BandAccount(self._delta))
        account.weights(lanes, portions, is_last)
        accountant.open(statistics, range(len(means)), lanes[: len(stored)], portions[: len(stored)], is_last)
        accountant.reveal() if is_last else _offer_again(accountant, stored)
        claims = accountant.claims
        names = ["weight", "level", "cell", "widenings", "moved", "side", "interval", "price"]
        index = self._ledger.rows(
            "SELECT cause IS NOT NULL FROM claims WHERE number BETWEEN ? AND ? AND round = ? ORDER BY number",
            *(first, first + len(stored) - 1, number),
        )
        if [bool(spent) for (spent,) in index] != claims["spent"].tolist():
            raise mismatch(f"The spending of round {number} is not what the data gives")
        for name in [*names, "spent", *["value"] * is_last]:
            if not (same := np.isclose(claims[name], stored[name], 1e-9, 0, equal_nan=True)).all():
                raise mismatch(f"Check {first + np.argwhere(~same)[0, 0]} is not what the data gives")
        self._advance(len(stored))
        return claims

    def _read_claims(self, round_id: int) -> tuple[int, Records]:
        [[first, *data]] = self._ledger.rows(
            "SELECT first_check, claims, rule FROM rounds WHERE id = ?", round_id
        )
        return first, encoding.claims_from(*data)

    def _claim(self, number: int) -> Any:
        [[round_id]] = self._ledger.rows("SELECT round FROM claims WHERE number = ?", number)
        first, claims = self._round_claims(round_id)
        return claims[number - first]

    def _answers(self) -> int:
        for batch, entries, found in self._ledger.rows(
            "SELECT id, entries, coalesce(found, 0) FROM batches LEFT JOIN "
            "(SELECT batch, count(*) AS found FROM answers GROUP BY batch) ON id = batch "
            "WHERE entries IS NOT NULL"
        ):
            if entries != found:
                raise mismatch(f"Batch {batch} had {entries} new answers, and has {found}")
        count = spent = 0
        for key, query, sources, batch, entries, *row in self._ledger.rows(
            f"SELECT key, query, sources, batches.id, entries, {encoding.ANSWER}, NULL, NULL "
            "FROM answers LEFT JOIN batches ON batches.id = batch WHERE +key IS NOT NULL"
        ):
            answer, given = encoding.answer_from_row(row), json.loads(query)
            traits, parts = Traits.of(given["query"], given), list((answer.groups or {0: answer}).values())
            decisions = [decision(traits, each.low, each.high, each.withheld) for each in parts]
            is_sound = [
                batch is not None and (sources is None) == (entries is None),
                key in (digest(query), digest(FINAL + query)) and traits == tuple(row[13:16]),
                traits.kind == "ladder" or all(map(_is_decided_so, parts, decisions)),
                traits.kind != "gate" or answer.decision == gate_decision(each.decision for each in parts),
                answer.verdict == min((each.verdict for each in parts), key=WORST_FIRST.index),
            ]
            if sources is not None:
                is_sound += [self._follows(*pair) for pair in zip(parts, json.loads(sources), strict=True)]
            if not all(is_sound):
                raise mismatch(f"The answer to {answer.query} is not what the data gives")
            count, spent = count + 1, spent + answer.spent
        if spent > len(self._ledger.spent_checks()):
            raise mismatch("The answers have spent more than the checks")
        return count

    def _follows(self, part: Answer, source: Any) -> bool:
        if source is None:
            return part.value is None and part.low <= part.range[0] and part.high >= part.range[1]
        value = math.nan
        if isinstance(source, dict):
            outcomes = [number and self._ledger.band_outcome(number) for number in source["checks"]]
            has_spent = any(outcome and outcome.verdict != "confirmed" for outcome in outcomes)
            shares = [outcome and self._band_interval(outcome) for outcome in outcomes]
            link, formula, span, ranges = (source[name] for name in ("link", "formula", "span", "ranges"))
            low, high = combined(formula, span, ranges, shares, source.get("outer"), part.verdict)
        else:
            listed: list[Any] = source if isinstance(source, list) else [None, source]
            link, *numbers = listed
            claims = list(map(self._claim, numbers))
            low = max(each["interval"][0] for each in claims)
            high = min(each["interval"][1] for each in claims)
            value, has_spent = min(max(claims[0]["value"], low), high), claims[0]["spent"]
        if has_spent and part.verdict not in ("corrected", "void"):
            return False
        value, low, high = linked(link, value, low, high)
        is_own_value = not (math.isnan(value) or part.decision == "not_improved")
        return _agree([part.low, part.high], [low, high]) and (
            not is_own_value or _agree([part.value], [value])
        )


def _is_decided_so(part: Answer, decided: str | None) -> bool:
    return part.decision == ("undecided" if decided and part.verdict == "too_small" else decided)


def _offer_again(accountant: Accountant, stored: Any) -> None:
    for ends, offer in (
        ((stored["cell"] != 0) | stored["always_spends"], accountant.locate),
        (
            stored["widenings"].any(axis=1),
            lambda run: accountant.cover(run["reach"], run["reach_doubt"], run["moved_chances"]),
        ),
    ):
        for run in np.split(stored, np.flatnonzero(ends[:-1]) + 1):
            if len(offer(run)) < len(run):
                raise mismatch("An outcome is not what the data gives")
    if len(rows := np.flatnonzero(stored["side_chances"].any(axis=1))):
        accountant.decide(rows, stored["limits"][rows], stored["side_chances"][rows])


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
