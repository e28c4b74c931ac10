"""Exploration noise that is correlated over time, so that an agent travels and does not only jitter."""

import math

import numpy as np

from whyrl.core.state import stateful

_TIMESCALE_RATIO = 4  # between neighbouring processes


@stateful("processes")
class PinkNoise:
    """Standard normal noise [num_envs, size] with equal power at every timescale from 1 to `timescale` steps.

    It is a sum of Ornstein-Uhlenbeck processes, which approximates the pink noise of Eberhard et al. (2023).
    With a `timescale` of 1, every step's noise is independent.
    """

    def __init__(self, num_envs: int, size: int, timescale: float) -> None:
        count = 1 + math.ceil(math.log(timescale, _TIMESCALE_RATIO))
        self._correlations = (1 - 1 / np.geomspace(1, timescale, count))[:, None, None]
        self._innovation_std = np.sqrt(1 - self._correlations**2)
        self.processes = np.zeros((count, num_envs, size))

    def sample(self, rng: np.random.Generator, elapsed: np.ndarray) -> np.ndarray:
        """Return the next step's noise. It starts afresh where `elapsed` [num_envs] is 0."""
        innovations = rng.standard_normal(self.processes.shape)
        advanced = self._correlations * self.processes + self._innovation_std * innovations
        self.processes[:] = np.where((elapsed == 0)[:, None], innovations, advanced)
        return (self.processes.sum(0) / math.sqrt(len(self.processes))).astype(np.float32)
