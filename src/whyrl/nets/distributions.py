"""A policy's distribution over action rows: a softmax for each choice, a Gaussian for the rest.

`output` [batch, mask_size + continuous] holds the logits and then the means.
"""

import math

import numpy as np
import torch
from torch import Tensor

from whyrl.core.actions import ActionLayout
from whyrl.core.sampling import best_choices, join_action, sampled_choices

ILLEGAL_LOGIT = -1e30  # With -inf, probability times log-probability would be NaN.
_LOG_ROOT_TAU = 0.5 * math.log(math.tau)


def most_likely(actions: ActionLayout, output: np.ndarray, legal: np.ndarray) -> np.ndarray:
    choices = best_choices(output, legal, actions.choices)
    return join_action(choices, output[:, actions.mask_size :]) if actions.continuous else choices


def sample(
    actions: ActionLayout, output: np.ndarray, legal: np.ndarray, std: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    choices = sampled_choices(
        output, legal, actions.choices, 1.0, rng.random((len(legal), len(actions.choices)))
    )
    if not actions.continuous:
        return choices
    noise = rng.standard_normal((len(legal), actions.continuous), np.float32)
    return join_action(choices, output[:, actions.mask_size :] + std * noise)


class Distribution:
    """The same distribution in torch. `legal` is None when everything is."""

    def __init__(self, actions: ActionLayout, output: Tensor, legal: Tensor | None, log_std: Tensor) -> None:
        self._log_std = log_std
        self.mean, logits = None, output
        if actions.continuous:
            self.mean = output[:, actions.mask_size :] if actions.mask_size else output
            logits = output[:, : actions.mask_size]
        if legal is not None:
            logits = logits.masked_fill(~legal, ILLEGAL_LOGIT)
        groups = [logits] if len(actions.choices) == 1 else []
        if len(actions.choices) > 1:
            groups = list(logits.split(actions.choices.tolist(), 1))
        self.log_probabilities = [group.log_softmax(1) for group in groups]

    def log_probability(self, action: Tensor) -> Tensor:
        """[batch, 1]"""
        terms = [
            group.gather(1, action if action.shape[1] == 1 else action[:, column, None].long())
            for column, group in enumerate(self.log_probabilities)
        ]
        if self.mean is not None:
            distance = (action[:, len(terms) :] - self.mean) * (-self._log_std).exp()
            density = torch.addcmul(-_LOG_ROOT_TAU - self._log_std, distance, distance, value=-0.5)
            terms.append(density.sum(1, keepdim=True))
        return sum(terms[1:], terms[0])

    def entropy(self) -> Tensor:
        """The mean over the batch."""
        terms = [(group.exp() * group).sum() / -len(group) for group in self.log_probabilities]
        if self.mean is not None:
            terms.append((self._log_std + (0.5 + _LOG_ROOT_TAU)).sum())
        return sum(terms[1:], terms[0])
