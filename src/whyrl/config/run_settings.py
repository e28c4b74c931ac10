"""The settings of a training run: when it ends, and when it evaluates, saves and logs."""

from collections.abc import Iterator
from pathlib import PureWindowsPath
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from whyrl.config.base import Requirement, SettingsModel
from whyrl.config.types import Count, Float, Int
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.task import TaskKind


class LiveChange(BaseModel):
    """New values of live settings, which take effect once the run has taken `step` steps."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    step: Annotated[Int, Field(ge=0)]
    settings: dict[str, JsonValue]


class RunSettings(SettingsModel):
    """What a run trains and for how long, and how often it evaluates, saves checkpoints and logs."""

    algorithm: str = Field(default="", description="The algorithm.")
    preset: str | None = Field(
        default=None,
        description="A named preset, used in place of the environment's. `whyrl list` shows them.",
    )
    steps: Count | None = Field(
        default=200_000, description="Total environment steps, rounded up to a multiple of num_envs."
    )
    minutes: Annotated[Float, Field(gt=0)] | None = Field(
        default=None, description="Time limit of the run, evaluations included."
    )
    stop_at_return: Float | None = Field(
        default=None, description="Stop at the first evaluation whose mean return reaches this."
    )
    stop_below_return: tuple[tuple[Count, Float], ...] = Field(
        default=(),
        description="Pairs [step, return]: from that step on, stop if no evaluation has reached that return.",
    )
    patience: Count | None = Field(
        default=None,
        description="Stop once the score has not risen for this many steps, nor in the run's last third.",
    )
    start_from: str | None = Field(
        default=None, description="A run or policy file whose weights initialize this run."
    )

    eval_every: Count | None = Field(
        default=None, description="Steps between evaluations. Unset: at least ten evaluations in the run."
    )
    eval_episodes: Int = Field(default=10, ge=1, le=10**6, description="Episodes per evaluation.")
    final_episodes: Annotated[Int, Field(ge=1, le=10**6)] | None = Field(
        default=None,
        description="Episodes in the final evaluation. Unset: 100 or more, unless they are slow.",
    )
    baseline_steps: Annotated[Int, Field(ge=0, le=10**12)] | None = Field(
        default=None,
        description="Steps for scoring random and constant actions; 0 is off. Unset: a share of the run.",
    )
    kept_policies: Int = Field(
        default=10, ge=0, description="Number of evaluated policies to keep, evenly spaced over the run."
    )
    checkpoint_seconds: Float = Field(default=60.0, gt=0, description="Seconds between checkpoints.")
    checkpoint_steps: Count | None = Field(
        default=None, description="Also save a checkpoint every this many steps."
    )
    log_steps: Count | None = Field(
        default=None, description="Steps between rows of metrics. Unset: at least 100 rows in the run."
    )
    render: bool = Field(default=False, description="Show an episode after each evaluation.")
    debug: bool = Field(default=False, description="Also log each loss term, and histograms.")
    lograte: Count = Field(default=100, description="Gradient steps between debug logs.")
    threads: Annotated[Int, Field(ge=1, le=1024)] | None = Field(
        default=None, description="PyTorch threads. Unset: one for small networks, else every usable core."
    )
    changes: tuple[LiveChange, ...] = Field(
        default=(), description="Changes made during the run, as `whyrl set` records them."
    )

    @property
    def algorithm_label(self) -> str:
        """The algorithm's name for display: for one in the user's file, without the file's folder."""
        return PureWindowsPath(self.algorithm).name  # It splits at either kind of slash.

    def requirements(self, env_spaces: Spaces) -> Iterator[Requirement]:
        """Yield the requirements of `lograte` and `baseline_steps`."""
        yield from super().requirements(env_spaces)
        yield Requirement(("lograte",), self.debug, "--debug", warn_only=True)
        is_alone = env_spaces.task.kind is TaskKind.SINGLE_AGENT
        yield Requirement(("baseline_steps",), is_alone, "a single-agent environment", warn_only=True)
