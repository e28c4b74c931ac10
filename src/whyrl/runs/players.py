"""From a player as the user names it to a `Policy` for some kind of task."""

import contextlib
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from whyrl.catalog.adaptation import adapt_to_algorithm
from whyrl.catalog.algorithms import find_algorithm
from whyrl.catalog.environments import find_environment
from whyrl.config import user_code
from whyrl.config.log_settings import DATA_FRAME
from whyrl.config.player_names import is_baseline_name, normalize_baseline_name, parse_blind_name
from whyrl.core.errors import InputError, short_repr
from whyrl.core.protocols import Policy
from whyrl.core.spaces.actions import ActionLayout
from whyrl.core.task import TaskKind
from whyrl.envs.factory import EnvFactory
from whyrl.envs.games import openspiel
from whyrl.envs.inspection.probe import EnvProbe
from whyrl.envs.rps.bots import RoshamboBots, find_bot, require_length_for_bots
from whyrl.players.baselines import EpisodeSeededRandomPolicy, FirstActionPolicy
from whyrl.players.games import (
    EncodingPolicy,
    FirstMovePolicy,
    GameFunctionPolicy,
    baseline_game_policy,
    convert_positions,
)
from whyrl.players.matrix_games import RandomThrowPolicy, ThrowFunctionPolicy, learned_throw_policy
from whyrl.players.openspiel_bots import OpenSpielBotPolicy
from whyrl.players.predict_function import PredictFunction
from whyrl.players.user_function import RawFunctionPolicy
from whyrl.runs.trained_agent import TrainedAgent, load, saved_policy_of

BOT_PREFIX, HUMAN = "bot:", "human"

PlayerLike = str | os.PathLike[str] | TrainedAgent | Callable[..., Any]
"""A player as the user gives it: a name, a path, a loaded agent, a function, or a model with `predict`."""

LoadedPlayer = str | TrainedAgent | Callable[..., Any]
"""The name of a baseline or a bot, a loaded agent, or a function."""


def load_player(
    player: PlayerLike,
    *,
    simulations: int | None = None,
    refresh: int | None = None,
    allow_import: bool = False,
) -> LoadedPlayer:
    """Load the agent or import the function that `player` names, or normalize the name of a baseline or bot.

    A baseline's name wins over a folder of the same name, which can be written as `./random`.
    """
    if isinstance(player, str):
        player, refresh_in_name = parse_blind_name(player)
        refresh = refresh_in_name if refresh is None else refresh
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
        if user_code.names_code_not_a_file(player):
            player = user_code.resolve(user_code.declare(player))
    if hasattr(player, "predict") and not isinstance(player, type):
        return PredictFunction(player)
    if isinstance(player, str | os.PathLike):
        if Path(player).suffix.lower() == ".zip":
            raise InputError(
                f"{player} may be a model of Stable-Baselines3, and opening one runs code. Load it in a file "
                "of your own, as in model = PPO.load(...), and give that file.py:model."
            )
        return load(player, simulations=simulations, allow_import=allow_import)
    if isinstance(player, TrainedAgent) and simulations is not None:
        raise InputError("This agent is loaded already. Give simulations= to whyrl.load.")
    if not (isinstance(player, TrainedAgent) or callable(player)):
        raise InputError(
            f"{short_repr(player)} is not a player. Give a run, an agent, a function, random or first."
        )
    return player


def log_to_use(player: LoadedPlayer, env: object, data: object) -> object:
    """Return the log that is given or, for a policy that has no environment, the one that it learned from."""
    if data is not None or env is not None or not isinstance(player, TrainedAgent) or player.settings.env:
        return data
    own = player.settings.source_name
    return own if own and own != DATA_FRAME and Path(own).exists() else None


def is_search_baseline(player: LoadedPlayer) -> bool:
    """Return whether a player is `mcts` or `minimax`, which need an environment's rules."""
    return isinstance(player, str) and player.startswith(("mcts", "minimax"))


def shared_env_args(env: str, env_args: Mapping[str, Any], players: Iterable[object]) -> dict[str, Any]:
    """Return `env_args`, with the rest (a board's size, say) as the first agent trained on `env` had them."""
    for player in players:
        if isinstance(player, TrainedAgent) and player.settings.env == env:
            return {**player.settings.env_args, **env_args}
    return dict(env_args)


def limit_threads_for(*players: LoadedPlayer | None) -> contextlib.AbstractContextManager[None]:
    """Return a context that keeps PyTorch's threads within this process's limits, if an agent plays."""
    if not any(isinstance(player, TrainedAgent) for player in players):
        return contextlib.nullcontext()  # PyTorch need not load.
    from whyrl.nets.threads import inference_threads

    return inference_threads()


def make_policy(
    player: LoadedPlayer, env_factory: EnvFactory, seeds: Sequence[int], actions: ActionLayout | None = None
) -> Policy:
    """Return a new policy for a player, or raise InputError if the player cannot play this task.

    Args:
        player: What `load_player` returned.
        env_factory: The environment. Its kind of task decides which loop of `rollout` can run the policy.
        seeds: One seed or, in a matrix game, one for each match that the policy will play.
        actions: How actions are encoded. Only a single-agent task needs it.
    """
    return _POLICY_MAKERS[env_factory.task.kind](player, env_factory, seeds, actions)


def _single_agent_policy(
    player: LoadedPlayer, env_factory: EnvFactory, seeds: Sequence[int], actions: ActionLayout | None
) -> Policy:
    assert actions is not None
    if isinstance(player, TrainedAgent):
        return saved_policy_of(player).fork(seeds[0])
    if not isinstance(player, str):
        return RawFunctionPolicy(player, actions.space)
    if player.startswith(BOT_PREFIX):
        raise InputError(
            f"{player} plays only two-player games and rps, and {env_factory.name} has one player."
        )
    if is_search_baseline(player):
        return baseline_game_policy(player, seeds[0])
    return EpisodeSeededRandomPolicy(actions, seeds[0]) if player == "random" else FirstActionPolicy(actions)


def _turn_based_policy(
    player: LoadedPlayer, env_factory: EnvFactory, seeds: Sequence[int], _: ActionLayout | None
) -> Policy:
    assert env_factory.game is not None
    if isinstance(player, TrainedAgent):
        return _agent_in_game(player, env_factory)
    if not isinstance(player, str):
        return GameFunctionPolicy(player, env_factory.game)
    if player.startswith(BOT_PREFIX):
        name = player.removeprefix(BOT_PREFIX)
        return OpenSpielBotPolicy(name, env_factory.game, env_factory.name, seeds[0])
    return baseline_game_policy(player, seeds[0])


def _matrix_game_policy(
    player: LoadedPlayer, env_factory: EnvFactory, seeds: Sequence[int], _: ActionLayout | None
) -> Policy:
    if isinstance(player, TrainedAgent):
        if player.settings.env != env_factory.name:
            raise _trained_elsewhere(player, env_factory)
        return learned_throw_policy(saved_policy_of(player).fork, player.settings.frame_stack, seeds)
    if not isinstance(player, str):
        return ThrowFunctionPolicy(player)
    if player.startswith(BOT_PREFIX):
        require_length_for_bots(env_factory.max_episode_steps or 0)
        return RoshamboBots([find_bot(player.removeprefix(BOT_PREFIX))] * len(seeds), seeds)
    if is_search_baseline(player):
        raise InputError(
            f"Both players throw at once in {env_factory.name}, so {player} has nothing to search. "
            "Try bot:greenberg."
        )
    return RandomThrowPolicy(seeds) if player == "random" else FirstMovePolicy()


_POLICY_MAKERS = {
    TaskKind.SINGLE_AGENT: _single_agent_policy,
    TaskKind.TURN_BASED_GAME: _turn_based_policy,
    TaskKind.REPEATED_MATRIX_GAME: _matrix_game_policy,
}


def _agent_in_game(agent: TrainedAgent, env_factory: EnvFactory) -> Policy:
    """Return the agent's policy for a turn-based game, after checking that it was trained on that game."""
    # Two games can have the same spaces, so names are compared too. But the user's own game may have only
    # moved to another file, so two such names need not match.
    names = {name.partition("(")[0] for name in (agent.settings.env, env_factory.name)}
    if len(names) > 1 and not all(map(user_code.is_code_name, names)):
        raise _trained_elsewhere(agent, env_factory)
    saved, agent_factory = saved_policy_of(agent), _as_agent_observes(env_factory, agent)
    game, agent_game = env_factory.game, agent_factory.game
    assert game is not None
    assert agent_game is not None
    env_probe = EnvProbe(agent_game.observation_space, game.action_space)
    algorithm = find_algorithm(agent.settings.algorithm)
    _, env_spaces = adapt_to_algorithm(algorithm, agent_factory, env_probe, agent.settings)
    env_spaces.require_compatible(saved.env_spaces, env_factory.name)
    convert = None if agent_game is game else partial(convert_positions, game, agent_game)
    return EncodingPolicy(saved.fork(), saved.env_spaces.observations, convert)


def _as_agent_observes(env_factory: EnvFactory, agent: TrainedAgent) -> EnvFactory:
    """Return the same game with the observations that the agent was trained on.

    Agents for one OpenSpiel game can differ in whether they observe the legal moves.
    """
    game, key = env_factory.game, openspiel.OBSERVE_LEGAL_MOVES
    assert game is not None
    if not env_factory.name.startswith(openspiel.PREFIX) or game.observation_space == agent.observation_space:
        return env_factory
    args = {key: agent.settings.env_args[key]} if key in agent.settings.env_args else {}
    return find_environment(f"{openspiel.PREFIX}{game.openspiel_name}", args)


def _trained_elsewhere(agent: TrainedAgent, env_factory: EnvFactory) -> InputError:
    return InputError(f"The agent was trained on {agent.settings.env}, so it cannot play {env_factory.name}.")
