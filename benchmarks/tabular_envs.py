"""Two small stochastic environments, whose exact action values come from dynamic programming."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

State = tuple[int, ...]
Outcome = tuple[float, State, float, bool]
"""A probability, the next state, the reward, and whether the episode terminates."""


class Tabular(gymnasium.Env):
    """An environment that samples from the table of outcomes that a subclass lists."""

    start: State
    time_limit: int

    def outcomes(self, state: State, action: int) -> Iterator[Outcome]:
        """Yield everything that an action can lead to."""
        raise NotImplementedError

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        """Start an episode."""
        super().reset(seed=seed)
        self.state, self.time = self.start, 0
        return np.array(self.state), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        """Sample one outcome."""
        draw = self.np_random.random()
        for probability, state, reward, terminated in self.outcomes(self.state, action):  # noqa: B007
            if (draw := draw - probability) < 0:
                break
        self.state, self.time = state, self.time + 1
        return np.array(state), reward, terminated, self.time == self.time_limit, {}

    def q_function(self, policy: Callable[[Any], int], gamma: float) -> Callable[[int, State, int], float]:
        """Return the exact value of an action at a step and a state, if `policy` then plays on."""

        @cache
        def q(time: int, state: State, action: int) -> float:
            total = 0.0
            for probability, after, reward, terminated in self.outcomes(state, action):
                is_over = terminated or time + 1 == self.time_limit
                total += probability * (
                    reward + (0 if is_over else gamma * q(time + 1, after, policy(after)))
                )
            return total

        return q


class Ledge(Tabular):
    """Cross a 6 by 4 grid, around the pit in the middle of its bottom row. A fifth of moves slip."""

    observation_space, action_space = spaces.Box(0, 5, (2,), np.int64), spaces.Discrete(4)
    start, time_limit = (0, 0), 40
    _MOVES = ((1, 0), (0, 1), (-1, 0), (0, -1))

    def outcomes(self, state: State, action: int) -> Iterator[Outcome]:
        """Yield the intended move, and a slip to either side."""
        for probability, turn in ((0.8, 0), (0.1, 1), (0.1, -1)):
            dx, dy = self._MOVES[(action + turn) % 4]
            x, y = min(max(state[0] + dx, 0), 5), min(max(state[1] + dy, 0), 3)
            is_over = y == 0 and x > 0
            yield probability, (x, y), (10.0 if x == 5 else -20.0) if is_over else -1.0, is_over


class Stockroom(Tabular):
    """Order 0 to 4 units, which arrive a step later. Sales pay, and orders, stock and lost sales cost."""

    observation_space, action_space = spaces.Box(0, 12, (2,), np.int64), spaces.Discrete(5)
    start, time_limit = (3, 0), 30
    _DEMAND = (0.15, 0.25, 0.3, 0.2, 0.07, 0.03)

    def outcomes(self, state: State, action: int) -> Iterator[Outcome]:
        """Yield the result of each demand."""
        stock = min(state[0] + state[1], 12)
        for demand, probability in enumerate(self._DEMAND):
            sold = min(stock, demand)
            reward = 2.0 * sold - 0.8 * action - 0.6 * (action > 0) - 0.15 * (stock - sold) - (demand - sold)
            yield probability, (stock - sold, int(action)), reward, False


def along_row(row: int) -> Callable[[Any], int]:
    """Return the policy that crosses the ledge in one row."""
    return lambda state: 3 if state[0] == 5 else 1 if state[1] < row else 0


def order_up_to(level: int) -> Callable[[Any], int]:
    """Return the policy that orders what the stock and the open order lack of `level`."""
    return lambda state: int(min(max(level - state[0] - state[1], 0), 4))
