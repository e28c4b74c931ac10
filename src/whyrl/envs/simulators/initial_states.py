"""An episode's first state as a pure function of its seed, so that a simulator has no generator to save."""

import numpy as np
from numba import njit

from whyrl.core.seeding import SEED_LIMIT


@njit("void(float64[::1], int64, float64[:, ::1])", cache=True)
def sample_initial_state(state: np.ndarray, seed: int, bounds: np.ndarray) -> None:
    """Uniform between the two rows of `bounds`, by SplitMix64 (Steele, Lea and Flood 2014)."""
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
    """Counts a step, fills `truncated`, begins the next episode where one ended, and says if any did."""
    any_ended = False
    for copy in range(len(state)):
        elapsed[copy] += 1
        truncated[copy] = elapsed[copy] >= time_limit
        if terminated[copy] or truncated[copy]:
            any_ended = True
            elapsed[copy] = 0
            seeds[copy] += len(state)
            sample_initial_state(state[copy], seeds[copy], bounds)
    return any_ended
