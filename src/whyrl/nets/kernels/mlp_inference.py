"""An MLP's forward pass as one compiled call, on the same memory that PyTorch trains.

Eight rows go through all layers together, one in each SIMD lane, so a row's result does not depend on the
rest of its batch.
"""

import numpy as np
from numba import njit

from whyrl.nets.kernels.simd import WIDTH, broadcast, load, multiply_add, store

# The C library's tanh does not vectorise, and would take ten times as long as the matrix products. These are
# P and Q of the minimax fit tanh x = x P(x²) / Q(x²), highest powers first. Its relative error is 1.5e-7.
_NUMERATOR = tuple(map(np.float32, (1.14751479e-05, 0.00295581089, 0.129303577, 1)))
_DENOMINATOR = tuple(map(np.float32, (2.47324351e-07, 0.000239315375, 0.0238357984, 0.462636119, 1)))
_TANH_SATURATION = np.float32(8.0)


@njit(cache=True, error_model="numpy", fastmath={"contract"}, inline="always")
def tanh(value: float) -> float:
    """Return tanh to float32 accuracy, by a rational function that vectorises."""
    value = min(max(value, -_TANH_SATURATION), _TANH_SATURATION)  # type: ignore[assignment]
    square, top, bottom = value * value, _NUMERATOR[0], _DENOMINATOR[0]
    for coefficient in _NUMERATOR[1:]:
        top = top * square + coefficient
    for coefficient in _DENOMINATOR[1:]:
        bottom = bottom * square + coefficient
    return value * top / bottom  # type: ignore[return-value]


@njit(cache=True, inline="always")
def affine(weights: np.ndarray, layer: np.ndarray, source: np.ndarray, target: np.ndarray) -> None:
    """Apply one row of a layer table to `source` [inputs * WIDTH], writing to `target` [outputs * WIDTH].

    Eight outputs are computed at a time, which are enough independent sums to keep the multipliers busy.
    """
    inputs, outputs, matrix, bias = layer[0], layer[1], layer[2], layer[3]
    for first in range(0, outputs - 7, 8):  # `a` to `h` accumulate one output each.
        position = bias + first
        a, b, c, d = (
            broadcast(weights, position),
            broadcast(weights, position + 1),
            broadcast(weights, position + 2),
            broadcast(weights, position + 3),
        )
        position += 4
        e, f, g, h = (
            broadcast(weights, position),
            broadcast(weights, position + 1),
            broadcast(weights, position + 2),
            broadcast(weights, position + 3),
        )
        for index in range(inputs):
            rows, position = load(source, index * WIDTH), matrix + index * outputs + first
            a = multiply_add(rows, broadcast(weights, position), a)
            b = multiply_add(rows, broadcast(weights, position + 1), b)
            c = multiply_add(rows, broadcast(weights, position + 2), c)
            d = multiply_add(rows, broadcast(weights, position + 3), d)
            e = multiply_add(rows, broadcast(weights, position + 4), e)
            f = multiply_add(rows, broadcast(weights, position + 5), f)
            g = multiply_add(rows, broadcast(weights, position + 6), g)
            h = multiply_add(rows, broadcast(weights, position + 7), h)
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
    """Return the outputs [batch, outputs] of an MLP, with tanh or ReLU between its layers.

    `layers` is the layer table. Each row holds a layer's number of inputs, its number of outputs, and the
    offsets in the flat `weights` of its [inputs, outputs] matrix and of its bias.
    """
    if inputs.shape[1] != layers[0, 0]:
        raise ValueError("The inputs do not fit the first layer.")
    max_width = layers[0, 0]
    for depth in range(len(layers)):
        max_width = max(max_width, layers[depth, 1])
    source, target = np.zeros(max_width * WIDTH, np.float32), np.zeros(max_width * WIDTH, np.float32)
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
