"""`Rules`: a game or environment that can be stepped from any position, which is what a search needs."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np


class ObservedPositions(NamedTuple):
    """The observations, legal actions and players to move of a batch of positions."""

    observation: np.ndarray  # [batch, ...] not yet encoded, as the player to move sees it
    legal: np.ndarray  # [batch, actions] bool: none once the game is over
    to_play: np.ndarray  # [batch] int8, 0 or 1

    @property
    def terminal(self) -> np.ndarray:
        """Whether each game is over, [batch] bool."""
        return np.logical_not(self.legal.any(1))

    def select(self, rows: np.ndarray) -> "ObservedPositions":
        """Return the given rows of the batch."""
        return ObservedPositions(*(column[rows] for column in self))


class Symmetries(NamedTuple):
    """The symmetries of a board, as permutations of the observation and of the actions.

    Under symmetry s, entry i of a flat observation comes from entry `observation[s, i]` of the original, and
    action a from action `action[s, a]`.
    """

    observation: np.ndarray  # [symmetries, observation size]
    action: np.ndarray  # [symmetries, actions]


class Chance(Protocol):
    """The chance nodes of a game, for a search. Only its methods ever return a position that is at one.

    Such a position, an afterstate, has no legal action, and its player is the one who moved last.
    """

    def branch(self, positions: np.ndarray, choice: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the positions after one move, or the outcome with that index, and the mover's rewards."""

    def probabilities(self, positions: np.ndarray) -> list[list[float]]:
        """Return the probability of each outcome of each position. There are none where a player moves."""

    def without_dice(self, positions: np.ndarray) -> np.ndarray:
        """Return the same positions with nothing in them that says what will be thrown."""

    def with_dice(self, positions: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return positions whose throws come from `rng`, past any chance node, and the rewards of that."""

    def generator(self, position: np.ndarray) -> np.random.Generator:
        """Return the generator that the later throws of a new game come from, for a batch of one."""

    def last_throws(self, position: np.ndarray) -> list[str]:
        """Return the names of the outcomes since the last move, for a batch of one."""


class Rules(Protocol):
    """The dynamics of a game or environment, applied to batches of positions.

    A position is a full state. Positions come in arrays whose first axis is the batch, and only the rules
    look inside them. A game for two players is zero-sum. A class that inherits from this one gets defaults
    for the optional methods, from `position_keys` on.

    In a game with `chance`, a position also holds the dice that its seed gives, and `play` throws them until
    a player is to move. Whatever looks ahead must use `chance` instead, or it would see the real throws.
    """

    players: int  # 1 or 2
    move_limit: int  # A game is truncated after this many moves.
    symmetries: Symmetries | None = None
    replays_moves: bool = False  # Branching from a position replays the game so far, which is slow.
    chance: Chance | None = None

    def start(self, seeds: Sequence[int]) -> np.ndarray:
        """Return the initial position for each seed."""

    def play(self, positions: np.ndarray, action: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the positions after `action` [batch], and the reward [batch] of each player who moved."""

    def observe(self, positions: np.ndarray) -> ObservedPositions:
        """Return the observation, the legal actions and the player to move of each position."""

    def position_from(self, observation: Any, mask: Any = None, position: Any = None) -> np.ndarray | None:
        """Return a batch of one position, from the game's native `position` or else from the observation.

        Return None if what is given does not determine the position.
        """

    def position_keys(self, positions: np.ndarray) -> np.ndarray:
        """Return keys [batch] that are equal where the positions are."""
        rows = np.ascontiguousarray(positions)
        return rows.view(np.dtype((np.void, rows[0].nbytes)))[:, 0]

    def is_truncated(self, positions: np.ndarray) -> np.ndarray:
        """Return where the environment itself says that time is up, [batch] bool."""
        return np.zeros(len(positions), bool)

    def decisive_moves(self, positions: np.ndarray) -> np.ndarray | None:
        """Return [batch, actions]: 1 where a move wins at once, -1 where the reply is known to; or None."""
        return None

    def random_rollout(self, positions: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Play random moves to the end, and return the total reward [batch] of the player to move first."""
        observed = self.observe(positions)
        returns, rows, player = np.zeros(len(positions)), np.arange(len(positions)), observed.to_play
        if self.chance:
            positions, returns = self.chance.with_dice(positions, rng)
            observed = self.observe(positions)
        for _ in range(self.move_limit):
            ongoing = ~observed.terminal
            if not ongoing.any():
                break
            rows, observed = rows[ongoing], observed.select(ongoing)
            positions, reward = self.play(positions[ongoing], sample_legal_actions(observed.legal, rng))
            returns[rows] += np.where(observed.to_play == player[rows], reward, -reward)
            observed = self.observe(positions)
        return returns


class PlanningState(NamedTuple):
    """The current positions of some games, and the rules with which a search can look ahead from them."""

    rules: Rules
    positions: np.ndarray
    moves: Sequence[Sequence[int]] | None = None  # the moves that led to each position, if known


def sample_legal_actions(legal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a uniformly random legal action [batch] for each row of `legal` [batch, actions]."""
    return np.where(legal, rng.random(legal.shape), -1).argmax(1)
