"""Stretches of replay as what the unrolled model should predict."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from whyrl.agents.muzero.settings import MuZeroSettings
from whyrl.agents.search_based.symmetry import RandomSymmetry
from whyrl.agents.search_based.targets import SearchReplayBuffer


class UnrollBatch(NamedTuple):
    """K steps lie between K + 1 states. Rewards and values are the environment's own.

    Past a true ending come random actions, and rewards and values of zero, since a search cannot tell that it
    has gone past one. Past a time limit, or the newest step, nothing is known.
    """

    obs: np.ndarray  # [K + 1, batch, size]
    has_obs: np.ndarray  # [K + 1, batch] bool
    policy: np.ndarray  # [K + 1, batch, actions]: zeros where there is none
    value: np.ndarray  # [K + 1, batch]
    has_value: np.ndarray  # [K + 1, batch] bool; the first K also say which steps have a reward
    action: np.ndarray  # [K, batch]
    reward: np.ndarray  # [K, batch]
    turn_passes: np.ndarray  # [K, batch] bool

    def augmented(self, turn: RandomSymmetry) -> "UnrollBatch":
        return self._replace(
            obs=turn.observations(self.obs),
            policy=turn.per_action(self.policy),
            action=turn.actions(self.action),
        )


def make_unroll_batch(
    memory: SearchReplayBuffer,
    roots: np.ndarray,
    settings: MuZeroSettings,
    value_of: Callable[[np.ndarray], np.ndarray],
    rng: np.random.Generator,
) -> UnrollBatch:
    """`value_of` judges the observations that unfinished returns bootstrap from."""
    table, advice = memory.replay.table, memory.targets
    slots, real = memory.replay.sequences(roots, settings.unroll_steps + 1)
    steps, real_steps = slots[:-1], real[:-1]

    returns, discount, last = memory.replay.n_step_returns(
        slots[real],
        n_step=settings.n_step,
        gamma=settings.gamma,
        bonus=advice.regret,
        bonus_weight=settings.regret_share,
    )
    if len(unfinished := np.flatnonzero(discount)):
        returns[unfinished] += discount[unfinished] * value_of(memory.replay.final_obs(last[unfinished]))
    value, share = np.zeros(slots.shape), settings.search_value_share
    value[real] = (1 - share) * returns + share * advice.value[slots[real]]

    random_action = rng.integers(advice.policy.shape[1], size=steps.shape)
    return UnrollBatch(
        obs=np.concatenate((memory.replay.obs(slots[:1]), memory.replay.final_obs(steps))),
        has_obs=np.concatenate((real[:1], real_steps)),
        policy=advice.policy.take(slots, 0) * real[..., None],
        value=value,
        has_value=real | table.terminated[slots],
        action=np.where(real_steps, table.action[steps, 0], random_action),
        reward=table.reward[steps] * real_steps,
        turn_passes=table.turn_passes[steps],
    )
