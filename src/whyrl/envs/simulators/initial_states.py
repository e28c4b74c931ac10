"""An episode's initial state as a pure function of its seed, so a simulator has no generator to save."""

import numpy as np
from numba import njit

from whyrl.core.seeding import SEED_LIMIT


@njit("void(float64[::1], int64, float64[:, ::1])", cache=True)
def sample_initial_state(state: np.ndarray, seed: int, bounds: np.ndarray) -> None:
    """Fill `state` uniformly between the two rows of `bounds`, by SplitMix64 (Steele et al. 2014)."""
    counter = np.uint64(seed % SEED_LIMIT)
    for entry in range(len(state)):
        counter += np.uint64(0x9E3779B97F4A7C15)
        bits = (counter ^ (counter >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        uniform = ((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) / 2.0**53
        state[entry] = bounds[0, entry] + uniform * (bounds[1, entry] - bounds[0, entry])


@njit(
    "boolean(float64[:, ::1], int64[::1], int64[::1], float64[:, ::1], int64, boolean[::1], boolean[::1])",
    cache=True,
)
def autoreset(
    state: np.ndarray,
    elapsed: np.ndarray,
    seeds: np.ndarray,
    bounds: np.ndarray,
    time_limit: int,
    terminated: np.ndarray,
    truncated: np.ndarray,
) -> bool:
    """Count a step, fill `truncated`, reset the episodes that ended, and return whether any did."""
    any_done = False
    for env_index in range(len(state)):
        elapsed[env_index] += 1
        truncated[env_index] = elapsed[env_index] >= time_limit
        if terminated[env_index] or truncated[env_index]:
            any_done = True
            elapsed[env_index] = 0
            seeds[env_index] += len(state)
            sample_initial_state(state[env_index], seeds[env_index], bounds)
    return any_done
