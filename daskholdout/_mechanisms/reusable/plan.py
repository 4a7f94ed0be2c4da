"""The default mechanism takes a batch through the accountant: each check's cell, its widenings, its side."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from daskholdout._arrays import Ints
from daskholdout._core import menus
from daskholdout._core.account import Account
from daskholdout._core.accountant import Accountant
from daskholdout._core.intervals import Records
from daskholdout._mechanisms import screens
from daskholdout._mechanisms.plans import (
    TOO_FEW_ROWS,
    Allowance,
    Anchor,
    Earlier,
    GuessSums,
    OpenSplits,
    Past,
    Planner,
    Question,
    Result,
    Round,
)
from daskholdout._mechanisms.refusals import out_of_reach
from daskholdout._mechanisms.reusable import anchors, decisions, policy, results
from daskholdout._mechanisms.reusable.anchors import Anchors
from daskholdout._mechanisms.reusable.cells import CellMenus
from daskholdout._mechanisms.reusable.checks import Checks, Source, holds_limit
from daskholdout._mechanisms.reusable.final import FinalPlan
from daskholdout._mechanisms.reusable.forecast import Forecast, Guesses
from daskholdout._mechanisms.settings import ReusableHoldout, Settings
from daskholdout._mechanisms.statistics import Statistic, joined
from daskholdout._query.measures import Measure
from daskholdout._query.query import DEFAULT
from daskholdout.errors import BatchStopped, MarginTooSmall

_LEAST_RUN = 32
_ROOMY_Z = 3
_OFF_CENTRE_DOUBT, _WRONG_GUESS_DOUBT = 0.02, 0.1


class ReusableRule:
    def __init__(self, settings: Settings, splits: OpenSplits, past: Past) -> None:
        assert isinstance(settings.mechanism, ReusableHoldout)
        self._settings, self._splits, self._past = settings, splits, past
        self._source, self._noise = settings.guesses_from, settings.mechanism.guess_noise

    def refuse(self, question: Question) -> None:
        pass

    def _guesses(self, sums: GuessSums) -> Guesses:
        sizes, types = self._settings.sizes, None if self._settings.unit else self._splits.types
        return Guesses(sums, sizes[self._source], sizes["holdout"], types)

    def planner(self, questions: Sequence[Question], sums: GuessSums) -> Planner:
        guesses, past = self._guesses(sums), self._past
        chosen = anchors.choose(questions, sums, guesses.n_guess, past, self._splits.guess_sums)
        return lambda some, account: ReusablePlan(
            some, guesses, chosen, past, account, self._source, self._noise
        )

    def last_plan(self, questions: Sequence[Question], sums: GuessSums, is_retired: bool) -> FinalPlan:
        return FinalPlan(questions, self._guesses(sums), self._past, is_retired)


class ReusablePlan:
    stop: BatchStopped | None = None

    @np.errstate(all="ignore")
    def __init__(
        self,
        questions: Sequence[Question],
        guesses: Guesses,
        anchors: Anchors,
        past: Past,
        account: Account,
        source: str,
        noise: float,
    ) -> None:
        self._anchors, self._past, self._source = anchors, past, source
        self._checks = checks = Checks(screens.ahead_of(questions), past)
        self._memory, self._first_number = policy.Memory.from_data(past.memory()), past.last_check() + 1
        self._bought: list[Anchor] = []
        self._not_bought: set[int] = set()
        self._claims = np.zeros(0, menus.CLAIM)
        self._places: Ints = np.zeros(0, np.int64)  # of the checks that are made, among those planned
        self.expected_price = 0.0
        if not checks.keys:
            return
        self._lanes, self._portions = checks.lanes_and_portions()
        weights = account.weights(self._lanes, self._portions)
        self._forecast, self._measures = Forecast.of(
            checks.statistics, guesses, self._memory.tail(checks.estimates)
        )
        self._cells = cells = CellMenus(checks, self._forecast, weights, account.levels(weights), noise)
        is_made = ~cells.is_too_small
        for at in np.flatnonzero(self._forecast.slice_share() == 0).tolist():
            if checks.questions[at].groups is None and at not in checks.screens:
                raise checks.questions[at].undefined()
        for at, least in cells.least_margins.items():
            if checks.questions[at].groups is None and at not in checks.follows:
                roomy = least + _ROOMY_Z * cells.menus["spread"][at].max()
                raise MarginTooSmall(
                    checks.questions[at].refusal(out_of_reach(cells.margins[at], least, roomy))
                )
            is_made[at] &= at in checks.follows
        for at, followed in checks.follows.items():
            is_made[at] &= isinstance(followed, Earlier) or is_made[followed]
        self._places = np.flatnonzero(is_made)

    def most_spent(self) -> int:
        return len(set(self._places.tolist()) - self._checks.follows.keys() - set(self._checks.screens))

    @np.errstate(all="ignore")
    def run(self, accountant: Accountant, allowance: Allowance) -> None:
        if len(places := self._places):
            if allowance.spend <= 0:
                self.stop = allowance.error
                return
            self._statistics, means = self._forecast.statistics.subset(places)
            if len(means) < len(self._measures):
                self._measures = [self._measures[at] for at in means.tolist()]
            accountant.open(
                self._statistics, self._measures, self._lanes[places], self._portions[places], False
            )
            self._locate(accountant, allowance)
            self._cover(accountant)
            self._decide(accountant)

    def _locate(self, accountant: Accountant, allowance: Allowance) -> None:
        """Have the accountant find the cells, in runs.

        A run ends at an outcome that could change the next menu.
        """
        cells, memory, places = self._cells, self._memory, self._places
        ladders = {at for at, question in enumerate(self._checks.questions) if question.board}
        anchors, bests = self._prepare_anchors(), dict[str, float | None]()
        breaks = np.flatnonzero(np.isin(places, [*ladders, *anchors])) if ladders or anchors else places[:0]
        done, spent, length = 0, 0, len(places)
        while done < len(places):
            if spent >= allowance.spend:
                self.stop = allowance.error
                return
            first, later = int(places[done]), breaks[breaks >= done]
            rows = places[done : min(done + length, max(done + 1, later[0]) if len(later) else len(places))]
            if first in ladders:
                self._offer_step(first, bests)
            claims = accountant.locate(cells.offer(rows, memory))
            rows, last = rows[: len(claims)], claims[-1:]
            done, spent, length = done + len(rows), spent + int(last["spent"][0]), _LEAST_RUN + 2 * len(rows)
            memory.cells.note(len(rows), bool(_is_surprise(last)[0]))
            expected = np.where(cells.refinable[rows], policy.expected_price(cells.z[rows]), claims["price"])
            memory.note_overrun(float((claims["price"] - expected)[~claims["spent"]].sum()))
            self.expected_price += float(expected.sum())
            if first in ladders and last["spent"][0] and self._may_lead(first, last, accountant):
                bests[str(self._checks.questions[first].board)] = float(results.values(last, False)[0])
            if first in anchors and not last["spent"][0] and np.isfinite(ends := menus.edges(last)[0]).all():
                measure = self._checks.statistics[first].tree
                shift, deviation = ends.mean() - last["guess"][0], (ends[1] - ends[0]) / math.sqrt(12)
                self._bought.append(
                    Anchor(self._anchors.new[measure], measure, float(shift), float(deviation))
                )
                memory.anchors += 1
                self._follow(self._bought[-1])

    def _may_lead(self, at: int, claim: Records, accountant: Accountant) -> bool:
        """Whether a submission has a value, and left out few enough of the holdout's rows."""
        found = self._claims_of(self._checks.screens_of(self._checks.questions[at]), accountant.claims)
        return not np.isnan(claim["cell"][0]) and not (found["cell"] > 0).any()

    def _claims_of(self, sources: Sequence[Source], made: Records) -> Records:
        found = [s.claim if isinstance(s, Earlier) else made[self._places.searchsorted(s)] for s in sources]
        return np.array(found, menus.CLAIM)

    def _offer_step(self, at: int, bests: dict[str, float | None]) -> None:
        question, statistic = self._checks.questions[at], self._checks.statistics[at]
        if (board := str(question.board)) not in bests:
            best = self._past.best(board)
            bests[board] = None if best is None else statistic.before_link(best)
        self._cells.climb(
            at, statistic.options.tolerance, bests[board], question.traits.direction == "higher"
        )

    def _prepare_anchors(self) -> set[int]:
        """Apply the anchors that earlier batches checked, and return the places of the new ones."""
        if not (self._anchors.new or self._anchors.regressions):
            return set()
        self._members: dict[Measure, int] = {
            self._checks.statistics[at].tree: at
            for at in self._places.tolist()
            if self._checks.questions[at].family and self._cells.refinable[at]
        }
        for anchor in self._anchors.known.values():
            self._follow(anchor)
        new = {self._members[each] for each in self._anchors.new if each in self._members}
        for at in new:
            self._cells.make_anchor(at)
        return new

    def _follow(self, anchor: Anchor) -> None:
        found = [
            (self._members[member], slope, unexplained)
            for member, (its_anchor, slope, unexplained) in self._anchors.regressions.items()
            if its_anchor == anchor.measure and member in self._members
        ]
        if found:
            rows, slopes, unexplained = map(np.array, zip(*found, strict=True))
            self._cells.follow_anchor(
                rows, slopes * anchor.shift, unexplained, abs(slopes) * anchor.deviation
            )

    def _cover(self, accountant: Accountant) -> None:
        cells, surprises, claims = self._cells, self._memory.reaches, accountant.claims
        rows, is_centre = self._places[: len(claims)], claims["cell"] == 0
        ends, centred = np.zeros((2, len(cells.menus))), np.ones(len(cells.menus), bool)
        ends[:], ends[:, rows], centred[rows] = cells.planned, menus.edges(claims).T, is_centre
        reach = cells.reach_from(ends, centred)[:, rows].T
        # An answer that was asked for within a margin takes all of it, which leaves the most room.
        spare = (cells.margins[rows] - (ends[1] - ends[0])[rows] / 2)[:, None] * (1 - 1e-12)
        reach = np.where(is_centre[:, None] & (spare > 0), spare, np.fmax(reach, spare))
        least = cells.least_doubt[rows]
        is_off = np.where(_is_surprise(claims), _WRONG_GUESS_DOUBT, _OFF_CENTRE_DOUBT)
        least = np.where(is_centre, least, np.maximum(least, is_off))
        is_screen = np.isin(rows, self._checks.screens)
        reach[is_screen], least[is_screen] = np.inf, 0
        # Only where the answer is a surprise is it worth asking whether clipping or binning was the cause.
        can_move = np.array([self._checks.statistics[at].if_moved is not None for at in rows.tolist()], bool)
        moved = np.transpose([_is_surprise(claims), np.ones(len(rows))]) * can_move[:, None] / 2
        done, length = 0, len(rows)
        while done < len(rows):
            run = slice(done, done + length)
            covered = accountant.cover(reach[run], surprises.doubt(least[run]) * (least[run] > 0), moved[run])
            done, length = done + len(covered), _LEAST_RUN + 2 * len(covered)
            surprises.note(len(covered), bool(covered["widenings"][-1].any() and is_centre[done - 1]))

    def _decide(self, accountant: Accountant) -> None:
        checks, memory = self._checks, self._memory
        if not checks.limits:
            return
        claims = accountant.claims
        positions = {at: position for position, at in enumerate(self._places[: len(claims)].tolist())}
        asked = np.array([at for at in checks.limits if at in positions], np.int64)
        memory.decisions += len(asked)
        known = self._claims_of([checks.follows.get(at, at) for at in asked.tolist()], claims)
        limits = np.array([checks.limits[at] for at in asked.tolist()]).reshape(-1, 2)
        is_open = holds_limit(known["interval"].T, limits.T) & ~np.isnan(known["cell"])
        if not is_open.any():
            return
        asked, known, limits = asked[is_open], known[is_open], limits[is_open]
        rows = np.array([positions[at] for at in asked.tolist()])
        reach, blur = self._cells.likely_reach(asked, results.values(known, True))
        growth = menus.GROWTH ** claims["widenings"][rows]
        weights = claims["weight"][rows]
        floor = memory.sides.doubt(np.minimum(0.01, weights / 4))
        sides = decisions.chances(known, limits, reach * growth, blur * growth, floor)
        is_precise = np.array([checks.statistics[at].options.precise for at in asked.tolist()])
        questions = [checks.questions[at] for at in asked.tolist()]
        self._not_bought, expected, overrun = set(asked.tolist()), decisions.expected_price(sides), 0.0
        for lot in decisions.affordable(sides, weights, questions, is_precise, memory.left_for_decisions):
            accountant.decide(rows[lot], limits[lot], sides[lot])
            self._not_bought -= set(asked[lot].tolist())
            # The allowance counts expected prices, so that one surprise does not shut out every later gate.
            memory.paid_for_decisions += float(expected[lot] @ ~is_precise[lot])
            self.expected_price += float(expected[lot].sum())
            chances = menus.side_chance(accountant.claims[rows[lot]])
            for is_surprise in chances < 2 * floor[lot]:
                memory.sides.note(1, bool(is_surprise))
            if (overrun := overrun - float((np.log(chances) + expected[lot]).sum())) > decisions.MOST_OVERRUN:
                return

    @np.errstate(all="ignore")
    def made(self, accountant: Accountant) -> Round:
        checks, claims = self._checks, accountant.claims
        rows = self._places[: len(claims)]
        claims["value"] = results.values(claims, self._cells.refinable[rows])
        causes: list[str | None] = [None] * len(rows)
        for position in np.flatnonzero(claims["spent"]).tolist():
            causes[position] = self._cause(
                checks.questions[rows[position]], checks.statistics[rows[position]]
            )
        self._claims, places = claims, rows.tolist()
        # A decision that was skipped as too costly is stored without a key, so it can be asked again.
        unused = self._not_bought & checks.follows.keys()
        return Round(
            accountant.closing(),
            False,
            self._memory.to_data(),
            accountant.lanes,
            self._portions[self._places],
            self._statistics,
            self._measures,
            claims,
            [None if at in unused else checks.keys[at] for at in places],
            [None if at in checks.follows else checks.questions[at].family for at in places],
            causes,
            self._bought,
        )

    def _cause(self, question: Question, statistic: Statistic) -> str:
        if question.board or statistic.options.precise:
            return "ladder" if question.board else "precise"
        return self._source if statistic.options == DEFAULT else "analyst"

    def _why_unchecked(self, at: Any, part: Statistic) -> str | None:
        if self._cells.is_undefined[at] and self._checks.questions[at].groups is None:
            return joined("it has no value on the analyst's own rows", part.note)
        return TOO_FEW_ROWS if self._cells.is_too_small[at] else "too few rows for this margin"

    def results(self) -> Iterator[list[Result]]:
        made = self._places[: len(self._claims)].tolist()
        found = dict(zip(made, results.of_claims(self._claims, self._first_number), strict=True))
        unmade = set(self._places[len(made) :].tolist())
        reader = results.Reader(self._checks, found, self._not_bought, self._why_unchecked)
        return screens.applied(self._checks.asked, reader.until(unmade))


def _is_surprise(claims: Records) -> Records:
    """Whether each cell is one to which the forecast gave next to no chance."""
    if not claims["cell"].any():
        return np.asarray(claims["price"] > -np.log(claims["cell_doubt"] * 2 / 3))
    predicted = (1 - claims["cell_doubt"]) * menus.predicted_chance(claims)
    return np.asarray(np.isnan(claims["cell"]) | (predicted < menus.cell_chance(claims) / 2))
