"""The user's function from an observation to an action, called with checks."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from whyrl.core.errors import InputError, RunError, describe_exception, short_repr
from whyrl.core.records import View
from whyrl.core.spaces.tree import leaves
from whyrl.players.raw_actions import as_raw_action


class UserFunction:
    """Calls `function(observation)`, adding `action_mask=` and `position=` if it has those parameters.

    Attributes:
        can_reset: Whether the function is an object, or a method of one, that has a `reset()`.
    """

    def __init__(self, function: Callable[..., Any], action_space: Any) -> None:
        self._function, self._action_space = function, action_space
        parameters = inspect.signature(function).parameters
        self.takes_mask, self.takes_position = "action_mask" in parameters, "position" in parameters
        self._reset = _reset_method(function)
        self.can_reset = self._reset is not None

    def begin_episode(self) -> None:
        """Clear the state of a controller that has one, such as the integral of a PID."""
        if self._reset:
            try:
                self._reset()
            except Exception as error:
                raise RunError(f"The player's reset raised an error. {describe_exception(error)}") from error

    def __call__(self, observation: Any, action_mask: Any = None, position: Any = None) -> Any:
        """Return the function's action, after checking that it is in the action space, if there is one."""
        keywords = {}
        if self.takes_mask:
            keywords["action_mask"] = action_mask
        if self.takes_position:
            keywords["position"] = position
        try:
            action = self._function(observation, **keywords)
        except Exception as error:
            raise RunError(f"The player raised an error. {describe_exception(error)}") from error
        if self._action_space is None:
            return action
        require_in_space(action, self._action_space)
        return with_arrays(action, self._action_space)


class RawFunctionPolicy:
    """The user's function as a policy for a `SingleEnv`. Observations and actions are not encoded."""

    def __init__(self, function: Callable[..., Any], action_space: Any) -> None:
        self._function = UserFunction(function, action_space)

    def act(self, view: View) -> np.ndarray:
        """Return the function's action for the raw observation."""
        assert view.raw is not None
        if view.elapsed is not None and view.elapsed[0] == 0:
            self._function.begin_episode()
        return as_raw_action(self._function(*view.raw))


def _reset_method(function: Callable[..., Any]) -> Callable[[], object] | None:
    """Return the `reset` of a callable object or of a method's object, if it needs no arguments."""
    reset: Any = getattr(getattr(function, "__self__", function), "reset", None)
    try:
        inspect.signature(reset).bind()
    except (TypeError, ValueError):
        return None
    return reset


def with_arrays(action: Any, space: Any) -> Any:
    """Return an action with arrays in place of lists, since an environment may do arithmetic on it."""
    if isinstance(space, spaces.Dict):
        return {key: with_arrays(action[key], part) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(with_arrays, action, space))
    if isinstance(action, list) and not isinstance(space, spaces.Discrete):
        return np.array(action, space.dtype)
    return action


def require_in_space(action: Any, space: Any) -> None:
    """Raise InputError unless `action` has the values of a member of `space`, whatever its type."""
    is_index = isinstance(space, spaces.Discrete) and isinstance(action, int | np.integer)
    if is_index and space.start <= action < space.start + space.n:  # the common case, checked quickly
        return
    for leaf in leaves(space):
        value = leaf.extract(action, "action")
        # People write lists and float64, which a float32 Box would refuse for their type alone.
        converted = value.astype(leaf.space.dtype)
        was_rounded = converted.dtype.kind != "f" and not np.array_equal(converted, value)
        if was_rounded or not leaf.space.contains(converted):
            raise InputError(f"The player chose {short_repr(action)}, which is outside {space}.")
