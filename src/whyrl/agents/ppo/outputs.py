"""What the outputs of PPO's actor mean."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from whyrl.agents.ppo.settings import ProximalSettings
from whyrl.core.actions import ActionLayout
from whyrl.nets.distributions import Distribution, most_likely, sample
from whyrl.nets.network import Network

ACTOR_GAIN = 0.01  # A tiny last layer makes the first policy uniform, whatever the observation.
_NO_STD = np.empty(0, np.float32)


def noise_parameters(actions: ActionLayout, settings: ProximalSettings) -> dict[str, Tensor]:
    return {"log_std": torch.full((actions.continuous,), math.log(settings.initial_std))}


class Outputs:
    def __init__(self, actions: ActionLayout, network: Network) -> None:
        self._actions, self._network = actions, network
        self._log_std = network.module.get_parameter("log_std")

    def most_likely(self, output: np.ndarray, legal: np.ndarray) -> np.ndarray:
        return most_likely(self._actions, output, legal)

    def sample(self, output: np.ndarray, legal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return sample(self._actions, output, legal, self._std, rng)

    def distribution(self, output: Tensor, legal: np.ndarray) -> Distribution:
        mask = None if legal.all() else self._network.tensor(legal)
        return Distribution(self._actions, output, mask, self._log_std)

    def describe(self, output: np.ndarray, legal: np.ndarray) -> dict[str, Any]:
        """Of a batch of one, as `inspect` names it."""
        found: dict[str, Any] = {}
        distribution = self.distribution(self._network.tensor(output), legal)
        if groups := [group[0].exp().cpu().numpy() for group in distribution.log_probabilities]:
            found["probabilities"] = groups[0] if len(groups) == 1 else groups
        if distribution.mean is not None:
            found["mean"], found["std"] = self._actions.in_real_units(
                distribution.mean[0].cpu().numpy(), self._std
            )
        return found

    @property
    def _std(self) -> np.ndarray:
        return np.exp(self._log_std.detach().cpu().numpy()) if self._actions.continuous else _NO_STD
