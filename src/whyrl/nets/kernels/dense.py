"""The forward and backward pass of a dense layer, compiled. On small layers autograd's overhead dominates.

A `layer` is a row of `MLP.layer_table`. Arrays are [rows, width], padded with zeros to whole SIMD vectors.
"""

import numpy as np
from numba import njit

from whyrl.nets.kernels.matmul import add_product
from whyrl.nets.kernels.mlp_inference import tanh
from whyrl.nets.kernels.simd import WIDTH

LINEAR, RELU, TANH = range(3)
_MATRIX = "float32[:, ::1]"


@njit(f"{_MATRIX}(int64, int64)", cache=True)
def padded_zeros(rows: int, width: int) -> np.ndarray:
    """Return zeros [rows, width], with the width rounded up to whole SIMD vectors."""
    return np.zeros((rows, -(-width // WIDTH) * WIDTH), np.float32)


@njit(f"void(int64, {_MATRIX})", cache=True, error_model="numpy", fastmath={"contract"})
def activate(activation: int, matrix: np.ndarray) -> None:
    """Apply the activation function in place. With two arrays that overlap, the loop would not use SIMD."""
    values = matrix.reshape(-1)
    if activation == TANH:
        for position in range(len(values)):
            values[position] = tanh(values[position])
    elif activation == RELU:
        for position in range(len(values)):
            values[position] = max(values[position], np.float32(0))


@njit(f"{_MATRIX}(float32[::1], int64[::1], int64, {_MATRIX})", cache=True)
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
    add_product(layer_input, layer_input.shape[1], 1, matrix, inputs, result)
    activate(activation, result)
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
    add_product(layer_input, 1, layer_input.shape[1], output_gradient, len(layer_input), matrix)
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
    for start in range(0, inputs, WIDTH):  # A few rows at a time stay in the L1 cache.
        for output in range(outputs):
            to_row, from_column = transposed[output], matrix_entries[output:]
            for index in range(start, min(start + WIDTH, inputs)):
                to_row[index] = from_column[np.uintp(index * outputs)]
    add_product(output_gradient, output_gradient.shape[1], 1, transposed, outputs, result)
    gradients, values = result.reshape(-1), layer_input.reshape(-1)
    if activation == TANH:
        for position in range(len(values)):
            gradients[position] *= np.float32(1) - values[position] * values[position]
    elif activation == RELU:
        for position in range(len(values)):
            gradients[position] *= np.float32(values[position] > 0)
    return result
