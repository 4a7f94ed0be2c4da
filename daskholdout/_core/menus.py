"""Menus and their prices. A check releases up to four outcomes, and each menu's chances add up to at most 1.

    cell       where the holdout's value lies, or that it has none
    widenings  how far the cell must be widened, on each side, to hold the private interval
    moved      whether clipping or binning materially widened the private interval
    side       whether the private interval is below a limit, above it or across it

A claim is one check's menus, with their outcomes and the price. The mechanism chooses the menus, and no
sound choice can make an interval invalid.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr

from daskholdout._arrays import Flags, Floats, clip, where_true
from daskholdout._core.formulas import Bounds
from daskholdout._core.tables import Claims

CELL_MENU = [
    *("centre_cell", "band", "span", "spread", "width", "mean", "guess"),
    *("cell_doubt", "void_chance", "always_spends", "void_spends"),
]
WIDENING_MENU = ["reach", "reach_doubt", "moved_chances"]
GROWTH, MOST_WIDENINGS = 1.25, 100  # the last widening is to the end of the range
_OUTWARD = np.array([[-1.0], [1.0]])
_FARTHEST = 2.0**50


class _Grid(NamedTuple):
    """The cells on one side of the centre cell. The lower side is mirrored, so that outward is always up.

    They have one width as far as the span's end, and none straddles the band's end. Beyond the span they
    double, so that a stray value is neither told exactly nor paid for digit by digit.
    """

    edge: Floats  # of the centre cell
    band: Floats
    width: Floats
    inner: Floats  # the number of cells within the band
    even: Floats  # the number of cells of one width beyond it

    @classmethod
    def of(cls, claims: Claims, upward: Flags) -> "_Grid":
        edge, band, span = (
            np.where(upward, claims[name][:, 1], -claims[name][:, 0])
            for name in ("centre_cell", "band", "span")
        )
        width = claims["width"]
        inner = np.where(band > edge, np.ceil((band - edge) / width), 0)
        return cls(edge, band, width, inner, np.fmax(1, np.ceil((span - band) / width)))

    def steps(self, at: Floats) -> Floats:
        beyond = np.ceil((at - self.band) / self.width)
        beyond = np.where(beyond > self.even, self.even + np.ceil(np.log2(beyond / self.even)), beyond)
        return np.where(at <= self.band, np.ceil((at - self.edge) / self.width), self.inner + beyond)

    def doublings(self, steps: Floats) -> Floats:
        return np.asarray(np.fmax(0, steps - self.inner - self.even))

    def outer_edge(self, steps: Floats) -> Floats:
        beyond = np.minimum(steps - self.inner, self.even) * 2 ** self.doublings(steps)
        within = np.minimum(self.edge + steps * self.width, self.band)
        return np.where(steps <= self.inner, within, self.band + beyond * self.width)


def cell_of(claims: Claims, values: Floats) -> Floats:
    """The number of the cell that holds each value, counted outward from the centre. A NaN value is void."""
    low, high = claims["centre_cell"].T
    cells = np.where(np.isnan(values) & (claims["void_chance"] > 0), np.nan, 0)
    if len(rows := where_true((values < low) | (values > high))):
        sign = np.where(values[rows] > high[rows], 1, -1)
        cells[rows] = sign * clip(_Grid.of(claims[rows], sign > 0).steps(sign * values[rows]), 1, _FARTHEST)
    return cells


def is_away(claims: Claims) -> Flags:
    """Whether each cell is other than the centre's, or spends all the same."""
    return np.asarray((claims["cell"] != 0) | claims["always_spends"])


def is_outside_band(claims: Claims) -> Flags:
    if not (cell := claims["cell"]).any():
        return np.zeros(len(claims), bool)
    return np.asarray(abs(cell) > _Grid.of(claims, cell > 0).inner)


def edges(claims: Claims) -> Floats:
    """The low and high edge of each claim's cell, as two columns. A void claim has the whole range."""
    ends = claims["centre_cell"].copy("K")
    if len(rows := where_true(claims["cell"])):
        cell = claims["cell"][rows]
        outward = _Grid.of(claims[rows], cell > 0).outer_edge(np.array([abs(cell) - 1, abs(cell)]))
        ends[rows] = np.where(np.isnan(cell), [[-np.inf], [np.inf]], np.sort(outward * np.sign(cell), 0)).T
    return np.asarray(ends)


def predicted_chance(claims: Claims) -> Floats:
    """The cell's mass under a normal law that has its own spread on each side of the mean."""
    offsets = edges(claims).T - claims["mean"]
    scores = offsets / np.where(offsets < 0, *claims["spread"].T)
    low, high = ndtr(np.where(scores[0] > 0, -scores[::-1], scores))  # the lower tail keeps more digits
    return np.asarray(high - low)


def cell_chance(claims: Claims) -> Floats:
    """Of the doubt, the centre has 1/6. On each side even cells share 1/3, and doubling ones 1/12."""
    doubt, void = claims["cell_doubt"], claims["void_chance"]
    part = np.full(len(claims), 1 / 6)
    if len(rows := where_true(claims["cell"])):
        steps: Floats = abs(claims["cell"][rows])
        doublings = _Grid.of(claims[rows], claims["cell"][rows] > 0).doublings(steps)
        part[rows] = 1 / np.where(doublings, 12 * doublings * (doublings + 1), 3 * steps * (steps + 1))
    mixed = (1 - doubt) * predicted_chance(claims) + doubt * part
    return np.where(np.isnan(claims["cell"]), void, (1 - void) * mixed)


def reach(claims: Claims) -> Floats:
    """What the widenings add to each side of the cell."""
    steps = claims["widenings"]
    return np.asarray(claims["reach"] * GROWTH**steps if steps.any() else claims["reach"])


def widened(claims: Claims) -> Floats:
    steps, span = claims["widenings"].T, claims["range"].T
    ends = np.where(steps < MOST_WIDENINGS, edges(claims).T + _OUTWARD * reach(claims).T, span)
    return clip(ends, *span).T


def widenings_for(claims: Claims, private: Bounds) -> Floats:
    """The fewest with which the claim holds the private interval."""
    cell, first_reach = edges(claims).T, claims["reach"].T
    needed = (np.array(private) - cell) * _OUTWARD / first_reach * (1 + 1e-9)
    # An infinite reach needs none. Whatever else cannot be computed takes the whole range.
    is_short = ~(needed <= 1) & ~np.isinf(first_reach + abs(cell))
    steps = np.zeros(needed.shape)
    steps[is_short] = np.fmin(np.ceil(np.log(needed[is_short]) / np.log(GROWTH)), MOST_WIDENINGS)
    return steps.T


def is_widened(claims: Claims) -> Flags:
    return np.asarray(claims["widenings"][:, 0] + claims["widenings"][:, 1] > 0)


def widening_chance(claims: Claims) -> Floats:
    steps, doubt = claims["widenings"].T, claims["reach_doubt"]
    return np.where(is_widened(claims), doubt * 4 / 3 / ((steps + 1) * (steps + 2)).prod(axis=0), 1 - doubt)


def price_of_no_widening(claims: Claims) -> Floats:
    return np.asarray(-np.log((1 - claims["reach_doubt"]) * (1 - claims["moved_chances"][:, 0])))


def moved_chance(claims: Claims) -> Floats:
    chance = np.where(is_widened(claims), *claims["moved_chances"].T[::-1])
    return np.where(claims["moved"], chance, 1 - chance)


def side_chances(claims: Claims) -> Floats:
    """The chances of below, across and above, as three rows. Without a limit a side is across, for free."""
    below, above = claims["side_chances"].T
    return np.array([below, 1 - below - above, above])


def side_chance(claims: Claims) -> Floats:
    return np.asarray(np.choose(claims["side"].astype(int) + 1, side_chances(claims)))


def interval(claims: Claims) -> Floats:
    """What the outcomes claim: the widened cell, cut at the limit."""
    ends, side, limits = widened(claims), claims["side"], claims["limits"]
    ends[side > 0, 0] = np.maximum(ends[:, 0], limits[:, 1])[side > 0]
    ends[side < 0, 1] = np.minimum(ends[:, 1], limits[:, 0])[side < 0]
    return ends


def price(claims: Claims) -> Floats:
    return -np.log(cell_chance(claims) * widening_chance(claims) * moved_chance(claims) * side_chance(claims))


def _require(is_sound: Any, what: str) -> None:
    if not np.asarray(is_sound).all():
        raise ValueError(f"A menu is not sound: {what}.")


def _require_chances(*chances: Floats) -> None:
    _require([(chance >= 0) & (chance <= 1) for chance in chances], "a chance must lie between 0 and 1")


def require_sound_cells(claims: Claims) -> None:
    (low, high), (least, most) = claims["centre_cell"].T, claims["band"].T
    _require((least <= low) & (low <= high) & (high <= most), "the centre cell must lie within the band")
    _require((low < np.inf) & (high > -np.inf), "the centre cell must hold a number")
    _require(np.isfinite(claims["mean"] + claims["width"]), "the mean and the width must be finite")
    _require([claims["width"] > 0, *(claims["spread"].T > 0)], "the width and the spread must be positive")
    _require_chances(claims["cell_doubt"], claims["void_chance"])


def require_sound_widenings(claims: Claims) -> None:
    _require(claims["reach"] > 0, "the reach must be positive")
    _require_chances(claims["reach_doubt"], *claims["moved_chances"].T)


def require_sound_sides(claims: Claims) -> None:
    _require(side_chances(claims) > 0, "each side must have some chance")
    _require(claims["limits"][:, 0] < claims["limits"][:, 1], "the limits must be in order")
