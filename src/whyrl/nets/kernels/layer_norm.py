"""Layer normalisation (Ba et al. 2016) with no learned gain or bias, compiled.

Arrays are [rows, padded width], as in `dense.py`. Only the first `width` columns are read or written.
"""

import numpy as np
from numba import njit

EPSILON = 1e-5
_MATRIX = "float32[:, ::1]"
_VECTORIZED = {"cache": True, "error_model": "numpy", "fastmath": {"reassoc", "contract"}}


@njit(f"float32[::1]({_MATRIX}, int64)", **_VECTORIZED)
def normalize(values: np.ndarray, width: int) -> np.ndarray:
    """Standardise each row in place, and return the reciprocal [rows] of its standard deviation."""
    inverse_std = np.empty(len(values), np.float32)
    for index in range(len(values)):
        row, total, squares = values[index], np.float32(0), np.float32(0)
        for column in range(width):
            total += row[column]
        mean = total / np.float32(width)
        for column in range(width):
            squares += (row[column] - mean) * (row[column] - mean)
        inverse_std[index] = scale = np.float32(1) / np.sqrt(
            squares / np.float32(width) + np.float32(EPSILON)
        )
        for column in range(width):
            row[column] = (row[column] - mean) * scale
    return inverse_std


@njit(f"void({_MATRIX}, float32[::1], int64, {_MATRIX})", **_VECTORIZED)
def backward(normalized: np.ndarray, inverse_std: np.ndarray, width: int, gradient: np.ndarray) -> None:
    """Turn the gradient with respect to `normalized` into that with respect to the input, in place."""
    for index in range(len(gradient)):
        row, output, total, projection = gradient[index], normalized[index], np.float32(0), np.float32(0)
        for column in range(width):
            total += row[column]
            projection += row[column] * output[column]
        mean, projection, scale = (
            total / np.float32(width),
            projection / np.float32(width),
            inverse_std[index],
        )
        for column in range(width):
            row[column] = (row[column] - mean - output[column] * projection) * scale
