"""A position turned or mirrored is as good a lesson as the one that was played."""

import numpy as np

from whyrl.core.rules import Symmetries


def turn_at_random(
    symmetries: Symmetries, obs: np.ndarray, legal: np.ndarray, policy: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    chosen, rows = rng.integers(len(symmetries.action), size=len(obs)), np.arange(len(obs))[:, None]
    # A row may hold each entry as several bytes.
    entries = obs.reshape(len(obs), symmetries.observation.shape[1], -1)
    turned, actions = entries[rows, symmetries.observation[chosen]], symmetries.action[chosen]
    return turned.reshape(obs.shape), legal[rows, actions], policy[rows, actions]
