"""Menus and their prices. A check releases up to four outcomes, and each menu's chances add up to at most 1.

    cell       where the holdout's value lies, or that it has none
    widenings  how far the cell must be widened, on each side, to hold the private interval
    moved      whether clipping or binning materially widened the private interval
    side       whether the private interval is below a limit, above it or across it

A CLAIM is one check's menus, with their outcomes and the price. The mechanism chooses the menus, and no
choice can make an interval invalid.
"""

import numpy as np
from scipy.special import ndtr

from daskholdout._arrays import Floats
from daskholdout._core.formulas import Bounds
from daskholdout._core.intervals import Records

CLAIM = np.dtype(
    [
        *[(name, "<f8") for name in ("weight", "level")],
        *[(name, "<f8", 2) for name in ("range", "centre_cell", "band", "spread")],
        *[(name, "<f8") for name in ("width", "mean", "cell_doubt", "void_chance", "cell")],
        *[(name, "<f8", 2) for name in ("reach", "widenings", "limits", "side_chances", "interval")],
        *[(name, "<f8") for name in ("reach_doubt", "price", "guess", "value")],
        ("side", "i1"),
        *[(name, "?") for name in ("always_spends", "void_spends", "spent")],
        ("moved_chances", "<f8", 2),  # without a widening, and with one. At 0 nothing is told
        ("moved", "?"),
    ]
)
GROWTH, MOST_WIDENINGS = 1.25, 100  # the last widening is to the end of the range
_OUTWARD = np.array([-1.0, 1.0])
_FARTHEST = 2.0**50


def _cells_within_band(claims: Records, upward: Records) -> tuple[Floats, Floats, Floats]:
    """The centre cell's edge, the band's edge, and the number of cells between them, on one side.

    The lower side is mirrored, so that outward is always up.
    """
    edge, band = (
        np.where(upward, claims[name][:, 1], -claims[name][:, 0]) for name in ("centre_cell", "band")
    )
    return edge, band, np.where(band > edge, np.ceil((band - edge) / claims["width"]), 0)


def cell_of(claims: Records, values: Floats) -> Floats:
    """The number of the cell that holds each value, counted outward from the centre. A NaN value is void.

    No cell straddles an end of the band.
    """
    upward = values > claims["centre_cell"][:, 1]
    edge, band, inner = _cells_within_band(claims, upward)
    at, width = np.where(upward, values, -values), claims["width"]
    steps = np.where(at <= band, np.ceil((at - edge) / width), inner + np.ceil((at - band) / width))
    cells = np.where(at <= edge, 0, np.clip(steps, 1, _FARTHEST) * np.where(upward, 1, -1))
    return np.where(np.isnan(values) & (claims["void_chance"] == 0), 0, cells)


def is_outside_band(claims: Records) -> Records:
    return np.asarray(abs(claims["cell"]) > _cells_within_band(claims, claims["cell"] > 0)[2])


def edges(claims: Records) -> Floats:
    """The low and high edge of each claim's cell, as two columns. A void claim has the whole range."""
    cell, found = claims["cell"], claims["centre_cell"].copy()
    if cell.any():
        edge, band, inner = _cells_within_band(claims, cell > 0)
        steps, width = np.array([abs(cell) - 1, abs(cell)]), claims["width"]
        ends = np.where(
            steps <= inner, np.minimum(edge + steps * width, band), band + (steps - inner) * width
        )
        found[cell != 0] = np.sort(ends * np.sign(cell), axis=0).T[cell != 0]
        found[np.isnan(cell)] = -np.inf, np.inf
    return np.asarray(found)


def predicted_chance(claims: Records) -> Floats:
    """The cell's mass under a normal law that has its own spread on each side of the mean."""
    offsets = edges(claims) - claims["mean"][:, None]
    scores = offsets / np.where(offsets < 0, claims["spread"][:, :1], claims["spread"][:, 1:])
    scores = np.where(scores[:, :1] > 0, -scores[:, ::-1], scores)  # the lower tail keeps more digits
    return np.asarray(ndtr(scores[:, 1]) - ndtr(scores[:, 0]))


def cell_chance(claims: Records) -> Floats:
    steps, doubt, void = abs(claims["cell"]), claims["cell_doubt"], claims["void_chance"]
    mixed = (1 - doubt) * predicted_chance(claims) + doubt / (3 * np.maximum(1, steps * (steps + 1)))
    return np.where(np.isnan(steps), void, (1 - void) * mixed)


def widened(claims: Records) -> Floats:
    steps, span = claims["widenings"], claims["range"]
    ends = np.where(steps < MOST_WIDENINGS, edges(claims) + _OUTWARD * claims["reach"] * GROWTH**steps, span)
    return np.asarray(np.clip(ends, span[:, :1], span[:, 1:]))


def widenings_for(claims: Records, private: Bounds) -> Floats:
    """The fewest with which the claim holds the private interval."""
    needed = (np.transpose(private) - edges(claims)) * _OUTWARD / claims["reach"]
    steps = np.ceil(np.log(np.maximum(needed * (1 + 1e-9), 1)) / np.log(GROWTH))
    # An infinite reach needs none. Whatever else cannot be computed takes the whole range.
    return np.where(np.isinf(claims["reach"] + abs(edges(claims))), 0, np.fmin(steps, MOST_WIDENINGS))


def widening_chance(claims: Records) -> Floats:
    steps, doubt = claims["widenings"], claims["reach_doubt"]
    return np.where(steps.any(axis=1), doubt * 4 / 3 / ((steps + 1) * (steps + 2)).prod(axis=1), 1 - doubt)


def moved_chance(claims: Records) -> Floats:
    chance = np.where(claims["widenings"].any(axis=1), *claims["moved_chances"].T[::-1])
    return np.where(claims["moved"], chance, 1 - chance)


def side_of(claims: Records, private: Bounds) -> Records:
    return np.where(private[0] >= claims["limits"][:, 1], 1, -1 * (private[1] <= claims["limits"][:, 0]))


def side_chance(claims: Records) -> Floats:
    """The chance that each claim's menu gave to its side. Without a limit the side is "across", for free."""
    below, above = claims["side_chances"].T
    return np.choose(claims["side"] + 1, [below, 1 - below - above, above])


def interval(claims: Records) -> Floats:
    """What the outcomes claim: the widened cell, cut at the limit."""
    ends, side, limits = widened(claims), claims["side"], claims["limits"]
    ends[side > 0, 0] = np.maximum(ends[:, 0], limits[:, 1])[side > 0]
    ends[side < 0, 1] = np.minimum(ends[:, 1], limits[:, 0])[side < 0]
    return ends


def price(claims: Records) -> Floats:
    return -np.log(cell_chance(claims) * widening_chance(claims) * moved_chance(claims) * side_chance(claims))


def are_sound(claims: Records) -> bool:
    """Whether the cells are in order and all chances are probabilities, so that no menu adds up to over 1."""
    (low, high), (least, most) = claims["centre_cell"].T, claims["band"].T
    chances = [claims[name] for name in ("cell_doubt", "void_chance", "reach_doubt")]
    chances += [*claims["side_chances"].T, claims["side_chances"].sum(axis=1), *claims["moved_chances"].T]
    positive = [claims["width"], *claims["spread"].T, *claims["reach"].T]
    ordered = (least <= low) & (low <= high) & (high <= most) & np.isfinite(claims["mean"] + claims["width"])
    ordered &= (low < np.inf) & (high > -np.inf)
    table = np.array(chances)
    return bool(ordered.all() and np.array(positive).min() > 0 and table.min() >= 0 and table.max() <= 1)
