"""The settings of PPO inside a causal world model, and the defaults it takes from the spaces."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import Field

from whyrl.agents.algorithm import Algorithm
from whyrl.agents.ppo.settings import BasePPOSettings
from whyrl.causal.settings import CausalSettings
from whyrl.config.settings import Count, Float, Int, Requirement, scheduled
from whyrl.core.schedules import Schedule
from whyrl.core.spaces.env_spaces import Spaces


class CausalPPOSettings(CausalSettings, BasePPOSettings):
    LIVE = (*BasePPOSettings.LIVE, "horizon", "explore", "terminal_penalty_scale")

    algorithm: Literal["causal-ppo"] = Field(default="causal-ppo", description="The algorithm.")
    frame_stack: Int = Field(default=1, ge=1, le=1, description="A causal model needs the whole state.")
    buffer_size: Count = Field(default=200_000, description="Real transitions that are kept.")
    learning_starts: Int = Field(default=500, ge=0, description="Random steps before any learning.")
    explore: Annotated[Schedule, scheduled(0, 1)] = Field(
        default=0.3, description="An exploring episode takes up to this share of random actions."
    )
    exploring_share: Float = Field(default=0.5, ge=0, le=1, description="Of the real episodes.")
    exploration_repeat: Int = Field(
        default=1, ge=1, le=10**6, description="Keep a random action for up to this many steps; 1 is off."
    )
    terminal_penalty_scale: Annotated[Schedule, scheduled(0, 1)] = Field(
        default=1.0, description="The share of a penalty that an imagined episode's last step is charged."
    )
    rediscover_growth: Float = Field(
        default=2.0, ge=1, le=1e6, description="Find the graph again when the real steps have grown by this."
    )
    model_updates: Int = Field(default=200, ge=1, le=10**7, description="After each real stretch.")
    model_updates_after_discovery: Int = Field(
        default=600, ge=1, le=10**7, description="The same, for a graph that has just been found."
    )
    rounds: Int = Field(
        default=8, ge=1, le=10**6, description="Imagined stretches that PPO learns from after each real one."
    )
    imagined_envs: Int = Field(default=320, ge=1, le=65_536, description="Rollouts imagined together.")
    imagined_steps: Int = Field(default=32, ge=1, le=2**20, description="Of each in an imagined stretch.")
    imagined_noise: Float = Field(
        default=1.0, ge=0, le=10, description="Scales the noise of imagined quantities; 0 takes their means."
    )
    horizon: Annotated[Schedule, scheduled(1, 2**20)] = Field(
        default=32.0, description="Imagined steps before a rollout begins again from a real state."
    )

    def requirements(self, env_spaces: Spaces) -> Iterator[Requirement]:
        yield from super().requirements(env_spaces)
        discovery = ("discovery_test", "edge_threshold", "faint_edges")
        yield Requirement(discovery, self.discovers, "a graph that is discovered, not given", "world_model")

    def imagined(self) -> "CausalPPOSettings":
        """As PPO sees them."""
        return self.model_copy(update={"num_envs": self.imagined_envs, "rollout_steps": self.imagined_steps})


def defaults_for(env_spaces: Spaces) -> dict[str, Any]:
    return {
        "steps": 20_000,
        "num_envs": 4,
        "rollout_steps": 125,
        "epochs": 2,
        "batch_size": 1024,
        "activation": "relu",
        "learning_rate": [[0, 2e-3], ["100%", 2e-4]],
        "entropy_weight": 0.01,
    }


ALGORITHM = Algorithm(
    "PPO inside a causal world model, for few real steps",
    CausalPPOSettings,
    defaults_for,
    "whyrl.agents.causal_ppo.agent:CausalPPO",
    "whyrl.agents.ppo.policy:PPOPolicy",
    has_world_model=True,
)
