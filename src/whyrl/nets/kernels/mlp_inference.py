"""An MLP's forward pass as one compiled call over the very memory that torch trains.

Eight rows go through all layers together, one in each lane, so a row's result does not depend on the
rest of its batch.
"""

import numpy as np
from numba import njit
from numpy.polynomial import polynomial

from whyrl.nets.kernels.simd import WIDTH, broadcast, load, multiply_add, store


def _tanh_as_ratio(depth: int) -> tuple[tuple[np.float32, ...], tuple[np.float32, ...]]:
    """Lambert's tanh x = x / (1 + x²/(3 + x²/(5 + ...))) as x P(x²) / Q(x²), highest powers first."""
    top, bottom = np.array([2.0 * depth - 1]), np.array([1.0])
    for odd in range(2 * depth - 3, 0, -2):
        top, bottom = polynomial.polyadd(odd * top, polynomial.polymulx(bottom)), top
    numerator, denominator = ((powers[::-1] / top[0]).astype(np.float32) for powers in (bottom, top))
    return tuple(numerator), tuple(denominator)


# The C library's tanh does not vectorise, and would take ten times as long as the matrix products.
_NUMERATOR, _DENOMINATOR = _tanh_as_ratio(13)
_TANH_IS_ONE = np.float32(8.0)


@njit(cache=True, error_model="numpy", fastmath={"contract"}, inline="always")
def tanh(value: float) -> float:
    value = min(max(value, -_TANH_IS_ONE), _TANH_IS_ONE)  # type: ignore[assignment]
    square, top, bottom = value * value, np.float32(0), np.float32(0)
    for coefficient in _NUMERATOR:
        top = top * square + coefficient
    for coefficient in _DENOMINATOR:
        bottom = bottom * square + coefficient
    return value * top / bottom  # type: ignore[return-value]


@njit(cache=True, inline="always")
def affine(weights: np.ndarray, layer: np.ndarray, source: np.ndarray, target: np.ndarray) -> None:
    """Eight outputs at a time, which are enough independent sums to keep the multipliers busy."""
    inputs, outputs, matrix, bias = layer[0], layer[1], layer[2], layer[3]
    for first in range(0, outputs - 7, 8):
        at = bias + first
        a, b, c, d = (
            broadcast(weights, at),
            broadcast(weights, at + 1),
            broadcast(weights, at + 2),
            broadcast(weights, at + 3),
        )
        at += 4
        e, f, g, h = (
            broadcast(weights, at),
            broadcast(weights, at + 1),
            broadcast(weights, at + 2),
            broadcast(weights, at + 3),
        )
        for index in range(inputs):
            rows, at = load(source, index * WIDTH), matrix + index * outputs + first
            a = multiply_add(rows, broadcast(weights, at), a)
            b = multiply_add(rows, broadcast(weights, at + 1), b)
            c = multiply_add(rows, broadcast(weights, at + 2), c)
            d = multiply_add(rows, broadcast(weights, at + 3), d)
            e = multiply_add(rows, broadcast(weights, at + 4), e)
            f = multiply_add(rows, broadcast(weights, at + 5), f)
            g = multiply_add(rows, broadcast(weights, at + 6), g)
            h = multiply_add(rows, broadcast(weights, at + 7), h)
        for offset, total in enumerate((a, b, c, d, e, f, g, h)):
            store(target, (first + offset) * WIDTH, total)
    for output in range(outputs - outputs % 8, outputs):
        total = broadcast(weights, bias + output)
        for index in range(inputs):
            weight = broadcast(weights, matrix + index * outputs + output)
            total = multiply_add(load(source, index * WIDTH), weight, total)
        store(target, output * WIDTH, total)


@njit(
    "float32[:, ::1](float32[::1], int64[:, ::1], boolean, float32[:, ::1])",
    cache=True,
    error_model="numpy",
    fastmath={"contract"},
)
def mlp_forward(weights: np.ndarray, layers: np.ndarray, use_tanh: bool, inputs: np.ndarray) -> np.ndarray:
    """A row of `layers` is: inputs, outputs, and where in `weights` the [inputs, outputs] matrix and the
    bias begin. Between layers comes tanh or else ReLU."""
    if inputs.shape[1] != layers[0, 0]:
        raise ValueError("The inputs do not fit the first layer.")
    widest = layers[0, 0]
    for depth in range(len(layers)):
        widest = max(widest, layers[depth, 1])
    source, target = np.zeros(widest * WIDTH, np.float32), np.zeros(widest * WIDTH, np.float32)
    outputs = np.empty((len(inputs), layers[-1, 1]), np.float32)
    for first_row in range(0, len(inputs), WIDTH):
        lanes = min(WIDTH, len(inputs) - first_row)
        for lane in range(WIDTH):  # Spare lanes repeat the last row.
            for index in range(inputs.shape[1]):
                source[index * WIDTH + lane] = inputs[first_row + min(lane, lanes - 1), index]
        for depth in range(len(layers) - 1):
            affine(weights, layers[depth], source, target)
            if use_tanh:
                for index in range(layers[depth, 1] * WIDTH):
                    source[index] = tanh(target[index])
            else:
                for index in range(layers[depth, 1] * WIDTH):
                    source[index] = max(target[index], np.float32(0))
        affine(weights, layers[-1], source, target)
        for lane in range(lanes):
            for index in range(outputs.shape[1]):
                outputs[first_row + lane, index] = target[index * WIDTH + lane]
    return outputs
