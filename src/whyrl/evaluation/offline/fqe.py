"""The second estimator: fitted Q evaluation (Le, Voloshin and Yue 2019), linear in fixed features.

Each iteration is then a least-squares fit, so the values of a finite horizon are computed exactly, with no
learning rate and no target network. The standard error comes from the estimate's influence function, as in
Duan and Wang (2020): it is a weighted sum of the TD errors, and the weights estimate the density ratio.
"""

from typing import NamedTuple

import numpy as np

from whyrl.causal.logs.trajectories import Trajectories
from whyrl.data.logs.history import OneHot
from whyrl.evaluation.offline.starts import Starts

_ROWS_PER_FEATURE, _MAX_RANDOM_FEATURES, _MAX_QUADRATIC_INPUTS = 25, 500, 20
_RIDGES, _LINEAR_SHARE_OF_RIDGE, _MIN_EFFECTIVE_STEPS = (0.002, 0.02, 0.2, 2.0), 0.001, 30
_WHITENING_FLOOR, _CLIP = 0.01, 6.0


class FittedValue(NamedTuple):
    """An estimate of a policy's return."""

    value: float
    influence: np.ndarray  # [blocks]: how much each one's TD errors add to it
    effective_steps: float  # the effective sample size of its weights


class PolicyMoments(NamedTuple):
    """The features that a policy's actions give."""

    following: np.ndarray  # [steps, features] after each logged step
    cross: np.ndarray  # [features, features] their products with those of the step itself
    first: np.ndarray  # [features] their mean at the starts


class FittedQEvaluation:
    """Evaluates policies from the same logged steps. `blocks` [steps] are roughly independent."""

    def __init__(
        self, trajectories: Trajectories, steps: np.ndarray, blocks: np.ndarray, rng: np.random.Generator
    ) -> None:
        self._history, self._blocks = trajectories.history, blocks
        self._reward, self._goes_on = trajectories.reward[steps], ~trajectories.terminated[steps]
        # Earlier whole numbers add up, as orders on their way do. One-hot, few of their combinations are logged.
        columns, lags = list(self._history.entry_columns), self._history.lags
        self._amounts = [
            entry for entry, each in enumerate(columns) if lags[entry] and each.values and not each.labels
        ]
        for entry in self._amounts:
            columns[entry] = columns[entry].model_copy(update={"values": ()})
        self._one_hot = OneHot(columns)
        windows, actions = trajectories.windows(steps), trajectories.actions(steps)
        inputs = self._inputs(windows, actions)
        self._mean, self._std = inputs.mean(0), np.where(np.ptp(inputs, axis=0) > 0, inputs.std(0), np.inf)
        scaled = (inputs - self._mean) / self._std
        # Neighbouring readings are nearly equal, and what matters is often their difference.
        variances, axes = np.linalg.eigh(scaled.T @ scaled / len(scaled))
        self._whitening = (axes / np.sqrt(variances + _WHITENING_FLOOR))[:, ::-1]
        budget, width = len(steps) // _ROWS_PER_FEATURE, inputs.shape[1]
        self._pairs = np.triu_indices(min(width, _MAX_QUADRATIC_INPUTS, int(np.sqrt(budget))))
        count = min(_MAX_RANDOM_FEATURES, budget)
        is_read = rng.random((width, count)) < 3 / width
        directions = rng.standard_normal((width, count)) * is_read
        self._directions = directions / np.maximum((scaled @ directions).std(0), 0.1)
        self._biases = rng.uniform(-2, 2, count)
        self._features = self._expand(windows, actions)
        self._gram, self._is_linear = (
            self._features.T @ self._features,
            np.arange(self._features.shape[1]) <= width,
        )

    def moments(
        self,
        next_windows: np.ndarray,
        next_actions: np.ndarray,
        first_windows: np.ndarray,
        first_actions: np.ndarray,
    ) -> PolicyMoments:
        """Return what the fit needs of the policy that takes these actions after each step, and at the starts."""
        following = self._expand(next_windows, next_actions) * self._goes_on[:, None]
        return PolicyMoments(
            following, self._features.T @ following, self._expand(first_windows, first_actions).mean(0)
        )

    def compare(
        self, logged: PolicyMoments, own: PolicyMoments, starts: Starts
    ) -> tuple[FittedValue, FittedValue]:
        """Return the values of the logged policy and of another, with the least ridge that is stable for both."""
        for ridge in _RIDGES:
            penalty = len(self._features) * np.where(self._is_linear, ridge * _LINEAR_SHARE_OF_RIDGE, ridge)
            penalty[0] = 0
            inverse_gram = np.linalg.inv(self._gram + np.diag(penalty))
            if (value := self._evaluate(own, inverse_gram, starts)).effective_steps >= _MIN_EFFECTIVE_STEPS:
                break
        return self._evaluate(logged, inverse_gram, starts), value

    @np.errstate(all="ignore")  # Off the data, the iteration can diverge.
    def _evaluate(self, policy: PolicyMoments, inverse_gram: np.ndarray, starts: Starts) -> FittedValue:
        features, gamma, occupancy = self._features, starts.gamma, policy.first
        transition, reward = gamma * inverse_gram @ policy.cross, inverse_gram @ (features.T @ self._reward)
        weights, total = np.zeros((2, len(reward)))
        for _ in range(starts.horizon):
            previous, weights = weights, reward + transition @ weights
            total, occupancy = total + occupancy, occupancy @ transition
        errors = self._reward + gamma * (policy.following @ previous) - features @ weights
        ratio = features @ (inverse_gram @ total)
        effective_steps = float(ratio.sum() ** 2 / (ratio @ ratio))
        return FittedValue(float(total @ reward), np.bincount(self._blocks, ratio * errors), effective_steps)

    def _inputs(self, windows: np.ndarray, actions: np.ndarray) -> np.ndarray:
        history, windows = self._history, windows.copy()
        for entry in self._amounts:
            windows[:, entry] = history.entry_columns[entry].decode(windows[:, entry])
        return np.hstack((self._one_hot.encode(windows), history.action_one_hot.encode(actions)))

    def _expand(self, windows: np.ndarray, actions: np.ndarray) -> np.ndarray:
        scaled = ((self._inputs(windows, actions) - self._mean) / self._std).clip(-_CLIP, _CLIP)
        white, (first, second) = scaled @ self._whitening, self._pairs
        hinges = np.maximum(scaled @ self._directions + self._biases, 0)
        return np.hstack((np.ones((len(scaled), 1)), white, white[:, first] * white[:, second], hinges))
