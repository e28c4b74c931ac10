"""One copy of an environment, held to Gymnasium's calling convention, with a fix for each breach."""

import contextlib
import copy
import inspect
import math
import traceback
from collections.abc import Mapping
from typing import Any

import numpy as np

from whyrl.core.errors import InputError, RunError, brief
from whyrl.core.wrappers import layers_of
from whyrl.envs.recipe import Recipe

_OLD_STEP = (
    "step() returns 4 values, as in the old Gym API. Return (observation, reward, terminated, truncated, "
    "info): terminated when the task is over, truncated when a time limit cuts it off."
)
_OLD_RESET = "reset() should return (observation, info). Return an empty dict as info if there is none."
_NO_SEED = (
    "reset() does not take a seed. Define it as reset(self, *, seed=None, options=None), call "
    "super().reset(seed=seed) first, and draw random numbers from self.np_random."
)


class CheckedEnv:
    """`mask` is the raw action mask of the latest observation, or None."""

    def __init__(self, recipe: Recipe, *, pictures: bool = False) -> None:
        self.env = recipe.make(pictures=pictures)
        self.mask: Any = None
        self.elapsed = 0
        self._limit = recipe.max_episode_steps
        self._mask_method, self._snapshot, self._restore = (
            _find_method(self.env, name) for name in ("action_masks", "snapshot", "restore")
        )
        self._is_planned_in = recipe.rules is not None

    @property
    def can_rewind(self) -> bool:
        return bool(self._snapshot and self._restore)

    def position(self) -> Any:
        """What a player that looks ahead needs beside the observation, if anything."""
        return self.snapshot() if self._is_planned_in else None

    def snapshot(self) -> Any:
        try:
            return self._snapshot()
        except Exception as error:
            raise _failure("snapshot", error) from error

    def restore(self, snapshot: Any) -> None:
        """From a copy, since `restore` may keep what it is given. The caller keeps the time from here on."""
        self._limit = None
        try:
            self._restore(copy.deepcopy(snapshot))
        except Exception as error:
            raise _failure("restore", error) from error

    def reset(self, seed: int) -> Any:
        try:
            result = self.env.reset(seed=seed)
        except (InputError, RunError):
            raise
        except Exception as error:
            if isinstance(error, TypeError) and _rejects_seed(self.env, error):
                raise InputError(_NO_SEED) from error
            raise _failure("reset", error) from error
        if not isinstance(result, tuple | list) or len(result) != 2 or not isinstance(result[1], Mapping):
            raise InputError(_OLD_RESET)
        self.elapsed = 0
        self._read_mask(result[1])
        return result[0]

    def step(self, action: Any) -> tuple[Any, float, bool, bool]:
        try:
            result = self.env.step(action)
        except (InputError, RunError):
            raise
        except Exception as error:
            if "(expected 5, got 4)" in str(error):  # A wrapper met the old API before we could.
                raise InputError(_OLD_STEP) from error
            raise _failure("step", error) from error
        count = len(result) if isinstance(result, tuple | list) else None
        if count != 5:
            expected = "step() should return (observation, reward, terminated, truncated, info)"
            raise InputError(_OLD_STEP if count == 4 else f"{expected}, not {brief(result)}.")
        observation, reward, terminated, truncated, info = result
        if not isinstance(reward, float):
            reward = _scalar(reward, "reward", "one number")
        if type(terminated) is not bool or type(truncated) is not bool:
            terminated = bool(_scalar(terminated, "terminated", "True or False"))
            truncated = bool(_scalar(truncated, "truncated", "True or False"))
        if type(info) is not dict and not isinstance(info, Mapping):
            raise InputError(f"The last value that step() returns should be a dict, not {brief(info)}.")
        self.elapsed += 1
        self._info = info
        self._read_mask(info)
        return observation, reward, terminated, truncated or self.elapsed == self._limit

    def outcome(self, name: str) -> float:
        """Of the latest step."""
        if name not in self._info:
            raise InputError(f"The outcome {name} is declared, so step() should put it in its info.")
        value = _scalar(self._info[name], f"outcome {name}", "one number")
        if not math.isfinite(value):
            raise RunError(f"The outcome {name} is NaN or infinite.")
        return value

    def close(self) -> None:
        with contextlib.suppress(Exception):  # The work is done or has failed for a better reason.
            self.env.close()

    def _read_mask(self, info: Mapping[str, Any]) -> None:
        self.mask = info.get("action_mask")
        if self.mask is None and self._mask_method:
            try:
                self.mask = self._mask_method()
            except Exception as error:
                raise _failure("action_masks", error) from error


def _failure(method: str, error: Exception) -> RunError:
    trace = traceback.format_exception(
        type(error), error, error.__traceback__ and error.__traceback__.tb_next
    )
    return RunError(f"The environment's {method}() raised an error.\n{''.join(trace).rstrip()}")


def _scalar(value: Any, name: str, expected: str) -> float:
    with contextlib.suppress(TypeError, ValueError):
        array = np.asarray(value)
        if array.size == 1 and array.dtype.kind in "biuf":
            return float(array.item())
    raise InputError(f"The {name} that step() returns should be {expected}, not {brief(value)}.")


def _rejects_seed(env: Any, error: TypeError) -> bool:
    parameters = inspect.signature(getattr(env, "unwrapped", env).reset).parameters
    return "unexpected keyword" in str(error) and not {"seed", "options"} <= set(parameters)


def _find_method(env: Any, name: str) -> Any:
    method = next((getattr(layer, name) for layer in layers_of(env) if hasattr(layer, name)), None)
    return method if callable(method) else None
