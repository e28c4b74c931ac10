"""The multilayer perceptron (MLP) that heads are made of."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from whyrl.nets.kernels.layer_norm import EPSILON


class Dense(nn.Module):
    """The parameters of a linear layer, with orthogonal initial weights.

    The matrix is [inputs, outputs], which spares autograd the transpose in `nn.Linear`.
    """

    def __init__(self, inputs: int, outputs: int, *, gain: float, bias_bound: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(nn.init.orthogonal_(torch.empty(inputs, outputs), gain))
        self.bias = nn.Parameter(torch.empty(outputs).uniform_(-bias_bound, bias_bound))


class MLP(nn.Module):
    """Linear layers of the given widths, from input to output, with tanh or ReLU between them.

    With `layer_norm`, each hidden layer is normalised before its activation, with no learned gain or bias.
    """

    def __init__(
        self, widths: Sequence[int], *, activation: str, output_gain: float, layer_norm: bool = False
    ) -> None:
        super().__init__()
        *hidden, last = pairwise(widths)
        # With no bias, every ReLU would be dead at the mean observation, which is normalised to zero.
        layers = [Dense(*sizes, gain=math.sqrt(2), bias_bound=0.5 / math.sqrt(sizes[0])) for sizes in hidden]
        layers.append(Dense(*last, gain=output_gain, bias_bound=0.0))
        self.layers = nn.ModuleList(layers)
        self.uses_tanh, self._uses_layer_norm = activation == "tanh", layer_norm
        # Cached, since looking a parameter up on a module takes as long as multiplying by it.
        self._weights_and_biases = [(layer.weight, layer.bias) for layer in layers]

    def forward(self, features: Tensor) -> Tensor:
        """Return the outputs [batch, outputs] for `features` [batch, inputs]."""
        for weight, bias in self._weights_and_biases[:-1]:
            features = torch.addmm(bias, features, weight)
            if self._uses_layer_norm:
                features = nn.functional.layer_norm(features, bias.shape, eps=EPSILON)
            features = features.tanh_() if self.uses_tanh else features.relu_()
        weight, bias = self._weights_and_biases[-1]
        return torch.addmm(bias, features, weight)

    def layer_table(self) -> np.ndarray:
        """Return the table [layers, 4] that `mlp_forward` takes. The parameters must have been flattened."""
        rows = [
            (*weight.shape, weight.storage_offset(), bias.storage_offset())
            for weight, bias in self._weights_and_biases
        ]
        return np.array(rows, np.int64)
