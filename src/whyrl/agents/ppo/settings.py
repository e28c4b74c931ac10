"""The settings of PPO."""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, model_validator

from whyrl.agents.algorithm import Algorithm
from whyrl.agents.novelty.settings import NoveltySettings
from whyrl.agents.ppo.choices import choices_for
from whyrl.config.base import Requirement
from whyrl.config.cost_settings import CostSettings
from whyrl.config.demonstration_settings import DemonstrationSettings
from whyrl.config.offline_settings import LogPolicySettings
from whyrl.config.settings import Settings
from whyrl.config.time_feature_settings import TimeFeatureSettings
from whyrl.config.types import Float, Int, scheduled
from whyrl.core.schedules import Schedule
from whyrl.core.spaces.env_spaces import Spaces


class BasePPOSettings(LogPolicySettings):
    """The settings that PPO and causal PPO share."""

    LIVE: ClassVar[tuple[str, ...]] = ("learning_rate", "entropy_weight", "clip_range", "kl_penalty")
    NAME_SUGGESTIONS: ClassVar[dict[str, str]] = Settings.NAME_SUGGESTIONS | {
        "n_epochs": "epochs",
        "ent_coef": "entropy_weight",
        "entropy": "entropy_weight",
        "vf_coef": "value_weight",
    }

    epochs: Int = Field(default=8, ge=1, le=1000, description="Passes over each rollout.")
    gae_lambda: Float = Field(
        default=0.95, ge=0, le=1, description="Lambda of GAE: 0 is one-step TD, and 1 is Monte Carlo."
    )
    clip_range: Annotated[Schedule, scheduled(0, 10)] | None = Field(
        default=0.2, description="Clip the probability ratio to within this of 1; none is off."
    )
    kl_penalty: Annotated[Schedule, scheduled(0, 1e6)] = Field(
        default=0.0, description="Weight of the KL divergence from the policy that collected the data."
    )
    kl_target: Annotated[Float, Field(gt=0)] | None = Field(
        default=None, description="Double or halve the KL penalty to hold the divergence near this."
    )
    entropy_weight: Annotated[Schedule, scheduled(0, 1e3)] = Field(
        default=0.0, description="Weight of the entropy bonus."
    )
    value_weight: Float = Field(default=0.5, ge=0, description="Weight of the critic's loss.")
    normalize_advantages: bool = Field(default=True, description="Standardise advantages over each rollout.")

    @model_validator(mode="after")
    def _check_kl_target(self) -> "BasePPOSettings":
        if self.kl_target is not None and self.kl_penalty == 0:
            raise ValueError(
                "kl_target adapts kl_penalty, which is 0. Give it an initial value, such as kl_penalty=1."
            )
        return self


class PPOSettings(NoveltySettings, DemonstrationSettings, TimeFeatureSettings, BasePPOSettings, CostSettings):
    """The settings of proximal policy optimisation."""

    LIVE: ClassVar = (*BasePPOSettings.LIVE, "novelty_weight")
    ARCHITECTURE_SETTINGS: ClassVar = (*Settings.ARCHITECTURE_SETTINGS, "rnn_hidden_size", "time_feature")
    NAME_SUGGESTIONS: ClassVar = BasePPOSettings.NAME_SUGGESTIONS | {"memory": "rnn_hidden_size"}
    WITH_DEMONSTRATIONS: ClassVar = {"initial_std": 0.3, "imitation_half_life": 5000}

    algorithm: Literal["ppo"] = Field(default="ppo", description="The algorithm.")
    rnn_hidden_size: Int = Field(
        default=0, ge=0, le=1024, description="Width of a GRU that remembers the episode; 0 is no GRU."
    )
    unroll_steps: Int = Field(
        default=32,
        ge=1,
        le=1000,
        description="With a GRU, the most steps that a gradient flows back through.",
    )

    def requirements(self, env_spaces: Spaces) -> Iterator[Requirement]:
        """Yield what each setting that does not always apply needs in order to have an effect."""
        yield from super().requirements(env_spaces)
        yield Requirement(
            ("unroll_steps",),
            self.rnn_hidden_size > 0,
            "a GRU, as in rnn_hidden_size=64",
            enabled_by="rnn_hidden_size",
        )

    @property
    def is_recurrent(self) -> bool:
        """Whether the policy has a GRU, or remembers earlier rows of a log."""
        return self.rnn_hidden_size > 0 or super().is_recurrent


def defaults_for(env_spaces: Spaces) -> dict[str, Any]:
    """Return the default settings that depend on the environment's spaces."""
    defaults: dict[str, Any] = {} if env_spaces.actions.num_continuous else {"entropy_weight": 0.01}
    if env_spaces.observations.images:
        defaults |= {
            "num_envs": 8,
            "epochs": 4,
            "batch_size": 128,
            "learning_rate": [[0, 5e-4], ["100%", 5e-5]],
            "activation": "relu",
            "hidden": [128] if env_spaces.observations.vector_size else [],
        }
    return defaults


ALGORITHM = Algorithm(
    "Proximal policy optimisation, for any actions",
    PPOSettings,
    defaults_for,
    "whyrl.agents.ppo.agent:PPO",
    "whyrl.agents.ppo.agent:make_policy",
    on_policy=True,
    choices_for=choices_for,
)
