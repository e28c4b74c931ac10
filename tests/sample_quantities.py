"""A shop that orders a whole number of units, in each of the ways that such an action is declared."""

from typing import Any

import numpy as np
from gymnasium import spaces


class Shop:
    """The demand is observed, and the reward is the negative distance of the order from it.

    `order` says which amount each value of the action stands for: itself, or one of several arrangements
    that are not quantities. A number seeds a shuffle.
    """

    def __init__(self, space: str = "discrete", size: int = 101, order: Any = None, masked: bool = False):
        self.observation_space = spaces.Box(-np.inf, np.inf, (2,))
        self.action_space = {
            "discrete": spaces.Discrete(size),
            "box": spaces.Box(0, size - 1, (1,), np.int16),
            "multi": spaces.MultiDiscrete([size, size]),
            "dict": spaces.Dict({"order": spaces.Discrete(size), "sign": spaces.Discrete(3)}),
        }[space]
        values = np.arange(size)
        if isinstance(order, int):
            values = np.random.default_rng(order).permutation(size)
        self._amounts = {
            "two digits": 5 * (values % 20),
            "two groups": 50 * (values > size / 2),
            "drifting": 0 * values,
        }.get(order, values)
        self._drift, self._episodes = order == "drifting", 0
        self._info = {"action_mask": np.ones(size, np.int8)} if masked else {}

    def reset(self, *, seed=None, options=None):
        self._rng, self._steps = np.random.default_rng(seed), 0
        self._episodes += 1
        return self._observe(0), self._info

    def step(self, action):
        assert self.action_space.contains(action), action
        amount = self._amounts[action["order"] if isinstance(action, dict) else action].mean()
        reward = -abs(amount - self._demand) + self._drift * self._episodes
        self._steps += 1
        return self._observe(amount), float(reward), False, self._steps == 10, self._info

    def _observe(self, amount):
        self._demand = len(self._amounts) * self._rng.uniform(0.1, 0.6)
        return np.float32([self._demand, amount])
