"""Many small MLPs of one shape, each with weights of its own, run in one call."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn


def uniform_weights(shape: Sequence[int], bound: float, rng: np.random.Generator) -> nn.Parameter:
    return nn.Parameter(torch.from_numpy(rng.uniform(-bound, bound, tuple(shape)).astype(np.float32)))


class StackedMLP(nn.Module):
    """From [stack, inputs, batch] to [stack, outputs, batch]. Narrow layers run fastest that way."""

    def __init__(
        self, stack: int, widths: Sequence[int], rng: np.random.Generator, *, output_gain: float = 0.1
    ) -> None:
        super().__init__()
        shapes = list(pairwise(widths))
        gains = [1.0] * (len(shapes) - 1) + [output_gain]
        weights = [
            uniform_weights((stack, outputs, inputs), gain * math.sqrt(3 / max(inputs, 1)), rng)
            for (inputs, outputs), gain in zip(shapes, gains, strict=True)
        ]
        # In memory each matrix lies [inputs, outputs], as the compiled passes read it.
        weights = [nn.Parameter(weight.data.mT.contiguous().mT) for weight in weights]
        biases = [
            uniform_weights((stack, outputs, 1), gain / 2, rng)
            for (_, outputs), gain in zip(shapes, gains, strict=True)
        ]
        self.weights, self.biases = nn.ParameterList(weights), nn.ParameterList(biases)
        self._pairs = list(zip(weights, biases, strict=True))

    def layer_table(self) -> np.ndarray:
        """[stack, layers, 4], with rows as `compiled.mlp_forward` takes them, once the module is flat."""
        table = np.empty((len(self._pairs[0][0]), len(self._pairs), 4), np.int64)
        for depth, pair in enumerate(self._pairs):
            table[:, depth, :2] = pair[0].shape[:0:-1]
            for column, tensor in enumerate(pair, 2):
                table[:, depth, column] = tensor.storage_offset() + tensor[0].numel() * np.arange(len(table))
        return table

    def forward(self, features: Tensor) -> Tensor:
        for weight, bias in self._pairs[:-1]:
            features = nn.functional.silu(torch.baddbmm(bias, weight, features))
        weight, bias = self._pairs[-1]
        return torch.baddbmm(bias, weight, features)
