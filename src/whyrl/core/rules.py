"""Rules: a game or environment that can be played on from any position, which is what planning needs."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np


class ObservedPositions(NamedTuple):
    """What can be seen of a batch of positions."""

    observation: np.ndarray  # [batch, ...] raw, from the side of the player to move
    legal: np.ndarray  # [batch, actions] bool: none once the game is over
    to_play: np.ndarray  # [batch] int8, 0 or 1

    @property
    def terminal(self) -> np.ndarray:
        return np.logical_not(self.legal.any(1))

    def select(self, rows: np.ndarray) -> "ObservedPositions":
        return ObservedPositions(*(column[rows] for column in self))


class Symmetries(NamedTuple):
    """Under symmetry s, entry i of a flat observation comes from `observation[s, i]`. So for actions."""

    observation: np.ndarray
    action: np.ndarray


class Rules(Protocol):
    """Positions come in arrays whose first axis is the batch, and only the rules look inside them.

    With two players, one's gain is the other's loss. A class that inherits from this one gets the
    optional abilities in their absent or slow form.
    """

    players: int
    move_limit: int  # where a game that has not ended is cut off
    symmetries: Symmetries | None = None
    replays_moves: bool = False  # Branching from a position replays the game so far, which is slow.

    def start(self, seeds: Sequence[int]) -> np.ndarray: ...

    def play(self, positions: np.ndarray, action: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """New positions, and the movers' rewards."""

    def observe(self, positions: np.ndarray) -> ObservedPositions: ...

    def position_from(self, observation: Any, mask: Any = None, position: Any = None) -> np.ndarray | None:
        """A batch of one, from the game's own `position` or else from the observation, if that is enough."""

    def position_keys(self, positions: np.ndarray) -> np.ndarray:
        """[batch], equal where the positions are."""
        rows = np.ascontiguousarray(positions)
        return rows.view(np.dtype((np.void, rows[0].nbytes)))[:, 0]

    def is_truncated(self, positions: np.ndarray) -> np.ndarray:
        """[batch] bool: where the environment itself says that time is up."""
        return np.zeros(len(positions), bool)

    def winning_moves(self, positions: np.ndarray) -> np.ndarray | None:
        """[batch, actions] bool: the moves that end the game with a reward of 1."""
        return None

    def random_rollout(self, positions: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """[batch]: what random play from here earns the player to move."""
        observed = self.observe(positions)
        total, rows, seat = np.zeros(len(positions)), np.arange(len(positions)), observed.to_play
        for _ in range(self.move_limit):
            if not (live := ~observed.terminal).any():
                break
            rows, observed = rows[live], observed.select(live)
            positions, reward = self.play(positions[live], sample_legal_actions(observed.legal, rng))
            total[rows] += np.where(observed.to_play == seat[rows], reward, -reward)
            observed = self.observe(positions)
        return total


class PlanningState(NamedTuple):
    """Where some games stand, for a player that looks ahead."""

    rules: Rules
    positions: np.ndarray
    moves: Sequence[Sequence[int]] | None = None  # that led to each, where they are known


def sample_legal_actions(legal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.where(legal, rng.random(legal.shape), -1).argmax(1)
