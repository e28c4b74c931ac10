"""Intervals for a world model's gaps, by split conformal prediction (Lei et al. 2018)."""

import math
from typing import NamedTuple

import numpy as np

_COVERAGE, _Z = 0.9, 1.645
MIN_EPISODES = 9  # With fewer scores, no rank gives a coverage of 90%.


class Calibration(NamedTuple):
    """How far the model's gaps were from real ones on held-out episodes, for one policy."""

    quantile: float  # of the errors, relative to the model's std and the floor
    floor: float  # the mean error, which stands in for what the model does not know that it does not know
    episodes: int
    gamma: float
    draws: int

    @staticmethod
    def fit(
        errors: np.ndarray, stds: np.ndarray, real_gaps: np.ndarray, *, gamma: float, draws: int
    ) -> "Calibration":
        """Return the calibration for one absolute error of each episode, and the model's std for it.

        `real_gaps` are absolute, and 0 where negligible. Most actions may hardly matter, and errors grow with
        the gap. So the coverage must also hold among those that matter, and the third that matter most.
        """
        floor = float(errors.mean()) if len(errors) else 0.0
        scores = errors / np.maximum(np.hypot(stds, floor), 1e-300)
        matters = np.argsort(-real_gaps, kind="stable")[: np.count_nonzero(real_gaps)]
        groups = scores, scores[matters], scores[matters[: len(scores) // 3]]
        quantile = max(map(_conformal_quantile, groups))
        return Calibration(quantile, floor, len(errors), gamma, draws)

    def interval(self, gap: float, std: float) -> tuple[float, float]:
        """Return the 90% interval of a gap. It is never narrower than the model's own `std` makes it."""
        margin = max(_Z * std, self.quantile * math.hypot(std, self.floor))
        return gap - margin, gap + margin


def _conformal_quantile(scores: np.ndarray) -> float:
    """Return the score that a new one stays below with the probability `_COVERAGE`, or else the highest."""
    rank = min(math.ceil((len(scores) + 1) * _COVERAGE), len(scores))
    return float(np.sort(scores)[rank - 1]) if rank else 0.0
