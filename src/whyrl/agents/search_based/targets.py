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

    @staticmethod
    def zeros(num_rows: int, num_actions: int) -> "SearchTargets":
        """Return zeroed targets."""
        return SearchTargets(
            np.zeros((num_rows, num_actions), np.float32), np.zeros(num_rows), np.zeros(num_rows)
        )

    def write(self, rows: np.ndarray | slice, targets: "SearchTargets") -> None:
        """Overwrite these `rows` with `targets`."""
        for column, values in zip(self, targets, strict=True):
            column[rows] = values


def make_search_targets(result: SearchResult, action: np.ndarray, scale: float) -> SearchTargets:
    """Return the targets of a search after which `action` [roots] was taken, with its values times `scale`.

    An action that the search never visited gets the lowest Q-value of those that it did.
    """
    q_value = result.q_values[np.arange(len(action)), action]
    q_value = np.where(np.isnan(q_value), np.fmin.reduce(result.q_values, 1), q_value)
    return SearchTargets(result.policy, result.value * scale, (result.value - q_value) * scale)


@stateful("replay", "stored", "pending")
class SearchReplayBuffer:
    """A replay buffer, and the `SearchTargets` of each of its slots."""

    def __init__(self, env_spaces: Spaces, settings: SearchSettings) -> None:
        num_actions, rollout_size = env_spaces.actions.mask_size, settings.rollout_size
        target_bytes = 4 * num_actions + 16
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
        self.stored = Filling(SearchTargets.zeros(settings.buffer_size, num_actions))
        self.pending = Filling(SearchTargets.zeros(rollout_size, num_actions))  # of the unfinished rollout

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
        # A rollout that is longer than the buffer leaves only its last rows there.
        self.targets.write(slots, SearchTargets(*(column[-len(slots) :] for column in self.pending.rows)))
        self.stored.filled, self.pending.filled = self.replay.rows_in_use, 0
