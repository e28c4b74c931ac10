"""Recognises a game in the user's code: a PettingZoo environment, or a game in plain Python."""

import contextlib

from whyrl.envs.factory import EnvFactory
from whyrl.envs.games.env import game_factory
from whyrl.envs.games.pettingzoo.factory import pettingzoo_factory
from whyrl.envs.games.validation import ONLY_PERFECT_INFORMATION, validated_game


def as_game_factory(source: EnvFactory) -> EnvFactory | None:
    """Return the factory of the game that the user's code constructs, or None if it constructs no game."""
    if not source.may_be_game:
        return None
    instance = source.construct()
    # These mark PettingZoo's turn-based (AEC) and parallel environments.
    if hasattr(type(instance), "agent_iter") or hasattr(type(instance), "max_num_agents"):
        return pettingzoo_factory(instance, source)
    if hasattr(instance, "step") or not (hasattr(instance, "legal_actions") or hasattr(instance, "play")):
        with contextlib.suppress(Exception):
            instance.close()
        return None
    game = validated_game(instance, source.name)
    env_factory = game_factory(source.name, game, source.max_episode_steps)
    if game.is_unpredictable and game.players == 2:
        return env_factory.with_problem(
            f"{source.name} is stochastic or has hidden information: the same moves led to different "
            f"positions or rewards. {ONLY_PERFECT_INFORMATION}"
        )
    return env_factory
