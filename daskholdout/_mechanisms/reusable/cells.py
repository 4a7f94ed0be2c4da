"""Each check's menu of cells, from the guess and the analyst's options."""

import math
from statistics import NormalDist

import numpy as np

from daskholdout._arrays import Flags, Floats, Ints, as_slice, clip, pairs, where_true
from daskholdout._core.account import Account, schedule
from daskholdout._core.tables import Claims
from daskholdout._mechanisms.plans import digest
from daskholdout._mechanisms.reusable import policy
from daskholdout._mechanisms.reusable.checks import Checks
from daskholdout._mechanisms.reusable.forecast import SIDES, Forecast
from daskholdout._query.query import DEFAULT

_LADDER_FINENESS = 5  # steps to a tolerance
_NOISE_REACH = 5  # standard deviations
_SPARE, _SPARE_FOR_SCATTER = 1.003, 0.2
_LEAST_REACH = 0.02  # of a tolerance, toward an end that clipped rows can pass
_TINY = 1e-9
_MARGIN_Z = 4.0
_FEW_CHECKS = 6
_UNINFORMATIVE = 0.98  # the share of its range that an interval may cover
_EVEN_CELLS = 1000  # on each side, where the range has no end
_SEEN_SPREAD, _SEEN_WIDTH = 15.0, 12.0  # standard deviations, for a model that has seen the guessing split
_AROUND_A_MISS = 2.0
_HEADROOM = 0.2


class CellMenus:
    """The menus of a batch, with a row of `menus` for each check.

    A check that is `refinable` gets its centre cell only when it is offered to the accountant.
    """

    def __init__(
        self, checks: Checks, forecast: Forecast, account: Account, memory: policy.Memory, noise: float
    ) -> None:
        self._checks, self._forecast, count = checks, forecast, checks.count
        # Rows are clipped to the span, but those beyond it can take a value as far as the bounds.
        self._bounds = np.array([forecast.statistics.low, forecast.statistics.high])
        self._span = pairs([each.span for each in checks.statistics]).repeat(checks.sizes, axis=1)
        self.menus = offered = Claims.blank(count)
        self.refinable = np.ones(count, bool)
        self.margins, self.least_margins = np.full(count, np.nan), dict[int, float]()
        self._fitted_at = math.inf  # the level for which the bands keep to their margins
        chosen = where_true(checks.for_each([each.options != DEFAULT for each in checks.statistics]))
        share = forecast.slice_share()
        self._choose_z(chosen, share, account, memory)
        self.level = account.going_on().level + self._likely_price()
        self._most_level = account.reserve_level(2 * count)
        claim = clip(self._predict(self.level), *self._span)
        self._centre_on_guesses()
        void, offered["void_spends"] = forecast.emptiness(checks)
        offered["void_chance"] = np.minimum(0.5, void + self.least_doubt / 20)
        covered = (claim[1] - claim[0]) / (self._span[1] - self._span[0])
        says_nothing = (claim == self._span).all(axis=0) | (covered > _UNINFORMATIVE)
        self.is_undefined = np.isnan(forecast.guess)
        self.is_too_small = self.is_undefined | (says_nothing & ~offered["void_spends"] & (share < 1))
        if noise:
            self._add_noise(noise)
        self._expect_overfitting()
        self._apply_options(chosen)
        if len(follows := np.array(list(checks.follows), np.int64)):
            self._fix(follows, np.full(len(follows), -np.inf), np.full(len(follows), np.inf))
            offered["void_chance"][follows] = offered["always_spends"][follows] = 0
            self.least_doubt[follows] = 0
            self.margins[follows] = np.nan
        if len(screens := where_true(checks.is_screen)):
            self._screen(screens, np.array([checks.asker(at).traits.limit for at in screens.tolist()]))
        even = offered["guess"] + SIDES * _EVEN_CELLS * offered["width"]
        offered["span"] = np.where(
            np.isinf(self._span), even, np.where(self._span == self._bounds, SIDES * np.inf, self._span)
        ).T

    def _screen(self, rows: Ints, limits: Floats) -> None:
        """Give each screen two cells: up to its limit, and beyond it. Neither spends."""
        offered = self.menus
        self._fix(rows, np.full(len(rows), -np.inf), limits)
        offered["band"][rows], offered["width"][rows] = (-np.inf, np.inf), 1
        guess = offered["guess"][rows] = offered["mean"][rows] = np.nan_to_num(self._forecast.guess[rows])
        # A share that is 0 on the guessing split is so on the holdout too, unless something has gone wrong.
        offered["spread"][rows] = np.where(guess[:, None] > 0, offered["spread"][rows], 1e-30)
        offered["void_spends"][rows] = self.is_too_small[rows] = False

    def _choose_z(self, chosen: Ints, share: Floats, account: Account, memory: policy.Memory) -> None:
        checks = self._checks
        # Many small slices get wide cells, or they would run up the price for everyone.
        interest = np.minimum(1, np.maximum(np.sqrt(4 * share), _FEW_CHECKS / checks.count))
        interest[list(checks.limits)] *= policy.DECISION_INTEREST
        interest[checks.is_screen] *= policy.DECISION_INTEREST
        self._shares = shares = schedule(account.batches + 1) * checks.shares() * interest
        self.least_doubt = policy.least_doubt(shares)
        self.z = clip(policy.centre_z(shares, account.paid), memory.least_z, policy.MOST_Z)
        self.z[[at for at in chosen if checks.statistic(at).options.precise]] = policy.PRECISE_Z
        self._off_centre = np.minimum(policy.MOST_WIDENING_DOUBT, policy.mass_beyond(self.z))
        self._room_z, self._spare = self.z.copy(), np.array(_SPARE)
        if self._forecast.statistics.formulas:
            # The largest of many means strays farther than any one of them.
            rivals = checks.for_each([each.rivals for each in checks.statistics])
            scatter = checks.for_each([each.scatter for each in checks.statistics])
            self._room_z = np.sqrt(self.z**2 + 2 * np.log(rivals)) * scatter
            # With scatter below 1 the centre cell is narrower than the worst case, so add more spare reach.
            self._spare = _SPARE + _SPARE_FOR_SCATTER * (1 - scatter)

    def _likely_price(self) -> float:
        """A little more than the cells and the widenings cost if none of them is a surprise."""
        return float(np.sum(2 * self.widening_doubt + 2 * self.least_doubt)) + 0.01

    @property
    def widening_doubt(self) -> Floats:
        """The chance to set aside for a widening: that of a value outside the centre cell."""
        return np.maximum(self.least_doubt, self._off_centre)

    def _predict(self, level: float) -> Floats:
        """Set the centre cells and their reach from the forecast. Returns the intervals to expect."""
        self.level, self.planned = level, self._forecast.cell(self._room_z)
        claim = self._forecast.claim(self._room_z, np.full(len(self.z), level), self.planned)
        reach = SIDES * (claim - self.planned)
        self._reach = np.where(np.isnan(reach), np.inf, reach)
        return claim

    def _centre_on_guesses(self) -> None:
        offered, guess, band = self.menus, self._forecast.guess, self._forecast.band()
        # Ties can leave a quantile no spread at all, and its cells still need a size.
        lengths = _largest_finite(abs(band - guess), self._reach)
        self._unit = unit = np.where(lengths > 0, lengths, 0.01 * np.maximum(1, abs(guess)))
        spread = SIDES * (self.planned - guess) / self.z
        widest = _largest_finite(spread)
        self.deviation = widest = np.where(widest > 0, widest, unit)
        # A side that reaches the range's end has no cell beyond it.
        self._is_open = self.planned == self._bounds
        spread = np.where(self._is_open, widest, np.maximum(spread, _TINY * unit))
        tolerances = np.maximum(SIDES * (band - guess), policy.MOST_Z * _TINY * unit)
        tolerances = np.where(band == self._bounds, np.inf, tolerances)
        offered["guess"] = offered["mean"] = guess
        offered["band"] = (guess + SIDES * tolerances).T
        offered["spread"] = np.minimum(spread, tolerances / self.z).T
        offered["width"] = np.minimum(unit, policy.outer_width(self.level) * widest)

    def _fix(self, at: int | Ints, low: float | Floats, high: float | Floats) -> None:
        """Make the whole band one cell."""
        self.menus["band"][at] = self.menus["centre_cell"][at] = np.transpose([low, high])
        self.refinable[at] = False

    def _add_noise(self, noise: float) -> None:
        offered, checks = self.menus, self._checks
        for at, (entry, group) in enumerate(zip(checks.entry_of, checks.group_of, strict=True)):
            (low, high), options = checks.statistics[entry].span, checks.statistics[entry].options
            if not high - low < math.inf or options.guess is not None or options.precise:
                continue
            # Drawn from the check's own hash, so that a preview finds the same guess.
            draw = NormalDist().inv_cdf(
                (int.from_bytes(digest(f"{checks.keys[entry].hex()} {group}")[-6:]) + 0.5) / 2**48
            )
            guess = offered["guess"][at]
            offered["guess"][at] = noisy = min(high, max(low, guess + noise * (high - low) * draw))
            below, above = np.hypot(offered["band"][at] - guess, _NOISE_REACH * noise * (high - low))
            self._fix(at, noisy - below, noisy + above)

    def _expect_overfitting(self) -> None:
        """A model that was fitted on the guessing split will miss its guess, by who knows how much."""
        checks, offered = self._checks, self.menus
        has_seen = [
            asker.has_seen_guessing_split and statistic.options == DEFAULT
            for asker, statistic in zip(checks.askers, checks.statistics, strict=True)
        ]
        self.is_overfitted = checks.for_each(has_seen, bool) & ~checks.is_screen
        if len(rows := where_true(self.is_overfitted)):
            self._fix(rows, *offered["band"][rows].T)
            offered["spread"][rows] = _SEEN_SPREAD * self.deviation[rows, None]
            offered["width"][rows] = _SEEN_WIDTH * self.deviation[rows]
            self.least_doubt[rows] = policy.MOST_WIDENING_DOUBT

    def _apply_options(self, chosen: Ints) -> None:
        offered = self.menus
        for at in chosen.tolist():
            centre = offered["guess"][at]
            guess, tolerance, margin, precise = self._checks.statistic(at).options
            if self._checks.asker(at).board:
                continue
            if precise:
                self._pay_for(at, tolerance or offered["width"][at])
                continue
            # Widen the band slightly, so that rounding cannot reject a value exactly on its edge.
            half = (tolerance or self._tolerance(at)) * (1 + _TINY)
            if guess is not None:
                offered["guess"][at] = offered["mean"][at] = centre = guess
            self._fix(at, centre - half, centre + half)
            offered["width"][at] = tolerance or offered["width"][at]
            self.margins[at] = margin or np.nan
        if len(rows := where_true(self.margins > 0)):
            self._fit_margins(rows)

    def _tolerance(self, at: int) -> float:
        lengths = abs(self.menus["band"][at] - self.menus["guess"][at])
        return float(lengths[np.isfinite(lengths)].max(initial=0) or np.inf)

    def _pay_for(self, at: int, width: float) -> None:
        """Give a check cells of one width, any of which spends."""
        guess = self.menus["guess"][at] = self.menus["mean"][at]
        self._fix(at, guess - width / 2, guess + width / 2)
        self.menus["width"][at], self.menus["always_spends"][at] = width, True

    def climb(self, at: int, step: float | None, best: float | None, upward: bool) -> None:
        """Make a leaderboard's submission free unless it beats the best so far by a step."""
        step = step or self._tolerance(at) / _LADDER_FINENESS
        step = step if step < math.inf else self.menus["width"][at]
        if best is None:
            self._pay_for(at, step)
        else:
            self._fix(at, *((-math.inf, best + step) if upward else (best - step, math.inf)))
            self.menus["width"][at] = step

    def _tolerances_at(self, level: float) -> tuple[Floats, Floats]:
        """The least margins at this level, and the widest tolerances that keep to the margins."""
        guess, margin = self.menus["guess"], self.margins
        self._predict(level)

        def reach(tolerance: Floats) -> Floats:
            ends = guess + SIDES * np.nan_to_num(tolerance)
            return np.asarray(self.reach_from(ends, np.ones(len(guess), bool), level).max(axis=0))

        least = reach(np.zeros(len(guess)))
        tolerance = margin - least
        for _ in range(3):
            tolerance = np.maximum(margin - np.maximum(least, reach(tolerance)), (margin - least) / 8)
        return least, tolerance

    def _fit_margins(self, rows: Ints) -> None:
        """Give each check the widest band whose confirmed interval stays within its margin."""
        self._room_z[rows] = np.maximum(self._room_z[rows], _MARGIN_Z)
        level = self.level
        _, safe = self._tolerances_at(self._most_level)
        # A corrected answer should fit too, and a share's interval is widest near the middle of its range.
        middle = np.nan_to_num(self._span.mean(axis=0) - SIDES * (self.margins - safe) * 2 / 3)
        reach = self.reach_from(middle, np.ones(len(safe), bool), self._most_level).max(axis=0)
        self._room_when_corrected = 0.999 * self.margins - reach
        least = self._fit_at(level)
        self.least_margins = {
            at: float(least[at]) for at in rows.tolist() if not least[at] < self.margins[at]
        }

    def _fit_at(self, level: float) -> Floats:
        least, tolerance = self._tolerances_at(level)
        guess, rows = self.menus["guess"], where_true(tolerance > 0)
        self._fix(rows, (guess - tolerance)[rows], (guess + tolerance)[rows])
        self.menus["width"][rows] = 2 * clip(self._room_when_corrected, tolerance / 4, tolerance)[rows]
        self._fitted_at = level
        return least

    def keep_to_margins(self, level: float, most_level: float) -> bool:
        """Narrow the bands if this level would take an interval past its margin. Returns whether it did."""
        if is_needed := level > self._fitted_at:
            self._fit_at(min(level + _HEADROOM, most_level))
        return is_needed

    def offer(self, rows: Ints, memory: policy.Memory, paid: float) -> Claims:
        """It may be a view of `menus`, so every offer must set whatever an earlier one did.

        The rows must rise.
        """
        offered: Claims = self.menus[as_slice(rows)]
        spread = np.where(self._is_open.take(rows, axis=1), np.inf, offered["spread"].T)
        half = np.maximum(policy.centre_z(self._shares[rows], paid), memory.least_z) * spread
        refined = clip(offered["mean"] + SIDES * half, *offered["band"].T)
        np.copyto(offered["centre_cell"].T, refined, where=self.refinable[rows])
        least = self.least_doubt[rows]
        offered["cell_doubt"] = memory.cells.doubt(least) * (least > 0)
        return offered

    def offer_at_miss(self, at: int, miss: policy.Miss, memory: policy.Memory, paid: float) -> Claims:
        """A menu with one likely cell beyond the band, around where the check's family has been."""
        offered, deviation = self.offer(np.array([at]), memory, paid).copy(), self.deviation[at]
        sign = 1 if miss.low + miss.high > 0 else -1
        tolerance = abs(offered["band"][0, (sign + 1) // 2] - offered["guess"][0]) / deviation
        if tolerance < math.inf:
            near, far = sorted((sign * miss.low - tolerance, sign * miss.high - tolerance))
            near, far = near - _AROUND_A_MISS, max(far, 0) + _AROUND_A_MISS
            before = max(0, math.floor(near / (far - near)))
            offered["width"] = deviation * (near / before if before else far)
            offered["mean"] = offered["guess"] + sign * (tolerance + (max(0, near) + far) / 2) * deviation
            offered["spread"] = deviation / 2
            offered["cell_doubt"] = miss.times**-1.5
        return offered

    def reach_from(self, ends: Floats, is_centre: Flags, level: float) -> Floats:
        """What to add to cells with these ends, to hold the private interval at this level."""
        if level > self.level:
            self._predict(level)
        forecast, reach = self._forecast, self._reach
        # A value beyond the span owes that to clipping, for which a private interval reaches twice as far.
        beyond = np.where(is_fixed := self._span == self._bounds, 0, SIDES * (ends - self._span))
        least = np.where(is_fixed, 0, _LEAST_REACH * self._unit) + _largest_finite(np.fmax(beyond, 0))
        ends = clip(ends, self._span[0], self._span[1])
        is_elsewhere = forecast.is_single & (abs(ends - self.planned) > _TINY * self._unit).any(axis=0)
        if len(rows := where_true(is_elsewhere & ~self._checks.is_screen)):
            claim = forecast.subset(rows).claim(self._room_z[rows], np.full(len(rows), level), ends[:, rows])
            reach = reach.copy()
            reach[:, rows] = SIDES * (claim - ends[:, rows])
        if forecast.statistics.formulas:
            # A formula's reach was predicted at its centre cell, where the range may have cut it short.
            floor = np.maximum(_largest_finite(reach), self.menus["width"])
            reach = np.where(forecast.is_single | is_centre, reach, np.maximum(reach, floor))
        return np.asarray(self._spare * np.fmax(reach, least) + _TINY * self._unit)


def _largest_finite(*ends: Floats) -> Floats:
    rows = np.concatenate(ends)
    return np.asarray(np.where(np.isfinite(rows), rows, 0).max(axis=0))
