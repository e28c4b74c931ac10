"""Many games at once between players that choose moves for a batch of positions."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from whyrl.core.rules import PlanningState, Rules
from whyrl.rollout.openings import Openings

Choose = Callable[[PlanningState], np.ndarray]
"""Gives a legal action for each position."""


class GameResults(NamedTuple):
    returns: np.ndarray  # [games] of whoever had seat 0
    moves: list[list[int]]  # with the opening
    cut_off: np.ndarray  # [games] bool: stopped by a limit before the game's end


class Match(NamedTuple):
    """Games 2i and 2i + 1 share an opening. The player is seat 0 in the first and seat 1 in the second."""

    returns: np.ndarray  # [games] of the player
    moves: list[list[int]]
    cut_off: tuple[int, ...] = ()  # the games that a limit stopped. Their returns are as they stood.

    @property
    def wins(self) -> int:
        return int((self.returns > 0).sum())

    @property
    def losses(self) -> int:
        return int((self.returns < 0).sum())

    @property
    def draws(self) -> int:
        return len(self.returns) - self.wins - self.losses

    @property
    def points(self) -> float:
        """The player's share, with a draw as half a win."""
        return (self.wins + self.draws / 2) / len(self.returns)

    def without_repeats(self) -> "Match":
        """A pair of games that was played before, move for move, is no new evidence."""
        firsts = {str(self.moves[game : game + 2]): game for game in range(0, len(self.moves), 2)}
        return self._only([first + seat for first in firsts.values() for seat in (0, 1)])

    def finished(self) -> "Match":
        """Return the games that reached their end, which are not in pairs any more, and may be none."""
        return self._only([game for game in range(len(self.moves)) if game not in self.cut_off])

    def _only(self, games: list[int]) -> "Match":
        cut_off = tuple(place for place, game in enumerate(games) if game in self.cut_off)
        return Match(self.returns[games], [self.moves[game] for game in games], cut_off)


def play_games(
    rules: Rules,
    positions: np.ndarray,
    moves: Sequence[Sequence[int]],
    players: Sequence[Choose],
    *,
    swapped: np.ndarray | int = 0,
    move_limit: int | None = None,
) -> GameResults:
    """Plays on from `positions`. Where `swapped` is 1, the players change seats."""
    positions, returns, played = positions.copy(), np.zeros(len(positions)), [list(made) for made in moves]
    lengths = np.array([len(so_far) for so_far in moves])
    while True:
        before = lengths.sum()
        for index, choose in enumerate(players):
            observed = rules.observe(positions)
            live = (
                ~observed.terminal
                & ~rules.is_truncated(positions)
                & (lengths < (move_limit or rules.move_limit))
            )
            if not len(games := np.flatnonzero(live & (observed.to_play ^ swapped == index))):
                continue
            action = choose(PlanningState(rules, positions[games], [played[game] for game in games]))
            positions[games], reward = rules.play(positions[games], action)
            returns[games] += np.where(observed.to_play[games], -reward, reward)
            lengths[games] += 1
            for game, move in zip(games, action.tolist(), strict=True):
                played[game].append(move)
        if lengths.sum() == before:
            return GameResults(returns, played, ~observed.terminal)


def play_match(
    rules: Rules, player: Choose, opponent: Choose, openings: Openings, *, move_limit: int | None = None
) -> Match:
    """Each opening from both seats, so that neither luck of the opening nor of the seat favours a player."""
    twice, swapped = np.arange(len(openings.moves)).repeat(2), np.tile([0, 1], len(openings.moves))
    moves = [openings.moves[index] for index in twice]
    games = play_games(
        rules, openings.positions[twice], moves, (player, opponent), swapped=swapped, move_limit=move_limit
    )
    returns = (games.returns + openings.returns[twice]) * (1 - 2 * swapped) + 0.0
    return Match(returns, games.moves, tuple(np.flatnonzero(games.cut_off).tolist()))
