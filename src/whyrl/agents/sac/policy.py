"""SAC's actor and critics, and the deterministic policy that is evaluated."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from whyrl.agents.sac.settings import ACTION_STRETCH, MAX_LOG_STD, MIN_LOG_STD, SACSettings
from whyrl.agents.sac.squashed_gaussian import mean_and_std
from whyrl.core.records import View
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.state import stateful
from whyrl.data.replay.value_bounds import ValueBounds
from whyrl.nets.network import Head, Network, ObservationTensors
from whyrl.nets.normalizer import Normalizer

_INITIAL_LOG_STD = -0.2  # After tanh, this is nearly uniform.


def make_actor(env_spaces: Spaces, settings: SACSettings, normalizer: Normalizer | None = None) -> Network:
    """Return a network whose output [batch, 2 * actions] is as `losses.sample_action` takes it."""
    size = env_spaces.actions.num_continuous
    network = Network(
        env_spaces.observations, settings, {"actor": Head(2 * size, 0.01)}, normalizer=normalizer
    )
    position = (_INITIAL_LOG_STD - MIN_LOG_STD) / (MAX_LOG_STD - MIN_LOG_STD)
    with torch.no_grad():
        *_, output_bias = network.module["actor"].parameters()
        output_bias[size:] = np.arctanh(2 * position - 1)
    return network


def make_critics(env_spaces: Spaces, settings: SACSettings, normalizer: Normalizer) -> Network:
    """Return a network from an observation and an action to a Q-value, with a head for each critic."""
    return Network(
        env_spaces.observations,
        settings.model_copy(update={"hidden": settings.critic_hidden}),
        {f"q{index}": Head(1, gain=0.1) for index in range(settings.num_critics)},
        normalizer=normalizer,
        action_size=env_spaces.actions.num_continuous,
        layer_norm=True,
    )


@stateful("network", "return_scale", "value_bounds", critics="critics.module")
class SACPolicy:
    """An actor, which acts by the mode of its distribution, and the critics that value its actions."""

    def __init__(self, env_spaces: Spaces, settings: SACSettings) -> None:
        self._actions = env_spaces.actions
        self.network = make_actor(env_spaces, settings)
        self.critics = make_critics(env_spaces, settings, self.network.normalizer)
        self.return_scale = 1.0  # A Q-value times this is a return in the environment's rewards.
        self.value_bounds = ValueBounds(settings.gamma) if settings.hindsight_fraction else None

    def act(self, view: View) -> np.ndarray:
        """Return the tanh of the Gaussian's mean, for each environment."""
        return self.action_scores(view.obs)

    def action_scores(self, obs: np.ndarray) -> np.ndarray:
        """Return the deterministic actions [batch, actions], in [-1, 1]."""
        return _to_action(self.network.infer("actor", obs)[:, : self._actions.num_continuous])

    def inspect(self, view: View) -> dict[str, Any]:
        """Return the value of the action, and its distribution, for a batch of one."""
        mean, std = mean_and_std(self.network.infer("actor", view.obs))
        value = self.critics.infer_all(view.obs, np.tanh(mean)).min() * self.return_scale
        if self.value_bounds:
            value = self.value_bounds.clip(value)
        half_interval = (_to_action(mean + std) - _to_action(mean - std)) / 2
        mean, std = self._actions.unscale_gaussian(_to_action(mean)[0], half_interval[0])
        return {"value": float(value), "mean": mean, "std": std}

    def trace(self, obs: ObservationTensors, rnn_state: Tensor | None) -> dict[str, Tensor]:
        """Return the deterministic actions as `scores`, using only operations that can be exported."""
        mean = self.network.trace(obs)[0][:, : self._actions.num_continuous]
        return {"scores": (ACTION_STRETCH * mean.tanh()).clamp(-1, 1)}


def _to_action(pre_tanh: np.ndarray) -> np.ndarray:
    return np.clip(ACTION_STRETCH * np.tanh(pre_tanh), -1, 1)
