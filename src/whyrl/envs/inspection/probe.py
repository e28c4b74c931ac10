"""Reads an environment's spaces, declared variables and speed from a throwaway instance."""

import contextlib
import time
from dataclasses import dataclass
from statistics import median
from typing import Any

import numpy as np

from whyrl.core.profile import SLOW_STEP_SECONDS
from whyrl.core.spaces.actions import ActionLayout
from whyrl.core.spaces.sampling import random_raw_action
from whyrl.core.variables import Variables
from whyrl.envs.factory import EnvFactory
from whyrl.envs.gym.checked_env import CheckedEnv
from whyrl.envs.gym.wrappers import wrapper_chain
from whyrl.system.cpu import usable_cores

_MAX_TIMED_STEPS, _MAX_TIMED_SECONDS = 5, 0.5
_WORKERS_FOR_WAITING_ENV = 16


@dataclass(frozen=True)
class EnvProbe:
    """What one instance of an environment shows: its spaces, its speed and the variables it declares."""

    observation_space: Any
    action_space: Any
    recommended_workers: int = 0  # 0 unless a step is slow enough to gain from worker processes
    variables: Variables | None = None
    step_seconds: float = 0.0  # 0 unless the environment could run in a worker and was timed
    has_compute_reward: bool = False


def probe_env(env_factory: EnvFactory, *, time_steps: bool) -> EnvProbe:
    """Make one instance and return what it shows. With `time_steps`, also time a few random steps."""
    can_use_workers = not (
        env_factory.is_compiled
        or env_factory.is_natively_vectorized
        or env_factory.rules
        or env_factory.single_instance
    )
    with contextlib.closing(CheckedEnv(env_factory)) as checked:
        seconds, workers = _time_steps(checked) if time_steps and can_use_workers else (0.0, 0)
        env = checked.env
        return EnvProbe(
            env.observation_space,
            env.action_space,
            workers,
            _declared_variables(env),
            seconds,
            has_compute_reward=checked.compute_reward is not None,
        )


def _declared_variables(env: Any) -> Variables | None:
    """Return the `variables` attribute of the outermost wrapper or environment that has one."""
    for layer in wrapper_chain(env):
        variables = getattr(layer, "variables", None)
        if isinstance(variables, Variables):
            return variables
    return None


def _time_steps(checked: CheckedEnv) -> tuple[float, int]:
    """Return the time of a random step, and how many worker processes would speed the environment up."""
    actions, rng = ActionLayout(checked.env.action_space), np.random.default_rng(0)
    wall_seconds: list[float] = []
    cpu_seconds, done = 0.0, True
    while len(wall_seconds) < _MAX_TIMED_STEPS and sum(wall_seconds) < _MAX_TIMED_SECONDS:
        if done:
            checked.reset(len(wall_seconds))
        action = random_raw_action(actions, checked.mask, rng)
        wall_start, cpu_start = time.perf_counter(), time.thread_time()
        _, _, terminated, truncated = checked.step(action)
        wall_seconds.append(time.perf_counter() - wall_start)
        cpu_seconds += time.thread_time() - cpu_start
        done = terminated or truncated
    step_seconds = median(wall_seconds)
    if step_seconds < SLOW_STEP_SECONDS:
        return step_seconds, 0
    if cpu_seconds > sum(wall_seconds) / 2:
        return step_seconds, usable_cores()
    # An environment that mostly waits, on a simulator or a device, gains from more workers than cores.
    return step_seconds, max(usable_cores(), _WORKERS_FOR_WAITING_ENV)
