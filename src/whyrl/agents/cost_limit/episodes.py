"""The training episodes that are played without exploration, to measure the cost of the returned policy.

Exploration changes the cost, in either direction, so noisy episodes would steer the wrong policy to the
budget. Evaluations cannot serve, because how often a run is evaluated must not change what it learns.
"""

import math
from typing import NamedTuple

import numpy as np

from whyrl.core.records import View
from whyrl.core.state import stateful

_EVERY = 4  # One episode in this many is deterministic.
_AVERAGED_LENGTHS = 20
_KEPT_STEPS = 2**16


class CostEstimate(NamedTuple):
    """The mean cost of a deterministic episode."""

    mean: float  # over a window of whole episodes
    current: float  # of the policy as it is now, as far as the latest steps show that
    lag: float  # the mean age of the steps behind `current`, in intervals between estimates


@stateful("episodes", "just_begun", "began_at", "time", "mean_length", "num_ended", "costs", "steps")
class DeterministicEpisodes:
    """Says which environments act deterministically, in turn, and keeps the costs of their latest steps."""

    def __init__(self, num_envs: int) -> None:
        self._offsets = np.arange(num_envs) + 2  # The first episode of a single environment explores.
        self.episodes = np.zeros(num_envs, np.int64)  # begun in the rollouts that have been observed
        self.just_begun = np.zeros(num_envs, np.int64)  # begun since
        self.began_at = np.zeros(num_envs, np.int64)  # the `time` of each latest episode's first step
        self.time = 0  # the observed steps of each environment
        self.mean_length = 0.0  # of recent deterministic episodes
        self.num_ended = 0
        self.costs = np.zeros(_KEPT_STEPS)  # a ring buffer, of deterministic steps only
        self.steps = 0  # deterministic ones

    def choose(self, view: View) -> np.ndarray:
        """Return [num_envs] bool: which environments take their next step deterministically."""
        self.just_begun += view.elapsed == 0
        return self._is_deterministic(self.episodes + self.just_begun)

    def observe(self, cost: np.ndarray, first: np.ndarray) -> np.ndarray:
        """Take in a rollout's costs [time, num_envs], and return which of its steps were deterministic."""
        episodes = self.episodes + first.cumsum(0)
        ends_deterministic = self._is_deterministic(episodes - 1) & (episodes > 1)
        for time, env_index in zip(*first.nonzero(), strict=True):
            if ends_deterministic[time, env_index]:
                self.num_ended += 1
                length = int(self.time + time - self.began_at[env_index])
                self.mean_length += (length - self.mean_length) / min(self.num_ended, _AVERAGED_LENGTHS)
            self.began_at[env_index] = self.time + time
        self.episodes[:], self.just_begun[:] = episodes[-1], 0
        self.time += len(first)

        is_deterministic = self._is_deterministic(episodes)
        costs = cost[is_deterministic]
        self.costs.put(np.arange(self.steps, self.steps + len(costs)), costs, mode="wrap")
        self.steps += len(costs)
        return is_deterministic

    def estimate(self, new_steps: int) -> CostEstimate:
        """Return the mean cost of an episode, after `new_steps` deterministic steps since the last call.

        It does not wait for episodes to end, which may take thousands of updates. A cost that accrues evenly
        is extrapolated from the `new_steps` latest steps. One that comes in bursts is averaged over a whole
        number of episodes, since environments that began together may all meet their costs together.
        """
        concurrent = max(1, len(self.episodes) / _EVERY)
        length = self.mean_length or self.steps / concurrent
        whole = length * concurrent
        window = min(round(whole * math.ceil(new_steps / whole)), self.steps, _KEPT_STEPS)
        costs = self.costs.take(np.arange(self.steps - window, self.steps), mode="wrap")
        mean, mean_square = float(costs.mean()), float(np.square(costs).mean())
        evenness = mean**2 / mean_square if mean_square else 0.0  # 1 if constant, and f if paid in a share f
        current = evenness * float(costs[-new_steps:].mean()) + (1 - evenness) * mean
        lag = (evenness + (1 - evenness) * window / new_steps) / 2
        return CostEstimate(mean * length, current * length, lag)

    def _is_deterministic(self, episodes: np.ndarray) -> np.ndarray:
        return np.asarray((episodes + self._offsets) % _EVERY == 0)
