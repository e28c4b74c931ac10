"""The losses of implicit Q-learning (Kostrikov, Nair and Levine 2022), in PyTorch.

Behaviour cloning is the case of equal weights. Edit these functions freely: small MLPs learn by the gradient
in `hand_derived.py` only for as long as that matches them. The critics' loss is SAC's.
"""

import numpy as np
from torch import Tensor


def advantage_weights(advantage: np.ndarray, beta: float, max_weight: float) -> np.ndarray:
    """Return the weight [batch] of each logged action (equation 7), with a mean of 1.

    Advantages are divided by their std over the batch, so that `beta` does not depend on the reward's scale.
    """
    weight = np.exp(np.minimum(beta * advantage / (advantage.std() + 1e-8), np.log(max_weight)))
    return weight / weight.mean()


def gradient_shift(q_gradient: np.ndarray, std: np.ndarray, step: float) -> np.ndarray:
    """Return how far to move logged actions [batch, actions], as DDPG+BC does (Park et al. 2024).

    A typical move is `step` times the `std` [actions] of the logged ones, so it stays among them.
    """
    return step * std * (q_gradient / (np.abs(q_gradient).mean() + 1e-12)).clip(-3, 3)


def policy_loss(log_probability: Tensor, weight: Tensor) -> Tensor:
    """Return the weighted negative log-likelihood of the logged actions."""
    return -(weight * log_probability).mean()


def expectile_loss(value: Tensor, target: Tensor, expectile: float) -> Tensor:
    """Return the loss whose minimum is that expectile of the targets (equation 5); 0.5 gives their mean."""
    error = target - value
    return ((expectile - (error < 0).float()).abs() * error.square()).mean()
