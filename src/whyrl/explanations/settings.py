"""The options of a question, and the settings of the simulator or the world model that answers it."""

import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from whyrl.causal.settings import CausalSettings
from whyrl.config.log_settings import LogSettings
from whyrl.config.types import Count, Float, Int, split_commas

DEFAULT_GAMMA = 0.99


class Question(BaseModel):
    """What the user asks about. `whyrl.explain` documents each field."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    step: Any = None  # `step` and `why_not` can be validated only against an episode.
    why_not: Any = None
    observation: Any = None
    method: Literal["auto", "simulator", "model"] = "auto"
    horizon: Int = Field(default=5, ge=1, le=100)
    threshold: Float = Field(default=0.1, ge=0, le=1)
    rewards: tuple[str, ...] = ()
    minimal: bool = False
    verify: bool = False
    moments: bool = False
    seed: Int = Field(default=0, ge=0, lt=2**63)
    moves: str | tuple[int, ...] | None = None
    refit: bool = False

    @property
    def given_moves(self) -> Sequence[str | int]:
        """Each of the `moves`, by its name or its number."""
        if not isinstance(self.moves, str):
            return self.moves or ()
        # Spaces, commas and semicolons separate moves, except inside parentheses as in x(1,2).
        return re.findall(r"(?:\([^()]*\)|[^\s,;])+", self.moves)

    @field_validator("rewards", mode="before")
    @classmethod
    def _split_rewards(cls, value: Any) -> Any:
        return split_commas(value)


class FitSettings(LogSettings, CausalSettings):
    """The settings of a fit. They are saved with the cached model, which is refitted if one changes."""

    steps: Annotated[Int, Field(ge=1, le=10**7)] = Field(
        default=40_000,
        description="Environment steps to collect for the world model; fewer if they are slow.",
    )
    data: str | None = Field(default=None, description="A log to fit to, instead of collecting.")
    model_updates: Annotated[Int, Field(ge=0, le=10**8)] | None = Field(
        default=None, description="Gradient steps of the fit. Unset: up to 7,000, with early stopping."
    )
    forecast_steps: Annotated[Int, Field(ge=0, le=10**7)] | None = Field(
        default=None,
        description="Environment steps to collect for a forecaster, a second model for abrupt events. "
        "Unset: 16 times steps if the environment is stochastic and has such events, else none.",
    )
    calibration_episodes: Int = Field(
        default=60,
        ge=9,
        le=10_000,
        description="Held-out episodes that set the width of the model's intervals.",
    )
    model_seed: Int = Field(default=0, ge=0, lt=2**63, description="The seed of data collection and the fit.")


class ExplainSettings(FitSettings):
    """All the settings of `whyrl explain`."""

    seconds: Annotated[Float, Field(gt=0, le=10**6)] | None = Field(
        default=None,
        description="Time limit for one why-not's real rollouts. Unset: 1.5, or up to 60 for slow steps.",
    )
    model_folder: str | None = Field(
        default=None, description="The folder in which the world model is cached. Unset: beside the agent."
    )
    draws: Int = Field(
        default=16, ge=2, le=1024, description="Imagined rollouts per action and ensemble member."
    )
    gamma: Annotated[Float, Field(ge=0, le=1)] | None = Field(
        default=None,
        description=f"The discount factor. Unset: the agent's own, or {DEFAULT_GAMMA} for a function.",
    )
    max_episode_steps: Count | None = Field(
        default=None, description="Truncate episodes after this many steps."
    )
    threads: Annotated[Int, Field(ge=1, le=1024)] | None = Field(
        default=None,
        description="PyTorch threads for the fit. Unset: one if there are few variables, else every core.",
    )
