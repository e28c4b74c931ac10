"""The rule for short episodes of a fixed length, whose end an agent has to plan for."""

from collections.abc import Iterator

import numpy as np

from whyrl.core.profile import Choice, EnvProfile
from whyrl.core.spaces.env_spaces import Spaces

_MAX_LENGTH = 100  # the horizon of gamma=0.99; in a longer episode, few steps are near the end


def choose_for_fixed_length(env_spaces: Spaces, profile: EnvProfile) -> Iterator[Choice]:
    """Yield the choices that make an agent plan for the end, if every episode is equally short."""
    length = profile.fixed_length
    if length is None or length > _MAX_LENGTH or not env_spaces.is_plain_vector:
        return
    settings: dict[str, int | bool] = {} if profile.terminates else {"terminal_on_time_limit": True}
    if not _shows_the_time(profile.obs, length):
        settings["time_feature"] = length
    if settings:
        reason = f"every episode ends after {length:,} steps, and later rewards are never scored"
        yield Choice(settings, reason, unless=("rnn_hidden_size", "encoder"))


def _shows_the_time(obs: np.ndarray, length: int) -> bool:
    """Return whether an entry of `obs` [steps, size] tells the steps apart, alike in every episode."""
    episodes = obs[: len(obs) // length * length].reshape(-1, length, obs.shape[1])
    if length == 1 or len(episodes) < 2:
        return length == 1
    is_alike = (episodes == episodes[0]).all(axis=(0, 1))
    is_distinct = np.diff(np.sort(episodes[0], axis=0), axis=0).all(axis=0)
    return bool((is_alike & is_distinct).any())
