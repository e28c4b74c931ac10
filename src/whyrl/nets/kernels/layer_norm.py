"""Layer normalisation (Ba et al. 2016) with no learned gain or bias, compiled.

Matrices are flat, with rows that are `stride` apart. Only the first `width` columns are read or written.
"""

import numpy as np

from whyrl.system.jit import njit_without_allocation

EPSILON = 1e-5
_kernel = njit_without_allocation(cache=True, error_model="numpy", fastmath={"reassoc", "contract"})


@_kernel
def normalize(
    values: np.ndarray, rows: int, width: int, stride: int, normalized: np.ndarray, inverse_std: np.ndarray
) -> None:
    """Standardise each row in place, and keep a copy and the reciprocal of its standard deviation."""
    for index in range(rows):
        row, copy = values[index * stride :], normalized[index * stride :]
        total, squares = np.float32(0), np.float32(0)
        for column in range(width):
            total += row[column]
        mean = total / np.float32(width)
        for column in range(width):
            squares += (row[column] - mean) * (row[column] - mean)
        inverse_std[index] = scale = np.float32(1) / np.sqrt(
            squares / np.float32(width) + np.float32(EPSILON)
        )
        for column in range(width):
            row[column] = copy[column] = (row[column] - mean) * scale


@_kernel
def backward(
    gradient: np.ndarray, rows: int, width: int, stride: int, normalized: np.ndarray, inverse_std: np.ndarray
) -> None:
    """Turn the gradient with respect to `normalized` into that with respect to the input, in place."""
    for index in range(rows):
        row, output = gradient[index * stride :], normalized[index * stride :]
        total, projection = np.float32(0), np.float32(0)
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
