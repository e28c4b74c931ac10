"""What can be asked of a decision, and the settings of the model that answers."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, field_validator

from whyrl.causal.settings import CausalSettings
from whyrl.config.settings import Count, Float, Int, split_commas

USUAL_GAMMA = 0.99


class Question(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    horizon: Int = Field(default=5, ge=1, le=100)
    threshold: Float = Field(default=0.1, ge=0, le=1)
    rewards: tuple[str, ...] = ()
    minimal: bool = False
    seed: Int = Field(default=0, ge=0, lt=2**63)

    @field_validator("rewards", mode="before")
    @classmethod
    def _read_rewards(cls, value: Any) -> Any:
        return split_commas(value)


class FitSettings(CausalSettings):
    """A kept model remembers these, and is fitted anew if one is given another value."""

    steps: Annotated[Int, Field(ge=1, le=10**7)] = Field(default=40_000, description="Real steps to collect.")
    data: str | None = Field(default=None, description="Logged transitions to fit to instead: CSV or NPZ.")
    model_updates: Annotated[Int, Field(ge=0, le=10**8)] | None = Field(
        default=None, description="Of the fit. Unset: up to 7,000, for as long as they help."
    )
    forecast_steps: Annotated[Int, Field(ge=0, le=10**7)] | None = Field(
        default=None,
        description="Real steps for a forecaster. Unset: 16 times steps, given chance and sharp events.",
    )
    model_seed: Int = Field(default=0, ge=0, lt=2**63, description="Seeds the collecting and the fit.")


class ExplainSettings(FitSettings):
    model_folder: str | None = Field(
        default=None, description="Where to keep the model. Unset: by the agent."
    )
    draws: Int = Field(
        default=16, ge=2, le=1024, description="Futures that each member imagines of an action."
    )
    gamma: Annotated[Float, Field(ge=0, le=1)] | None = Field(
        default=None, description=f"The discount. Unset: the agent's own, or {USUAL_GAMMA} for a function."
    )
    max_episode_steps: Count | None = Field(
        default=None, description="Cut episodes off after this many steps."
    )
    threads: Annotated[Int, Field(ge=1, le=1024)] | None = Field(
        default=None, description="PyTorch threads of the fit. Unset: one for few variables, else every core."
    )
