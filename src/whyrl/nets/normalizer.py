"""Running statistics of observations. Only `update` moves them, so evaluation leaves them frozen."""

import numpy as np
from numba import njit
from torch import Tensor

from whyrl.core.state import stateful

_CLIP = 10.0
_ROW = "float64[::1]"


@njit(
    [f"float32[:, ::1]({kind}[:, :], {_ROW}, {_ROW}, {_ROW})" for kind in ("float32", "float64")], cache=True
)
def _standardize(vector: np.ndarray, mean: np.ndarray, scale: np.ndarray, limit: np.ndarray) -> np.ndarray:
    result = np.empty(vector.shape, np.float32)
    for row in range(len(vector)):
        for entry in range(vector.shape[1]):
            value = (vector[row, entry] - mean[entry]) * scale[entry]
            result[row, entry] = min(max(value, -limit[entry]), limit[entry])
    return result


@njit(
    [f"void({kind}[:, :], int64, int64[::1], {_ROW}, {_ROW}, {_ROW})" for kind in ("float32", "float64")],
    cache=True,
)
def _absorb(
    vector: np.ndarray,
    count: int,
    entries: np.ndarray,
    mean: np.ndarray,
    spread: np.ndarray,
    scale: np.ndarray,
) -> None:
    """Welford's update, which keeps a small variance exact beside a huge mean."""
    for row in range(len(vector)):
        weight = 1 / (count + row + 1)
        for entry in entries:
            before = vector[row, entry] - mean[entry]
            mean[entry] += before * weight
            spread[entry] += before * (vector[row, entry] - mean[entry])
    for entry in entries:
        deviation = np.sqrt(spread[entry] / (count + len(vector)))
        scale[entry] = 1 / deviation if deviation > 0 else 1.0


@stateful("count", "mean", "sum_squared_deviations", "scale")
class Normalizer:
    """Entries outside `measured` pass through unchanged."""

    def __init__(self, measured: np.ndarray) -> None:
        self._entries = np.flatnonzero(measured).astype(np.int64)
        self._limit = np.where(measured, _CLIP, np.inf)
        self.count = 0
        self.mean = np.zeros(len(measured))
        self.sum_squared_deviations = np.zeros(len(measured))  # the sum of squared deviations
        self.scale = np.ones(len(measured))

    def update(self, vector: np.ndarray) -> None:
        _absorb(vector, self.count, self._entries, self.mean, self.sum_squared_deviations, self.scale)
        self.count += len(vector)

    def apply(self, vector: np.ndarray) -> np.ndarray:
        return _standardize(vector, self.mean, self.scale, self._limit)

    def trace(self, vector: Tensor) -> Tensor:
        """`apply` in the vector's own type. The mean goes in two parts, since float32 rounds a large one."""
        coarse, limit = vector.new_tensor(self.mean.astype(np.float32)), vector.new_tensor(self._limit)
        fine = vector.new_tensor(self.mean - self.mean.astype(np.float32))
        return ((vector - coarse - fine) * vector.new_tensor(self.scale)).clamp(-limit, limit).float()
