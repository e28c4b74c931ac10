"""The settings of DQN."""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from whyrl.agents.algorithm import ActorRole, Algorithm
from whyrl.agents.dqn.choices import choices_for
from whyrl.agents.novelty.settings import NoveltySettings
from whyrl.config.base import Requirement
from whyrl.config.demonstration_settings import DemonstrationSettings
from whyrl.config.hindsight_settings import HindsightSettings
from whyrl.config.settings import Settings
from whyrl.config.time_feature_settings import TimeFeatureSettings
from whyrl.config.types import Count, Float, Int, scheduled
from whyrl.core.schedules import Schedule
from whyrl.core.spaces.env_spaces import Spaces

_DEFAULT_REPLAY_BYTES = 10**9


class BaseDQNSettings(Settings):
    """The settings that DQN and attention DQN share."""

    LIVE: ClassVar[tuple[str, ...]] = (
        "learning_rate",
        "epsilon",
        "temperature",
        "exploration",
        "priority_beta",
    )
    ARCHITECTURE_SETTINGS: ClassVar[tuple[str, ...]] = (*Settings.ARCHITECTURE_SETTINGS, "dueling")
    NAME_SUGGESTIONS: ClassVar[dict[str, str]] = Settings.NAME_SUGGESTIONS | {
        "gradient_steps": "updates_per_rollout",
        "target_update_interval": "target_update_every",
        "least_priority": "priority_epsilon",
        "random_hold": "exploration_repeat",
    }

    buffer_size: Count = Field(default=100_000, description="Transitions that the replay buffer holds.")
    learning_starts: Int = Field(default=1000, ge=0, description="Steps to collect before the first update.")
    updates_per_rollout: Int = Field(
        default=4, ge=1, le=10**6, description="Gradient steps after each rollout."
    )
    n_step: Int = Field(
        default=3, ge=1, le=1000, description="Rewards summed before bootstrapping; 1 is off."
    )
    double_q: bool = Field(
        default=True, description="Double Q-learning: the online network picks the next action."
    )
    dueling: bool = Field(default=True, description="Dueling network: Q is a state value plus an advantage.")
    target_update_every: Int = Field(
        default=50,
        ge=0,
        description="Gradient steps between copies to the target network; 0 uses no target network.",
    )
    prioritized: bool = Field(
        default=True, description="Prioritised replay: sample transitions by their TD error."
    )
    priority_alpha: Float = Field(
        default=0.6, ge=0, le=2, description="Exponent of the priorities; 0 samples uniformly."
    )
    priority_beta: Annotated[Schedule, scheduled(0, 1)] = Field(
        default=((0, 0.4), ("100%", 1.0)),
        description="Exponent of the importance-sampling weights; 0 is off.",
    )
    priority_epsilon: Float = Field(
        default=1e-6, gt=0, le=1e6, description="Added to each priority, so that no priority is zero."
    )
    exploration: Literal["epsilon", "boltzmann"] = Field(
        default="epsilon",
        description="Epsilon-greedy, or Boltzmann: sample from softmax(Q / temperature).",
    )
    epsilon: Annotated[Schedule, scheduled(0, 1)] = Field(
        default=((0, 1.0), ("10%", 0.1), ("50%", 0.02)),
        description="Probability of a random action; 0 is greedy.",
    )
    temperature: Annotated[Schedule, scheduled(0, 1e9)] = Field(
        default=((0, 0.1), ("50%", 0.005)),
        description="Temperature of Boltzmann exploration, in units of normalised returns; 0 is greedy.",
    )
    exploration_repeat: Int = Field(
        default=1, ge=1, le=10**6, description="Repeat a random action for up to this many steps; 1 is off."
    )

    @property
    def replay_ratio(self) -> float:
        """The number of transitions that are sampled for each one that is collected."""
        return self.updates_per_rollout * self.batch_size / self.rollout_size

    def requirements(self, env_spaces: Spaces) -> Iterator[Requirement]:
        """Yield what each setting that does not always apply needs in order to have an effect."""
        yield from super().requirements(env_spaces)
        boltzmann = self.exploration == "boltzmann"
        yield Requirement(("temperature",), boltzmann, "exploration=boltzmann", enabled_by="exploration")
        yield Requirement(
            ("epsilon", "exploration_repeat"), not boltzmann, "exploration=epsilon", enabled_by="exploration"
        )
        priorities = ("priority_alpha", "priority_beta", "priority_epsilon")
        yield Requirement(priorities, self.prioritized, "prioritized=true", enabled_by="prioritized")
        yield Requirement(
            ("double_q",), self.target_update_every > 0, "a target network", enabled_by="target_update_every"
        )


class DQNSettings(
    NoveltySettings, DemonstrationSettings, HindsightSettings, TimeFeatureSettings, BaseDQNSettings
):
    """The settings of deep Q-learning."""

    LIVE: ClassVar = (*BaseDQNSettings.LIVE, "novelty_weight")
    ARCHITECTURE_SETTINGS: ClassVar = (
        *BaseDQNSettings.ARCHITECTURE_SETTINGS,
        "separate_streams",
        "quantiles",
        "time_feature",
    )
    WITH_DEMONSTRATIONS: ClassVar = {"learning_starts": 0, "epsilon": [[0, 0.1], ["50%", 0.02]]}

    algorithm: Literal["dqn"] = Field(default="dqn", description="The algorithm.")
    separate_streams: bool = Field(
        default=False,
        description="With dueling, the value and the advantages have hidden layers of their own.",
    )
    quantiles: Int = Field(
        default=1,
        ge=1,
        le=256,
        description="Quantiles of the return that are learned, as in QR-DQN; 1 is off.",
    )
    polyak_tau: Float = Field(
        default=1.0,
        gt=0,
        le=1,
        description="Each update moves the policy this fraction of the way to the trained weights; 1 is off.",
    )
    weight_decay: Float = Field(default=0.0, ge=0, le=100, description="Decoupled weight decay of AdamW.")
    overlap: bool = Field(
        default=True, description="In Atari, act before the updates, so the emulators step during them."
    )

    def requirements(self, env_spaces: Spaces) -> Iterator[Requirement]:
        """Yield what each setting that does not always apply needs in order to have an effect."""
        yield from super().requirements(env_spaces)
        yield Requirement(("separate_streams",), self.dueling, "dueling=true", enabled_by="dueling")
        yield Requirement(("overlap",), self.is_atari, "an atari:GAME", warn_only=True)

    @property
    def acts_during_updates(self) -> bool:
        """Whether the next action is chosen before the updates that are due."""
        return self.overlap and self.is_atari


def defaults_for(env_spaces: Spaces) -> dict[str, Any]:
    """Return the default settings that depend on the environment's spaces."""
    defaults: dict[str, Any] = {
        "steps": 100_000,
        "num_envs": 8,
        "rollout_steps": 8,
        "batch_size": 128,
        "activation": "relu",
        "max_grad_norm": 10.0,
        "buffer_size": max(1000, min(100_000, _DEFAULT_REPLAY_BYTES // env_spaces.replay_bytes)),
    }
    if env_spaces.observations.images:
        defaults |= {
            "batch_size": 64,
            "learning_rate": [[0, 5e-4], ["100%", 5e-5]],
            "hidden": [128] if env_spaces.observations.vector_size else [],
        }
    return defaults


ALGORITHM = Algorithm(
    "Deep Q-learning, for discrete actions or a small Box cut into a grid",
    DQNSettings,
    defaults_for,
    "whyrl.agents.dqn.agent:DQN",
    "whyrl.agents.dqn.policy:QPolicy",
    needs_discrete_action=True,
    choices_for=choices_for,
    actor_role=ActorRole(),
)
