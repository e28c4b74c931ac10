"""The categorical representation of values and rewards (Schrittwieser et al. 2020, appendix F).

The bins are evenly spaced under the paper's invertible transform. A scalar is split between its two nearest
bins, and a distribution is read back as the mean of the bins' real values. The paper takes the mean before it
inverts the transform, which is biased wherever the outcome is uncertain.
"""

import numpy as np
from torch import Tensor

# Targets are divided by the largest magnitude seen so far, so they lie in about [-1, 1].
_SUPPORT_LIMIT = 1.5  # the value of the outermost bin
_TRANSFORM_SCALE = 50.0  # Targets are stretched by this for the transform, which is nearly linear around 0.
_EPSILON = 1e-3


def value_transform(x: np.ndarray) -> np.ndarray:
    """Return h(x) = sign(x) (sqrt(|x| + 1) - 1) + epsilon x (Pohlen et al. 2018)."""
    return np.sign(x) * (np.sqrt(np.abs(x) + 1) - 1) + _EPSILON * x


def inverse_value_transform(y: np.ndarray) -> np.ndarray:
    """Return the x for which `value_transform(x)` is `y`."""
    root = (np.sqrt(1 + 4 * _EPSILON * (np.abs(y) + 1 + _EPSILON)) - 1) / (2 * _EPSILON)
    return np.sign(y) * (root**2 - 1)


class Support:
    """The `2 * size + 1` bins of a value or reward head. With a size of 0, the head outputs a scalar."""

    def __init__(self, size: int) -> None:
        limit = value_transform(np.array(_SUPPORT_LIMIT * _TRANSFORM_SCALE))
        bins = inverse_value_transform(np.linspace(-1, 1, 2 * size + 1) * limit) / _TRANSFORM_SCALE
        self.bins = (bins if size else np.ones(1)).astype(np.float32)
        self.num_bins = len(self.bins)

    def mean(self, output: Tensor) -> Tensor:
        """Return the scalars [rows] that a head's `output` [rows, bins] stands for."""
        if self.num_bins == 1:
            return output[:, 0]
        return (output.softmax(1) * output.new_tensor(self.bins)).sum(1)

    def two_hot(self, scalar: np.ndarray) -> np.ndarray:
        """Return distributions [rows, bins] with the means `scalar` [rows], clipped to the outermost bins."""
        position = np.interp(scalar, self.bins, np.arange(self.num_bins))
        lower = np.minimum(position.astype(np.int64), self.num_bins - 2)
        rows = np.arange(len(scalar))
        probabilities = np.zeros((len(scalar), self.num_bins), np.float32)
        probabilities[rows, lower] = lower + 1 - position
        probabilities[rows, lower + 1] = position - lower
        return probabilities
