"""Repeated Rock-Paper-Scissors, as its environment, its agent and its players all know it."""

from collections.abc import Callable, Sequence

import numpy as np
from gymnasium import spaces

RPS = "rps"
THROWS = ("rock", "paper", "scissors")  # each beats the one before it
NO_THROW = 3
THROWS_PER_MATCH = 1000
OPPONENT_KEY = (
    "opponent"  # the key of a step's info that numbers the opponent, for learning and never for acting
)
NUM_BOTS = 43
GENERATED_ID, SELF_PLAY_ID = NUM_BOTS, NUM_BOTS + 1  # numbered after the bots
PAYOFF = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]], np.float32)  # [my throw, their throw]

_ONE_HOT = np.eye(NO_THROW + 1, dtype=np.float32)
FRAME_SIZE = 2 * len(_ONE_HOT)

Thrower = Callable[[np.ndarray], np.ndarray]
"""One side of some matches. It is told each one's last throws [matches, 2], its own first, and throws."""

NewThrower = Callable[[Sequence[int]], Thrower]
"""Begins a match for each seed."""


def observation_space() -> spaces.MultiDiscrete:
    return spaces.MultiDiscrete([NO_THROW + 1] * 2)


def action_space() -> spaces.Discrete:
    return spaces.Discrete(len(THROWS))


def no_throws(matches: int) -> np.ndarray:
    return np.full((matches, 2), NO_THROW)


def encode_throws(last: np.ndarray) -> np.ndarray:
    """Observation rows from pairs of throws."""
    return _ONE_HOT[last].reshape(len(last), FRAME_SIZE)


def last_throws(obs: np.ndarray) -> np.ndarray:
    """[..., 2] from observation rows, stacked or not."""
    return obs[..., -FRAME_SIZE:].reshape(*obs.shape[:-1], 2, -1).argmax(-1)
