"""A turn-based game in progress, whichever front end shows it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from whyrl.core.protocols import Policy, inspect_policy
from whyrl.core.records import game_view
from whyrl.core.rules import PlanningState
from whyrl.core.seeding import SEED_LIMIT
from whyrl.envs.games.game import Game


class Move(NamedTuple):
    """A move that has been played."""

    position: np.ndarray  # before the move
    seat: int
    action: int
    name: str
    first_player_reward: float
    throws: Sequence[str] = ()  # the names of the chance outcomes that followed it


class Choice(NamedTuple):
    """A policy's move, with whatever it reports of its search."""

    action: int
    value: float | None  # for the player who moves
    visit_counts: dict[int, int]  # of the moves that were visited, most visited first

    def describe_value(self) -> str:
        """Return the value in words, or "" if there is none."""
        if self.value is None:
            return ""
        # A value between a loss and a win is shown as a fraction of the points, with a draw as half.
        is_bounded = abs(self.value) <= 1
        return f"win estimate {(1 + self.value) / 2:.0%}" if is_bounded else f"expects {self.value:+.3g}"


class GameRecord:
    """The moves of one game, and the position that they lead to."""

    def __init__(self, game: Game, seed: int) -> None:
        self.game, self.position, self.moves = game, game.start([seed % SEED_LIMIT]), list[Move]()

    @property
    def to_play(self) -> int:
        """The seat of the player to move."""
        return int(self.game.observe(self.position).to_play[0])

    @property
    def is_finished(self) -> bool:
        """Whether the rules have ended the game."""
        return bool(self.game.observe(self.position).terminal[0])

    @property
    def is_over(self) -> bool:
        """Whether the game is finished, or has reached its limit of moves."""
        is_at_limit = len(self.moves) >= self.game.move_limit or self.game.is_truncated(self.position)[0]
        return self.is_finished or bool(is_at_limit)

    @property
    def first_return(self) -> float:
        """The first player's return so far."""
        return sum(move.first_player_reward for move in self.moves)

    @property
    def winner(self) -> int | None:
        """The seat that has won, or None."""
        return int(self.first_return < 0) if self.is_finished and self.first_return else None

    def play(self, action: int) -> None:
        """Make a legal move."""
        before, seat = self.position, self.to_play
        self.position, (reward,) = self.game.play(before, np.array([action]))
        name = self.game.action_name(before, action)
        throws = self.game.chance.last_throws(self.position) if self.game.chance else ()
        self.moves.append(Move(before, seat, action, name, float(-reward if seat else reward), throws))

    def rewind(self, num_moves: int) -> None:
        """Go back to the position after the first `num_moves` moves."""
        self.position = self.moves[num_moves].position
        del self.moves[num_moves:]

    def consult(self, policy: Policy) -> Choice:
        """Return what a policy would play now."""
        history = [move.action for move in self.moves]
        details = inspect_policy(policy, game_view(PlanningState(self.game, self.position, [history])))
        visits = details.get("visit_counts", np.zeros(0))
        counts = {
            move: int(visits[move]) for move in np.argsort(-visits, kind="stable").tolist() if visits[move]
        }
        return Choice(int(details["choice"].item()), details.get("value"), counts)

    def show(self) -> str:
        """Return the position as text in rich's markup, with the last move highlighted."""
        return self.game.show(self.position, self.moves[-1].position if self.moves else None)

    def verdict(self, names: Sequence[str]) -> str:
        """Return a sentence on the result, given the name of the player in each seat."""
        if (winner := self.winner) is not None:
            return f"{self.game.seat_names[winner]} ({names[winner]}) wins."
        if self.is_finished:
            return "It is a draw."
        if self.is_over:
            return f"The game was cut off at its limit, after {len(self.moves):,} moves, with no result."
        return "The game was left unfinished."
