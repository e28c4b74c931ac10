"""The afterstates of a game with chance, whose values the network learns beside those of positions.

An afterstate is the position after a move and before the dice. With its value, a search can compare two moves
without the noise of a throw, as TD-Gammon did (Tesauro 1995).
"""

import numpy as np

from whyrl.agents.search_based.targets import SearchReplayBuffer
from whyrl.core.rules import PlanningState
from whyrl.core.spaces.observations import ObservationLayout


def observe_afterstates(
    planning_state: PlanningState, action: np.ndarray, layout: ObservationLayout
) -> dict[str, np.ndarray]:
    """Return the `obs` after each move, and the move's own `reward`, which is NaN if no throw follows."""
    rules, positions, _ = planning_state
    assert rules.chance is not None
    positions, reward = rules.chance.branch(positions, action)
    is_chance = np.array([len(each) > 0 for each in rules.chance.probabilities(positions)])
    obs = layout.encode_batch(rules.observe(positions).observation)
    return {"afterstate_obs": obs, "afterstate_reward": np.where(is_chance, reward, np.nan)}


def afterstate_targets(
    buffer: SearchReplayBuffer, slots: np.ndarray, returns: np.ndarray, *, gamma: float, search_weight: float
) -> np.ndarray:
    """Return [batch]: the value target of each slot's afterstate, or NaN if it has none.

    It mixes the slot's n-step `returns` with the search's value of the position that the dice led to. The
    search at the slot itself would only repeat the network's own opinion of the afterstate.
    """
    assert buffer.targets.afterstate_reward is not None
    reward, discount, _ = buffer.replay.n_step_returns(slots, n_step=1, gamma=gamma)
    (_, next_slots), (_, has_next) = buffer.replay.sequences(slots, 2)
    one_step = np.where(has_next, reward + discount * buffer.targets.value[next_slots], returns)
    return (1 - search_weight) * returns + search_weight * one_step - buffer.targets.afterstate_reward[slots]
