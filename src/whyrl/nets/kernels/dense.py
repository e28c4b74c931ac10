"""A dense layer's forward and backward pass, compiled. On small layers autograd costs more than the sums.

A `layer` is a row of `MLP.layer_table`. Arrays are [rows, width], padded with zeros to whole lanes.
"""

import numpy as np
from numba import njit

from whyrl.nets.kernels.mlp_inference import tanh
from whyrl.nets.kernels.simd import WIDTH, broadcast, load, multiply_add, store

LINEAR, RELU, TANH = range(3)
_MATRIX = "float32[:, ::1]"


@njit(f"void({_MATRIX}, int64, int64, {_MATRIX}, int64, {_MATRIX})", cache=True)
def _add_product(
    left: np.ndarray, down: int, across: int, right: np.ndarray, terms: int, total: np.ndarray
) -> None:
    """total += left @ right[:terms], where a step of `down` or `across` in memory is one in `left`.

    Eight rows at a time keep the multipliers busy. Spare ones repeat the last.
    """
    last, width = len(total) - 1, total.shape[1]
    for r0 in range(0, len(total), 8):
        r1, r2, r3, r4 = min(r0 + 1, last), min(r0 + 2, last), min(r0 + 3, last), min(r0 + 4, last)
        r5, r6, r7 = min(r0 + 5, last), min(r0 + 6, last), min(r0 + 7, last)
        for column in range(0, width, WIDTH):
            a, b = load(total, r0 * width + column), load(total, r1 * width + column)
            c, d = load(total, r2 * width + column), load(total, r3 * width + column)
            e, f = load(total, r4 * width + column), load(total, r5 * width + column)
            g, h = load(total, r6 * width + column), load(total, r7 * width + column)
            for term in range(terms):
                lanes, at = load(right, term * width + column), term * across
                a = multiply_add(lanes, broadcast(left, r0 * down + at), a)
                b = multiply_add(lanes, broadcast(left, r1 * down + at), b)
                c = multiply_add(lanes, broadcast(left, r2 * down + at), c)
                d = multiply_add(lanes, broadcast(left, r3 * down + at), d)
                e = multiply_add(lanes, broadcast(left, r4 * down + at), e)
                f = multiply_add(lanes, broadcast(left, r5 * down + at), f)
                g = multiply_add(lanes, broadcast(left, r6 * down + at), g)
                h = multiply_add(lanes, broadcast(left, r7 * down + at), h)
            store(total, r0 * width + column, a)
            store(total, r1 * width + column, b)
            store(total, r2 * width + column, c)
            store(total, r3 * width + column, d)
            store(total, r4 * width + column, e)
            store(total, r5 * width + column, f)
            store(total, r6 * width + column, g)
            store(total, r7 * width + column, h)


@njit(f"{_MATRIX}(int64, int64)", cache=True)
def padded_zeros(rows: int, width: int) -> np.ndarray:
    return np.zeros((rows, -(-width // WIDTH) * WIDTH), np.float32)


@njit(
    f"{_MATRIX}(float32[::1], int64[::1], int64, {_MATRIX})",
    cache=True,
    error_model="numpy",
    fastmath={"contract"},
)
def forward(weights: np.ndarray, layer: np.ndarray, activation: int, source: np.ndarray) -> np.ndarray:
    inputs, outputs, first_weight, first_bias = layer[0], layer[1], layer[2], layer[3]
    matrix, result = padded_zeros(inputs, outputs), padded_zeros(len(source), outputs)
    given, bias = weights[first_weight:], weights[first_bias:]
    for index in range(inputs):
        own, into = given[index * outputs :], matrix[index]
        for output in range(outputs):
            into[output] = own[output]
    for row in range(len(source)):
        for output in range(outputs):
            result[row, output] = bias[output]
    _add_product(source, source.shape[1], 1, matrix, inputs, result)
    values = result.reshape(-1)
    if activation == TANH:
        for at in range(len(values)):
            values[at] = tanh(values[at])
    elif activation == RELU:
        for at in range(len(values)):
            values[at] = max(values[at], np.float32(0))
    return result


@njit(f"void(int64[::1], {_MATRIX}, {_MATRIX}, float32[::1])", cache=True)
def add_gradient(layer: np.ndarray, source: np.ndarray, slope: np.ndarray, gradient: np.ndarray) -> None:
    """`slope` is that of the loss by the layer's outputs, before their activation."""
    inputs, outputs, first_weight, first_bias = layer[0], layer[1], layer[2], layer[3]
    matrix, of_weights, of_bias = (
        padded_zeros(inputs, outputs),
        gradient[first_weight:],
        gradient[first_bias:],
    )
    _add_product(source, 1, source.shape[1], slope, len(source), matrix)
    for index in range(inputs):
        own, into = matrix[index], of_weights[index * outputs :]
        for output in range(outputs):
            into[output] += own[output]
    for row in range(len(slope)):
        for output in range(outputs):
            of_bias[output] += slope[row, output]


@njit(f"{_MATRIX}(float32[::1], int64[::1], int64, {_MATRIX}, {_MATRIX})", cache=True)
def backward(
    weights: np.ndarray, layer: np.ndarray, activation: int, source: np.ndarray, slope: np.ndarray
) -> np.ndarray:
    """The `slope` of the layer before, whose `activation` gave `source`."""
    inputs, outputs, given = layer[0], layer[1], weights[layer[2] :]
    transposed, result = padded_zeros(outputs, inputs), padded_zeros(len(source), inputs)
    for index in range(inputs):
        for output in range(outputs):
            transposed[output, index] = given[index * outputs + output]
    _add_product(slope, slope.shape[1], 1, transposed, outputs, result)
    slopes, values = result.reshape(-1), source.reshape(-1)
    if activation == TANH:
        for at in range(len(values)):
            slopes[at] *= np.float32(1) - values[at] * values[at]
    else:
        for at in range(len(values)):
            slopes[at] *= np.float32(values[at] > 0)
    return result
