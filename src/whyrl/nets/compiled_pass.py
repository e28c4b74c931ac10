"""The forward and backward pass of small MLPs through compiled kernels, without autograd."""

from collections.abc import Sequence

import numpy as np
from numba import njit

from whyrl.nets.kernels import dense

_CACHE_LINE = 16  # float32 values


@njit(cache=True)
def _aligned_empty(size: int) -> np.ndarray:
    """Return a float32 array that starts on a cache line. Vectors that straddle two take twice as long."""
    memory = np.empty(size + _CACHE_LINE, np.float32)
    start = -(np.int64(memory.ctypes.data) // memory.itemsize) % _CACHE_LINE
    return memory[start : start + size]


class CompiledMLP:
    """An MLP as the kernels take it: its layer table, and the sizes of the arrays that they fill."""

    def __init__(
        self, weights: np.ndarray, layers: np.ndarray, *, use_tanh: bool, use_layer_norm: bool
    ) -> None:
        self._weights, self._layers = weights, layers
        self._use_tanh, self._use_layer_norm = use_tanh, use_layer_norm
        sizes = [(dense.padded(inputs), dense.padded(outputs)) for inputs, outputs in layers[:, :2].tolist()]
        self._total_width, self._max_width = sum(outputs for _, outputs in sizes), max(map(max, sizes))
        scratch_size = max(inputs * outputs for inputs, outputs in sizes) + self._max_width
        self._scratch_size = scratch_size + -scratch_size % _CACHE_LINE
        self._num_outputs, self._output_width = int(layers[-1, 1]), sizes[-1][1]

    def forward(self, inputs: np.ndarray) -> tuple[np.ndarray, tuple]:
        """Return the output [batch, outputs], and what a backward pass needs of this pass."""
        rows, num_inputs = inputs.shape
        if num_inputs != self._layers[0, 0]:
            raise ValueError("The inputs do not fit the first layer.")
        memory = _aligned_empty(self._scratch_size + rows * self._total_width)
        scratch, values = memory[: self._scratch_size], memory[self._scratch_size :]
        norms = inverse_std = None
        if self._use_layer_norm:
            norms, inverse_std = _aligned_empty(len(values)), np.empty((len(self._layers), rows), np.float32)
        saved = (
            self._weights,
            self._layers,
            self._use_tanh,
            rows,
            inputs.ravel(),
            values,
            norms,
            inverse_std,
            scratch,
        )
        dense.forward(*saved)
        output = values[len(values) - rows * self._output_width :].reshape(rows, self._output_width)
        return output[:, : self._num_outputs], saved

    def add_gradient(self, saved: tuple, output_gradient: np.ndarray, flat_gradient: np.ndarray) -> None:
        """Add the gradient of the weights to `flat_gradient`."""
        self._backward(saved, output_gradient, flat_gradient, 0)

    def input_gradient(self, saved: tuple, output_gradient: np.ndarray, count: int) -> np.ndarray:
        """Return the gradient [batch, count] with respect to the last `count` inputs."""
        gradient = self._backward(saved, output_gradient, np.empty(0, np.float32), count)
        width = dense.padded(count)
        return gradient[: len(output_gradient) * width].reshape(-1, width)[:, :count]

    def _backward(
        self, saved: tuple, output_gradient: np.ndarray, flat_gradient: np.ndarray, count: int
    ) -> np.ndarray:
        rows = saved[3]
        if output_gradient.shape != (rows, self._num_outputs):  # The kernels check no bounds.
            raise ValueError("The gradient does not fit the output.")
        gradients = _aligned_empty(2 * rows * self._max_width).reshape(2, -1)
        output_gradient = np.ascontiguousarray(output_gradient, np.float32).ravel()
        return gradients[dense.backward(*saved, output_gradient, flat_gradient, count, gradients)]


class CompiledPass:
    """One forward pass through MLPs that share their inputs, kept for a backward pass.

    `outputs` has each MLP's output [batch, outputs], followed by the value of each free parameter.
    """

    def __init__(
        self,
        weights: np.ndarray,
        mlps: Sequence[CompiledMLP],
        free_parameters: Sequence[slice],
        inputs: np.ndarray,
    ) -> None:
        """Run the forward pass. The slices give positions in the flat `weights`."""
        self._mlps, self._free_parameters = mlps, free_parameters
        outputs, self._saved = zip(*[mlp.forward(inputs) for mlp in mlps], strict=True)
        self.outputs = [*outputs, *[weights[span].copy() for span in free_parameters]]

    def backward(self, output_gradients: Sequence[np.ndarray], flat_gradient: np.ndarray) -> None:
        """Backpropagate a loss's gradient with respect to each of `outputs`, adding to `flat_gradient`."""
        for mlp, saved, gradient in zip(self._mlps, self._saved, output_gradients, strict=False):
            mlp.add_gradient(saved, gradient, flat_gradient)
        for span, gradient in zip(self._free_parameters, output_gradients[len(self._mlps) :], strict=True):
            if len(gradient):
                flat_gradient[span] += gradient

    def input_gradient(self, output_gradients: Sequence[np.ndarray], count: int) -> np.ndarray:
        """Backpropagate as `backward` does, and return the gradient of the last `count` inputs instead."""
        passes = zip(self._mlps, self._saved, output_gradients, strict=True)
        return np.add.reduce([mlp.input_gradient(saved, gradient, count) for mlp, saved, gradient in passes])
