"""`CheckedEnv`: the one place where whyrl calls a Gym-style environment, and checks what it returns."""

import contextlib
import copy
import inspect
import math
import re
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from whyrl.core.errors import InputError, RunError, short_repr
from whyrl.core.seeding import derive_seed
from whyrl.core.spaces.tree import MASK_KEYS, extract_mask, mask_path
from whyrl.envs.factory import EnvFactory
from whyrl.envs.gym.adapters import EnvMixture, OldGymAdapter
from whyrl.envs.gym.generators import GlobalGenerators, OwnGenerator, own_generators, reseed
from whyrl.envs.gym.watchdog import CallTimer, EnvTimeoutError, TimeoutInterrupt
from whyrl.envs.gym.wrappers import wrapper_chain

NO_LEGAL_ACTION = (
    "The action mask leaves no legal action, but the episode is not over. "
    "End the episode there, or allow an action that does nothing."
)
_WRAPPED_OLD_API_MESSAGE = (
    "A wrapper cannot call this environment, whose reset() or step() is in the old Gym's style. "
    "Give it without the wrapper, as file.py:Class. max_episode_steps sets a time limit."
)


class CheckedEnv:
    """One instance of an environment written for Gymnasium or for the old Gym.

    Every call has a time-out and runs with this instance's own states of the global random generators.
    A result of the wrong form raises InputError, and an exception inside the environment raises RunError.

    `env_index` seeds the global generators for the constructor. Instances that sample their own parameters
    therefore differ from one another, and are the same in every run.

    Attributes:
        env: The environment itself.
        mask: The latest action mask as the environment gave it, or None.
        info: The `info` of the latest step.
        elapsed: The number of steps since the last reset.
        terminated: Whether the latest step terminated the episode.
    """

    def __init__(self, env_factory: EnvFactory, *, render: bool = False, env_index: int = 0) -> None:
        names = env_factory.global_generators
        self._globals = GlobalGenerators(names, derive_seed(env_index, "constructor")) if names else None
        self._single_instance = env_factory.single_instance
        self._needs_reseeding = env_factory.needs_reseeding
        with self._globals or contextlib.nullcontext():
            if self._single_instance:
                self._instance = self._single_instance.open()
            else:
                self._instance = env_factory.make(render=render)
        self._timer = CallTimer(env_factory.timeout) if env_factory.timeout else None
        self.set_env(self._instance.member if isinstance(self._instance, EnvMixture) else self._instance)
        self._mask_path = mask_path(self.env.observation_space, self.env.action_space)
        self.mask: Any = None
        self.info: Mapping[str, Any] = {}
        self.elapsed, self.terminated = 0, False
        self._time_limit = env_factory.max_episode_steps
        self._stall_steps, self._best_reward, self._best_step = env_factory.stall_steps, -math.inf, 0
        self._has_rules = env_factory.rules is not None
        self._has_old_reset = False

    def set_env(self, env: Any) -> None:
        """Send all further calls to `env`: a member of an `EnvMixture`, or this one with fewer wrappers."""
        self.env = env
        self._old_gym_time_limit = env.time_limit if isinstance(env, OldGymAdapter) else None
        self._mask_source = next(
            ((layer, key) for layer in wrapper_chain(env) for key in MASK_KEYS if _provides_mask(layer, key)),
            None,
        )
        self._snapshot, self._restore = (_find_method(env, name) for name in ("snapshot", "restore"))

    def members(self) -> list[Any]:
        """Return the environment, or each sub-environment if the user gave a vector environment."""
        if isinstance(self._instance, EnvMixture):
            return self._call("__init__", self._instance.members)
        return [self.env]

    @property
    def supports_snapshots(self) -> bool:
        """Whether the environment has `snapshot()` and `restore(snapshot)` methods that can be used."""
        return bool(self._snapshot and self._restore) and not isinstance(self._instance, EnvMixture)

    @property
    def compute_reward(self) -> Any:
        """The environment's `compute_reward(achieved_goal, desired_goal, info)`, or None if it has none."""
        return _find_method(self.env, "compute_reward")

    def position(self) -> Any:
        """Return the snapshot that a search needs beside the observation, or None if it needs none."""
        return self.snapshot() if self._has_rules else None

    def snapshot(self) -> Any:
        """Return the result of the environment's `snapshot()`."""
        return self._call("snapshot", self._snapshot)

    def restore(self, snapshot: Any) -> None:
        """Put the environment back to a snapshot. From then on, the caller enforces the time limit.

        The environment gets a deep copy, since its `restore` may keep what it is given.
        """
        self._time_limit = self._old_gym_time_limit = None
        self._claim_single_instance()
        self._call("restore", self._restore, copy.deepcopy(snapshot))

    def copy(self) -> "CheckedEnv | None":
        """Return a deep copy in the middle of the episode, or None if none can be made.

        The caller must check that it behaves the same, since a copy of Box2D or MuJoCo loses its state. The
        copy is not to be closed, as it may hold the same handles. It has this instance's time-out.
        """
        if self._single_instance or self._globals or self._instance is not self.env:
            return None
        clone = copy.copy(self)
        try:
            clone._instance = copy.deepcopy(self.env)
        except Exception:  # It holds a connection, a lock or native memory.
            return None
        clone.set_env(clone._instance)
        return clone

    def reseed(self, seed: int, generators: Sequence[OwnGenerator] | None = None) -> None:
        """Seed every random generator that the environment is known to use from `seed`.

        `generators` is an earlier result of `own_generators`, which saves looking for them again.
        """
        reseed(own_generators(self.env) if generators is None else generators, seed)
        if self._globals:
            with self._globals:
                self._globals.seed(seed)

    def draw_seed(self) -> int:
        """Return a seed derived from one draw of each of the environment's generators."""
        with self._globals or contextlib.nullcontext():
            draws = [generator.random() for generator in own_generators(self.env)]
            return derive_seed(0, repr([*draws, *(self._globals.draw() if self._globals else ())]))

    def reset(self, seed: int) -> Any:
        """Start an episode with `seed`, and return its first observation."""
        self._claim_single_instance()
        if isinstance(self._instance, EnvMixture):
            self.set_env(self._call("__init__", self._instance.select, seed))
        if self._needs_reseeding:
            self.reseed(seed)
        observation, info = self._call("reset", self._reset_in_either_style, seed)
        self.elapsed, self._best_reward = 0, -math.inf
        self._read_mask(observation, info)
        return observation

    def step(self, action: Any) -> tuple[Any, float, bool, bool]:
        """Take one step, and return (observation, reward, terminated, truncated)."""
        if self._single_instance and self._single_instance.user is not self:
            raise RunError(
                "This needs two episodes at once, but the environment has only one instance, because "
                f"{self._single_instance.reason}."
            )
        result = self._call("step", self.env.step, action)
        length = len(result) if isinstance(result, tuple | list) else None
        if length == 4 and isinstance(result[3], Mapping):
            observation, reward, done, info = result
            done = bool(_to_scalar(done, "done", "True or False"))
            truncated = done and bool(info.get("TimeLimit.truncated"))
            terminated = done and not truncated
        elif length == 5:
            observation, reward, terminated, truncated, info = result
        else:
            raise InputError(
                "step() should return (observation, reward, terminated, truncated, info), "
                f"not {short_repr(result)}."
            )
        if not isinstance(reward, float):
            reward = _to_scalar(reward, "reward", "one number")
        if type(terminated) is not bool or type(truncated) is not bool:
            terminated = bool(_to_scalar(terminated, "terminated", "True or False"))
            truncated = bool(_to_scalar(truncated, "truncated", "True or False"))
        if type(info) is not dict and not isinstance(info, Mapping):
            raise InputError(f"The last value that step() returns should be a dict, not {short_repr(info)}.")
        self.elapsed, self.terminated = self.elapsed + 1, terminated
        self.info = info
        self._read_mask(observation, info)
        is_out_of_time = self.elapsed in (self._time_limit, self._old_gym_time_limit)
        if self._stall_steps:
            if reward > self._best_reward:
                self._best_reward, self._best_step = reward, self.elapsed
            is_out_of_time |= self.elapsed - self._best_step >= self._stall_steps
        return observation, reward, terminated, truncated or is_out_of_time

    def outcome(self, name: str) -> float:
        """Return the number that the latest step put in its `info` under `name`."""
        if name not in self.info:
            raise InputError(
                f"The outcome {name} is needed at every step, so step() should put it in its info."
            )
        value = _to_scalar(self.info[name], f"outcome {name}", "one number")
        if not math.isfinite(value):
            raise RunError(f"The outcome {name} is NaN or infinite.")
        return value

    def optional_outcome(self, name: str) -> float:
        """Return the number that the latest step put in its `info` under `name`, or NaN if there is none."""
        with contextlib.suppress(InputError, RunError):
            return self.outcome(name)
        return math.nan

    def close(self) -> None:
        """Close the environment, unless it is a shared single instance, and stop its timer."""
        if not self._single_instance:
            with contextlib.suppress(Exception):  # It must not hide the result or an earlier error.
                self._call("close", self._instance.close)
        if self._timer:
            self._timer.close()

    def _claim_single_instance(self) -> None:
        if self._single_instance:
            self._single_instance.user = self

    def _call(self, method: str, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call the environment's own code, with a time-out and with this instance's global generators."""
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
                raise InputError(_WRAPPED_OLD_API_MESSAGE) from error
            raise _env_error(method, error) from error
        finally:
            if timer:
                timer.call = None

    def _reset_in_either_style(self, seed: int) -> tuple[Any, Mapping[str, Any]]:
        """Return (observation, info) from Gymnasium's reset, or from the old Gym's seed() and reset()."""
        if not self._has_old_reset:
            try:
                result = self.env.reset(seed=seed)
            except TypeError as error:
                if not re.search(r"unexpected keyword argument '(seed|options)'", str(error)):
                    raise
                if isinstance(self.env, gymnasium.Wrapper):
                    raise InputError(_WRAPPED_OLD_API_MESSAGE) from error
                self._has_old_reset = True
        if self._has_old_reset:
            if seed_method := _find_method(self.env, "seed"):
                seed_method(seed)
            result = self.env.reset()
        return result if _has_info(result, self.env.observation_space) else (result, {})

    def _read_mask(self, observation: Any, info: Mapping[str, Any]) -> None:
        """Set `mask` from `info`, else from the observation, else from the environment's own attribute."""
        mask = info.get("action_mask", info.get("action_masks"))
        if mask is None and self._mask_path:
            mask = extract_mask(observation, self._mask_path)
        if mask is None and self._mask_source:
            mask = getattr(*self._mask_source)
            mask = self._call(self._mask_source[1], mask) if callable(mask) else mask
        self.mask = mask


def _has_info(result: Any, space: Any) -> bool:
    """Return whether reset() gave (observation, info), and not a bare observation as in the old Gym."""
    if not (isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[1], Mapping)):
        return False
    # A bare observation from the space Tuple(anything, Dict) has the same form.
    second_space = space[1] if isinstance(space, spaces.Tuple) and len(space) == 2 else None
    return not (isinstance(second_space, spaces.Dict) and set(result[1]) == set(second_space))


def _provides_mask(layer: Any, name: str) -> bool:
    """Return whether `layer` has a property of this name, or a method that takes no arguments."""
    if isinstance(inspect.getattr_static(layer, name, None), property):
        return True
    try:
        inspect.signature(getattr(layer, name)).bind()
    except (AttributeError, TypeError, ValueError):
        return False
    return True


def _env_error(method: str, error: Exception) -> RunError:
    """Return a RunError with the traceback of the environment's exception, without this file's frames."""
    frames = error.__traceback__
    while frames and frames.tb_next and frames.tb_frame.f_code.co_filename == __file__:
        frames = frames.tb_next
    trace = traceback.format_exception(type(error), error, frames)
    return RunError(f"The environment's {method}() raised an error.\n{''.join(trace).rstrip()}")


def _to_scalar(value: Any, name: str, expected: str) -> float:
    with contextlib.suppress(TypeError, ValueError):
        array = np.asarray(value)
        if array.size == 1 and array.dtype.kind in "biuf":
            return float(array.item())
    raise InputError(f"The {name} that step() returns should be {expected}, not {short_repr(value)}.")


def _find_method(env: Any, name: str) -> Any:
    """Return the method of this name of the outermost wrapper or environment that has one, or None."""
    method = next((getattr(layer, name) for layer in wrapper_chain(env) if hasattr(layer, name)), None)
    return method if callable(method) else None
