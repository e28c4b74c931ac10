"""The settings of the algorithms that learn from a log, and of the policies that come from one."""

from collections.abc import Iterator
from typing import ClassVar

from pydantic import Field

from whyrl.config.base import Requirement
from whyrl.config.log_columns import LogColumns
from whyrl.config.log_settings import LogSettings
from whyrl.config.settings import Settings
from whyrl.config.types import Float
from whyrl.core.spaces.env_spaces import Spaces


class LogPolicySettings(Settings):
    """The additional settings of algorithms whose Gaussian policy may have been learned from a log."""

    initial_std: Float = Field(
        default=0.6, gt=0, le=1e6, description="Initial std of continuous actions; 1 is half their range."
    )
    log_columns: LogColumns | None = Field(
        default=None, description="The columns that a policy from a log reads and sets. whyrl fills this in."
    )

    @property
    def policy_columns(self) -> LogColumns | None:
        """The columns that the policy reads and sets, if it comes from a log."""
        return self.log_columns

    @property
    def is_recurrent(self) -> bool:
        """Whether the policy remembers earlier rows."""
        return self.log_columns is not None and self.log_columns.max_history > 0

    def requirements(self, env_spaces: Spaces) -> Iterator[Requirement]:
        """Yield the inherited requirements, and those of a policy from a log."""
        yield from super().requirements(env_spaces)
        yield Requirement(("initial_std",), bool(env_spaces.actions.num_continuous), "continuous actions")
        keys = ("frame_stack", "time_feature", "rnn_hidden_size", "demonstrations")
        yield Requirement(keys, self.log_columns is None, "a policy that does not come from a log")


class OfflineSettings(LogSettings, LogPolicySettings):
    """The additional settings of algorithms that can learn from a log alone."""

    FILES: ClassVar[tuple[str, ...]] = (*Settings.FILES, "data")

    data: str | None = Field(
        default=None, description="The log to learn from. A step is then a gradient step."
    )
    held_out: Float = Field(
        default=0.25, ge=0, le=0.9, description="Fraction of the log that is kept back to judge the policy."
    )

    @property
    def source_name(self) -> str:
        """The log, or else the environment."""
        return self.data or self.env

    def requirements(self, env_spaces: Spaces) -> Iterator[Requirement]:
        """Yield the inherited requirements, and those of the settings that need a log or an environment."""
        yield from super().requirements(env_spaces)
        yield Requirement((*LogSettings.model_fields, "held_out"), self.data is not None, "--data")
        online: tuple[str, ...] = (
            "num_envs",
            "action_grid",
            "ordered_actions",
            "clip_rewards",
            "terminal_on_time_limit",
        )
        online += ("stop_at_return", "stop_below_return", "patience", "baseline_steps")
        yield Requirement(online, self.data is None, "training in an environment")
        scoring: tuple[str, ...] = ("env_args", "max_episode_steps", "success", "workers", "render")
        scoring += ("eval_every", "eval_episodes", "final_episodes", "kept_policies")
        yield Requirement(scoring, bool(self.env), "--env")
