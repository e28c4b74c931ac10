"""A pendulum to swing up and hold, with the constants of Pendulum-v1. The angle is 0 when upright."""

import math

import numpy as np
from gymnasium import spaces
from numba import njit

from whyrl.core.colours import BLUE
from whyrl.core.variables import Variables
from whyrl.envs.simulators.canvas import Canvas
from whyrl.envs.simulators.physics import Physics, advance_signature

SECONDS, TOP_SPIN, TOP_TORQUE = 0.05, 8.0, 2.0


@njit(advance_signature("float32"), cache=True)
def advance(
    state: np.ndarray, action: np.ndarray, parameters: np.ndarray, reward: np.ndarray, terminated: np.ndarray
) -> None:
    gravity = parameters[0]
    for copy in range(len(state)):
        angle, spin = state[copy, 0], state[copy, 1]
        torque = min(max(action[copy, 0], -TOP_TORQUE), TOP_TORQUE)
        tilt = (angle + math.pi) % math.tau - math.pi
        reward[copy] = -(tilt**2 + 0.1 * spin**2 + 0.001 * torque**2)
        spin += (1.5 * gravity * math.sin(angle) + 3 * torque) * SECONDS  # a rod of unit mass and length
        spin = min(max(spin, -TOP_SPIN), TOP_SPIN)
        state[copy, 0], state[copy, 1] = angle + spin * SECONDS, spin
        terminated[copy] = False


@njit("float32[:, ::1](float64[:, ::1])", cache=True)
def observe(state: np.ndarray) -> np.ndarray:
    obs = np.empty((len(state), 3), np.float32)
    for copy in range(len(state)):
        obs[copy, 0], obs[copy, 1] = math.cos(state[copy, 0]), math.sin(state[copy, 0])
        obs[copy, 2] = state[copy, 1]
    return obs


def recover(obs: np.ndarray) -> np.ndarray:
    return np.column_stack((np.arctan2(obs[:, 1], obs[:, 0]), obs[:, 2]))


def draw(state: np.ndarray) -> np.ndarray:
    canvas = Canvas(centre=(0, 0), width=3.8)
    canvas.rod((0, 0), (-math.sin(state[0]), math.cos(state[0])), thickness=0.18, colour=BLUE)
    return canvas.pixels()


_HIGH = np.array([1, 1, TOP_SPIN], np.float32)
PHYSICS = Physics(
    variables=Variables(
        ["cos_angle", "sin_angle", "angular_velocity"],
        rewards={
            "tilt": lambda cos_angle, sin_angle: -(np.arctan2(sin_angle, cos_angle) ** 2),
            "spin": lambda angular_velocity: -0.1 * angular_velocity**2,
            "effort": lambda action: -0.001 * action**2,
        },
        ends=lambda: False,
    ),
    observation_space=spaces.Box(-_HIGH, _HIGH),
    action_space=spaces.Box(-TOP_TORQUE, TOP_TORQUE, (1,)),
    parameters={"g": 10.0},
    start_low=(-math.pi, -1.0),
    start_high=(math.pi, 1.0),
    time_limit=200,
    frames_per_second=20,
    advance=advance,
    observe=observe,
    recover=recover,
    draw=draw,
)
