"""Elo ratings fitted to all results at once: the Bradley-Terry model, with a draw as half a win."""

import math
from typing import NamedTuple

import numpy as np

_ELO_PER_LOGIT = 400 / math.log(10)
_Z_95 = 1.96
_MAX_ITERATIONS = 500


class Ratings(NamedTuple):
    """The players' Elo ratings and their uncertainty."""

    elo: np.ndarray  # [players], with a mean of zero
    margin: np.ndarray  # [players] half the width of a 95% confidence interval, relative to that mean


def fit_elo(points: np.ndarray) -> Ratings:
    """Return the maximum-likelihood ratings, where `points[i, j]` is what player i scored against player j.

    Every player must be connected to the others by games. As a prior, each player also gets one virtual draw,
    divided among its opponents. Without it, a perfect score would have an infinite rating.
    """
    have_played = (points + points.T) > 0
    virtual_games = have_played / have_played.sum(1, keepdims=True)
    points = points + (virtual_games + virtual_games.T) / 4
    games, logits, num_players = points + points.T, np.zeros(len(points)), len(points)
    for _ in range(_MAX_ITERATIONS):  # Newton's method
        win_probability = 1 / (1 + np.exp(logits[None] - logits[:, None]))
        variance = games * win_probability * win_probability.T
        information = np.diag(variance.sum(1)) - variance
        # All ratings can shift together, so the matrix is singular. The constants give its pseudo-inverse.
        covariance = np.linalg.inv(information + 1 / num_players) - 1 / num_players
        step = covariance @ (points - games * win_probability).sum(1)
        logits += step / max(1.0, np.abs(step).max())
        if np.abs(step).max() < 1e-9:
            break
    return Ratings(logits * _ELO_PER_LOGIT, _Z_95 * _ELO_PER_LOGIT * np.sqrt(np.diag(covariance)))


def ratings_are_bounded(points: np.ndarray) -> bool:
    """Return whether the games bound every gap: no group of players took every point from all the others."""
    from scipy.sparse.csgraph import connected_components

    num_components, _ = connected_components(points > 0, connection="strong")
    return bool(num_components == 1)
