"""What a search made of the positions in a replay, kept beside it slot for slot."""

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
    """Values are in the environment's rewards."""

    policy: np.ndarray  # [rows, actions] float32
    value: np.ndarray  # [rows]
    regret: np.ndarray  # [rows]: how much better the search's favourite is than the action that was taken

    @staticmethod
    def zeros(rows: int, actions: int) -> "SearchTargets":
        return SearchTargets(np.zeros((rows, actions), np.float32), np.zeros(rows), np.zeros(rows))

    def write(self, rows: np.ndarray | slice, advice: "SearchTargets") -> None:
        for column, values in zip(self, advice, strict=True):
            column[rows] = values


def make_search_targets(found: SearchResult, taken: np.ndarray, scale: float) -> SearchTargets:
    """An action that the search never tried counts as the worst that it did."""
    q_value = found.q_values[np.arange(len(taken)), taken]
    q_value = np.where(np.isnan(q_value), np.fmin.reduce(found.q_values, 1), q_value)
    return SearchTargets(found.policy, found.value * scale, (found.value - q_value) * scale)


@stateful("replay", "stored", "pending")
class SearchReplayBuffer:
    def __init__(self, env_spaces: Spaces, settings: SearchSettings) -> None:
        actions, stretch = env_spaces.actions.mask_size, settings.rollout_size
        advice_bytes = 4 * actions + 16
        require_memory(
            stretch * (env_spaces.transition_bytes + advice_bytes),
            what=f"A stretch of {stretch:,} steps",
            fix="Lower copies or rollout_steps.",
        )
        self.replay = ReplayBuffer(
            env_spaces,
            capacity=settings.buffer_size,
            num_envs=settings.num_envs,
            alpha=settings.priority_alpha if settings.prioritized else None,
            extra_bytes=advice_bytes,
        )
        self.stored = Filling(SearchTargets.zeros(settings.buffer_size, actions))
        self.pending = Filling(SearchTargets.zeros(stretch, actions))

    @property
    def targets(self) -> SearchTargets:
        return self.stored.rows

    def record(self, advice: SearchTargets) -> None:
        """For the step that is being taken. It waits for the end of its stretch."""
        rows = slice(self.pending.filled, self.pending.filled + len(advice.value))
        self.pending.rows.write(rows, advice)
        self.pending.filled = rows.stop

    def add(self, stretch: Experience) -> None:
        slots = self.replay.add(stretch)
        self.targets.write(slots, SearchTargets(*(column[-len(slots) :] for column in self.pending.rows)))
        self.stored.filled, self.pending.filled = self.replay.rows_in_use, 0

    def overwrite_targets(self, slots: np.ndarray, advice: SearchTargets) -> None:
        self.targets.write(slots, advice)
