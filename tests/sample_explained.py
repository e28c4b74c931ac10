"""Unusual environments that `explain`, `discover` and `export` must accept unchanged."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Doors(gymnasium.Env):
    """Door d pays d and leads to room d, where it is locked. The mask is a key of the observation."""

    observation_space = spaces.Dict(action_mask=spaces.MultiBinary(3), room=spaces.Discrete(3))
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        self.time, self.room = 0, 0
        return self.observe(), {}

    def step(self, action):
        assert action != self.room, "a locked door was taken"
        self.time, self.room = self.time + 1, int(action)
        return self.observe(), float(action), False, self.time == 4, {}

    def observe(self):
        return {"action_mask": np.int8(np.arange(3) != self.room), "room": self.room}


class Orders(gymnasium.Env):
    """The text says which action pays 1."""

    observation_space = spaces.Dict(order=spaces.Text(5), queue=spaces.Sequence(spaces.Discrete(2)))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.paying_action = int(self.np_random.integers(2))
        return {"order": ("left", "right")[self.paying_action], "queue": (1, 0)}, {}

    def step(self, action):
        return {"order": "done", "queue": ()}, float(action == self.paying_action), True, False, {}


class OnlyOne(gymnasium.Env):
    """Action 1 pays 1. A second instance cannot be made while one is open."""

    observation_space, action_space, is_open = spaces.Box(-1, 1, (2,)), spaces.Discrete(2), False

    def __init__(self):
        if OnlyOne.is_open:
            raise RuntimeError("The simulator is running already")
        OnlyOne.is_open = True

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.x = 0, self.np_random.uniform(-1, 1, 2).astype(np.float32)
        return self.x, {}

    def step(self, action):
        self.time, self.x = self.time + 1, self.x / 2
        return self.x, float(action), False, self.time == 5, {}

    def snapshot(self):
        return self.time, self.x

    def restore(self, snapshot):
        self.time, self.x = snapshot

    def close(self):
        OnlyOne.is_open = False


class OnlyOneCamera(OnlyOne):
    """The same, seen through an image, and with no time limit of its own."""

    observation_space = spaces.Box(0, 255, (8, 8, 3), np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.image(), {}

    def step(self, action):
        _, reward, *_ = super().step(action)
        return self.image(), reward, False, False, {}

    def image(self):
        return np.full((8, 8, 3), self.time, np.uint8)
