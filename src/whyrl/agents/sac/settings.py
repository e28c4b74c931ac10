"""The settings of SAC."""

import math
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field, field_validator

from whyrl.agents.algorithm import ActorRole, Algorithm
from whyrl.agents.sac.choices import choices_for
from whyrl.config.base import Requirement
from whyrl.config.cost_settings import CostSettings
from whyrl.config.demonstration_settings import DemonstrationSettings
from whyrl.config.hindsight_settings import HindsightSettings
from whyrl.config.settings import Settings
from whyrl.config.time_feature_settings import TimeFeatureSettings
from whyrl.config.types import Count, Float, Int, scheduled, split_commas
from whyrl.core.schedules import Schedule
from whyrl.core.spaces.env_spaces import Spaces

MIN_LOG_STD, MAX_LOG_STD = -5.0, 1.0  # of the Gaussian, before tanh squashes it
# tanh never reaches 1, so its range is stretched past the action's bounds and then clipped to them.
ACTION_STRETCH = 1.1
# The entropy of one entry lies between those of a uniform action and of the narrowest Gaussian.
_MAX_ENTROPY = math.log(2)
_MIN_ENTROPY = MIN_LOG_STD + 0.5 * math.log(math.tau * math.e)
_ENTROPY_MARGIN = 0.05  # A squashed Gaussian only approaches either limit.
_DEFAULT_REPLAY_BYTES = 10**9
_MIN_DEMONSTRATION_STEPS, _DEMONSTRATION_STEPS_PER_INPUT = 2000, 250
_MAX_TINY_INPUTS = 6  # of a critic; up to here, networks of half the width are used

_Widths = Annotated[tuple[Annotated[Int, Field(ge=2, le=4096)], ...], BeforeValidator(split_commas)]


class SACSettings(DemonstrationSettings, HindsightSettings, TimeFeatureSettings, CostSettings):
    """The settings of soft actor-critic."""

    LIVE: ClassVar = ("learning_rate", "entropy_weight", "target_entropy", "updates_per_step")
    ARCHITECTURE_SETTINGS: ClassVar = (
        *Settings.ARCHITECTURE_SETTINGS,
        "critic_hidden",
        "num_critics",
        "time_feature",
    )
    WITH_DEMONSTRATIONS: ClassVar = {
        "learning_starts": 0,
        "num_envs": 4,
        "updates_per_step": 1,
        "initial_entropy_weight": 0.3,
        "target_entropy": -1.0,
        "n_step": 5,
        "imitation_weight": 2,
        "imitation_half_life": 500,
        "demonstration_noise": 0.4,
    }
    NAME_SUGGESTIONS: ClassVar = Settings.NAME_SUGGESTIONS | {
        "ent_coef": "entropy_weight",
        "alpha": "entropy_weight",
        "gradient_steps": "updates_per_step",
        "utd": "updates_per_step",
        "n_critics": "num_critics",
        "use_sde": "noise_timescale",
    }

    algorithm: Literal["sac"] = Field(default="sac", description="The algorithm.")
    buffer_size: Count = Field(default=1_000_000, description="Transitions that the replay buffer holds.")
    learning_starts: Int = Field(default=1000, ge=0, description="Steps to collect before the first update.")
    updates_per_step: Float = Field(
        default=0.25, gt=0, le=1000, description="Gradient steps for each environment step (the UTD ratio)."
    )
    n_step: Int = Field(
        default=3, ge=1, le=1000, description="Rewards summed before bootstrapping; 1 is off."
    )
    num_critics: Int = Field(
        default=2, ge=1, le=10, description="Number of critics; the lowest value is used."
    )
    critic_hidden: _Widths = Field(
        default=(128, 128), min_length=1, max_length=16, description="Sizes of each critic's hidden layers."
    )
    tau: Float = Field(
        default=0.02, gt=0, le=1, description="Rate of Polyak averaging of the target critics."
    )
    policy_tau: Float = Field(
        default=0.01, gt=0, le=1, description="The saved policy averages the actor at this rate; 1 is off."
    )
    policy_delay: Int = Field(default=2, ge=1, le=100, description="Critic updates for each actor update.")
    entropy_weight: Annotated[Schedule, scheduled(0, 1e3)] | None = Field(
        default=None, description="Weight of the entropy bonus (alpha). Unset: tuned to meet target_entropy."
    )
    initial_entropy_weight: Float = Field(
        default=0.3, gt=0, le=1e3, description="Where a tuned weight starts, in units of a step's reward."
    )
    target_entropy: Annotated[Schedule, scheduled(-1e6, 1e6)] = Field(
        default=-1.0, description="Target entropy for each entry of the action, scaled to [-1, 1], in nats."
    )
    entropy_in_target: bool = Field(
        default=False, description="Include the entropy bonus in the critics' target, as the paper does."
    )
    noise_timescale: Float = Field(
        default=1.0,
        ge=1,
        le=1e6,
        description="Exploration noise lasts for up to this many steps; 1 is white.",
    )
    weight_decay: Float = Field(default=0.01, ge=0, le=100, description="Decoupled weight decay of AdamW.")

    @field_validator("target_entropy")
    @classmethod
    def _check_target_entropy(cls, schedule: Schedule) -> Schedule:
        low, high = _MIN_ENTROPY + _ENTROPY_MARGIN, _MAX_ENTROPY - _ENTROPY_MARGIN
        values = [value for _, value in schedule] if isinstance(schedule, tuple) else [schedule]
        if not all(low <= value <= high for value in values):
            raise ValueError(
                f"is for each entry of the action, and no policy can meet it outside a range. "
                f"It should be between {low:.2f} and {high:.2f}"
            )
        return schedule

    def defaults_with_demonstrations(self, env_spaces: Spaces) -> dict[str, Any]:
        """Return those defaults. SAC gains more from its own steps, so its demonstration is short."""
        steps = max(_MIN_DEMONSTRATION_STEPS, _DEMONSTRATION_STEPS_PER_INPUT * env_spaces.observations.size)
        is_shorter = steps < DemonstrationSettings.model_fields["demonstration_steps"].default
        return self.WITH_DEMONSTRATIONS | ({"demonstration_steps": steps} if is_shorter else {})

    def requirements(self, env_spaces: Spaces) -> Iterator[Requirement]:
        """Yield what each setting that does not always apply needs in order to have an effect."""
        yield from super().requirements(env_spaces)
        is_tuned = self.entropy_weight is None
        tuning = ("target_entropy", "initial_entropy_weight")
        yield Requirement(tuning, is_tuned, "entropy_weight=none", enabled_by="entropy_weight")

    @property
    def acts_during_updates(self) -> bool:
        """Whether the next action is chosen before the updates that are due, which it always is."""
        return True

    @property
    def replay_ratio(self) -> float:
        """The number of transitions that are sampled for each one that is collected."""
        return self.updates_per_step * self.batch_size


def defaults_for(env_spaces: Spaces) -> dict[str, Any]:
    """Return the default settings that depend on the environment's spaces."""
    observations = env_spaces.observations
    is_tiny = not observations.images and observations.size + env_spaces.actions.width <= _MAX_TINY_INPUTS
    widths = [64, 64] if is_tiny else [128, 128]
    return {
        "steps": 200_000,
        "num_envs": 16,
        "rollout_steps": 1,
        "batch_size": 128,
        "hidden": widths,
        "critic_hidden": widths,
        "activation": "relu",
        "learning_rate": [[0, 2e-3], ["30%", 1e-3], ["100%", 1e-4]],
        "max_grad_norm": None,
        "buffer_size": max(1000, min(1_000_000, _DEFAULT_REPLAY_BYTES // env_spaces.replay_bytes)),
    }


ALGORITHM = Algorithm(
    "Soft actor-critic, for continuous actions",
    SACSettings,
    defaults_for,
    "whyrl.agents.sac.agent:SAC",
    "whyrl.agents.sac.policy:SACPolicy",
    needs_continuous_action=True,
    choices_for=choices_for,
    actor_role=ActorRole(("policy", "actor", "updates"), updates_setting=None),
)
