"""A simulator of the mini-game's economy. It uses published costs and times, and is not calibrated."""

import numpy as np
from numba import njit

from whyrl.core.colours import BLUE, GREY, INK, ORANGE, SERIES
from whyrl.envs.buildmarine import macros
from whyrl.envs.buildmarine.macros import BARRACKS, COSTS, DEPOT, MARINE, NONE, WORKER, order_count
from whyrl.envs.simulators.canvas import Canvas
from whyrl.envs.simulators.physics import Physics, advance_signature

# The state: what is observed, then the idle builders, the ticks of their walk back to the minerals, and
# the hundredths of a mineral that have been mined but not yet delivered.
WORKERS, MARINES, BARRACKS_BUILT, DEPOTS, MONEY, TICK, IDLE, WALK, CARRIED = range(9)
BUILD_TICKS = (0, 34, 50, 130, 60)
WALK_TICKS = (0, 0, 0, 5, 10)  # Both are indexed by action.
_LOAD = 5  # the minerals in one delivery
_START = (12, 0, 0, 0, 50, 0, 0, 0, 0)


@njit("void(float64[::1], int64)", cache=True)
def _mine(state: np.ndarray, miners: int) -> None:
    """Mine for one tick. The first 16 miners work two to a patch, and the next 8 add less as thirds."""
    state[CARRIED] += 35 * min(miners, 16) + 15 * min(max(miners - 16, 0), 8)
    loads = state[CARRIED] // (100 * _LOAD)
    state[MONEY] += _LOAD * loads
    state[CARRIED] -= 100 * _LOAD * loads
    state[TICK] += 1


@njit("int64(float64[::1], int64)", cache=True)
def _max_units_allowed(state: np.ndarray, action: int) -> int:
    """Return how many units of the action's kind the money, supply and prerequisites allow."""
    affordable = int(state[MONEY]) // COSTS[action]
    if action in (WORKER, MARINE):
        return min(affordable, int(min(200, 15 + 8 * state[DEPOTS]) - state[WORKERS] - state[MARINES]))
    return affordable if action == DEPOT or state[DEPOTS] > 0 else 0


@njit("void(float64[::1], int64)", cache=True)
def _apply_macro_action(state: np.ndarray, action: int) -> None:
    """Run one macro action to its end, tick by tick, in place."""
    workers, idle, walk = int(state[WORKERS]), int(state[IDLE]), int(state[WALK])
    num_made = builders = finish_tick = 0
    if action != NONE:
        num_ordered = order_count(action, int(state[MONEY]), int(state[BARRACKS_BUILT]), int(state[DEPOTS]))
        _mine(state, workers - idle)  # Selecting the producers takes a tick.
        num_made = min(num_ordered, _max_units_allowed(state, action))
        builders = num_made if action in (BARRACKS, DEPOT) else 0
        finish_tick = int(state[TICK]) + WALK_TICKS[action] + BUILD_TICKS[action] if num_made else 0
        state[MONEY] -= num_made * COSTS[action]
        # An order that the game does not offer is dropped, and takes no time.
        if num_made or not num_ordered:
            _mine(state, workers - idle - builders)
    if idle:
        _mine(state, workers - idle - builders)  # Selecting them takes a tick.
    return_tick = int(state[TICK]) + walk
    order_ticks = 1 if idle > 0 else 0  # The order to mine takes a tick, and begins their walk.
    end_tick = max(int(state[TICK]) + order_ticks + macros.WAIT_TICKS, finish_tick)
    while state[TICK] < end_tick:
        _mine(state, workers - builders - (idle if state[TICK] < return_tick else 0))
    if num_made:
        state[action - WORKER] += num_made
    state[IDLE], state[WALK] = builders, WALK_TICKS[action] if builders > 0 else 0


@njit(advance_signature("int64"), cache=True)
def advance(
    state: np.ndarray, action: np.ndarray, parameters: np.ndarray, reward: np.ndarray, terminated: np.ndarray
) -> None:
    """Run one macro action in every game, in place. The reward is the number of new marines."""
    for row in range(len(state)):
        previous_marines = state[row, MARINES]
        _apply_macro_action(state[row], action[row, 0])
        reward[row] = state[row, MARINES] - previous_marines
        terminated[row] = state[row, TICK] >= macros.LAST_TICK


def observe(state: np.ndarray) -> np.ndarray:
    """Return the observed part of the states, [num_envs, 6]."""
    return state[:, :IDLE].astype(np.float32)


def recover(obs: np.ndarray) -> np.ndarray:
    """Return states for the observations, assuming that no builder is idle, which they do not show."""
    return np.pad(obs, ((0, 0), (0, len(_START) - IDLE)))


def draw(state: np.ndarray) -> np.ndarray:
    """Return a picture of one state. From the top: time, money, workers, depots, barracks and marines."""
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
