"""The inequalities that private intervals are made of. Each fails with probability at most exp(-level)."""

import numpy as np
from scipy.special import betaincinv, ndtri_exp

from daskholdout._arrays import Floats

_MOST_EXACT_COUNT, _MOST_EXACT_LEVEL = 200, 600
_MOST_ODDS = 1000  # keeps λb clear of 1, whatever floats make of it


def chernoff(mean: Floats, size: Floats, level: Floats) -> Floats:
    """A lower end by Chernoff's bound: at most the least p with size * kl(mean, p) <= level.

    It uses kl >= d² / 2m(1 - m), for the distance d and m = mean - 2d/3.
    """
    limit = 2 * level / size
    a, b = 1 + limit * 4 / 9, limit * (2 * mean - 1) / 3
    return np.asarray(mean - (b + np.sqrt(b * b + a * limit * mean * (1 - mean))) / a)


def binomial(mean: Floats, size: Floats, level: Floats, exact: bool = True) -> Floats:
    """A share's lower end: Clopper and Pearson's for few events, or Zubkov and Serov's for many.

    The second is about one event lower.
    """
    count = mean * size
    end = chernoff(np.maximum(0, mean - 1 / size), size, ndtri_exp(-level) ** 2 / 2)
    few = exact & (count >= 0.5) & (np.minimum(count, size - count) <= _MOST_EXACT_COUNT)
    if (few := few & (level <= _MOST_EXACT_LEVEL)).any():
        count, size, level = (field[few] for field in np.broadcast_arrays(np.rint(count), size, level))
        end[few] = betaincinv(count, size - count + 1, np.exp(-level))
    return end


def best_bet(level: Floats, variance: Floats, room: Floats) -> Floats:
    """The λ of `bernstein`, for a mean with this variance.

    Any λ below 1 / room is valid, and this one is near the best.
    """
    s = np.sqrt(2 * level / variance)
    odds = np.minimum(s * (1 + s * room / 3), _MOST_ODDS / room)
    return odds / (1 + odds * room)


def penalty(stake: Floats) -> Floats:
    """exp(λy - λ²y² penalty(λb)) <= 1 + λy for y >= -b, by Fan, Grama and Liu (2015). NaN past λb = 1."""
    return np.where(stake < 1e-3, 0.5 / (1 - stake), (-np.log1p(-stake) - stake) / stake**2)


def bernstein(
    room: Floats, size: Floats, spread: Floats, level: Floats, variance: Floats, n: Floats
) -> Floats:
    """How far below the sample's mean the interval must reach, by an empirical Bernstein bound.

    `spread` is the sample's mean square about a centre, which is `room` above the range's lower end.
    `variance` and `n` are public forecasts, which affect only the width.
    """
    bet = best_bet(level, n * variance, room)
    return level / (bet * size) + bet * spread * penalty(bet * room)
