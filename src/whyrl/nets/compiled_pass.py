"""A forward pass whose outputs are arrays, and that can be taken back from the slope of a loss by them."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from whyrl.nets.kernels import dense as layers


class Pass(Protocol):
    outputs: list[np.ndarray]

    def backward(self, slopes: Sequence[np.ndarray], gradient: Tensor) -> None:
        """Adds to the flat `gradient`, of which each parameter's own is a view."""


class TorchPass:
    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self._tensors = tensors
        self.outputs = [tensor.detach().cpu().numpy() for tensor in tensors]

    def backward(self, slopes: Sequence[np.ndarray], gradient: Tensor) -> None:
        torch.autograd.backward(self._tensors, [gradient.new_tensor(slope) for slope in slopes])


class CompiledPass:
    """Through MLPs that share their `inputs`. Each is a table of layers in the flat `weights`."""

    def __init__(
        self, weights: np.ndarray, tables: Sequence[np.ndarray], inputs: np.ndarray, *, use_tanh: bool
    ) -> None:
        self._weights, self._tables = weights, tables
        self._activation = layers.TANH if use_tanh else layers.RELU
        self._sources, self.outputs = list[list[np.ndarray]](), list[np.ndarray]()
        for *hidden, last in tables:
            self._sources.append(sources := [inputs])
            for layer in hidden:
                sources.append(layers.forward(weights, layer, self._activation, sources[-1]))
            self.outputs.append(layers.forward(weights, last, layers.LINEAR, sources[-1])[:, : last[1]])

    def backward(self, slopes: Sequence[np.ndarray], gradient: Tensor) -> None:
        total = gradient.numpy()
        for table, sources, given in zip(self._tables, self._sources, slopes, strict=True):
            slope = layers.padded_zeros(*given.shape)
            slope[:, : given.shape[1]] = given
            for depth in reversed(range(len(table))):
                layer, source = table[depth], sources[depth]
                layers.add_gradient(layer, source, slope, total)
                if depth:
                    slope = layers.backward(self._weights, layer, self._activation, source, slope)
