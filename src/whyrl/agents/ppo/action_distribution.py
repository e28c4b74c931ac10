"""What the outputs of PPO's actor mean."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from whyrl.agents.ppo.settings import BasePPOSettings
from whyrl.core.spaces.actions import ActionLayout
from whyrl.core.spaces.sampling import masked_softmax
from whyrl.nets.distributions import Likelihood, most_likely_actions, sample_actions
from whyrl.nets.network import Network

ACTOR_GAIN = 0.01  # A tiny last layer makes the first policy uniform, whatever the observation.
_NO_STD = np.empty(0, np.float32)


def noise_parameters(actions: ActionLayout, settings: BasePPOSettings) -> dict[str, Tensor]:
    return {"log_std": torch.full((actions.num_continuous,), math.log(settings.initial_std))}


class ActionDistribution:
    def __init__(self, actions: ActionLayout, network: Network) -> None:
        self._actions = actions
        self._log_std = network.module.get_parameter("log_std")

    def most_likely(self, output: np.ndarray, legal: np.ndarray) -> np.ndarray:
        return most_likely_actions(self._actions, output, legal)

    def sample(self, output: np.ndarray, legal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return sample_actions(self._actions, output, legal, np.exp(self._log_std_now), rng)

    def likelihood(self, output: np.ndarray, legal: np.ndarray, action: np.ndarray) -> Likelihood:
        return Likelihood(self._actions, output, legal, self._log_std_now, action)

    def add_noise_gradient(self, slope: np.ndarray) -> None:
        if self._actions.num_continuous and (gradient := self._log_std.grad) is not None:
            gradient += gradient.new_tensor(slope)

    def describe(self, output: np.ndarray, legal: np.ndarray) -> dict[str, Any]:
        """Of a batch of one, as `inspect` names it."""
        found: dict[str, Any] = {}
        actions = self._actions
        spans = map(
            slice, actions.discrete_sizes.cumsum() - actions.discrete_sizes, actions.discrete_sizes.cumsum()
        )
        if groups := [masked_softmax(output[:, span], legal[:, span], 1.0)[0] for span in spans]:
            found["probabilities"] = groups[0] if len(groups) == 1 else groups
        if actions.num_continuous:
            mean, std = output[0, actions.mask_size :], np.exp(self._log_std_now)
            found["mean"], found["std"] = actions.unscale_gaussian(mean, std)
        return found

    @property
    def _log_std_now(self) -> np.ndarray:
        return self._log_std.detach().cpu().numpy() if self._actions.num_continuous else _NO_STD
