"""The forward and backward pass of an MLP, each as one compiled call. On small ones, overhead dominates.

`layers` is `MLP.layer_table`. Matrices are flat, and their rows are padded with zeros to whole SIMD vectors.
`values` holds the output of each layer in turn. With layer normalisation, `norms` holds each hidden layer's
normalised output at the same place, and `inverse_std` is [layers, rows]. Without it both are None, and Numba
leaves that code out.
"""

import numpy as np

from whyrl.nets.kernels import layer_norm
from whyrl.nets.kernels.matmul import Product, multiply
from whyrl.nets.kernels.mlp_inference import tanh
from whyrl.nets.kernels.simd import WIDTH, add, load, store, zeros
from whyrl.system.jit import njit_without_allocation

_BLOCK = 48  # rows, which stay in the L1 cache from one step of a layer to the next
_kernel = njit_without_allocation(cache=True, error_model="numpy", fastmath={"contract"})


def padded(width: int) -> int:
    """Return a width rounded up to whole SIMD vectors."""
    return -(-width // WIDTH) * WIDTH


_padded = njit_without_allocation(inline="always")(padded)


@_kernel
def _copy(
    source: np.ndarray, rows: int, columns: int, row_stride: int, stride: int, target: np.ndarray
) -> None:
    """Copy a matrix with these strides of rows and of columns to a padded one."""
    width = _padded(columns)
    for row in range(rows):
        store(target, (row + 1) * width - WIDTH, zeros(WIDTH))
        for column in range(columns):
            target[np.uintp(row * width + column)] = source[np.uintp(row * row_stride + column * stride)]


@_kernel
def forward(
    weights: np.ndarray,
    layers: np.ndarray,
    use_tanh: bool,
    rows: int,
    inputs: np.ndarray,
    values: np.ndarray,
    norms: np.ndarray | None,
    inverse_std: np.ndarray | None,
    scratch: np.ndarray,
) -> None:
    """Fill `values`, `norms` and `inverse_std` from `inputs`, which are not padded."""
    source, stride, offset = inputs, layers[0, 0], 0
    for depth in range(len(layers)):
        num_inputs, num_outputs = layers[depth, 0], layers[depth, 1]
        matrix, bias, width = weights[layers[depth, 2] :], weights[layers[depth, 3] :], _padded(num_outputs)
        if width > num_outputs:
            _copy(matrix, num_inputs, num_outputs, num_outputs, 1, scratch[width:])
            _copy(bias, 1, num_outputs, 0, 1, scratch)
            matrix, bias = scratch[width:], scratch
        for first in range(0, rows, _BLOCK):
            count, start = min(_BLOCK, rows - first), offset + first * width
            block = values[start:]
            multiply(
                Product(count, width, num_inputs, stride, 1, 0), bias, source[first * stride :], matrix, block
            )
            if depth == len(layers) - 1:
                continue
            if norms is not None and inverse_std is not None:
                layer_norm.normalize(
                    block, count, num_outputs, width, norms[start:], inverse_std[depth][first:]
                )
            if use_tanh:
                for position in range(count * width):
                    block[position] = tanh(block[position])
            else:
                for position in range(count * width):
                    block[position] = max(block[position], np.float32(0))
        source, stride, offset = values[offset:], width, offset + rows * width


@_kernel
def _add_layer_gradient(
    layer: np.ndarray,
    rows: int,
    source: np.ndarray,
    stride: int,
    gradient: np.ndarray,
    flat_gradient: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Add the gradients of a layer's weights and bias, from its input and the `gradient` of its output."""
    num_inputs, num_outputs, width = layer[0], layer[1], _padded(layer[1])
    # With so few outputs, vectors along the inputs hold less padding.
    is_transposed = num_outputs < WIDTH and stride % WIDTH == 0
    matrix = scratch[width:]
    for position in range(width + (num_outputs * stride if is_transposed else num_inputs * width)):
        scratch[position] = 0
    for first in range(0, rows, _BLOCK):
        count, block, inputs = min(_BLOCK, rows - first), gradient[first * width :], source[first * stride :]
        if is_transposed:
            multiply(Product(num_outputs, stride, count, 1, width, stride), matrix, block, inputs, matrix)
        else:
            multiply(Product(num_inputs, width, count, 1, stride, width), matrix, inputs, block, matrix)
        for column in range(0, width, WIDTH):
            total = load(scratch, column)
            for row in range(count):
                total = add(total, load(block, row * width + column))
            store(scratch, column, total)
    for row in range(num_inputs + 1):
        to_row = flat_gradient[layer[2] + (row - 1) * num_outputs if row else layer[3] :]
        if is_transposed and row:
            for column in range(num_outputs):
                to_row[column] += matrix[column * stride + row - 1]
        else:
            from_row = scratch[row * width :]
            for column in range(num_outputs):
                to_row[column] += from_row[column]


@_kernel
def backward(
    weights: np.ndarray,
    layers: np.ndarray,
    use_tanh: bool,
    rows: int,
    inputs: np.ndarray,
    values: np.ndarray,
    norms: np.ndarray | None,
    inverse_std: np.ndarray | None,
    scratch: np.ndarray,
    output_gradient: np.ndarray,
    flat_gradient: np.ndarray,
    num_input_gradients: int,
    gradients: np.ndarray,
) -> int:
    """Backpropagate `output_gradient`, which is not padded, after `forward` with the same first arguments.

    If `num_input_gradients` is 0, add the weights' gradient to `flat_gradient`. Otherwise find that of so
    many last inputs, and return its row of `gradients` [2, rows * the greatest padded width].
    """
    offset, side = len(values) - rows * _padded(layers[-1, 1]), 0
    _copy(output_gradient, rows, layers[-1, 1], layers[-1, 1], 1, gradients[0])
    for depth in range(len(layers) - 1, -1, -1):
        num_inputs, num_outputs, matrix = layers[depth, 0], layers[depth, 1], weights[layers[depth, 2] :]
        gradient, stride = gradients[side], _padded(num_inputs) if depth else num_inputs
        offset -= rows * stride
        source = values[offset:] if depth else inputs
        if not num_input_gradients:
            _add_layer_gradient(layers[depth], rows, source, stride, gradient, flat_gradient, scratch)
            if not depth:
                break
        elif not depth:
            matrix = matrix[(num_inputs - num_input_gradients) * num_outputs :]
            num_inputs = num_input_gradients
        width, output_width, side = _padded(num_inputs), _padded(num_outputs), 1 - side
        transposed = scratch[width:]
        for column in range(width):
            scratch[column] = 0
        _copy(matrix, num_outputs, num_inputs, 1, num_outputs, transposed)
        for first in range(0, rows, _BLOCK):
            count, block = min(_BLOCK, rows - first), gradients[side][first * width :]
            shape = Product(count, width, num_outputs, output_width, 1, 0)
            multiply(shape, scratch, gradient[first * output_width :], transposed, block)
            if not depth:
                continue
            start = offset + first * width
            activations = values[start:]
            if use_tanh:
                for position in range(count * width):
                    block[position] *= np.float32(1) - activations[position] * activations[position]
            else:
                for position in range(count * width):
                    block[position] *= np.float32(activations[position] > 0)
            if norms is not None and inverse_std is not None:
                layer_norm.backward(
                    block, count, num_inputs, width, norms[start:], inverse_std[depth - 1][first:]
                )
    return side
