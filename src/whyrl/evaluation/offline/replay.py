"""Measures how far the model misjudges the lasting effect of a player's actions.

Both estimators take the window for the whole state. A slow disturbance that no sensor shows makes a state
look more persistent than it is, and so both overrate an action that moves it. The random part of a logged
action is an instrument that needs no such assumption: if the model is right, it does not predict its errors.
"""

from typing import NamedTuple

import numpy as np

from whyrl.causal.logs.trajectories import Trajectories, even_sample
from whyrl.evaluation.offline.rollouts import ENSEMBLE_SIZE, ModelRollouts

_MAX_STEPS, _HORIZON, _ACTION_SAMPLES = 20_000, 30, 20


class FirstOrderGain(NamedTuple):
    """A player's gain per step, if the effects of its departures from the logged policy simply added up."""

    in_model: float
    bias: float  # how much higher that is than the log shows
    bias_error: float


class Replay:
    """The model's errors when it replays the logged actions, from the step after each of `steps`."""

    def __init__(
        self,
        model: ModelRollouts,
        trajectories: Trajectories,
        steps: np.ndarray,
        blocks: np.ndarray,
        discounts: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        self._columns, follows = trajectories.history.columns.action, np.append(trajectories.follows, False)
        self._used = even_sample(np.flatnonzero(follows[steps + 1]), _MAX_STEPS)
        self._blocks, firsts = blocks[self._used], steps[self._used] + 1
        if len(firsts) == 0:
            return
        windows = trajectories.windows(firsts)
        returns = _returns_and_errors(model, trajectories, firsts, discounts[:_HORIZON])
        samples = model.behaviour.samples(windows, rng, _ACTION_SAMPLES)
        self._mean_action = np.mean(list(map(self._features, samples)), 0)
        innovations = self._features(trajectories.actions(firsts)) - self._mean_action
        # What the window predicts is only noise here, and would leak in through errors of the mean action.
        self._returns, innovations = (_residuals(each, windows) for each in (returns, innovations))
        self._weights = np.linalg.pinv(innovations, rcond=1e-6).T

    def gain(self, next_actions: np.ndarray) -> FirstOrderGain:
        """Return the gain of a player who takes `next_actions` [steps, action columns]."""
        if len(self._used) == 0:
            return FirstOrderGain(0.0, 0.0, 0.0)
        actions = next_actions[self._used]
        deviations = np.nan_to_num(self._features(actions) - self._mean_action)
        gains, biases = (self._weights * deviations).sum(1) * self._returns.T
        error = np.linalg.norm(np.bincount(self._blocks, biases - biases.mean()))
        return FirstOrderGain(float(gains.sum()), float(biases.sum()), float(error))

    def _features(self, actions: np.ndarray) -> np.ndarray:
        """Return a discrete column one-hot, and a continuous one as a share of its range."""
        return np.column_stack(
            [
                codes[:, None] == np.arange(len(column.values))
                if column.values
                else codes / (column.high - column.low or 1)
                for column, codes in zip(self._columns, actions.T, strict=True)
            ]
        ).astype(float)


def _returns_and_errors(
    model: ModelRollouts, trajectories: Trajectories, steps: np.ndarray, discounts: np.ndarray
) -> np.ndarray:
    """Return [steps, 2]: the model's return as far as the log goes, and that less the logged return."""
    follows, windows = np.append(trajectories.follows, False), trajectories.windows(steps)
    sums, rows = np.zeros((len(steps), 2)), np.arange(len(steps))
    noise = np.zeros((len(steps), len(trajectories.schema.outputs)))
    for discount in discounts:
        step = model.dynamics.step(windows, trajectories.actions(steps), rows % ENSEMBLE_SIZE, noise[rows])
        sums[rows] += discount * np.column_stack((step.reward, step.reward - trajectories.reward[steps]))
        goes_on = follows[steps + 1]
        rows, steps, windows = rows[goes_on], steps[goes_on] + 1, step.window[goes_on]
        if len(rows) == 0:
            break
    return sums


def _residuals(values: np.ndarray, windows: np.ndarray) -> np.ndarray:
    """Return what a linear regression on the windows leaves of `values` [steps, columns]."""
    inputs = np.column_stack((np.ones(len(windows)), (windows - windows.mean(0)) / (windows.std(0) + 1e-12)))
    return values - inputs @ np.linalg.lstsq(inputs, values, rcond=1e-6)[0]
