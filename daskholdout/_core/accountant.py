"""The only reader of the holdout's sums. All that it tells is an outcome, recorded here with its price.

An accountant serves one batch. Once `has_looked` is true, its caller must commit the outcomes and the
closing account before anything reaches an analyst, or else commit that the batch failed.
"""

import math
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from daskholdout._arrays import Flags, Floats, Ints
from daskholdout._core import bands, intervals, menus
from daskholdout._core.account import Account
from daskholdout._core.bands import BandAccount
from daskholdout._core.intervals import RANKS
from daskholdout._core.scale import U
from daskholdout._core.statistics import Private, Statistics
from daskholdout._core.sums import GroupSums, Moments
from daskholdout._core.tables import Claims

if TYPE_CHECKING:
    from daskholdout._core.holdout import HoldoutSums

# A limit this near zero is zero, to the sign test.
NEXT_TO_ZERO = 1e-300
# A warning about a division by zero would tell that a slice is empty.
_silent = np.errstate(all="ignore")


class Accountant:
    """Its `account` and `most_level` follow from the outcomes told so far, so menus may depend on them."""

    def __init__(self, holdout: "HoldoutSums", account: Account, band_account: BandAccount) -> None:
        self._holdout, self._opening = holdout, account
        self._account, self.band_account = account, band_account
        self.has_looked = self.is_last = False
        self.first_band: bands.Band | None = None
        self._claims = Claims.blank(0)
        self._located = self._covered = self._decided = 0
        self._most_level = math.inf

    @property
    def account(self) -> Account:
        return self._account

    @property
    def most_level(self) -> float:
        return self._most_level

    @property
    def claims(self) -> Claims:
        """The claims whose cell has been found. Checks after them are discarded unseen."""
        claims: Claims = self._claims[: self._located]
        return claims.copy()

    def closing(self, failed: bool = False) -> Account:
        return self._opening.failed() if failed else self._account

    @_silent
    def open(
        self,
        statistics: Statistics,
        measures: Sequence[Hashable],
        columns: Ints | slice,
        is_screen: Flags,
        is_last: bool = False,
    ) -> None:
        """Fix every check's statistic and method, and only then read the holdout's sums.

        A measure has a mean for each of its groups, and `columns` picks the statistics' means among all of
        those. A screen claims nothing.
        """
        if self.has_looked:
            raise ValueError("An accountant serves one batch.")
        statistics = statistics._replace(means=statistics.means.copy())
        statistics.require_sound()
        self._claims = _untold(np.array([statistics.low, statistics.high]).T, is_screen)
        tests = 2 * int((~self._claims["is_screen"]).sum())
        if is_last:
            self._most_level = self._opening.last_level(tests)
        else:
            self._most_level = self._opening.reserve_level(tests + 2 * int(statistics.has_signs.sum()))
        self._account = self._opening.going_on()
        self._statistics, self.is_last, self.has_looked = statistics, is_last, True
        sample = self._sample = Moments.of_measures(measures, self._holdout.by_measure).take(columns)
        statistics.require_fit(sample)
        # An AUC over units is bounded on half of its rows, and a cell should be near the bounds.
        is_shifted = is_last | (statistics.means["method"] < RANKS)
        self._values = statistics.value(sample.mean + sample.moved[0] * is_shifted)

    @_silent
    def locate(self, offered: Claims) -> Claims:
        """Tell in which cell each of the next checks' values lies, and for a centre cell how it is widened.

        It stops after the first unusual outcome, since that raises the levels of the rest and
        may change their menus. If that is a cell, it awaits `cover`.
        """
        start = self._located
        is_in_turn = self._covered == start and not self._decided
        self._require(is_in_turn and start + len(offered) <= len(self._claims), "Checks come one by one")
        menus.require_sound_cells(offered)
        run = self._claims[start : start + len(offered)]
        try:
            self._locate(run, offered)
        finally:
            # What was found of the checks that are discarded must not reach their later claims.
            if len(rest := run[self._located - start :]):
                rest[:] = _untold(rest["range"], rest["is_screen"])
        claims: Claims = self._claims[start : self._located].read_only()
        return claims

    def _locate(self, claims: Claims, offered: Claims) -> None:
        claims.fill(menus.CELL_MENU, offered)
        claims["cell"] = menus.cell_of(claims, self._values[self._located : self._located + len(claims)])
        claims = claims[: _through_first(menus.is_away(claims))]
        is_wrong = menus.is_outside_band(claims) | claims["always_spends"]
        claims["spent"] = np.where(np.isnan(claims["cell"]), claims["void_spends"], is_wrong)
        prices = -np.log(menus.cell_chance(claims))
        if usual := len(claims) - int(menus.is_away(claims[-1:])[0]):
            prices[:usual] += self._widen(claims[:usual], offered[:usual], prices[:usual])
        count = _through_first(menus.is_widened(claims) | claims["moved"])
        self._pay(claims[:count], prices[:count])
        self._located += count
        self._covered += min(count, usual)

    @_silent
    def cover(self, offered: Claims) -> Claims:
        """Tell how the cell that `locate` stopped at is widened."""
        self._require(self._covered < self._located and len(offered) == 1, "A widening follows its cell")
        claims: Claims = self._claims[self._covered : self._located].copy()
        self._pay(claims, self._widen(claims, offered, np.zeros(1)))
        self._claims[self._covered : self._located] = claims
        self._covered += 1
        return claims

    def levels(self, prices: Floats) -> Floats:
        """The levels of the next outcomes, if they have these prices. Each one's own price counts."""
        return np.minimum(self._most_level, self._account.level + np.cumsum(prices))

    def _widen(self, claims: Claims, offered: Claims, cell_prices: Floats) -> Floats:
        """Widen the cells until they hold their private intervals, and return the prices of that.

        Every widening is tested at the level of none, since a wider claim can be false only if that one is.
        """
        claims.fill(menus.WIDENING_MENU, offered)
        menus.require_sound_widenings(claims)
        claims["level"] = self.levels(cell_prices + menus.price_of_no_widening(claims))
        low, high, is_moved = self._private(self._covered + np.arange(len(claims)), claims["level"])
        claims["widenings"] = menus.widenings_for(claims, (low, high))
        claims["moved"] = is_moved & (menus.moved_chance(claims) < 1)
        claims["interval"] = menus.widened(claims)
        return -np.log(menus.widening_chance(claims) * menus.moved_chance(claims))

    @_silent
    def decide(self, rows: Ints, limits: Floats, chances: Floats) -> Claims:
        """Tell on which side of its limits each of these checks lies. Each side is tested at its own level.

        It stops after the first that is not on its likeliest side, unless the reserve has fixed all levels.
        """
        claims: Claims = self._claims[rows]
        is_new = len(np.unique(rows)) == len(rows) and not claims["turn"].any()
        is_new = is_new and self._covered == self._located
        self._require(is_new and 0 <= rows.min() <= rows.max() < self._covered, "A side follows its widening")
        claims["limits"] = limits
        claims["side_chances"] = chances
        menus.require_sound_sides(claims)
        prices = -np.log(menus.side_chances(claims))
        likeliest = prices.min(axis=0)
        before = self._account.level + np.cumsum(likeliest) - likeliest
        to_be_below, _, to_be_above = np.minimum(self._most_level, before + prices)
        is_below = self._private(rows, to_be_below).high <= limits[:, 0]
        is_above = self._private(rows, to_be_above).low >= limits[:, 1]
        is_signed = self._statistics.has_signs[rows] & (abs(limits).max(axis=1) <= NEXT_TO_ZERO)
        if (is_signed := is_signed & ~claims["is_screen"]).any():
            wins, losses = intervals.wins_and_losses(self._sample.take(self._statistics.first[rows]))
            is_below = np.where(is_signed, intervals.sign_test(losses, wins, to_be_below), is_below)
            is_above = np.where(is_signed, intervals.sign_test(wins, losses, to_be_above), is_above)
        claims["side"] = np.where(is_above, 1, -1 * is_below)
        prices = -np.log(menus.side_chance(claims))
        count = _through_first((prices > likeliest) & (before < self._most_level))
        claims = claims[:count].copy()
        claims["interval"] = menus.interval(claims)
        claims["turn"] = self._decided + 1 + np.arange(count)
        self._pay(claims, prices[:count])
        self._claims[rows[:count]] = claims
        self._decided += count
        return claims

    @_silent
    def reveal(self) -> None:
        """Tell the last batch's values and private intervals. That is free, as no check follows."""
        if not self.is_last:
            raise ValueError("Only a last batch is revealed.")
        claims = self._claims
        claims["level"] = self._most_level
        low, high, claims["moved"] = self._private(np.arange(len(claims)), claims["level"])
        claims["value"] = self._values
        claims["interval"] = np.transpose([low, high])
        self._located = len(claims)

    def check_band(self, measure: Hashable, band: bands.Band) -> bands.Outcome:
        """Make one check under the lectures' rule. A study uses either that rule or priced claims."""
        self.has_looked, self.first_band = True, self.first_band or band
        if isinstance(sums := self._holdout.by_measure[measure], GroupSums):
            raise ValueError("The lectures' rule checks one mean at a time.")
        size, total, _, (shift, *errors) = sums.pooled()
        # That rule's interval cannot grow, so it is void if it might miss the mean without clipping.
        is_moved = abs(shift) + max(errors) > (band.most - band.guess) / (2 * U)
        return self.band_account.decide(band, total, 0 if is_moved else size)

    def _private(self, checks: Ints, levels: Floats) -> Private:
        statistics, means = self._statistics.subset(checks)
        low, high, is_moved = statistics.private(self._sample.take(means), levels)
        is_screen = self._claims["is_screen"][checks]
        low[is_screen], high[is_screen] = statistics.low[is_screen], statistics.high[is_screen]
        return Private(low, high, is_moved)

    def _require(self, is_in_turn: object, rule: str) -> None:
        if not (self.has_looked and is_in_turn) or self.is_last:
            raise ValueError(f"{rule}, in a batch that is open and not the last.")

    def _pay(self, claims: Claims, prices: Floats) -> None:
        if not np.isfinite(prices).all():
            raise ValueError("An outcome that its menu gave no chance cannot be released.")
        claims["price"] += prices
        self._account = self._account.paying(float(prices.sum()))


def _untold(ranges: Floats, is_screen: Flags) -> Claims:
    claims = Claims.blank(len(ranges))
    claims["range"] = claims["interval"] = ranges
    claims["reach"] = np.inf
    claims["limits"] = -np.inf, np.inf
    claims["is_screen"] = is_screen
    return claims


def _through_first(marked: Any) -> int:
    """The number of entries up to and including the first that is marked."""
    return int(marked.argmax()) + 1 if marked.any() else len(marked)
