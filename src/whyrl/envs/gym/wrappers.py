"""Walking and editing a chain of wrappers, since Gymnasium's wrappers do not forward attributes."""

from collections.abc import Callable, Iterator
from typing import Any

# By name, since Gymnasium, the old Gym and Stable-Baselines3 each have their own.
_PASSIVE_WRAPPERS = ("Autoreset", "Monitor", "OrderEnforcing", "PassiveEnvChecker", "RecordEpisodeStatistics")
_LIBRARIES = ("gym.", "gymnasium.", "stable_baselines3.")


def wrapper_chain(env: Any) -> Iterator[Any]:
    """Yield each wrapper, the outermost first, and then the environment itself."""
    yield env
    if (inner := getattr(env, "env", env)) is not env:
        yield from wrapper_chain(inner)


def is_passive_wrapper(layer: Any) -> bool:
    """Return whether this is a library's wrapper that only records episodes or enforces the call order."""
    return type(layer).__name__ in _PASSIVE_WRAPPERS and type(layer).__module__.startswith(_LIBRARIES)


def without_wrappers(env: Any, is_unwanted: Callable[[Any], bool]) -> Any:
    """Return the environment without the unwanted wrappers. The original chain is not changed."""
    if not any(map(is_unwanted, wrapper_chain(env))):
        return env
    inner = without_wrappers(env.env, is_unwanted)
    if is_unwanted(env):
        return inner
    # A shallow copy of this wrapper, around the new inner chain.
    outer = object.__new__(type(env))
    vars(outer).update(vars(env), env=inner)
    return outer
