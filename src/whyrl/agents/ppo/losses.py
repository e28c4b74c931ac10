"""PPO's loss (Schulman et al. 2017), in PyTorch. Every tensor is [batch].

Edit these functions freely. Small MLPs learn by the faster gradient in `hand_derived.py` only for as long as
it matches them. A new coefficient belongs in `Coefficients`, so that the check tries it at nonzero values.
"""

from typing import NamedTuple

import torch
from torch import Tensor

_IMITATION_ENTROPY_WEIGHT = 0.4  # Between two actions, it leaves about 7% to the one not demonstrated.


class Coefficients(NamedTuple):
    """The numbers that weight and clip the loss at the current step."""

    clip_range: float | None  # epsilon in the paper
    value_weight: float  # c1
    entropy_weight: float  # c2
    kl_weight: float  # beta


def ppo_loss(
    *,
    log_probability: Tensor,
    old_log_probability: Tensor,
    advantage: Tensor,
    entropy: Tensor,
    value: Tensor,
    value_target: Tensor,
    coefficients: Coefficients,
) -> dict[str, Tensor]:
    """Return the terms of the loss, whose sum is minimised (equations 8 and 9)."""
    log_ratio = log_probability - old_log_probability
    terms = {
        "policy_loss": clipped_surrogate_loss(log_ratio.exp(), advantage, coefficients.clip_range),
        "value_loss": coefficients.value_weight * value_loss(value, value_target),
    }
    if coefficients.entropy_weight:
        terms["entropy_loss"] = -coefficients.entropy_weight * entropy.mean()
    if coefficients.kl_weight:
        terms["kl_loss"] = coefficients.kl_weight * approximate_kl(log_ratio)
    return terms


def clipped_surrogate_loss(ratio: Tensor, advantage: Tensor, clip_range: float | None) -> Tensor:
    """Return the negative of the clipped surrogate objective (equation 7). None turns clipping off."""
    objective = ratio * advantage
    if clip_range is not None:
        objective = torch.minimum(objective, ratio.clamp(1 - clip_range, 1 + clip_range) * advantage)
    return -objective.mean()


def value_loss(value: Tensor, value_target: Tensor) -> Tensor:
    """Return the critic's mean squared error."""
    return torch.nn.functional.mse_loss(value, value_target)


def approximate_kl(log_ratio: Tensor) -> Tensor:
    """Return an estimate of KL(old || new) from the old policy's actions: unbiased, and never negative."""
    return (log_ratio.expm1() - log_ratio).mean()


def imitation_loss(label_log_probability: Tensor, entropy: Tensor) -> Tensor:
    """Return the loss of behaviour cloning, with an entropy bonus so that the copy still explores."""
    return -(label_log_probability + _IMITATION_ENTROPY_WEIGHT * entropy).mean()
