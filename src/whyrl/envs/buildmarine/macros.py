"""What the simulator and the real game share: the variables, the five macro actions, and their orders.

A macro action selects, gives all its orders at once, sends idle workers back to mine, waits 30 ticks, and
then waits until nothing of the ordered kind is in progress. A tick is 8 game loops.
"""

import numpy as np
from gymnasium import spaces
from numba import njit

from whyrl.core.variables import Variables

NONE, WORKER, MARINE, BARRACKS, DEPOT = range(5)
COSTS = (0, 50, 50, 150, 100)
MAX_BARRACKS, MAX_DEPOTS, MAX_BUILT_AT_ONCE = 8, 28, 4
WAIT_TICKS, LAST_TICK, MAX_EPISODE_STEPS = 30, 1600, 40

VARIABLES = Variables(
    dict.fromkeys(["n_worker", "n_marine", "n_barracks", "n_supply_depot", "money", "timestep"], int),
    action={"action": ("none", "worker", "marine", "barracks", "supply_depot")},
    rewards={"new marines": lambda n_marine, next_n_marine: next_n_marine - n_marine},
    ends=lambda next_timestep: next_timestep >= LAST_TICK,
)
OBSERVATION_SPACE = spaces.Box(0, np.array([200, 200, MAX_BARRACKS, MAX_DEPOTS, 20_000, 2000], np.float32))
ACTION_SPACE: spaces.Space = spaces.Discrete(len(COSTS))


@njit("int64(int64, int64, int64, int64)", cache=True)
def order_count(action: int, money: int, barracks: int, depots: int) -> int:
    """Return how many orders a macro action tries to give, with this much money and these buildings."""
    if action == MARINE:
        return min(barracks, money // COSTS[MARINE])
    if action == BARRACKS:  # As in the published task, the exact price is not enough.
        return max(0, min(MAX_BUILT_AT_ONCE, MAX_BARRACKS - barracks, (money - 1) // COSTS[BARRACKS]))
    if action == DEPOT:
        return max(0, min(MAX_BUILT_AT_ONCE, MAX_DEPOTS - depots, money // COSTS[DEPOT]))
    return int(action == WORKER)
