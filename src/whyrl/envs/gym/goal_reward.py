"""An environment's `compute_reward`, as a function of batches of goals, however it was written."""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from whyrl.core.errors import InputError, RunError, describe_exception
from whyrl.core.protocols import GoalReward
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.spaces.goals import GoalLayout
from whyrl.core.spaces.observations import ObservationLayout
from whyrl.core.spaces.sampling import random_raw_action
from whyrl.envs.factory import EnvFactory
from whyrl.envs.gym.checked_env import CheckedEnv
from whyrl.envs.vector.frame_stack import initial_stack

_HOW_TO_TURN_OFF = "To train without hindsight relabelling, give --set hindsight_fraction=0."
_Caller = Callable[[np.ndarray, np.ndarray], Any]


@contextlib.contextmanager
def open_goal_reward(env_factory: EnvFactory, env_spaces: Spaces) -> Iterator[GoalReward]:
    """Yield the `compute_reward` of an instance that stays open, or raise InputError if it does not work."""
    with contextlib.closing(CheckedEnv(env_factory)) as env:
        first = env_spaces.observations.encode_batch([env.reset(0)])
        action = random_raw_action(env_spaces.actions, env.mask, np.random.default_rng(0))
        second = env_spaces.observations.encode_batch([env.step(action)[0]])
        obs = initial_stack(np.concatenate((first, second)), env_spaces.observations.frames)
        yield _ComputeReward(env.compute_reward, env.info, env_spaces.observations, obs)


class _ComputeReward:
    """Calls `compute_reward` on a whole batch if that works for the goals in `obs`, and else on each row.

    Every call gets the `info` of one real step. Relabelling takes the difference of two rewards, in which
    a term that comes from `info` cancels.
    """

    def __init__(self, function: Any, info: Any, layout: ObservationLayout, obs: np.ndarray) -> None:
        self._function, self._info, self._goals = function, info, GoalLayout(layout)
        self._call: _Caller = self._call_on_each
        goals = np.concatenate((self._goals.achieved(obs), self._goals.desired(obs)))
        achieved, desired = goals.repeat(len(goals), 0), np.tile(goals, (len(goals), 1))
        try:
            expected = self(achieved, desired)
        except RunError as error:
            raise InputError(str(error)) from error.__cause__
        # Gymnasium-Robotics passes a batch one info, and Stable-Baselines3 passes an array of them.
        for call in (partial(self._call_on_batch, repeats_info=repeats) for repeats in (False, True)):
            if self._agrees(call, achieved, desired, expected):
                self._call = call
                break

    def __call__(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        try:
            result = self._call(self._goals.decode(achieved), self._goals.decode(desired))
            reward = np.asarray(result, np.float64).reshape(len(achieved))
        except Exception as error:
            raise RunError(
                "The environment's compute_reward(achieved_goal, desired_goal, info) should return one "
                f"number, but it failed. {describe_exception(error)}. {_HOW_TO_TURN_OFF}"
            ) from error
        if not np.isfinite(reward).all():
            raise RunError(f"The environment's compute_reward returned NaN or infinity. {_HOW_TO_TURN_OFF}")
        return reward

    def _call_on_each(self, achieved: np.ndarray, desired: np.ndarray) -> Any:
        columns = (goals.tolist() if goals.ndim == 1 else goals for goals in (achieved, desired))
        return [self._function(*pair, self._info) for pair in zip(*columns, strict=True)]

    def _call_on_batch(self, achieved: np.ndarray, desired: np.ndarray, *, repeats_info: bool) -> Any:
        info = np.full(len(achieved), self._info, object) if repeats_info else self._info
        return self._function(achieved, desired, info)

    def _agrees(self, call: _Caller, achieved: np.ndarray, desired: np.ndarray, expected: np.ndarray) -> bool:
        """Return whether `call` gives the expected rewards for two sizes of batch, as one may fit by luck."""
        achieved, desired = self._goals.decode(achieved), self._goals.decode(desired)
        with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
            return all(
                np.allclose(np.reshape(call(achieved[:size], desired[:size]), size), expected[:size])
                for size in (len(expected), len(expected) - 1)
            )
        return False
