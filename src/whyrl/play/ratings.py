"""Elo ratings from all results at once: the Bradley-Terry model, with a draw as half a win."""

import math
from typing import NamedTuple

import numpy as np

_ELO_PER_LOGIT = 400 / math.log(10)
_NORMAL_95 = 1.96


class Ratings(NamedTuple):
    elo: np.ndarray  # their mean is zero
    margin: np.ndarray  # of a 95% interval, against that mean


def fit_elo(points: np.ndarray) -> Ratings:
    """`points[i, j]` is what i earned against j. Every player must be linked to the rest by games.

    Each player also gets one imagined draw, shared among its opponents. Without it, a perfect score would
    have an infinite rating.
    """
    met = (points + points.T) > 0
    imagined = met / met.sum(1, keepdims=True)
    points = points + (imagined + imagined.T) / 4
    games, strength = points + points.T, np.zeros(len(points))
    for _ in range(500):  # Newton's method
        chance = 1 / (1 + np.exp(strength[None] - strength[:, None]))
        weight = games * chance * chance.T
        # All ratings can shift together, so the matrix is singular. The constants give its pseudo-inverse.
        covariance = np.linalg.inv(np.diag(weight.sum(1)) - weight + 1 / len(points)) - 1 / len(points)
        step = covariance @ (points - games * chance).sum(1)
        strength += step / max(1.0, np.abs(step).max())
        if np.abs(step).max() < 1e-9:
            break
    return Ratings(strength * _ELO_PER_LOGIT, _NORMAL_95 * _ELO_PER_LOGIT * np.sqrt(np.diag(covariance)))


def ratings_are_bounded(points: np.ndarray) -> bool:
    """Return whether the games bound every gap: no group of players took every point from all the others."""
    from scipy.sparse.csgraph import connected_components

    return bool(connected_components(points > 0, connection="strong")[0] == 1)
