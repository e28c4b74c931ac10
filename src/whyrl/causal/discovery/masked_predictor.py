"""A small MLP for each output, which predicts it from whichever inputs a mask leaves visible."""

import copy
import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from whyrl.causal.encoding import InputEncoder, target_mean_and_std
from whyrl.causal.heads import OutputHeads, head_width
from whyrl.causal.transitions import Transitions
from whyrl.core.variables import Variable
from whyrl.nets.flat_parameters import FlatModule
from whyrl.nets.layers.stacked_mlp import StackedMLP
from whyrl.nets.optimizer import Adam, warmup_cosine_decay

HELD_OUT_FRACTION = 0.25
MIN_STD = 0.012  # in target stds. Errors far below this cost nothing, so they cannot create an edge.
Z_99 = 2.326  # the one-sided 99% quantile of the normal distribution
_HIDDEN = (32, 32)
_BATCH_SIZE = 256
_EVAL_BATCH_SIZE = 2048
# A small data set gets fewer updates, or it would be memorised.
_MAX_EPOCHS_PER_1000_UPDATES = 40
_MIN_UPDATE_FRACTION = 0.25


class Gain(NamedTuple):
    """A mean reduction of the held-out loss."""

    mean: np.ndarray
    standard_error: np.ndarray


class MaskedPredictor:
    """A stack of networks, one for each of `variables`, whose targets are `data.outputs`.

    A `mask` is [networks, inputs] and true where an input is visible. Each network is also given the mask.
    """

    def __init__(
        self,
        variables: list[Variable],
        encoder: InputEncoder,
        data: Transitions,
        rng: np.random.Generator,
        *,
        min_std: float = MIN_STD,
    ) -> None:
        self._variables, self._encoder, self._rng, self._min_std = variables, encoder, rng, min_std
        target_mean, self._target_std = target_mean_and_std(variables, data.outputs)
        scaled = (data.outputs - target_mean) / np.where(self._target_std > 0, self._target_std, 1.0)
        self._train_data, self.held_out = data._replace(outputs=scaled).split(HELD_OUT_FRACTION)
        self._column_variable = torch.from_numpy(encoder.column_variable)
        self._widths = [len(encoder.column_variable) + data.inputs.shape[1], *_HIDDEN, head_width(variables)]
        self._build(np.arange(len(variables)))

    def clone(self, networks: np.ndarray) -> "MaskedPredictor":
        """Return a predictor with independent copies of the networks at these indices, which may repeat."""
        clone = copy.copy(self)
        clone._build(self._target_indices[networks])
        with torch.no_grad():
            for target, source in zip(clone._network.parameters(), self._network.parameters(), strict=True):
                target.copy_(source[networks])
        return clone

    def train(self, visibility: np.ndarray, *, updates: int, learning_rate: float) -> None:
        """Train with `visibility` [networks, inputs]: a fixed mask, or probabilities to draw masks from."""
        rng, num_rows = self._rng, len(self._train_data.block)
        probability = visibility[..., None].astype(np.float32)
        fraction = _MAX_EPOCHS_PER_1000_UPDATES * num_rows / _BATCH_SIZE / 1000
        updates = math.ceil(updates * np.clip(fraction, _MIN_UPDATE_FRACTION, 1))
        for update in range(updates):
            batch = self._train_data.select(rng.integers(num_rows, size=_BATCH_SIZE))
            if visibility.dtype == bool:
                mask = visibility
            else:
                mask = rng.random((*visibility.shape, _BATCH_SIZE), np.float32) < probability
            losses = self._heads.losses(self._predict(batch.inputs, mask), self._target(batch))
            rate = learning_rate * warmup_cosine_decay(update, updates)
            self._optimizer.step(losses.mean(2).sum(), learning_rate=rate, max_norm=10.0)

    @torch.no_grad()
    def losses(self, data: Transitions, mask: np.ndarray) -> np.ndarray:
        """Return the robust losses [networks, rows] on rows of `held_out`."""
        losses = []
        for start in range(0, len(data.block), _EVAL_BATCH_SIZE):
            batch = data.select(slice(start, start + _EVAL_BATCH_SIZE))
            output = self._predict(batch.inputs, mask)
            losses.append(self._heads.losses(output, self._target(batch), robust=True)[0])
        return torch.cat(losses, 1).numpy()

    @torch.no_grad()
    def derivatives(self, network: int, input_index: int, mask: np.ndarray) -> np.ndarray:
        """Return [rows]: the central difference of one network's mean in one input, on held-out rows."""
        inputs = self.held_out.subsample(300).inputs
        step = 0.05 * self._encoder.std[input_index]
        delta = step * (np.arange(inputs.shape[1]) == input_index)
        above = self._predict(inputs + delta, mask)[0, network, 0].numpy()
        below = self._predict(inputs - delta, mask)[0, network, 0].numpy()
        return (above - below) * self._target_std[self._target_indices[network]] / (2 * step)

    @torch.no_grad()
    def activations_and_std(
        self, network: int, encoded: np.ndarray, mask: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return one network's hidden activations [units, rows], and its standardised std [rows]."""
        activations = [self._apply_mask(encoded, mask[[network]])[0]]
        for weight, bias in zip(self._layers.weights, self._layers.biases, strict=True):
            output = torch.addmm(bias[network], weight[network], activations[-1])
            activations.append(torch.nn.functional.silu(output))
        log_std = self._heads.log_std(output.expand(1, len(mask), -1, -1))[0, network]
        return torch.cat(activations[1:-1]).numpy(), log_std.exp().numpy()

    def _build(self, target_indices: np.ndarray) -> None:
        self._target_indices = target_indices
        self._layers = StackedMLP(len(target_indices), self._widths, self._rng)
        self._network = FlatModule(self._layers)
        self._optimizer = Adam(self._network, epsilon=1e-8, weight_decay=0.02)
        variables = [self._variables[index] for index in target_indices]
        self._heads = OutputHeads(
            variables, self._target_std[target_indices], min_std=self._min_std, width=self._widths[-1]
        )

    def _predict(self, inputs: np.ndarray, mask: np.ndarray) -> Tensor:
        return self._network.module.forward(self._apply_mask(self._encoder.encode(inputs), mask))[None]

    def _apply_mask(self, encoded: np.ndarray, mask: np.ndarray) -> Tensor:
        """Return [networks, columns + inputs, batch]. The mask may have a last axis for the batch."""
        visible = torch.from_numpy(mask.reshape(*mask.shape[:2], -1).astype(np.float32))
        values = visible.index_select(1, self._column_variable) * torch.from_numpy(encoded)
        is_masked = (1 - visible).expand(-1, -1, encoded.shape[1])
        return torch.cat((values, is_masked), 1)

    def _target(self, data: Transitions) -> Tensor:
        return torch.from_numpy(np.ascontiguousarray(data.outputs.T[self._target_indices], np.float32))[None]


def mean_gain(gains: np.ndarray, data: Transitions) -> Gain:
    """Return the mean of `gains` [networks, rows] over rows, with a standard error clustered by block."""
    _, block, block_sizes = np.unique(data.block, return_inverse=True, return_counts=True)
    mean = gains.mean(1, dtype=float)
    block_sums = np.array([np.bincount(block, gain) for gain in gains])
    return Gain(mean, np.linalg.norm(block_sums - mean[:, None] * block_sizes, axis=1) / len(block))
