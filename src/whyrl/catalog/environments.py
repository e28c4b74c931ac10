"""Looks up an environment by name. Heavy modules are named by strings, and imported on first use."""

from collections.abc import Callable
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

from whyrl.config import user_code
from whyrl.core.errors import InputError, short_repr
from whyrl.core.task import SINGLE_AGENT_TASK, TURN_BASED_TASK, Task
from whyrl.envs import buildmarine
from whyrl.envs.atari import protocol as atari
from whyrl.envs.factory import EnvFactory
from whyrl.envs.games import openspiel
from whyrl.envs.games.user_games import as_game_factory
from whyrl.envs.gym.factories import gymnasium_factory, user_code_factory
from whyrl.envs.rps import game as rps


@dataclass(frozen=True)
class BuiltInEnv:
    """An entry of `ENVIRONMENTS`. A string that refers to code has the form "module:attribute"."""

    summary: str
    gymnasium_id: str = ""  # The same task in Gymnasium, which shares this one's presets.
    physics: str | None = None  # its compiled simulator
    env_factory: str | None = None  # a function of (name, args, max_episode_steps); it serves the id too
    task: Task = SINGLE_AGENT_TASK  # as its factory declares it, for `task_of`
    score_caveat: Callable[[dict[str, Any]], str] | None = None  # from the constructor's arguments
    accuracies: str | None = None  # a function that compares a discovered causal graph with the true one


_SIMULATORS, _LANDER = "whyrl.envs.simulators", "whyrl.envs.lunarlander:env_factory"
_BOARD = "whyrl.envs.games.boards.board_game:env_factory"
ENVIRONMENTS = {
    "cartpole": BuiltInEnv("Balance a pole on a cart", "CartPole-v1", f"{_SIMULATORS}.cartpole:PHYSICS"),
    "mountaincar": BuiltInEnv("Rock a car up a hill", "MountainCar-v0", f"{_SIMULATORS}.mountaincar:PHYSICS"),
    "pendulum": BuiltInEnv("Swing a pendulum upright", "Pendulum-v1", f"{_SIMULATORS}.pendulum:PHYSICS"),
    "acrobot": BuiltInEnv("Swing two links over a line", "Acrobot-v1", f"{_SIMULATORS}.acrobot:PHYSICS"),
    "lunarlander": BuiltInEnv("Land between two flags (extra box2d)", "LunarLander-v3", env_factory=_LANDER),
    "lunarlander-continuous": BuiltInEnv(
        "The same with throttles (extra box2d)", "LunarLanderContinuous-v3", env_factory=_LANDER
    ),
    "buildmarine": BuiltInEnv(
        "Build marines in a simulator of StarCraft II's mini-game",
        physics="whyrl.envs.buildmarine.simulator:PHYSICS",
        env_factory="whyrl.envs.buildmarine.backends:env_factory",
        score_caveat=buildmarine.score_caveat,
    ),
    "aimtest": BuiltInEnv(
        "Five drifting variables with a known causal graph",
        env_factory="whyrl.envs.aimtest:env_factory",
        accuracies="whyrl.envs.aimtest:accuracies",
    ),
    "rps": BuiltInEnv(
        "1,000 throws of Rock-Paper-Scissors against 43 bots (extra games)",
        env_factory="whyrl.envs.rps.single:env_factory",
        task=rps.TASK,
    ),
    "tictactoe": BuiltInEnv("Fill a line (two players, 3x3)", env_factory=_BOARD, task=TURN_BASED_TASK),
    "connect-four": BuiltInEnv(
        "Drop four in a row (two players, 7x6)", env_factory=_BOARD, task=TURN_BASED_TASK
    ),
    "hex": BuiltInEnv("Join your two edges (two players, 7x7)", env_factory=_BOARD, task=TURN_BASED_TASK),
    "othello": BuiltInEnv("End with more discs (two players, 6x6)", env_factory=_BOARD, task=TURN_BASED_TASK),
}
# Each of these stands for every name that begins with its key.
_FAMILIES = {
    atari.PREFIX: BuiltInEnv(
        "Atari games", env_factory="whyrl.envs.atari.env:env_factory", score_caveat=atari.score_caveat
    ),
    openspiel.PREFIX: BuiltInEnv(
        "OpenSpiel's games", env_factory="whyrl.envs.games.openspiel.factory:openspiel_factory"
    ),
}


def declare_environment(env: object) -> str:
    """Return the name that a run records for an environment that the user gives, and trust its code."""
    if not isinstance(env, str):
        if not (callable(env) or hasattr(env, "step") or hasattr(env, "legal_actions")):
            raise InputError(
                "Give an environment, its name, or a class or function that makes one, "
                f"not {short_repr(env)}."
            )
        return user_code.declare(env)
    if env.endswith(".py"):
        raise InputError(f"Say which class or function in the file makes the environment: {env}:MyEnv.")
    if user_code.is_code_name(env):
        return user_code.declare(env)
    if env.lower().startswith(openspiel.PREFIX):
        return openspiel.PREFIX + env[len(openspiel.PREFIX) :]
    if env.lower().startswith(atari.PREFIX):
        return atari.PREFIX + atari.find_game(env[len(atari.PREFIX) :])
    return env.lower() if env.lower() in ENVIRONMENTS else env


def find_environment(name: str, args: dict[str, Any], max_episode_steps: int | None = None) -> EnvFactory:
    """Return the factory of the environment with a recorded name and these constructor arguments."""
    if user_code.is_code_name(name):
        env_factory = user_code_factory(name, args, max_episode_steps)
        return as_game_factory(env_factory) or env_factory
    built_in = _find_built_in(name)
    if built_in and built_in.env_factory:
        return resolve_name(built_in.env_factory)(built_in.gymnasium_id or name, args, max_episode_steps)
    if built_in is None or name not in ENVIRONMENTS:
        return gymnasium_factory(name, args, max_episode_steps, other_names=ENVIRONMENTS)
    assert built_in.physics is not None
    from whyrl.envs.simulators.env import simulator_factory

    return simulator_factory(name, resolve_name(built_in.physics), args, max_episode_steps)


def task_of(env: str, num_players: int = 1) -> Task:
    """Return the task of an environment from what a run records of it, without importing the user's code."""
    if env in ENVIRONMENTS:
        return ENVIRONMENTS[env].task
    return TURN_BASED_TASK if num_players == 2 else SINGLE_AGENT_TASK


def built_in_name(name: str) -> str | None:
    """Return the key in `ENVIRONMENTS` of a built-in name or of its Gymnasium id, or None."""
    for key, built_in in ENVIRONMENTS.items():
        if name in (key, built_in.gymnasium_id or key):
            return key
    return None


def is_built_in(name: str) -> bool:
    """Return whether whyrl ships the environment, or the family that it belongs to."""
    return _find_built_in(name) is not None


def preset_name(env: str) -> str | None:
    """Return the name of an environment's preset, or None. All Atari games share one."""
    if env.startswith(openspiel.PREFIX):
        return env
    return "atari" if env.startswith(atari.PREFIX) else built_in_name(env)


def score_caveat(env: str, args: dict[str, Any]) -> str:
    """Return the conditions to print beside a score in this environment, or "" if there are none."""
    built_in = _find_built_in(env)
    return built_in.score_caveat(args) if built_in and built_in.score_caveat else ""


def _find_built_in(name: str) -> BuiltInEnv | None:
    """Return the entry of a built-in name, of its Gymnasium id, or of the family that it belongs to."""
    for prefix, family in _FAMILIES.items():
        if name.startswith(prefix):
            return family
    return ENVIRONMENTS.get(built_in_name(name) or "")
