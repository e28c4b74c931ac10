"""Whatever a user's factory makes, as one environment with Gymnasium's spaces."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import gymnasium

from whyrl.core.errors import InputError, short_repr
from whyrl.envs.gym.wrappers import is_passive_wrapper, without_wrappers, wrapper_chain

_INSTEAD_OF_WRAPPER = {
    "VecNormalize": "whyrl normalises observations and rewards itself, and saves the statistics",
    "VecFrameStack": "the setting frame_stack stacks frames",
}
_PASSIVE_VECTOR_WRAPPERS = ("VecMonitor", "VecCheckNan")


class EnvMixture:
    """The members of a vector environment as one environment, in which each episode's seed picks a member."""

    def __init__(self, makers: Sequence[Callable[[], Any]], name: str) -> None:
        self._makers, self._name = makers, name
        self._members = {0: adapt(makers[0](), name)}
        self.member = self._members[0]
        self.observation_space, self.action_space = self.member.observation_space, self.member.action_space

    def select(self, seed: int) -> Any:
        """Return the member that plays the episode of this seed, and make it if this is its first."""
        index = seed % len(self._makers)
        if index not in self._members:
            self._members[index] = adapt(self._makers[index](), self._name)
        self.member = self._members[index]
        return self.member

    def members(self) -> list[Any]:
        """Return every member, making those that have not played yet."""
        playing, every = self.member, [self.select(index) for index in range(len(self._makers))]
        self.member = playing
        return every

    def close(self) -> None:
        for member in self._members.values():
            member.close()


class OldGymAdapter:
    """An environment of the old `gym` package, with its spaces turned into Gymnasium's."""

    def __init__(self, env: Any) -> None:
        from shimmy.openai_gym_compatibility import GymV21CompatibilityV0

        converted = GymV21CompatibilityV0(env=env)
        self.observation_space, self.action_space = converted.observation_space, converted.action_space
        self.env = without_wrappers(env, is_passive_wrapper)  # The old checker fails on NumPy 2.
        # Gym 0.26 puts its TimeLimit around any id, though it cannot take a step of four values.
        is_limited = type(self.env).__name__ == "TimeLimit"
        self.time_limit: int | None = self.env._max_episode_steps if is_limited else None
        self.env = self.env.env if is_limited else self.env

    def __getattr__(self, name: str) -> Any:
        if name == "env" or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.env, name)


def adapt(made: Any, name: str) -> Any:
    """Return one environment or a Mixture. whyrl resets copies itself, so no autoreset mode can matter."""
    if isinstance(made, EnvMixture):
        return made
    if is_vector_env(made):
        return from_env_fns(_member_makers(made, name), name)
    for needed in ("reset", "step", "observation_space", "action_space"):
        if getattr(made, needed, None) is None:
            raise InputError(
                f"{name} gave {short_repr(made)}, which has no {needed}. An environment needs reset(), step(), "
                "observation_space and action_space, as a gymnasium.Env has."
            )
    spaces = (made.observation_space, made.action_space)
    is_old = any(base.__module__.startswith("gym.") for space in spaces for base in type(space).__mro__)
    return OldGymAdapter(made) if is_old else made


def from_env_fns(makers: Sequence[Callable[[], Any]], name: str) -> Any:
    """Return one environment that stands for all the members of a vector environment."""
    is_uniform = all(_same_function(maker, makers[0]) for maker in makers)
    return adapt(makers[0](), name) if is_uniform else EnvMixture(makers, name)


def is_vector_env(env: Any) -> bool:
    """Return whether this is a vector environment, of Gymnasium, the old Gym or Stable-Baselines3."""
    return isinstance(env, gymnasium.vector.VectorEnv) or hasattr(type(env), "step_wait")


def innermost(env: Any) -> Any:
    """Return the object that holds the state, inside any wrappers."""
    return [*wrapper_chain(env.member if isinstance(env, EnvMixture) else env)][-1]


def _member_makers(vector: Any, name: str) -> list[Callable[[], Any]]:
    while type(vector).__name__ in _PASSIVE_VECTOR_WRAPPERS:
        vector = vector.venv
    if makers := vars(vector).get("env_fns"):
        return list(makers)
    if members := vars(vector).get("envs"):  # A DummyVecEnv keeps its members, but not their makers.
        return [partial(_itself, member) for member in members]
    kind = type(vector).__name__
    advice = _INSTEAD_OF_WRAPPER.get(kind, "the settings copies and workers say how many to run, and where")
    raise InputError(
        f"{name} gives a {kind}, whose members whyrl cannot reach. Give a single environment; {advice}."
    )


def _itself(env: Any) -> Any:
    return env


def _same_function(first: Any, second: Any) -> bool:
    """Return whether two makers are one function, as the lambdas of a list comprehension mostly are."""

    def identity(maker: Any) -> list[int]:
        if not hasattr(maker, "__code__") or hasattr(maker, "__self__"):
            return [id(maker)]
        bound = [*(maker.__defaults__ or ()), *(maker.__kwdefaults__ or {}).values()]
        return list(map(id, [maker.__code__, *bound, *(maker.__closure__ or ())]))

    return identity(first) == identity(second)
