"""Gymnasium's LunarLander, with its variables and the seven terms of its reward declared."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from whyrl.core.variables import Rule, Variables
from whyrl.envs.factory import EnvFactory
from whyrl.envs.gym.factories import gymnasium_factory

_MAIN_FUEL, _SIDE_FUEL = 0.3, 0.03
_MOTION = dict.fromkeys(["x", "y", "vx", "vy", "angle", "v_angle"], float)

# On the last step Gymnasium pays only 100 or -100, so `~(crash | rest)` switches the other terms off.
_REWARDS: dict[str, Rule] = {
    "getting close": lambda x, y, next_x, next_y, crash, rest: (
        100 * (np.hypot(x, y) - np.hypot(next_x, next_y)) * ~(crash | rest)
    ),
    "slowing down": lambda vx, vy, next_vx, next_vy, crash, rest: (
        100 * (np.hypot(vx, vy) - np.hypot(next_vx, next_vy)) * ~(crash | rest)
    ),
    "balancing": lambda angle, next_angle, crash, rest: (
        100 * (abs(angle) - abs(next_angle)) * ~(crash | rest)
    ),
    "landed legs": lambda left_leg, right_leg, next_left_leg, next_right_leg, crash, rest: (
        (10 * next_left_leg + 10 * next_right_leg - 10 * left_leg - 10 * right_leg) * ~(crash | rest)
    ),
    "fuel cost": lambda fuel_cost, crash, rest: -fuel_cost * ~(crash | rest),
    "resting": lambda rest, crash: 100 * (rest & ~crash),
    "crash": lambda crash: -100 * crash,
}


class LunarLanderVariables(gymnasium.Wrapper):
    """Declares the lander's `variables`, and adds `crash`, `rest` and `fuel_cost` to each `info`."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self._has_throttles = isinstance(env.action_space, spaces.Box)
        engines = {"action": ("noop", "left", "main", "right")}
        self.variables = Variables(
            _MOTION | {"left_leg": bool, "right_leg": bool},
            action=["main_engine", "lateral_engine"] if self._has_throttles else engines,
            outcomes={"crash": bool, "rest": bool, "fuel_cost": float},
            rewards=_REWARDS,
            ends=lambda crash, rest: crash | rest,
        )

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict]:
        """Take one step, and add its outcomes to `info`."""
        observation, reward, terminated, truncated, info = self.env.step(action)
        rest = terminated and float(reward) > 0
        outcomes = {"crash": terminated and not rest, "rest": rest, "fuel_cost": self._fuel_cost(action)}
        return observation, reward, terminated, truncated, info | outcomes

    def _fuel_cost(self, action: Any) -> float:
        if not self._has_throttles:
            return (0.0, _SIDE_FUEL, _MAIN_FUEL, _SIDE_FUEL)[action]
        main, side = min(float(action[0]), 1.0), min(abs(float(action[1])), 1.0)
        main_cost = _MAIN_FUEL * (main + 1) / 2 if main > 0 else 0.0
        side_cost = _SIDE_FUEL * side if side > 0.5 else 0.0
        return main_cost + side_cost


def env_factory(name: str, args: dict[str, Any], max_episode_steps: int | None) -> EnvFactory:
    """Return the factory of a LunarLander id, wrapped in `LunarLanderVariables`."""
    plain = gymnasium_factory(name, args, max_episode_steps)
    return replace(plain, constructor=partial(_make_wrapped, plain.constructor))


def _make_wrapped(make: Callable[..., gymnasium.Env], /, **args: Any) -> LunarLanderVariables:
    return LunarLanderVariables(make(**args))
