"""The settings of behaviour cloning and of implicit Q-learning."""

from functools import partial
from typing import Any, Literal

from pydantic import Field

from whyrl.agents.algorithm import Algorithm, OfflineLearner
from whyrl.config.offline_settings import OfflineSettings
from whyrl.config.types import Float
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.task import TaskKind

_POLICY = "whyrl.agents.ppo.policy:PPOPolicy"  # so that PPO can go on training it in a simulator
_TYPICAL_STEPS = 30_000  # for the defaults that `whyrl list` shows
_SINGLE_AGENT = frozenset({TaskKind.SINGLE_AGENT})


class BCSettings(OfflineSettings):
    """The settings of behaviour cloning."""

    algorithm: Literal["bc"] = Field(default="bc", description="The algorithm.")


class IQLSettings(OfflineSettings):
    """The settings of implicit Q-learning."""

    algorithm: Literal["iql"] = Field(default="iql", description="The algorithm.")
    expectile: Float = Field(
        default=0.7, ge=0.5, lt=1, description="The expectile of the Q-values that the value function learns."
    )
    beta: Float = Field(
        default=1.0,
        ge=0,
        le=100,
        description="Inverse temperature of the weights, per std of the advantages.",
    )
    q_gradient_step: Float = Field(
        default=0.75,
        ge=0,
        le=10,
        description="How far the critics move a continuous action, in stds of the logged ones.",
    )
    max_weight: Float = Field(
        default=100.0, ge=1, le=1e6, description="The largest weight of a logged action."
    )
    tau: Float = Field(default=0.02, gt=0, le=1, description="Polyak rate of the target critics.")


def bc_defaults(env_spaces: Spaces, num_steps: int) -> dict[str, Any]:
    """Return the default settings for a log with so many steps to learn from."""
    return {
        "steps": 50 * round(min(max(num_steps / 5, 1000), 20_000) / 50),
        "rollout_steps": 50,
        "hidden": [64, 64] if num_steps < 50_000 else [128, 128],
        "activation": "relu",
        "max_grad_norm": 10.0,
        "learning_rate": [[0, 1e-3], ["100%", 2e-5]],
    }


def iql_defaults(env_spaces: Spaces, num_steps: int) -> dict[str, Any]:
    """Return the default settings for a log with so many steps to learn from."""
    steps = 50 * round(min(max(num_steps / 2, 4000), 100_000) / 50)
    # Continuous actions are moved by the gradient too, and both in full would overshoot.
    return bc_defaults(env_spaces, num_steps) | {
        "steps": steps,
        "beta": 1.0 if env_spaces.actions.num_continuous else 3.0,
    }


BC = Algorithm(
    "Behaviour cloning: copy the actions of a log",
    BCSettings,
    partial(bc_defaults, num_steps=_TYPICAL_STEPS),
    None,
    _POLICY,
    tasks=_SINGLE_AGENT,
    offline=OfflineLearner("whyrl.agents.offline.bc:BehaviourCloning", bc_defaults, improves=False),
)
IQL = Algorithm(
    "Implicit Q-learning: improve on a log, using only its actions",
    IQLSettings,
    partial(iql_defaults, num_steps=_TYPICAL_STEPS),
    None,
    _POLICY,
    tasks=_SINGLE_AGENT,
    offline=OfflineLearner("whyrl.agents.offline.iql:ImplicitQLearning", iql_defaults),
)
