"""Each check's menu of cells, from the guess and the analyst's options."""

import math
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

from daskholdout._arrays import Floats, Ints
from daskholdout._core import menus
from daskholdout._core.intervals import Records
from daskholdout._mechanisms.reusable import policy
from daskholdout._mechanisms.reusable.checks import Checks
from daskholdout._mechanisms.reusable.forecast import SIDES, Forecast, columns
from daskholdout._query.query import DEFAULT

_LADDER_FINENESS = 5  # steps to a tolerance
_NOISE_REACH = 5  # standard deviations
_WIDTH_FOR_REACH = 0.15  # finer cells would cost nats and hardly narrow the claim
_SPARE, _SPARE_FOR_SCATTER = 1.003, 0.2
_LEAST_REACH = 0.02  # of a tolerance, toward an end that clipped rows can pass
_TINY = 1e-9
_MARGIN_Z = 4.0
_FEW_CHECKS = 6
_UNINFORMATIVE = 0.98  # the share of its range that an interval may cover
_ANCHORED_SLACK = 0.03


class CellMenus:
    """The menus of a batch, with a row of `menus` for each check.

    A check that is `refinable` gets its centre cell only when it is offered to the accountant.
    """

    def __init__(
        self, checks: Checks, forecast: Forecast, weights: Floats, levels: Floats, noise: float
    ) -> None:
        self._forecast, self._weights, self._levels = forecast, weights, levels
        # Rows are clipped to the span, but those beyond it can take a value as far as the bounds.
        self._bounds, count = np.array([forecast.statistics.low, forecast.statistics.high]), len(weights)
        self._span = columns([each.span for each in checks.statistics])
        self.menus = offered = np.zeros(count, menus.CLAIM)
        self.refinable = np.ones(count, bool)
        self.margins, self.least_margins = np.full(count, np.nan), dict[int, float]()
        chosen = [at for at, each in enumerate(checks.statistics) if each.options != DEFAULT]
        share = forecast.slice_share()
        self._choose_z(checks, chosen, share)
        claim = np.clip(self._predict(), *self._span)
        self._centre_on_guesses()
        void, offered["void_spends"] = forecast.emptiness(checks.statistics)
        offered["void_chance"] = np.minimum(0.5, void + self.least_doubt / 20)
        covered = (claim[1] - claim[0]) / (self._span[1] - self._span[0])
        says_nothing = (claim == self._span).all(axis=0) | (covered > _UNINFORMATIVE)
        self.is_undefined = np.isnan(forecast.guess)
        self.is_too_small = self.is_undefined | (says_nothing & ~offered["void_spends"] & (share < 1))
        if noise:
            self._add_noise(checks, noise)
        self._apply_options(checks, chosen)
        for source in (checks.sources[at][place] for at, place in checks.prepaid):
            if isinstance(source, int):
                offered["band"][source] = -np.inf, np.inf
                offered["always_spends"][source] = offered["void_spends"][source] = False
        for at in checks.follows:
            self._fix(at, -math.inf, math.inf)
            offered["void_chance"][at] = offered["always_spends"][at] = self.least_doubt[at] = 0
            self.margins[at] = np.nan
        if len(checks.screens):
            self._screen(
                checks.screens, np.array([checks.questions[at].traits.limit for at in checks.screens])
            )

    def _screen(self, rows: Ints, limits: Floats) -> None:
        """Give each screen two cells: up to its limit, and beyond it. Neither spends."""
        offered = self.menus
        self._fix(rows, np.full(len(rows), -np.inf), limits)
        offered["band"][rows], offered["width"][rows] = (-np.inf, np.inf), 1
        offered["spread"][rows] = self._forecast.deviation(rows)[:, None] + _TINY
        offered["void_spends"][rows] = self.is_too_small[rows] = False
        offered["guess"][rows] = offered["mean"][rows] = np.nan_to_num(self._forecast.guess[rows])
        self.least_doubt[rows] = policy.least_doubt(
            self._weights.sum() / len(rows), np.array(policy.GATE_APPETITE)
        )

    def _choose_z(self, checks: Checks, chosen: Sequence[int], share: Floats) -> None:
        # Many small slices get wide cells, or they would run up the price for everyone.
        self._interest = np.minimum(1, np.maximum(np.sqrt(4 * share), _FEW_CHECKS / checks.estimates))
        gates = [at for at in checks.limits if checks.questions[at].traits.kind == "gate"]
        self._interest[gates] *= policy.GATE_APPETITE
        self.least_doubt = policy.least_doubt(self._weights, self._interest)
        self.z = policy.centre_z(self._weights, self._levels, self._interest)
        self.z[[at for at in chosen if checks.statistics[at].options.precise]] = policy.PRECISE_Z
        self._room_z, self._spare = self.z.copy(), np.array(_SPARE)
        if self._forecast.statistics.formulas:
            # The largest of many means strays farther than any one of them.
            self._room_z = np.sqrt(self.z**2 + 2 * np.log([each.rivals for each in checks.statistics]))
            scatter = np.array([each.scatter for each in checks.statistics])
            self._room_z *= scatter
            # With scatter below 1 the centre cell is narrower than the worst case, so add more spare reach.
            self._spare = _SPARE + _SPARE_FOR_SCATTER * (1 - scatter)

    def _predict(self) -> Floats:
        """Set the centre cells and their reach from the forecast.

        Returns the intervals that they would give.
        """
        self.planned = self._forecast.cell(self._room_z)
        claim = self._forecast.claim(self._room_z, self._levels, self.planned)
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
        widest = np.where(widest > 0, widest, unit)
        # A side that reaches the range's end has no cell beyond it.
        self._is_open = (self.planned == self._bounds).T
        spread = np.where(self._is_open.T, widest, np.maximum(spread, _TINY * unit))
        tolerances = np.maximum(SIDES * (band - guess), policy.MOST_Z * _TINY * unit)
        tolerances = np.where(band == self._bounds, np.inf, tolerances)
        offered["guess"] = offered["mean"] = guess
        offered["band"] = (guess + SIDES * tolerances).T
        offered["spread"] = np.minimum(spread, tolerances / self.z).T
        deviations = np.maximum(policy.outer_width(self.z), _WIDTH_FOR_REACH * np.sqrt(self._levels))
        offered["width"] = np.minimum(unit, deviations * widest)

    def _fix(self, at: int | Ints, low: float | Floats, high: float | Floats) -> None:
        """Make the whole band one cell."""
        self.menus["band"][at] = self.menus["centre_cell"][at] = np.transpose([low, high])
        self.refinable[at] = False

    def _add_noise(self, checks: Checks, noise: float) -> None:
        offered = self.menus
        for at, (key, statistic) in enumerate(zip(checks.keys, checks.statistics, strict=True)):
            (low, high), options, guess = statistic.span, statistic.options, offered["guess"][at]
            if high - low < math.inf and options.guess is None and not options.precise:
                # Drawn from the check's own hash, so that a preview finds the same guess.
                draw = NormalDist().inv_cdf((int.from_bytes(key[-6:]) + 0.5) / 2**48)
                offered["guess"][at] = noisy = min(high, max(low, guess + noise * (high - low) * draw))
                below, above = np.hypot(offered["band"][at] - guess, _NOISE_REACH * noise * (high - low))
                self._fix(at, noisy - below, noisy + above)

    def _apply_options(self, checks: Checks, chosen: Sequence[int]) -> None:
        offered = self.menus
        for at in chosen:
            (guess, tolerance, margin, precise), centre = checks.statistics[at].options, offered["guess"][at]
            if checks.questions[at].board:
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
        if len(rows := np.flatnonzero(self.margins > 0)):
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

    def _fit_margins(self, rows: Ints) -> None:
        """Give each check the widest band whose confirmed interval stays within its margin."""
        guess, margin = self.menus["guess"], self.margins
        self._room_z[rows] = np.maximum(self._room_z[rows], _MARGIN_Z)
        self._predict()

        def reach(tolerance: Floats) -> Floats:
            ends = guess + SIDES * np.nan_to_num(tolerance)
            return np.asarray(self.reach_from(ends, np.ones(len(guess), bool)).max(axis=0))

        least = reach(np.zeros(len(guess)))
        tolerance = margin - least
        for _ in range(3):
            tolerance = np.maximum(margin - np.maximum(least, reach(tolerance)), (margin - least) / 8)
        self.least_margins = {at: float(least[at]) for at in rows.tolist() if not tolerance[at] > 0}
        rows = rows[tolerance[rows] > 0]
        self._fix(rows, (guess - tolerance)[rows], (guess + tolerance)[rows])
        # A corrected answer should fit too, and a share's interval is widest near the middle of its range.
        middle = np.nan_to_num(self._span.mean(axis=0) - SIDES * (margin - tolerance) * 2 / 3)
        room = 0.999 * margin - self.reach_from(middle, np.ones(len(guess), bool)).max(axis=0)
        self.menus["width"][rows] = 2 * np.clip(room, tolerance / 4, tolerance)[rows]

    def make_anchor(self, at: int) -> None:
        self.z[at] = policy.ANCHOR_Z
        self.menus["width"][at] = 2 * policy.ANCHOR_Z * self.menus["spread"][at].max()

    def follow_anchor(self, rows: Ints, shifts: Floats, unexplained: Floats, deviations: Floats) -> None:
        offered = self.menus
        left = np.sqrt(unexplained + (deviations / self._forecast.deviation(rows)) ** 2) + _ANCHORED_SLACK
        rows, shifts, left = rows[left < 1], shifts[left < 1], left[left < 1]
        offered["mean"][rows] = np.clip(offered["guess"][rows] + shifts, *offered["band"][rows].T)
        offered["spread"][rows] *= left[:, None]
        offered["width"][rows] *= left
        # The anchor has narrowed these checks' cells already, so a small, costly z gains them less.
        self.z[rows] = policy.centre_z(
            self._weights[rows], self._levels[rows], self._interest[rows] * left**2
        )

    def offer(self, rows: Ints, memory: policy.Memory) -> Records:
        offered, refinable = self.menus[rows], self.refinable[rows]
        spread = np.where(self._is_open[rows], np.inf, offered["spread"])
        half = (self.z[rows] + memory.extra_z)[:, None] * spread
        band = offered["band"]
        refined = np.clip(offered["mean"][:, None] + SIDES.T * half, band[:, :1], band[:, 1:])
        offered["centre_cell"] = np.where(refinable[:, None], refined, offered["centre_cell"])
        least = self.least_doubt[rows]
        offered["cell_doubt"] = memory.cells.doubt(least) * (least > 0)
        return offered

    def reach_from(self, ends: Floats, is_centre: Records) -> Floats:
        """What to add to cells with these ends, so that they should hold the private interval."""
        forecast, reach = self._forecast, self._reach
        # A value beyond the span owes that to clipping, for which a private interval reaches twice as far.
        beyond = np.where(is_fixed := self._span == self._bounds, 0, SIDES * (ends - self._span))
        least = np.where(is_fixed, 0, _LEAST_REACH * self._unit) + _largest_finite(np.fmax(beyond, 0))
        ends = np.clip(ends, self._span[0], self._span[1])
        moved = forecast.is_single & (abs(ends - self.planned) > _TINY * self._unit).any(axis=0)
        if moved.any():
            reach = np.where(moved, SIDES * (forecast.claim(self._room_z, self._levels, ends) - ends), reach)
        if forecast.statistics.formulas:
            # A formula's reach was predicted at its centre cell, where the range may have cut it short.
            floor = np.maximum(_largest_finite(reach), self.menus["width"])
            reach = np.where(forecast.is_single | is_centre, reach, np.maximum(reach, floor))
        return np.asarray(self._spare * np.maximum(reach, least) + _TINY * self._unit)

    def likely_reach(self, rows: Ints, values: Floats) -> tuple[Floats, Floats]:
        """How far private intervals should reach below and above these values, and that reach's spread."""
        forecast, at = self._forecast, self._forecast.guess.copy()
        at[rows] = np.where(forecast.is_single[rows], values, at[rows])
        z, both = np.zeros(len(at)), np.array([at, at])
        claims = np.array([forecast.claim(z, self._levels, both, has_room) for has_room in (False, True)])
        likely, roomy = (SIDES * (claims - at))[:, :, rows].transpose(0, 2, 1)
        return likely, np.nan_to_num(abs(roomy - likely) / 1.5 + likely / 50, posinf=0)


def _largest_finite(*pairs: Floats) -> Floats:
    rows = np.concatenate(pairs)
    return np.asarray(np.where(np.isfinite(rows), rows, 0).max(axis=0))
