"""DQN's settings for an environment, chosen from how it behaves."""

from collections.abc import Iterator

from whyrl.agents.discount import choose_goal_discount
from whyrl.config.hindsight_settings import HINDSIGHT
from whyrl.core.profile import Choice, EnvProfile
from whyrl.core.spaces.env_spaces import Spaces


def choices_for(env_spaces: Spaces, profile: EnvProfile) -> Iterator[Choice]:
    """Yield the settings for an environment with goals."""
    if env_spaces.has_goals:
        yield HINDSIGHT
        yield choose_goal_discount(profile)
        yield Choice({"updates_per_rollout": 16}, "each step is learned from for many goals")
