"""`losses.sample_action` and its gradient in NumPy, for where autograd is not needed."""

import math

import numpy as np

from whyrl.agents.sac.settings import MAX_LOG_STD, MIN_LOG_STD

_HALF_RANGE = np.float32((MAX_LOG_STD - MIN_LOG_STD) / 2)
_MIDDLE = np.float32((MAX_LOG_STD + MIN_LOG_STD) / 2)


def mean_and_std(actor_output: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and standard deviation [batch, actions] of the Gaussian, before tanh squashes it."""
    size = actor_output.shape[1] // 2
    return actor_output[:, :size], np.exp(_MIDDLE + _HALF_RANGE * np.tanh(actor_output[:, size:]))


class SquashedSample:
    """An `action` [batch, actions] sampled with normal `noise`, and its `log_probability` [batch]."""

    def __init__(self, actor_output: np.ndarray, noise: np.ndarray) -> None:
        size = noise.shape[1]
        self._squashed_log_std = np.tanh(actor_output[:, size:])
        log_std = _MIDDLE + _HALF_RANGE * self._squashed_log_std
        self._offset = np.exp(log_std) * noise
        pre_tanh = actor_output[:, :size] + self._offset
        self.action = np.tanh(pre_tanh)
        magnitude = np.abs(pre_tanh)
        log_jacobian = 2 * (math.log(2) - magnitude - np.log1p(np.exp(-2 * magnitude)))
        terms = -0.5 * noise * noise - log_std - log_jacobian
        self.log_probability = terms @ np.ones(size, np.float32) - size * 0.5 * math.log(math.tau)

    def gradient(self, action_gradient: np.ndarray, log_probability_gradient: float) -> np.ndarray:
        """Return a loss's gradient with respect to the actor's output, from those of the two results."""
        action = self.action
        mean_gradient = action_gradient * (1 - action * action) + (2 * log_probability_gradient) * action
        log_std_gradient = mean_gradient * self._offset - log_probability_gradient
        unbounded_gradient = log_std_gradient * _HALF_RANGE * (1 - np.square(self._squashed_log_std))
        return np.concatenate((mean_gradient, unbounded_gradient), axis=1)
