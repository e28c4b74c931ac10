"""The settings of the algorithms that can relabel goals in hindsight."""

from collections.abc import Iterator

from pydantic import Field

from whyrl.config.base import Requirement
from whyrl.config.settings import Settings
from whyrl.config.types import Count, Float
from whyrl.core.spaces.env_spaces import Spaces


class HindsightSettings(Settings):
    """The additional settings of algorithms whose agent takes a `GoalReward` as `goal_reward`."""

    hindsight_fraction: Float = Field(
        default=0.0, ge=0, le=1, description="Fraction of a batch that gets a goal achieved later; 0 is off."
    )
    stall_steps: Count | None = Field(
        default=None,
        description="Truncate a training episode after this many steps without a new highest reward.",
    )

    def requirements(self, env_spaces: Spaces) -> Iterator[Requirement]:
        """Yield the inherited requirements, and those of the settings for goals and of `n_step`."""
        yield from super().requirements(env_spaces)
        goals = "a method compute_reward, and vectors achieved_goal and desired_goal in the observation"
        yield Requirement(("hindsight_fraction", "stall_steps"), env_spaces.has_goals, goals)
        yield Requirement(("n_step",), not self.hindsight_fraction, "hindsight_fraction=0", warn_only=True)
