"""PPO's feed-forward actor-critic policy."""

from typing import Any

import numpy as np
from torch import Tensor

from whyrl.agents.ppo.action_distribution import ACTOR_GAIN, ActionDistribution, initial_log_std
from whyrl.config.offline_settings import LogPolicySettings
from whyrl.core.records import View
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.state import stateful
from whyrl.nets.network import Head, Network, ObservationTensors


@stateful("network", "return_scale")
class PPOPolicy:
    """An actor MLP and a critic MLP, which share the encoder if there is one."""

    def __init__(self, env_spaces: Spaces, settings: LogPolicySettings) -> None:
        actions = env_spaces.actions
        heads = {
            "actor": Head(actions.mask_size + actions.num_continuous, gain=ACTOR_GAIN),
            "critic": Head(1),
        }
        log_std = initial_log_std(actions, settings)
        self.network = Network(env_spaces.observations, settings, heads, free_parameters=log_std)
        self._distribution = ActionDistribution(actions, self.network)
        self.return_scale = 1.0  # The critic's output times this is a return in the environment's rewards.

    @property
    def distribution(self) -> ActionDistribution:
        """The action distribution that the actor's output parameterises."""
        return self._distribution

    def act(self, view: View) -> np.ndarray:
        """Return the most likely legal action for each environment."""
        return self._distribution.mode(self.action_scores(view.obs), view.legal)

    def action_scores(self, obs: np.ndarray) -> np.ndarray:
        """Return the actor's output: the logits, and then the means of continuous actions."""
        return self.network.infer("actor", obs)

    def value(self, obs: np.ndarray) -> np.ndarray:
        """Return the critic's value [batch], in units of `return_scale`."""
        return self.network.infer("critic", obs)[:, 0].astype(np.float64)

    def inspect(self, view: View) -> dict[str, Any]:
        """Return the value and the action distribution for a batch of one."""
        distribution = self._distribution.describe(self.action_scores(view.obs), view.legal)
        return {"value": float(self.value(view.obs)[0] * self.return_scale), **distribution}

    def trace(self, obs: ObservationTensors, rnn_state: Tensor | None) -> dict[str, Tensor]:
        """Return the actor's output as `scores`, using only operations that can be exported."""
        return {"scores": self.network.trace(obs)[0]}
