"""The settings of `whyrl discover`."""

from typing import Annotated

from pydantic import Field, JsonValue

from whyrl.causal.settings import CausalSettings
from whyrl.config.log_settings import LogSettings
from whyrl.config.types import Count, Float, Int

DEFAULT_STEPS = 20_000


class DiscoverySettings(LogSettings, CausalSettings):
    """The causal settings, and how `whyrl discover` gets its data and tests its world model."""

    model_config = CausalSettings.model_config

    faint_edges: bool = Field(
        default=True, description=CausalSettings.model_fields["faint_edges"].description
    )
    env_args: dict[str, JsonValue] = Field(
        default={}, description="Arguments of the environment's constructor."
    )
    steps: Annotated[Int, Field(ge=1, le=10**7)] | None = Field(
        default=None, description=f"Steps to collect ({DEFAULT_STEPS:,}), or logged steps to use (all)."
    )
    seed: Int = Field(default=0, ge=0, lt=2**63, description="Seeds every random stream.")
    max_episode_steps: Count | None = Field(
        default=None, description="Truncate episodes after this many steps."
    )
    agent: str | None = Field(
        default=None, description="The agent that collects the steps. Unset: random actions."
    )
    explore: Annotated[Float, Field(ge=0, le=1)] | None = Field(
        default=None, description="The agent's probability of a random action. Unset: drawn per episode."
    )
    threads: Annotated[Int, Field(ge=1, le=1024)] | None = Field(
        default=None, description="PyTorch threads. Unset: one for few variables, else every core."
    )
    fit: bool = Field(default=False, description="Also fit a world model, and report on it.")
    model_updates: Int = Field(default=2000, ge=1, le=10**8, description="Gradient steps of that fit.")
    held_out: Float = Field(
        default=0.1, gt=0, lt=1, description="Fraction of the steps held out to test the world model."
    )
    stages: Int = Field(
        default=1,
        ge=1,
        le=1000,
        description="Repeat discovery and the fit on this many growing parts of the data.",
    )
    salience: Float = Field(
        default=0.1, gt=0, le=1, description="Minimum weight of a parent in the action influence model."
    )
