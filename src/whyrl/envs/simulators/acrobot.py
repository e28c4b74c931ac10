"""Two hanging links with a motor at the elbow (Sutton 1996), with the constants of Acrobot-v1."""

import math

import numpy as np
from gymnasium import spaces
from numba import njit

from whyrl.core.colours import BLUE, GREY, ORANGE
from whyrl.core.variables import Variables
from whyrl.envs.simulators.canvas import Canvas
from whyrl.envs.simulators.physics import Physics, advance_signature

GRAVITY, SECONDS = 9.8, 0.2
TOP_SHOULDER_SPIN, TOP_ELBOW_SPIN = 4 * math.pi, 9 * math.pi

_Four = tuple[float, float, float, float]


@njit(cache=True, error_model="numpy")
def _rates(at: _Four, torque: float) -> _Four:
    """Solves M a = f for links of unit mass, length and inertia, each with its centre half way along."""
    shoulder, elbow, shoulder_spin, elbow_spin = at
    sine, cosine = math.sin(elbow), math.cos(elbow)
    whole, shared, lower = 3.5 + cosine, 1.25 + 0.5 * cosine, 1.25
    lower_weight = 0.5 * GRAVITY * math.sin(shoulder + elbow)
    coriolis = sine * elbow_spin * (0.5 * elbow_spin + shoulder_spin)
    on_shoulder = coriolis - 1.5 * GRAVITY * math.sin(shoulder) - lower_weight
    on_elbow = torque - 0.5 * sine * shoulder_spin**2 - lower_weight
    determinant = whole * lower - shared**2
    return (
        shoulder_spin,
        elbow_spin,
        (lower * on_shoulder - shared * on_elbow) / determinant,
        (whole * on_elbow - shared * on_shoulder) / determinant,
    )


@njit(cache=True)
def _moved(at: _Four, rate: _Four, time: float) -> _Four:
    return at[0] + time * rate[0], at[1] + time * rate[1], at[2] + time * rate[2], at[3] + time * rate[3]


@njit(advance_signature("int64"), cache=True)
def advance(
    state: np.ndarray, action: np.ndarray, parameters: np.ndarray, reward: np.ndarray, terminated: np.ndarray
) -> None:
    for copy in range(len(state)):
        start, torque = (
            (state[copy, 0], state[copy, 1], state[copy, 2], state[copy, 3]),
            action[copy, 0] - 1.0,
        )
        first = _rates(start, torque)  # the four slopes of a Runge-Kutta step
        second = _rates(_moved(start, first, SECONDS / 2), torque)
        third = _rates(_moved(start, second, SECONDS / 2), torque)
        fourth = _rates(_moved(start, third, SECONDS), torque)
        for entry in range(4):
            state[copy, entry] += (
                SECONDS / 6 * (first[entry] + 2 * (second[entry] + third[entry]) + fourth[entry])
            )
        for entry, top_spin in enumerate((TOP_SHOULDER_SPIN, TOP_ELBOW_SPIN)):
            state[copy, entry] = (state[copy, entry] + math.pi) % math.tau - math.pi
            state[copy, entry + 2] = min(max(state[copy, entry + 2], -top_spin), top_spin)
        tip_height = -math.cos(state[copy, 0]) - math.cos(state[copy, 0] + state[copy, 1])
        terminated[copy] = tip_height > 1
        reward[copy] = 0.0 if terminated[copy] else -1.0


@njit("float32[:, ::1](float64[:, ::1])", cache=True)
def observe(state: np.ndarray) -> np.ndarray:
    obs = np.empty((len(state), 6), np.float32)
    for copy in range(len(state)):
        for joint in range(2):
            obs[copy, 2 * joint] = math.cos(state[copy, joint])
            obs[copy, 2 * joint + 1] = math.sin(state[copy, joint])
            obs[copy, 4 + joint] = state[copy, 2 + joint]
    return obs


def recover(obs: np.ndarray) -> np.ndarray:
    return np.column_stack((np.arctan2(obs[:, 1:4:2], obs[:, 0:4:2]), obs[:, 4:]))


def draw(state: np.ndarray) -> np.ndarray:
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


_HIGH = np.array([1, 1, 1, 1, TOP_SHOULDER_SPIN, TOP_ELBOW_SPIN], np.float32)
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
