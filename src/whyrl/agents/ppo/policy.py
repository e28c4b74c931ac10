"""PPO's actor and critic."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from whyrl.agents.ppo.settings import ProximalSettings
from whyrl.core.interface import Interface
from whyrl.core.records import View
from whyrl.core.state import stateful
from whyrl.nets.distributions import Distribution, most_likely, sample
from whyrl.nets.network import Head, Network


@stateful
class PPOPolicy:
    def __init__(self, interface: Interface, settings: ProximalSettings) -> None:
        self._actions = actions = interface.actions
        # A tiny last layer makes the first policy uniform, whatever the observation.
        heads = {"actor": Head(actions.mask_size + actions.continuous, gain=0.01), "critic": Head(1)}
        free = {"log_std": torch.full((actions.continuous,), math.log(settings.initial_std))}
        self.network = Network(interface.observations, settings, heads, free_parameters=free)
        self._log_std = self.network.module.get_parameter("log_std")
        self.return_scale = 1.0  # the critic's unit, in the environment's rewards

    def act(self, view: View) -> np.ndarray:
        return most_likely(self._actions, self.network.infer("actor", view.obs), view.legal)

    def explore(self, obs: np.ndarray, legal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return sample(self._actions, self.network.infer("actor", obs), legal, self._std, rng)

    def value(self, obs: np.ndarray) -> np.ndarray:
        """[batch], in the critic's unit."""
        return self.network.infer("critic", obs)[:, 0].astype(np.float64)

    def distribution(self, output: Tensor, legal: np.ndarray) -> Distribution:
        mask = None if legal.all() else self.network.tensor(legal)
        return Distribution(self._actions, output, mask, self._log_std)

    def inspect(self, view: View) -> dict[str, Any]:
        obs, legal = view.obs, view.legal
        found: dict[str, Any] = {"value": float(self.value(obs)[0] * self.return_scale)}
        distribution = self.distribution(self.network.tensor(self.network.infer("actor", obs)), legal)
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


_NO_STD = np.empty(0, np.float32)
