"""The forward and backward pass of a dense layer, compiled. On small layers autograd's overhead dominates.

A `layer` is a row of `MLP.layer_table`. Arrays are [rows, width], padded with zeros to whole SIMD vectors.
"""

import numpy as np
from numba import njit

from whyrl.nets.kernels.mlp_inference import tanh
from whyrl.nets.kernels.simd import WIDTH, broadcast, load, multiply_add, store

LINEAR, RELU, TANH = range(3)
_MATRIX = "float32[:, ::1]"


@njit(f"void({_MATRIX}, int64, int64, {_MATRIX}, int64, {_MATRIX})", cache=True)
def _add_product(
    left: np.ndarray, row_stride: int, column_stride: int, right: np.ndarray, terms: int, total: np.ndarray
) -> None:
    """Add `left @ right[:terms]` to `total`. The strides of `left` are given, so it can be read transposed.

    Eight rows at a time (`r0` to `r7`, summed in `a` to `h`) keep the multipliers busy.
    Spare ones repeat the last row.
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
                lanes, position = load(right, term * width + column), term * column_stride
                a = multiply_add(lanes, broadcast(left, r0 * row_stride + position), a)
                b = multiply_add(lanes, broadcast(left, r1 * row_stride + position), b)
                c = multiply_add(lanes, broadcast(left, r2 * row_stride + position), c)
                d = multiply_add(lanes, broadcast(left, r3 * row_stride + position), d)
                e = multiply_add(lanes, broadcast(left, r4 * row_stride + position), e)
                f = multiply_add(lanes, broadcast(left, r5 * row_stride + position), f)
                g = multiply_add(lanes, broadcast(left, r6 * row_stride + position), g)
                h = multiply_add(lanes, broadcast(left, r7 * row_stride + position), h)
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
    """Return zeros [rows, width], with the width rounded up to whole SIMD vectors."""
    return np.zeros((rows, -(-width // WIDTH) * WIDTH), np.float32)


@njit(
    f"{_MATRIX}(float32[::1], int64[::1], int64, {_MATRIX})",
    cache=True,
    error_model="numpy",
    fastmath={"contract"},
)
def forward(weights: np.ndarray, layer: np.ndarray, activation: int, layer_input: np.ndarray) -> np.ndarray:
    """Return the layer's output, after its activation."""
    inputs, outputs, first_weight, first_bias = layer[0], layer[1], layer[2], layer[3]
    matrix, result = padded_zeros(inputs, outputs), padded_zeros(len(layer_input), outputs)
    matrix_entries, bias = weights[first_weight:], weights[first_bias:]
    for index in range(inputs):
        from_row, to_row = matrix_entries[index * outputs :], matrix[index]
        for output in range(outputs):
            to_row[output] = from_row[output]
    for row in range(len(layer_input)):
        for output in range(outputs):
            result[row, output] = bias[output]
    _add_product(layer_input, layer_input.shape[1], 1, matrix, inputs, result)
    values = result.reshape(-1)
    if activation == TANH:
        for position in range(len(values)):
            values[position] = tanh(values[position])
    elif activation == RELU:
        for position in range(len(values)):
            values[position] = max(values[position], np.float32(0))
    return result


@njit(f"void(int64[::1], {_MATRIX}, {_MATRIX}, float32[::1])", cache=True)
def add_gradient(
    layer: np.ndarray, layer_input: np.ndarray, output_gradient: np.ndarray, flat_gradient: np.ndarray
) -> None:
    """Add the gradients of the layer's weights and bias to `flat_gradient`.

    `output_gradient` is that of the loss with respect to the layer's output, before its activation.
    """
    inputs, outputs, first_weight, first_bias = layer[0], layer[1], layer[2], layer[3]
    weight_gradient, bias_gradient = flat_gradient[first_weight:], flat_gradient[first_bias:]
    matrix = padded_zeros(inputs, outputs)
    _add_product(layer_input, 1, layer_input.shape[1], output_gradient, len(layer_input), matrix)
    for index in range(inputs):
        from_row, to_row = matrix[index], weight_gradient[index * outputs :]
        for output in range(outputs):
            to_row[output] += from_row[output]
    for row in range(len(output_gradient)):
        for output in range(outputs):
            bias_gradient[output] += output_gradient[row, output]


@njit(f"{_MATRIX}(float32[::1], int64[::1], int64, {_MATRIX}, {_MATRIX})", cache=True)
def backward(
    weights: np.ndarray,
    layer: np.ndarray,
    activation: int,
    layer_input: np.ndarray,
    output_gradient: np.ndarray,
) -> np.ndarray:
    """Return the `output_gradient` of the previous layer, whose `activation` gave `layer_input`."""
    inputs, outputs, matrix_entries = layer[0], layer[1], weights[layer[2] :]
    transposed, result = padded_zeros(outputs, inputs), padded_zeros(len(layer_input), inputs)
    for index in range(inputs):
        for output in range(outputs):
            transposed[output, index] = matrix_entries[index * outputs + output]
    _add_product(output_gradient, output_gradient.shape[1], 1, transposed, outputs, result)
    gradients, values = result.reshape(-1), layer_input.reshape(-1)
    if activation == TANH:
        for position in range(len(values)):
            gradients[position] *= np.float32(1) - values[position] * values[position]
    else:
        for position in range(len(values)):
            gradients[position] *= np.float32(values[position] > 0)
    return result
