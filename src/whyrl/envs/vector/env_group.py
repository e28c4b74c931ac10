"""`EnvGroup`: several instances of a Gym-style environment, stepped one after another in one process."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from whyrl.core.errors import InputError, RunError
from whyrl.core.records import Step, View
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.envs.factory import EnvFactory
from whyrl.envs.gym.attributes import state_digest
from whyrl.envs.gym.checked_env import NO_LEGAL_ACTION, CheckedEnv


class EnvGroup:
    """The environments with the given indices. A method's `index` counts from the first of them.

    Observations are copied into new arrays at once, because an environment may reuse its own array.
    """

    def __init__(self, env_spaces: Spaces, env_factory: EnvFactory, env_indices: range) -> None:
        self._observations, self._actions = env_spaces.observations, env_spaces.actions
        self._first_env_index, self._outcomes = env_indices.start, env_spaces.outcomes
        self._final_outcomes = env_spaces.final_outcomes
        self._envs: list[CheckedEnv] = []
        self._steps = 0
        try:
            self._envs.extend(CheckedEnv(env_factory, env_index=env_index) for env_index in env_indices)
        except BaseException:
            self.close()
            raise

    def reset(self, seeds: Sequence[int]) -> View:
        """Reset each environment with its seed, and return the first observations and masks."""
        view = self._blank_view()
        for index, seed in enumerate(seeds):
            try:
                self._write(index, self._envs[index].reset(seed), view)
            except (InputError, RunError) as error:
                self._raise_with_location(index, error)
        return view

    def step(self, action: np.ndarray, next_seeds: Sequence[int]) -> Step:
        """Step each environment. One whose episode ends is reset at once with its entry of `next_seeds`."""
        self._steps += 1
        num_envs = len(self._envs)
        final = self._blank_view()
        reward, terminated, truncated = np.empty(num_envs), np.empty(num_envs, bool), np.empty(num_envs, bool)
        outcomes = np.empty((num_envs, len(self._outcomes))) if self._outcomes else None
        final_keys = self._final_outcomes
        final_outcomes = np.full((num_envs, len(final_keys)), np.nan) if final_keys else None
        done_indices, index = [], 0
        try:
            for index, raw_action in enumerate(self._actions.decode(action)):
                observation, reward[index], is_terminated, is_truncated = self._envs[index].step(raw_action)
                terminated[index], truncated[index] = is_terminated, is_truncated
                self._write(index, observation, final, is_ongoing=not (is_terminated or is_truncated))
                if outcomes is not None:
                    outcomes[index] = [self._envs[index].outcome(name) for name in self._outcomes]
                if is_terminated or is_truncated:
                    done_indices.append(index)
            view = View(final.obs.copy(), final.legal.copy()) if done_indices else final
            for index in done_indices:
                if final_outcomes is not None:
                    final_outcomes[index] = [self._envs[index].optional_outcome(name) for name in final_keys]
                self._write(index, self._envs[index].reset(next_seeds[index]), view)
        except (InputError, RunError) as error:
            self._raise_with_location(index, error)
        return Step(
            view.obs,
            view.legal,
            final.obs,
            final.legal,
            reward,
            terminated,
            truncated,
            outcomes=outcomes,
            final_outcomes=final_outcomes,
        )

    def begin_step(self, action: np.ndarray, next_seeds: Sequence[int]) -> Callable[[], Step]:
        """Take a step at once, since there is no background, and return a function that gives its result."""
        step = self.step(action, next_seeds)
        return lambda: step

    def replay(self, index: int, seed: int, actions: np.ndarray) -> tuple[np.ndarray, float] | None:
        """Reset one environment and take `actions`, and return the observation and return that they give.

        Return None if the episode ends or fails on the way.
        """
        view, env, episode_return = self._blank_view(), self._envs[index], 0.0
        try:
            observation = env.reset(seed)
            for raw_action in self._actions.decode(actions):
                observation, reward, terminated, truncated = env.step(raw_action)
                episode_return += reward
                if terminated or truncated:
                    return None
            self._write(index, observation, view)
        except (InputError, RunError):
            return None
        return view.obs[index], episode_return

    def state_digests(self) -> list[np.ndarray]:
        """Return a digest of each environment's attributes, as one column [num_envs] for `WorkerPool`."""
        return [np.array([state_digest(env.env) for env in self._envs], np.int64)]

    def close(self) -> None:
        """Close every environment."""
        for env in self._envs:
            env.close()

    def _blank_view(self) -> View:
        num_envs, layout = len(self._envs), self._observations
        legal = np.empty((num_envs, self._actions.mask_size), bool)
        legal.fill(True)
        return View(np.empty((num_envs, layout.frame_size), layout.dtype), legal)

    def _write(self, index: int, observation: Any, view: View, *, is_ongoing: bool = True) -> None:
        """Encode one environment's observation and action mask into row `index` of `view`."""
        self._observations.encode(observation, view.obs[index])
        view.legal[index] = True
        mask = self._envs[index].mask
        if mask is not None:
            legal = self._actions.encode_mask(mask)
            if self._actions.has_legal_action(legal):
                view.legal[index] = legal
            elif is_ongoing:
                raise RunError(NO_LEGAL_ACTION)

    def _raise_with_location(self, index: int, error: InputError | RunError) -> NoReturn:
        location = f"Environment {self._first_env_index + index}, at its step {self._steps}"
        raise type(error)(f"{location}: {error}") from error.__cause__
