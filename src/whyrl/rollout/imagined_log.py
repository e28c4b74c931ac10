"""The world model of a log as environments, whose episodes start from logged windows (as in MOPO)."""

import numpy as np

from whyrl.causal.logs.dynamics import LogDynamics
from whyrl.core.records import Step, View
from whyrl.data.logs.history import History


class PenalisedEnv:
    """A `Steppable` whose reward loses `penalty` for each unit by which the model's uncertainty exceeds 1.

    Each episode keeps one ensemble member, and is truncated after `horizon` steps.
    """

    def __init__(
        self,
        dynamics: LogDynamics,
        history: History,
        starts: np.ndarray,
        *,
        num_envs: int,
        horizon: int,
        penalty: float,
        noise: float,
    ) -> None:
        self.num_envs, self._horizon, self._penalty, self._noise = num_envs, horizon, penalty, noise
        self._dynamics, self._history, self._starts = dynamics, history, starts
        self._legal = np.ones((num_envs, history.spaces.actions.mask_size), bool)
        self._members = np.arange(num_envs) % dynamics.model.ensemble_size
        self.uncertain_steps = 0

    def reset(self, first_seed: int) -> View:
        """Start every episode from a random logged window."""
        self._rng, self._elapsed = np.random.default_rng(first_seed), np.zeros(self.num_envs, np.int64)
        self._windows = self._rng.choice(self._starts, self.num_envs)
        return View(self._history.one_hot.encode(self._windows), self._legal)

    def step(self, action: np.ndarray) -> Step:
        """Sample the next windows, rewards and terminations from the model."""
        history, noise = self._history, self._noise * self._dynamics.sample_noise(self._rng, self.num_envs)
        step = self._dynamics.step(self._windows, history.action_codes(action), self._members, noise)
        reward = step.reward - self._penalty * np.maximum(step.uncertainty - 1, 0)
        self.uncertain_steps += int((step.uncertainty > 1).sum())
        self._elapsed += 1
        truncated = self._elapsed >= self._horizon
        ended, self._windows = np.flatnonzero(step.terminated | truncated), step.window.copy()
        self._windows[ended], self._elapsed[ended] = self._rng.choice(self._starts, len(ended)), 0
        obs, final_obs = map(history.one_hot.encode, (self._windows, step.window))
        return Step(obs, self._legal, final_obs, self._legal, reward, step.terminated, truncated)
