"""The range that a discounted return can lie in, given the rewards that have been seen."""

import math

import numpy as np

from whyrl.core.state import stateful


@stateful("lowest", "highest")
class ValueBounds:
    """The lowest and highest return that the rewards seen so far can add up to.

    A return is some continuing rewards and perhaps a terminal one. So it lies between the extremes of a
    continuing reward repeated for ever and of a terminal reward alone.
    """

    def __init__(self, gamma: float) -> None:
        self._horizon = 1 / (1 - gamma) if gamma < 1 else 1e30
        self.lowest, self.highest = math.inf, -math.inf

    def update(self, reward: np.ndarray, terminated: np.ndarray) -> None:
        """Take in the rewards of some steps, and whether each step terminated its episode."""
        extremes = np.where(terminated, reward, reward * self._horizon)
        self.lowest = float(extremes.min(initial=self.lowest))
        self.highest = float(extremes.max(initial=self.highest))

    def clip(self, value: np.ndarray, scale: float = 1.0) -> np.ndarray:
        """Return values, which are in units of `scale`, moved into the range; unchanged before any reward."""
        if self.lowest > self.highest:
            return value
        return np.minimum(np.maximum(value, self.lowest / scale), self.highest / scale)
