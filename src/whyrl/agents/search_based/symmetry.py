"""A position turned or mirrored is as good a lesson as the one that was played."""

import numpy as np

from whyrl.core.rules import Symmetries


class RandomSymmetry:
    """A random symmetry for each row of a batch. Arrays are [batch, ...], or [time, batch, ...]."""

    def __init__(self, symmetries: Symmetries, rows: int, rng: np.random.Generator) -> None:
        chosen, self._rows = rng.integers(len(symmetries.action), size=rows), np.arange(rows)[:, None]
        self._entries, self._actions = symmetries.observation[chosen], symmetries.action[chosen]

    def observations(self, obs: np.ndarray) -> np.ndarray:
        # A row may hold each entry as several bytes.
        entries = obs.reshape(*obs.shape[:-1], self._entries.shape[1], -1)
        return np.ascontiguousarray(entries[..., self._rows, self._entries, :]).reshape(obs.shape)

    def per_action(self, values: np.ndarray) -> np.ndarray:
        """For what has a value for each action, such as a mask or a policy."""
        return np.ascontiguousarray(values[..., self._rows, self._actions])

    def actions(self, action: np.ndarray) -> np.ndarray:
        return self._actions.argsort(1)[self._rows[:, 0], action]
