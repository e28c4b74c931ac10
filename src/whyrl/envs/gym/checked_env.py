"""One copy of an environment, held to Gymnasium's calling convention, with a fix for each breach."""

import contextlib
import copy
import inspect
import math
import re
import traceback
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from whyrl.core.errors import InputError, RunError, short_repr
from whyrl.core.seeding import derive_seed
from whyrl.core.spaces.tree import MASK_KEYS, extract_mask, mask_path
from whyrl.envs.factory import EnvFactory
from whyrl.envs.gym.adapters import EnvMixture, OldGymAdapter
from whyrl.envs.gym.generators import GlobalGenerators, own_generators, reseed
from whyrl.envs.gym.watchdog import CallTimer, EnvTimeoutError, TimeoutInterrupt
from whyrl.envs.gym.wrappers import wrapper_chain

_WRAPPED_OLD_API = (
    "A wrapper cannot call this environment, whose reset() or step() is in the old Gym's style. "
    "Give it without the wrapper, as file.py:Class. max_episode_steps sets a time limit."
)


class CheckedEnv:
    """One copy, written for Gymnasium or for the old Gym. `mask` is the latest raw action mask, or None.

    `number` seeds the global generators for the constructor, so that copies which draw their own
    parameters differ from one another, and are the same in every run.
    """

    def __init__(self, env_factory: EnvFactory, *, render: bool = False, env_index: int = 0) -> None:
        names = env_factory.global_generators
        self._globals = GlobalGenerators(names, derive_seed(env_index, "constructor")) if names else None
        self._single, self._reseeds = env_factory.single_instance, env_factory.needs_reseeding
        with self._globals or contextlib.nullcontext():
            self._made = self._single.open() if self._single else env_factory.make(render=render)
        self._timer = CallTimer(env_factory.timeout) if env_factory.timeout else None
        self.set_env(self._made.member if isinstance(self._made, EnvMixture) else self._made)
        self._mask_path = mask_path(self.env.observation_space, self.env.action_space)
        self.mask: Any = None
        self.elapsed, self.terminated = 0, False
        self._limit = env_factory.max_episode_steps
        self._is_planned_in = env_factory.rules is not None
        self._has_old_reset = False

    def set_env(self, env: Any) -> None:
        """Send all further calls to `env`: a member of a mixture, or the environment under fewer wrappers."""
        self.env = env
        self._own_limit = env.time_limit if isinstance(env, OldGymAdapter) else None
        self._mask_holder = next(
            ((layer, key) for layer in wrapper_chain(env) for key in MASK_KEYS if _gives_mask(layer, key)),
            None,
        )
        self._snapshot, self._restore = (_find_method(env, name) for name in ("snapshot", "restore"))

    def members(self) -> list[Any]:
        """Return the environment, or each member of a vector environment."""
        return (
            self._call("__init__", self._made.members) if isinstance(self._made, EnvMixture) else [self.env]
        )

    @property
    def supports_snapshots(self) -> bool:
        return bool(self._snapshot and self._restore) and not isinstance(self._made, EnvMixture)

    def position(self) -> Any:
        """What a player that looks ahead needs beside the observation, if anything."""
        return self.snapshot() if self._is_planned_in else None

    def snapshot(self) -> Any:
        return self._call("snapshot", self._snapshot)

    def restore(self, snapshot: Any) -> None:
        """From a copy, since `restore` may keep what it is given. The caller keeps the time from here on."""
        self._limit = self._own_limit = None
        self._take_turn()
        self._call("restore", self._restore, copy.deepcopy(snapshot))

    def reseed(self, seed: int) -> None:
        """Give every random generator that the environment is known to use a stream that follows `seed`."""
        reseed(own_generators(self.env), seed)
        if self._globals:
            with self._globals:
                self._globals.seed(seed)

    def draw_seed(self) -> int:
        """Return a seed that follows from where the environment's generators stand, and move them on."""
        with self._globals or contextlib.nullcontext():
            draws = [generator.random() for generator in own_generators(self.env)]
            return derive_seed(0, repr([*draws, *(self._globals.draw() if self._globals else ())]))

    def reset(self, seed: int) -> Any:
        self._take_turn()
        if isinstance(self._made, EnvMixture):
            self.set_env(self._call("__init__", self._made.select, seed))
        if self._reseeds:
            self.reseed(seed)
        observation, info = self._call("reset", self._reset_in_either_style, seed)
        self.elapsed = 0
        self._read_mask(observation, info)
        return observation

    def step(self, action: Any) -> tuple[Any, float, bool, bool]:
        if self._single and self._single.user is not self:
            raise RunError(f"This needs two episodes at once, and there is one copy: {self._single.reason}.")
        result = self._call("step", self.env.step, action)
        count = len(result) if isinstance(result, tuple | list) else None
        if count == 4 and isinstance(result[3], Mapping):
            observation, reward, done, info = result
            done = bool(_scalar(done, "done", "True or False"))
            truncated = done and bool(info.get("TimeLimit.truncated"))
            terminated = done and not truncated
        elif count == 5:
            observation, reward, terminated, truncated, info = result
        else:
            raise InputError(
                "step() should return (observation, reward, terminated, truncated, info), "
                f"not {short_repr(result)}."
            )
        if not isinstance(reward, float):
            reward = _scalar(reward, "reward", "one number")
        if type(terminated) is not bool or type(truncated) is not bool:
            terminated = bool(_scalar(terminated, "terminated", "True or False"))
            truncated = bool(_scalar(truncated, "truncated", "True or False"))
        if type(info) is not dict and not isinstance(info, Mapping):
            raise InputError(f"The last value that step() returns should be a dict, not {short_repr(info)}.")
        self.elapsed, self.terminated = self.elapsed + 1, terminated
        self._info = info
        self._read_mask(observation, info)
        return observation, reward, terminated, truncated or self.elapsed in (self._limit, self._own_limit)

    def outcome(self, name: str) -> float:
        """Of the latest step."""
        if name not in self._info:
            raise InputError(f"The outcome {name} is declared, so step() should put it in its info.")
        value = _scalar(self._info[name], f"outcome {name}", "one number")
        if not math.isfinite(value):
            raise RunError(f"The outcome {name} is NaN or infinite.")
        return value

    def close(self) -> None:
        if not self._single:
            with contextlib.suppress(Exception):  # The work is done or has failed for a better reason.
                self._call("close", self._made.close)
        if self._timer:
            self._timer.close()

    def _take_turn(self) -> None:
        if self._single:
            self._single.user = self

    def _call(self, method: str, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call the environment's own code, with a time-out and with this copy's global generators."""
        timer = self._timer
        try:
            if timer:
                timer.call = object()
            if self._globals is None:
                return function(*arguments)
            with self._globals:
                return function(*arguments)
        except TimeoutInterrupt:
            raise EnvTimeoutError.after(timer.seconds if timer else 0) from None
        except (InputError, RunError):
            raise
        except Exception as error:
            if "(expected 5, got 4)" in str(error):
                raise InputError(_WRAPPED_OLD_API) from error
            raise _failure(method, error) from error
        finally:
            if timer:
                timer.call = None

    def _reset_in_either_style(self, seed: int) -> tuple[Any, Mapping[str, Any]]:
        if not self._has_old_reset:
            try:
                result = self.env.reset(seed=seed)
            except TypeError as error:
                if not re.search(r"unexpected keyword argument '(seed|options)'", str(error)):
                    raise
                if isinstance(self.env, gymnasium.Wrapper):
                    raise InputError(_WRAPPED_OLD_API) from error
                self._has_old_reset = True
        if self._has_old_reset:
            if seed_method := _find_method(self.env, "seed"):
                seed_method(seed)
            result = self.env.reset()
        return result if _has_info(result, self.env.observation_space) else (result, {})

    def _read_mask(self, observation: Any, info: Mapping[str, Any]) -> None:
        mask = info.get("action_mask", info.get("action_masks"))
        if mask is None and self._mask_path:
            mask = extract_mask(observation, self._mask_path)
        if mask is None and self._mask_holder:
            mask = getattr(*self._mask_holder)
            mask = self._call(self._mask_holder[1], mask) if callable(mask) else mask
        self.mask = mask


def _has_info(result: Any, space: Any) -> bool:
    """Return whether reset() gave (observation, info), and not a bare observation as in the old Gym."""
    if not (isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[1], Mapping)):
        return False
    second = space[1] if isinstance(space, spaces.Tuple) and len(space) == 2 else None
    return not (isinstance(second, spaces.Dict) and set(result[1]) == set(second))


def _gives_mask(layer: Any, name: str) -> bool:
    """Return whether the layer has a property of this name, or a method that takes no argument."""
    found = inspect.getattr_static(layer, name, None)
    if isinstance(found, property):
        return True
    try:
        inspect.signature(getattr(layer, name)).bind()
    except (AttributeError, TypeError, ValueError):
        return False
    return True


def _failure(method: str, error: Exception) -> RunError:
    frames = error.__traceback__
    while frames and frames.tb_next and frames.tb_frame.f_code.co_filename == __file__:
        frames = frames.tb_next
    trace = traceback.format_exception(type(error), error, frames)
    return RunError(f"The environment's {method}() raised an error.\n{''.join(trace).rstrip()}")


def _scalar(value: Any, name: str, expected: str) -> float:
    with contextlib.suppress(TypeError, ValueError):
        array = np.asarray(value)
        if array.size == 1 and array.dtype.kind in "biuf":
            return float(array.item())
    raise InputError(f"The {name} that step() returns should be {expected}, not {short_repr(value)}.")


def _find_method(env: Any, name: str) -> Any:
    method = next((getattr(layer, name) for layer in wrapper_chain(env) if hasattr(layer, name)), None)
    return method if callable(method) else None
