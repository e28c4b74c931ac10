"""An environment with a known causal graph and known action values, for testing explanations."""

import gymnasium
import numpy as np
from gymnasium import spaces

import whyrl

GAMMA, STEPS, COST = 0.9, 40, 0.25
# Opening costs COST at once. A step later it adds 1 to the level, which is rewarded and halves at each step.
WORTH_OF_OPENING = GAMMA / (1 - GAMMA / 2) - COST
HOSTILE = "</script><img src=x onerror=alert(1)> $\\x$ [b]"
QUICK = {"steps": 3000, "model_updates": 500, "ensemble_size": 3, "model_hidden": [16], "gamma": GAMMA}
QUICK |= {"calibration_episodes": 9}


class Relay(gymnasium.Env):
    """action -> valve -> level -> reward. The gauge follows the level, and the wind is pure noise."""

    observation_space = spaces.Box(-np.inf, np.inf, (4,))
    action_space = spaces.Discrete(3, start=-1)
    variables = whyrl.Variables(
        ["valve", "level", "gauge", "wind"],
        action={"tap": ["shut", "open", "locked"]},
        rewards={"water": lambda next_level: next_level, "effort": lambda tap: -COST * (tap == 0)},
        ends=lambda: False,
    )

    def __init__(self, gain=1.0):
        self.gain = gain

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.state = 0, np.float32([0, self.np_random.uniform(0, 2), 0, 0])
        return self.state, {}

    def step(self, action):
        valve, level, *_ = self.state
        noise, wind = self.np_random.standard_normal(2)
        self.state = np.float32([action == 0, level / 2 + self.gain * valve, level + 0.1 * noise, wind])
        self.time += 1
        return self.state, float(self.state[1] - COST * (action == 0)), False, self.time == STEPS, {}

    def action_masks(self):
        return [True, True, False]


class Undeclared(Relay):
    """The same, with no declared variables."""

    variables = None


class BadlyNamed(Relay):
    """The same, with names that a page, a plot or a terminal could take for markup."""

    variables = whyrl.Variables(
        [HOSTILE, "level", "gauge", "wind"],
        action={"tap": [HOSTILE, "open", "locked"]},
        rewards={HOSTILE: lambda next_level, tap: next_level - COST * (tap == 0)},
        ends=lambda: False,
    )


class Throttled(Relay):
    """Continuous actions: the first sets the valve, and the second does nothing."""

    action_space = spaces.Box(np.float32([0, -5]), np.float32([2, 5]))
    variables = whyrl.Variables(["valve", "level", "gauge", "wind"], action=["flow", "horn"])
    action_masks = None

    def step(self, action):
        *_, truncated, info = super().step(1)
        self.state[0] = action[0]
        return self.state, float(self.state[1]), False, truncated, info


class Sealing(Relay):
    """Ends with a prize once the tap has been shut for WAIT steps, which the observation does not count."""

    PRIZE, WAIT = 20, 6
    variables = whyrl.Variables(
        ["valve", "level", "gauge", "wind"],
        action={"tap": ["shut", "open", "locked"]},
        outcomes={"sealed": bool},
        rewards={"effort": lambda tap: -COST * (tap == 0), "prize": lambda sealed: Sealing.PRIZE * sealed},
        ends=lambda sealed: sealed,
    )

    def reset(self, **options):
        self.shut_for = 0
        return super().reset(**options)

    def step(self, action):
        state, _, _, truncated, _ = super().step(action)
        self.shut_for = (self.shut_for + 1) * (action != 0)
        sealed = bool(self.shut_for == self.WAIT)
        return state, self.PRIZE * sealed - COST * (action == 0), sealed, truncated, {"sealed": sealed}


def by_the_wind(observation):
    """Act on the wind alone, so that two branches of an episode differ only in their first action."""
    return 0 if observation[3] > 0 else -1


def link_effects(explanation):
    names = [(node["variable"], node["step"]) for node in explanation.chain]
    return {(names[link["from"]], names[link["to"]]): link["effect"] for link in explanation.links}
