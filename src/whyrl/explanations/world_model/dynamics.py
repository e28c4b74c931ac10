"""The two models that can drive imagined rollouts, behind one interface."""

from typing import NamedTuple, Protocol

import numpy as np
import torch

from whyrl.explanations.single_agent.episode import Episode
from whyrl.explanations.single_agent.rollouts import Rollouts
from whyrl.explanations.world_model.context import ModelContext
from whyrl.explanations.world_model.fitting.fitted_model import FittedModel
from whyrl.explanations.world_model.forecaster.history import MAX_COUNTED_STEPS, HistoryFeatures
from whyrl.explanations.world_model.forecaster.model import ENSEMBLE_SIZE, Forecaster

# The n of each n-step return. A small n relies on Q-values, which are inaccurate near termination, and with a
# large n the model's errors compound.
_BOOTSTRAP_STEPS = (1, 2, 4, 8, 16, 32)
FORECASTER_STEPS = _BOOTSTRAP_STEPS[-1] + 1


class RolloutIndex(NamedTuple):
    """Which rollout each row of a batch is. Rows are grouped by member, and each has equally many."""

    member: np.ndarray
    branch: np.ndarray
    sample: np.ndarray

    def select(self, rows: np.ndarray) -> "RolloutIndex":
        """Return the index of some of the rows."""
        return RolloutIndex(self.member[rows], self.branch[rows], self.sample[rows])


class Dynamics(Protocol):
    """An ensemble that samples the next step of one batch of rollouts."""

    ensemble_size: int
    can_drop_rows: bool  # whether finished rollouts may be removed from the batch

    def sample(
        self, time: int, inputs: np.ndarray, index: RolloutIndex, is_running: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return outputs [rows, outputs], and the probabilities [rows, flags] of the terminal flags.

        A terminal flag is a boolean output that ends an episode. Rows with the same member and sample get the
        same noise.
        """

    def observe(
        self, is_running: np.ndarray, inputs: np.ndarray, outputs: np.ndarray, rewards: np.ndarray
    ) -> None:
        """Note the step that the running rows took, and its discounted `rewards` [running rows, terms]."""

    def finish(self, rollouts: Rollouts) -> Rollouts:
        """Return the rollouts, with an estimate of the return after their last step if there is one."""


class WorldModelDynamics:
    """The causal world model. It has no memory and no value function, so rollouts run to their end."""

    can_drop_rows = True

    def __init__(self, fitted: FittedModel, rng: np.random.Generator, *, num_samples: int) -> None:
        self._rng = rng
        self._model, self._noise_scales = fitted.model, np.array(fitted.noise_scales)
        self.ensemble_size = self._model.ensemble_size
        self._noise_shape = self.ensemble_size, num_samples, len(self._noise_scales)
        is_categorical = [variable.num_classes > 0 for variable in self._model.schema.outputs]
        self._is_terminal_flag = self._model.terminal_flags[is_categorical]  # among the categorical outputs

    def sample(
        self, time: int, inputs: np.ndarray, index: RolloutIndex, is_running: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return sampled outputs and the probabilities of the terminal flags."""
        prediction = self._model.predict(inputs.reshape(self.ensemble_size, -1, inputs.shape[1]))
        noise = self._noise_scales * self._rng.standard_normal(self._noise_shape)[index.member, index.sample]
        outputs = self._model.sample(prediction, noise.reshape(prediction.mean.shape))
        probabilities = prediction.probabilities[:, :, self._is_terminal_flag, 1]
        return outputs.reshape(len(inputs), -1), probabilities.reshape(len(inputs), probabilities.shape[-1])

    def observe(
        self, is_running: np.ndarray, inputs: np.ndarray, outputs: np.ndarray, rewards: np.ndarray
    ) -> None:
        """Do nothing, since the model is Markov."""

    def finish(self, rollouts: Rollouts) -> Rollouts:
        """Return the rollouts unchanged."""
        return rollouts


class ForecasterDynamics:
    """The forecaster. It keeps features of each rollout's history, and bootstraps from learned values."""

    ensemble_size, can_drop_rows = ENSEMBLE_SIZE, False

    def __init__(
        self,
        forecaster: Forecaster,
        context: ModelContext,
        episode: Episode,
        start_steps: np.ndarray,
        rng: np.random.Generator,
        *,
        num_samples: int,
        time_limit: float,
    ) -> None:
        self._forecaster, self._gamma, self._num_samples = forecaster, context.gamma, num_samples
        self._rng = rng
        _, branch, _ = np.indices((ENSEMBLE_SIZE, len(start_steps), num_samples)).reshape(3, -1)
        self._history = _history_before(forecaster, episode, start_steps).select(branch)
        self._steps_left = time_limit - start_steps[branch]
        self._returns = np.zeros((len(branch), len(context.variables.reward_terms)))  # so far
        self._n_step_returns: list[np.ndarray] = []

    @torch.no_grad()
    def sample(
        self, time: int, inputs: np.ndarray, index: RolloutIndex, is_running: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return sampled outputs and the probabilities of the terminal flags."""
        forecaster, shape = self._forecaster, (ENSEMBLE_SIZE, self._num_samples)
        # The forecaster was trained with its own time limit. Give it the step that has as many left.
        elapsed = forecaster.time_limit - (self._steps_left - time)
        features = forecaster.features(inputs, self._history, elapsed).unflatten(0, (ENSEMBLE_SIZE, -1))
        if time in _BOOTSTRAP_STEPS:
            q_values = forecaster.q_values(features).flatten(0, 1).numpy() * is_running[:, None]
            self._n_step_returns.append(self._returns + self._gamma**time * q_values)
        normal = self._rng.standard_normal((*shape, len(forecaster.numeric_outputs)))
        uniform = self._rng.random((*shape, 1 + len(forecaster.categorical_outputs)))
        rows = index.member, index.sample
        outputs = forecaster.sample(features, inputs, normal[rows], uniform[rows])
        return outputs, forecaster.termination_logits(features).sigmoid().flatten(0, 1).numpy()

    def observe(
        self, is_running: np.ndarray, inputs: np.ndarray, outputs: np.ndarray, rewards: np.ndarray
    ) -> None:
        """Add the rewards to the returns so far, and the step to the history."""
        self._returns[is_running] += rewards
        updated = self._forecaster.update_history(self._history.select(is_running), inputs, outputs)
        for column, updated_column in zip(self._history, updated, strict=True):
            column[is_running] = updated_column

    def finish(self, rollouts: Rollouts) -> Rollouts:
        """Return the rollouts with their n-step returns, whose mean becomes the return of each."""
        # If all rollouts ended early, the remaining n-step returns are the full returns.
        missing = [self._returns] * (len(_BOOTSTRAP_STEPS) - len(self._n_step_returns))
        shape = len(_BOOTSTRAP_STEPS), *rollouts.within_horizon.shape
        n_step_returns = np.reshape(self._n_step_returns + missing, shape)
        beyond_horizon = n_step_returns.mean(0) - rollouts.within_horizon
        return rollouts._replace(beyond_horizon=beyond_horizon, n_step_returns=n_step_returns)


def _history_before(forecaster: Forecaster, episode: Episode, steps: np.ndarray) -> HistoryFeatures:
    """Return the history features of the real episode before each of its `steps`."""
    first_step = max(0, int(steps.min()) - MAX_COUNTED_STEPS - 1)
    histories = [forecaster.empty_history(1)]
    for step in range(first_step, steps.max()):
        transition = episode.transitions.select(slice(step, step + 1))
        histories.append(forecaster.update_history(histories[-1], transition.inputs, transition.outputs))
    return HistoryFeatures.concatenate(histories).select(steps - first_step)
