"""The architectures of a world model.

Each maps encoded inputs [members, columns, batch] and a float graph [outputs, inputs] to the parameters of
the output distributions [members, outputs, width, batch]. `members` are the ensemble's.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from whyrl.nets.distributions import ILLEGAL_LOGIT
from whyrl.nets.layers.stacked_mlp import StackedMLP, uniform_weights


class EnsembleShape(NamedTuple):
    """The sizes of a world model's inputs and outputs."""

    num_members: int
    num_outputs: int
    head_width: int
    num_states: int
    column_variable: np.ndarray  # [columns]: the input that each column encodes, with the states first

    @property
    def num_columns(self) -> int:
        """The number of encoded input columns."""
        return len(self.column_variable)

    @property
    def num_networks(self) -> int:
        """The number of networks, where each member has one for each output."""
        return self.num_members * self.num_outputs


class AttentionNetwork(nn.Module):
    """The inference network of Yu, Ruan and Xing (2023), one for each member and output.

    The action is the query, and each parent state has a key. The action gets the attention that they leave.
    The first layer sums each parent's own contribution times its attention, so the graph can change freely.
    """

    column_variable: Tensor

    def __init__(self, shape: EnsembleShape, hidden: Sequence[int], rng: np.random.Generator) -> None:
        super().__init__()
        self._num_states = shape.num_states
        self._num_state_columns = int((shape.column_variable < shape.num_states).sum())
        num_action_columns = shape.num_columns - self._num_state_columns
        self.scores = StackedMLP(shape.num_networks, [num_action_columns, shape.num_states], rng)
        self.decoder = StackedMLP(shape.num_networks, [shape.num_columns, *hidden, shape.head_width], rng)
        self.register_buffer("column_variable", torch.from_numpy(shape.column_variable), persistent=False)

    def forward(self, columns: Tensor, graph: Tensor) -> Tensor:
        """Return [members, outputs, width, batch], each from its output's parents alone."""
        parents = self._mask_to_parents(columns, graph)
        # Scaled by the number of parents, so that uniform attention leaves the inputs unchanged.
        weights = self._attention(parents, graph) * (1 + graph[:, : self._num_states].sum(1))[:, None, None]
        weighted = parents * weights.index_select(2, self.column_variable.clamp(max=self._num_states))
        return self.decoder.forward(weighted.flatten(0, 1)).unflatten(0, parents.shape[:2])

    def attention(self, columns: Tensor, graph: Tensor) -> Tensor:
        """Return the attention [members, outputs, states + 1, batch]. The last weight is the action's."""
        return self._attention(self._mask_to_parents(columns, graph), graph)

    def _mask_to_parents(self, columns: Tensor, graph: Tensor) -> Tensor:
        return columns[:, None] * graph.index_select(1, self.column_variable)[..., None]

    def _attention(self, parents: Tensor, graph: Tensor) -> Tensor:
        action = parents[:, :, self._num_state_columns :].flatten(0, 1)
        scores = self.scores.forward(action).unflatten(0, parents.shape[:2])
        scores = scores + ILLEGAL_LOGIT * (1 - graph[:, : self._num_states, None])
        return nn.functional.pad(scores, (0, 0, 0, 1)).softmax(2)


class SharedMLP(nn.Module):
    """One MLP for each member, which sees all inputs and has a head for each output."""

    def __init__(self, shape: EnsembleShape, hidden: Sequence[int], rng: np.random.Generator) -> None:
        super().__init__()
        self._output_shape = shape.num_outputs, shape.head_width
        widths = [shape.num_columns, *hidden, shape.num_outputs * shape.head_width]
        self.mlp = StackedMLP(shape.num_members, widths, rng)

    def forward(self, columns: Tensor, graph: Tensor) -> Tensor:
        """Return [members, outputs, width, batch]. The graph is ignored."""
        return self.mlp.forward(columns).unflatten(1, self._output_shape)


class GRUNetwork(nn.Module):
    """A bidirectional GRU over each output's parents, one for each member and output."""

    def __init__(self, shape: EnsembleShape, hidden: Sequence[int], rng: np.random.Generator) -> None:
        super().__init__()
        size, num_networks = hidden[0] // 2, shape.num_networks
        self._shape, self._hidden_size = shape, size
        self._input_widths = np.bincount(shape.column_variable).tolist()
        self.input_weights = uniform_weights((2, num_networks, 3 * size, shape.num_columns), 1.0, rng)
        self.recurrent_layers = nn.ModuleList(
            StackedMLP(num_networks, [size, 3 * size], rng, output_gain=1.0) for _ in range(2)
        )
        self.decoder = StackedMLP(num_networks, [2 * size, *hidden[1:], shape.head_width], rng)

    def forward(self, columns: Tensor, graph: Tensor) -> Tensor:
        """Return [members, outputs, width, batch]. The GRU skips every input that is not a parent."""
        shape, size = self._shape, self._hidden_size
        inputs = columns.repeat_interleave(shape.num_outputs, 0).split(self._input_widths, 1)
        parent_masks = graph.repeat(shape.num_members, 1)[..., None, None].unbind(1)
        final_states = []
        for direction, weights, recurrent in zip(
            (1, -1), self.input_weights, self.recurrent_layers, strict=True
        ):
            state = columns.new_zeros(shape.num_networks, size, columns.shape[2])
            sequence = list(zip(inputs, weights.split(self._input_widths, 2), parent_masks, strict=True))
            for value, weight, is_parent in sequence[::direction]:
                from_input, from_state = (weight @ value).split(size, 1), recurrent(state).split(size, 1)
                reset = (from_input[0] + from_state[0]).sigmoid()
                update = (from_input[1] + from_state[1]).sigmoid()
                candidate = (from_input[2] + reset * from_state[2]).tanh()
                state = torch.lerp(state, candidate, update * is_parent)
            final_states.append(state)
        output = self.decoder.forward(torch.cat(final_states, 1))
        return output.unflatten(0, (shape.num_members, shape.num_outputs))
