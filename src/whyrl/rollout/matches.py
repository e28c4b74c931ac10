"""The loop that plays many turn-based games at once over their rules, and matches made of such games."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from whyrl.core.protocols import Policy
from whyrl.core.records import View
from whyrl.core.rules import PlanningState, Rules
from whyrl.rollout.openings import Openings


class GameResults(NamedTuple):
    """The results of a batch of games."""

    returns: np.ndarray  # [games] of the first player to move
    moves: list[list[int]]  # including the opening
    cut_off: np.ndarray  # [games] bool: a limit stopped the game before its end


class Match(NamedTuple):
    """The games between a player and an opponent.

    Games `2i` and `2i + 1` share an opening and any dice. The player is first in the former, and second in
    the latter.
    """

    returns: np.ndarray  # [games] of the player
    moves: list[list[int]]
    cut_off: tuple[int, ...] = ()  # the games that a limit stopped, whose returns are those at that point
    has_dice: bool = False  # Then pairs of games are independent, even if their moves are the same.

    @property
    def wins(self) -> int:
        """The number of games with a positive return."""
        return int((self.returns > 0).sum())

    @property
    def losses(self) -> int:
        """The number of games with a negative return."""
        return int((self.returns < 0).sum())

    @property
    def draws(self) -> int:
        """The number of games with a return of zero."""
        return len(self.returns) - self.wins - self.losses

    @property
    def points(self) -> float:
        """The player's fraction of the points, with a draw as half a win."""
        return (self.wins + self.draws / 2) / len(self.returns)

    @property
    def pair_keys(self) -> dict[int, str]:
        """For the first game of each pair, a key that is the same only where one pair repeats another."""
        games = range(0, len(self.moves), 2)
        return {game: str(game if self.has_dice else self.moves[game : game + 2]) for game in games}

    def without_repeats(self) -> "Match":
        """Return the match with each distinct pair of games once, since a repeat is no new evidence."""
        pair_starts = {key: game for game, key in self.pair_keys.items()}
        return self._select([start + offset for start in pair_starts.values() for offset in (0, 1)])

    def finished(self) -> "Match":
        """Return the games that reached their end. They may not be in pairs, and there may be none."""
        return self._select([game for game in range(len(self.moves)) if game not in self.cut_off])

    def _select(self, games: list[int]) -> "Match":
        cut_off = tuple(index for index, game in enumerate(games) if game in self.cut_off)
        return Match(self.returns[games], [self.moves[game] for game in games], cut_off, self.has_dice)


def play_games(
    rules: Rules,
    positions: np.ndarray,
    moves: Sequence[Sequence[int]],
    policies: Sequence[Policy],
    *,
    swapped: np.ndarray | int = 0,
    move_limit: int | None = None,
) -> GameResults:
    """Play every game to its end, from `positions` that `moves` led to.

    `policies` has one policy for each player of the game, in reverse order in the games where `swapped` is 1.
    They are shown views like those of `game_view`, which have positions but no encoded observations.
    """
    positions, returns = positions.copy(), np.zeros(len(positions))
    histories = [list(history) for history in moves]
    lengths = np.array([len(history) for history in moves])
    move_limit = move_limit or rules.move_limit
    while True:
        has_moved = False
        for index, policy in enumerate(policies):
            observed = rules.observe(positions)
            in_progress = ~observed.terminal & ~rules.is_truncated(positions) & (lengths < move_limit)
            games = np.flatnonzero(in_progress & ((observed.to_play ^ swapped) == index))
            if not len(games):
                continue
            planning_state = PlanningState(rules, positions[games], [histories[game] for game in games])
            view = View(np.empty((len(games), 0)), observed.legal[games], planning_state)
            action = policy.act(view)[:, 0]
            positions[games], reward = rules.play(positions[games], action)
            returns[games] += np.where(observed.to_play[games], -reward, reward)
            lengths[games] += 1
            for game, move in zip(games, action.tolist(), strict=True):
                histories[game].append(move)
            has_moved = True
        if not has_moved:
            return GameResults(returns, histories, ~observed.terminal)


def play_match(
    rules: Rules, player: Policy, opponent: Policy, openings: Openings, *, move_limit: int | None = None
) -> Match:
    """Play each opening once from each side, so that neither the opening nor the side favours a player."""
    opening_of_game, swapped = np.arange(openings.size).repeat(2), np.tile([0, 1], openings.size)
    games = play_games(
        rules,
        openings.positions[opening_of_game],
        [openings.moves[index] for index in opening_of_game],
        (player, opponent),
        swapped=swapped,
        move_limit=move_limit,
    )
    sign = 1 - 2 * swapped
    returns = sign * (games.returns + openings.returns[opening_of_game]) + 0.0  # turns -0.0 into 0.0
    return Match(
        returns, games.moves, tuple(np.flatnonzero(games.cut_off).tolist()), rules.chance is not None
    )
