"""A pole balanced on a cart (Barto, Sutton and Anderson 1983), with the constants of CartPole-v1."""

import math

import numpy as np
from gymnasium import spaces
from numba import njit

from whyrl.core.colours import BLUE, GREY, ORANGE
from whyrl.core.variables import Variables
from whyrl.envs.simulators.canvas import Canvas
from whyrl.envs.simulators.physics import Physics, advance_signature, observe_state, recover_state

GRAVITY, FORCE, DT = 9.8, 10.0, 0.02
POLE_MASS, TOTAL_MASS, HALF_LENGTH = 0.1, 1.1, 0.5
MAX_POSITION, MAX_ANGLE = 2.4, math.radians(12)


@njit(advance_signature("int64"), cache=True, error_model="numpy")
def advance(
    state: np.ndarray, action: np.ndarray, parameters: np.ndarray, reward: np.ndarray, terminated: np.ndarray
) -> None:
    """Take one Euler step of every cart and pole, in place."""
    sutton_barto_reward = parameters[0] != 0
    for row in range(len(state)):
        position, velocity = state[row, 0], state[row, 1]
        angle, angular_velocity = state[row, 2], state[row, 3]
        sine, cosine = math.sin(angle), math.cos(angle)
        force = FORCE if action[row, 0] == 1 else -FORCE
        force_per_mass = (force + POLE_MASS * HALF_LENGTH * angular_velocity**2 * sine) / TOTAL_MASS
        inertia = HALF_LENGTH * (4 / 3 - POLE_MASS * cosine**2 / TOTAL_MASS)
        angular_acceleration = (GRAVITY * sine - cosine * force_per_mass) / inertia
        acceleration = force_per_mass - POLE_MASS * HALF_LENGTH * angular_acceleration * cosine / TOTAL_MASS
        state[row, 0] = position + DT * velocity
        state[row, 1] = velocity + DT * acceleration
        state[row, 2] = angle + DT * angular_velocity
        state[row, 3] = angular_velocity + DT * angular_acceleration
        failed = abs(state[row, 0]) > MAX_POSITION or abs(state[row, 2]) > MAX_ANGLE
        terminated[row] = failed
        if sutton_barto_reward:
            reward[row] = -1.0 if failed else 0.0
        else:
            reward[row] = 1.0


def draw(state: np.ndarray) -> np.ndarray:
    """Return a picture of one state."""
    position, _, angle, _ = state
    canvas = Canvas(centre=(0, 0.5), width=5.4)
    canvas.line([(-MAX_POSITION, -0.14), (MAX_POSITION, -0.14)], thickness=0.03, colour=GREY)
    canvas.line([(position - 0.25, 0), (position + 0.25, 0)], thickness=0.25, colour=BLUE)
    tip = (position + math.sin(angle), 0.05 + math.cos(angle))
    canvas.rod((position, 0.05), tip, thickness=0.09, colour=ORANGE)
    return canvas.pixels()


_HIGH = np.array([2 * MAX_POSITION, np.inf, 2 * MAX_ANGLE, np.inf], np.float32)
PHYSICS = Physics(
    variables=Variables(
        ["position", "velocity", "angle", "angle_velocity"],
        action={"action": ("push_left", "push_right")},
        rewards={"upright": lambda: 1.0},
        ends=lambda next_position, next_angle: (
            (abs(next_position) > MAX_POSITION) | (abs(next_angle) > MAX_ANGLE)
        ),
    ),
    observation_space=spaces.Box(-_HIGH, _HIGH),
    action_space=spaces.Discrete(2),
    parameters={"sutton_barto_reward": False},
    start_low=(-0.05,) * 4,
    start_high=(0.05,) * 4,
    time_limit=500,
    frames_per_second=50,
    advance=advance,
    observe=observe_state,
    recover=recover_state,
    draw=draw,
)
