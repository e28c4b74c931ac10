"""An environment of your own: a Dict observation in real units, actions -1, 0 and 1, and an action mask.

whyrl check examples/thermostat.py:Thermostat
whyrl train ppo examples/thermostat.py:Thermostat --env-arg target=19 --out runs/room
whyrl eval examples/thermostat.py:by_hand --env examples/thermostat.py:Thermostat --env-arg target=19
whyrl eval runs/room
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces


class Thermostat(gymnasium.Env):
    """Each step turns a heater down, leaves it or turns it up. The room's temperature responds slowly."""

    observation_space = spaces.Dict(
        {
            "too_warm_by": spaces.Box(-60, 60, (), np.float64),
            "outside": spaces.Box(-10, 15, (), np.float64),
            "heater": spaces.Discrete(5),
        }
    )
    action_space = spaces.Discrete(3, start=-1)

    def __init__(self, target: float = 21.0) -> None:
        self.target = target

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[dict, dict]:
        """Start an episode with random temperatures and the heater off."""
        super().reset(seed=seed)
        self.room, self.outside = self.np_random.uniform(14, 26), self.np_random.uniform(-10, 15)
        self.heater, self.time = 0, 0
        return self._observe(), {}

    def step(self, action: int) -> tuple[dict, float, bool, bool, dict]:
        """Adjust the heater. The reward is minus the distance from the target temperature."""
        self.heater += action
        self.room += 0.5 * self.heater - 0.05 * (self.room - self.outside) + self.np_random.normal(0, 0.05)
        self.time += 1
        return self._observe(), -abs(self.room - self.target), False, self.time == 60, {}

    def action_masks(self) -> list[bool]:
        """Return whether each of the actions -1, 0 and 1 is legal."""
        return [self.heater > 0, True, self.heater < 4]

    def _observe(self) -> dict:
        return {"too_warm_by": self.room - self.target, "outside": self.outside, "heater": self.heater}


def by_hand(observation: dict, action_mask: list[bool]) -> int:
    """Turn the heater down if the room is too warm, and up otherwise."""
    action = -1 if observation["too_warm_by"] > 0 else 1
    return action if action_mask[action + 1] else 0
