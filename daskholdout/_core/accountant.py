"""The only reader of the holdout's sums. All that it tells is an outcome, recorded here with its price.

An accountant serves one batch. Once `has_looked` is true, its caller must commit the outcomes and the
closing account before anything reaches an analyst, or else commit that the batch failed.
"""

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from daskholdout._arrays import Floats, Ints
from daskholdout._core import bands, menus
from daskholdout._core.account import Account
from daskholdout._core.bands import BandAccount
from daskholdout._core.intervals import Records, Statistics
from daskholdout._core.scale import U
from daskholdout._core.sums import Moments

if TYPE_CHECKING:
    from daskholdout._core.holdout import HoldoutSums

_CELL_MENU = "centre_cell band spread width mean cell_doubt void_chance always_spends void_spends guess"
# A warning about a division by zero would tell that a slice is empty.
_silent = np.errstate(all="ignore")


class Accountant:
    def __init__(self, holdout: "HoldoutSums", account: Account, band_account: BandAccount) -> None:
        self._holdout, self.account, self.band_account = holdout, account, band_account
        self.has_looked = self.is_last = False
        self.first_band: bands.Band | None = None
        self.lanes: Ints = np.zeros(0, np.int64)
        self._claims = np.zeros(0, menus.CLAIM)
        self._located = self._covered = 0

    @property
    def claims(self) -> Records:
        """The claims whose cell has been found.

        Checks after them are discarded, and nobody sees their result.
        """
        return self._claims[: self._located].copy()

    def closing(self, failed: bool = False) -> Account:
        return self.account.after(self.lanes, None if failed else self._claims["price"][: self._located])

    @_silent
    def open(
        self,
        statistics: Statistics,
        measures: Sequence[Hashable],
        lanes: Ints,
        portions: Floats,
        is_last: bool,
    ) -> None:
        """Fix every check's statistic, method and weight, and only then read the holdout's sums.

        Call it once.
        """
        assert not self.has_looked
        assert np.bincount(statistics.means["check"], statistics.means["portion"]).max() <= 1 + 1e-9
        claims = self._claims = np.zeros(len(lanes), menus.CLAIM)
        claims["weight"] = self.account.weights(lanes, portions, is_last)
        claims["level"] = self.account.levels(claims["weight"])
        claims["range"] = claims["interval"] = np.transpose([statistics.low, statistics.high])
        claims["reach"], claims["limits"] = np.inf, (-np.inf, np.inf)
        self.lanes, self.is_last, self.has_looked = lanes, is_last, True
        sample = Moments.of(list(map(self._holdout.of, measures)))
        self._values, self._low, self._high, self._is_moved = statistics.private(sample, claims["level"])

    @_silent
    def locate(self, offered: Records) -> Records:
        """Tell in which cell each of the next checks' values lies.

        It stops after the first that spends or misses its centre cell, since that may change the menus of the
        rest.
        """
        start = self._located
        claims = self._claims[start : start + len(offered)].copy()
        for name in _CELL_MENU.split():
            claims[name] = offered[name]
        assert menus.are_sound(claims) and not self.is_last
        claims["cell"] = menus.cell_of(claims, self._values[start : start + len(claims)])
        claims = _through_first(claims, (claims["cell"] != 0) | claims["always_spends"])
        is_wrong = menus.is_outside_band(claims) | claims["always_spends"]
        claims["spent"] = np.where(np.isnan(claims["cell"]), claims["void_spends"], is_wrong)
        claims["price"] = -np.log(menus.cell_chance(claims))
        self._release(slice(start, start + len(claims)), claims)
        self._located += len(claims)
        return claims

    @_silent
    def cover(self, reach: Floats, doubt: Floats, moved_chances: Floats) -> Records:
        """Tell how far each located cell must be widened to hold its private interval.

        It stops after the first that needs any widening.
        """
        rows = slice(self._covered, min(self._located, self._covered + len(doubt)))
        claims = self._claims[rows].copy()
        claims["reach"], claims["reach_doubt"], claims["moved_chances"] = reach, doubt, moved_chances
        assert menus.are_sound(claims)
        claims["widenings"] = menus.widenings_for(claims, (self._low[rows], self._high[rows]))
        claims = _through_first(claims, claims["widenings"].any(axis=1))
        claims["moved"] = self._is_moved[rows][: len(claims)] & (menus.moved_chance(claims) < 1)
        claims["price"] -= np.log(menus.widening_chance(claims) * menus.moved_chance(claims))
        claims["interval"] = menus.widened(claims)
        self._release(slice(rows.start, rows.start + len(claims)), claims)
        self._covered += len(claims)
        return claims

    @_silent
    def decide(self, rows: Ints, limits: Floats, chances: Floats) -> None:
        """Tell on which side of its limits each of these checks lies.

        Each must be covered, and not yet decided.
        """
        claims = self._claims[rows]
        assert rows.max() < self._covered and not claims["side_chances"].any()
        claims["limits"], claims["side_chances"] = limits, chances
        assert menus.are_sound(claims) and chances.min() > 0
        claims["side"] = menus.side_of(claims, (self._low[rows], self._high[rows]))
        claims["price"] -= np.log(menus.side_chance(claims))
        claims["interval"] = menus.interval(claims)
        self._release(rows, claims)

    def reveal(self) -> None:
        """Tell the last batch's values and private intervals.

        That has no price, as no check comes after it.
        """
        assert self.is_last
        self._claims["value"], self._claims["interval"] = self._values, np.transpose([self._low, self._high])
        self._claims["moved"], self._located = self._is_moved, len(self._claims)

    def check_band(self, measure: Hashable, band: bands.Band) -> bands.Outcome:
        """Make one check under the lectures' rule. A study uses either that rule or priced claims."""
        self.has_looked, self.first_band = True, self.first_band or band
        sums = self._holdout.of(measure)
        (size, total, _), (shift, *errors) = sums.pooled(), Moments.of([sums]).moved[:, 0]
        # That rule's interval cannot grow, so it is void if it might miss the mean without clipping.
        is_moved = abs(shift) + max(errors) > (band.most - band.guess) / (2 * U)
        return self.band_account.decide(band, total, 0 if is_moved else size)

    def _release(self, rows: slice | Ints, claims: Records) -> None:
        if not np.isfinite(claims["price"]).all():
            raise ValueError("An outcome that its menu gave no chance cannot be released.")
        self._claims[rows] = claims


def _through_first(claims: Records, marked: Any) -> Records:
    """The claims up to the first marked one. They are copied, since a view would keep the discarded rest."""
    return claims[: marked.argmax() + 1].copy() if marked.any() else claims
