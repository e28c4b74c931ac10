"""The action distribution that PPO's actor parameterises."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from whyrl.config.offline_settings import LogPolicySettings
from whyrl.core.spaces.actions import ActionLayout
from whyrl.core.spaces.sampling import masked_softmax
from whyrl.nets.distributions import Likelihood, most_likely_actions, sample_actions
from whyrl.nets.network import Network

ACTOR_GAIN = 0.01  # A tiny last layer makes the first policy uniform, whatever the observation.
_NO_LOG_STD = np.empty(0, np.float32)


def initial_log_std(actions: ActionLayout, settings: LogPolicySettings) -> dict[str, Tensor]:
    """Return the free parameter `log_std` [num_continuous], which does not depend on the observation."""
    return {"log_std": torch.full((actions.num_continuous,), math.log(settings.initial_std))}


class ActionDistribution:
    """Categoricals over the discrete parts of an action, and a diagonal Gaussian over the continuous part.

    `output` [batch, mask_size + num_continuous] is the actor's: the logits, and then the means.
    """

    def __init__(self, actions: ActionLayout, network: Network) -> None:
        self._actions = actions
        self._log_std_parameter = network.module.get_parameter("log_std")

    def mode(self, output: np.ndarray, legal: np.ndarray) -> np.ndarray:
        """Return the most likely legal action of each row."""
        return most_likely_actions(self._actions, output, legal)

    def sample(self, output: np.ndarray, legal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return a sampled legal action for each row."""
        return sample_actions(self._actions, output, legal, np.exp(self._log_std), rng)

    def log_probability(self, output: np.ndarray, legal: np.ndarray, action: np.ndarray) -> np.ndarray:
        """Return the log-probability [batch] of each row's action."""
        return Likelihood(self._actions, output, legal, self._log_std, action).log_probability

    def describe(self, output: np.ndarray, legal: np.ndarray) -> dict[str, Any]:
        """Return the `probabilities`, `mean` and `std` that apply to a batch of one."""
        actions, description = self._actions, dict[str, Any]()
        ends = actions.discrete_sizes.cumsum()
        spans = map(slice, ends - actions.discrete_sizes, ends)
        probabilities = [masked_softmax(output[:, span], legal[:, span], 1.0)[0] for span in spans]
        if probabilities:
            description["probabilities"] = probabilities[0] if len(probabilities) == 1 else probabilities
        if actions.num_continuous:
            mean, std = output[0, actions.mask_size :], np.exp(self._log_std)
            description["mean"], description["std"] = actions.unscale_gaussian(mean, std)
        return description

    @property
    def _log_std(self) -> np.ndarray:
        return self._log_std_parameter.detach().cpu().numpy() if self._actions.num_continuous else _NO_LOG_STD
