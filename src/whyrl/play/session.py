"""`whyrl play`: seats the players and has them play once."""

import secrets
from collections.abc import Mapping
from typing import Any

from whyrl import zoo
from whyrl.catalog import declare_environment, find_environment
from whyrl.core.errors import InputError
from whyrl.core.seeding import SEED_LIMIT, derive_seed
from whyrl.envs.factory import EnvFactory
from whyrl.envs.rps.game import RPS
from whyrl.evaluation.setup import EvalSetup
from whyrl.play.sessions.matrix_game import MatrixGameSession
from whyrl.play.sessions.single_agent import SingleAgentSession
from whyrl.play.sessions.turn_based import Seat, TurnBasedSession
from whyrl.play.terminal import Terminal
from whyrl.players.games import fixed_contender
from whyrl.runs.players import (
    HUMAN,
    LoadedPlayer,
    contender_for,
    limit_threads_for,
    load_player,
    shared_env_args,
)
from whyrl.runs.policy_file import read_policy_settings
from whyrl.runs.trained_agent import TrainedAgent

_STAND_IN = "mcts:1000"  # plays and advises where there is no trained agent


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
    def opened(name: str) -> LoadedPlayer | None:
        return (
            None
            if name.lower() == HUMAN
            else load_player(name, simulations=simulations, allow_import=allow_import)
        )

    env, names = declare_environment(env), [first] if second is None else [first, second]
    players = [opened(name) for name in names]
    env_args = shared_env_args(env, env_args, players)
    env_factory, terminal = find_environment(env, env_args).require_no_problems(), Terminal()
    if env_factory.num_players == 1 and env != RPS:
        if second is not None:
            raise InputError(f"{env} has one player. Give only --p1.")
        eval_setup = EvalSetup(players[0] or "random", env, env_args, {"seed": seed or 0})
        solo = SingleAgentSession(eval_setup, eval_setup.single_player() if players[0] else None, terminal)
        with limit_threads_for(*players):
            return {"env": env} | solo.play()

    if second is None:
        names.append(HUMAN if players[0] else _usual_opponent(env_factory))
        players.append(opened(names[1]))
    if env == RPS:
        assert env_factory.max_episode_steps is not None
        # A person could learn the throws of a fixed seed by heart.
        lots = secrets.randbelow(SEED_LIMIT) if seed is None and None in players else seed or 0
        match = MatrixGameSession(names, players, terminal, throws=env_factory.max_episode_steps, seed=lots)
        with limit_threads_for(*players):
            return {"env": env, "players": names} | match.play()

    assert env_factory.game is not None
    seed = seed or 0
    seats = [
        Seat(
            name,
            contender_for(player, env_factory, seed=derive_seed(seed, f"seat {number}")) if player else None,
        )
        for number, (name, player) in enumerate(zip(names, players, strict=True))
    ]
    agents = [
        seat.contender
        for seat, player in zip(seats, players, strict=True)
        if isinstance(player, TrainedAgent)
    ]
    adviser = next(filter(None, agents), None) or fixed_contender(_STAND_IN, derive_seed(seed, "hints"))
    session = TurnBasedSession(env_factory.game, seats, adviser, terminal, seed=seed)
    with limit_threads_for(*players):
        return {"env": env, "players": names} | session.play()


def _usual_opponent(env_factory: EnvFactory) -> str:
    if env_factory.name == RPS:
        return zoo.PREFIX + RPS
    if env_factory.name in zoo.shipped_agents() and env_factory.game:
        _, env_spaces = read_policy_settings(zoo.shipped_policy(env_factory.name))
        if env_spaces.observations.space == env_factory.game.observation_space:
            return zoo.PREFIX + env_factory.name
    return _STAND_IN
