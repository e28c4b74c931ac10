"""Attention DQN's auxiliary losses. Its TD target and TD loss are DQN's, in `agents/dqn/losses.py`."""

from torch import Tensor
from torch.nn.functional import cross_entropy


def prediction_loss(logits: Tensor, label: Tensor, weight: Tensor) -> Tensor:
    """Return the mean cross-entropy of predicting the opponent's next throw, or which opponent it is.

    `logits` is [rows, classes]. `label` and the importance-sampling `weight` are [rows].
    """
    return cross_entropy(logits, label.long(), reduction="none") @ (weight / len(weight)).float()
