"""What a search made of the positions in a replay, kept beside it slot for slot."""

from typing import NamedTuple

import numpy as np

from whyrl.agents.searching.settings import SearchSettings
from whyrl.core.interface import Interface
from whyrl.core.memory import require_memory
from whyrl.core.records import Experience
from whyrl.core.state import Filling, stateful
from whyrl.replay.buffer import Replay
from whyrl.search.contract import Found


class Advice(NamedTuple):
    """Values are in the environment's rewards."""

    policy: np.ndarray  # [rows, actions] float32
    value: np.ndarray  # [rows]
    regret: np.ndarray  # [rows]: how much better the search's favourite is than the action that was taken

    @staticmethod
    def blank(rows: int, actions: int) -> "Advice":
        return Advice(np.zeros((rows, actions), np.float32), np.zeros(rows), np.zeros(rows))

    def write(self, rows: np.ndarray | slice, advice: "Advice") -> None:
        for column, values in zip(self, advice, strict=True):
            column[rows] = values


def advice_from(found: Found, taken: np.ndarray, scale: float) -> Advice:
    """An action that the search never tried counts as the worst that it did."""
    q_value = found.q_values[np.arange(len(taken)), taken]
    q_value = np.where(np.isnan(q_value), np.fmin.reduce(found.q_values, 1), q_value)
    return Advice(found.policy, found.value * scale, (found.value - q_value) * scale)


@stateful
class AdvisedReplay:
    def __init__(self, interface: Interface, settings: SearchSettings) -> None:
        actions, stretch = interface.actions.mask_size, settings.stretch_steps
        advice_bytes = 4 * actions + 16
        require_memory(
            stretch * (interface.transition_bytes + advice_bytes),
            what=f"A stretch of {stretch:,} steps",
            fix="Lower copies or rollout_steps.",
        )
        self.replay = Replay(
            interface,
            capacity=settings.buffer_size,
            copies=settings.copies,
            alpha=settings.priority_alpha if settings.prioritized else None,
            extra_bytes=advice_bytes,
        )
        self.kept = Filling(Advice.blank(settings.buffer_size, actions))
        self.waiting = Filling(Advice.blank(stretch, actions))

    @property
    def advice(self) -> Advice:
        return self.kept.rows

    def note(self, advice: Advice) -> None:
        """For the step that is being taken. It waits for the end of its stretch."""
        rows = slice(self.waiting.filled, self.waiting.filled + len(advice.value))
        self.waiting.rows.write(rows, advice)
        self.waiting.filled = rows.stop

    def add(self, stretch: Experience) -> None:
        slots = self.replay.add(stretch)
        self.advice.write(slots, Advice(*(column[-len(slots) :] for column in self.waiting.rows)))
        self.kept.filled, self.waiting.filled = self.replay.rows_in_use, 0

    def revise(self, slots: np.ndarray, advice: Advice) -> None:
        self.advice.write(slots, advice)
