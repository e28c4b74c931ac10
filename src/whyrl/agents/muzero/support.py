"""A number as a distribution over bins, which are evenly spaced under MuZero's invertible transform.

A number is split between its two nearest bins in proportion, and read back as the mean. So an uncertain
reward keeps its true mean, which it would not if the mean were taken before undoing the transform.
"""

import numpy as np
import torch
from torch import Tensor

_SLOPE = 1e-3
_UNIT = 50.0  # what the transform sees of the largest number met so far
_REACH = 1.5  # of the outermost bins, in that largest number
_SQUARED_ERROR_WEIGHT = 10.0  # Errors are small in units of the largest number, beside a cross-entropy.


def value_transform(number: np.ndarray) -> np.ndarray:
    """Pohlen et al. 2018."""
    return np.sign(number) * (np.sqrt(np.abs(number) + 1) - 1) + _SLOPE * number


def inverse_value_transform(squashed: np.ndarray) -> np.ndarray:
    root = (np.sqrt(1 + 4 * _SLOPE * (np.abs(squashed) + 1 + _SLOPE)) - 1) / (2 * _SLOPE)
    return np.sign(squashed) * (root**2 - 1)


class Support:
    """Of `2 * size + 1` bins. With a size of 0 there is one output, which is the number itself."""

    def __init__(self, size: int) -> None:
        spaced = (
            inverse_value_transform(
                np.linspace(-1, 1, 2 * size + 1) * value_transform(np.array(_REACH * _UNIT))
            )
            / _UNIT
        )
        self.bins = (spaced if size else np.ones(1)).astype(np.float32)
        self.num_bins = len(self.bins)

    def losses(self, output: Tensor, target: np.ndarray) -> Tensor:
        """[rows], from [rows, width] and [rows]."""
        if self.num_bins == 1:
            return (output[:, 0] - output.new_tensor(target)).square() * _SQUARED_ERROR_WEIGHT
        return (output.log_softmax(1) * torch.from_numpy(-self.two_hot(target)).to(output.device)).sum(1)

    def mean(self, output: Tensor) -> Tensor:
        """[rows], from [rows, width]."""
        return (
            output[:, 0] if self.num_bins == 1 else (output.softmax(1) * output.new_tensor(self.bins)).sum(1)
        )

    def two_hot(self, number: np.ndarray) -> np.ndarray:
        """[rows, width]. A number beyond the bins goes to the outermost."""
        place = np.interp(number, self.bins, np.arange(self.num_bins))
        lower, rows = np.minimum(place.astype(np.int64), self.num_bins - 2), np.arange(len(number))
        shares = np.zeros((len(number), self.num_bins), np.float32)
        shares[rows, lower], shares[rows, lower + 1] = lower + 1 - place, place - lower
        return shares
