"""Each check's menu of widenings: what is added to its cell, and the chance that this is not enough."""

import numpy as np

from daskholdout._arrays import Flags, Floats, Ints
from daskholdout._core import menus
from daskholdout._core.accountant import Accountant
from daskholdout._core.tables import Claims
from daskholdout._mechanisms.reusable import policy
from daskholdout._mechanisms.reusable.cells import CellMenus
from daskholdout._mechanisms.reusable.checks import Checks

_OFF_CENTRE_DOUBT, _WRONG_GUESS_DOUBT = 0.02, 0.1
_REFUTING_Z = 3.5


class WideningMenus:
    def __init__(self, checks: Checks, cells: CellMenus, memory: policy.Memory) -> None:
        self._checks, self._cells, self._memory = checks, cells, memory
        self._can_move = checks.for_each([each.if_moved is not None for each in checks.statistics], bool)
        self._claims_something = ~checks.is_screen
        self._claims_something[list(checks.follows)] = False

    def complete(self, rows: Ints, offered: Claims, accountant: Accountant) -> float:
        """Add to these menus of cells what follows their centre cells. Returns the last one's level."""
        self._set_chances(rows, offered, self._cells.widening_doubt[rows], False)
        prices = menus.price_of_no_widening(offered) - np.log(menus.cell_chance(offered))
        level = float(accountant.levels(prices)[-1])
        offered["reach"] = self._reach(rows, offered, level)
        return level

    def offer_after(self, row: Ints, told: Claims, accountant: Accountant) -> Claims:
        """The menu for a cell that was not the centre's."""
        offered, was_surprise = told.copy(), bool(is_surprise(told)[0])
        least = _WRONG_GUESS_DOUBT if was_surprise else _OFF_CENTRE_DOUBT
        self._set_chances(row, offered, np.array([least]), was_surprise)
        offered["reach"] = self._reach(
            row, offered, accountant.levels(menus.price_of_no_widening(offered))[0]
        )
        return offered

    def learn(self, at: int, last: Claims, outcomes: int) -> None:
        memory, is_widened = self._memory, bool(menus.is_widened(last)[0] and last["cell"][0] == 0)
        memory.reaches.note(outcomes, is_widened)
        if is_widened and (family := self._checks.asker(at).family):
            steps = np.minimum(last["widenings"][0], policy.MOST_LEARNT_WIDENINGS)
            memory.widenings[family] = (steps + memory.widenings.pop(family, 0)).tolist()

    def _set_chances(self, rows: Ints, offered: Claims, least: Floats, was_surprise: bool) -> None:
        offered["reach_doubt"] = self._memory.reaches.doubt(least) * self._claims_something[rows]
        # Only where the answer is a surprise is it worth asking whether clipping or binning was the cause.
        can_move = (self._can_move & self._claims_something)[rows]
        offered["moved_chances"] = (can_move * np.array([[was_surprise / 2], [1 / 2]])).T

    def _reach(self, rows: Ints, claims: Claims, level: float) -> Floats:
        """What to add to each of these cells, as two columns."""
        cells, (low, high) = self._cells, menus.edges(claims).T
        ends, is_centre = cells.planned.copy(), np.ones(len(cells.menus), bool)
        ends[0, rows] = low
        ends[1, rows] = high
        is_centre[rows] = claims["cell"] == 0
        reach = cells.reach_from(ends, is_centre, level).take(rows, axis=1)
        for family, steps in self._memory.widenings.items():
            is_member = [asker.family == family for asker in self._checks.askers]
            reach[:, self._checks.for_each(is_member, bool)[rows]] *= menus.GROWTH ** np.array([steps]).T
        # A confirmed value is the guess, so the interval should hold it unless the holdout has refuted it.
        to_guess = np.array([low - claims["guess"], claims["guess"] - high])
        is_refuted = claims["spent"] | (to_guess > _REFUTING_Z * cells.deviation[rows])
        reach = np.where(is_refuted, reach, np.fmax(reach, to_guess * (1 + 1e-9)))
        if (cells.margins > 0).any():
            # An answer that was asked for within a margin takes all of it, which leaves the most room.
            spare = (cells.margins[rows] - (high - low) / 2) * (1 - 1e-12)
            is_safe = is_centre[rows] & (spare > 0) & (reach < 1.05 * spare)
            reach = np.where(is_safe, spare, np.fmax(reach, spare))
        return np.where(self._checks.is_screen[rows], np.inf, reach).T


def is_surprise(told: Claims) -> Flags:
    """Whether each cell is one to which the forecast gave next to no chance."""
    if not (is_away := menus.is_away(told)).any():
        return is_away
    predicted = (1 - told["cell_doubt"]) * menus.predicted_chance(told)
    is_unlikely = (told["price"] > 1) & (predicted < menus.cell_chance(told) / 2)
    return np.asarray(np.isnan(told["cell"]) | (is_unlikely & is_away))
