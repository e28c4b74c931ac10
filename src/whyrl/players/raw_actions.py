"""Actions in the environment's own form, and the policies that record and replay them.

A function or a person chooses a member of the action space. Encoding it as a row would round it to float32 or
to a grid, so it travels to a `SingleEnv` unchanged, inside an array of objects.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from whyrl.core.protocols import Policy
from whyrl.core.records import View
from whyrl.core.spaces.actions import ActionLayout


def as_raw_action(action: Any) -> np.ndarray:
    """Return a member of the action space as a batch of one, [1, 1] of dtype object."""
    batch = np.empty((1, 1), object)
    batch[0, 0] = action
    return batch


def to_env_action(action: np.ndarray, actions: ActionLayout) -> Any:
    """Return the member of the action space in a batch of one, which may be encoded or raw."""
    if action.dtype.hasobject:
        return action[0, 0]
    # The common case, several times as quick as `decode`.
    if type(actions.space) is spaces.Discrete and not actions.num_continuous:
        return action.item() + int(actions.space.start)
    return actions.decode(action)[0]


class ReplayPolicy:
    """Repeats the actions of an episode that has been played, given in the environment's own form."""

    def __init__(self, actions: Sequence[Any]) -> None:
        self._actions = actions

    def act(self, view: View) -> np.ndarray:
        """Return the action that was taken at this step."""
        assert view.elapsed is not None
        return as_raw_action(self._actions[view.elapsed[0]])


class RecordingPolicy:
    """Acts as another policy does in one environment, and keeps each episode's actions in `episodes`."""

    def __init__(self, policy: Policy, actions: ActionLayout) -> None:
        self._policy, self._actions = policy, actions
        self.episodes: list[list[Any]] = []

    def act(self, view: View) -> np.ndarray:
        """Return the other policy's action."""
        assert view.elapsed is not None
        if view.elapsed[0] == 0:
            self.episodes.append([])
        action = self._policy.act(view)
        self.episodes[-1].append(to_env_action(action, self._actions))
        return action
