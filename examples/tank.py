"""An environment that declares its variables, the terms of its reward, and when it ends.

whyrl discover examples/tank.py:Tank --fit
whyrl train causal-ppo examples/tank.py:Tank --steps 3000
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

import whyrl


class Tank(gymnasium.Env):
    """The task is to keep a draining tank half full. The clock affects neither the level nor the reward."""

    observation_space = spaces.Box(np.float32([0, 0, 0]), np.float32([1.5, 0.1, 50]))
    action_space = spaces.Discrete(3)
    variables = whyrl.Variables(
        {"level": float, "demand": float, "clock": int},
        action={"pump": ["off", "slow", "fast"]},
        outcomes={"power": float},
        rewards={
            "near half full": lambda next_level: 1 - 2 * abs(next_level - 0.5),
            "electricity": lambda power: -power,
        },
        ends=lambda next_level: next_level > 1,
    )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        """Start an episode at a random level."""
        super().reset(seed=seed)
        self.level, self.demand, self.clock = self.np_random.uniform(0.2, 0.8), 0.05, 0
        return self._observe(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        """Run the pump for one step. `info` reports the outcome `power`, which the reward depends on."""
        self.level = max(self.level + 0.05 * action - self.demand, 0)
        self.demand = np.clip(self.demand + self.np_random.normal(0, 0.01), 0, 0.1)
        self.clock += 1
        power = 0.02 * action**2
        reward = 1 - 2 * abs(self.level - 0.5) - power
        return self._observe(), reward, bool(self.level > 1), self.clock == 50, {"power": power}

    def _observe(self) -> np.ndarray:
        return np.float32([self.level, self.demand, self.clock])
