"""OpenSpiel's games as plain Python games."""

import contextlib
import os
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import numpy as np

from whyrl.core.errors import InputError, brief, import_extra, nearest

PREFIX = "openspiel:"


def pyspiel_module() -> ModuleType:
    return import_extra("pyspiel", extra="games", purpose="OpenSpiel")


def load_game(text: str, args: dict[str, Any] | None = None) -> Any:
    """`args` join the parameters in the game string, with `boardsize` as OpenSpiel's `board_size`."""
    pyspiel, name = pyspiel_module(), text.partition("(")[0]
    if name not in pyspiel.registered_names():
        raise InputError(f"OpenSpiel has no game {brief(name)}.{nearest(name, pyspiel.registered_names())}")
    given = {"board_size" if key == "boardsize" else key: value for key, value in (args or {}).items()}
    try:
        with _muted():
            return pyspiel.load_game(
                pyspiel.game_parameters_to_string(pyspiel.game_parameters_from_string(text) | given)
            )
    except (pyspiel.SpielError, TypeError, ValueError, IndexError) as error:
        raise InputError(f"OpenSpiel cannot load {brief(text)}: {str(error)[:400].strip()}") from None


def is_same_game(first: Any, second: Any) -> bool:
    """By what a player meets, since one game has several spellings."""
    return _rules_of(first) == _rules_of(second)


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
    """An observation is the game's own tensor, with one more plane or entry for the seat to move."""

    def __init__(self, text: str, args: dict[str, Any]) -> None:
        self._game = game = load_game(text, args)
        if reason := _unfit(game):
            raise InputError(
                f"{PREFIX}{text} {reason}. whyrl takes OpenSpiel's deterministic games of perfect "
                "information, for one player or two opposed ones."
            )
        self.openspiel_name = str(game)
        self.players, self.action_count = game.num_players(), game.num_distinct_actions()
        self.move_limit = game.max_game_length()
        has_tensor = game.get_type().provides_observation_tensor
        self._shape = tuple(game.observation_tensor_shape()) if has_tensor else None

    def start(self) -> Any:
        return self._game.new_initial_state()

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
        if seen.ndim == 3:
            return np.concatenate((seen, np.full_like(seen[:1], seat)))
        return np.append(seen, seat)

    def key(self, state: Any) -> tuple[Any, ...]:
        return str(state), state.current_player()

    def action_name(self, state: Any, action: int) -> str:
        return state.action_to_string(action)


def _unfit(game: Any) -> str | None:
    kind, kinds = game.get_type(), pyspiel_module().GameType
    if game.num_players() > 2:
        return f"has {game.num_players()} players"
    if kind.dynamics != kinds.Dynamics.SEQUENTIAL:
        return (
            "has simultaneous moves"
            if kind.dynamics == kinds.Dynamics.SIMULTANEOUS
            else "is a mean-field game"
        )
    if kind.information != kinds.Information.PERFECT_INFORMATION:
        return "has hidden information"
    if kind.chance_mode != kinds.ChanceMode.DETERMINISTIC:
        return "has chance in it"
    if game.num_players() == 2 and kind.utility not in (kinds.Utility.ZERO_SUM, kinds.Utility.CONSTANT_SUM):
        return "is not zero-sum"
    return None
