"""The rules for short episodes of a fixed length, whose end an agent has to plan for."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from whyrl.core.profile import Choice, EnvProfile
from whyrl.core.spaces.env_spaces import Spaces

_USERS_OWN_PLANNING = ("terminal_on_time_limit", "time_feature", "rnn_hidden_size", "encoder")


def has_finite_horizon(env_spaces: Spaces, profile: EnvProfile, user_settings: Mapping[str, Any]) -> bool:
    """Return whether every episode is equally short, and the user's settings let an agent plan for that."""
    is_short = profile.fixed_length is not None and profile.has_short_episodes
    return is_short and env_spaces.is_plain_vector and user_settings.keys().isdisjoint(_USERS_OWN_PLANNING)


def choose_for_end(profile: EnvProfile) -> Iterator[Choice]:
    """Yield the choice that lets any agent plan for the end, unless the environment already does."""
    length = profile.fixed_length
    assert length is not None
    settings: dict[str, int | bool] = {} if profile.terminates else {"terminal_on_time_limit": True}
    reason = f"every episode ends after {length:,} steps"
    if not _shows_the_time(profile.obs, length):
        settings["time_feature"] = length
        reason += ", which the agent has to count from each reset()"
    if settings:
        yield Choice(settings, reason)


def with_monte_carlo_first(
    algorithms: list[Choice], profile: EnvProfile, user_settings: Mapping[str, Any]
) -> list[Choice]:
    """Return the algorithms with PPO on undiscounted Monte Carlo returns first, if episodes are cheap.

    A critic is slow to learn of a reward that comes many steps after its cost. An agent that bootstraps from
    it drops the costly action first, and then never sees the reward.
    """
    if profile.is_slow or profile.is_sparse:
        return algorithms
    returns = {key: 1.0 for key in ("gamma", "gae_lambda") if key not in user_settings}
    reason = "episodes are short and cheap, so it can learn from the whole return of each"
    others = [choice for choice in algorithms if choice.settings["algorithm"] != "ppo"]
    return [Choice({"algorithm": "ppo"} | returns, reason), *others]


def _shows_the_time(obs: np.ndarray, length: int) -> bool:
    """Return whether an entry of `obs` [steps, size] tells the steps apart, alike in every episode."""
    episodes = obs[: len(obs) // length * length].reshape(-1, length, obs.shape[1])
    if length == 1 or len(episodes) < 2:
        return length == 1
    is_alike = (episodes == episodes[0]).all(axis=(0, 1))
    is_distinct = np.diff(np.sort(episodes[0], axis=0), axis=0).all(axis=0)
    return bool((is_alike & is_distinct).any())
