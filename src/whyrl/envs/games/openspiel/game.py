"""OpenSpiel's deterministic games of perfect information, as plain Python games."""

from typing import Any

import numpy as np

from whyrl.envs.games.openspiel import MARKOV_GAMES, observation_shape
from whyrl.envs.games.python_game import DEFAULT_MOVE_LIMIT


class OpenSpielGame:
    """An OpenSpiel game with the methods that `PythonGame` wraps. A position is an OpenSpiel state."""

    def __init__(self, game: Any, *, observe_legal_moves: bool) -> None:
        self.players, self.action_count = game.num_players(), game.num_distinct_actions()
        self.move_limit = max(game.max_game_length(), DEFAULT_MOVE_LIMIT)
        self._shape, self._observe_legal_moves = observation_shape(game), observe_legal_moves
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
        return next_state, next_state.player_return(player) - state.player_return(player)

    def observe(self, state: Any) -> np.ndarray:
        """Return the game's tensor. With two players, add the player to move and perhaps the legal moves.

        If the tensor is a stack of planes, the additions are padded to whole planes.
        """
        player = max(state.current_player(), 0)
        if self._shape is None:  # With no tensor, count how often each player has taken each action.
            tensor = np.zeros((self.players, self.action_count), np.float32)
            for move in state.full_history():
                tensor[move.player, move.action] += 1
        else:
            tensor = np.array(state.observation_tensor(player), np.float32).reshape(self._shape)
        if self.players == 1:
            return tensor
        plane = tensor.shape[1:] if tensor.ndim == 3 else ()
        parts = [tensor.ravel(), np.full(plane, player, np.float32).ravel()]
        if self._observe_legal_moves:
            padding = -self.action_count % parts[1].size
            legal = np.zeros(self.action_count + padding, np.float32)
            legal[state.legal_actions()] = 1
            parts.append(legal)
        return np.concatenate(parts).reshape(-1, *plane)

    def key(self, state: Any) -> tuple[Any, ...]:
        """Return what identifies a state: its board and player if the game is Markov, or else its history."""
        return (str(state), state.current_player()) if self._is_markov else tuple(state.history())

    def action_name(self, state: Any, action: int) -> str:
        """Return OpenSpiel's name for a move."""
        return state.action_to_string(action)
