"""The settings of attention DQN."""

from collections.abc import Iterator
from typing import Any, ClassVar, Literal

from pydantic import Field, model_validator

from whyrl.agents.algorithm import Algorithm
from whyrl.agents.dqn import settings as dqn
from whyrl.config.base import Requirement
from whyrl.config.types import Float, Int
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.task import TaskKind


def has_opponent(env_spaces: Spaces) -> bool:
    """Return whether the task is a repeated matrix game, in which the opponent's action can be predicted."""
    return env_spaces.task.kind is TaskKind.REPEATED_MATRIX_GAME


class AttentionDQNSettings(dqn.BaseDQNSettings):
    """The settings of DQN with attention over recent steps and, in rps, a model of the opponent."""

    ARCHITECTURE_SETTINGS: ClassVar = (
        *dqn.BaseDQNSettings.ARCHITECTURE_SETTINGS,
        *("width", "heads", "rnn_hidden_size", "predictors", "opponent_head", "expected_payoff"),
    )
    NAME_SUGGESTIONS: ClassVar = dqn.BaseDQNSettings.NAME_SUGGESTIONS | {"memory": "rnn_hidden_size"}

    algorithm: Literal["attention-dqn"] = Field(default="attention-dqn", description="The algorithm.")
    frame_stack: Int = Field(
        default=20, ge=1, le=256, description="The attention window: how many recent steps the agent sees."
    )
    width: Int = Field(default=32, ge=1, le=1024, description="Width of the embedding of one step.")
    heads: Int = Field(
        default=4, ge=0, le=64, description="Attention heads; with 0 the window is read as one long vector."
    )
    rnn_hidden_size: Int = Field(
        default=0, ge=0, le=1024, description="Width of a GRU that remembers beyond the window; 0 is no GRU."
    )
    unroll_steps: Int = Field(
        default=1, ge=1, le=1000, description="Length of the sampled sequences; a GRU needs more than 1."
    )
    play_temperature: Float = Field(
        default=0.0,
        ge=0,
        le=1e9,
        description="Temperature of the softmax over Q that the trained agent samples from; 0 is greedy.",
    )
    opponent_head: bool = Field(default=True, description="In rps, also predict the opponent's next throw.")
    opponent_weight: Float = Field(
        default=1.0, ge=0, description="Weight of the loss on predicting the opponent's next throw."
    )
    identity_weight: Float = Field(
        default=0.0, ge=0, description="Weight of the loss on predicting which opponent is being played."
    )
    expected_payoff: bool = Field(
        default=False,
        description="Compute Q as the payoff expected against the predicted throw, plus a learned residual.",
    )
    predictors: bool = Field(
        default=False,
        description="In rps, also attend over hand-written predictors of throws, and see the throw number.",
    )
    fallback: Float = Field(
        default=0.0,
        ge=0,
        description="In rps, throw at random while the policy's score is this far below its peak; 0 is off.",
    )

    @property
    def is_recurrent(self) -> bool:
        """Whether the action depends on earlier steps than those in the window."""
        return bool(self.rnn_hidden_size or self.predictors or self.fallback)

    def requirements(self, env_spaces: Spaces) -> Iterator[Requirement]:
        """Yield what each setting that does not always apply needs in order to have an effect."""
        yield from super().requirements(env_spaces)
        yield Requirement(("opponent_head",), has_opponent(env_spaces), "rps", warn_only=True)
        yield Requirement(("predictors", "expected_payoff", "fallback"), has_opponent(env_spaces), "rps")
        yield Requirement(
            ("opponent_weight", "identity_weight", "expected_payoff"),
            self.opponent_head and has_opponent(env_spaces),
            "rps, with opponent_head=true",
            enabled_by="opponent_head",
        )

    @model_validator(mode="after")
    def _check_layer_sizes(self) -> "AttentionDQNSettings":
        if self.heads and self.width % self.heads:
            raise ValueError(f"width ({self.width}) should be a multiple of heads ({self.heads}).")
        if not self.hidden:
            raise ValueError("attention-dqn needs at least one hidden layer, as in hidden=64.")
        return self


def defaults_for(env_spaces: Spaces) -> dict[str, Any]:
    """Return the default settings that depend on the environment's spaces."""
    return dqn.defaults_for(env_spaces) | {"hidden": [64]}


ALGORITHM = Algorithm(
    "DQN that attends over recent steps, for tasks that need memory and for rps",
    AttentionDQNSettings,
    defaults_for,
    "whyrl.agents.attention_dqn.agent:AttentionDQN",
    "whyrl.agents.attention_dqn.policy:AttentionPolicy",
    needs_discrete_action=True,
    predicts_opponent=True,
)
