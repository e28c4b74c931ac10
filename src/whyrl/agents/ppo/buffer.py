"""PPO's rollout buffer, and the sampler that cuts it into minibatches."""

from typing import NamedTuple

import numpy as np

from whyrl.agents.ppo.settings import BasePPOSettings


class RolloutBuffer(NamedTuple):
    """The latest rollout, or a minibatch of it, with one row per transition. Rows are ordered time first."""

    obs: np.ndarray  # [rows, obs_size]
    legal: np.ndarray  # [rows, mask_size] bool
    action: np.ndarray  # [rows, action_width]
    old_log_probability: np.ndarray  # [rows]
    advantage: np.ndarray  # [rows]
    value_target: np.ndarray  # [rows]

    def take(self, rows: np.ndarray) -> "RolloutBuffer":
        """Return a copy of the given rows."""
        return RolloutBuffer(*[column.take(rows, 0) for column in self])


class MinibatchSampler:
    """Shuffles a rollout's sequences of consecutive steps, and deals them out in minibatches.

    Without an RNN, a sequence is one step. The minibatches are of nearly equal size, because a small
    leftover one would take a full step on a noisy gradient.
    """

    def __init__(self, settings: BasePPOSettings, sequence_length: int) -> None:
        rows = np.arange(settings.rollout_size).reshape(-1, sequence_length, settings.num_envs)
        self._sequences = rows.swapaxes(0, 1).reshape(sequence_length, -1)  # [time, sequence]: buffer rows
        num_sequences = self._sequences.shape[1]
        self.num_minibatches = min(max(1, round(settings.rollout_size / settings.batch_size)), num_sequences)
        self.order = np.zeros(num_sequences, np.int64)  # of the sequences, in this epoch

    def minibatch_rows(self, index: int, rng: np.random.Generator) -> np.ndarray:
        """Return the buffer rows [time, sequences] of an epoch's minibatch. Index 0 shuffles anew."""
        num_sequences = len(self.order)
        if index == 0:
            self.order[:] = rng.permutation(num_sequences)
        start = index * num_sequences // self.num_minibatches
        end = (index + 1) * num_sequences // self.num_minibatches
        return self._sequences.take(self.order[start:end], 1)
