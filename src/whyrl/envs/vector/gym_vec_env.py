"""`GymVecEnv`: any Gym-style environment as a `VecEnv`."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from whyrl.core.errors import InputError, RunError, notice
from whyrl.core.records import Step, View
from whyrl.core.seeding import SEED_LIMIT
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.state import State
from whyrl.envs.factory import EnvFactory, VecEnvOptions
from whyrl.envs.vector.env_group import EnvGroup
from whyrl.envs.vector.worker_pool import WorkerPool

MAX_REPLAY_STEPS = 200_000  # Bounds the memory, and the time to resume, of an endless episode.
STATE_DIGESTS = "state_digests"  # a snapshot's key: the states that a replay must reach to be exact


def vectorize_gym_env(env_factory: EnvFactory, env_spaces: Spaces, options: VecEnvOptions) -> "GymVecEnv":
    """Return instances of a Gym-style environment that step in this process or in worker processes."""
    group = _make_group(env_factory, env_spaces, options)
    return GymVecEnv(group, env_spaces, options.num_envs, is_custom=env_factory.is_custom)


def _make_group(env_factory: EnvFactory, env_spaces: Spaces, options: VecEnvOptions) -> EnvGroup | WorkerPool:
    if options.num_processes:
        try:
            return WorkerPool(
                env_factory, partial(EnvGroup, env_spaces), options.num_envs, options.num_processes
            )
        except InputError as error:
            if options.workers is not None:  # The user asked for workers.
                raise
            notice(f"The environment is slow, but stays in this process. {error}")
    return EnvGroup(env_spaces, env_factory, range(options.num_envs))


class GymVecEnv:
    """Adds seeding, checks for NaN and snapshots to a group of Gym-style environments.

    Such an environment cannot be trusted to pickle or copy. A snapshot is instead each episode's seed and its
    actions so far. Restoring replays them, and checks that they lead to the same observation and return.
    """

    def __init__(
        self, group: EnvGroup | WorkerPool, env_spaces: Spaces, num_envs: int, *, is_custom: bool
    ) -> None:
        self.num_envs, self._is_custom = num_envs, is_custom
        self._group, self._observations, self._actions = group, env_spaces.observations, env_spaces.actions
        self._action_bytes = self._actions.width * self._actions.dtype.itemsize
        self._wait_for_step: Callable[[], Step] | None = None  # if a step has been begun

    def reset(self, first_seed: int) -> View:
        """Start a new episode in every environment, with consecutive seeds from `first_seed`."""
        self._drop_pending_step()
        self._steps = 0
        return self._start_episodes(
            [(first_seed + env_index) % SEED_LIMIT for env_index in range(self.num_envs)]
        )

    def begin_step(self, action: np.ndarray) -> None:
        """Start a step, which workers take in the background. The next call of `step` completes it."""
        self._wait_for_step = self._group.begin_step(action, self._next_seeds)

    def step(self, action: np.ndarray) -> Step:
        """Step every environment, resetting those whose episode ends, and record the actions for a replay."""
        wait_for_step, self._wait_for_step = self._wait_for_step, None
        step = wait_for_step() if wait_for_step else self._group.step(action, self._next_seeds)
        self._steps += 1
        self._obs = step.obs
        self._require_finite(step.final_obs)
        if step.obs is not step.final_obs:
            self._require_finite(step.obs)
        action_bytes, size = action.astype(self._actions.dtype, copy=False).tobytes(), self._action_bytes
        rewards_and_dones = zip(
            step.reward.tolist(), (step.terminated | step.truncated).tolist(), strict=True
        )
        for env_index, (reward, done) in enumerate(rewards_and_dones):
            if not math.isfinite(reward):
                raise self._non_finite_error(env_index, "reward")
            if done:
                self._next_seeds[env_index] = (self._next_seeds[env_index] + self.num_envs) % SEED_LIMIT
                self._returns[env_index] = 0.0
                self._episode_actions[env_index].clear()
            else:
                self._returns[env_index] += reward
                if len(self._episode_actions[env_index]) < MAX_REPLAY_STEPS * size:
                    start = env_index * size
                    self._episode_actions[env_index] += action_bytes[start : start + size]
        return step

    def snapshot(self) -> State:
        """Return the seeds and actions of the episodes in progress, and the results that they gave."""
        if self._wait_for_step:  # The digests are of the state after it, and the rest is from before it.
            self._wait_for_step()
        digests = {STATE_DIGESTS: self._group.state_digests()[0]} if self._is_custom else {}
        actions = np.frombuffer(b"".join(self._episode_actions), self._actions.dtype)
        return digests | {
            "steps": np.array(self._steps),
            "next_seeds": np.array(self._next_seeds),
            "obs": self._obs,
            "returns": np.array(self._returns),
            "lengths": np.array([len(episode) // self._action_bytes for episode in self._episode_actions]),
            "actions": actions.reshape(-1, self._actions.width),
        }

    def restore(self, snapshot: State) -> View | None:
        """Replay a snapshot's episodes. Return None if all match, or else the view of new episodes."""
        self._drop_pending_step()
        self._steps, self._next_seeds = int(snapshot["steps"]), snapshot["next_seeds"].tolist()
        self._obs, self._returns = snapshot["obs"], snapshot["returns"].tolist()
        episodes = np.split(snapshot["actions"], np.cumsum(snapshot["lengths"])[:-1])
        self._episode_actions = [bytearray(actions.tobytes()) for actions in episodes]
        if all(self._replay_matches(env_index, actions) for env_index, actions in enumerate(episodes)):
            return None
        return self._start_episodes(self._next_seeds)

    def close(self) -> None:
        """Close the environments, and end any worker processes."""
        self._group.close()

    def _drop_pending_step(self) -> None:
        if self._wait_for_step:
            self._wait_for_step()
        self._wait_for_step = None

    def _start_episodes(self, seeds: list[int]) -> View:
        view = self._group.reset(seeds)
        self._require_finite(view.obs)
        self._obs = view.obs
        self._next_seeds = [(seed + self.num_envs) % SEED_LIMIT for seed in seeds]
        self._returns = [0.0] * self.num_envs
        self._episode_actions = [bytearray() for _ in seeds]
        return view

    def _replay_matches(self, env_index: int, actions: np.ndarray) -> bool:
        if len(actions) >= MAX_REPLAY_STEPS:
            return False
        seed = (self._next_seeds[env_index] - self.num_envs) % SEED_LIMIT
        replayed = self._group.replay(env_index, seed, actions)
        if replayed is None:
            return False
        obs, episode_return = replayed
        return np.array_equal(obs, self._obs[env_index]) and episode_return == self._returns[env_index]

    def _require_finite(self, obs: np.ndarray) -> None:
        if non_finite := self._observations.find_non_finite(obs):
            env_index, name = non_finite
            raise self._non_finite_error(
                env_index, name if name.startswith("observation") else f"observation {name}"
            )

    def _non_finite_error(self, env_index: int, field: str) -> RunError:
        return RunError(
            f"Environment {env_index}, at its step {self._steps}: {field} is NaN or infinite. "
            "Keep it finite, for instance with a wrapper that repeats the last good value."
        )
