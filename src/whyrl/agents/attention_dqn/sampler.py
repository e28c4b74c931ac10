"""Replay of sequences of consecutive steps, each with the context in which the agent acted."""

from typing import NamedTuple

import numpy as np

from whyrl.agents.attention_dqn.recurrent_state import StepContext
from whyrl.agents.attention_dqn.settings import AttentionDQNSettings
from whyrl.core.records import Experience
from whyrl.core.state import Filling, stateful
from whyrl.data.replay.buffer import ReplayBuffer


class SequenceBatch(NamedTuple):
    """Sampled sequences. The first `unroll_steps` of each are learned from; `n_step` more give the targets.

    `rows` stands for unroll_steps * batch, ordered time first.
    """

    obs: np.ndarray  # [unroll_steps + n_step, batch, obs_size]
    context: StepContext  # [unroll_steps + n_step, batch, ...], but `rnn_state` is that of the first step
    slot: np.ndarray  # [rows] in the replay buffer
    action: np.ndarray  # [rows, 1]
    reward: np.ndarray  # [rows] the discounted sum over up to n steps
    discount: np.ndarray  # [rows] of the value that is bootstrapped from
    next_row: np.ndarray  # [rows] the step that is bootstrapped from, as an index into the flattened `obs`
    next_legal: np.ndarray  # [rows, actions]
    weight: np.ndarray  # [rows] importance-sampling weights; zero for a row that is only padding

    def steps(self, time: slice) -> tuple[np.ndarray, StepContext]:
        """Return the observations and contexts of a range of steps, as [time * batch] rows."""
        num_rows = self.obs[time].shape[0] * self.obs.shape[1]
        columns = (self.obs, *self.context[1:])
        obs, *context = (column[time].reshape(num_rows, *column.shape[2:]) for column in columns)
        return obs, StepContext(self.context.rnn_state, *context)


@stateful("pending", "stored")
class SequenceSampler:
    """Stores each step's context beside a replay buffer, and samples sequences from both."""

    def __init__(self, replay: ReplayBuffer, settings: AttentionDQNSettings) -> None:
        self._replay, self._settings = replay, settings
        # The contexts of the rollout that is being collected, and those of the replay buffer's slots.
        self.pending = Filling(StepContext.zeros(settings, settings.rollout_steps, settings.num_envs))
        self.stored = Filling(StepContext.zeros(settings, settings.buffer_size))

    def record(self, context: StepContext) -> None:
        """Keep the context [num_envs, ...] of the step that is being taken, until its rollout is added."""
        for column, values in zip(self.pending.rows, context, strict=True):
            column[self.pending.filled] = values
        self.pending.filled += 1

    def add(self, rollout: Experience) -> None:
        """Add a rollout to the replay buffer, with the contexts that were recorded during it."""
        slots, num_rows = self._replay.add(rollout), rollout.first.size
        for column, values in zip(self.stored.rows, self.pending.rows, strict=True):
            column[slots] = values.reshape(num_rows, *values.shape[2:])[num_rows - len(slots) :]
        self.pending.filled, self.stored.filled = 0, self._replay.rows_in_use

    def sample(self, rng: np.random.Generator, *, beta: float) -> SequenceBatch:
        """Return sequences with about `batch_size` steps to learn from, in all."""
        settings, replay, stored = self._settings, self._replay, self.stored.rows
        length = settings.unroll_steps
        sampled, weight = replay.sample_slots(max(1, settings.batch_size // length), rng, beta=beta)
        # Sequences start at multiples of their length, or an episode's first steps would be sampled less.
        starts = replay.earlier_slots(sampled, stored.elapsed[sampled] % length)
        slots, is_real = replay.sequences(starts, length + settings.n_step)

        slot, is_learned = slots[:length].ravel(), is_real[:length].ravel()
        reward, discount, last = replay.n_step_returns(slot, n_step=settings.n_step, gamma=settings.gamma)
        next_row = np.arange(len(slot)) + len(starts) * (1 + replay.steps_between(slot, last))
        if settings.predictors:  # The step after the newest has no predictor features to bootstrap with yet.
            is_learned = is_learned & (is_real.ravel()[next_row] | (discount == 0))
        return SequenceBatch(
            obs=np.concatenate((replay.obs(slots[:1]), replay.final_obs(slots[:-1]))),
            context=StepContext(stored.rnn_state[starts], *(column[slots] for column in stored[1:])),
            slot=slot,
            action=replay.table.action[slot],
            reward=reward,
            discount=discount,
            next_row=next_row,
            next_legal=replay.table.final_legal[last],
            weight=np.tile(weight, length) * is_learned,
        )
