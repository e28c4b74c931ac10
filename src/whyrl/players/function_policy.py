"""The user's function of one observation, as a policy for batches of encoded observations."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from whyrl.core.records import View
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.players.user_function import UserFunction


class FunctionPolicy:
    """The user's function as a policy for encoded observations, which may be real or imagined.

    Attributes:
        is_deterministic: False if `probe` saw two different actions for one observation.
        is_vectorized: True if `probe` saw that the function takes a whole batch.
        can_reset: Whether the function has a `reset()`, which is called before each episode.
        takes_position: Whether the function needs the environment's own state, which an observation lacks.
    """

    def __init__(self, function: Callable[..., Any], env_spaces: Spaces) -> None:
        self._function, self._layout, self._actions = function, env_spaces.observations, env_spaces.actions
        self._checked_function = UserFunction(function, env_spaces.actions.space)
        self.is_vectorized, self.can_reset = False, self._checked_function.can_reset
        self.is_deterministic, self.takes_position = True, self._checked_function.takes_position

    def act(self, view: View) -> np.ndarray:
        """Return the function's action for each observation."""
        action = self._call_on_batch(view) if self.is_vectorized else None
        return self._call_on_each(view) if action is None else action

    def probe(self, view: View) -> None:
        """Test on these observations whether the function is deterministic, and whether it takes a batch.

        If it gives the same actions for a whole batch as one by one, `act` calls it on whole batches.
        """
        action = self._call_on_each(view)
        action_in_reverse = self._call_on_each(View(view.obs[::-1], view.legal[::-1]))[::-1]
        # If every action is the same, a function that misreads a batch could agree by accident.
        if not self._checked_function.takes_mask and np.ptp(action, axis=0).any():
            batch_action = self._call_on_batch(view)
            self.is_vectorized = batch_action is not None and np.allclose(batch_action, action, atol=1e-5)
        self.is_deterministic = np.array_equal(action, action_in_reverse)

    def _call_on_each(self, view: View) -> np.ndarray:
        values = [
            self._actions.flatten(self._checked_function(observation, legal.copy()))
            for observation, legal in zip(self._layout.decode(view.obs), view.legal, strict=True)
        ]
        return self._actions.from_env_values(np.array(values))

    def _call_on_batch(self, view: View) -> np.ndarray | None:
        """Return the actions from one call on the whole batch, or None if that gives no valid actions."""
        observation_space, action_space = self._layout.space, self._actions.space
        if not isinstance(observation_space, spaces.Box) or action_space.shape is None:
            return None
        try:
            with warnings.catch_warnings(action="ignore"):
                batch = view.obs.astype(observation_space.dtype).reshape(-1, *observation_space.shape)
                output = np.asarray(self._function(batch), float)
        except Exception:  # A real fault will be raised again when it is called on one observation.
            return None
        if output.shape != (len(batch), *action_space.shape):
            return None
        values = output.reshape(len(batch), -1)
        low, high = self._actions.bounds
        if not ((low <= values) & (values <= high)).all():
            return None
        return self._actions.from_env_values(values)
