"""The best build order that a beam search finds on the Build-Marine simulator."""

import numpy as np

from whyrl.envs.buildmarine import macros
from whyrl.envs.buildmarine.simulator import (
    BARRACKS_BUILT,
    DEPOTS,
    IDLE,
    MARINES,
    MONEY,
    PHYSICS,
    TICK,
    WORKERS,
)


def best_build_order(*, tick_step: int = 32, width: int = 1) -> tuple[int, list[int]]:
    """Return the most marines found, and the actions that build them.

    The beam keeps the `width` richest states for each combination of economy and time.
    """
    actions = macros.ACTION_SPACE.n
    state, orders, best = np.array([PHYSICS.start_low], float), np.zeros((1, 0), np.int8), (0, [])
    for _ in range(macros.MAX_EPISODE_STEPS):
        action = np.tile(np.arange(actions), len(state))[:, None]
        state, orders = (
            state.repeat(actions, 0),
            np.hstack((orders.repeat(actions, 0), action.astype(np.int8))),
        )
        terminated = np.zeros(len(state), bool)
        PHYSICS.advance(state, action, np.zeros(0), np.zeros(len(state)), terminated)
        leader = state[:, MARINES].argmax()
        best = max(best, (int(state[leader, MARINES]), orders[leader].tolist()), key=lambda found: found[0])

        economy = state[:, [WORKERS, BARRACKS_BUILT, DEPOTS, IDLE]] @ 64.0 ** np.arange(4)
        group = economy + 64**4 * (state[:, TICK] // tick_step)
        # A finished marine is worth more than its price.
        wealth = state[:, MONEY] + 1.5 * macros.COSTS[macros.MARINE] * state[:, MARINES]
        order = np.lexsort((state[:, TICK], -wealth, group))
        order = order[~terminated[order]]
        order = order[np.r_[True, (np.diff(state[order], axis=0) != 0).any(1)][: len(order)]]
        kept = order[np.arange(len(order)) - np.searchsorted(group[order], group[order]) < width]
        if not len(kept):
            break
        state, orders = state[kept], orders[kept]
    return best
