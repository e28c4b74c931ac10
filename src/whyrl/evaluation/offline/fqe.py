"""The second estimator: fitted Q evaluation (Le, Voloshin and Yue 2019), which uses no model of the dynamics.

A small network learns the policy's Q-values by TD, over a short horizon. Its last layer is then refitted by
least squares, iteration by iteration, which gives the values of the whole horizon with no learning rate. The
standard error comes from that fit's influence function, as in Duan and Wang (2020): the estimate is a
weighted sum of TD errors, whose weights estimate the density ratio.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from whyrl.causal.logs.trajectories import Trajectories
from whyrl.data.logs.history import OneHot
from whyrl.evaluation.offline.starts import Starts
from whyrl.nets.flat_parameters import FlatModule
from whyrl.nets.layers.stacked_mlp import StackedMLP
from whyrl.nets.optimizer import Adam

_WIDTHS, _BATCH_SIZE, _LEARNING_RATE = (64, 48), 256, 5e-3
_UPDATES = (500, 3000)  # the fewest and the most
_MAX_TD_GAMMA, _TARGET_UPDATE_EVERY = 0.95, 25
_RIDGES, _MIN_EFFECTIVE_STEPS = (0.001, 0.01, 0.1), 30
_WHITENING_FLOOR, _CLIP = 0.01, 6.0


class PolicyActions(NamedTuple):
    """The codes of a policy's actions."""

    following: np.ndarray  # [steps, action columns] in the window after each logged step
    first: np.ndarray  # [starts, action columns]


class FittedValue(NamedTuple):
    """An estimate of a policy's return."""

    value: float
    influence: np.ndarray  # [blocks]: how much each one's TD errors add to it
    effective_steps: float  # the effective sample size of its weights


class _QNetwork(nn.Module):
    """Predicts a Q-value and the reward, which gives its features a second thing to show."""

    def __init__(self, num_inputs: int, rng: np.random.Generator) -> None:
        super().__init__()
        widths = (num_inputs, *_WIDTHS, 2)
        self.layers = nn.ModuleList(StackedMLP(1, pair, rng, output_gain=1.0) for pair in pairwise(widths))

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return the two outputs [rows, 2] and the features [rows, width]."""
        first, second, last = self.layers
        hidden = nn.functional.layer_norm(first(inputs.T[None])[0].T, _WIDTHS[:1])
        features = nn.functional.silu(second(nn.functional.silu(hidden).T[None]))
        return last(features)[0].T, features[0].T


class FittedQEvaluation:
    """Evaluates policies from the same logged steps and starts. `blocks` [steps] are roughly independent."""

    def __init__(
        self, trajectories: Trajectories, steps: np.ndarray, blocks: np.ndarray, starts: Starts
    ) -> None:
        self._history, self._blocks, self._starts = trajectories.history, blocks, starts
        self._reward, self._goes_on = trajectories.reward[steps], ~trajectories.terminated[steps]
        self._next_windows = trajectories.next_windows(steps)
        self._first_windows = trajectories.windows(starts.steps)
        # Earlier whole numbers add up, as orders on their way do. Few of their combinations are logged.
        columns, lags = list(self._history.entry_columns), self._history.lags
        self._amounts = [
            entry for entry, each in enumerate(columns) if lags[entry] and each.values and not each.labels
        ]
        for entry in self._amounts:
            columns[entry] = columns[entry].model_copy(update={"values": ()})
        self._one_hot = OneHot(columns)
        windows, actions = trajectories.windows(steps), trajectories.actions(steps)
        inputs = self._encode(windows, actions)
        self._mean, self._std = inputs.mean(0), np.where(np.ptp(inputs, axis=0) > 0, inputs.std(0), np.inf)
        scaled = (inputs - self._mean) / self._std
        # Neighbouring readings are nearly equal, and what matters is often their difference.
        variances, axes = np.linalg.eigh(scaled.T @ scaled / len(scaled))
        self._whitening = axes / np.sqrt(variances + _WHITENING_FLOOR)
        self._inputs = self._whiten(windows, actions)

    def compare(
        self, logged: PolicyActions, own: PolicyActions, rng: np.random.Generator
    ) -> tuple[FittedValue, FittedValue]:
        """Return the values of the logged policy and of another, with the least ridge that is stable."""
        network = self._fit_network(self._whiten(self._next_windows, own.following), rng)

        @torch.no_grad()
        def expand(inputs: Tensor) -> np.ndarray:
            return np.hstack((np.ones((len(inputs), 1)), inputs, *network(inputs)))

        def expand_policy(policy: PolicyActions) -> tuple[np.ndarray, np.ndarray]:
            following = expand(self._whiten(self._next_windows, policy.following)) * self._goes_on[:, None]
            return following, expand(self._whiten(self._first_windows, policy.first)).mean(0)

        features, own_features = expand(self._inputs), expand_policy(own)
        gram = features.T @ features
        is_hidden = np.arange(features.shape[1]) >= features.shape[1] - _WIDTHS[-1]
        for ridge in _RIDGES:
            penalty = len(features) * ridge * np.where(is_hidden, 1, 0.001) * (np.arange(len(gram)) > 0)
            inverse_gram = np.linalg.inv(gram + np.diag(penalty))
            value = self._iterate(features, inverse_gram, *own_features)
            if value.effective_steps >= _MIN_EFFECTIVE_STEPS:
                break
        return self._iterate(features, inverse_gram, *expand_policy(logged)), value

    def _fit_network(self, next_inputs: Tensor, rng: np.random.Generator) -> _QNetwork:
        network = _QNetwork(self._inputs.shape[1], rng)
        optimizer = Adam(FlatModule(network), epsilon=1e-8, weight_decay=0.01)
        gamma = min(self._starts.gamma, _MAX_TD_GAMMA)
        # With terminations, the level of the rewards matters.
        centred = self._reward - self._reward.mean() if self._goes_on.all() else self._reward
        reward = torch.from_numpy(centred / (np.sqrt(np.square(centred).mean()) or 1)).float()
        discount, updates = gamma * torch.from_numpy(self._goes_on), int(np.clip(len(reward) // 6, *_UPDATES))
        for first in range(0, updates, _TARGET_UPDATE_EVERY):
            rows = torch.from_numpy(rng.integers(len(reward), size=(_TARGET_UPDATE_EVERY, _BATCH_SIZE)))
            with torch.no_grad():
                next_value = network(next_inputs[rows.ravel()])[0][:, 0].view_as(rows)
                targets = torch.stack(
                    (3 * (1 - gamma) * reward[rows] + discount[rows] * next_value, reward[rows] / 2), 2
                )
            for batch, target in zip(rows, targets, strict=True):
                loss = (network(self._inputs[batch])[0] - target).square().mean()
                optimizer.step(loss, learning_rate=_LEARNING_RATE * (1 - first / updates), max_norm=10.0)
        return network

    @np.errstate(all="ignore")  # Off the data, the iteration can diverge.
    def _iterate(
        self, features: np.ndarray, inverse_gram: np.ndarray, following: np.ndarray, occupancy: np.ndarray
    ) -> FittedValue:
        gamma = self._starts.gamma
        transition = gamma * inverse_gram @ (features.T @ following)
        reward = inverse_gram @ (features.T @ self._reward)
        weights, total = np.zeros((2, len(reward)))
        for _ in range(self._starts.horizon):
            previous, weights = weights, reward + transition @ weights
            total, occupancy = total + occupancy, occupancy @ transition
        errors = self._reward + gamma * (following @ previous) - features @ weights
        ratio = features @ (inverse_gram @ total)
        effective_steps = float(ratio.sum() ** 2 / (ratio @ ratio))
        return FittedValue(float(total @ reward), np.bincount(self._blocks, ratio * errors), effective_steps)

    def _encode(self, windows: np.ndarray, actions: np.ndarray) -> np.ndarray:
        history, windows = self._history, windows.copy()
        for entry in self._amounts:
            windows[:, entry] = history.entry_columns[entry].decode(windows[:, entry])
        return np.hstack((self._one_hot.encode(windows), history.action_one_hot.encode(actions)))

    def _whiten(self, windows: np.ndarray, actions: np.ndarray) -> Tensor:
        scaled = ((self._encode(windows, np.nan_to_num(actions)) - self._mean) / self._std).clip(
            -_CLIP, _CLIP
        )
        return torch.from_numpy(scaled @ self._whitening).float()
