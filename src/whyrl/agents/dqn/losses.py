"""DQN's target and loss (Mnih et al. 2015).

Edit these functions freely. Small MLPs learn by the faster gradient in `hand_derived.py` only for as long as
it matches `td_loss`. No gradient flows through the target, so it is in NumPy, and every network uses it.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import huber_loss

_MARGIN = 0.05  # in normalised returns
_QUANTILE_KAPPA = 0.3  # the error at which the quantile loss turns from quadratic to linear


class TDBatch(NamedTuple):
    """What the loss needs of a batch of transitions, beside the network's Q-values."""

    action: np.ndarray  # [batch, 1]
    target: np.ndarray  # [batch] float32, or [batch, quantiles]
    weight: np.ndarray  # [batch] float64: the importance-sampling weights of prioritised replay


def td_target(
    *,
    reward: np.ndarray,
    discount: np.ndarray,
    next_q_selector: np.ndarray,
    next_q_value: np.ndarray,
    next_legal: np.ndarray,
) -> np.ndarray:
    """Return the n-step target [batch]: the reward plus the discounted value of the best legal next action.

    `next_q_selector` [batch, actions] chooses that action and `next_q_value` values it. They come from two
    networks in double Q-learning (van Hasselt et al. 2016). `discount` [batch] is zero only after
    termination, so a time limit still bootstraps. If `next_q_value` has a last axis of quantiles, so has the
    target.
    """
    best_action = np.where(next_legal, next_q_selector, -np.inf).argmax(1)
    next_value = next_q_value[np.arange(len(best_action)), best_action]
    return (reward + discount * next_value.T).T.astype(np.float32)


def td_loss(q: Tensor, target: Tensor, weight: Tensor) -> Tensor:
    """Return the mean Huber loss of the TD errors, with importance-sampling weights. All are [batch]."""
    td_error = (q - target).to(weight.dtype)
    return (weight * huber_loss(td_error, torch.zeros_like(td_error), reduction="none")).mean()


def quantile_loss(quantiles: Tensor, target: Tensor, weight: Tensor) -> Tensor:
    """Return the mean quantile Huber loss (Dabney et al. 2018), with importance-sampling weights [batch].

    `quantiles` and `target` are [batch, quantiles]. Each of the targets is a sample of the return.
    """
    predicted, sampled = torch.broadcast_tensors(quantiles[:, :, None], target[:, None, :])
    count = quantiles.shape[1]
    levels = (torch.arange(count, device=quantiles.device)[:, None] + 0.5) / count
    asymmetry = torch.where(sampled < predicted, 1 - levels, levels)
    losses = asymmetry * huber_loss(predicted, sampled, reduction="none", delta=_QUANTILE_KAPPA)
    return 2 * (weight * losses.mean((1, 2))).mean()


def imitation_loss(q: Tensor, label: Tensor, legal: Tensor) -> Tensor:
    """Return the large-margin loss (Hester et al. 2018) of Q-values [batch, actions].

    It is zero where the action `label` [batch, 1] leads every other legal one by the margin.
    """
    margins = torch.full_like(q, _MARGIN).scatter(1, label, 0.0)
    return ((q + margins).where(legal, -torch.inf).amax(1) - q.gather(1, label)[:, 0]).mean()
