"""The simulator and the hand-written controller of the tutorial in README.md. Neither depends on whyrl."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

NOTCHES, COOLANT_KELVIN, MINUTES = 6, 278.0, 80


class Fermenter(gymnasium.Env):
    """Yeast heats a vat. Each minute the coolant valve turns by a notch, or stays. Coolant costs money."""

    observation_space = spaces.Dict(
        {
            "vat": spaces.Dict(
                {"kelvin": spaces.Box(270, 330, (), np.float64), "watts": spaces.Box(0, 9000, (), np.float64)}
            ),
            "jacket": spaces.Dict(
                {
                    "kelvin": spaces.Box(270, 330, (), np.float64),
                    "notch": spaces.Box(0, NOTCHES, (), np.int64),
                }
            ),
        }
    )
    action_space = spaces.Discrete(3, start=-1)

    def __init__(self, target: float = 293.0, dropout: float = 0.002) -> None:
        self.target, self.dropout = target, dropout

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[dict, dict]:
        """Start an episode near the target temperature, with the valve closed."""
        super().reset(seed=seed)
        self.vat = self.jacket = self.target + self.np_random.uniform(-3, 3)
        self.watts, self.notch, self.minute = self.np_random.uniform(1000, 5000), 0, 0
        return self._readings(self.vat), {}

    def step(self, action: int) -> tuple[dict, float, bool, bool, dict]:
        """Turn the valve, and simulate one minute."""
        heat_flow = 0.1 * (self.vat - self.jacket)
        self.vat += self.watts / 10_000 - heat_flow
        self.notch += action
        self.jacket += 2 * heat_flow - 0.025 * self.notch * (self.jacket - COOLANT_KELVIN)
        self.watts = float(np.clip(self.watts + self.np_random.normal(0, 100), 500, 6000))
        self.minute += 1
        reward = -abs(self.vat - self.target) - 0.02 * self.notch
        thermometer = np.nan if self.np_random.random() < self.dropout else self.vat
        return self._readings(thermometer), reward, False, self.minute == MINUTES, {}

    def action_masks(self) -> list[bool]:
        """Return whether each of the actions -1, 0 and 1 is legal."""
        return [self.notch > 0, True, self.notch < NOTCHES]

    def _readings(self, thermometer: float) -> dict:
        return {
            "vat": {"kelvin": thermometer, "watts": self.watts},
            "jacket": {"kelvin": self.jacket, "notch": self.notch},
        }


class Held(gymnasium.ObservationWrapper):
    """The fermenter, with each missing temperature replaced by the previous reading."""

    def __init__(self, **kwargs: float) -> None:
        super().__init__(Fermenter(**kwargs))

    def observation(self, observation: dict) -> dict:
        """Fill in the temperature if it is missing."""
        if np.isnan(observation["vat"]["kelvin"]):
            observation["vat"]["kelvin"] = self.last
        self.last = observation["vat"]["kelvin"]
        return observation


def by_hand(observation: dict, action_mask: list[bool]) -> int:
    """Open the valve in proportion to how far the vat is above 291 K."""
    wanted = round(2 + 2 * (observation["vat"]["kelvin"] - 291))
    action = int(np.sign(wanted - observation["jacket"]["notch"]))
    return action if action_mask[action + 1] else 0
