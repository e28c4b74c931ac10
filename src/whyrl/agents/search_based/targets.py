"""The training targets that a search produces, and a replay buffer that stores them with each transition."""

from typing import NamedTuple

import numpy as np

from whyrl.agents.search_based.settings import SearchSettings
from whyrl.core.records import Experience
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.state import Filling, stateful
from whyrl.data.replay.buffer import ReplayBuffer
from whyrl.search.base import SearchResult
from whyrl.system.memory import require_memory


class SearchTargets(NamedTuple):
    """The search statistics of some positions. Values are in the environment's reward units."""

    policy: np.ndarray  # [rows, actions] float32
    value: np.ndarray  # [rows]: the Q-value of the search's best action
    regret: np.ndarray  # [rows]: `value` minus the Q-value of the action that was taken
    # Each of the rest is None unless the agent needs it.
    afterstate_obs: np.ndarray | None = None  # [rows, observation size]: after the move, before the dice
    afterstate_reward: np.ndarray | None = None  # [rows]: of the move alone; NaN if no throw followed it
    sampled_actions: np.ndarray | None = None  # [rows, actions, width]: the continuous actions of `policy`

    def zeros(self, num_rows: int) -> "SearchTargets":
        """Return zeroed targets with the same columns as these."""
        return SearchTargets._make(
            None if column is None else np.zeros((num_rows, *column.shape[1:]), column.dtype)
            for column in self
        )

    def write(self, rows: np.ndarray | slice, targets: "SearchTargets") -> None:
        """Overwrite these `rows` with `targets`, or with the last of them if there are more."""
        for column, values in zip(self, targets, strict=True):
            if column is not None and values is not None:
                column[rows] = values if isinstance(rows, slice) else values[-len(rows) :]


def make_search_targets(result: SearchResult, action: np.ndarray, scale: float) -> SearchTargets:
    """Return the targets of a search after which `action` [roots] was taken, with its values times `scale`.

    An action that the search never visited gets the lowest Q-value of those that it did.
    """
    q_value = result.q_values[np.arange(len(action)), action]
    q_value = np.where(np.isnan(q_value), np.fmin.reduce(result.q_values, 1), q_value)
    return SearchTargets(
        result.policy,
        result.value * scale,
        (result.value - q_value) * scale,
        sampled_actions=result.sampled_actions,
    )


@stateful("replay", "stored", "pending")
class SearchReplayBuffer:
    """A replay buffer, and the `SearchTargets` of each of its slots.

    Each keyword gives one row of a column of the targets that is optional, or that has another shape.
    """

    def __init__(self, env_spaces: Spaces, settings: SearchSettings, **columns: np.ndarray) -> None:
        policy, rollout_size = np.zeros((1, env_spaces.actions.mask_size), np.float32), settings.rollout_size
        row = SearchTargets(policy, np.zeros(1), np.zeros(1))._replace(**columns)
        target_bytes = sum(column.nbytes for column in row if column is not None)
        require_memory(
            rollout_size * (env_spaces.transition_bytes + target_bytes),
            what=f"A rollout of {rollout_size:,} steps",
            fix="Lower num_envs or rollout_steps.",
        )
        self.replay = ReplayBuffer(
            env_spaces,
            capacity=settings.buffer_size,
            num_envs=settings.num_envs,
            alpha=settings.priority_alpha if settings.prioritized else None,
            extra_bytes=target_bytes,
        )
        self.stored = Filling(row.zeros(settings.buffer_size))
        self.pending = Filling(row.zeros(rollout_size))  # of the unfinished rollout

    @property
    def targets(self) -> SearchTargets:
        """The targets, indexed by slot of `replay`."""
        return self.stored.rows

    def record(self, targets: SearchTargets) -> None:
        """Hold the targets of the step that is being taken, until its rollout is added."""
        rows = slice(self.pending.filled, self.pending.filled + len(targets.value))
        self.pending.rows.write(rows, targets)
        self.pending.filled = rows.stop

    def add(self, rollout: Experience) -> None:
        """Store a finished rollout, with the targets that were recorded during it."""
        slots = self.replay.add(rollout)
        self.targets.write(slots, self.pending.rows)  # The buffer may be shorter than a rollout.
        self.stored.filled, self.pending.filled = self.replay.rows_in_use, 0
