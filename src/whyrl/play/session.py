"""`whyrl play`, which loads the players and has them play once in the terminal."""

from collections.abc import Mapping
from typing import Any

from whyrl import zoo
from whyrl.catalog.environments import declare_environment, find_environment
from whyrl.core.errors import InputError
from whyrl.envs.factory import EnvFactory
from whyrl.play.sessions.setup import FALLBACK_PLAYER, SessionSetup
from whyrl.play.tasks import PLAY
from whyrl.play.terminal import Terminal
from whyrl.runs.players import HUMAN, LoadedPlayer, limit_threads_for, load_player, shared_env_args
from whyrl.runs.policy_file import read_policy_settings


def play(
    env: str,
    first: str,
    second: str | None,
    *,
    env_args: Mapping[str, Any],
    simulations: int | None,
    seed: int | None,
    allow_import: bool,
) -> dict[str, Any]:
    """Play one game or episode, and return its result.

    If a game has no `second` player, a person plays against a program, and a program against a person.
    """

    def load(name: str) -> LoadedPlayer | None:
        if name.lower() == HUMAN:
            return None
        return load_player(name, simulations=simulations, allow_import=allow_import)

    env = declare_environment(env)
    names = [first] if second is None else [first, second]
    players = [load(name) for name in names]
    env_args = shared_env_args(env, env_args, players)
    env_factory = find_environment(env, env_args).require_no_problems()
    task_play = PLAY[env_factory.task.kind]
    result: dict[str, Any] = {"env": env}
    if task_play.has_opponent:
        if second is None:
            names.append(_default_opponent(env_factory) if players[0] is None else HUMAN)
            players.append(load(names[1]))
        result["players"] = names
    elif second is not None:
        raise InputError(f"{env} has one player. Give only --p1.")
    setup = SessionSetup(env, env_args, env_factory, names, players, seed, Terminal())
    with limit_threads_for(*players):
        return result | task_play.play_session(setup)


def _default_opponent(env_factory: EnvFactory) -> str:
    """Return the shipped agent for this environment, unless there is none for this size of board."""
    if env_factory.name not in zoo.shipped_agents():
        return FALLBACK_PLAYER
    if env_factory.game:
        _, env_spaces = read_policy_settings(zoo.shipped_policy(env_factory.name))
        if env_spaces.observations.space != env_factory.game.observation_space:
            return FALLBACK_PLAYER
    return zoo.PREFIX + env_factory.name
