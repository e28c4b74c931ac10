"""Players of one episode at a time that do not learn: `random`, `first`, and the user's own function."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from whyrl.core.errors import InputError, RunError, describe_exception, short_repr
from whyrl.core.spaces.actions import ActionLayout
from whyrl.core.spaces.sampling import lowest_actions, random_actions
from whyrl.core.spaces.tree import leaves


class FixedPlayer:
    """`random` draws legal actions evenly; `first` takes the lowest."""

    def __init__(self, name: str, actions: ActionLayout, seed: int) -> None:
        self._is_random, self._actions, self._seed = name == "random", actions, seed
        self._episodes = 0
        self.reset()

    def reset(self) -> None:
        self._rng = np.random.default_rng([self._seed, self._episodes])
        self._episodes += 1

    def act(self, observation: Any, action_mask: Any = None, *, position: Any = None) -> Any:
        actions, legal = self._actions, self._actions.encode_mask(action_mask)[None]
        if action_mask is not None and not actions.has_legal_action(legal[0]):
            raise RunError("The action mask leaves no legal action, but the episode is not over.")
        chosen = (
            random_actions(actions, legal, self._rng) if self._is_random else lowest_actions(actions, legal)
        )
        return actions.decode(chosen)[0]


class ScriptedPlayer:
    """Calls `function(observation)`, adding `action_mask=` and `position=` if it has such parameters."""

    def __init__(self, function: Callable[..., Any], actions: ActionLayout) -> None:
        self._function, self._actions = function, actions
        self._parameters = inspect.signature(function).parameters

    def reset(self) -> None:
        pass

    def act(self, observation: Any, action_mask: Any = None, *, position: Any = None) -> Any:
        try:
            offered = {"action_mask": action_mask, "position": position}
            action = self._function(
                observation, **{k: v for k, v in offered.items() if k in self._parameters}
            )
        except Exception as error:
            raise RunError(f"The player raised an error. {describe_exception(error)}") from error
        for leaf in leaves(self._actions.space):
            value = leaf.extract(action, "action")
            # People write lists and float64, which a float32 Box would refuse for their type alone.
            typed = value.astype(leaf.space.dtype)
            if not leaf.space.contains(typed) or (
                typed.dtype.kind != "f" and not np.array_equal(typed, value)
            ):
                raise InputError(
                    f"The player chose {short_repr(action)}, which is outside {self._actions.space}."
                )
        return action


class Retracing:
    """Makes the moves of an episode that has been played."""

    def __init__(self, moves: list[Any]) -> None:
        self._moves = moves
        self.reset()

    def reset(self) -> None:
        self._left = iter(self._moves)

    def act(self, observation: Any, action_mask: Any = None, *, position: Any = None) -> Any:
        return next(self._left)
