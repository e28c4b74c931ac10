"""The targets of an unroll of K steps, built from the replay buffer (the paper's `make_target`)."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from whyrl.agents.muzero.settings import MuZeroSettings
from whyrl.agents.search_based.symmetry import RandomSymmetry
from whyrl.agents.search_based.targets import SearchReplayBuffer


class UnrollBatch(NamedTuple):
    """Sequences of K + 1 states and the K steps between them, in the environment's reward units.

    A terminal state is absorbing: after it come random actions with rewards and values of zero, because a
    search cannot tell that it has passed one. There is no target after a truncation or the newest step.
    """

    obs: np.ndarray  # [K + 1, batch, observation size]
    has_obs: np.ndarray  # [K + 1, batch] bool
    policy: np.ndarray  # [K + 1, batch, actions]: all zeros where there is no target
    value: np.ndarray  # [K + 1, batch]
    has_value: np.ndarray  # [K + 1, batch] bool. The first K also say which steps have a reward target.
    action: np.ndarray  # [K, batch], or [K, batch, width] if it is continuous
    reward: np.ndarray  # [K, batch]
    turn_passes: np.ndarray  # [K, batch] bool: the other player moves next
    action_value: np.ndarray  # [K, batch]: the value of taking `action`, which is that of its afterstate
    sampled_actions: np.ndarray | None  # [K + 1, batch, actions, width]: the continuous actions of `policy`

    def augmented(self, symmetry: RandomSymmetry) -> "UnrollBatch":
        """Return the batch with each sequence's boards and moves rotated or mirrored."""
        return self._replace(
            obs=symmetry.observations(self.obs),
            policy=symmetry.per_action(self.policy),
            action=symmetry.actions(self.action),
        )


def make_unroll_batch(
    buffer: SearchReplayBuffer,
    start_slots: np.ndarray,
    settings: MuZeroSettings,
    bootstrap_value: Callable[[np.ndarray], np.ndarray],
    rng: np.random.Generator,
) -> UnrollBatch:
    """Return the sequences that begin at `start_slots` [batch] of the buffer.

    `bootstrap_value` maps the observations at which n-step returns are cut off to their values.
    """
    replay, targets = buffer.replay, buffer.targets
    slots, in_episode = replay.sequences(start_slots, settings.unroll_steps + 1)  # [K + 1, batch]
    step_slots, step_in_episode = slots[:-1], in_episode[:-1]  # [K, batch]

    # Old and exploratory actions make a return too low, so a fraction of each action's regret is added back.
    returns, discount, last_slot = replay.n_step_returns(
        slots[in_episode],
        n_step=settings.n_step,
        gamma=settings.gamma,
        bonus=targets.regret,
        bonus_weight=settings.regret_share,
    )
    unfinished = np.flatnonzero(discount)
    if len(unfinished):
        returns[unfinished] += discount[unfinished] * bootstrap_value(replay.final_obs(last_slot[unfinished]))
    value, search_weight = np.zeros(slots.shape), settings.search_value_share
    value[in_episode] = (1 - search_weight) * returns + search_weight * targets.value[slots[in_episode]]

    action_value = np.zeros(slots.shape)
    action_value[in_episode] = returns - settings.regret_share * targets.regret[slots[in_episode]]

    action, sampled_actions = replay.table.action[step_slots], None
    if targets.sampled_actions is None:
        action = np.where(
            step_in_episode, action[..., 0], rng.integers(targets.policy.shape[1], size=step_slots.shape)
        )
    else:
        action = np.where(
            step_in_episode[..., None], action, rng.uniform(-1, 1, action.shape).astype(np.float32)
        )
        sampled_actions = targets.sampled_actions[slots]
    return UnrollBatch(
        obs=np.concatenate((replay.obs(slots[:1]), replay.final_obs(step_slots))),
        has_obs=np.concatenate((in_episode[:1], step_in_episode)),
        policy=targets.policy.take(slots, 0) * in_episode[..., None],
        value=value,
        has_value=in_episode | replay.table.terminated[slots],
        action=action,
        reward=replay.table.reward[step_slots] * step_in_episode,
        turn_passes=replay.table.turn_passes[step_slots],
        action_value=action_value[:-1],
        sampled_actions=sampled_actions,
    )
