"""From a recipe to a batched environment: compiled, in this process, or on workers."""

import contextlib
import time
from dataclasses import dataclass, replace
from statistics import median
from typing import Any

import numpy as np

from whyrl.config.settings import Settings
from whyrl.core.errors import InputError, notice
from whyrl.core.protocols import VecEnv
from whyrl.core.rules import PlanningState, Rules
from whyrl.core.spaces.actions import ActionLayout
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.spaces.sampling import random_raw_action
from whyrl.core.variables import Variables, variables_of
from whyrl.envs.factory import ENDLESS_EPISODE_STEPS, EnvFactory
from whyrl.envs.games.vec_env import GameVecEnv
from whyrl.envs.gym.checked_env import CheckedEnv
from whyrl.envs.vector.env_group import EnvGroup
from whyrl.envs.vector.frame_stack import VecFrameStack
from whyrl.envs.vector.gym_vec_env import GymVecEnv
from whyrl.envs.vector.worker_pool import WorkerPool
from whyrl.system.cpu import usable_cores, usable_threads

SLOW_STEP_SECONDS = 1e-3  # A round trip to a worker costs about a tenth of this.
_MOST_WAITING_WORKERS = 16


@dataclass(frozen=True)
class EnvProbe:
    observation_space: Any
    action_space: Any
    recommended_workers: int = 0
    variables: Variables | None = None


def probe_env(env_factory: EnvFactory, *, time_steps: bool) -> EnvProbe:
    """Reads the spaces off a throwaway copy."""
    with contextlib.closing(CheckedEnv(env_factory)) as copy:
        workers = (
            _recommended_workers(copy)
            if time_steps
            and not (
                env_factory.physics or env_factory.rules or env_factory.batch or env_factory.single_instance
            )
            else 0
        )
        return EnvProbe(copy.env.observation_space, copy.env.action_space, workers, variables_of(copy.env))


def make_vec_env(
    env_factory: EnvFactory,
    env_spaces: Spaces,
    settings: Settings,
    *,
    num_envs: int,
    recommended_workers: int = 0,
) -> VecEnv:
    """The trajectories are the same wherever the copies run."""
    env: VecEnv
    num_envs = min(num_envs, max_num_envs(env_factory, settings) or num_envs)
    if env_factory.twin and not env_factory.rules:
        from whyrl.envs.simulators.rules import Located

        plain = replace(env_factory, twin=None)
        env = make_vec_env(
            plain, env_spaces, settings, num_envs=num_envs, recommended_workers=recommended_workers
        )
        return Located(env, env_factory.twin)
    if env_factory.rules:
        env = GameVecEnv(
            env_factory.rules,
            env_spaces.observations,
            num_envs=num_envs,
            move_limit=env_factory.max_episode_steps or ENDLESS_EPISODE_STEPS,
            opening=settings.opening_moves(env_factory.num_players),
        )
        if env_factory.twin:
            env = _SearchedBy(env, env_factory.twin)
    elif env_factory.batch:
        env = env_factory.batch(env_spaces, num_envs, settings.workers or usable_threads())
    elif env_factory.physics:
        from whyrl.envs.simulators.vec_env import SimulatorVecEnv

        env = SimulatorVecEnv(env_factory, env_spaces.actions, num_envs)
    else:
        group = _open_group(env_factory, env_spaces, settings, num_envs, recommended_workers)
        env = GymVecEnv(group, env_spaces, num_envs, is_custom=env_factory.is_custom)
    frames = env_spaces.observations.frames
    return VecFrameStack(env, frames) if frames > 1 else env


def max_num_envs(env_factory: EnvFactory, settings: Settings) -> int | None:
    """Return how many copies can run at once, if there is a limit: one for each process."""
    if (
        env_factory.single_instance and env_factory.rules
    ):  # Snapshots let one instance play any number of episodes.
        return None
    return max(1, worker_count(env_factory, settings)) if env_factory.single_instance else None


def worker_count(env_factory: EnvFactory, settings: Settings, recommended_workers: int = 0) -> int:
    """Return how many worker processes step the copies, before they are capped by the number of copies."""
    if (
        env_factory.rules
        or env_factory.physics
        or (env_factory.single_instance and not env_factory.single_instance.can_be_remade)
    ):
        return 0
    return recommended_workers if settings.workers is None else settings.workers


class _SearchedBy:
    """A batch of games whose players look ahead by other rules than those that it is played by."""

    def __init__(self, games: GameVecEnv, rules: Rules) -> None:
        self._games, self._rules = games, rules

    def planning_state(self, obs: np.ndarray) -> PlanningState:
        return self._games.planning_state(obs)._replace(rules=self._rules)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._games, name)


def _open_group(
    env_factory: EnvFactory, env_spaces: Spaces, settings: Settings, num_envs: int, recommended_workers: int
) -> EnvGroup | WorkerPool:
    if workers := worker_count(env_factory, settings, recommended_workers):
        try:
            return WorkerPool(env_factory, env_spaces, num_envs, workers)
        except InputError as error:
            if settings.workers is not None:
                raise
            notice(f"The environment is slow, but stays in this process. {error}")
    return EnvGroup(env_factory, env_spaces, range(num_envs))


def _recommended_workers(copy: CheckedEnv) -> int:
    actions, rng = ActionLayout(copy.env.action_space), np.random.default_rng(0)
    wall: list[float] = []
    busy, ended = 0.0, True
    while len(wall) < 5 and sum(wall) < 0.5:
        if ended:
            copy.reset(len(wall))
        action = random_raw_action(actions, copy.mask, rng)
        wall_start, busy_start = time.perf_counter(), time.thread_time()
        _, _, terminated, truncated = copy.step(action)
        wall.append(time.perf_counter() - wall_start)
        busy += time.thread_time() - busy_start
        ended = terminated or truncated
    if median(wall) < SLOW_STEP_SECONDS:
        return 0
    # An environment that mostly waits, on a simulator or a device, gains from more workers than cores.
    return usable_cores() if busy > sum(wall) / 2 else max(usable_cores(), _MOST_WAITING_WORKERS)
