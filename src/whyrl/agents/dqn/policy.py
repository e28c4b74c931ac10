"""DQN's Q-network and its greedy policy."""

from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from whyrl.agents.dqn.settings import DQNSettings
from whyrl.core.records import View
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.spaces.sampling import masked_argmax
from whyrl.core.state import stateful
from whyrl.data.replay.value_bounds import ValueBounds
from whyrl.nets.network import Head, Network, ObservationTensors
from whyrl.nets.normalizer import Normalizer

_Array = TypeVar("_Array", np.ndarray, Tensor)


@stateful("network", "return_scale", "value_bounds")
class QPolicy:
    """A Q-network, which may be dueling, and the policy that is greedy with respect to it."""

    def __init__(
        self, env_spaces: Spaces, settings: DQNSettings, normalizer: Normalizer | None = None
    ) -> None:
        self._actions, self._dueling = env_spaces.actions, settings.dueling
        self._has_two_heads = settings.dueling and settings.separate_streams
        self._quantiles = quantiles = settings.quantiles
        size = self._actions.mask_size * quantiles
        if self._has_two_heads:
            heads = {"q": Head(size, gain=0.1), "value": Head(quantiles, gain=0.1)}
        else:
            heads = {"q": Head(size + quantiles if settings.dueling else size, gain=0.1)}
        self.network = Network(env_spaces.observations, settings, heads, normalizer=normalizer)
        self.return_scale = 1.0  # A Q-value times this is a return in the environment's rewards.
        self.value_bounds = ValueBounds(settings.gamma) if settings.hindsight_fraction else None

    def act(self, view: View) -> np.ndarray:
        """Return the legal action with the highest Q-value, for each environment."""
        return masked_argmax(self.q_values(view.obs), view.legal, self._actions.discrete_sizes)

    def q_values(self, obs: np.ndarray) -> np.ndarray:
        """Return the Q-values [batch, actions], in units of `return_scale`."""
        if not self._has_two_heads:
            return self._aggregate(self.network.infer("q", obs))
        with torch.no_grad():
            return self.q_from_outputs(self.network.forward(obs, training=False)).cpu().numpy()

    def q_from_outputs(self, outputs: list[Tensor]) -> Tensor:
        """Return the Q-values [batch, actions], given the outputs of the network's heads."""
        return self._aggregate(torch.cat(outputs, 1) if self._has_two_heads else outputs[0])

    def quantiles(self, obs: np.ndarray) -> np.ndarray:
        """Return the quantiles [batch, actions, quantiles] of the return, in units of `return_scale`."""
        return self.quantiles_from_output(self.network.infer_all(obs))

    def quantiles_from_output(self, output: _Array) -> _Array:
        """Return the quantiles [batch, actions, quantiles], given the heads' outputs side by side."""
        return self._dueling_sum(output.reshape(-1, output.shape[1] // self._quantiles, self._quantiles))

    def q_of_actions(self, outputs: list[np.ndarray], action: np.ndarray) -> np.ndarray:
        """Return the Q-value [batch] of each `action` [batch, 1], given the heads' outputs as arrays."""
        return self._aggregate(np.concatenate(outputs, 1))[np.arange(len(action)), action[:, 0]]

    def action_scores(self, obs: np.ndarray) -> np.ndarray:
        """Return the Q-values [batch, actions]."""
        return self.q_values(obs)

    def inspect(self, view: View) -> dict[str, Any]:
        """Return the Q-values and their maximum for a batch of one. An illegal action has -inf."""
        q_values = np.where(view.legal, self.q_values(view.obs) * self.return_scale, -np.inf)[0]
        if self.value_bounds:  # A shift, since clipping each would hide which action is the best.
            q_values = (q_values - q_values.max()) + self.value_bounds.clip(q_values.max())
        return {"q_values": q_values, "value": float(q_values.max())}

    def trace(self, obs: ObservationTensors, rnn_state: Tensor | None) -> dict[str, Tensor]:
        """Return the Q-values as `scores`, using only operations that can be exported."""
        return {"scores": self.q_from_outputs(self.network.trace(obs))}

    def _aggregate(self, output: _Array) -> _Array:
        """Return the Q-values, given the heads' outputs side by side."""
        return (
            self.quantiles_from_output(output).mean(2) if self._quantiles > 1 else self._dueling_sum(output)
        )

    def _dueling_sum(self, output: _Array) -> _Array:
        """Return Q = V + A - mean(A) if dueling (Wang et al. 2016), with V in `output`'s last column."""
        if not self._dueling:
            return output
        advantage, value = output[:, :-1], output[:, -1]
        return advantage + (value - advantage.sum(1) / advantage.shape[1])[:, None]
