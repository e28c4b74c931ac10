"""A step of Adam with gradient clipping, as one compiled call, for small MLPs."""

import numpy as np

from whyrl.system.jit import njit_without_allocation

BETA1, BETA2 = 0.9, 0.999


@njit_without_allocation(cache=True, error_model="numpy", fastmath={"reassoc", "contract"})
def adam_step(
    weights: np.ndarray,
    gradient: np.ndarray,
    mean: np.ndarray,
    mean_square: np.ndarray,
    step: int,
    learning_rate: float,
    epsilon: float,
    weight_decay: float,
    max_norm: float,
) -> float:
    """Return the gradient's norm and, if it is finite, take step number `step`, counted from 1."""
    squares = np.float32(0)
    for index in range(len(gradient)):
        squares += gradient[index] * gradient[index]
    norm = np.float64(np.sqrt(squares))
    if not norm < np.inf:
        return norm
    scale = np.float32(max_norm / norm if norm > max_norm else 1.0)
    step_size = np.float32(learning_rate / (1 - BETA1 ** np.float64(step)))
    correction = np.float32(1 / np.sqrt(1 - BETA2 ** np.float64(step)))
    decay = np.float32(1 - learning_rate * weight_decay)
    for index in range(len(gradient)):
        clipped = gradient[index] = gradient[index] * scale
        first = mean[index] = np.float32(BETA1) * mean[index] + np.float32(1 - BETA1) * clipped
        second = np.float32(BETA2) * mean_square[index] + np.float32(1 - BETA2) * clipped * clipped
        mean_square[index] = second
        denominator = np.sqrt(second) * correction + np.float32(epsilon)
        weights[index] = weights[index] * decay - step_size * first / denominator
    return norm
