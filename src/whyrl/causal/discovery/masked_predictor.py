"""A small network for each output, which predicts it from whichever inputs it is shown."""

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

HELD_OUT = 0.25
_HIDDEN, _BATCH = (32, 32), 256
_MOST_EPOCHS, _LEAST_PACE = 40, 0.25  # for 1,000 updates. Little data gets fewer, or it would be memorised.
_CHUNK = 2048  # rows


class Gain(NamedTuple):
    mean: np.ndarray
    error: np.ndarray  # the standard error of the mean


class MaskedPredictor:
    def __init__(
        self,
        variables: list[Variable],
        code: InputEncoder,
        data: Transitions,
        rng: np.random.Generator,
        *,
        least_std: float,
    ) -> None:
        """`data.outputs` holds a target for each of the `variables`."""
        self._variables, self._code, self._rng, self._least_std = variables, code, rng, least_std
        centre, self._spread = target_mean_and_std(variables, data.outputs)
        scaled = (data.outputs - centre) / np.where(self._spread > 0, self._spread, 1.0)
        self._learned, self.held_out = data._replace(outputs=scaled).split(HELD_OUT)
        self._owner = torch.from_numpy(code.column_variable)
        self._widths = [len(code.column_variable) + data.inputs.shape[1], *_HIDDEN, head_width(variables)]
        self._build(np.arange(len(variables)))

    def num_envs(self, chosen: np.ndarray) -> "MaskedPredictor":
        """Of these networks, which may repeat, to be trained on separately."""
        new = copy.copy(self)
        new._build(self._targets[chosen])
        with torch.no_grad():
            for theirs, ours in zip(new._network.parameters(), self._network.parameters(), strict=True):
                theirs.copy_(ours[chosen])
        return new

    def train(self, shown: np.ndarray, *, updates: int, learning_rate: float) -> None:
        """`shown` [networks, inputs] is each input's chance of being shown."""
        rng, rows, chance = self._rng, len(self._learned.block), shown[..., None].astype(np.float32)
        updates = math.ceil(updates * np.clip(_MOST_EPOCHS * rows / _BATCH / 1000, _LEAST_PACE, 1))
        for update in range(updates):
            batch = self._learned.select(rng.integers(rows, size=_BATCH))
            mask = shown if shown.dtype == bool else rng.random((*shown.shape, _BATCH), np.float32) < chance
            losses = self._heads.losses(self._predict(batch.inputs, mask), self._target(batch))
            rate = learning_rate * warmup_cosine_decay(update, updates)
            self._optimizer.step(losses.mean(2).sum(), learning_rate=rate, max_norm=10.0)

    @torch.no_grad()
    def losses(self, rows: Transitions, mask: np.ndarray) -> np.ndarray:
        """[networks, rows], of rows from `held_out`."""
        chunks = (rows.select(slice(start, start + _CHUNK)) for start in range(0, len(rows.block), _CHUNK))
        parts = [
            self._heads.losses(self._predict(chunk.inputs, mask), self._target(chunk), forgiving=True)[0]
            for chunk in chunks
        ]
        return torch.cat(parts, 1).numpy()

    @torch.no_grad()
    def slopes(self, network: int, column: int, mask: np.ndarray) -> np.ndarray:
        """Of one prediction in one input, on held-out rows."""
        inputs, size = self.held_out.subsample(300).inputs, 0.05 * self._code.std[column]
        nudge = size * (np.arange(inputs.shape[1]) == column)
        up, down = (self._predict(inputs + sign * nudge, mask)[0, network, 0].numpy() for sign in (1, -1))
        return (up - down) * self._spread[self._targets[network]] / (2 * size)

    @torch.no_grad()
    def insides(self, network: int, coded: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """One network's hidden units [units, rows], and the std [rows] that it predicts, in spreads."""
        layers, units = self._layers, [self._masked(coded, mask[[network]])[0]]
        for weight, bias in zip(layers.weights, layers.biases, strict=True):
            sums = torch.addmm(bias[network], weight[network], units[-1])
            units.append(torch.nn.functional.silu(sums))
        log_std = self._heads.log_std(sums.expand(1, len(mask), -1, -1))[0, network]
        return torch.cat(units[1:-1]).numpy(), log_std.exp().numpy()

    def _build(self, targets: np.ndarray) -> None:
        self._targets, variables = targets, [self._variables[target] for target in targets]
        self._layers = StackedMLP(len(targets), self._widths, self._rng)
        self._network = FlatModule(self._layers)
        self._optimizer = Adam(self._network, epsilon=1e-8, weight_decay=0.02)
        self._heads = OutputHeads(
            variables, self._spread[targets], least_std=self._least_std, width=self._widths[-1]
        )

    def _predict(self, inputs: np.ndarray, mask: np.ndarray) -> Tensor:
        return self._network.module.forward(self._masked(self._code.encode(inputs), mask))[None]

    def _masked(self, coded: np.ndarray, mask: np.ndarray) -> Tensor:
        """`mask` is [networks, inputs], or [networks, inputs, batch]."""
        shown = torch.from_numpy(mask.reshape(*mask.shape[:2], -1).astype(np.float32))
        values = shown.index_select(1, self._owner) * torch.from_numpy(coded)
        hidden = (1 - shown).expand(-1, -1, coded.shape[1])
        return torch.cat((values, hidden), 1)

    def _target(self, rows: Transitions) -> Tensor:
        return torch.from_numpy(np.ascontiguousarray(rows.outputs.T[self._targets], np.float32))[None]


def mean_gain(gains: np.ndarray, rows: Transitions) -> Gain:
    """Of [networks, rows]. Steps in one block may be alike, so blocks are what is counted."""
    _, block, sizes = np.unique(rows.block, return_inverse=True, return_counts=True)
    mean, sums = gains.mean(1, dtype=float), np.array([np.bincount(block, gain) for gain in gains])
    return Gain(mean, np.linalg.norm(sums - mean[:, None] * sizes, axis=1) / len(block))
