"""Data augmentation by the symmetries of a board: its rotations and reflections."""

import numpy as np

from whyrl.core.rules import Symmetries


class RandomSymmetry:
    """A random symmetry for each element of a batch. Its methods take [batch, ...] or [time, batch, ...]."""

    def __init__(self, symmetries: Symmetries, batch_size: int, rng: np.random.Generator) -> None:
        symmetry = rng.integers(len(symmetries.action), size=batch_size)
        self._rows = np.arange(batch_size)[:, None]
        self._obs_permutation = symmetries.observation[symmetry]  # [batch, observation entries]
        self._action_permutation = symmetries.action[symmetry]  # [batch, actions]

    def observations(self, obs: np.ndarray) -> np.ndarray:
        """Return the flat observations of the transformed boards."""
        # A flat observation may store each entry as several bytes.
        num_entries = self._obs_permutation.shape[1]
        entries = np.ascontiguousarray(obs).view(f"u{obs.shape[-1] * obs.itemsize // num_entries}")
        sources = self._rows * num_entries + self._obs_permutation
        return entries.reshape(*obs.shape[:-2], -1).take(sources, -1).view(obs.dtype)

    def per_action(self, values: np.ndarray) -> np.ndarray:
        """Return the transform of an array with one value for each action, such as a mask or a policy."""
        return np.ascontiguousarray(values[..., self._rows, self._action_permutation])

    def actions(self, action: np.ndarray) -> np.ndarray:
        """Return the indices of the same moves on the transformed boards."""
        return self._action_permutation.argsort(1)[self._rows[:, 0], action]
