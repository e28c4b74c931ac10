"""Environments with goals, in the manner of Gymnasium-Robotics."""

import gymnasium
import numpy as np
from gymnasium import spaces


class GoalEnv(gymnasium.Env):
    """Pays 1 and ends when the state is the goal. A subclass says how the state moves."""

    def __init__(self, goal_space, action_space, limit):
        keys = ("observation", "achieved_goal", "desired_goal")
        self.observation_space = spaces.Dict(dict.fromkeys(keys, goal_space))
        self.action_space, self.limit = action_space, limit

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.goal, self.steps = self.draw(), self.draw(), 0
        return self.observe(), {}

    def step(self, action):
        self.state, self.steps = self.move(action), self.steps + 1
        reward = float(self.compute_reward(self.state, self.goal, {"pay": 1.0}))
        return self.observe(), reward, reward == 1, self.steps == self.limit, {"pay": 1.0}

    def observe(self):
        return {"observation": self.state, "achieved_goal": self.state, "desired_goal": self.goal}


class BitFlip(GoalEnv):
    """The task of the hindsight paper: flip one bit at a time until all of them match the goal."""

    def __init__(self, bits=10):
        super().__init__(spaces.MultiBinary(bits), spaces.Discrete(bits), limit=bits)

    def draw(self):
        return self.np_random.integers(2, size=self.limit, dtype=np.int8)

    def move(self, action):
        return self.state ^ (np.arange(self.limit) == action)

    def compute_reward(self, achieved_goal, desired_goal, info):
        return (achieved_goal == desired_goal).all(-1).astype(float)


class PointMass(GoalEnv):
    """A point that must come close to its goal."""

    def __init__(self, size=2):
        super().__init__(spaces.Box(-1, 1, (size,)), spaces.Box(-1, 1, (size,)), limit=20)

    def draw(self):
        return self.np_random.uniform(-1, 1, self.action_space.shape).astype(np.float32)

    def move(self, action):
        return (self.state + 0.2 * action).clip(-1, 1)

    def compute_reward(self, achieved_goal, desired_goal, info):
        return (np.linalg.norm(achieved_goal - desired_goal, axis=-1) < 0.2).astype(float)


class Ring(GoalEnv):
    """Discrete goals on a ring, with a `compute_reward` that takes no batch and reads `info`."""

    def __init__(self):
        super().__init__(spaces.Discrete(9, start=1), spaces.Discrete(2), limit=6)

    def draw(self):
        return int(self.np_random.integers(1, 10))

    def move(self, action):
        return (self.state - 2 + 2 * action) % 9 + 1

    def compute_reward(self, achieved_goal, desired_goal, info):
        return info["pay"] if achieved_goal == desired_goal else 0.0
