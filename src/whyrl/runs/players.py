"""From what the user calls a player to something that can play."""

import contextlib
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from whyrl.catalog import adapt_to_algorithm, find_algorithm, find_environment
from whyrl.config import user_code
from whyrl.config.player_names import is_baseline_name, normalize_baseline_name, parse_blind_name
from whyrl.core.errors import InputError, short_repr
from whyrl.core.spaces.actions import ActionLayout
from whyrl.envs.factory import EnvFactory
from whyrl.envs.games import openspiel
from whyrl.envs.rps.bots import RoshamboBots, find_bot, require_length_for_bots
from whyrl.envs.rps.game import RPS, NewThrower, action_space
from whyrl.envs.vector.vectorization import EnvProbe
from whyrl.players.baselines import ScriptedPlayer
from whyrl.players.games import Contender, InOwnGame, OneAtATime, PolicyContender, fixed_contender
from whyrl.players.openspiel_bots import OpenSpielBot
from whyrl.rollout.matrix_games import InTurn, fixed_thrower, policy_thrower
from whyrl.runs.trained_agent import TrainedAgent, load, saved_policy_of

BOT_PREFIX, HUMAN = "bot:", "human"

PlayerLike = str | os.PathLike[str] | TrainedAgent | Callable[..., Any]
LoadedPlayer = str | TrainedAgent | Callable[..., Any]
"""A name is now that of a fixed player or of a bot."""


def load_player(
    player: PlayerLike,
    *,
    simulations: int | None = None,
    refresh: int | None = None,
    allow_import: bool = False,
) -> LoadedPlayer:
    """To mean a folder that has a player's name, write ./random."""
    if isinstance(player, str) and (blind := parse_blind_name(player))[1] is not None:
        player, refresh = blind[0], blind[1] if refresh is None else refresh
    if refresh is not None:
        if not isinstance(player, str | os.PathLike) or is_baseline_name(str(player)):
            raise InputError(f"Only a muzero run or policy file can be made blind, not {short_repr(player)}.")
        return load(player, simulations=simulations, refresh=refresh, allow_import=allow_import)
    if isinstance(player, str):
        if is_baseline_name(player):
            return normalize_baseline_name(player)
        if player.lower().startswith(BOT_PREFIX):
            return BOT_PREFIX + player[len(BOT_PREFIX) :]
        if player.lower() == HUMAN:
            raise InputError("A human plays only in `whyrl play` and in tournaments.")
        if user_code.is_code_name(player) and not Path(player).exists():
            return user_code.resolve(user_code.declare(player))
    if isinstance(player, str | os.PathLike):
        return load(player, simulations=simulations, allow_import=allow_import)
    if isinstance(player, TrainedAgent) and simulations is not None:
        raise InputError("This agent is loaded already. Give simulations= to whyrl.load.")
    if not (isinstance(player, TrainedAgent) or callable(player)):
        raise InputError(
            f"{short_repr(player)} is not a player. Give a run, an agent, a function, random or first."
        )
    return player


def shared_env_args(env: str, given: Mapping[str, Any], players: Iterable[object]) -> dict[str, Any]:
    """What is not given, such as the size of the board, is as the first agent trained on `env` had it."""
    for player in players:
        if isinstance(player, TrainedAgent) and player.settings.env == env:
            return {**player.settings.env_args, **given}
    return dict(given)


def thrower_for(player: LoadedPlayer, *, throws: int) -> NewThrower:
    """For matches of rps."""
    if isinstance(player, TrainedAgent):
        if player.settings.env != RPS:
            raise InputError(f"The agent was trained on {player.settings.env}, so it cannot play {RPS}.")
        return policy_thrower(saved_policy_of(player).fork, player.settings.frame_stack)
    if not isinstance(player, str):
        return InTurn(ScriptedPlayer(player, ActionLayout(action_space())))
    if player.startswith(BOT_PREFIX):
        require_length_for_bots(throws)
        name = find_bot(player[len(BOT_PREFIX) :])
        return lambda seeds: RoshamboBots([name] * len(seeds), seeds)
    if player not in ("random", "first"):
        raise InputError(
            f"Both throw at once in {RPS}, so {player} has nothing to search. Try bot:greenberg."
        )
    return fixed_thrower(player)


def contender_for(player: LoadedPlayer, env_factory: EnvFactory, *, seed: int) -> Contender:
    game = env_factory.game
    assert game is not None
    if isinstance(player, str):
        is_bot = player.startswith(BOT_PREFIX)
        return (
            OpenSpielBot(player[len(BOT_PREFIX) :], game, env_factory.name, seed)
            if is_bot
            else fixed_contender(player, seed)
        )
    if not isinstance(player, TrainedAgent):
        return OneAtATime(ScriptedPlayer(player, ActionLayout(game.action_space)), game)
    saved, trained_on = saved_policy_of(player), player.settings.env
    # Two games can have the same spaces. The user's own may only have moved, so it goes by its spaces.
    names = {name.partition("(")[0] for name in (trained_on, env_factory.name)}
    if len(names) > 1 and not all(map(user_code.is_code_name, names)):
        raise InputError(f"The agent was trained on {trained_on}, so it cannot play {env_factory.name}.")
    own = _as_agent_observes(env_factory, player)
    assert own.game is not None
    spaces = EnvProbe(own.game.observation_space, game.action_space)
    _, env_spaces = adapt_to_algorithm(
        find_algorithm(player.settings.algorithm), own, spaces, player.settings
    )
    env_spaces.require_compatible(saved.env_spaces, env_factory.name)
    contender = PolicyContender(saved.fork(), saved.env_spaces.observations)
    return contender if own is env_factory else InOwnGame(contender, game, own.game)


def _as_agent_observes(env_factory: EnvFactory, agent: TrainedAgent) -> EnvFactory:
    """Return the same game with the agent's own observation, in which OpenSpiel's agents can differ."""
    game, key = env_factory.game, openspiel.OBSERVE_LEGAL_MOVES
    assert game is not None
    if not env_factory.name.startswith(openspiel.PREFIX) or game.observation_space == agent.observation_space:
        return env_factory
    args = {key: agent.settings.env_args[key]} if key in agent.settings.env_args else {}
    return find_environment(f"{openspiel.PREFIX}{game.openspiel_name}", args)


def limit_threads_for(*players: LoadedPlayer | None) -> contextlib.AbstractContextManager[None]:
    """Return a context that keeps PyTorch's threads within this process's limits, if an agent plays."""
    if not any(isinstance(player, TrainedAgent) for player in players):
        return contextlib.nullcontext()  # PyTorch need not load.
    from whyrl.nets.threads import inference_threads

    return inference_threads()
