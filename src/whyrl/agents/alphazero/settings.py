"""AlphaZero's settings, and the defaults it takes from an environment's spaces."""

from collections.abc import Iterator
from typing import Any, Literal

from pydantic import Field, model_validator

from whyrl.agents.algorithm import Algorithm
from whyrl.agents.search_based.settings import SearchSettings, default_buffer_size
from whyrl.config.settings import Count, Float, Int, Requirement
from whyrl.core.spaces.env_spaces import Spaces


class AlphaZeroSettings(SearchSettings):
    algorithm: Literal["alphazero"] = Field(default="alphazero", description="The algorithm.")
    take_wins: bool = Field(default=True, description="On compiled boards, never pass up a win in one move.")
    gate_every: Count | None = Field(
        default=None, description="Updates between matches of the new network against the old; none is off."
    )
    gate_games: Int = Field(default=40, ge=2, le=10**5, description="Games in such a match.")
    gate_threshold: Float = Field(
        default=0.55, ge=0, le=1, description="The share of points that replaces the old."
    )

    def requirements(self, env_spaces: Spaces) -> Iterator[Requirement]:
        yield from super().requirements(env_spaces)
        yield Requirement(("gate_games", "gate_threshold"), bool(self.gate_every), "gate_every", "gate_every")
        yield Requirement(("take_wins",), env_spaces.num_players == 2, "a compiled board", warn_only=True)

    @model_validator(mode="after")
    def _sees_one_position(self) -> "AlphaZeroSettings":
        if self.frame_stack > 1:
            raise ValueError("alphazero judges one position at a time, so frame_stack must be 1.")
        return self


def defaults_for(env_spaces: Spaces) -> dict[str, Any]:
    chosen: dict[str, Any] = {
        "activation": "relu",
        "max_grad_norm": 5.0,
        "learning_rate": [[0, 3e-3], ["100%", 1e-4]],
        "buffer_size": default_buffer_size(env_spaces, 50_000),
    }
    if env_spaces.num_players == 2:
        return chosen | {
            "steps": 50_000,
            "num_envs": 128,
            "rollout_steps": 2,
            "updates_per_rollout": 4,
            "hidden": [128, 128],
            "eval_episodes": 20,
        }
    return chosen | {
        "steps": 15_000,
        "num_envs": 8,
        "rollout_steps": 4,
        "batch_size": 128,
        "learning_starts": 128,
        "n_step": 10,
        "updates_per_rollout": 12,
        # With no opponent to push it off its path, the agent must stray to learn what lies beside it.
        "temperature": 4.0,
        # One action changes a long return by little, and old targets hold those small differences back.
        "min_value_range": 0.002,
        "value_weight": 10.0,
        "search_value_share": 0.0,
        "buffer_size": default_buffer_size(env_spaces, 5000),
        "play_simulations": 32,
    }


ALGORITHM = Algorithm(
    "Tree search guided by a network, for games and for environments that can go back",
    AlphaZeroSettings,
    defaults_for,
    "whyrl.agents.alphazero.agent:AlphaZero",
    "whyrl.agents.alphazero.policy:AlphaZeroPolicy",
    needs_discrete_action=True,
    needs_rules=True,
)
