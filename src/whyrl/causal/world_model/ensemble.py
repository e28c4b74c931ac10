"""The world model, a probabilistic ensemble that predicts each output from its parents, and its training."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from whyrl.causal.encoding import InputEncoder, changes_slowly, skip_connection, target_mean_and_std
from whyrl.causal.graph import EdgeEvidence, self_edges
from whyrl.causal.heads import OutputHeads, head_width
from whyrl.causal.settings import CausalSettings
from whyrl.causal.transitions import Schema, Transitions
from whyrl.causal.world_model.compiled import attention_forward
from whyrl.causal.world_model.networks import AttentionNetwork, EnsembleShape, GRUNetwork, SharedMLP
from whyrl.core.errors import InputError
from whyrl.core.state import stateful
from whyrl.nets.flat_parameters import FlatModule
from whyrl.nets.optimizer import Adam, warmup_cosine_decay
from whyrl.system.memory import require_memory

_ARCHITECTURES = {
    "attention": AttentionNetwork,
    "dense": AttentionNetwork,
    "mlp": SharedMLP,
    "recur": GRUNetwork,
}
_MIN_STD = 3e-3  # in target stds
_STATE_SAMPLE_ROWS = 4000
_BYTES_PER_ACTIVATION = 40  # including what its gradient needs


class Prediction(NamedTuple):
    """Each ensemble member's distribution of the outputs, in the environment's units.

    A discrete output has its most likely value as `mean`, and a `std` of zero.
    """

    mean: np.ndarray  # [members, batch, outputs]
    std: np.ndarray  # [members, batch, outputs]
    probabilities: np.ndarray  # [members, batch, discrete outputs, classes]


@stateful(
    "encoder",
    "network",
    "edges",
    "present_edges",
    "state_sample",
    "steps",
    "terminal_flags",
    "predicts_delta",
    "target_mean",
    "target_std",
)
class WorldModel:
    """An ensemble of dynamics networks, with the graph that they follow and the scales of their data."""

    def __init__(
        self, schema: Schema, settings: CausalSettings, rng: np.random.Generator, *, gpu: int = -1
    ) -> None:
        self._schema, self._settings = schema, settings
        num_states, num_outputs = len(schema.state), len(schema.outputs)
        self._discrete_outputs = np.flatnonzero([variable.num_classes for variable in schema.outputs])
        self._is_count = np.array([variable.kind == "integer" for variable in schema.outputs])
        self.encoder = InputEncoder(schema.inputs, num_log_scaled=num_states)

        is_shared = settings.world_model == "mlp"
        hidden = settings.model_hidden or ((256, 256) if is_shared else (32, 32))
        num_networks = settings.ensemble_size * (1 if is_shared else num_outputs)
        require_memory(
            _BYTES_PER_ACTIVATION * num_networks * sum(hidden) * (settings.model_batch_size + max(hidden)),
            what="This world model",
            fix="Lower model_hidden, model_batch_size or ensemble_size.",
        )
        shape = EnsembleShape(
            self.ensemble_size,
            num_outputs,
            head_width(schema.outputs),
            num_states,
            self.encoder.column_variable,
        )
        self.network = FlatModule(_ARCHITECTURES[settings.world_model](shape, hidden, rng), gpu=gpu)
        module = self.network.module
        self._compiled_layers: tuple[np.ndarray, ...] = ()
        if isinstance(module, AttentionNetwork) and gpu < 0:
            weights = self.network.flat.numpy()
            self._compiled_layers = weights, module.scores.layer_table(), module.decoder.layer_table()

        self.edges = np.ones((num_outputs, len(schema.inputs)), bool)  # present or undecided
        self.present_edges = np.zeros_like(self.edges)
        self.steps = 0  # the size of the training data
        self.state_sample = np.zeros((_STATE_SAMPLE_ROWS, num_states))  # from the training data
        self.terminal_flags = np.zeros(num_outputs, bool)  # outcomes after which no next state is predicted
        self.predicts_delta = np.zeros(num_outputs, bool)  # states that are predicted by their change
        self.target_mean, self.target_std = np.zeros(num_outputs), np.ones(num_outputs)
        self._cache: tuple[bytes, OutputHeads, Tensor] | None = None

    @property
    def schema(self) -> Schema:
        """The model's input and output variables."""
        return self._schema

    @property
    def settings(self) -> CausalSettings:
        """The settings that the model was built with."""
        return self._settings

    @property
    def ensemble_size(self) -> int:
        """The number of ensemble members."""
        return self._settings.ensemble_size

    @property
    def has_attention(self) -> bool:
        """Whether `attention` can be called."""
        return isinstance(self.network.module, AttentionNetwork)

    def set_graph_and_scales(
        self, data: Transitions, evidence: EdgeEvidence, terminal_flags: np.ndarray | bool = False
    ) -> None:
        """Adopt a graph and the terminal flags, and standardise by `data`. The weights are kept."""
        self.terminal_flags[:] = terminal_flags
        self.edges[:], self.present_edges[:] = evidence.possible, evidence.present
        self.steps = len(data.block)
        states = data.subsample(_STATE_SAMPLE_ROWS).inputs[:, : len(self._schema.state)]
        self.state_sample[:] = np.resize(states, self.state_sample.shape)
        self.encoder.fit(data.inputs)
        is_own_parent = (self.edges & self_edges(self._schema)).any(1)
        self.predicts_delta[:] = changes_slowly(self._schema, data) & is_own_parent
        targets = data.outputs - skip_connection(data.inputs, self.predicts_delta)
        self.target_mean[:], self.target_std[:] = target_mean_and_std(self._schema.outputs, targets)

    def loss_mask(self, outputs: np.ndarray) -> np.ndarray:
        """Return [..., outputs] bool: the targets that count. The state after a crash is only noise."""
        is_outcome = np.arange(len(self.terminal_flags)) >= len(self._schema.state)
        return is_outcome | ~outputs[..., self.terminal_flags].any(-1, keepdims=True)

    def predict(self, inputs: np.ndarray) -> Prediction:
        """Return the prediction for `inputs` [members, batch, inputs], or [batch, inputs] for all members."""
        heads, _ = self._heads_and_graph()
        mean, std, probabilities = heads.distributions(self._infer(inputs))
        mean = skip_connection(inputs, self.predicts_delta) + self.target_mean + self.target_std * mean
        return Prediction(mean, self.target_std * std, probabilities)

    def sample(self, prediction: Prediction, noise: np.ndarray) -> np.ndarray:
        """Return outputs [members, batch, outputs] drawn with standard normal `noise` of the same shape.

        Discrete outputs use the same noise through the inverse CDF, so two predictions can share it.
        """
        outputs = prediction.mean + prediction.std * noise
        discrete = self._discrete_outputs
        if len(discrete):
            uniform = torch.special.ndtr(torch.from_numpy(noise[..., discrete])).numpy()
            cumulative = prediction.probabilities.cumsum(-1)
            class_index = (cumulative < uniform[..., None] * cumulative[..., -1:]).sum(-1)
            outputs[..., discrete] = class_index + self.target_mean[discrete]
        return np.where(self._is_count, outputs.round(), outputs)

    @torch.no_grad()
    def attention(self, inputs: np.ndarray) -> np.ndarray:
        """Return the members' mean attention [batch, outputs, states + 1]. The last is the action's."""
        module = self.network.module
        if not isinstance(module, AttentionNetwork):
            raise InputError(f"world_model={self._settings.world_model} has no attention.")
        _, graph = self._heads_and_graph()
        return module.attention(self._encode(inputs), graph).mean(0).permute(2, 0, 1).cpu().numpy()

    def losses(self, inputs: np.ndarray, outputs: np.ndarray) -> tuple[Tensor, Tensor]:
        """Return the standardised negative log-likelihoods and log stds, each [members, outputs, batch]."""
        centred = outputs - skip_connection(inputs, self.predicts_delta) - self.target_mean
        scaled = centred / np.where(self.target_std, self.target_std, 1)
        target = self.network.tensor(np.ascontiguousarray(scaled.swapaxes(-1, -2), np.float32))
        output = self._forward(inputs)
        heads, _ = self._heads_and_graph()
        return heads.losses(output, target.expand(self.ensemble_size, -1, -1)), heads.log_std(output)

    def log_jacobian(self, output: int) -> float:
        """Return what to subtract from a standardised log-likelihood to put it in the environment's units."""
        heads, _ = self._heads_and_graph()
        return math.log(self.target_std[output] or 1) if heads.is_density(output) else 0.0

    def _forward(self, inputs: np.ndarray) -> Tensor:
        _, graph = self._heads_and_graph()
        return self.network.module.forward(self._encode(inputs), graph)

    def _infer(self, inputs: np.ndarray) -> np.ndarray:
        """Return the result of `_forward` without gradients, by the compiled kernel if there is one."""
        if not self._compiled_layers:
            with torch.no_grad():
                return self._forward(inputs).cpu().numpy()
        columns = self.encoder.encode(inputs)
        if columns.ndim == 2:
            columns = np.repeat(columns[None], self.ensemble_size, 0)
        graph = self.edges.astype(np.float32)
        return attention_forward(*self._compiled_layers, self.encoder.column_variable, graph, columns)

    def _encode(self, inputs: np.ndarray) -> Tensor:
        return self.network.tensor(self.encoder.encode(inputs)).expand(self.ensemble_size, -1, -1)

    def _heads_and_graph(self) -> tuple[OutputHeads, Tensor]:
        """Return the heads and the graph as a tensor. The cache is keyed by value, to notice a restore."""
        key = self.target_std.tobytes() + self.edges.tobytes()
        if self._cache is None or self._cache[0] != key:
            graph = self.network.tensor(self.edges.astype(np.float32))
            outputs = self._schema.outputs
            heads = OutputHeads(
                outputs, self.target_std, min_std=_MIN_STD, width=head_width(outputs), device=graph.device
            )
            self._cache = key, heads, graph
        return self._cache[1:]


@stateful("optimizer")
class WorldModelTrainer:
    """Trains a world model by the beta-NLL loss (Seitzer et al. 2022). Each member draws its own batches."""

    def __init__(self, model: WorldModel) -> None:
        self._model = model
        is_numeric = [not variable.num_classes for variable in model.schema.outputs]
        self._beta = model.network.tensor(0.5 * np.array(is_numeric, np.float32)[:, None])
        self.optimizer = Adam(model.network, epsilon=1e-8, weight_decay=0.01)

    def update(
        self,
        data: Transitions,
        rng: np.random.Generator,
        *,
        step: int,
        total_steps: int,
        resamples: np.ndarray | None = None,
    ) -> None:
        """Take gradient step number `step` of a learning-rate schedule that lasts `total_steps`.

        `resamples` [members, rows] gives each member a bootstrap sample of the rows to draw from.
        """
        model, settings = self._model, self._model.settings
        rows = rng.integers(len(data.block), size=(model.ensemble_size, settings.model_batch_size))
        rows = rows if resamples is None else np.take_along_axis(resamples, rows, 1)
        outputs = data.outputs[rows]
        losses, log_std = model.losses(data.inputs[rows], outputs)
        # The plain likelihood would neglect the rows that are hard to predict. It would also give a nearly
        # deterministic output so large a gradient that clipping would stall all the others.
        weight = (2 * self._beta * log_std.detach()).exp()
        if model.terminal_flags.any():
            weight = weight * model.network.tensor(model.loss_mask(outputs).swapaxes(1, 2))
        loss = (losses * weight).mean(2).sum() / model.ensemble_size
        learning_rate = settings.model_learning_rate * warmup_cosine_decay(step, total_steps)
        self.optimizer.step(loss, learning_rate=learning_rate, max_norm=10.0)

    def fit(
        self,
        data: Transitions,
        rng: np.random.Generator,
        *,
        updates: int,
        resamples: np.ndarray | None = None,
        report: Callable[[float], None] = lambda fraction: None,
    ) -> None:
        """Take `updates` gradient steps, and call `report` with the fraction done after each."""
        for step in range(updates):
            self.update(data, rng, step=step, total_steps=updates, resamples=resamples)
            report((step + 1) / updates)


def fit_world_model(
    schema: Schema,
    settings: CausalSettings,
    data: Transitions,
    evidence: EdgeEvidence,
    rng: np.random.Generator,
    *,
    updates: int,
    terminal_flags: np.ndarray | bool = False,
    resamples: np.ndarray | None = None,
) -> WorldModel:
    """Return a new world model that follows the graph in `evidence`, trained on `data`."""
    model = WorldModel(schema, settings, rng)
    model.set_graph_and_scales(data, evidence, terminal_flags)
    WorldModelTrainer(model).fit(data, rng, updates=updates, resamples=resamples)
    return model
