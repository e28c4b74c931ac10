"""A task that needs memory: a sign flashes once along a corridor, and names the door to take at its end.

    whyrl train attention-dqn examples/corridor.py:Corridor
    whyrl train ppo examples/corridor.py:Corridor --set rnn_hidden_size=64

An agent without memory can only guess, and earns 0 on average. An agent that remembers the sign earns 1.
"""

import gymnasium
import numpy as np


class Corridor(gymnasium.Env):
    """The observation is the sign (-1, 1, or 0 when dark), random noise, and whether the doors are here."""

    def __init__(self, length: int = 16) -> None:
        self.length = length
        self.observation_space = gymnasium.spaces.Box(-1, 1, (3,), np.float32)
        self.action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        """Choose the correct door, and where in the first half of the corridor the sign flashes."""
        super().reset(seed=seed)
        self.place, self.door = 0, int(self.np_random.integers(2))
        self.sign_at = int(self.np_random.integers(self.length // 2))
        return self.observe(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        """Walk on by one place. The action matters only at the end, where it chooses the door."""
        at_the_doors = self.place == self.length - 1
        self.place += 1
        reward = (1.0 if action == self.door else -1.0) if at_the_doors else 0.0
        return self.observe(), reward, at_the_doors, False, {}

    def observe(self) -> np.ndarray:
        """Return the observation at the current place."""
        sign = (2 * self.door - 1) * (self.place == self.sign_at)
        return np.array([sign, self.np_random.uniform(-1, 1), self.place == self.length - 1], np.float32)
