"""The user's function of one observation, as a policy for batches."""

import inspect
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from whyrl.core.errors import InputError, short_repr
from whyrl.core.records import View
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.players.baselines import ScriptedPlayer


class FunctionPolicy:
    def __init__(self, function: Callable[..., Any], env_spaces: Spaces) -> None:
        self._function, self._layout, self._actions = function, env_spaces.observations, env_spaces.actions
        self._player = ScriptedPlayer(function, env_spaces.actions)
        self._takes_mask = "action_mask" in inspect.signature(function).parameters
        self._takes_batches, self.is_deterministic = False, True

    def act(self, view: View) -> np.ndarray:
        action = self._all_at_once(view) if self._takes_batches else None
        return self._one_by_one(view) if action is None else action

    def inspect(self, view: View) -> dict[str, Any]:
        return {}

    def probe(self, view: View) -> None:
        """Sees whether it always answers these alike. If it does for all at once too, it will be asked so."""
        first = self._one_by_one(view)
        again = self._one_by_one(View(view.obs[::-1], view.legal[::-1]))[::-1]
        # Where every answer is the same, a function that misreads a batch could agree by luck.
        if not self._takes_mask and np.ptp(first, axis=0).any():
            together = self._all_at_once(view)
            self._takes_batches = together is not None and np.allclose(together, first, atol=1e-5)
        self.is_deterministic = np.array_equal(first, again)

    def require_legal(self, action: np.ndarray, legal: np.ndarray) -> None:
        for row in np.flatnonzero(~self._actions.is_legal(action, legal)):
            raise InputError(
                f"The policy chose {short_repr(self._actions.decode(action)[row])}, which is not legal there. "
                "Give the function a parameter action_mask, and choose an action that it allows."
            )

    def _one_by_one(self, view: View) -> np.ndarray:
        pairs = zip(self._layout.decode(view.obs), view.legal, strict=True)
        chosen = [self._player.act(observation, legal.copy()) for observation, legal in pairs]
        return self._actions.from_env_values(np.array([self._actions.flatten(action) for action in chosen]))

    def _all_at_once(self, view: View) -> np.ndarray | None:
        observed, acted, (low, high) = self._layout.space, self._actions.space, self._actions.bounds
        if not isinstance(observed, spaces.Box) or acted.shape is None:
            return None
        try:
            with warnings.catch_warnings(action="ignore"):
                batch = view.obs.astype(observed.dtype).reshape(-1, *observed.shape)
                answer = np.asarray(self._function(batch), float)
        except Exception:  # It was written for one observation, or will say so when it is given one.
            return None
        if answer.shape != (len(batch), *acted.shape):
            return None
        values = answer.reshape(len(batch), -1)
        return self._actions.from_env_values(values) if ((low <= values) & (values <= high)).all() else None
