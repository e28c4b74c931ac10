"""Gymnasium's wrappers do not pass attributes on, so whoever wants one looks at each layer."""

from collections.abc import Callable, Iterator
from typing import Any

# By name, since Gymnasium, the old Gym and Stable-Baselines3 each have their own.
_PASSIVE = ("Autoreset", "Monitor", "OrderEnforcing", "PassiveEnvChecker", "RecordEpisodeStatistics")
_LIBRARIES = ("gym.", "gymnasium.", "stable_baselines3.")


def wrapper_chain(env: Any) -> Iterator[Any]:
    """The outermost first."""
    yield env
    if (inner := getattr(env, "env", env)) is not env:
        yield from wrapper_chain(inner)


def is_passive_wrapper(layer: Any) -> bool:
    """Return whether this is a library's wrapper that only watches an episode, or guards its ends."""
    return type(layer).__name__ in _PASSIVE and type(layer).__module__.startswith(_LIBRARIES)


def without_wrappers(env: Any, is_unwanted: Callable[[Any], bool]) -> Any:
    """Return the environment without some of its wrappers. The given one is left as it is."""
    if not any(map(is_unwanted, wrapper_chain(env))):
        return env
    inner = without_wrappers(env.env, is_unwanted)
    if is_unwanted(env):
        return inner
    outer = object.__new__(type(env))
    vars(outer).update(vars(env), env=inner)
    return outer
