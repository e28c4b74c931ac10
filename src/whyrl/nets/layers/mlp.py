"""The multilayer perceptron that every head is made of."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn


class Dense(nn.Module):
    """The matrix is [inputs, outputs], which spares autograd the transpose that nn.Linear costs it."""

    def __init__(self, inputs: int, outputs: int, *, gain: float, bias_spread: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(nn.init.orthogonal_(torch.empty(inputs, outputs), gain))
        self.bias = nn.Parameter(torch.empty(outputs).uniform_(-bias_spread, bias_spread))


class MLP(nn.Module):
    def __init__(self, widths: Sequence[int], *, activation: str, output_gain: float) -> None:
        super().__init__()
        *hidden, last = pairwise(widths)
        # With no bias, every ReLU would be dead at the mean observation, which is normalised to zero.
        layers = [Dense(*sizes, gain=math.sqrt(2), bias_spread=0.5 / math.sqrt(sizes[0])) for sizes in hidden]
        layers.append(Dense(*last, gain=output_gain, bias_spread=0.0))
        self.layers = nn.ModuleList(layers)
        self.uses_tanh = activation == "tanh"
        # Looking a parameter up on a module takes as long as multiplying by it.
        self._pairs = [(layer.weight, layer.bias) for layer in layers]

    def forward(self, features: Tensor) -> Tensor:
        for weight, bias in self._pairs[:-1]:
            features = torch.addmm(bias, features, weight)
            features = features.tanh_() if self.uses_tanh else features.relu_()
        weight, bias = self._pairs[-1]
        return torch.addmm(bias, features, weight)

    def layer_table(self) -> np.ndarray:
        """For `mlp_forward`, once the parameters are views of one flat tensor."""
        rows = [
            (*weight.shape, weight.storage_offset(), bias.storage_offset()) for weight, bias in self._pairs
        ]
        return np.array(rows, np.int64)
