"""The default mechanism takes a batch through the accountant: each check's cell, its widenings, its side."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import entr

from daskholdout import _interruption
from daskholdout._arrays import Ints, where_true
from daskholdout._core import menus
from daskholdout._core.account import Account, schedule
from daskholdout._core.accountant import Accountant
from daskholdout._core.tables import Claims
from daskholdout._mechanisms.plans import (
    TOO_FEW_ROWS,
    Allowance,
    GuessSums,
    Index,
    OpenSplits,
    Past,
    Planner,
    Question,
    Results,
    Round,
    with_screens,
)
from daskholdout._mechanisms.refusals import out_of_reach, retired
from daskholdout._mechanisms.reusable import policy, results, sides
from daskholdout._mechanisms.reusable.cells import CellMenus
from daskholdout._mechanisms.reusable.checks import Checks, Source, holds_limit
from daskholdout._mechanisms.reusable.forecast import Forecast, Guesses, Layout
from daskholdout._mechanisms.reusable.widenings import WideningMenus, is_surprise
from daskholdout._mechanisms.settings import ReusableHoldout, Settings
from daskholdout._mechanisms.statistics import Statistic, joined
from daskholdout._query.measures import models_of
from daskholdout._query.query import DEFAULT
from daskholdout.errors import BatchStopped, MarginTooSmall, QueryError

_LEAST_RUN = 32
_LIKELY_CELLS = np.arange(-20, 21)
_ROOMY_Z = 3
_ALIKE = 0.8  # the share of one model's shift from its guess that like models are expected to have
_PRICE_OF_A_RUN = 0.25  # of sides that are foretold together, at one level


class ReusableRule:
    groups_together = True

    def __init__(self, settings: Settings, splits: OpenSplits, past: Past) -> None:
        assert isinstance(settings.mechanism, ReusableHoldout)
        self._splits, self._past = splits, past
        self._source, self._noise = settings.guesses_from, settings.mechanism.guess_noise

    def adapt(self, question: Question) -> None:
        pass

    def _guesses(self, sums: GuessSums) -> Guesses:
        splits, refitted = self._splits, []
        if any(model.refit_of for model in splits.types.models.values()):
            refitted = [measure for measure in sums if any(model.refit_of for model in models_of([measure]))]
        as_refitted = splits.guess_sums(refitted, as_refitted=True) if refitted else {}
        return Guesses(sums, splits.sizes[self._source], splits.sizes["holdout"], splits.types, as_refitted)

    def planner(self, sums: GuessSums) -> Planner:
        guesses = self._guesses(sums)
        return lambda some, account: ReusablePlan(
            some, guesses, self._past, account, self._source, self._noise
        )

    def last_planner(self, sums: GuessSums, is_retired: Callable[[], bool]) -> Planner:
        guesses = self._guesses(sums)
        return lambda some, _: FinalPlan(some, guesses, self._past, is_retired())


class _Plan:
    stop: BatchStopped | None = None

    def __init__(self, checks: Checks, guesses: Guesses, past: Past) -> None:
        self._checks, self._first_number = checks, past.last_check() + 1
        self._memory = policy.Memory.from_data(past.memory())
        self._claims = Claims.blank(0)
        self._places: Ints = np.zeros(0, np.int64)  # of the checks that are made, among those planned
        self._untested: set[int] = set()
        if not checks.count:
            return
        self._layout = Layout.of(checks, guesses)
        estimates = max(1, checks.count - int(checks.is_screen.sum()))
        self._forecast = Forecast.of(self._layout, guesses, self._memory.tail(estimates))
        self._is_wanted = ~checks.for_each([statistic.is_zero for statistic in checks.statistics], bool)
        for at in where_true((self._forecast.slice_share() == 0) & ~checks.is_screen).tolist():
            if (question := checks.asker(at)).groups is None:
                raise question.undefined()

    def _open(self, accountant: Accountant, is_last: bool) -> None:
        self._layout = self._layout.subset(self._places)
        accountant.open(*self._layout, self._checks.is_screen[self._places], is_last)

    def _round(self, claims: Claims, causes: dict[int, str]) -> Round:
        self._claims = claims
        screens = where_true(self._checks.is_screen[self._places]).tolist()
        return Round(self._memory.to_data(), *self._layout, screens, claims, self._index(), causes)

    def _index(self) -> Index:
        """A statistic has one entry if all its groups were checked, and else one for each that was."""
        checks, made = self._checks, self._places[: len(self._claims)]
        is_listed = np.ones(len(made), bool)
        # A side that was not tested is not listed, so that it can be asked for again.
        is_listed[made.searchsorted(list(self._untested & checks.follows.keys()))] = False
        listed = where_true(is_listed)
        of_entries = checks.entry_of[made[listed]]
        sizes = np.bincount(of_entries, minlength=len(checks.keys))
        is_whole = (sizes == [statistic.count for statistic in checks.statistics])[of_entries]
        is_start = ~is_whole
        is_start[1:] |= of_entries[1:] != of_entries[:-1]
        is_start[:1] = True
        firsts, of_entries = listed[is_start], of_entries[is_start]
        counts = np.where(is_whole[is_start], sizes[of_entries], 1)
        keys = [checks.keys[at] for at in of_entries.tolist()]
        return Index(keys, np.array([firsts, counts, checks.group_of[made[firsts]]], np.int64))

    def _read(self, why_unchecked: results.WhyUnchecked) -> Results:
        made = self._places[: len(self._claims)]
        told = results.Told(self._claims, made, self._places[len(made) :], self._first_number, self._untested)
        return results.read(self._checks, told, why_unchecked)


class FinalPlan(_Plan):
    """The last batch. Nothing follows it, so it releases the holdout's values and private intervals."""

    @np.errstate(all="ignore")
    def __init__(self, questions: Sequence[Question], guesses: Guesses, past: Past, is_retired: bool) -> None:
        for question in questions:
            if question.board:
                raise QueryError(question.refusal("A last batch ranks nothing. Give the metric itself."))
        super().__init__(Checks(with_screens(questions), past, is_last=True), guesses, past)
        self._places = where_true(self._is_wanted) if self._checks.count else self._places
        # After an error or a kill, the values may be in the ledger without their answers.
        if is_retired and len(self._places):
            raise retired()

    def most_spent(self) -> int:
        return 0

    def reads_holdout(self, allowance: Allowance) -> bool:
        return len(self._places) > 0

    def run(self, accountant: Accountant, allowance: Allowance) -> None:
        if len(self._places):
            self._open(accountant, is_last=True)
            accountant.reveal()

    def made(self, accountant: Accountant) -> Round:
        return self._round(accountant.claims, {})

    def results(self) -> Results:
        return results.as_final(self._read(lambda _: TOO_FEW_ROWS))


class ReusablePlan(_Plan):
    @np.errstate(all="ignore")
    def __init__(
        self,
        questions: Sequence[Question],
        guesses: Guesses,
        past: Past,
        account: Account,
        source: str,
        noise: float,
    ) -> None:
        super().__init__(checks := Checks(with_screens(questions), past), guesses, past)
        self._past, self._source, self._opening = past, source, account
        self._price_besides_cells = 0.0
        if not checks.count:
            return
        self._cells = cells = CellMenus(checks, self._forecast, account, self._memory, noise)
        self._widenings = WideningMenus(checks, cells, self._memory)
        is_made = self._is_wanted & ~cells.is_too_small
        for at, least in cells.least_margins.items():
            question = checks.asker(at)
            if question.groups is None and is_made[at] and at not in checks.follows:
                roomy = least + _ROOMY_Z * cells.menus["spread"][at].max()
                raise MarginTooSmall(question.refusal(out_of_reach(cells.margins[at], least, roomy)))
            is_made[at] &= at in checks.follows
        for at, followed in checks.follows.items():
            is_made[at] &= followed < 0 or is_made[followed]
        self._places = where_true(is_made)

    def most_spent(self) -> int:
        can_spend = ~np.isin(self._places, list(self._checks.follows))
        return int((can_spend & ~self._checks.is_screen[self._places]).sum())

    def reads_holdout(self, allowance: Allowance) -> bool:
        return len(self._places) > 0 and not allowance.stop(0, 0)

    @np.errstate(all="ignore")
    def run(self, accountant: Accountant, allowance: Allowance) -> None:
        if not self.reads_holdout(allowance):
            self.stop = allowance.stop(0, 0) if len(self._places) else None
            return
        self._open(accountant, is_last=False)
        self._price_besides_cells = accountant.account.paid - self._opening.paid
        self._locate(accountant, allowance)
        self._decide(accountant, allowance)

    def _asked_by(self, at: int) -> tuple[Statistic, Question]:
        return self._checks.statistic(at), self._checks.asker(at)

    def _family(self, at: int) -> str | None:
        return self._checks.asker(at).family if self._cells.refinable[at] else None

    def _locate(self, accountant: Accountant, allowance: Allowance) -> None:
        """Have the accountant tell cells and widenings, in runs that end where a menu could change."""
        checks, memory, places = self._checks, self._memory, self._places
        is_ladder = checks.for_each([asker.board is not None for asker in checks.askers], bool)[places]
        families = checks.for_each([asker.family for asker in checks.askers], object)[places]
        bests: dict[str, float | None] = {}
        done, spent, length = 0, 0, len(places)
        while done < len(places):
            _interruption.check()
            if stop := allowance.stop(spent, accountant.account.paid - self._opening.paid):
                self.stop = stop
                return
            run, first = slice(done, done + length), int(places[done])
            goes_alone = is_ladder[run].copy()
            for family in memory.misses:
                goes_alone |= families[run] == family
            rows = places[run][: max(1, int(goes_alone.argmax())) if goes_alone.any() else None]
            if is_ladder[done]:
                self._offer_step(first, bests)
            claims = accountant.locate(self._offer(rows, accountant))
            rows, last = rows[: len(claims)], claims[-1:]
            self._learn_from_cell(int(rows[-1]), last, len(rows))
            if menus.is_away(last)[0]:
                last = accountant.cover(self._widenings.offer_after(rows[-1:], last, accountant))
            self._widenings.learn(int(rows[-1]), last, len(rows))
            if is_ladder[done] and last["spent"][0] and self._may_lead(first, last, accountant):
                bests[str(checks.asker(first).board)] = float(results.values(last)[0])
            done += len(rows)
            spent += int(last["spent"][0])
            length = _LEAST_RUN + 2 * len(rows)

    def _offer(self, rows: Ints, accountant: Accountant) -> Claims:
        cells, memory, paid = self._cells, self._memory, accountant.account.paid
        if miss := memory.expected_miss(self._family(first := int(rows[0]))):
            offered = cells.offer_at_miss(first, miss, memory, paid)
        else:
            offered = cells.offer(rows, memory, paid)
        level = self._widenings.complete(rows, offered, accountant)
        return (
            self._offer(rows, accountant) if cells.keep_to_margins(level, accountant.most_level) else offered
        )

    def _learn_from_cell(self, at: int, last: Claims, outcomes: int) -> None:
        memory, family = self._memory, self._family(at)
        memory.cells.note(outcomes, bool(is_surprise(last)[0]))
        low, high = ((menus.edges(last)[0] - last["guess"][0]) / self._cells.deviation[at]).tolist()
        if not last["spent"][0]:
            memory.misses.pop(family or "", None)
            if last["cell"][0] and self._cells.refinable[at] and np.isfinite(high - low):
                memory.least_z = min(policy.MOST_Z, max(memory.least_z, min(abs(low), abs(high)) + 2))
                memory.shifts |= {family: _ALIKE * (low + high) / 2} if family else {}
        elif family and np.isfinite(high - low):
            memory.note_miss(family, low, high)

    @np.errstate(all="ignore")
    def expected_price(self) -> float:
        """What a real holdout is expected to take, once the plan has been made on one that agrees with it."""
        if not len(claims := self._claims):
            return self._price_besides_cells
        cells, rows = self._cells, self._places[: len(claims)]
        told = claims["price"] + np.log(menus.side_chance(claims))
        expected = np.where(cells.refinable[rows], policy.expected_price(cells.z[rows]), told)
        expected += claims["reach_doubt"]
        places = where_true(cells.is_overfitted[rows] | claims["always_spends"])
        vague = claims[places.repeat(len(_LIKELY_CELLS))]
        vague["cell"] = np.tile(_LIKELY_CELLS, len(places))
        expected[places] = 0
        return self._price_besides_cells + float(expected.sum() + entr(menus.cell_chance(vague)).sum())

    def _may_lead(self, at: int, claim: Claims, accountant: Accountant) -> bool:
        """Whether a submission has a value, and left out few enough of the holdout's rows."""
        screens = self._claims_of(self._checks.screens_of(self._checks.asker(at)), accountant.claims)
        return not np.isnan(claim["cell"][0]) and not (screens["cell"] > 0).any()

    def _claims_of(self, sources: Sequence[Source] | Ints, made: Claims) -> Claims:
        wanted = np.array(sources, np.int64)
        rows = np.where(wanted < 0, wanted, self._places.searchsorted(wanted))
        found: Claims = Claims.joined([made, self._checks.earlier])[rows]
        return found

    def _offer_step(self, at: int, bests: dict[str, float | None]) -> None:
        statistic, question = self._asked_by(at)
        if (board := str(question.board)) not in bests:
            best = self._past.best(board)
            bests[board] = None if best is None else statistic.before_link(best)
        self._cells.climb(
            at, statistic.options.tolerance, bests[board], question.traits.direction == "higher"
        )

    def _decide(self, accountant: Accountant, allowance: Allowance) -> None:
        checks, memory = self._checks, self._memory
        if not checks.limits:
            return
        made = self._places[: len(claims := accountant.claims)]
        if not len(asked := made[np.isin(made, list(checks.limits))]):
            return
        known = self._claims_of([checks.follows.get(at, at) for at in asked.tolist()], claims)
        limits = np.array([checks.limits[at] for at in asked.tolist()])
        rows = where_true(holds_limit(known["interval"].T, limits.T) & ~np.isnan(known["cell"]))
        asked, known, limits = asked[rows], known[rows], limits[rows]
        self._untested = set(asked.tolist())
        asked_by = list(map(self._asked_by, asked.tolist()))
        shifts = [memory.shifts.get(question.family or "", 0) for _, question in asked_by]
        known["mean"] += shifts * self._cells.deviation[asked]
        worth = np.array([sides.worth(question, statistic) for statistic, question in asked_by])
        while len(asked) and not allowance.stop(-1, accountant.account.paid - self._opening.paid):
            _interruption.check()
            numbers = memory.decisions + 1 + np.arange(len(asked))
            floor = memory.sides.doubt(sides.LEAST_CHANCE * np.array(list(map(schedule, numbers.tolist()))))
            forecast, level = self._forecast.subset(asked), accountant.account.level
            chances = sides.chances(forecast, known, limits, level, accountant.most_level, floor)
            prices = sides.expected_price(chances)
            order = sides.worth_testing(chances, floor, worth, accountant.account.paid)
            if not len(order):
                return
            count = max(1, int(np.searchsorted(np.cumsum(prices[order]), _PRICE_OF_A_RUN)))
            told = accountant.decide(
                made.searchsorted(asked[order[:count]]), limits[order[:count]], chances[order[:count]]
            )
            tested, waiting = order[: len(told)], np.sort(order[len(told) :])
            self._untested -= set(asked[tested].tolist())
            self._price_besides_cells += float(prices[tested].sum())
            memory.decisions += len(told)
            for was_unlikely in (menus.side_chance(told) < 2 * floor[tested]).tolist():
                memory.sides.note(1, was_unlikely)
            asked, known, limits, worth = asked[waiting], known[waiting], limits[waiting], worth[waiting]

    @np.errstate(all="ignore")
    def made(self, accountant: Accountant) -> Round:
        claims = accountant.claims
        claims["value"] = results.values(claims)
        spent = where_true(claims["spent"]).tolist()
        return self._round(claims, {row: self._cause(int(self._places[row])) for row in spent})

    def _cause(self, at: int) -> str:
        statistic, question = self._asked_by(at)
        if question.board or statistic.options.precise:
            return "ladder" if question.board else "precise"
        return self._source if statistic.options == DEFAULT else "analyst"

    def _why_unchecked(self, at: int) -> str | None:
        statistic, question = self._asked_by(at)
        if self._cells.is_undefined[at] and question.groups is None:
            return joined("it has no value on the analyst's own rows", statistic.note)
        return TOO_FEW_ROWS if self._cells.is_too_small[at] else "too few rows for this margin"

    def results(self) -> Results:
        return self._read(self._why_unchecked)
