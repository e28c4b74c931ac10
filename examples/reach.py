"""An environment with goals: a point that is paid 1 when it comes close to its goal, and nothing before.

whyrl train sac examples/reach.py:Reach
"""

import gymnasium
import numpy as np
from gymnasium import spaces


class Reach(gymnasium.Env):
    """A point in a cube. The action is its velocity, and an episode lasts for at most 20 steps."""

    def __init__(self, dimensions: int = 3) -> None:
        self.action_space = spaces.Box(-1, 1, (dimensions,))
        self.observation_space = spaces.Dict(achieved_goal=self.action_space, desired_goal=self.action_space)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        """Draw a new position and a new goal."""
        super().reset(seed=seed)
        self.position, self.goal = self.np_random.uniform(-1, 1, (2, *self.action_space.shape))
        self.steps = 0
        return self._observe(), {}

    def step(self, action: np.ndarray) -> tuple[dict, float, bool, bool, dict]:
        """Move the point, and end the episode if it has arrived."""
        self.position, self.steps = np.clip(self.position + 0.2 * action, -1, 1), self.steps + 1
        reward = float(self.compute_reward(self.position, self.goal, {}))
        return self._observe(), reward, reward == 1, self.steps == 20, {"is_success": reward == 1}

    def compute_reward(self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: dict) -> np.ndarray:
        """Return the reward for a pair of goals, or for each pair of a batch."""
        return 1.0 * (np.linalg.norm(achieved_goal - desired_goal, axis=-1) < 0.2)

    def _observe(self) -> dict:
        return {"achieved_goal": np.float32(self.position), "desired_goal": np.float32(self.goal)}
