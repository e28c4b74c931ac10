"""The settings of the algorithms that can start from a demonstration."""

from collections.abc import Iterator
from typing import Any, ClassVar

from pydantic import Field

from whyrl.config.base import Requirement
from whyrl.config.log_settings import LogSettings, names_log
from whyrl.config.settings import Settings
from whyrl.config.types import Float, Int
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.task import TaskKind


class DemonstrationSettings(LogSettings, Settings):
    """The additional settings of algorithms whose agent is a `DemonstrationLearner`."""

    FILES: ClassVar[tuple[str, ...]] = (*Settings.FILES, "demonstrations")

    WITH_DEMONSTRATIONS: ClassVar[dict[str, Any]] = {}
    """The defaults that change when there are demonstrations. They win over a preset."""

    demonstrations: str | None = Field(
        default=None, description="A controller to start from: file.py:function, a run, a policy or a log."
    )
    demonstration_steps: Int = Field(
        default=5000, ge=2, le=10**8, description="Steps that the controller plays before training."
    )
    demonstration_noise: Float = Field(
        default=0.2,
        ge=0,
        le=1,
        description="Std of the noise on the later half of its actions, or chance of a random one.",
    )
    pretraining_updates: Int = Field(
        default=2000,
        ge=1,
        le=10**8,
        description="Gradient steps on the demonstrations before the first step.",
    )
    imitation_weight: Float = Field(
        default=1.0, ge=0, le=1e6, description="Initial weight of the loss that imitates the controller."
    )
    imitation_half_life: Int = Field(
        default=2000, ge=1, description="Environment steps after which imitation_weight has halved."
    )

    def defaults_with_demonstrations(self, env_spaces: Spaces) -> dict[str, Any]:
        """Return `WITH_DEMONSTRATIONS`, with any that depend on the spaces."""
        return self.WITH_DEMONSTRATIONS

    def requirements(self, env_spaces: Spaces) -> Iterator[Requirement]:
        """Yield the inherited requirements, and those of the settings for demonstrations."""
        yield from super().requirements(env_spaces)
        is_single_agent = env_spaces.task.kind is TaskKind.SINGLE_AGENT
        yield Requirement(("demonstrations",), is_single_agent, "an environment with one player")
        yield Requirement(
            ("demonstrations",), not self.is_recurrent, "a policy that has no GRU, as with frame_stack=4"
        )
        is_log = names_log(self.demonstrations)
        yield Requirement(tuple(LogSettings.model_fields), is_log, "a log, given as --demonstrations")
        yield Requirement(("demonstration_noise",), not is_log, "a controller that plays, and not a log")
        keys = (
            *("demonstration_steps", "demonstration_noise", "pretraining_updates"),
            *("imitation_weight", "imitation_half_life"),
        )
        yield Requirement(
            keys, self.demonstrations is not None, "--demonstrations", enabled_by="demonstrations"
        )
