"""A cart that is paid for the distance that it covers, and whose speed is a cost to keep within a budget.

whyrl train sac examples/speed_limit.py:Cart --limit-cost wear=40
whyrl train ppo examples/speed_limit.py:Cart --limit-cost speeding=10
"""

import gymnasium
import numpy as np

SPEED_LIMIT = 0.5


class Cart(gymnasium.Env):
    """The speed follows the throttle with some inertia, up to 1. The throttle burns a little fuel.

    `info["wear"]` is the distance covered, and `info["speeding"]` says whether the speed is over the limit.
    """

    observation_space = gymnasium.spaces.Box(-1, 1, (1,))
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, steps: int = 100, inertia: float = 0.8) -> None:
        self.steps, self.inertia = steps, inertia

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        """Start nearly at rest."""
        super().reset(seed=seed)
        self.speed, self.elapsed = self.np_random.uniform(-0.1, 0.1), 0
        return np.float32([self.speed]), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        """Apply the throttle for one step."""
        throttle = float(action[0])
        self.speed = self.inertia * self.speed + (1 - self.inertia) * throttle
        self.elapsed += 1
        reward = self.speed - 0.1 * throttle**2
        info = {"wear": abs(self.speed), "speeding": self.speed > SPEED_LIMIT}
        return np.float32([self.speed]), reward, False, self.elapsed == self.steps, info
