"""Attention DQN's settings, and the defaults it takes from an environment's spaces."""

from collections.abc import Iterator
from typing import Any, ClassVar, Literal

from pydantic import Field, model_validator

from whyrl.agents.algorithm import Algorithm
from whyrl.agents.dqn import settings as dqn
from whyrl.config.settings import Float, Int, Requirement
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.envs.rps.game import RPS


class AttentionDQNSettings(dqn.BaseDQNSettings):
    ARCHITECTURE: ClassVar = (
        *dqn.BaseDQNSettings.ARCHITECTURE,
        *("width", "heads", "rnn_hidden_size", "predictors", "opponent_head", "expected_payoff"),
    )

    algorithm: Literal["attention-dqn"] = Field(default="attention-dqn", description="The algorithm.")
    frame_stack: Int = Field(
        default=20, ge=1, le=256, description="The attention window: how many recent steps it recalls."
    )
    width: Int = Field(default=32, ge=1, le=1024, description="Of the projection of one step.")
    heads: Int = Field(
        default=4, ge=0, le=64, description="Attention heads; with 0 the window is read as one long vector."
    )
    rnn_hidden_size: Int = Field(
        default=0, ge=0, le=1024, description="Width of a GRU that reaches past the window; 0 is none."
    )
    unroll_steps: Int = Field(
        default=1, ge=1, le=1000, description="Consecutive steps learned from together, as a GRU needs."
    )
    play_temperature: Float = Field(
        default=0.0, ge=0, le=1e9, description="Of the softmax over Q that a trained agent draws from."
    )
    opponent_head: bool = Field(default=True, description="In rps, also guess the opponent's next throw.")
    opponent_weight: Float = Field(default=1.0, ge=0, description="Weight of that guess's cross-entropy.")
    identity_weight: Float = Field(
        default=0.0, ge=0, description="Weight of a second guess, at which opponent it is."
    )
    expected_payoff: bool = Field(
        default=False, description="Q is the payoff expected from that guess, plus a learned remainder."
    )
    predictors: bool = Field(
        default=False, description="In rps, also attend over running predictors, and know the throw's number."
    )
    fallback: Float = Field(
        default=0.0,
        ge=0,
        description="In rps, throw at random while its own choices are this far off their peak; 0 is never.",
    )

    @property
    def predicts_opponent(self) -> bool:
        return self.opponent_head and self.env == RPS

    @property
    def is_recurrent(self) -> bool:
        return bool(self.rnn_hidden_size or self.predictors or self.fallback)

    def requirements(self, env_spaces: Spaces) -> Iterator[Requirement]:
        yield from super().requirements(env_spaces)
        yield Requirement(("opponent_head",), self.env == RPS, "rps", warn_only=True)
        guessing = ("opponent_weight", "identity_weight", "expected_payoff")
        yield Requirement(guessing, self.predicts_opponent, "rps, with opponent_head=true", "opponent_head")

    @model_validator(mode="after")
    def _parts_fit(self) -> "AttentionDQNSettings":
        if self.heads and self.width % self.heads:
            raise ValueError(f"width ({self.width}) should be a multiple of heads ({self.heads}).")
        if not self.hidden:
            raise ValueError("attention-dqn needs at least one hidden layer, as in hidden=64.")
        for key in ("predictors", "expected_payoff", "fallback"):
            if getattr(self, key) and self.env not in ("", RPS):
                raise ValueError(f"{key} is for rps, not for {self.env}.")
        return self


def defaults_for(env_spaces: Spaces) -> dict[str, Any]:
    return dqn.defaults_for(env_spaces) | {"hidden": [64]}


ALGORITHM = Algorithm(
    "DQN that attends over recent steps, for tasks that need memory and for rps",
    AttentionDQNSettings,
    defaults_for,
    "whyrl.agents.attention_dqn.agent:attention_dqn",
    "whyrl.agents.attention_dqn.policy:AttentionPolicy",
    needs_discrete_action=True,
    predicts_opponent=True,
)
