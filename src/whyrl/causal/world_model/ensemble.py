"""An ensemble that predicts each output from its parents alone."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from whyrl.causal.encoding import InputEncoder, changes_slowly, skip_connection, target_mean_and_std
from whyrl.causal.graph import EdgeEvidence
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

_TRUNKS = {"attention": AttentionNetwork, "dense": AttentionNetwork, "mlp": SharedMLP, "recur": GRUNetwork}
_LEAST_STD = 3e-3
_SEEN_ROWS = 4000
_BYTES_FOR_A_UNIT = 40  # of a hidden layer, for one row, with what its gradient needs


class Prediction(NamedTuple):
    """In the environment's units. A choice has its likeliest value as `mean`, and no `std`."""

    mean: np.ndarray  # [members, batch, outputs]
    std: np.ndarray  # [members, batch, outputs]
    probabilities: np.ndarray  # [members, batch, choices, width]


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
    def __init__(
        self, schema: Schema, settings: CausalSettings, rng: np.random.Generator, *, gpu: int = -1
    ) -> None:
        self._schema, self._settings, outputs = schema, settings, schema.outputs
        self._choices = np.flatnonzero([variable.num_classes for variable in outputs])
        self._is_count = np.array([variable.kind == "integer" for variable in outputs])
        self.encoder = InputEncoder(schema.inputs, magnified=len(schema.state))
        is_shared = settings.world_model == "mlp"
        hidden = settings.model_hidden or ((256, 256) if is_shared else (32, 32))
        networks = settings.ensemble_size * (1 if is_shared else len(outputs))
        units = networks * sum(hidden) * (settings.model_batch_size + max(hidden))
        fix = "Lower model_hidden, model_batch_size or ensemble_size."
        require_memory(_BYTES_FOR_A_UNIT * units, what="This world model", fix=fix)
        shape = EnsembleShape(
            self.ensemble_size,
            len(outputs),
            head_width(outputs),
            len(schema.state),
            self.encoder.column_variable,
        )
        self.network = FlatModule(_TRUNKS[settings.world_model](shape, hidden, rng), gpu=gpu)
        trunk, self._tables = self.network.module, tuple[np.ndarray, ...]()
        if isinstance(trunk, AttentionNetwork) and gpu < 0:
            self._tables = self.network.flat.numpy(), trunk.scores.layer_table(), trunk.decoder.layer_table()
        self.edges = np.ones((len(outputs), len(schema.inputs)), bool)
        self.present_edges = np.zeros_like(self.edges)  # The others are undecided.
        self.state_sample, self.steps = (
            np.zeros((_SEEN_ROWS, len(schema.state))),
            0,
        )  # a sample of its data's states
        self.terminal_flags = np.zeros(
            len(outputs), bool
        )  # the flags after which there is no state to predict
        self.predicts_delta = np.zeros(len(outputs), bool)  # the states that are predicted by their change
        self.target_mean, self.target_std = np.zeros(len(outputs)), np.ones(len(outputs))
        self._cached: tuple[bytes, OutputHeads, Tensor] | None = None

    @property
    def schema(self) -> Schema:
        return self._schema

    @property
    def settings(self) -> CausalSettings:
        return self._settings

    @property
    def ensemble_size(self) -> int:
        return self._settings.ensemble_size

    @property
    def has_attention(self) -> bool:
        return isinstance(self.network.module, AttentionNetwork)

    def set_graph_and_scales(
        self, data: Transitions, evidence: EdgeEvidence, final: np.ndarray | bool = False
    ) -> None:
        """Takes up a graph, any `final` flags, and the scales of the data. The weights stay."""
        self.terminal_flags[:] = final
        edges = self.edges[:] = evidence.possible
        self.present_edges[:], self.steps = evidence.present, len(data.block)
        self.state_sample[:] = np.resize(
            data.subsample(_SEEN_ROWS).inputs[:, : self.state_sample.shape[1]], self.state_sample.shape
        )
        self.encoder.fit(data.inputs)
        keeps_its_own = (edges & (np.eye(*edges.shape) > 0)).any(1)
        self.predicts_delta[:] = changes_slowly(self._schema, data) & keeps_its_own
        targets = data.outputs - skip_connection(data.inputs, self.predicts_delta)
        self.target_mean[:], self.target_std[:] = target_mean_and_std(self._schema.outputs, targets)

    def loss_mask(self, outputs: np.ndarray) -> np.ndarray:
        """[..., outputs] bool: those that it has to predict. The wreck after a crash would only add noise."""
        is_outcome = np.arange(len(self.terminal_flags)) >= len(self._schema.state)
        return is_outcome | ~outputs[..., self.terminal_flags].any(-1, keepdims=True)

    def predict(self, inputs: np.ndarray) -> Prediction:
        """`inputs` is [members, batch, inputs], or [batch, inputs] for all members alike."""
        mean, std, probabilities = self._heads_and_graph()[0].distributions(self._inferred(inputs))
        mean = skip_connection(inputs, self.predicts_delta) + self.target_mean + self.target_std * mean
        return Prediction(mean, self.target_std * std, probabilities)

    def sample(self, prediction: Prediction, noise: np.ndarray) -> np.ndarray:
        """Outputs from standard normal `noise`, so that two predictions can share it."""
        drawn = prediction.mean + prediction.std * noise
        if len(choices := self._choices):
            uniform = torch.special.ndtr(torch.from_numpy(noise[..., choices])).numpy()
            cumulative = prediction.probabilities.cumsum(-1)
            drawn[..., choices] = (cumulative < uniform[..., None] * cumulative[..., -1:]).sum(-1)
            drawn[..., choices] += self.target_mean[choices]
        return np.where(self._is_count, drawn.round(), drawn)

    @torch.no_grad()
    def attention(self, inputs: np.ndarray) -> np.ndarray:
        """[batch, outputs, states + 1], the mean of the members'. The last is the action's."""
        if not isinstance(trunk := self.network.module, AttentionNetwork):
            raise InputError(f"world_model={self._settings.world_model} has no attention.")
        weights = trunk.attention(self._columns(inputs), self._heads_and_graph()[1])
        return weights.mean(0).permute(2, 0, 1).cpu().numpy()

    def losses(self, inputs: np.ndarray, outputs: np.ndarray) -> tuple[Tensor, Tensor]:
        """Negative log-likelihoods and log stds, in spreads. Each is [members, outputs, batch]."""
        scaled = (outputs - skip_connection(inputs, self.predicts_delta) - self.target_mean) / np.where(
            self.target_std, self.target_std, 1
        )
        target = self.network.tensor(np.ascontiguousarray(scaled.swapaxes(-1, -2), np.float32))
        output, heads = self._output(inputs), self._heads_and_graph()[0]
        return heads.losses(output, target.expand(self.ensemble_size, -1, -1)), heads.log_std(output)

    def log_unit(self, output: int) -> float:
        """What turns the log of a density in spreads into one in the environment's units."""
        return math.log(self.target_std[output] or 1) * self._heads_and_graph()[0].is_density(output)

    def _output(self, inputs: np.ndarray) -> Tensor:
        return self.network.module.forward(self._columns(inputs), self._heads_and_graph()[1])

    def _inferred(self, inputs: np.ndarray) -> np.ndarray:
        if not self._tables:
            with torch.no_grad():
                return self._output(inputs).cpu().numpy()
        columns = self.encoder.encode(inputs)
        columns = columns if columns.ndim == 3 else np.repeat(columns[None], self.ensemble_size, 0)
        return attention_forward(
            *self._tables, self.encoder.column_variable, self.edges.astype(np.float32), columns
        )

    def _columns(self, inputs: np.ndarray) -> Tensor:
        return self.network.tensor(self.encoder.encode(inputs)).expand(self.ensemble_size, -1, -1)

    def _heads_and_graph(self) -> tuple[OutputHeads, Tensor]:
        """Made anew whenever what they rest on has changed, by `adapt` or by being restored."""
        key = self.target_std.tobytes() + self.edges.tobytes()
        if self._cached is None or self._cached[0] != key:
            graph = self.network.tensor(self.edges.astype(np.float32))
            outputs = self._schema.outputs
            heads = OutputHeads(
                outputs, self.target_std, least_std=_LEAST_STD, width=head_width(outputs), device=graph.device
            )
            self._cached = key, heads, graph
        return self._cached[1:]


@stateful("optimizer")
class WorldModelTrainer:
    """Each member learns from batches of its own."""

    def __init__(self, model: WorldModel) -> None:
        self._model = model
        is_quantity = [not variable.num_classes for variable in model.schema.outputs]
        self._beta = model.network.tensor(0.5 * np.array(is_quantity, np.float32)[:, None])
        self.optimizer = Adam(model.network, epsilon=1e-8, weight_decay=0.01)

    def update(self, data: Transitions, rng: np.random.Generator, *, step: int, total_steps: int) -> None:
        model, settings = self._model, self._model.settings
        rows = rng.integers(len(data.block), size=(model.ensemble_size, settings.model_batch_size))
        losses, log_std = model.losses(data.inputs[rows], outputs := data.outputs[rows])
        # Plain likelihood would neglect the rows that are hard to predict (Seitzer et al. 2022). And a
        # nearly certain output would have so steep a gradient that clipping it stopped all the others.
        weight = (2 * self._beta * log_std.detach()).exp()
        if model.terminal_flags.any():
            weight = weight * model.network.tensor(model.loss_mask(outputs).swapaxes(1, 2))
        loss = (losses * weight).mean(2).sum() / model.ensemble_size
        self.optimizer.step(
            loss,
            learning_rate=settings.model_learning_rate * warmup_cosine_decay(step, total_steps),
            max_norm=10.0,
        )

    def fit(
        self,
        data: Transitions,
        rng: np.random.Generator,
        *,
        updates: int,
        report: Callable[[float], None] = lambda share: None,
    ) -> None:
        for update in range(updates):
            self.update(data, rng, step=update, total_steps=updates)
            report((update + 1) / updates)


def fit_world_model(
    schema: Schema,
    settings: CausalSettings,
    data: Transitions,
    evidence: EdgeEvidence,
    rng: np.random.Generator,
    *,
    updates: int,
) -> WorldModel:
    model = WorldModel(schema, settings, rng)
    model.set_graph_and_scales(data, evidence)
    WorldModelTrainer(model).fit(data, rng, updates=updates)
    return model
