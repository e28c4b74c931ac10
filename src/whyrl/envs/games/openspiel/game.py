"""OpenSpiel's games of perfect information, as plain Python games."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from whyrl.envs.games.openspiel import MARKOV_GAMES, has_chance_nodes, observation_shape
from whyrl.envs.games.python_game import DEFAULT_MOVE_LIMIT

_POWERS_OF_TWO = np.append(0, 2 ** np.arange(1, 16))


class OpenSpielGame:
    """An OpenSpiel game with the methods that `PythonGame` wraps. A position is an OpenSpiel state."""

    def __init__(self, game: Any, *, observe_legal_moves: bool, observe_exponents: bool = False) -> None:
        from open_spiel.python.observation import make_observation

        self.players, self.action_count = game.num_players(), game.num_distinct_actions()
        self.move_limit = max(game.max_game_length(), DEFAULT_MOVE_LIMIT)
        self._shape, self._observe_legal_moves = observation_shape(game), observe_legal_moves
        self._observe_exponents = observe_exponents
        # This fills an array in place, which is ten times as quick as `observation_tensor`.
        self._observer = None if self._shape is None else make_observation(game)
        self.chance_outcomes = self._chance_outcomes if has_chance_nodes(game) else None
        if game.get_type().short_name == "2048":
            self.symmetries = _symmetries_of_2048
        self._is_markov = game.get_type().short_name in MARKOV_GAMES
        # A clone of a morpion_solitaire state points into the first state, so that one must outlive them all.
        self._first_state = game.new_initial_state()

    def start(self) -> Any:
        """Return the initial state."""
        return self._first_state.clone()

    def to_play(self, state: Any) -> int:
        """Return the player to move."""
        return state.current_player()

    def legal_actions(self, state: Any) -> list[int]:
        """Return the legal actions; there are none once the game is over."""
        return state.legal_actions()

    def play(self, state: Any, action: int) -> tuple[Any, float]:
        """Return the next state and the mover's reward."""
        player, next_state = state.current_player(), state.child(action)
        if player < 0:  # What a throw earns goes to the player who moved before it.
            is_worth_finding = self.players == 2 and next_state.player_return(0) != state.player_return(0)
            movers = (move.player for move in reversed(state.full_history() if is_worth_finding else ()))
            player = next((mover for mover in movers if mover >= 0), 0)
        return next_state, next_state.player_return(player) - state.player_return(player)

    def observe(self, state: Any, mover: int | None = None) -> np.ndarray:
        """Return the game's tensor. With two players, add the player to move and perhaps the legal moves.

        If the tensor is a stack of planes, the additions are padded to whole planes. A chance node is seen by
        its `mover`.
        """
        player = max(state.current_player(), 0) if mover is None else mover
        if self._observer is None:  # With no tensor, count how often each player has taken each action.
            tensor = np.zeros((self.players, self.action_count), np.float32)
            for move in state.full_history():
                tensor[move.player, move.action] += 1
        else:
            self._observer.set_from(state, player)
            tensor = self._observer.tensor.reshape(self._shape)
        if self._observe_exponents:
            tensor = np.equal.outer(_POWERS_OF_TWO, tensor).astype(np.float32)
        if self.players == 1:
            return tensor
        plane = tensor.shape[1:] if tensor.ndim == 3 else ()
        parts = [tensor.ravel(), np.full(plane, player, np.float32).ravel()]
        if self._observe_legal_moves:
            padding = -self.action_count % parts[1].size
            legal = np.zeros(self.action_count + padding, np.float32)
            legal[[] if state.is_chance_node() else state.legal_actions()] = 1
            parts.append(legal)
        return np.concatenate(parts).reshape(-1, *plane)

    def key(self, state: Any) -> tuple[Any, ...]:
        """Return what identifies a state: its board and player if the game is Markov, or else its history."""
        return (str(state), state.current_player()) if self._is_markov else tuple(state.history())

    def action_name(self, state: Any, action: int) -> str:
        """Return OpenSpiel's name for a move."""
        return state.action_to_string(action)

    @staticmethod
    def _chance_outcomes(state: Any) -> list[tuple[int, float]]:
        return state.chance_outcomes() if state.is_chance_node() else []


def _symmetries_of_2048(board: np.ndarray, policy: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the other seven rotations and reflections. The actions are up, right, down and left."""
    for turns in range(4):
        turned, turned_policy = np.rot90(board, turns, (-2, -1)), np.roll(policy, -turns)
        if turns:
            yield turned, turned_policy
        yield turned[..., ::-1], turned_policy[[0, 3, 2, 1]]
