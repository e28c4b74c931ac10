"""A model of one policy's futures, for a world with sharp events such as a bounce.

The causal model has one Gaussian for each output and no memory, so it smears such an event into noise that
shakes an imagined world for ever. This one draws a step from a mixture, recollects, and has values that were
fitted to real returns, so that it need not imagine far.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from whyrl.analysis.discovery.datasets import COLLECTION_EPISODE_STEPS
from whyrl.causal.encoding import InputEncoder, skip_connection
from whyrl.causal.heads import head_width
from whyrl.core.state import stateful
from whyrl.explanations.context import ExplainContext
from whyrl.explanations.horizons import MAX_STEPS
from whyrl.explanations.world_model.forecaster.history import Recollection
from whyrl.nets.distributions import ILLEGAL_LOGIT
from whyrl.nets.flat_parameters import FlatModule
from whyrl.nets.layers.stacked_mlp import StackedMLP

MEMBERS = 3
_WAYS = 4  # in which a step can go
_RAREST_WAY = 0.02  # A rarer one is mostly a wide net for outliers, and a draw from it is nonsense.
_LEAST_STD, _LARGEST_LOG_STD = 3e-3, 3.0
_SHARPNESS = 3  # Endings are all but certain or impossible, which takes large logits.


class Mixture(NamedTuple):
    """In spreads. Each is [members, ways, ..., batch]."""

    log_weights: Tensor
    mean: Tensor  # of each quantity
    std: Tensor
    log_probabilities: Tensor  # of each choice and its values


@stateful(
    "limit",
    "quantities",
    "choices",
    "endings",
    "code",
    "carries",
    "centre",
    "spread",
    "feature_centre",
    "feature_spread",
    "usual_log_danger",
    "value_scale",
    "dynamics",
    "dangers",
    "values",
)
class Forecaster:
    def __init__(
        self, subject: ExplainContext, final: np.ndarray, rng: np.random.Generator, *, time_limit: int | None
    ) -> None:
        """`final` marks the flags after which there is no state to predict."""
        schema, outputs = subject.schema, subject.schema.outputs
        self._states, self._actions = len(schema.state), len(schema.action)
        # The time limit matters until the discount is about 0.05, a third of the steps that count.
        self._reach = min(subject.look_ahead(1) / 3, time_limit or MAX_STEPS)
        self.limit = time_limit or max(COLLECTION_EPISODE_STEPS, int(3 * self._reach))
        classes = np.array([variable.num_classes for variable in outputs])
        self._is_count = np.array([variable.kind == "integer" for variable in outputs])
        self.quantities, self.choices = np.flatnonzero(classes == 0), np.flatnonzero((classes > 0) & ~final)
        self.endings, self._width = np.flatnonzero(final), head_width(outputs)
        self._unused = torch.from_numpy(np.arange(self._width)[:, None] >= classes[self.choices, None, None])
        self._parts = [1, len(self.quantities), len(self.quantities), len(self.choices) * self._width]

        self.code = InputEncoder(schema.inputs, magnified=self._states)
        self.carries = np.zeros(len(outputs), bool)
        self.centre, self.spread = np.zeros(len(outputs)), np.ones(len(outputs))
        size = len(self.code.column_variable) + self.blank(1).features(np.zeros((1, self._actions))).shape[1]
        self.feature_centre, self.feature_spread = np.zeros(size, np.float32), np.ones(size, np.float32)
        self.usual_log_danger, self.value_scale = 0.0, 1.0
        # Apart, since in one network the likelihood of a step drowns out the rare endings.
        self.dynamics, self.dangers, self.values = (
            FlatModule(StackedMLP(MEMBERS, widths, rng))
            for widths in (
                [size, 96, 96, 96, _WAYS * sum(self._parts)],
                [size, 64, 64, len(self.endings)],
                [size + 1, 64, 64, 64, len(subject.variables.reward_terms)],
            )
        )

    def blank(self, rows: int) -> Recollection:
        return Recollection.blank(rows, states=self._states, actions=self._actions)

    def recollect(self, past: Recollection, inputs: np.ndarray, outputs: np.ndarray) -> Recollection:
        states, spread = self._states, self.spread[: self._states]
        change = (outputs[:, :states] - inputs[:, :states]) / np.where(spread, spread, 1)
        return past.after(inputs[:, states:], change)

    def features(self, inputs: np.ndarray, past: Recollection, elapsed: np.ndarray) -> Tensor:
        """[rows, features]. The last, which only the values read, is the nearness of the time limit."""
        plain = np.hstack((self.code.encode(inputs).T, past.features(inputs[:, self._states :])))
        nearness = 3 * np.exp(3 * (elapsed[:, None].clip(0, self.limit) - self.limit) / self._reach)
        scaled = (plain - self.feature_centre) / self.feature_spread
        return torch.from_numpy(np.hstack((scaled, nearness), dtype=np.float32))

    def mixture(self, features: Tensor) -> Mixture:
        """Here and below, `features` is [members, batch, features]."""
        output = self.dynamics.module.forward(features[..., :-1].mT).unflatten(1, (_WAYS, -1))
        weights, mean, raw, logits = output.split(self._parts, 2)
        logits = logits.unflatten(2, (len(self.choices), self._width))
        logits = logits.masked_fill(self._unused, ILLEGAL_LOGIT)
        std = _LEAST_STD + raw.clamp(max=_LARGEST_LOG_STD).exp()
        return Mixture(weights[:, :, 0].log_softmax(1), mean, std, logits.log_softmax(3))

    def danger_logits(self, features: Tensor) -> Tensor:
        """[members, batch, endings]"""
        return _SHARPNESS * self.dangers.module.forward(features[..., :-1].mT).mT + self.usual_log_danger

    def worth(self, features: Tensor) -> Tensor:
        """[members, batch, terms]: the return of this action and then the policy's."""
        return self.value_scale * self.values.module.forward(features.mT).mT

    def draw(
        self, features: Tensor, inputs: np.ndarray, normal: np.ndarray, uniform: np.ndarray
    ) -> np.ndarray:
        """[rows, outputs] with no ending. The noise is [rows, quantities] and [rows, 1 + choices]."""
        log_weights, mean, std, log_probabilities = (
            part.movedim(-1, 1).flatten(0, 1).numpy() for part in self.mixture(features)
        )
        weights = np.exp(log_weights)
        way = np.arange(len(inputs)), _picked(weights * (weights > _RAREST_WAY), uniform[:, 0])
        scaled = np.zeros((len(inputs), len(self.centre)))
        scaled[:, self.quantities] = mean[way] + std[way] * normal
        scaled[:, self.choices] = _picked(np.exp(log_probabilities[way]), uniform[:, 1:])
        outputs = skip_connection(inputs, self.carries) + self.centre + self.spread * scaled
        return np.where(self._is_count, outputs.round(), outputs)


def _picked(weights: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    cumulative = weights.cumsum(-1)
    return (cumulative < uniform[..., None] * cumulative[..., -1:]).sum(-1)
