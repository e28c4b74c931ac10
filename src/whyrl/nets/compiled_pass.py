"""The forward and backward pass of small MLPs through compiled kernels, without autograd."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from whyrl.nets.kernels import dense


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
    ) -> None:
        """Run the forward pass. The layer tables and the slices give positions in the flat `weights`."""
        self._weights, self._layer_tables, self._free_parameters = weights, layer_tables, free_parameters
        self._activation = dense.TANH if use_tanh else dense.RELU
        self._layer_inputs: list[list[np.ndarray]] = []  # [MLP][layer]
        self.outputs: list[np.ndarray] = []
        for *hidden_layers, last_layer in layer_tables:
            layer_inputs = [inputs]
            for layer in hidden_layers:
                layer_inputs.append(dense.forward(weights, layer, self._activation, layer_inputs[-1]))
            padded_output = dense.forward(weights, last_layer, dense.LINEAR, layer_inputs[-1])
            num_outputs = last_layer[1]
            self._layer_inputs.append(layer_inputs)
            self.outputs.append(padded_output[:, :num_outputs])
        self.outputs += [weights[span].copy() for span in free_parameters]

    def backward(self, output_gradients: Sequence[np.ndarray], flat_gradient: Tensor) -> None:
        """Backpropagate a loss's gradient with respect to each of `outputs`, adding to `flat_gradient`."""
        total, num_mlps = flat_gradient.numpy(), len(self._layer_tables)
        for index, (table, inputs) in enumerate(zip(self._layer_tables, self._layer_inputs, strict=True)):
            batch_size, num_outputs = output_gradients[index].shape
            gradient = dense.padded_zeros(batch_size, num_outputs)
            gradient[:, :num_outputs] = output_gradients[index]
            for depth in reversed(range(len(table))):
                layer = table[depth]
                dense.add_gradient(layer, inputs[depth], gradient, total)
                if depth > 0:
                    gradient = dense.backward(self._weights, layer, self._activation, inputs[depth], gradient)
        for span, gradient in zip(self._free_parameters, output_gradients[num_mlps:], strict=True):
            total[span] += gradient
