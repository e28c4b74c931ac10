"""Returns and advantages. Only termination stops a bootstrap; that or a new episode stops a sum."""

import numpy as np
from numba import njit

from whyrl.core.records import Experience
from whyrl.core.state import stateful

_REAL, _FLAG = "float64[:, ::1]", "boolean[:, ::1]"


@njit(f"{_REAL}({_REAL}, {_REAL}, {_REAL}, {_FLAG}, {_FLAG}, float64, float64)", cache=True)
def generalized_advantages(
    reward: np.ndarray,
    value: np.ndarray,
    final_value: np.ndarray,
    terminated: np.ndarray,
    first: np.ndarray,
    gamma: float,
    gae_lambda: float,
) -> np.ndarray:
    """GAE (Schulman et al. 2016). All are [time, copies]; `final_value` is of where each action led."""
    advantage = np.empty(reward.shape)
    for time in range(len(reward) - 1, -1, -1):
        for copy in range(reward.shape[1]):
            future = 0.0 if terminated[time, copy] else final_value[time, copy]
            advantage[time, copy] = reward[time, copy] + gamma * future - value[time, copy]
            if time + 1 < len(reward) and not (first[time + 1, copy] or terminated[time, copy]):
                advantage[time, copy] += gamma * gae_lambda * advantage[time + 1, copy]
    return advantage


@njit(f"float64({_REAL}, {_FLAG}, float64[::1], float64)", cache=True)
def _sum_squared_returns(reward: np.ndarray, first: np.ndarray, running: np.ndarray, gamma: float) -> float:
    total = 0.0
    for time in range(len(reward)):
        for copy in range(len(running)):
            running[copy] = reward[time, copy] + (0.0 if first[time, copy] else gamma * running[copy])
            total += running[copy] ** 2
    return total


@stateful("running", "sum_of_squares", "count")
class ReturnScale:
    """The root mean square of the discounted sum of past rewards.

    The usual standard deviation is zero when every return is the same, and then needs clipping.
    """

    def __init__(self, num_envs: int) -> None:
        self.running = np.zeros(num_envs)
        self.sum_of_squares = 0.0
        self.count = 0

    def update(self, reward: np.ndarray, first: np.ndarray, gamma: float) -> float:
        self.sum_of_squares += _sum_squared_returns(reward, first, self.running, gamma)
        self.count += reward.size
        return (self.sum_of_squares / self.count) ** 0.5 or 1.0


@stateful("running", "largest")
class LargestReturn:
    """The largest size that a discounted sum of past rewards has had. For a game won or lost, it is 1.

    A sum runs on through a time limit, as a value does.
    """

    def __init__(self, num_envs: int) -> None:
        self.running = np.zeros(num_envs)
        self.largest = 0.0

    def update(self, stretch: Experience, gamma: float) -> float:
        for reward, terminated, turn_passes in zip(
            stretch.reward, stretch.terminated, stretch.turn_passes, strict=True
        ):
            total = reward + gamma * self.running
            self.largest = max(self.largest, float(np.abs(total).max()))
            self.running[:] = np.where(turn_passes, -total, total) * ~terminated
        return self.largest or 1.0
