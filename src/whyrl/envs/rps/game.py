"""The rules and the observations of repeated Rock-Paper-Scissors. One action is called a throw."""

import numpy as np
from gymnasium import spaces

from whyrl.core.records import View
from whyrl.core.task import Task, TaskKind

THROWS = ("rock", "paper", "scissors")  # Each beats the one before it.
TASK = Task(TaskKind.REPEATED_MATRIX_GAME, THROWS, payoffs=((0, -1, 1), (1, 0, -1), (-1, 1, 0)))
PAYOFF = np.array(TASK.payoffs, np.float32)  # [own throw, opponent's throw]
NO_THROW = 3  # what is observed before the first throw
THROWS_PER_MATCH = 1000

# A step's `info` has the opponent's id under this key. An agent may learn from it, but never acts on it.
OPPONENT_KEY = "opponent"
NUM_BOTS = 43  # Their ids come first.
GENERATED_ID, SELF_PLAY_ID = NUM_BOTS, NUM_BOTS + 1

_ONE_HOT = np.eye(NO_THROW + 1, dtype=np.float32)
FRAME_SIZE = 2 * len(_ONE_HOT)


def observation_space() -> spaces.MultiDiscrete:
    """Return the space of a player's own last throw and its opponent's."""
    return spaces.MultiDiscrete([NO_THROW + 1] * 2)


def action_space() -> spaces.Discrete:
    """Return the space of one throw."""
    return spaces.Discrete(len(THROWS))


def no_throws(matches: int) -> np.ndarray:
    """Return the pairs of throws [matches, 2] that are observed at the start."""
    return np.full((matches, 2), NO_THROW)


def encode_throws(throws: np.ndarray) -> np.ndarray:
    """Return one-hot observations [matches, FRAME_SIZE] from pairs of throws [matches, 2]."""
    return _ONE_HOT.take(throws, axis=0).reshape(len(throws), FRAME_SIZE)


def last_throws(obs: np.ndarray) -> np.ndarray:
    """Return the latest pair of throws [..., 2] in observations, which may be stacks of frames."""
    return obs[..., -FRAME_SIZE:].reshape(*obs.shape[:-1], 2, -1).argmax(-1)


def throws_view(throws: np.ndarray, *, elapsed: int) -> View:
    """Return a player's view after `elapsed` rounds, from the latest throws [matches, 2], its own first."""
    legal = np.ones((len(throws), len(THROWS)), bool)
    return View(encode_throws(throws), legal, None, np.full(len(throws), elapsed))
