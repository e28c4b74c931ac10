"""The settings of the novelty bonus."""

from collections.abc import Iterator
from typing import Annotated

from pydantic import Field

from whyrl.config.base import Requirement, SettingsModel
from whyrl.config.types import scheduled
from whyrl.core.profile import Choice, EnvProfile
from whyrl.core.schedules import Schedule
from whyrl.core.spaces.env_spaces import Spaces

NOVELTY = Choice({"novelty": True}, "random actions rarely meet a reward", unless=("demonstrations",))


class NoveltySettings(SettingsModel):
    """The settings of an algorithm that can add a novelty bonus to the rewards that it learns from."""

    novelty: bool = Field(default=False, description="Add a bonus for reaching rarely seen observations.")
    novelty_weight: Annotated[Schedule, scheduled(0, 1e6)] = Field(
        default=0.05, description="Weight of the novelty bonus, in units of normalised returns."
    )

    def requirements(self, env_spaces: Spaces) -> Iterator[Requirement]:
        """Yield the inherited requirements, and that of the bonus's weight."""
        yield from super().requirements(env_spaces)
        yield Requirement(("novelty_weight",), self.novelty, "novelty=true", enabled_by="novelty")


def needs_novelty(profile: EnvProfile) -> bool:
    """Return whether rewards are sparse, and there are different observations to count."""
    return profile.is_sparse and bool((profile.obs != profile.obs[0]).any())
