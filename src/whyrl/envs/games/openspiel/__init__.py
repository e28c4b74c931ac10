"""Names, loads and compares OpenSpiel's games. OpenSpiel itself is imported on first use."""

import contextlib
import os
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from whyrl.core.errors import InputError, did_you_mean, import_extra, short_repr

PREFIX = "openspiel:"
# whyrl's own arguments, among OpenSpiel's parameters
OBSERVE_LEGAL_MOVES, OBSERVE_EXPONENTS = "observe_legal_moves", "observe_exponents"

# In these games the printed board is the whole state. Others also remember a ko, repetitions or half a move.
MARKOV_GAMES = frozenset({
    "breakthrough", "cliff_walking", "clobber", "connect_four", "dots_and_boxes", "gomoku", "havannah", "hex",
    "mancala", "mnk", "nim", "othello", "pentago", "tic_tac_toe", "y",
})  # fmt: skip
# In these the legal moves follow from the observation.
_LEGAL_MOVES_IMPLIED = MARKOV_GAMES | {"backgammon", "pig", "lines_of_action", "morpion_solitaire", "oware"}


def pyspiel_module() -> ModuleType:
    """Import and return `pyspiel`, or raise InputError with the command that installs it."""
    return import_extra("pyspiel", extra="games", purpose="OpenSpiel")


def load_game(text: str, args: dict[str, Any] | None = None) -> Any:
    """Return the OpenSpiel game of a string such as "hex(board_size=5)", or raise InputError.

    `args` are added to the string's parameters, with `boardsize` standing for OpenSpiel's `board_size`.
    """
    pyspiel, name = pyspiel_module(), text.partition("(")[0]
    if name not in pyspiel.registered_names():
        raise InputError(
            f"OpenSpiel has no game {short_repr(name)}.{did_you_mean(name, pyspiel.registered_names())}"
        )
    parameters = {"board_size" if key == "boardsize" else key: value for key, value in (args or {}).items()}
    for key in (OBSERVE_LEGAL_MOVES, OBSERVE_EXPONENTS):
        parameters.pop(key, None)
    try:
        with _stderr_muted():
            game = pyspiel.load_game(
                pyspiel.game_parameters_to_string(pyspiel.game_parameters_from_string(text) | parameters)
            )
            game.new_initial_state()  # Some parameters are checked only here.
    except (pyspiel.SpielError, TypeError, ValueError, IndexError) as error:
        raise InputError(f"OpenSpiel cannot load {short_repr(text)}: {str(error)[:400].strip()}") from None
    return game


def has_chance_nodes(game: Any) -> bool:
    """Return whether a game lists the outcomes of its chance events, with their probabilities."""
    return game.get_type().chance_mode == pyspiel_module().GameType.ChanceMode.EXPLICIT_STOCHASTIC


def is_same_game(first: Any, second: Any) -> bool:
    """Return whether two OpenSpiel games have the same rules, however their names are spelled."""
    return _identity(first) == _identity(second)


def observes_legal_moves(env: str) -> bool:
    """Return whether this is an OpenSpiel game whose observation includes its legal moves by default."""
    return env.startswith(PREFIX) and env.removeprefix(PREFIX).partition("(")[0] not in _LEGAL_MOVES_IMPLIED


def observation_shape(game: Any) -> tuple[int, ...] | None:
    """Return the shape of the game's observation tensor, or None if it has none."""
    if game.get_type().provides_observation_tensor:
        # The game crossword claims to have a tensor, but raises when asked for its shape.
        with contextlib.suppress(pyspiel_module().SpielError), _stderr_muted():
            return tuple(game.observation_tensor_shape())
    return None


def _identity(game: Any) -> tuple[Any, ...]:
    cosmetic = ("board_size", "egocentric_obs_tensor", "plain_obs_tensor", "string_rep")
    parameters = {key: value for key, value in game.get_parameters().items() if key not in cosmetic}
    return game.get_type().short_name, game.num_distinct_actions(), parameters


@contextlib.contextmanager
def _stderr_muted() -> Iterator[None]:
    """Silence the process's stderr, since OpenSpiel prints each error as well as raising it."""
    sys.stderr.flush()
    original = os.dup(2)
    try:
        with open(os.devnull, "w") as devnull:  # noqa: PTH123
            os.dup2(devnull.fileno(), 2)
        yield
    finally:
        os.dup2(original, 2)
        os.close(original)
