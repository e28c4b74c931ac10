"""A pendulum to swing up and hold, with the constants of Pendulum-v1. The angle is 0 when upright."""

import math

import numpy as np
from gymnasium import spaces
from numba import njit

from whyrl.core.colours import BLUE
from whyrl.core.variables import Variables
from whyrl.envs.simulators.canvas import Canvas
from whyrl.envs.simulators.physics import Physics, advance_signature

DT, MAX_SPEED, MAX_TORQUE = 0.05, 8.0, 2.0


@njit(advance_signature("float32"), cache=True)
def advance(
    state: np.ndarray, action: np.ndarray, parameters: np.ndarray, reward: np.ndarray, terminated: np.ndarray
) -> None:
    """Take one step of every pendulum, in place. A state is (angle, angular velocity)."""
    gravity = parameters[0]
    for row in range(len(state)):
        angle, velocity = state[row, 0], state[row, 1]
        torque = min(max(action[row, 0], -MAX_TORQUE), MAX_TORQUE)
        wrapped_angle = (angle + math.pi) % math.tau - math.pi
        reward[row] = -(wrapped_angle**2 + 0.1 * velocity**2 + 0.001 * torque**2)
        velocity += (1.5 * gravity * math.sin(angle) + 3 * torque) * DT  # a rod of unit mass and length
        velocity = min(max(velocity, -MAX_SPEED), MAX_SPEED)
        state[row, 0], state[row, 1] = angle + velocity * DT, velocity
        terminated[row] = False


@njit("float32[:, ::1](float64[:, ::1])", cache=True)
def observe(state: np.ndarray) -> np.ndarray:
    """Return the observations [num_envs, 3]: the angle's cosine and sine, and the angular velocity."""
    obs = np.empty((len(state), 3), np.float32)
    for row in range(len(state)):
        obs[row, 0], obs[row, 1] = math.cos(state[row, 0]), math.sin(state[row, 0])
        obs[row, 2] = state[row, 1]
    return obs


def recover(obs: np.ndarray) -> np.ndarray:
    """Return the states [num_envs, 2] that the observations show."""
    return np.column_stack((np.arctan2(obs[:, 1], obs[:, 0]), obs[:, 2]))


def draw(state: np.ndarray) -> np.ndarray:
    """Return a picture of one state."""
    canvas = Canvas(centre=(0, 0), width=3.8)
    canvas.rod((0, 0), (-math.sin(state[0]), math.cos(state[0])), thickness=0.18, colour=BLUE)
    return canvas.pixels()


_HIGH = np.array([1, 1, MAX_SPEED], np.float32)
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
    action_space=spaces.Box(-MAX_TORQUE, MAX_TORQUE, (1,)),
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
