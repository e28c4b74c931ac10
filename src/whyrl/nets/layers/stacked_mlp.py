"""Many small MLPs of one shape, each with weights of its own, run in one call."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn


def uniform_weights(shape: Sequence[int], bound: float, rng: np.random.Generator) -> nn.Parameter:
    """Return a parameter drawn uniformly from [-bound, bound]."""
    return nn.Parameter(torch.from_numpy(rng.uniform(-bound, bound, tuple(shape)).astype(np.float32)))


class StackedMLP(nn.Module):
    """`stack` independent MLPs with SiLU activations, run by batched matrix products."""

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
        # Each matrix is laid out in memory as [inputs, outputs], which the compiled kernels expect.
        weights = [nn.Parameter(weight.data.mT.contiguous().mT) for weight in weights]
        biases = [
            uniform_weights((stack, outputs, 1), gain / 2, rng)
            for (_, outputs), gain in zip(shapes, gains, strict=True)
        ]
        self.weights, self.biases = nn.ParameterList(weights), nn.ParameterList(biases)
        self._weights_and_biases = list(zip(weights, biases, strict=True))

    def layer_table(self) -> np.ndarray:
        """Return each MLP's layer table [stack, layers, 4], as `mlp_forward` takes it, once flattened."""
        stack = len(self.weights[0])
        table = np.empty((stack, len(self.weights), 4), np.int64)
        for depth, (weight, bias) in enumerate(self._weights_and_biases):
            _, outputs, inputs = weight.shape
            table[:, depth, :2] = inputs, outputs
            table[:, depth, 2] = weight.storage_offset() + outputs * inputs * np.arange(stack)
            table[:, depth, 3] = bias.storage_offset() + outputs * np.arange(stack)
        return table

    def forward(self, features: Tensor) -> Tensor:
        """Map [stack, inputs, batch] to [stack, outputs, batch], the fastest layout for narrow layers."""
        for weight, bias in self._weights_and_biases[:-1]:
            features = nn.functional.silu(torch.baddbmm(bias, weight, features))
        weight, bias = self._weights_and_biases[-1]
        return torch.baddbmm(bias, weight, features)
