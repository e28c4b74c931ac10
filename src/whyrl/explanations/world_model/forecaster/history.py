"""What a state does not show and its past does: how long things have been still, and how they last moved."""

from typing import NamedTuple

import numpy as np

_STILL = np.array([0.03, 0.1, 0.2, 0.4, 1.0])  # spreads of a change
LONGEST_COUNT = 50  # steps
_MAGNIFIED = 10


class Recollection(NamedTuple):
    still: np.ndarray  # [rows, thresholds]: steps for which no state has changed by so much
    held: np.ndarray  # [rows, 1]: steps for which the action has been the same
    action: np.ndarray  # [rows, action variables]: the last
    change: np.ndarray  # [rows, states]: the last, in spreads

    @staticmethod
    def blank(rows: int, *, states: int, actions: int) -> "Recollection":
        return Recollection(*(np.zeros((rows, width)) for width in (len(_STILL), 1, actions, states)))

    def rows(self, chosen: np.ndarray) -> "Recollection":
        return Recollection(*(part[chosen] for part in self))

    def after(self, action: np.ndarray, change: np.ndarray) -> "Recollection":
        is_still = np.abs(change).max(1, keepdims=True) < _STILL
        return Recollection((self.still + 1) * is_still, self._held_with(action), action, change)

    def forgetting(self, rows: np.ndarray) -> "Recollection":
        return Recollection(*(part * ~rows[:, None] for part in self))

    def features(self, action: np.ndarray) -> np.ndarray:
        counts = np.hstack((self.still, self._held_with(action))).clip(max=LONGEST_COUNT)
        return np.hstack((counts, np.log1p(counts), np.arcsinh(_MAGNIFIED * self.change)), dtype=np.float32)

    def _held_with(self, action: np.ndarray) -> np.ndarray:
        return (self.held + 1) * (self.action == action).all(1, keepdims=True)
