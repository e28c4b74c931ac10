"""Trains a forecaster on many steps of the policy, a few of which take a random action."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from whyrl.causal.encoding import changes_slowly, skip_connection, target_mean_and_std
from whyrl.causal.transitions import Transitions
from whyrl.core.protocols import Policy
from whyrl.core.records import View
from whyrl.core.seeding import derive_seed
from whyrl.explanations.world_model.context import ModelContext
from whyrl.explanations.world_model.forecaster.history import HistoryFeatures
from whyrl.explanations.world_model.forecaster.model import ENSEMBLE_SIZE, Forecaster
from whyrl.nets.flat_parameters import FlatModule
from whyrl.nets.optimizer import Adam, warmup_cosine_decay
from whyrl.rollout.exploration import collect_transitions
from whyrl.viz.progress import ProgressDisplay

_MAX_ENVS, _EPISODES_PER_ENV, _EPSILON = 64, 10, 0.02
_DEFAULT_UPDATES, _BATCH_SIZE, _INFERENCE_BATCH_SIZE = 3000, 256, 1024
# Extra sampling weight for an exploratory step and the steps after it, and for steps at rest.
_EXPLORATION_WEIGHTS, _STILL_WEIGHT = 8 / np.arange(1, 7) ** 2, 3
_STEPS_NEAR_TERMINATION = 30
# The lambda of each round of TD(lambda). Monte Carlo returns first spread the values, and later rounds reduce
# their variance.
_LAMBDAS = (1, 0.97, 0.95, 0.9, 0.9, 0.9, 0.9, 0.9)
_TERM_LOSS_WEIGHT = 0.1  # of each reward term, relative to their sum, on which the verdict rests
_TRUNCATED_FRACTION = 0.01  # The last steps are not trained on, since their returns are cut short.

LossFn = Callable[[Tensor], Tensor]
"""Maps row indices [members, batch] to a scalar loss."""


class _Dataset(NamedTuple):
    """Collected steps. Their rows are [time, envs], flattened."""

    transitions: Transitions
    on_policy_inputs: np.ndarray  # [rows, inputs]: with the policy's own action in place of any random one
    episode_starts: np.ndarray  # [time, envs] bool


class _RecordingPolicy:
    """Passes on a policy's actions, and records them before exploration replaces any."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self.actions: list[np.ndarray] = []

    def act(self, view: View) -> np.ndarray:
        self.actions.append(self._policy.act(view))
        return self.actions[-1].copy()


def train_forecaster(
    forecaster: Forecaster,
    context: ModelContext,
    num_steps: int,
    rng: np.random.Generator,
    display: ProgressDisplay,
) -> None:
    """Collect `num_steps` steps in the environment, and train the forecaster's three networks on them."""
    dataset = _collect(context, num_steps, forecaster.time_limit, display)
    trainer = _Trainer(forecaster, context, dataset, rng, display)
    updates = context.settings.model_updates or _DEFAULT_UPDATES
    trainer.fit_dynamics(updates)
    trainer.fit_termination(2 * updates // 3)
    trainer.fit_q_values(max(1, updates // 5))


def _collect(context: ModelContext, num_steps: int, time_limit: int, display: ProgressDisplay) -> _Dataset:
    variables = context.variables
    policy = _RecordingPolicy(
        context.policy_with_progress(display, "collecting steps for the forecaster", num_steps)
    )
    seed = derive_seed(context.settings.model_seed, "forecasting")
    num_envs = min(_MAX_ENVS, max(1, num_steps // (_EPISODES_PER_ENV * time_limit)))
    with context.open_vec_env(num_envs, time_limit) as env:
        num_envs = env.num_envs  # Some environments allow fewer instances.
        experience = collect_transitions(
            env, context.env_spaces, steps=num_steps, seed=seed, policy=policy, epsilon=_EPSILON
        )
    return _Dataset(
        variables.make_transitions(experience, num_envs=num_envs),
        variables.make_inputs(variables.obs_to_state(experience.obs), np.concatenate(policy.actions)),
        experience.first.reshape(-1, num_envs),
    )


class _Trainer:
    """Fits a forecaster's normalization to a dataset, and then each of its networks."""

    def __init__(
        self,
        forecaster: Forecaster,
        context: ModelContext,
        dataset: _Dataset,
        rng: np.random.Generator,
        display: ProgressDisplay,
    ) -> None:
        self._forecaster, self._context, self._dataset = forecaster, context, dataset
        self._rng, self._display = rng, display
        inputs, outputs = dataset.transitions.inputs, dataset.transitions.outputs
        self._terminated = outputs[:, forecaster.terminal_outputs].sum(1) > 0
        # The state after termination is not predicted, unless every step terminates.
        self._has_next_state = ~self._terminated | self._terminated.all()

        continuing = dataset.transitions.select(self._has_next_state)
        forecaster.encoder.fit(inputs)
        forecaster.predicts_delta[:] = changes_slowly(context.schema, continuing)
        targets = continuing.outputs - skip_connection(continuing.inputs, forecaster.predicts_delta)
        forecaster.target_mean[:], forecaster.target_std[:] = target_mean_and_std(
            context.schema.outputs, targets
        )
        history, elapsed = self._histories()
        raw_features = forecaster.features(inputs, history, elapsed)[:, :-1].numpy()
        forecaster.feature_mean[:] = raw_features.mean(0, dtype=float)
        forecaster.feature_std[:] = raw_features.std(0, dtype=float).clip(0.1)

        self._features = forecaster.features(inputs, history, elapsed)
        self._explored = explored = (dataset.on_policy_inputs != inputs).any(1)
        self._on_policy_features = forecaster.features(  # of the explored rows only
            dataset.on_policy_inputs[explored], history.select(explored), elapsed[explored]
        )
        # A why-not question is about what follows an off-policy action. States that barely change, as a
        # lander's at rest, need the most precision.
        explored_by_env = explored.reshape(dataset.episode_starts.shape)
        self._sampling_weights = 1 + _convolve_in_time(explored_by_env, _EXPLORATION_WEIGHTS).ravel()
        self._sampling_weights *= 1 + _STILL_WEIGHT * (history.steps_still[:, -2] > 0)

    def fit_dynamics(self, updates: int) -> None:
        """Fit the mixture density network by weighted maximum likelihood."""
        forecaster, transitions = self._forecaster, self._dataset.transitions
        targets = transitions.outputs - skip_connection(transitions.inputs, forecaster.predicts_delta)
        targets -= forecaster.target_mean
        targets /= np.where(forecaster.target_std, forecaster.target_std, 1)
        numeric_targets = torch.from_numpy(targets[:, forecaster.numeric_outputs]).float()
        class_targets = torch.from_numpy(targets[:, forecaster.categorical_outputs]).long()

        def loss(rows: Tensor) -> Tensor:
            log_weights, mean, std, class_log_probs = forecaster.mixture(self._features[rows])
            log_std, num_components = std.log(), std.shape[1]
            classes = class_targets[rows].mT[:, None, :, None].expand(-1, num_components, -1, 1, -1)
            gaussian_nll = log_std + 0.5 * ((numeric_targets[rows].mT[:, None] - mean) / std).square()
            # [members, components, batch]
            log_joint = log_weights - gaussian_nll.sum(2) + class_log_probs.gather(3, classes).sum((2, 3))
            # Weigh rows by their predicted std, as beta-NLL does (Seitzer et al. 2022). The plain likelihood
            # would neglect the rows that are hard to predict.
            mean_log_std = (log_joint.softmax(1) * log_std.mean(2).nan_to_num()).sum(1)
            weight = (0.5 * mean_log_std).detach().exp()
            return -(log_joint.logsumexp(1) * weight).mean() / weight.mean()

        weights = self._sampling_weights * self._has_next_state
        self._optimize(
            "states", forecaster.dynamics_network, lambda _: loss, weights, updates, learning_rate=6e-3
        )

    def fit_termination(self, updates: int) -> None:
        """Fit the termination classifier. Steps near a termination are oversampled, and weighted back."""
        forecaster, base_rate = self._forecaster, max(self._terminated.mean(), 1e-9)
        forecaster.termination_bias = float(np.log(base_rate))
        if not self._terminated.any():
            return
        reversed_in_time = self._terminated.reshape(self._dataset.episode_starts.shape)[::-1]
        kernel = 1 / np.arange(1, _STEPS_NEAR_TERMINATION + 1)
        nearness = _convolve_in_time(reversed_in_time, kernel)[::-1].ravel()
        weights = (1 + nearness / nearness.mean()) / 2
        importance_weights = torch.from_numpy(1 / weights / base_rate).float()
        labels = torch.from_numpy(self._dataset.transitions.outputs[:, forecaster.terminal_outputs]).float()

        def loss(rows: Tensor) -> Tensor:
            logits = forecaster.termination_logits(self._features[rows])
            return binary_cross_entropy_with_logits(logits, labels[rows], importance_weights[rows][..., None])

        self._optimize(
            "terminations",
            forecaster.termination_network,
            lambda _: loss,
            weights,
            updates,
            learning_rate=1e-2,
        )

    def fit_q_values(self, updates: int) -> None:
        """Fit the Q-network to lambda-returns, which are recomputed for each round of `updates`."""
        forecaster, transitions = self._forecaster, self._dataset.transitions
        rewards = self._context.variables.term_rewards(transitions.inputs, transitions.outputs)
        rewards = rewards.astype(np.float32)
        member = torch.arange(ENSEMBLE_SIZE)[:, None]

        def make_loss(round_index: int) -> LossFn:
            returns = self._lambda_returns(rewards, _LAMBDAS[round_index])
            if round_index == 0:
                forecaster.value_scale = float(returns.sum(2).std()) or 1.0

            def loss(rows: Tensor) -> Tensor:
                q_values = forecaster.q_values(self._features[rows])
                error = (q_values - returns[rows, member]) / forecaster.value_scale
                return (error.sum(2).square() + _TERM_LOSS_WEIGHT * error.square().sum(2)).mean()

            return loss

        has_full_return = np.arange(len(rewards)) <= (1 - _TRUNCATED_FRACTION) * len(rewards)
        weights = self._sampling_weights * has_full_return
        self._optimize(
            "returns",
            forecaster.q_network,
            make_loss,
            weights,
            updates,
            learning_rate=5e-3,
            rounds=len(_LAMBDAS),
        )

    def _lambda_returns(self, rewards: np.ndarray, lambda_: float) -> Tensor:
        """Return the targets [rows, members, terms].

        With lambda = 1 they are Monte Carlo returns. Otherwise the trace is cut at each exploratory action,
        as in Watkins's Q(lambda).
        """
        episode_starts, explored = self._dataset.episode_starts, self._explored
        q_taken = np.zeros((len(rewards), ENSEMBLE_SIZE, rewards.shape[1]), np.float32)
        q_on_policy, trace = q_taken, np.ones(len(rewards), np.float32)
        if lambda_ < 1:
            q_taken, trace = self._predict_q_values(self._features), lambda_ * trace * ~explored
            q_on_policy = q_taken.copy()
            q_on_policy[explored] = self._predict_q_values(self._on_policy_features)
        # Each becomes [time, envs, members or 1, terms or 1].
        q_taken, q_on_policy, trace, rewards = (
            array.reshape(*episode_starts.shape, *array.shape[1:])
            for array in (q_taken, q_on_policy, trace[:, None, None], rewards[:, None])
        )
        returns, discount = q_taken.copy(), np.float32(self._context.gamma) * ~episode_starts[..., None, None]
        for time in range(len(episode_starts) - 1, 0, -1):
            next_value = q_on_policy[time] + trace[time] * (returns[time] - q_taken[time])
            returns[time - 1] = rewards[time - 1] + discount[time] * next_value
        return torch.from_numpy(returns).flatten(0, 1)

    @torch.no_grad()
    def _predict_q_values(self, features: Tensor) -> np.ndarray:
        """Return [rows, members, terms] for `features` [rows, features]."""
        batches = (batch.expand(ENSEMBLE_SIZE, -1, -1) for batch in features.split(_INFERENCE_BATCH_SIZE))
        return np.concatenate([self._forecaster.q_values(batch).swapaxes(0, 1).numpy() for batch in batches])

    def _histories(self) -> tuple[HistoryFeatures, np.ndarray]:
        """Return the history features before each row, and how many steps into its episode it is."""
        forecaster, (transitions, _, episode_starts) = self._forecaster, self._dataset
        inputs = transitions.inputs.reshape(*episode_starts.shape, -1)
        outputs = transitions.outputs.reshape(*episode_starts.shape, -1)
        history, histories = forecaster.empty_history(episode_starts.shape[1]), []
        elapsed = np.zeros(episode_starts.shape)
        for time, starts in enumerate(episode_starts):
            histories.append(history.reset_where(starts))
            history = forecaster.update_history(histories[-1], inputs[time], outputs[time])
            elapsed[time] = np.where(starts, 0, elapsed[time - 1] + 1)
        return HistoryFeatures.concatenate(histories), elapsed.ravel()

    def _optimize(
        self,
        label: str,
        network: FlatModule,
        make_loss: Callable[[int], LossFn],
        sampling_weights: np.ndarray,
        updates: int,
        *,
        learning_rate: float,
        rounds: int = 1,
    ) -> None:
        """Run `updates` steps of Adam in each round, on `make_loss(round)` and rows sampled by weight."""
        optimizer, total = Adam(network, epsilon=1e-8, weight_decay=0.01), rounds * updates
        probabilities = sampling_weights / sampling_weights.sum()
        for round_index in range(rounds):
            loss = make_loss(round_index)
            batches = self._rng.choice(
                len(probabilities), (updates, ENSEMBLE_SIZE, _BATCH_SIZE), p=probabilities
            )
            for step, rows in enumerate(torch.from_numpy(batches), round_index * updates):
                optimizer.step(
                    loss(rows), learning_rate=learning_rate * warmup_cosine_decay(step, total), max_norm=1.0
                )
                self._display.advance(f"training the forecaster on {label}", (step + 1) / total)


def _convolve_in_time(events: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    """Return [time, envs], in which each event adds the `kernel` to its own step and the following ones."""
    return np.column_stack([np.convolve(column, kernel)[: len(events)] for column in events.T])
