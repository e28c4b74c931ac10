"""OpenSpiel's deterministic games of perfect information, as plain Python games."""

import contextlib
import os
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import numpy as np

from whyrl.core.errors import InputError, did_you_mean, import_extra, short_repr
from whyrl.envs.games.python_game import DEFAULT_MOVE_LIMIT

PREFIX = "openspiel:"
OBSERVE_LEGAL_MOVES = "observe_legal_moves"  # whyrl's own argument, among OpenSpiel's parameters

# In these the printed board is the whole state. Others also remember a ko, repetitions or half a move.
_MARKOV_GAMES = frozenset({
    "breakthrough", "cliff_walking", "clobber", "connect_four", "dots_and_boxes", "gomoku", "havannah", "hex",
    "mancala", "mnk", "nim", "othello", "pentago", "tic_tac_toe", "y",
})  # fmt: skip
_LEGAL_MOVES_IMPLIED = _MARKOV_GAMES | {"lines_of_action", "morpion_solitaire", "oware"}


def pyspiel_module() -> ModuleType:
    return import_extra("pyspiel", extra="games", purpose="OpenSpiel")


def load_game(text: str, args: dict[str, Any] | None = None) -> Any:
    """`args` join the parameters in the game string, with `boardsize` as OpenSpiel's `board_size`."""
    pyspiel, name = pyspiel_module(), text.partition("(")[0]
    if name not in pyspiel.registered_names():
        raise InputError(
            f"OpenSpiel has no game {short_repr(name)}.{did_you_mean(name, pyspiel.registered_names())}"
        )
    given = {"board_size" if key == "boardsize" else key: value for key, value in (args or {}).items()}
    given.pop(OBSERVE_LEGAL_MOVES, None)
    try:
        with _muted():
            game = pyspiel.load_game(
                pyspiel.game_parameters_to_string(pyspiel.game_parameters_from_string(text) | given)
            )
            game.new_initial_state()  # Some parameters are checked only here.
    except (pyspiel.SpielError, TypeError, ValueError, IndexError) as error:
        raise InputError(f"OpenSpiel cannot load {short_repr(text)}: {str(error)[:400].strip()}") from None
    return game


def is_same_game(first: Any, second: Any) -> bool:
    """By what a player meets, since one game has several spellings."""
    return _rules_of(first) == _rules_of(second)


def observes_legal_moves(env: str) -> bool:
    """Return whether this is an OpenSpiel game whose observation includes its legal moves by default."""
    return env.startswith(PREFIX) and env.removeprefix(PREFIX).partition("(")[0] not in _LEGAL_MOVES_IMPLIED


def observation_shape(game: Any) -> tuple[int, ...] | None:
    """Return the shape of the game's observation tensor, or None if it has none."""
    if game.get_type().provides_observation_tensor:
        with contextlib.suppress(pyspiel_module().SpielError), _muted():  # crossword only claims to have one.
            return tuple(game.observation_tensor_shape())
    return None


def _rules_of(game: Any) -> tuple[Any, ...]:
    cosmetic = ("board_size", "egocentric_obs_tensor", "plain_obs_tensor", "string_rep")
    parameters = {key: value for key, value in game.get_parameters().items() if key not in cosmetic}
    return game.get_type().short_name, game.num_distinct_actions(), parameters


@contextlib.contextmanager
def _muted() -> Iterator[None]:
    """OpenSpiel prints each error as well as raising it."""
    sys.stderr.flush()
    original = os.dup(2)
    try:
        with open(os.devnull, "w") as nowhere:  # noqa: PTH123
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(original, 2)
        os.close(original)


class OpenSpielGame:
    """An observation is the game's own tensor, then the seat to move, then perhaps the legal moves."""

    def __init__(self, game: Any, *, observe_legal_moves: bool) -> None:
        self.openspiel_name = str(game)
        self.players, self.action_count = game.num_players(), game.num_distinct_actions()
        self.move_limit = max(game.max_game_length(), DEFAULT_MOVE_LIMIT)
        self._shape, self._observe_legal_moves = observation_shape(game), observe_legal_moves
        self._is_markov = game.get_type().short_name in _MARKOV_GAMES
        # A clone of a morpion_solitaire state points into the first state, so that one must outlive them all.
        self._first_state = game.new_initial_state()

    def start(self) -> Any:
        return self._first_state.clone()

    def to_play(self, state: Any) -> int:
        return state.current_player()

    def legal_actions(self, state: Any) -> list[int]:
        return state.legal_actions()

    def play(self, state: Any, action: int) -> tuple[Any, float]:
        seat, reached = state.current_player(), state.child(action)
        return reached, reached.player_return(seat) - state.player_return(seat)

    def observe(self, state: Any) -> np.ndarray:
        seat = max(state.current_player(), 0)
        if self._shape is None:  # With no tensor, the position is told by who has taken which action.
            seen = np.zeros((self.players, self.action_count), np.float32)
            for taken in state.full_history():
                seen[taken.player, taken.action] += 1
        else:
            seen = np.array(state.observation_tensor(seat), np.float32).reshape(self._shape)
        if self.players == 1:
            return seen
        plane = seen.shape[1:] if seen.ndim == 3 else ()
        parts = [seen.ravel(), np.full(plane, seat, np.float32).ravel()]
        if self._observe_legal_moves:
            parts.append(np.zeros(self.action_count + -self.action_count % parts[1].size, np.float32))
            parts[-1][state.legal_actions()] = 1
        return np.concatenate(parts).reshape(-1, *plane)

    def key(self, state: Any) -> tuple[Any, ...]:
        return (str(state), state.current_player()) if self._is_markov else tuple(state.history())

    def action_name(self, state: Any, action: int) -> str:
        return state.action_to_string(action)
