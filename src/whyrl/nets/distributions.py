"""A policy's action distribution: a categorical for each discrete part, and a diagonal Gaussian for the rest.

`output` [batch, mask_size + num_continuous] holds the logits and then the means. `legal` [batch, mask_size]
is the action mask. A row of `action` holds the index in each discrete part, and then the continuous values.
"""

import math

import numpy as np
import torch
from torch import Tensor

from whyrl.core.spaces.actions import ActionLayout
from whyrl.core.spaces.sampling import join_action, masked_argmax, masked_sample
from whyrl.system.jit import njit_on_first_call

ILLEGAL_LOGIT = -1e30  # With -inf, probability times log-probability would be NaN.
_LOG_SQRT_2PI = 0.5 * math.log(math.tau)
_ROWS, _MATRIX = "float32[:, :]", "float32[:, ::1]"


def most_likely_actions(actions: ActionLayout, output: np.ndarray, legal: np.ndarray) -> np.ndarray:
    """Return the mode of each row's distribution."""
    choices = masked_argmax(output, legal, actions.discrete_sizes)
    return join_action(choices, output[:, actions.mask_size :]) if actions.num_continuous else choices


def sample_actions(
    actions: ActionLayout, output: np.ndarray, legal: np.ndarray, std: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return one sample from each row's distribution. `std` is [num_continuous]."""
    uniform = rng.random((len(legal), len(actions.discrete_sizes)))
    choices = masked_sample(output, legal, actions.discrete_sizes, 1.0, uniform)
    if not actions.num_continuous:
        return choices
    noise = rng.standard_normal((len(legal), actions.num_continuous), np.float32)
    return join_action(choices, output[:, actions.mask_size :] + std * noise)


def evaluate_actions(
    actions: ActionLayout, output: Tensor, legal: Tensor, log_std: Tensor, action: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the log-probability [batch] of each action, and the entropy [batch] of its distribution."""
    sizes = actions.discrete_sizes.tolist()
    log_probabilities, entropies = [], []
    if sizes:
        logits = output[:, : actions.mask_size].where(legal, ILLEGAL_LOGIT)
        for part, part_logits in enumerate(logits.split(sizes, 1)):
            log_softmax = part_logits.log_softmax(1)
            log_probabilities.append(log_softmax.gather(1, action[:, part, None].long())[:, 0])
            entropies.append(-(log_softmax.exp() * log_softmax).sum(1))
    if actions.num_continuous:
        z = (action[:, len(sizes) :].float() - output[:, actions.mask_size :]) * torch.exp(-log_std)
        log_probabilities.append(-0.5 * z.square().sum(1) - (log_std + _LOG_SQRT_2PI).sum())
        entropies.append((log_std + 0.5 + _LOG_SQRT_2PI).sum().expand(len(output)))
    return sum(log_probabilities[1:], log_probabilities[0]), sum(entropies[1:], entropies[0])


@njit_on_first_call(
    f"void({_ROWS}, boolean[:, :], int64[::1], {_ROWS}, float32[::1], float32[::1], {_MATRIX}, {_MATRIX})",
    cache=True,
    error_model="numpy",
)
def _evaluate_categoricals(
    logits: np.ndarray,
    legal: np.ndarray,
    sizes: np.ndarray,
    action: np.ndarray,
    log_probability: np.ndarray,
    entropy: np.ndarray,
    log_probability_gradient: np.ndarray,
    entropy_gradient: np.ndarray,
) -> None:
    """Add each discrete part's log-probability and entropy, and write their gradients by the logits."""
    probs = np.zeros(legal.shape[1], np.float32)
    for row in range(len(logits)):
        end = 0
        for part, size in enumerate(sizes):
            start, end = end, end + size
            max_logit, total, part_entropy = np.float32(-np.inf), np.float32(0), np.float32(0)
            for index in range(start, end):
                max_logit = max(max_logit, logits[row, index]) if legal[row, index] else max_logit
            for index in range(start, end):
                probs[index] = np.exp(logits[row, index] - max_logit) if legal[row, index] else np.float32(0)
                total += probs[index]
            logsumexp, taken = max_logit + np.log(total), start + int(action[row, part])
            for index in range(start, end):
                probs[index] /= total
                part_entropy += probs[index] * (logsumexp - logits[row, index])
            for index in range(start, end):
                log_probability_gradient[row, index] = np.float32(index == taken) - probs[index]
                entropy_gradient[row, index] = probs[index] * (logsumexp - logits[row, index] - part_entropy)
            log_probability[row] += logits[row, taken] - logsumexp
            entropy[row] += part_entropy


@njit_on_first_call(f"{_MATRIX}(float32[:], {_MATRIX}, float32, {_MATRIX})", cache=True)
def _weighted_sum(row_weight: np.ndarray, first: np.ndarray, weight: float, second: np.ndarray) -> np.ndarray:
    """Return `row_weight[:, None] * first + weight * second`, which NumPy is slow at for short rows."""
    total = np.empty(first.shape, np.float32)
    for row in range(len(first)):
        for column in range(first.shape[1]):
            total[row, column] = row_weight[row] * first[row, column] + weight * second[row, column]
    return total


class Likelihood:
    """`evaluate_actions` in NumPy: `log_probability` and `entropy` [batch], with hand-derived gradients."""

    def __init__(
        self,
        actions: ActionLayout,
        output: np.ndarray,
        legal: np.ndarray,
        log_std: np.ndarray,
        action: np.ndarray,
    ) -> None:
        action, num_logits = action.astype(np.float32, copy=False), actions.mask_size
        results = [
            np.zeros(shape, np.float32) for shape in (len(output), len(output), output.shape, output.shape)
        ]
        self.log_probability, self.entropy, self._log_probability_gradient, self._entropy_gradient = results
        _evaluate_categoricals(output, legal, actions.discrete_sizes, action, *results)
        self._z_squared = None
        if actions.num_continuous:
            inverse_std = np.exp(-log_std)
            z = (action[:, len(actions.discrete_sizes) :] - output[:, num_logits:]) * inverse_std
            self._log_probability_gradient[:, num_logits:], self._z_squared = z * inverse_std, np.square(z)
            self.log_probability -= 0.5 * self._z_squared.sum(1) + (log_std + _LOG_SQRT_2PI).sum()
            self.entropy += (log_std + (0.5 + _LOG_SQRT_2PI)).sum()

    def gradients(self, weight: np.ndarray, entropy_weight: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the gradients of `sum(weight * log_probability + entropy_weight * entropy)`.

        They are with respect to `output` and to `log_std`. `weight` is [batch].
        """
        output_gradient = _weighted_sum(
            weight.astype(np.float32, copy=False),
            self._log_probability_gradient,
            entropy_weight,
            self._entropy_gradient,
        )
        if self._z_squared is None:
            return output_gradient, weight[:0]
        return output_gradient, weight @ (self._z_squared - 1) + entropy_weight * len(weight)
