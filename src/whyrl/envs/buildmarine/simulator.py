"""The mini-game's economy, tick by tick. It follows published costs and times, and is not calibrated."""

import numpy as np
from numba import njit

from whyrl.core.colours import BLUE, GREY, INK, ORANGE, SERIES
from whyrl.envs.buildmarine import macros
from whyrl.envs.buildmarine.macros import BARRACKS, COSTS, DEPOT, MARINE, NONE, WORKER, order_count
from whyrl.envs.simulators.canvas import Canvas
from whyrl.envs.simulators.physics import Physics, advance_signature

# The state: what is observed, then idle builders, their ticks from the minerals, and hundredths mined.
WORKERS, MARINES, BARRACKS_BUILT, DEPOTS, MONEY, TICK, IDLE, WALK, CARRIED = range(9)
BUILD_TICKS = (0, 34, 50, 130, 60)
WALK_TICKS = (0, 0, 0, 5, 10)
_LOAD = 5  # minerals
_START = (12, 0, 0, 0, 50, 0, 0, 0, 0)


@njit("void(float64[::1], int64)", cache=True)
def _mine(state: np.ndarray, miners: int) -> None:
    """One tick. The first 16 miners have a patch to share with one other, and the next 8 with two."""
    state[CARRIED] += 35 * min(miners, 16) + 15 * min(max(miners - 16, 0), 8)
    loads = state[CARRIED] // (100 * _LOAD)
    state[MONEY] += _LOAD * loads
    state[CARRIED] -= 100 * _LOAD * loads
    state[TICK] += 1


@njit("int64(float64[::1], int64)", cache=True)
def _max_units_allowed(state: np.ndarray, action: int) -> int:
    affordable = int(state[MONEY]) // COSTS[action]
    if action in (WORKER, MARINE):
        return min(affordable, int(min(200, 15 + 8 * state[DEPOTS]) - state[WORKERS] - state[MARINES]))
    return affordable if action == DEPOT or state[DEPOTS] > 0 else 0


@njit("void(float64[::1], int64)", cache=True)
def _apply_macro_action(state: np.ndarray, action: int) -> None:
    workers, idle, walk = int(state[WORKERS]), int(state[IDLE]), int(state[WALK])
    made = builders = due = 0
    if action != NONE:
        wanted = order_count(action, int(state[MONEY]), int(state[BARRACKS_BUILT]), int(state[DEPOTS]))
        _mine(state, workers - idle)  # selecting
        made = min(wanted, _max_units_allowed(state, action))
        builders = made if action in (BARRACKS, DEPOT) else 0
        due = int(state[TICK]) + WALK_TICKS[action] + BUILD_TICKS[action] if made else 0
        state[MONEY] -= made * COSTS[action]
        if made or not wanted:  # An order that the game does not offer is dropped, and takes no time.
            _mine(state, workers - idle - builders)
    if idle:
        _mine(state, workers - idle - builders)  # selecting them; the order itself begins their walk
    back_at = int(state[TICK]) + walk
    end = max(int(state[TICK]) + (idle > 0) + macros.WAIT_TICKS, due)
    while state[TICK] < end:
        _mine(state, workers - builders - (idle if state[TICK] < back_at else 0))
    if made:
        state[action - WORKER] += made
    state[IDLE], state[WALK] = builders, WALK_TICKS[action] * (builders > 0)


@njit(advance_signature("int64"), cache=True)
def advance(
    state: np.ndarray, action: np.ndarray, parameters: np.ndarray, reward: np.ndarray, terminated: np.ndarray
) -> None:
    for copy in range(len(state)):
        before = state[copy, MARINES]
        _apply_macro_action(state[copy], action[copy, 0])
        reward[copy], terminated[copy] = state[copy, MARINES] - before, state[copy, TICK] >= macros.LAST_TICK


def observe(state: np.ndarray) -> np.ndarray:
    return state[:, :IDLE].astype(np.float32)


def recover(obs: np.ndarray) -> np.ndarray:
    """As if no builder were idle, which an observation does not tell."""
    return np.pad(obs, ((0, 0), (0, len(_START) - IDLE)))


def draw(state: np.ndarray) -> np.ndarray:
    """From the top: time, money, then workers, depots, barracks and marines."""
    canvas = Canvas(centre=(14.5, -9.5), width=33)
    for height, share, colour in (
        (0, state[TICK] / macros.LAST_TICK, GREY),
        (-1.5, state[MONEY] / 1500, ORANGE),
    ):
        canvas.line([(-0.4, height), (-0.3 + 29.7 * min(share, 1), height)], thickness=0.8, colour=colour)
    groups = (
        (WORKERS, -3.5, BLUE),
        (DEPOTS, -7, INK),
        (BARRACKS_BUILT, -9, SERIES[3]),
        (MARINES, -12, SERIES[2]),
    )
    for entry, top, colour in groups:
        for unit in range(int(state[entry])):
            canvas.disc((unit % 30, top - unit // 30), radius=0.4, colour=colour)
    return canvas.pixels()


PHYSICS = Physics(
    variables=macros.VARIABLES,
    observation_space=macros.OBSERVATION_SPACE,
    action_space=macros.ACTION_SPACE,
    parameters={},
    start_low=_START,
    start_high=_START,
    time_limit=macros.MAX_EPISODE_STEPS,
    frames_per_second=3,
    advance=advance,
    observe=observe,
    recover=recover,
    draw=draw,
)
