"""Advantages, and running measures of the size of returns.

Only termination stops bootstrapping. A sum of rewards also stops where a new episode begins.
"""

import numpy as np

from whyrl.core.records import Experience
from whyrl.core.state import stateful
from whyrl.system.jit import njit_on_first_call

_FLOATS, _BOOLS = "float64[:, ::1]", "boolean[:, ::1]"


@njit_on_first_call(
    f"{_FLOATS}({_FLOATS}, {_FLOATS}, {_FLOATS}, {_BOOLS}, {_BOOLS}, float64, float64)", cache=True
)
def generalized_advantages(
    reward: np.ndarray,
    value: np.ndarray,
    next_value: np.ndarray,
    terminated: np.ndarray,
    first: np.ndarray,
    gamma: float,
    gae_lambda: float,
) -> np.ndarray:
    """Return the generalised advantage estimates (GAE, Schulman et al. 2016).

    The result and every array argument are [time, num_envs].

    Args:
        reward: The reward of each step, as float64.
        value: The value of the observation that each action was taken in, as float64.
        next_value: The value of the observation that each action led to, as float64.
        terminated: Whether the step ended its episode, other than by a time limit.
        first: Whether the step is the first of its episode.
        gamma: The discount factor.
        gae_lambda: 0 gives the one-step TD error, and 1 the Monte Carlo return minus the value.
    """
    advantage = np.empty(reward.shape)
    for time in range(len(reward) - 1, -1, -1):
        for env_index in range(reward.shape[1]):
            bootstrap = 0.0 if terminated[time, env_index] else next_value[time, env_index]
            advantage[time, env_index] = reward[time, env_index] + gamma * bootstrap - value[time, env_index]
            if time + 1 < len(reward) and not (first[time + 1, env_index] or terminated[time, env_index]):
                advantage[time, env_index] += gamma * gae_lambda * advantage[time + 1, env_index]
    return advantage


@njit_on_first_call(f"float64({_FLOATS}, {_BOOLS}, float64[::1], float64)", cache=True)
def _sum_squared_returns(reward: np.ndarray, first: np.ndarray, running: np.ndarray, gamma: float) -> float:
    """Advance each environment's `running` discounted return, and return the sum of its squares."""
    total = 0.0
    for time in range(len(reward)):
        for env_index in range(len(running)):
            running[env_index] = reward[time, env_index] + (
                0.0 if first[time, env_index] else gamma * running[env_index]
            )
            total += running[env_index] ** 2
    return total


@stateful("running", "sum_of_squares", "count")
class ReturnScaler:
    """The running root mean square of the discounted sum of past rewards, by which rewards are normalised.

    The usual standard deviation would be zero when every return is the same, and would then need clipping.
    """

    def __init__(self, num_envs: int) -> None:
        self.running = np.zeros(num_envs)
        self.sum_of_squares = 0.0
        self.count = 0

    def update(self, reward: np.ndarray, first: np.ndarray, gamma: float) -> float:
        """Add rewards [time, num_envs], and return the scale; 1 while every reward has been zero."""
        running = self.running[: reward.shape[1]]  # A demonstration has one environment.
        self.sum_of_squares += _sum_squared_returns(reward, first, running, gamma)
        self.count += reward.size
        return (self.sum_of_squares / self.count) ** 0.5 or 1.0


@stateful("running", "largest")
class MaxReturnScaler:
    """The largest absolute discounted sum of past rewards so far. For a game that is won or lost, it is 1.

    A sum continues through a time limit, as a value does.
    """

    def __init__(self, num_envs: int) -> None:
        self.running = np.zeros(num_envs)
        self.largest = 0.0

    def update(self, rollout: Experience, gamma: float) -> float:
        """Add a rollout [time, num_envs], and return the largest return; 1 while that is zero."""
        for reward, terminated, turn_passes in zip(
            rollout.reward, rollout.terminated, rollout.turn_passes, strict=True
        ):
            total = reward + gamma * self.running
            self.largest = max(self.largest, float(np.abs(total).max()))
            self.running[:] = np.where(turn_passes, -total, total) * ~terminated
        return self.largest or 1.0
