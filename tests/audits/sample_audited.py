"""Environments and controllers whose failures, limits and rules are known."""

import gymnasium
import numpy as np
from gymnasium import spaces

import whyrl


class Oven(gymnasium.Env):
    """Each step adds `gain` to the heat if the heater is on, and else takes 1 away. Staying below 10 pays.

    It starts between 0 and `hottest`, and from 12 it burns. The dial is noise, and `colour` does nothing.
    """

    observation_space, action_space = spaces.Box(-50, 50, (2,), np.float64), spaces.Discrete(2)
    variables = whyrl.Variables(["heat", "dial"], action={"heater": ["off", "on"]})

    def __init__(self, gain=1.0, hottest=6.0, colour=0, password=""):
        self.gain, self.hottest = gain, hottest

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.heat = 0, self.np_random.uniform(0, self.hottest)
        return np.array([self.heat, self.np_random.random()]), {}

    def step(self, action):
        self.time, self.heat = self.time + 1, self.heat + (self.gain if action else -1)
        reward, burns = 1.0 - abs(self.heat - 7) / 7, self.heat >= 12
        info = {"power": 2.0 * action, "is_success": not burns}
        return np.array([self.heat, self.np_random.random()]), reward, burns, self.time == 20, info


class RareStart(Oven):
    """One start in 2,000 is so hot that it burns at once."""

    def reset(self, **options):
        observation, info = super().reset(**options)
        self.is_doomed = observation[1] > 0.9995
        return observation, info

    def step(self, action):
        self.heat += 20 * self.is_doomed
        return super().step(action)


class Slider(gymnasium.Env):
    """A continuous action of two parts in a Dict, and an environment that needs arrays."""

    observation_space = spaces.Dict({"x y": spaces.Box(-1, 1, (2,)), "mode": spaces.Discrete(3, start=4)})
    action_space = spaces.Dict(push=spaces.Box(-2, 2, (1,)), gear=spaces.Discrete(2))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.show(), {}

    def step(self, action):
        self.time, wanted = self.time + 1, slide(self.shown)
        reward = -abs(action["push"] - wanted["push"]).sum() - (action["gear"] != wanted["gear"])
        return self.show(), reward, False, self.time == 8, {}

    def show(self):
        self.shown = {
            "x y": np.float32(self.np_random.uniform(-1, 1, 2)),
            "mode": int(self.np_random.integers(4, 7)),
        }
        return self.shown


def thermostat(observation):
    return int(observation[0] <= 7)


def always_on(observation):
    return 1


def slide(observation):
    if observation["mode"] == 5:
        return {"push": np.array([0.5 - observation["x y"][1]]), "gear": 1}
    return {"push": np.array([1.5 * observation["x y"][0]]), "gear": 0}
