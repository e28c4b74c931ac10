"""The random numbers that decide the chance nodes of one real game."""

from bisect import bisect_right
from collections.abc import Iterable
from itertools import accumulate

import numpy as np


class Dice:
    """Uniform numbers by index. Each is drawn once, so a position that is played again gets the same."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng, self._drawn = rng, list[float]()

    def choose(self, index: int, probabilities: Iterable[float]) -> int:
        """Return the outcome that throw number `index` gives, among some with these probabilities."""
        while len(self._drawn) <= index:
            self._drawn.append(self.rng.random())
        cumulative = list(accumulate(probabilities))
        return bisect_right(cumulative, self._drawn[index] * cumulative[-1], hi=len(cumulative) - 1)
