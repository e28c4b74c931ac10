"""SAC's policy, target and losses (Haarnoja et al. 2018), in PyTorch.

Edit these functions freely. Small MLPs learn by the faster gradients in `hand_derived.py` only for as long as
those match them. No gradient flows through the target, so it is in NumPy, and every network uses it.
"""

import math

import numpy as np
from torch import Tensor
from torch.nn.functional import softplus

from whyrl.agents.sac.settings import MAX_LOG_STD, MIN_LOG_STD


def sample_action(actor_output: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Return an action [batch, actions] of the tanh-squashed Gaussian, and its log-probability [batch].

    `actor_output` [batch, 2 * actions] holds the means and then the unbounded log standard deviations.
    `noise` [batch, actions] is standard normal, so the gradient passes through the sample (equation 8).
    """
    mean, unbounded_log_std = actor_output.chunk(2, dim=1)
    log_std = MIN_LOG_STD + (MAX_LOG_STD - MIN_LOG_STD) * (unbounded_log_std.tanh() + 1) / 2
    pre_tanh = mean + log_std.exp() * noise
    gaussian_log_probability = -0.5 * noise.square() - log_std - 0.5 * math.log(math.tau)
    # log(1 - tanh²), in a form that stays finite at the bounds (appendix C)
    log_jacobian = 2 * (math.log(2) - pre_tanh - softplus(-2 * pre_tanh))
    return pre_tanh.tanh(), (gaussian_log_probability - log_jacobian).sum(1)


def td_target(
    *, reward: np.ndarray, discount: np.ndarray, next_q: np.ndarray, next_entropy_bonus: np.ndarray | float
) -> np.ndarray:
    """Return the n-step target [batch], from the lowest of the target critics' `next_q` [batch, critics].

    `discount` [batch] is zero only after termination, so a time limit still bootstraps.
    """
    return reward + discount * (next_q.min(1) + next_entropy_bonus)


def critic_loss(q: Tensor, target: Tensor) -> Tensor:
    """Return the mean squared error of `q` [batch, critics] from `target` [batch] (equation 5)."""
    return (q - target[:, None]).square().mean()


def actor_loss(q: Tensor, log_probability: Tensor, entropy_weight: float) -> Tensor:
    """Return the actor's loss (equation 9), given the values `q` [batch, critics] of its sampled actions."""
    return (entropy_weight * log_probability - q.min(1).values).mean()


def imitation_loss(actor_output: Tensor, label: Tensor) -> Tensor:
    """Return the squared distance of the actor's deterministic action from `label` [batch, actions]."""
    mean, _ = actor_output.chunk(2, dim=1)
    return (mean.tanh() - label).square().sum(1).mean()
