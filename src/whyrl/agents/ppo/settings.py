"""PPO's settings, and the defaults it takes from an environment's spaces."""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, model_validator

from whyrl.agents.algorithm import Algorithm
from whyrl.config.settings import Float, Int, Requirement, Settings, scheduled
from whyrl.core.schedules import Schedule
from whyrl.core.spaces.env_spaces import Spaces


class BasePPOSettings(Settings):
    """What PPO learns by, in a real environment or an imagined one."""

    LIVE: ClassVar[tuple[str, ...]] = ("learning_rate", "entropy_weight", "clip_range", "kl_penalty")

    epochs: Int = Field(default=8, ge=1, le=1000, description="Passes over each stretch of experience.")
    gae_lambda: Float = Field(
        default=0.95, ge=0, le=1, description="0 trusts the critic, 1 the rewards seen."
    )
    clip_range: Annotated[Schedule, scheduled(0, 10)] | None = Field(
        default=0.2, description="How far a probability ratio may usefully move from 1; none is off."
    )
    kl_penalty: Annotated[Schedule, scheduled(0, 1e6)] = Field(
        default=0.0, description="Weight of the KL divergence from the policy that collected the data."
    )
    kl_target: Annotated[Float, Field(gt=0)] | None = Field(
        default=None, description="Double or halve the KL penalty to hold the divergence near this."
    )
    entropy_weight: Annotated[Schedule, scheduled(0, 1e3)] = Field(
        default=0.0, description="Bonus for randomness."
    )
    value_weight: Float = Field(default=0.5, ge=0, description="Weight of the critic's loss.")
    initial_std: Float = Field(
        default=0.6, gt=0, le=1e6, description="Noise of continuous actions; 1 is half a range."
    )
    normalize_advantages: bool = Field(default=True, description="Standardise advantages over each stretch.")

    def requirements(self, env_spaces: Spaces) -> Iterator[Requirement]:
        yield from super().requirements(env_spaces)
        yield Requirement(("initial_std",), bool(env_spaces.actions.num_continuous), "continuous actions")

    @model_validator(mode="after")
    def _target_needs_penalty(self) -> "BasePPOSettings":
        if self.kl_target is not None and self.kl_penalty == 0:
            raise ValueError(
                "kl_target adapts kl_penalty, which is 0. Give it a start, such as kl_penalty=1."
            )
        return self


class PPOSettings(BasePPOSettings):
    ARCHITECTURE: ClassVar = (*Settings.ARCHITECTURE, "rnn_hidden_size")

    algorithm: Literal["ppo"] = Field(default="ppo", description="The algorithm.")
    rnn_hidden_size: Int = Field(
        default=0, ge=0, le=1024, description="Width of a GRU that remembers the episode so far; 0 is none."
    )
    unroll_steps: Int = Field(
        default=32,
        ge=1,
        le=1000,
        description="With memory: the most consecutive steps learned from together.",
    )

    def requirements(self, env_spaces: Spaces) -> Iterator[Requirement]:
        yield from super().requirements(env_spaces)
        yield Requirement(
            ("unroll_steps",), self.rnn_hidden_size > 0, "a GRU, as in rnn_hidden_size=64", "rnn_hidden_size"
        )

    @property
    def is_recurrent(self) -> bool:
        return self.rnn_hidden_size > 0


def defaults_for(env_spaces: Spaces) -> dict[str, Any]:
    chosen: dict[str, Any] = {} if env_spaces.actions.num_continuous else {"entropy_weight": 0.01}
    if env_spaces.observations.images:
        chosen |= {
            "num_envs": 8,
            "epochs": 4,
            "batch_size": 128,
            "learning_rate": [[0, 5e-4], ["100%", 5e-5]],
            "activation": "relu",
            "hidden": [128] if env_spaces.observations.vector_size else [],
        }
    return chosen


ALGORITHM = Algorithm(
    "Proximal policy optimisation, for any actions",
    PPOSettings,
    defaults_for,
    "whyrl.agents.ppo.agent:PPO",
    "whyrl.agents.ppo.agent:make_policy",
    on_policy=True,
)
