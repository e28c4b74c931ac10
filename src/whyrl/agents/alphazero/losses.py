"""AlphaZero's loss: (z - v)^2 - pi . log p (Silver et al. 2018, equation 1).

The paper's L2 term is the optimizer's weight decay.
"""

from typing import NamedTuple

from torch import Tensor

from whyrl.nets.distributions import ILLEGAL_LOGIT


class AlphaZeroLoss(NamedTuple):
    """The loss to minimise, and its two terms. Each is a scalar."""

    total: Tensor
    policy: Tensor
    value: Tensor


def policy_loss(logits: Tensor, legal: Tensor, target_policy: Tensor) -> Tensor:
    """Return [batch]: the cross-entropy from the search's policy to the network's, over the legal actions."""
    log_probs = logits.masked_fill(~legal, ILLEGAL_LOGIT).log_softmax(1)
    return -(target_policy * log_probs).sum(1)


def value_loss(value: Tensor, target_value: Tensor) -> Tensor:
    """Return [batch]: the squared error of the value."""
    return (value - target_value).square()


def alphazero_loss(
    *,
    logits: Tensor,  # [batch, actions]
    value: Tensor,  # [batch]
    legal: Tensor,  # [batch, actions] bool
    target_policy: Tensor,  # [batch, actions]
    target_value: Tensor,  # [batch]
    sample_weight: Tensor,  # [batch]: the importance weights of prioritized replay, over the batch size
    value_weight: float,
) -> AlphaZeroLoss:
    """Return the weighted mean over a batch of `policy_loss + value_weight * value_loss`."""
    policy_term = sample_weight @ policy_loss(logits, legal, target_policy)
    value_term = sample_weight @ value_loss(value, target_value)
    return AlphaZeroLoss(policy_term.add(value_term, alpha=value_weight), policy_term, value_term)
