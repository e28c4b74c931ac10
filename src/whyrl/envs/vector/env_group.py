"""Some copies of a foreign environment, stepped in turn by one process."""

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from whyrl.core.errors import InputError, RunError
from whyrl.core.records import Step, View
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.envs.factory import EnvFactory
from whyrl.envs.gym.attributes import state_digest
from whyrl.envs.gym.checked_env import CheckedEnv


class EnvGroup:
    """Observations are copied into new arrays at once, because an environment may reuse its own."""

    def __init__(self, env_factory: EnvFactory, env_spaces: Spaces, num_envs: range) -> None:
        self._observations, self._actions = env_spaces.observations, env_spaces.actions
        self._first_copy, self._outcomes = num_envs.start, env_spaces.outcomes
        self._envs: list[CheckedEnv] = []
        self._steps = 0
        try:
            self._envs.extend(CheckedEnv(env_factory, env_index=copy) for copy in num_envs)
        except BaseException:
            self.close()
            raise

    def reset(self, seeds: Sequence[int]) -> View:
        view = self._blank_view()
        for index, seed in enumerate(seeds):
            try:
                self._write(index, self._envs[index].reset(seed), view)
            except (InputError, RunError) as error:
                self._blame(index, error)
        return view

    def step(self, action: np.ndarray, next_seeds: Sequence[int]) -> Step:
        self._steps += 1
        count = len(self._envs)
        final = self._blank_view()
        reward, terminated, truncated = np.empty(count), np.empty(count, bool), np.empty(count, bool)
        outcomes = np.empty((count, len(self._outcomes))) if self._outcomes else None
        ended, index = [], 0
        try:
            for index, raw_action in enumerate(self._actions.decode(action)):
                observation, reward[index], over, cut_off = self._envs[index].step(raw_action)
                terminated[index], truncated[index] = over, cut_off
                self._write(index, observation, final, live=not (over or cut_off))
                if outcomes is not None:
                    outcomes[index] = [self._envs[index].outcome(name) for name in self._outcomes]
                if over or cut_off:
                    ended.append(index)
            view = View(final.obs.copy(), final.legal.copy()) if ended else final
            for index in ended:
                self._write(index, self._envs[index].reset(next_seeds[index]), view)
        except (InputError, RunError) as error:
            self._blame(index, error)
        return Step(
            view.obs, view.legal, final.obs, final.legal, reward, terminated, truncated, outcomes=outcomes
        )

    def replay(self, index: int, seed: int, actions: np.ndarray) -> tuple[np.ndarray, float] | None:
        """One copy's observation and return after these actions; None if it no longer takes them."""
        view, env, total = self._blank_view(), self._envs[index], 0.0
        try:
            observation = env.reset(seed)
            for raw_action in self._actions.decode(actions):
                observation, reward, terminated, truncated = env.step(raw_action)
                total += reward
                if terminated or truncated:
                    return None
            self._write(index, observation, view)
        except (InputError, RunError):
            return None
        return view.obs[index], total

    def state_digests(self) -> list[np.ndarray]:
        """Return one column [copies]: a digest of all that each copy holds, seen or not."""
        return [np.array([state_digest(env.env) for env in self._envs], np.int64)]

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _blank_view(self) -> View:
        count, layout = len(self._envs), self._observations
        legal = np.empty((count, self._actions.mask_size), bool)
        legal.fill(True)
        return View(np.empty((count, layout.frame_size), layout.dtype), legal)

    def _write(self, index: int, observation: Any, view: View, *, live: bool = True) -> None:
        self._observations.encode(observation, view.obs[index])
        view.legal[index] = True
        mask = self._envs[index].mask
        if mask is not None:
            legal = self._actions.encode_mask(mask)
            if self._actions.has_legal_action(legal):
                view.legal[index] = legal
            elif live:
                raise RunError(
                    "The action mask leaves no legal action, but the episode is not over. "
                    "End the episode there, or allow an action that does nothing."
                )

    def _blame(self, index: int, error: InputError | RunError) -> NoReturn:
        place = f"Copy {self._first_copy + index} of the environment, at its step {self._steps}"
        raise type(error)(f"{place}: {error}") from error.__cause__
