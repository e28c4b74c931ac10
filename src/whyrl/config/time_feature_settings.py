"""The setting by which an agent sees the time within an episode."""

from collections.abc import Iterator

from pydantic import Field

from whyrl.config.base import Requirement
from whyrl.config.settings import Settings
from whyrl.config.types import Count
from whyrl.core.spaces.env_spaces import Spaces


class TimeFeatureSettings(Settings):
    """The additional setting of algorithms whose agent and policy can be wrapped to see the time."""

    time_feature: Count | None = Field(
        default=None, description="The length of every episode, for the networks to see how much has elapsed."
    )

    @property
    def has_memory(self) -> bool:
        """Whether the policy has a recurrent state, or counts its steps."""
        return self.is_recurrent or self.time_feature is not None

    def requirements(self, env_spaces: Spaces) -> Iterator[Requirement]:
        """Yield the inherited requirements, and those of `time_feature`."""
        yield from super().requirements(env_spaces)
        is_plain = not (self.is_recurrent or self.encoder)
        yield Requirement(("time_feature",), is_plain, "a network that has no GRU and no encoder")
        plain_vector = "a one-player task whose observation has no image and no goal"
        yield Requirement(("time_feature",), env_spaces.is_plain_vector, plain_vector)
