"""Normalising observations by their running mean and standard deviation."""

import numpy as np
from torch import Tensor

from whyrl.core.state import stateful
from whyrl.system.jit import njit_on_first_call

_CLIP = 10.0
_ROW = "float64[::1]"


@njit_on_first_call(
    [f"float32[:, ::1]({kind}[:, :], {_ROW}, {_ROW}, {_ROW})" for kind in ("float32", "float64")], cache=True
)
def _standardize(vector: np.ndarray, mean: np.ndarray, scale: np.ndarray, limit: np.ndarray) -> np.ndarray:
    result = np.empty(vector.shape, np.float32)
    for row in range(len(vector)):
        for entry in range(vector.shape[1]):
            value = (vector[row, entry] - mean[entry]) * scale[entry]
            result[row, entry] = min(max(value, -limit[entry]), limit[entry])
    return result


@njit_on_first_call(
    [f"void({kind}[:, :], int64, int64[::1], {_ROW}, {_ROW}, {_ROW})" for kind in ("float32", "float64")],
    cache=True,
)
def _update_statistics(
    vector: np.ndarray,
    count: int,
    entries: np.ndarray,
    mean: np.ndarray,
    sum_squared_deviations: np.ndarray,
    scale: np.ndarray,
) -> None:
    """Apply Welford's update, which keeps a small variance accurate beside a huge mean."""
    for row in range(len(vector)):
        weight = 1 / (count + row + 1)
        for entry in entries:
            delta = vector[row, entry] - mean[entry]
            mean[entry] += delta * weight
            sum_squared_deviations[entry] += delta * (vector[row, entry] - mean[entry])
    for entry in entries:
        std = np.sqrt(sum_squared_deviations[entry] / (count + len(vector)))
        scale[entry] = 1 / std if std > 0 else 1.0


@stateful("count", "mean", "sum_squared_deviations", "scale")
class Normalizer:
    """Standardises the entries that the mask `is_normalized` selects, and clips them to [-10, 10].

    Other entries pass through. Only `update` changes the statistics, so evaluation leaves them frozen.
    """

    def __init__(self, is_normalized: np.ndarray) -> None:
        self._entries = np.flatnonzero(is_normalized).astype(np.int64)
        self._limit = np.where(is_normalized, _CLIP, np.inf)
        self.count = 0
        self.mean = np.zeros(len(is_normalized))
        self.sum_squared_deviations = np.zeros(len(is_normalized))
        self.scale = np.ones(len(is_normalized))  # 1 / std

    def update(self, vector: np.ndarray) -> None:
        """Add the rows of `vector` [batch, entries] to the statistics."""
        _update_statistics(
            vector, self.count, self._entries, self.mean, self.sum_squared_deviations, self.scale
        )
        self.count += len(vector)

    def apply(self, vector: np.ndarray) -> np.ndarray:
        """Return `vector` [batch, entries] standardised, as float32."""
        return _standardize(vector, self.mean, self.scale, self._limit)

    def trace(self, vector: Tensor) -> Tensor:
        """Return what `apply` does, in PyTorch operations that can be exported.

        The mean is subtracted in two parts, since float32 would round a large one.
        """
        mean_high, limit = vector.new_tensor(self.mean.astype(np.float32)), vector.new_tensor(self._limit)
        mean_low = vector.new_tensor(self.mean - self.mean.astype(np.float32))
        return ((vector - mean_high - mean_low) * vector.new_tensor(self.scale)).clamp(-limit, limit).float()
