"""Lines of play in which the agent moves for both sides, with the result of its search at each position."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from whyrl.core.protocols import Policy, inspect_policy
from whyrl.core.records import View, game_view
from whyrl.core.rules import PlanningState, Rules
from whyrl.rollout.matches import play_games
from whyrl.simulation.actor import PolicyOutputs


class Ply(NamedTuple):
    """One move by one player."""

    position: np.ndarray  # before the move, as a batch of one
    history: tuple[int, ...]  # the moves that led to `position`
    seat: int  # the player to move: 0 or 1
    action: int
    search: PolicyOutputs  # the result of the search in `position`, whichever move was then played
    reward: float  # for the player who moved
    next_position: np.ndarray

    @property
    def choice(self) -> int:
        """The move that the search chose. It differs from `action` where a move was forced."""
        return int(self.search["choice"].item())


class LinePlayer:
    """Plays lines of one game, and searches each position only once."""

    def __init__(
        self, policy: Policy, rules: Rules, searches: Mapping[tuple[int, ...], PolicyOutputs] | None = None
    ) -> None:
        self._policy, self._rules = policy, rules
        # The key is the history, since equal boards can differ, as under a rule against repetition.
        # With one set of dice, the moves decide the position.
        self._searches = dict(searches or {})

    def search(self, position: np.ndarray, history: tuple[int, ...]) -> PolicyOutputs:
        """Return the result of the agent's search in the `position` that the moves of `history` led to."""
        if history not in self._searches:
            self._searches[history] = inspect_policy(
                self._policy, game_view(PlanningState(self._rules, position))
            )
        return self._searches[history]

    def play(
        self, position: np.ndarray, history: tuple[int, ...], forced_moves: Sequence[int], max_moves: int
    ) -> list[Ply]:
        """Return up to `max_moves` plies from `position`: the `forced_moves`, then the agent's choices."""
        recorder = _LineRecorder(self, forced_moves)
        play_games(
            self._rules, position, [history], (recorder, recorder), move_limit=len(history) + max_moves
        )
        return recorder.plies

    def values(self, line: list[Ply]) -> list[float]:
        """Return the first mover's value after each ply: the rewards so far plus the search's value."""
        seat, total_reward, values = line[0].seat, 0.0, []
        for ply in line:
            total_reward += ply.reward if ply.seat == seat else -ply.reward
            observed, value = self._rules.observe(ply.next_position), 0.0
            if not observed.terminal[0]:
                value = self.search(ply.next_position, (*ply.history, ply.action))["value"]
            values.append(total_reward + (value if observed.to_play[0] == seat else -value))
        return values

    def until_chance(self, line: list[Ply]) -> list[Ply]:
        """Return a line up to the first move that the dice follow. The rest is luck, which nobody foresaw."""
        return line[: next((count for count, ply in enumerate(line, 1) if self.meets_chance(ply)), None)]

    def meets_chance(self, ply: Ply) -> bool:
        """Return whether dice are thrown after a ply."""
        return bool(self._rules.chance and self._rules.chance.last_throws(ply.next_position))

    def ends_game(self, line: list[Ply]) -> bool:
        """Return whether the game is over after the last ply."""
        return bool(self._rules.observe(line[-1].next_position).terminal[0])


class _LineRecorder:
    """The policy for both sides of one line. It records each ply."""

    def __init__(self, player: LinePlayer, forced_moves: Sequence[int]) -> None:
        self._player, self._forced_moves = player, forced_moves
        self.plies: list[Ply] = []

    def act(self, view: View) -> np.ndarray:
        assert view.planning_state is not None
        rules, position, histories = view.planning_state
        assert histories is not None
        history, index = tuple(histories[0]), len(self.plies)
        search = self._player.search(position, history)
        action = (
            self._forced_moves[index] if index < len(self._forced_moves) else int(search["choice"].item())
        )
        next_position, reward = rules.play(position, np.array([action]))
        seat = int(rules.observe(position).to_play[0])
        self.plies.append(Ply(position, history, seat, action, search, float(reward[0]), next_position))
        return np.array([[action]])
