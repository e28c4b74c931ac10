"""Noise on a player's actions, for demonstrations and logs."""

import numpy as np

from whyrl.core.spaces.actions import ActionLayout
from whyrl.core.spaces.sampling import random_actions


def add_noise(
    actions: ActionLayout, action: np.ndarray, legal: np.ndarray, noise: float, rng: np.random.Generator
) -> np.ndarray:
    """Return a batch of one action, with Gaussian noise of std `noise` and that chance of a random choice."""
    action, num_choices = action.copy(), len(actions.discrete_sizes)
    if rng.random() < noise:
        action[:, :num_choices] = random_actions(actions, legal, rng)[:, :num_choices]
    if actions.num_continuous:
        action[:, num_choices:] += noise * rng.standard_normal(actions.num_continuous)
    return actions.from_env_values(actions.to_env_values(action))  # This clips it to the bounds.
