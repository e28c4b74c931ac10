"""Turns whatever the user's constructor returns into a single environment with Gymnasium's spaces."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import gymnasium

from whyrl.core.errors import InputError, short_repr
from whyrl.envs.gym.wrappers import is_passive_wrapper, without_wrappers, wrapper_chain

_ALTERNATIVE_TO_WRAPPER = {
    "VecNormalize": "whyrl normalises observations and rewards itself, and saves the statistics",
    "VecFrameStack": "the setting frame_stack stacks frames",
}
_PASSIVE_VECTOR_WRAPPERS = ("VecMonitor", "VecCheckNan")


class EnvMixture:
    """The sub-environments of a vector environment as one environment. Each episode's seed picks one.

    `member` is the sub-environment that plays the current episode.
    """

    def __init__(self, env_fns: Sequence[Callable[[], Any]], name: str) -> None:
        self._env_fns, self._name = env_fns, name
        self._members = {0: adapt(env_fns[0](), name)}
        self.member = self._members[0]
        self.observation_space, self.action_space = self.member.observation_space, self.member.action_space

    def select(self, seed: int) -> Any:
        """Return the member that plays the episode of this seed, making it on first use."""
        index = seed % len(self._env_fns)
        if index not in self._members:
            self._members[index] = adapt(self._env_fns[index](), self._name)
        self.member = self._members[index]
        return self.member

    def members(self) -> list[Any]:
        """Return every member, making those that have not played yet."""
        current = self.member
        members = [self.select(index) for index in range(len(self._env_fns))]
        self.member = current
        return members

    def close(self) -> None:
        """Close every member that has been made."""
        for member in self._members.values():
            member.close()


class OldGymAdapter:
    """An environment of the old `gym` package, with its spaces converted to Gymnasium's.

    The names of its attributes set the order of `state_digest`, which checkpoints store: do not rename them.
    """

    def __init__(self, env: Any) -> None:
        from shimmy.openai_gym_compatibility import GymV21CompatibilityV0

        converted = GymV21CompatibilityV0(env=env)
        self.observation_space, self.action_space = converted.observation_space, converted.action_space
        self.env = without_wrappers(env, is_passive_wrapper)  # Gym's checker fails on NumPy 2.
        # Gym 0.26 puts its TimeLimit around any id, though that fails on a step() of four values.
        self.time_limit: int | None = None
        if type(self.env).__name__ == "TimeLimit":
            self.time_limit, self.env = self.env._max_episode_steps, self.env.env

    def __getattr__(self, name: str) -> Any:
        if name == "env" or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.env, name)


def adapt(instance: Any, name: str) -> Any:
    """Return a single environment or an `EnvMixture`, or raise InputError if `instance` is no environment.

    A vector environment is taken apart and whyrl resets each part itself, so autoreset modes do not matter.
    """
    if isinstance(instance, EnvMixture):
        return instance
    if is_vector_env(instance):
        return from_env_fns(_env_fns_of(instance, name), name)
    for attribute in ("reset", "step", "observation_space", "action_space"):
        if getattr(instance, attribute, None) is None:
            raise InputError(
                f"{name} returned {short_repr(instance)}, which has no {attribute}. An environment needs "
                "reset(), step(), observation_space and action_space, as a gymnasium.Env has."
            )
    spaces = (instance.observation_space, instance.action_space)
    is_old_gym = any(base.__module__.startswith("gym.") for space in spaces for base in type(space).__mro__)
    return OldGymAdapter(instance) if is_old_gym else instance


def from_env_fns(env_fns: Sequence[Callable[[], Any]], name: str) -> Any:
    """Return one environment if all `env_fns` are the same function, and otherwise an `EnvMixture`."""
    is_uniform = all(_same_function(env_fn, env_fns[0]) for env_fn in env_fns)
    return adapt(env_fns[0](), name) if is_uniform else EnvMixture(env_fns, name)


def is_vector_env(env: Any) -> bool:
    """Return whether this is a vector environment, of Gymnasium, the old Gym or Stable-Baselines3."""
    return isinstance(env, gymnasium.vector.VectorEnv) or hasattr(type(env), "step_wait")


def innermost(env: Any) -> Any:
    """Return the environment inside all wrappers."""
    return [*wrapper_chain(env.member if isinstance(env, EnvMixture) else env)][-1]


def _env_fns_of(vector_env: Any, name: str) -> list[Callable[[], Any]]:
    """Return a function that makes each sub-environment of a vector environment."""
    while type(vector_env).__name__ in _PASSIVE_VECTOR_WRAPPERS:
        vector_env = vector_env.venv
    if env_fns := vars(vector_env).get("env_fns"):
        return list(env_fns)
    if members := vars(vector_env).get("envs"):  # A DummyVecEnv keeps its members, but not their env_fns.
        return [partial(_identity, member) for member in members]
    class_name = type(vector_env).__name__
    advice = _ALTERNATIVE_TO_WRAPPER.get(
        class_name, "the settings num_envs and workers say how many to run, and where"
    )
    raise InputError(
        f"{name} returns a {class_name}, whose sub-environments whyrl cannot reach. "
        f"Give a single environment; {advice}."
    )


def _identity(env: Any) -> Any:
    return env


def _same_function(first: Any, second: Any) -> bool:
    """Return whether two functions have the same code and bound values, as lambdas in a loop may."""

    def identity(env_fn: Any) -> list[int]:
        if not hasattr(env_fn, "__code__") or hasattr(env_fn, "__self__"):
            return [id(env_fn)]
        bound = [*(env_fn.__defaults__ or ()), *(env_fn.__kwdefaults__ or {}).values()]
        return list(map(id, [env_fn.__code__, *bound, *(env_fn.__closure__ or ())]))

    return identity(first) == identity(second)
