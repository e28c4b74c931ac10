"""A player whose actions swing further, as if the process responded more strongly than its model does.

Feedback with a delay can go from excellent to unstable within a few percent of gain. No model is that exact,
and all the members of an ensemble tend to err on the damped side.
"""

import numpy as np

from whyrl.data.logs.history import History
from whyrl.evaluation.offline.players import WindowPlayer

GAIN_MARGIN = 0.2


class Amplified:
    """Moves each continuous action away from the player's `mean` action, within the range of the log."""

    def __init__(self, player: WindowPlayer, history: History, mean: np.ndarray) -> None:
        self._player, self._mean, self.has_memory = player, mean, player.has_memory
        columns = history.columns.action
        self._margin = GAIN_MARGIN * np.array([not column.values for column in columns])
        self._low, self._high = np.array([(column.low, column.high) for column in columns]).T

    def reset(self) -> None:
        """Begin an episode."""
        self._player.reset()

    def act(self, windows: np.ndarray) -> np.ndarray:
        """Return the codes of the amplified actions."""
        actions = self._player.act(windows)
        amplified = actions + self._margin * (actions - self._mean)
        return amplified.clip(np.minimum(self._low, actions), np.maximum(self._high, actions))
