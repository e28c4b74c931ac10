"""The forecaster: an ensemble of mixture density networks, with Q-functions for one policy.

The causal world model has one Gaussian per output and no memory. It blurs an abrupt event, such as a bounce,
into noise that then disturbs every step of a long rollout. The forecaster samples each step from a mixture,
reads features of the recent past, and bootstraps from Q-values that were fitted to real returns, so that its
rollouts can be short.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from whyrl.causal.encoding import InputEncoder, skip_connection
from whyrl.causal.heads import head_width
from whyrl.causal.transitions import COLLECTION_EPISODE_STEPS
from whyrl.core.state import stateful
from whyrl.explanations.horizons import MAX_STEPS
from whyrl.explanations.world_model.context import ModelContext
from whyrl.explanations.world_model.forecaster.history import HistoryFeatures
from whyrl.nets.distributions import ILLEGAL_LOGIT
from whyrl.nets.flat_parameters import FlatModule
from whyrl.nets.layers.stacked_mlp import StackedMLP

ENSEMBLE_SIZE = 3
_NUM_COMPONENTS = 4
_MIN_COMPONENT_WEIGHT = 0.02  # A rarer component mostly absorbs outliers, and its samples are meaningless.
_MIN_STD, _MAX_LOG_STD = 3e-3, 3.0
_TERMINATION_LOGIT_GAIN = 3  # Termination is nearly certain or nearly impossible, which takes large logits.


class Mixture(NamedTuple):
    """A mixture distribution over the standardized outputs of one step."""

    log_weights: Tensor  # [members, components, batch]
    mean: Tensor  # [members, components, numeric outputs, batch]
    std: Tensor  # [members, components, numeric outputs, batch]
    class_log_probs: Tensor  # [members, components, categorical outputs, classes, batch]


@stateful(
    "time_limit",
    "numeric_outputs",
    "categorical_outputs",
    "terminal_outputs",
    "encoder",
    "predicts_delta",
    "target_mean",
    "target_std",
    "feature_mean",
    "feature_std",
    "termination_bias",
    "value_scale",
    "dynamics_network",
    "termination_network",
    "q_network",
)
class Forecaster:
    """Predicts the next state, the probability of termination, and a Q-value for each reward term.

    The methods that take `features` expect the shape [members, batch, features].
    """

    def __init__(
        self,
        context: ModelContext,
        terminal_flags: np.ndarray,
        rng: np.random.Generator,
        *,
        time_limit: int | None,
    ) -> None:
        """`terminal_flags` [outputs] marks the boolean outputs that end an episode."""
        schema, outputs = context.schema, context.schema.outputs
        self._num_states, self._num_actions = len(schema.state), len(schema.action)
        # A time limit affects a value until the discount is about 0.05: a third of the effective horizon.
        self._time_scale = min(context.discount_cutoff_steps(1) / 3, time_limit or MAX_STEPS)
        self.time_limit = time_limit or max(COLLECTION_EPISODE_STEPS, int(3 * self._time_scale))

        num_classes = np.array([variable.num_classes for variable in outputs])
        self.numeric_outputs = np.flatnonzero(num_classes == 0)
        self.categorical_outputs = np.flatnonzero((num_classes > 0) & ~terminal_flags)
        self.terminal_outputs = np.flatnonzero(terminal_flags)
        self._is_integer = np.array([variable.kind == "integer" for variable in outputs])
        self._max_classes = head_width(outputs)
        self._is_padding_class = torch.from_numpy(
            np.arange(self._max_classes)[:, None] >= num_classes[self.categorical_outputs, None, None]
        )
        # Each component's outputs: its weight, means, log standard deviations and class logits.
        num_numeric = len(self.numeric_outputs)
        self._head_sizes = [1, num_numeric, num_numeric, len(self.categorical_outputs) * self._max_classes]

        self.encoder = InputEncoder(schema.inputs, num_log_scaled=self._num_states)
        self.predicts_delta = np.zeros(len(outputs), bool)
        self.target_mean, self.target_std = np.zeros(len(outputs)), np.ones(len(outputs))
        history_size = self.empty_history(1).encode(np.zeros((1, self._num_actions))).shape[1]
        size = len(self.encoder.column_variable) + history_size
        self.feature_mean, self.feature_std = np.zeros(size, np.float32), np.ones(size, np.float32)
        self.termination_bias, self.value_scale = 0.0, 1.0

        def ensemble(*layer_sizes: int) -> FlatModule:
            return FlatModule(StackedMLP(ENSEMBLE_SIZE, list(layer_sizes), rng))

        # The networks are separate, since in a shared one the loss of the dynamics swamps rare terminations.
        self.dynamics_network = ensemble(size, 96, 96, 96, _NUM_COMPONENTS * sum(self._head_sizes))
        self.termination_network = ensemble(size, 64, 64, len(self.terminal_outputs))
        self.q_network = ensemble(size + 1, 64, 64, 64, len(context.variables.reward_terms))

    def empty_history(self, num_rows: int) -> HistoryFeatures:
        """Return the history features at the start of an episode."""
        return HistoryFeatures.zeros(num_rows, num_states=self._num_states, num_actions=self._num_actions)

    def update_history(
        self, history: HistoryFeatures, inputs: np.ndarray, outputs: np.ndarray
    ) -> HistoryFeatures:
        """Return the history features after a step from `inputs` to `outputs`."""
        num_states, std = self._num_states, self.target_std[: self._num_states]
        change = (outputs[:, :num_states] - inputs[:, :num_states]) / np.where(std, std, 1)
        return history.updated(inputs[:, num_states:], change)

    def features(self, inputs: np.ndarray, history: HistoryFeatures, elapsed: np.ndarray) -> Tensor:
        """Return [rows, features]. The last, for the Q-network only, rises as the time limit nears."""
        raw = np.hstack((self.encoder.encode(inputs).T, history.encode(inputs[:, self._num_states :])))
        minus_steps_left = elapsed[:, None].clip(0, self.time_limit) - self.time_limit
        time_feature = 3 * np.exp(3 * minus_steps_left / self._time_scale)
        standardized = (raw - self.feature_mean) / self.feature_std
        return torch.from_numpy(np.hstack((standardized, time_feature), dtype=np.float32))

    def mixture(self, features: Tensor) -> Mixture:
        """Return the predicted distribution of the next step."""
        output = self.dynamics_network.module.forward(features[..., :-1].mT).unflatten(
            1, (_NUM_COMPONENTS, -1)
        )
        weight_logits, mean, log_std, class_logits = output.split(self._head_sizes, 2)
        class_logits = class_logits.unflatten(2, (len(self.categorical_outputs), self._max_classes))
        class_logits = class_logits.masked_fill(self._is_padding_class, ILLEGAL_LOGIT)
        std = _MIN_STD + log_std.clamp(max=_MAX_LOG_STD).exp()
        return Mixture(weight_logits[:, :, 0].log_softmax(1), mean, std, class_logits.log_softmax(3))

    def termination_logits(self, features: Tensor) -> Tensor:
        """Return [members, batch, terminal outputs]: the logit of each terminal flag for this step."""
        output = self.termination_network.module.forward(features[..., :-1].mT).mT
        return _TERMINATION_LOGIT_GAIN * output + self.termination_bias

    def q_values(self, features: Tensor) -> Tensor:
        """Return [members, batch, terms]: the return of taking this action and then following the policy."""
        return self.value_scale * self.q_network.module.forward(features.mT).mT

    def sample(
        self, features: Tensor, inputs: np.ndarray, normal: np.ndarray, uniform: np.ndarray
    ) -> np.ndarray:
        """Return sampled outputs [rows, outputs], in which the terminal flags are left unset.

        The noise is `normal` [rows, numeric outputs] and `uniform` [rows, 1 + categorical outputs].
        """
        log_weights, mean, std, class_log_probs = (
            tensor.movedim(-1, 1).flatten(0, 1).numpy() for tensor in self.mixture(features)
        )
        weights = np.exp(log_weights)
        component = _sample_categorical(weights * (weights > _MIN_COMPONENT_WEIGHT), uniform[:, 0])
        chosen = np.arange(len(inputs)), component
        standardized = np.zeros((len(inputs), len(self.target_mean)))
        standardized[:, self.numeric_outputs] = mean[chosen] + std[chosen] * normal
        standardized[:, self.categorical_outputs] = _sample_categorical(
            np.exp(class_log_probs[chosen]), uniform[:, 1:]
        )
        outputs = (
            skip_connection(inputs, self.predicts_delta) + self.target_mean + self.target_std * standardized
        )
        return np.where(self._is_integer, outputs.round(), outputs)


def _sample_categorical(weights: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    """Return an index along the last axis of unnormalized `weights`, by inverse transform sampling."""
    cumulative = weights.cumsum(-1)
    return (cumulative < uniform[..., None] * cumulative[..., -1:]).sum(-1)
