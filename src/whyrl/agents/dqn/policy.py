"""DQN's action values."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from whyrl.agents.dqn.settings import DQNSettings
from whyrl.core.records import View
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.spaces.sampling import masked_argmax
from whyrl.core.state import stateful
from whyrl.nets.network import Head, Network, ObservationTensors
from whyrl.nets.normalizer import Normalizer

Backward = Callable[[np.ndarray, Tensor], None]
_Array = TypeVar("_Array", np.ndarray, Tensor)


@stateful("network", "return_scale")
class QPolicy:
    def __init__(
        self, env_spaces: Spaces, settings: DQNSettings, normalizer: Normalizer | None = None
    ) -> None:
        self._actions, self._dueling = env_spaces.actions, settings.dueling
        heads = {"q": Head(self._actions.mask_size + settings.dueling, gain=0.1)}
        self._has_streams = settings.dueling and settings.separate_streams
        if self._has_streams:
            heads = {"q": Head(self._actions.mask_size, gain=0.1), "value": Head(1, gain=0.1)}
        self.network = Network(env_spaces.observations, settings, heads, normalizer=normalizer)
        self.return_scale = 1.0  # the unit of the Q-values, in the environment's rewards

    def q_values(self, obs: np.ndarray) -> np.ndarray:
        """[batch, actions]"""
        if not self._has_streams:
            return self._combine(self.network.infer("q", obs))
        with torch.no_grad():
            return self._combine(torch.cat(self.network.forward(obs, learning=False), 1)).cpu().numpy()

    def trainable_q(self, obs: np.ndarray, action: np.ndarray) -> tuple[np.ndarray, Backward]:
        """[batch] of each row's `action`, and the way back from the slope of a loss by them."""
        through, rows, actions = self.network.learning_pass(obs), np.arange(len(obs)), self._actions.mask_size

        def backward(slope: np.ndarray, gradient: Tensor) -> None:
            slopes = np.zeros((len(obs), actions + self._dueling), np.float32)
            if self._dueling:
                slopes[:, :-1], slopes[:, -1] = slope[:, None] / -actions, slope
            slopes[rows, action] += slope
            through.backward(np.hsplit(slopes, [actions]) if self._has_streams else [slopes], gradient)

        return self._combine(np.concatenate(through.outputs, 1))[rows, action], backward

    def action_scores(self, obs: np.ndarray) -> np.ndarray:
        return self.q_values(obs)

    def trace(self, seen: ObservationTensors, memory: Tensor | None) -> dict[str, Tensor]:
        return {"scores": self._combine(torch.cat(self.network.trace(seen), 1))}

    def act(self, view: View) -> np.ndarray:
        return masked_argmax(self.q_values(view.obs), view.legal, self._actions.discrete_sizes)

    def inspect(self, view: View) -> dict[str, Any]:
        q_values = np.where(view.legal, self.q_values(view.obs) * self.return_scale, -np.inf)[0]
        return {"q_values": q_values, "value": float(q_values.max())}

    def _combine(self, output: _Array) -> _Array:
        """With dueling (Wang et al. 2016), the last output is the state's value and the rest advantages."""
        if not self._dueling:
            return output
        advantage = output[:, :-1]
        return advantage + (output[:, -1] - advantage.sum(1) / advantage.shape[1])[:, None]
