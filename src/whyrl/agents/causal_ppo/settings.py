"""The settings of PPO inside a causal world model."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import Field

from whyrl.agents.algorithm import Algorithm, OfflineLearner
from whyrl.agents.ppo.settings import BasePPOSettings
from whyrl.causal.settings import CausalSettings
from whyrl.config.base import Requirement
from whyrl.config.offline_settings import OfflineSettings
from whyrl.config.types import Count, Float, Int, scheduled
from whyrl.core.schedules import Schedule
from whyrl.core.spaces.env_spaces import Spaces


class CausalPPOSettings(CausalSettings, BasePPOSettings, OfflineSettings):
    """The settings of causal discovery, of the world model, and of PPO inside that model."""

    LIVE = (*BasePPOSettings.LIVE, "horizon", "explore", "terminal_penalty_scale")
    FILES = (*OfflineSettings.FILES, "graph")
    NAME_SUGGESTIONS = BasePPOSettings.NAME_SUGGESTIONS | {
        "caution": "terminal_penalty_scale",
        "imagined_copies": "imagined_envs",
        "random_hold": "exploration_repeat",
    }

    algorithm: Literal["causal-ppo"] = Field(default="causal-ppo", description="The algorithm.")
    frame_stack: Int = Field(
        default=1, ge=1, le=1, description="Must be 1: the causal model needs a fully observed state."
    )
    buffer_size: Count = Field(default=200_000, description="Real transitions that the replay buffer holds.")
    learning_starts: Int = Field(
        default=500, ge=0, description="Random steps to collect before learning begins."
    )
    explore: Annotated[Schedule, scheduled(0, 1)] = Field(
        default=0.3, description="Largest probability of a random action in an exploring episode."
    )
    exploring_share: Float = Field(
        default=0.5, ge=0, le=1, description="Fraction of the real episodes that explore."
    )
    exploration_repeat: Int = Field(
        default=1, ge=1, le=10**6, description="Repeat a random action for up to this many steps; 1 is off."
    )
    terminal_penalty_scale: Annotated[Schedule, scheduled(0, 1)] = Field(
        default=1.0, description="Multiplies a negative reward that ends an imagined episode."
    )
    rediscover_growth: Float = Field(
        default=2.0, ge=1, le=1e6, description="Rediscover the graph when the data has grown by this factor."
    )
    model_updates: Int = Field(
        default=200, ge=1, le=10**7, description="Gradient steps on the world model after each real rollout."
    )
    model_updates_after_discovery: Int = Field(
        default=600, ge=1, le=10**7, description="Gradient steps on the world model after a causal discovery."
    )
    rounds: Int = Field(
        default=8, ge=1, le=10**6, description="Imagined rollouts that PPO learns from after each real one."
    )
    imagined_envs: Int = Field(
        default=320, ge=1, le=65_536, description="Imagined environments, stepped together."
    )
    imagined_steps: Int = Field(
        default=32, ge=1, le=2**20, description="Steps of each imagined environment in one rollout."
    )
    imagined_noise: Float = Field(
        default=1.0,
        ge=0,
        le=10,
        description="Multiplies the std of the model's predictions; 0 uses their means.",
    )
    horizon: Annotated[Schedule, scheduled(1, 2**20)] = Field(
        default=32.0, description="Imagined steps before an episode restarts from a real state."
    )
    uncertainty_penalty: Float = Field(
        default=0.3,
        ge=0,
        le=1e6,
        description="From a log: the cost of leaving its data, in stds of the reward.",
    )

    def requirements(self, env_spaces: Spaces) -> Iterator[Requirement]:
        """Yield what each setting that does not always apply needs in order to have an effect."""
        yield from super().requirements(env_spaces)
        discovery = ("discovery_test", "edge_threshold", "faint_edges")
        yield Requirement(
            discovery, self.discovers, "a graph that is discovered, not given", enabled_by="world_model"
        )
        yield Requirement(("uncertainty_penalty",), self.data is not None, "--data")
        online: tuple[str, ...] = (
            "buffer_size",
            "learning_starts",
            "explore",
            "exploring_share",
            "exploration_repeat",
            "rounds",
        )
        online += ("terminal_penalty_scale", "rediscover_growth", "model_updates", "names", "declarations")
        yield Requirement(online, self.data is None, "training in an environment")

    def imagined(self) -> "CausalPPOSettings":
        """Return the settings of the inner PPO learner, whose environments are the imagined ones."""
        return self.model_copy(update={"num_envs": self.imagined_envs, "rollout_steps": self.imagined_steps})


def defaults_for(env_spaces: Spaces) -> dict[str, Any]:
    """Return the default settings, which are the same for any spaces."""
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


def offline_defaults(env_spaces: Spaces, num_steps: int) -> dict[str, Any]:
    """Return the default settings for a log with so many steps to learn from."""
    return {
        "steps": 3000,
        "rollout_steps": 20,
        "epochs": 2,
        "batch_size": 1024,
        "activation": "relu",
        "learning_rate": [[0, 2e-3], ["100%", 1e-4]],
        "entropy_weight": 0.003,
        "initial_std": 0.4,
        "model_updates_after_discovery": min(max(num_steps // 10, 600), 6000),
    }


ALGORITHM = Algorithm(
    "PPO inside a causal world model, for few real steps or a log",
    CausalPPOSettings,
    defaults_for,
    "whyrl.agents.causal_ppo.agent:CausalPPO",
    "whyrl.agents.ppo.policy:PPOPolicy",
    has_world_model=True,
    offline=OfflineLearner("whyrl.agents.causal_ppo.offline:OfflineCausalPPO", offline_defaults),
)
