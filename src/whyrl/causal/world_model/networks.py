"""The networks of a world model. Each maps coded inputs [members, columns, batch] and the graph
[outputs, inputs] to [members, outputs, width, batch]."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from whyrl.nets.distributions import ILLEGAL_LOGIT
from whyrl.nets.layers.stacked_mlp import StackedMLP, uniform_weights


class EnsembleShape(NamedTuple):
    members: int
    outputs: int
    width: int
    states: int
    owner: np.ndarray  # [columns]: the input that each belongs to, states first


class AttentionNetwork(nn.Module):
    """The inference network of Yu, Ruan and Xing (2023), one for each member and output.

    The action is the query, and each parent state has a key. The action takes the weight that they leave.
    The first layer adds up each parent's own contribution times its weight, so the graph can change freely.
    """

    def __init__(self, shape: EnsembleShape, hidden: Sequence[int], rng: np.random.Generator) -> None:
        super().__init__()
        self._shape, stack = shape, shape.members * shape.outputs
        self._state_columns = int((shape.owner < shape.states).sum())
        self.scores = StackedMLP(stack, [len(shape.owner) - self._state_columns, shape.states], rng)
        self.decoder = StackedMLP(stack, [len(shape.owner), *hidden, shape.width], rng)
        self.owner: Tensor
        self.register_buffer("owner", torch.from_numpy(shape.owner), persistent=False)

    def forward(self, columns: Tensor, graph: Tensor) -> Tensor:
        visible, states = self._visible(columns, graph), self._shape.states
        # Times their number, so that even attention changes nothing.
        weights = self._attention(visible, graph) * (1 + graph[:, :states].sum(1))[:, None, None]
        weighted = visible * weights.index_select(2, self.owner.clamp(max=states))
        return self.decoder.forward(weighted.flatten(0, 1)).unflatten(0, visible.shape[:2])

    def attention(self, columns: Tensor, graph: Tensor) -> Tensor:
        """[members, outputs, states + 1, batch], adding up to 1. The last is the action's."""
        return self._attention(self._visible(columns, graph), graph)

    def _visible(self, columns: Tensor, graph: Tensor) -> Tensor:
        return columns[:, None] * graph.index_select(1, self.owner)[..., None]

    def _attention(self, visible: Tensor, graph: Tensor) -> Tensor:
        action = visible[:, :, self._state_columns :].flatten(0, 1)
        scores = self.scores.forward(action).unflatten(0, visible.shape[:2])
        scores = scores + ILLEGAL_LOGIT * (1 - graph[:, : self._shape.states, None])
        return nn.functional.pad(scores, (0, 0, 0, 1)).softmax(2)


class SharedMLP(nn.Module):
    """One MLP of all inputs, with a head for each output."""

    def __init__(self, shape: EnsembleShape, hidden: Sequence[int], rng: np.random.Generator) -> None:
        super().__init__()
        self._heads = shape.outputs, shape.width
        self.mlp = StackedMLP(shape.members, [len(shape.owner), *hidden, math.prod(self._heads)], rng)

    def forward(self, columns: Tensor, graph: Tensor) -> Tensor:
        return self.mlp.forward(columns).unflatten(1, self._heads)


class GRUNetwork(nn.Module):
    """A GRU reads each output's parents forward, and another backward."""

    def __init__(self, shape: EnsembleShape, hidden: Sequence[int], rng: np.random.Generator) -> None:
        super().__init__()
        self._shape, self._size, stack = shape, hidden[0] // 2, shape.members * shape.outputs
        self._widths = np.bincount(shape.owner).tolist()
        self.reading = uniform_weights((2, stack, 3 * self._size, len(shape.owner)), 1.0, rng)
        self.recalling = nn.ModuleList(
            StackedMLP(stack, [self._size, 3 * self._size], rng, output_gain=1.0) for _ in range(2)
        )
        self.decoder = StackedMLP(stack, [2 * self._size, *hidden[1:], shape.width], rng)

    def forward(self, columns: Tensor, graph: Tensor) -> Tensor:
        members, outputs, size = self._shape.members, self._shape.outputs, self._size
        values = columns.repeat_interleave(outputs, 0).split(self._widths, 1)
        is_parent, memories = graph.repeat(members, 1)[..., None, None].unbind(1), []
        for direction, reading, recalling in zip((1, -1), self.reading, self.recalling, strict=True):
            memory = columns.new_zeros(members * outputs, size, columns.shape[2])
            inputs = list(zip(values, reading.split(self._widths, 2), is_parent, strict=True))
            for value, weight, counts in inputs[::direction]:
                read, recalled = (weight @ value).split(size, 1), recalling(memory).split(size, 1)
                reset, update = (read[0] + recalled[0]).sigmoid(), (read[1] + recalled[1]).sigmoid()
                memory = torch.lerp(memory, (read[2] + reset * recalled[2]).tanh(), update * counts)
            memories.append(memory)
        return self.decoder.forward(torch.cat(memories, 1)).unflatten(0, (members, outputs))
