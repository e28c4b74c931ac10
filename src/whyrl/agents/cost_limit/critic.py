"""The cost critic, which predicts the discounted sum of future costs.

There is only one. The lowest of several would understate the cost, and the actor would seek out that error.
"""

import numpy as np
import torch
from torch import Tensor

from whyrl.agents.sac.hand_derived import CriticGradient
from whyrl.agents.sac.losses import critic_loss
from whyrl.core.state import stateful
from whyrl.nets.loss_minimizer import LossMinimizer
from whyrl.nets.network import Network
from whyrl.nets.optimizer import Adam


@stateful("optimizer", module="network.module")
class CostCritic:
    """Fits a network with one output, by the squared error."""

    def __init__(self, network: Network, max_grad_norm: float | None) -> None:
        self.network, self._max_grad_norm = network, max_grad_norm
        self.optimizer = Adam(network, epsilon=1e-8)
        self._minimizer = LossMinimizer(network, self.optimizer, self._loss, CriticGradient(1))

    def fit(
        self, obs: np.ndarray, target: np.ndarray, learning_rate: float, action: np.ndarray | None = None
    ) -> None:
        """Take one gradient step towards `target` [batch]."""
        self._minimizer.step(
            obs,
            target,
            action=action,
            learning_rate=learning_rate,
            max_norm=self._max_grad_norm,
            report=False,
        )

    def _loss(self, outputs: list[Tensor], target: np.ndarray) -> dict[str, Tensor]:
        return {"cost_loss": critic_loss(torch.cat(outputs, 1), self.network.tensor(target))}
