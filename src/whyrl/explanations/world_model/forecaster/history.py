"""Features of the recent past that one state does not show, such as how long a lander has been at rest."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

MAX_COUNTED_STEPS = 50
_STILL_THRESHOLDS = np.array([0.03, 0.1, 0.2, 0.4, 1.0])  # in standard deviations of a one-step change
_CHANGE_GAIN = 10  # magnifies small changes before arcsinh compresses large ones


class HistoryFeatures(NamedTuple):
    """A summary of the past of each rollout in a batch."""

    steps_still: np.ndarray  # [rows, thresholds]: steps since any state variable changed by that much
    action_repeats: np.ndarray  # [rows, 1]: steps for which the action has stayed the same
    last_action: np.ndarray  # [rows, action variables]
    last_change: np.ndarray  # [rows, state variables], in standard deviations

    @staticmethod
    def zeros(num_rows: int, *, num_states: int, num_actions: int) -> "HistoryFeatures":
        """Return the history at the start of an episode."""
        widths = len(_STILL_THRESHOLDS), 1, num_actions, num_states
        return HistoryFeatures(*(np.zeros((num_rows, width)) for width in widths))

    @staticmethod
    def concatenate(histories: Sequence["HistoryFeatures"]) -> "HistoryFeatures":
        """Return the rows of all the histories as one batch."""
        return HistoryFeatures(*map(np.concatenate, zip(*histories, strict=True)))

    def select(self, rows: np.ndarray) -> "HistoryFeatures":
        """Return the history of some of the rows."""
        return HistoryFeatures(*(column[rows] for column in self))

    def updated(self, action: np.ndarray, change: np.ndarray) -> "HistoryFeatures":
        """Return the history after a step with this action and this standardized change of state."""
        is_still = np.abs(change).max(1, keepdims=True) < _STILL_THRESHOLDS
        return HistoryFeatures((self.steps_still + 1) * is_still, self._repeats_after(action), action, change)

    def reset_where(self, episode_starts: np.ndarray) -> "HistoryFeatures":
        """Return the history with zeros in the rows where a new episode starts."""
        return HistoryFeatures(*(column * ~episode_starts[:, None] for column in self))

    def encode(self, action: np.ndarray) -> np.ndarray:
        """Return network inputs [rows, features], given the action that is about to be taken."""
        counts = np.hstack((self.steps_still, self._repeats_after(action))).clip(max=MAX_COUNTED_STEPS)
        change = np.arcsinh(_CHANGE_GAIN * self.last_change)
        return np.hstack((counts, np.log1p(counts), change), dtype=np.float32)

    def _repeats_after(self, action: np.ndarray) -> np.ndarray:
        return (self.action_repeats + 1) * (self.last_action == action).all(1, keepdims=True)
