"""Two hanging links with a motor at the elbow (Sutton 1996), with the constants of Acrobot-v1."""

import math

import numpy as np
from gymnasium import spaces
from numba import njit

from whyrl.core.colours import BLUE, GREY, ORANGE
from whyrl.core.variables import Variables
from whyrl.envs.simulators.canvas import Canvas
from whyrl.envs.simulators.physics import Physics, advance_signature

GRAVITY, DT = 9.8, 0.2
MAX_SHOULDER_SPEED, MAX_ELBOW_SPEED = 4 * math.pi, 9 * math.pi

_State = tuple[float, float, float, float]  # the shoulder's and elbow's angles, then their velocities


@njit(cache=True, error_model="numpy")
def _derivative(state: _State, torque: float) -> _State:
    """Return the time derivative of a state, by solving M a = f for the accelerations.

    The links have unit mass, length and inertia, and each has its centre of mass half way along.
    """
    shoulder, elbow, shoulder_velocity, elbow_velocity = state
    sine, cosine = math.sin(elbow), math.cos(elbow)
    m11, m12, m22 = 3.5 + cosine, 1.25 + 0.5 * cosine, 1.25
    lower_weight = 0.5 * GRAVITY * math.sin(shoulder + elbow)
    coriolis = sine * elbow_velocity * (0.5 * elbow_velocity + shoulder_velocity)
    shoulder_force = coriolis - 1.5 * GRAVITY * math.sin(shoulder) - lower_weight
    elbow_force = torque - 0.5 * sine * shoulder_velocity**2 - lower_weight
    determinant = m11 * m22 - m12**2
    return (
        shoulder_velocity,
        elbow_velocity,
        (m22 * shoulder_force - m12 * elbow_force) / determinant,
        (m11 * elbow_force - m12 * shoulder_force) / determinant,
    )


@njit(cache=True)
def _euler_step(state: _State, derivative: _State, dt: float) -> _State:
    return (
        state[0] + dt * derivative[0],
        state[1] + dt * derivative[1],
        state[2] + dt * derivative[2],
        state[3] + dt * derivative[3],
    )


@njit(advance_signature("int64"), cache=True)
def advance(
    state: np.ndarray, action: np.ndarray, parameters: np.ndarray, reward: np.ndarray, terminated: np.ndarray
) -> None:
    """Take one fourth-order Runge-Kutta step of every acrobot, in place."""
    for row in range(len(state)):
        start = (state[row, 0], state[row, 1], state[row, 2], state[row, 3])
        torque = action[row, 0] - 1.0
        k1 = _derivative(start, torque)
        k2 = _derivative(_euler_step(start, k1, DT / 2), torque)
        k3 = _derivative(_euler_step(start, k2, DT / 2), torque)
        k4 = _derivative(_euler_step(start, k3, DT), torque)
        for entry in range(4):
            state[row, entry] += DT / 6 * (k1[entry] + 2 * (k2[entry] + k3[entry]) + k4[entry])
        for entry, max_speed in enumerate((MAX_SHOULDER_SPEED, MAX_ELBOW_SPEED)):
            state[row, entry] = (state[row, entry] + math.pi) % math.tau - math.pi
            state[row, entry + 2] = min(max(state[row, entry + 2], -max_speed), max_speed)
        tip_height = -math.cos(state[row, 0]) - math.cos(state[row, 0] + state[row, 1])
        terminated[row] = tip_height > 1
        reward[row] = 0.0 if terminated[row] else -1.0


@njit("float32[:, ::1](float64[:, ::1])", cache=True)
def observe(state: np.ndarray) -> np.ndarray:
    """Return the observations [num_envs, 6]: each angle's cosine and sine, then both velocities."""
    obs = np.empty((len(state), 6), np.float32)
    for row in range(len(state)):
        for joint in range(2):
            obs[row, 2 * joint] = math.cos(state[row, joint])
            obs[row, 2 * joint + 1] = math.sin(state[row, joint])
            obs[row, 4 + joint] = state[row, 2 + joint]
    return obs


def recover(obs: np.ndarray) -> np.ndarray:
    """Return the states [num_envs, 4] that the observations show."""
    return np.column_stack((np.arctan2(obs[:, 1:4:2], obs[:, 0:4:2]), obs[:, 4:]))


def draw(state: np.ndarray) -> np.ndarray:
    """Return a picture of one state."""
    elbow = (math.sin(state[0]), -math.cos(state[0]))
    tip = (elbow[0] + math.sin(state[0] + state[1]), elbow[1] - math.cos(state[0] + state[1]))
    canvas = Canvas(centre=(0, 0), width=6.6)
    canvas.line([(-2.5, 1), (2.5, 1)], thickness=0.03, colour=GREY)
    canvas.rod((0, 0), elbow, thickness=0.2, colour=BLUE)
    canvas.rod(elbow, tip, thickness=0.2, colour=ORANGE)
    return canvas.pixels()


def _is_over_the_line(
    next_cos_shoulder: np.ndarray,
    next_sin_shoulder: np.ndarray,
    next_cos_elbow: np.ndarray,
    next_sin_elbow: np.ndarray,
) -> np.ndarray:
    return next_sin_shoulder * next_sin_elbow - next_cos_shoulder * (1 + next_cos_elbow) > 1


_HIGH = np.array([1, 1, 1, 1, MAX_SHOULDER_SPEED, MAX_ELBOW_SPEED], np.float32)
PHYSICS = Physics(
    variables=Variables(
        ["cos_shoulder", "sin_shoulder", "cos_elbow", "sin_elbow", "shoulder_velocity", "elbow_velocity"],
        action={"action": ("torque_negative", "no_torque", "torque_positive")},
        rewards={"time": lambda: -1.0, "over the line": _is_over_the_line},
        ends=_is_over_the_line,
    ),
    observation_space=spaces.Box(-_HIGH, _HIGH),
    action_space=spaces.Discrete(3),
    parameters={},
    start_low=(-0.1,) * 4,
    start_high=(0.1,) * 4,
    time_limit=500,
    frames_per_second=15,
    advance=advance,
    observe=observe,
    recover=recover,
    draw=draw,
)
