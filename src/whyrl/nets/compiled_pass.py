"""The forward and backward pass of small MLPs through compiled kernels, without autograd."""

from collections.abc import Iterator, Sequence

import numpy as np
from torch import Tensor

from whyrl.nets.kernels import dense, layer_norm


class _MLPPass:
    """The forward pass of one MLP, with what its backward pass needs. `layers` is its layer table."""

    def __init__(
        self,
        weights: np.ndarray,
        layers: np.ndarray,
        inputs: np.ndarray,
        activation: int,
        *,
        normalizes: bool,
    ) -> None:
        self._weights, self._layers, self._activation = weights, list(layers), activation
        self._layer_inputs = [inputs]
        self._norms: list[tuple[np.ndarray, np.ndarray, int]] = []  # arguments of `layer_norm.backward`
        *hidden_layers, last_layer = self._layers
        for layer in hidden_layers:
            if normalizes:
                values, width = dense.forward(weights, layer, dense.LINEAR, inputs), layer[1]
                self._norms.append((values, layer_norm.normalize(values, width), width))
                inputs = values.copy()
                dense.activate(activation, inputs)
            else:
                inputs = dense.forward(weights, layer, activation, inputs)
            self._layer_inputs.append(inputs)
        self.output = dense.forward(weights, last_layer, dense.LINEAR, inputs)[:, : last_layer[1]]

    def add_gradient(self, output_gradient: np.ndarray, flat_gradient: np.ndarray) -> None:
        """Add the gradient of the weights to `flat_gradient`."""
        for depth, gradient in self._backpropagate(output_gradient):
            dense.add_gradient(self._layers[depth], self._layer_inputs[depth], gradient, flat_gradient)

    def input_gradient(self, output_gradient: np.ndarray, count: int) -> np.ndarray:
        """Return the gradient [batch, count] with respect to the last `count` inputs."""
        *_, (_, gradient) = self._backpropagate(output_gradient)
        inputs, outputs, first_weight, first_bias = self._layers[0]
        last_rows = np.array([count, outputs, first_weight + (inputs - count) * outputs, first_bias])
        return dense.backward(self._weights, last_rows, dense.LINEAR, self._layer_inputs[0], gradient)[
            :, :count
        ]

    def _backpropagate(self, output_gradient: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        """Yield each layer's depth and the gradient with respect to its linear output, last layer first."""
        batch_size, num_outputs = output_gradient.shape
        gradient = dense.padded_zeros(batch_size, num_outputs)
        gradient[:, :num_outputs] = output_gradient
        for depth in range(len(self._layers) - 1, 0, -1):
            yield depth, gradient
            layer, layer_input = self._layers[depth], self._layer_inputs[depth]
            gradient = dense.backward(self._weights, layer, self._activation, layer_input, gradient)
            if self._norms:
                layer_norm.backward(*self._norms[depth - 1], gradient)
        yield 0, gradient


class CompiledPass:
    """One forward pass through MLPs that share their inputs, kept for a backward pass.

    `outputs` has each MLP's output [batch, outputs], followed by the value of each free parameter.
    """

    def __init__(
        self,
        weights: np.ndarray,
        layer_tables: Sequence[np.ndarray],
        free_parameters: Sequence[slice],
        inputs: np.ndarray,
        *,
        use_tanh: bool,
        use_layer_norm: bool,
    ) -> None:
        """Run the forward pass. The layer tables and the slices give positions in the flat `weights`."""
        activation = dense.TANH if use_tanh else dense.RELU
        self._free_parameters = free_parameters
        self._mlps = [
            _MLPPass(weights, layers, inputs, activation, normalizes=use_layer_norm)
            for layers in layer_tables
        ]
        self.outputs = [mlp.output for mlp in self._mlps] + [weights[span].copy() for span in free_parameters]

    def backward(self, output_gradients: Sequence[np.ndarray], flat_gradient: Tensor) -> None:
        """Backpropagate a loss's gradient with respect to each of `outputs`, adding to `flat_gradient`."""
        total = flat_gradient.numpy()
        for mlp, gradient in zip(self._mlps, output_gradients, strict=False):
            mlp.add_gradient(gradient, total)
        for span, gradient in zip(self._free_parameters, output_gradients[len(self._mlps) :], strict=True):
            total[span] += gradient

    def input_gradient(self, output_gradients: Sequence[np.ndarray], count: int) -> np.ndarray:
        """Backpropagate as `backward` does, and return the gradient of the last `count` inputs instead."""
        pairs = zip(self._mlps, output_gradients, strict=True)
        return np.add.reduce([mlp.input_gradient(gradient, count) for mlp, gradient in pairs])
