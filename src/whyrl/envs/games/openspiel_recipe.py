"""From an OpenSpiel game's name to its recipe, or to the reason that it is refused."""

from functools import partial
from typing import Any

from whyrl.core.errors import InputError, short_repr
from whyrl.envs.factory import EnvFactory
from whyrl.envs.games import openspiel
from whyrl.envs.games.env import game_factory
from whyrl.envs.games.game import board_layout
from whyrl.envs.games.openspiel import OBSERVE_LEGAL_MOVES, PREFIX, OpenSpielGame, pyspiel_module
from whyrl.envs.games.openspiel_env import OpenSpielEnv
from whyrl.envs.games.python_game import PythonGame
from whyrl.envs.vector.gym_vec_env import vectorize_gym_env


def openspiel_factory(name: str, args: dict[str, Any], max_episode_steps: int | None) -> EnvFactory:
    """Return a game with rules to search in, or an ordinary environment where a search would cheat."""
    text = name.removeprefix(PREFIX)
    game = openspiel.load_game(text, args)
    if reason := _unfit(game):
        raise InputError(
            f"{name} {reason}. whyrl takes OpenSpiel's one-player games, and its two-player zero-sum games "
            "that are deterministic and of perfect information."
        )
    with_legal_moves = args.get(OBSERVE_LEGAL_MOVES, openspiel.observes_legal_moves(name))
    if not isinstance(with_legal_moves, bool):
        raise InputError(
            f"{OBSERVE_LEGAL_MOVES} should be true or false, not {short_repr(with_legal_moves)}."
        )
    if _uncertainty(game):
        layout = board_layout(openspiel.observation_shape(game) or (), "chw")
        return EnvFactory(
            name,
            partial(OpenSpielEnv, text, args),
            {},
            max_episode_steps,
            vectorize=vectorize_gym_env,
            image_layout=layout,
        )
    rules = PythonGame(OpenSpielGame(game, observe_legal_moves=with_legal_moves), name)
    rules.image_layout = board_layout(rules.observation_space.shape, "chw")
    return game_factory(name, rules, max_episode_steps)


def _unfit(game: Any) -> str | None:
    kind, kinds = game.get_type(), pyspiel_module().GameType
    if game.num_players() > 2:
        return f"has {game.num_players()} players"
    if kind.dynamics == kinds.Dynamics.SIMULTANEOUS:
        return "has simultaneous moves"
    if kind.dynamics != kinds.Dynamics.SEQUENTIAL:
        return "is a mean-field game"
    if game.num_players() == 1:
        return None
    is_opposed = kind.utility in (kinds.Utility.ZERO_SUM, kinds.Utility.CONSTANT_SUM)
    return _uncertainty(game) or (None if is_opposed else "is not zero-sum")


def _uncertainty(game: Any) -> str | None:
    kind, kinds = game.get_type(), pyspiel_module().GameType
    if kind.information != kinds.Information.PERFECT_INFORMATION:
        return "has hidden information"
    # Chess960 calls itself deterministic, but draws its starting position.
    if kind.chance_mode != kinds.ChanceMode.DETERMINISTIC or game.new_initial_state().is_chance_node():
        return "has chance in it"
    return None
