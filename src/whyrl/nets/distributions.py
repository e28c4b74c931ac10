"""A policy's distribution over action rows: a softmax for each choice, a Gaussian for the rest.

`output` [batch, mask_size + continuous] holds the logits and then the means.
"""

import math

import numpy as np
from numba import njit

from whyrl.core.spaces.actions import ActionLayout
from whyrl.core.spaces.sampling import join_action, masked_argmax, masked_sample

ILLEGAL_LOGIT = -1e30  # With -inf, probability times log-probability would be NaN.
_LOG_ROOT_TAU = 0.5 * math.log(math.tau)
_ROWS = "float32[:, :]"


def most_likely_actions(actions: ActionLayout, output: np.ndarray, legal: np.ndarray) -> np.ndarray:
    choices = masked_argmax(output, legal, actions.discrete_sizes)
    return join_action(choices, output[:, actions.mask_size :]) if actions.num_continuous else choices


def sample_actions(
    actions: ActionLayout, output: np.ndarray, legal: np.ndarray, std: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    choices = masked_sample(
        output, legal, actions.discrete_sizes, 1.0, rng.random((len(legal), len(actions.discrete_sizes)))
    )
    if not actions.num_continuous:
        return choices
    noise = rng.standard_normal((len(legal), actions.num_continuous), np.float32)
    return join_action(choices, output[:, actions.mask_size :] + std * noise)


@njit(
    f"void({_ROWS}, boolean[:, :], int64[::1], {_ROWS}, float32[::1], float32[::1], {_ROWS}, {_ROWS})",
    cache=True,
    error_model="numpy",
)
def _judge_choices(
    output: np.ndarray,
    legal: np.ndarray,
    sizes: np.ndarray,
    action: np.ndarray,
    log_probability: np.ndarray,
    entropy: np.ndarray,
    slope: np.ndarray,
    entropy_slope: np.ndarray,
) -> None:
    chances = np.zeros(legal.shape[1], np.float32)
    for row in range(len(output)):
        end = 0
        for group, size in enumerate(sizes):
            start, end = end, end + size
            highest, total, own_entropy = np.float32(-np.inf), np.float32(0), np.float32(0)
            for index in range(start, end):
                highest = max(highest, output[row, index]) if legal[row, index] else highest
            for index in range(start, end):
                chances[index] = np.exp(output[row, index] - highest) if legal[row, index] else np.float32(0)
                total += chances[index]
            level, taken = highest + np.log(total), start + int(action[row, group])
            for index in range(start, end):
                chances[index] /= total
                own_entropy += chances[index] * (level - output[row, index])
            for index in range(start, end):
                slope[row, index] = np.float32(index == taken) - chances[index]
                entropy_slope[row, index] = chances[index] * (level - output[row, index] - own_entropy)
            log_probability[row] += output[row, taken] - level
            entropy[row] += own_entropy


class Likelihood:
    """Of the `action` of each row, with the slopes of its logarithm and of the entropy."""

    def __init__(
        self,
        actions: ActionLayout,
        output: np.ndarray,
        legal: np.ndarray,
        log_std: np.ndarray,
        action: np.ndarray,
    ) -> None:
        action, logits = action.astype(np.float32, copy=False), actions.mask_size
        self.log_probability, self.entropy = np.zeros((2, len(output)), np.float32)
        self._slope, self._entropy_slope = np.zeros((2, *output.shape), np.float32)
        found = self.log_probability, self.entropy, self._slope, self._entropy_slope
        _judge_choices(output, legal, actions.discrete_sizes, action, *found)
        self._squares = action[:, :0]
        if actions.num_continuous:
            precision = np.exp(-log_std)
            distance = (action[:, len(actions.discrete_sizes) :] - output[:, logits:]) * precision
            self._slope[:, logits:], self._squares = distance * precision, np.square(distance)
            self.log_probability -= 0.5 * self._squares.sum(1) + (log_std + _LOG_ROOT_TAU).sum()
            self.entropy += (log_std + (0.5 + _LOG_ROOT_TAU)).sum()

    def slopes(self, weight: np.ndarray, entropy_weight: float) -> tuple[np.ndarray, np.ndarray]:
        """Of the sum of `weight * log_probability + entropy_weight * entropy`, by output and by log_std."""
        by_output = weight[:, None] * self._slope + entropy_weight * self._entropy_slope
        return by_output, weight @ (self._squares - 1) + entropy_weight * len(weight)
