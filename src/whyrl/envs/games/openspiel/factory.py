"""Makes the factory of an OpenSpiel game from its name, or says why the game is not supported."""

from functools import partial
from typing import Any

from whyrl.core.errors import InputError, short_repr
from whyrl.envs.factory import EnvFactory, EnvTraits
from whyrl.envs.games import openspiel
from whyrl.envs.games.env import game_factory
from whyrl.envs.games.game import board_layout
from whyrl.envs.games.openspiel import OBSERVE_EXPONENTS, OBSERVE_LEGAL_MOVES, PREFIX, pyspiel_module
from whyrl.envs.games.openspiel.env import OpenSpielEnv
from whyrl.envs.games.openspiel.game import OpenSpielGame
from whyrl.envs.games.python_game import PositionHooks, PythonGame
from whyrl.envs.vector.gym_vec_env import vectorize_gym_env


def openspiel_factory(name: str, args: dict[str, Any], max_episode_steps: int | None) -> EnvFactory:
    """Return the factory of a game with rules, or of a plain environment if a search would cheat."""
    text = name.removeprefix(PREFIX)
    game = openspiel.load_game(text, args)
    if reason := _unsupported_reason(game):
        raise InputError(
            f"{name} {reason}. whyrl takes OpenSpiel's one-player games, and its two-player zero-sum games "
            "of perfect information."
        )
    with_legal_moves = args.get(OBSERVE_LEGAL_MOVES, openspiel.observes_legal_moves(name))
    with_exponents = args.get(OBSERVE_EXPONENTS, False)
    for key, value in ((OBSERVE_LEGAL_MOVES, with_legal_moves), (OBSERVE_EXPONENTS, with_exponents)):
        if not isinstance(value, bool):
            raise InputError(f"{key} should be true or false, not {short_repr(value)}.")
    if with_exponents and game.get_type().short_name != "2048":
        raise InputError(f"{OBSERVE_EXPONENTS} is for 2048, whose tiles are powers of two.")
    if _uncertainty_reason(game):
        layout = board_layout(openspiel.observation_shape(game) or (), "chw")
        return EnvFactory(
            name,
            partial(OpenSpielEnv, text, args),
            {},
            max_episode_steps,
            vectorize=vectorize_gym_env,
            traits=EnvTraits(is_unpredictable=True),
            image_layout=layout,
        )
    adapter = OpenSpielGame(game, observe_legal_moves=with_legal_moves, observe_exponents=with_exponents)
    rules = PythonGame(adapter, name, hooks=PositionHooks(observe_afterstate=adapter.observe))
    rules.openspiel_name = str(game)
    rules.image_layout = board_layout(rules.observation_space.shape, "chw")
    return game_factory(name, rules, max_episode_steps)


def _unsupported_reason(game: Any) -> str | None:
    """Return why whyrl cannot take a game, as the rest of a sentence that begins with its name, or None."""
    game_type, types = game.get_type(), pyspiel_module().GameType
    if game.num_players() > 2:
        return f"has {game.num_players()} players"
    if game_type.dynamics == types.Dynamics.SIMULTANEOUS:
        return "has simultaneous moves"
    if game_type.dynamics != types.Dynamics.SEQUENTIAL:
        return "is a mean-field game"
    if game.num_players() == 1:
        return None
    is_zero_sum = game_type.utility in (types.Utility.ZERO_SUM, types.Utility.CONSTANT_SUM)
    return _uncertainty_reason(game) or (None if is_zero_sum else "is not zero-sum")


def _uncertainty_reason(game: Any) -> str | None:
    """Return why a search cannot know what a move may lead to, or None if it can."""
    game_type, types = game.get_type(), pyspiel_module().GameType
    if game_type.information != types.Information.PERFECT_INFORMATION:
        return "has hidden information"
    if openspiel.has_chance_nodes(game):
        return None
    # Chess960 calls itself deterministic, but draws its starting position.
    if game_type.chance_mode != types.ChanceMode.DETERMINISTIC or game.new_initial_state().is_chance_node():
        return "is stochastic, and does not list its chance outcomes"
    return None
