"""A car too weak to climb without a run-up (Moore 1990), with the constants of MountainCar-v0."""

import math

import numpy as np
from gymnasium import spaces
from numba import njit

from whyrl.core.colours import BLUE, GREY, INK, ORANGE
from whyrl.core.variables import Variables
from whyrl.envs.simulators.canvas import Canvas
from whyrl.envs.simulators.physics import Physics, advance_signature, observe_state, recover_state

LEFT_WALL, RIGHT_END, GOAL = -1.2, 0.6, 0.5
FORCE, GRAVITY, MAX_SPEED = 0.001, 0.0025, 0.07


@njit(advance_signature("int64"), cache=True)
def advance(
    state: np.ndarray, action: np.ndarray, parameters: np.ndarray, reward: np.ndarray, terminated: np.ndarray
) -> None:
    """Take one step of every car, in place."""
    goal_velocity = parameters[0]
    for row in range(len(state)):
        acceleration = (action[row, 0] - 1) * FORCE - GRAVITY * math.cos(3 * state[row, 0])
        velocity = min(max(state[row, 1] + acceleration, -MAX_SPEED), MAX_SPEED)
        position = min(max(state[row, 0] + velocity, LEFT_WALL), RIGHT_END)
        if position == LEFT_WALL:
            velocity = max(velocity, 0.0)
        state[row, 0], state[row, 1] = position, velocity
        terminated[row] = position >= GOAL and velocity >= goal_velocity
        reward[row] = -1.0


def draw(state: np.ndarray) -> np.ndarray:
    """Return a picture of one state."""

    def road(x: float, lift: float = 0.0) -> tuple[float, float]:
        return x, 0.45 * math.sin(3 * x) + lift

    canvas = Canvas(centre=(-0.3, 0.08), width=2.0)
    canvas.line(map(road, np.linspace(LEFT_WALL, RIGHT_END, 90)), thickness=0.012, colour=GREY)
    canvas.line([road(GOAL), road(GOAL, 0.18)], thickness=0.008, colour=INK)
    flag_x, flag_y = road(GOAL, 0.155)
    canvas.line([(flag_x, flag_y), (flag_x + 0.08, flag_y)], thickness=0.05, colour=ORANGE)
    incline = math.atan(1.35 * math.cos(3 * state[0]))

    def on_car(ahead: float, above: float) -> tuple[float, float]:
        x, y = road(state[0])
        sine, cosine = math.sin(incline), math.cos(incline)
        return x + ahead * cosine - above * sine, y + ahead * sine + above * cosine

    canvas.line([on_car(-0.07, 0.06), on_car(0.07, 0.06)], thickness=0.055, colour=BLUE)
    for axle in (-0.04, 0.04):
        canvas.disc(on_car(axle, 0.026), radius=0.02, colour=INK)
    return canvas.pixels()


PHYSICS = Physics(
    variables=Variables(
        ["position", "velocity"],
        action={"action": ("push_left", "coast", "push_right")},
        rewards={"time": lambda: -1.0},
        ends=lambda next_position, next_velocity: (next_position >= GOAL) & (next_velocity >= 0),
    ),
    observation_space=spaces.Box(
        np.array([LEFT_WALL, -MAX_SPEED], np.float32), np.array([RIGHT_END, MAX_SPEED], np.float32)
    ),
    action_space=spaces.Discrete(3),
    parameters={"goal_velocity": 0.0},
    start_low=(-0.6, 0.0),
    start_high=(-0.4, 0.0),
    time_limit=200,
    frames_per_second=30,
    advance=advance,
    observe=observe_state,
    recover=recover_state,
    draw=draw,
)
