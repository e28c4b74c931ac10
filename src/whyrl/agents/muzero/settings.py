"""MuZero's settings, and the defaults it takes from an environment's spaces."""

import math
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, model_validator

from whyrl.agents.algorithm import ALL_TASKS, Algorithm
from whyrl.agents.search_based.settings import SELF_PLAY_ROLE, SearchSettings, default_buffer_size
from whyrl.config.base import Requirement
from whyrl.config.types import Count, Float, Int, scheduled
from whyrl.core.profile import Choice, EnvProfile
from whyrl.core.schedules import Schedule
from whyrl.core.spaces.actions import ActionLayout
from whyrl.core.spaces.env_spaces import Spaces

_MIXED_ACTION_GRID = 7  # for the continuous part of an action that also has a discrete one
_GAME_CODES = 32


class MuZeroSettings(SearchSettings):
    """The settings of MuZero."""

    LIVE: ClassVar = (*SearchSettings.LIVE, "epsilon")
    ARCHITECTURE_SETTINGS: ClassVar = (
        *SearchSettings.ARCHITECTURE_SETTINGS,
        "latent_size",
        "support_size",
        "decoder",
        "chance_codes",
    )
    NAME_SUGGESTIONS: ClassVar = SearchSettings.NAME_SUGGESTIONS | {
        "target_update_interval": "target_update_every",
        "num_unroll_steps": "unroll_steps",
        # whyrl 0.1
        "random_hold": "exploration_repeat",
        "policy_softening": "policy_target_temperature",
    }
    MAX_RESIDUAL_SIDE: ClassVar[float] = math.inf  # The representation network downsamples large images.

    algorithm: Literal["muzero"] = Field(default="muzero", description="The algorithm.")
    action_grid: Annotated[Int, Field(ge=2, le=4096)] | None = Field(
        default=None,
        description="Cut each Box action dimension into this many evenly spaced values. Unset: sample.",
    )
    sampled_actions: Int = Field(
        default=8, ge=2, le=4096, description="Continuous actions that are sampled at each node of a search."
    )
    chance_codes: Int = Field(
        default=0,
        ge=0,
        le=256,
        description="Learned outcomes of each action, as in Stochastic MuZero; 0 for none.",
    )
    latent_size: Int = Field(
        default=32, ge=1, le=4096, description="Size of the latent state with network=mlp."
    )
    support_size: Int = Field(
        default=10,
        ge=0,
        le=1000,
        description="Values and rewards are distributions over 2N + 1 bins; 0 for scalars.",
    )
    unroll_steps: Int = Field(
        default=5, ge=1, le=200, description="Steps that the model is unrolled for in training (K)."
    )
    consistency_weight: Float = Field(
        default=1.0, ge=0, description="Weight of the latent consistency loss, as in EfficientZero."
    )
    decoder: bool = Field(
        default=False, description="Train a decoder to reconstruct observations from latent states."
    )
    decoder_weight: Float = Field(
        default=1.0,
        ge=0,
        description="Scale of the decoder's gradient into the latent states; 0 detaches it.",
    )
    policy_target_temperature: Float = Field(
        default=1.0,
        ge=1,
        le=100,
        description="Policy targets are raised to the power 1 / this, and renormalised.",
    )
    reanalyse: Float = Field(
        default=0.5,
        ge=0,
        le=1,
        description="Fraction of each batch that is searched again with the latest network.",
    )
    regret_share: Float = Field(
        default=0.5,
        ge=0,
        le=1,
        description="Fraction of each action's regret (best Q minus its own) that is added to the return.",
    )
    target_update_every: Count = Field(
        default=20, description="Updates between refreshes of the target network for bootstrap values."
    )
    epsilon: Annotated[Schedule, scheduled(0, 1)] = Field(
        default=0.0, description="Probability of a random action in training."
    )
    exploration_repeat: Int = Field(
        default=1, ge=1, le=10**6, description="Repeat each random action for up to this many steps."
    )

    @model_validator(mode="after")
    def _check_codes_can_be_learned(self) -> "MuZeroSettings":
        if self.chance_codes and not self.consistency_weight:
            raise ValueError(
                "chance_codes are learned by the consistency loss, so its weight must be above 0."
            )
        return self

    def make_spaces(
        self, observation_space: Any, action_space: Any, *, single_choice: bool = False, num_players: int = 1
    ) -> Spaces:
        """Return the layouts of two spaces. Bounded continuous actions are sampled; others are choices."""
        settings, spaces = self, (observation_space, action_space)
        if self.action_grid is None:
            is_sampled = ActionLayout(action_space).why_not_bounded_continuous() is None
            single_choice &= not is_sampled
            settings = self if is_sampled else self.model_copy(update={"action_grid": _MIXED_ACTION_GRID})
        return SearchSettings.make_spaces(
            settings, *spaces, single_choice=single_choice, num_players=num_players
        )

    def requirements(self, env_spaces: Spaces) -> Iterator[Requirement]:
        """Yield the inherited requirements, and those of the latent size, the decoder and exploration."""
        yield from super().requirements(env_spaces)
        is_sampled = env_spaces.actions.num_continuous > 0
        yield Requirement(
            ("sampled_actions",), is_sampled, "continuous actions and no action_grid", warn_only=True
        )
        yield Requirement(
            ("latent_size",), not self.has_own_image_network(env_spaces), "network=mlp", warn_only=True
        )
        yield Requirement(
            ("decoder_weight",),
            self.decoder or self.decoder_weight == 0,
            "decoder=true",
            enabled_by="decoder",
        )
        yield Requirement(
            ("exploration_repeat",), self.epsilon != 0, "an epsilon above 0", enabled_by="epsilon"
        )


def defaults_for(env_spaces: Spaces) -> dict[str, Any]:
    """Return the default settings for a two-player game, or for one player."""
    common: dict[str, Any] = {
        "activation": "relu",
        "max_grad_norm": 5.0,
        "learning_rate": [[0, 3e-3], ["100%", 1e-4]],
        "batch_size": 128,
        "blocks": 2,
        "gumbel_actions": 8,
        "chance_codes": _GAME_CODES if env_spaces.has_chance_nodes else 0,
    }
    if env_spaces.num_players == 2:
        return common | {
            "steps": 150_000,
            "num_envs": 128,
            "rollout_steps": 2,
            "updates_per_rollout": 6,
            "buffer_size": default_buffer_size(env_spaces, 20_000),
            "hidden": [256],
            "latent_size": 96,
            "channels": 16,
            "simulations": 12,
            "gumbel_actions": 6,
            "min_value_range": 0.15,
            "search_value_share": 0.25,
            "policy_target_temperature": 1.2,
            "unroll_steps": 3,
            "value_weight": 0.5,
            "support_size": 0,
            "reanalyse": 0.0,
            "eval_episodes": 20,
            "play_simulations": 50,
        }
    return common | {
        "steps": 50_000,
        "num_envs": 8,
        "rollout_steps": 4,
        "updates_per_rollout": 4,
        "learning_starts": 500,
        "buffer_size": default_buffer_size(env_spaces, 100_000),
        "n_step": 5,
        "search_value_share": 0.0,
        "min_value_range": 0.005,
        "policy_target_temperature": 2.0,
        "decoder": True,
        "epsilon": [[0, 1.0], ["20%", 0.1], ["100%", 0.02]],
        "exploration_repeat": 30,
        "play_search": "gumbel",
        "play_simulations": 16,
    }


def choices_for(env_spaces: Spaces, profile: EnvProfile) -> Iterator[Choice]:
    """Yield the settings of Stochastic MuZero if the environment's steps are random."""
    if not env_spaces.has_chance_nodes and profile.is_stochastic:
        reason = "the same action can have different outcomes"
        yield Choice({"chance_codes": 8}, reason)
        # Randomness and exploration drown a longer return, so values are learned one step at a time.
        one_step = {"n_step": 1, "regret_share": 1.0, "unroll_steps": 2, "target_update_every": 10}
        yield Choice(one_step, reason)
        if profile.has_short_episodes:
            yield Choice({"eval_episodes": 100}, "a few episodes would choose the best policy by luck")


ALGORITHM = Algorithm(
    "Tree search in a learned model, for games and any environment",
    MuZeroSettings,
    defaults_for,
    "whyrl.agents.muzero.agent:MuZero",
    "whyrl.agents.muzero.policy:MuZeroPolicy",
    needs_discrete_action=True,
    tasks=ALL_TASKS,
    searches=True,
    has_latent_space=True,
    choices_for=choices_for,
    actor_role=SELF_PLAY_ROLE,
)
