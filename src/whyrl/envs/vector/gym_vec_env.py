"""Any Gymnasium-style environment behind the batched contract.

A foreign environment cannot be trusted to pickle or copy. Its snapshot is instead each episode's seed
and actions so far, and restoring replays them and compares where they lead.
"""

import math

import numpy as np

from whyrl.core.errors import InputError, RunError, notice
from whyrl.core.records import Step, View
from whyrl.core.seeding import SEED_LIMIT
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.state import State
from whyrl.envs.factory import EnvFactory, VecEnvOptions
from whyrl.envs.vector.env_group import EnvGroup
from whyrl.envs.vector.worker_pool import WorkerPool

MAX_REPLAY_STEPS = 200_000  # An endless episode must not grow memory, or the time to resume, without end.
STATE_DIGESTS = "state_digests"  # in a snapshot: what a replay must reach for a resume to be exact


def vectorize_gym_env(env_factory: EnvFactory, env_spaces: Spaces, options: VecEnvOptions) -> "GymVecEnv":
    """Return instances of a Gym-style environment that step in this process or in worker processes."""
    group = _make_group(env_factory, env_spaces, options)
    return GymVecEnv(group, env_spaces, options.num_envs, is_custom=env_factory.is_custom)


def _make_group(env_factory: EnvFactory, env_spaces: Spaces, options: VecEnvOptions) -> EnvGroup | WorkerPool:
    if options.num_processes:
        try:
            return WorkerPool(env_factory, env_spaces, options.num_envs, options.num_processes)
        except InputError as error:
            if options.workers is not None:  # The user asked for workers.
                raise
            notice(f"The environment is slow, but stays in this process. {error}")
    return EnvGroup(env_factory, env_spaces, range(options.num_envs))


class GymVecEnv:
    def __init__(
        self, group: EnvGroup | WorkerPool, env_spaces: Spaces, num_envs: int, *, is_custom: bool
    ) -> None:
        self.num_envs, self._is_users = num_envs, is_custom
        self._group, self._observations, self._actions = group, env_spaces.observations, env_spaces.actions
        self._action_bytes = self._actions.width * self._actions.dtype.itemsize

    def reset(self, first_seed: int) -> View:
        self._steps = 0
        return self._begin([(first_seed + copy) % SEED_LIMIT for copy in range(self.num_envs)])

    def step(self, action: np.ndarray) -> Step:
        step = self._group.step(action, self._next_seeds)
        self._steps += 1
        self._obs = step.obs
        self._require_finite(step.final_obs)
        if step.obs is not step.final_obs:
            self._require_finite(step.obs)
        taken, size = action.astype(self._actions.dtype, copy=False).tobytes(), self._action_bytes
        outcomes = zip(step.reward.tolist(), (step.terminated | step.truncated).tolist(), strict=True)
        for copy, (reward, ended) in enumerate(outcomes):
            if not math.isfinite(reward):
                raise self._not_finite(copy, "reward")
            if ended:
                self._next_seeds[copy] = (self._next_seeds[copy] + self.num_envs) % SEED_LIMIT
                self._returns[copy] = 0.0
                self._taken[copy].clear()
            else:
                self._returns[copy] += reward
                if len(self._taken[copy]) < MAX_REPLAY_STEPS * size:
                    self._taken[copy] += taken[copy * size : (copy + 1) * size]
        return step

    def snapshot(self) -> State:
        digests = {STATE_DIGESTS: self._group.state_digests()[0]} if self._is_users else {}
        return digests | {
            "steps": np.array(self._steps),
            "next_seeds": np.array(self._next_seeds),
            "obs": self._obs,
            "returns": np.array(self._returns),
            "lengths": np.array([len(taken) // self._action_bytes for taken in self._taken]),
            "actions": np.frombuffer(b"".join(self._taken), self._actions.dtype).reshape(
                -1, self._actions.width
            ),
        }

    def restore(self, snapshot: State) -> View | None:
        self._steps, self._next_seeds = int(snapshot["steps"]), snapshot["next_seeds"].tolist()
        self._obs, self._returns = snapshot["obs"], snapshot["returns"].tolist()
        episodes = np.split(snapshot["actions"], np.cumsum(snapshot["lengths"])[:-1])
        self._taken = [bytearray(actions.tobytes()) for actions in episodes]
        if all(self._replays(copy, actions) for copy, actions in enumerate(episodes)):
            return None
        return self._begin(self._next_seeds)

    def close(self) -> None:
        self._group.close()

    def _begin(self, seeds: list[int]) -> View:
        view = self._group.reset(seeds)
        self._require_finite(view.obs)
        self._obs = view.obs
        self._next_seeds = [(seed + self.num_envs) % SEED_LIMIT for seed in seeds]
        self._returns = [0.0] * self.num_envs
        self._taken = [bytearray() for _ in seeds]
        return view

    def _replays(self, copy: int, actions: np.ndarray) -> bool:
        if len(actions) >= MAX_REPLAY_STEPS:
            return False
        reached = self._group.replay(copy, (self._next_seeds[copy] - self.num_envs) % SEED_LIMIT, actions)
        if reached is None:
            return False
        return np.array_equal(reached[0], self._obs[copy]) and reached[1] == self._returns[copy]

    def _require_finite(self, obs: np.ndarray) -> None:
        if found := self._observations.find_non_finite(obs):
            copy, name = found
            raise self._not_finite(copy, name if name.startswith("observation") else f"observation {name}")

    def _not_finite(self, copy: int, field: str) -> RunError:
        return RunError(
            f"Copy {copy} of the environment, at its step {self._steps}: {field} is NaN or infinite. "
            "Keep it finite, for instance with a wrapper that repeats the last good value."
        )
