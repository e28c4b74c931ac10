"""Estimates from few seeds, with percentile bootstrap intervals (Agarwal et al. 2021).

A sample is a list of strata, such as environments, each an array of scores. Resampling keeps within each.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

Sample = Sequence[np.ndarray]
_RESAMPLES = 2000


class Estimate(NamedTuple):
    value: float
    low: float | None = None  # 95%. None where every stratum has one score, and nothing can be told.
    high: float | None = None


def interquartile_mean(sample: Sample) -> Estimate:
    """Of all scores together: their mean without the lowest and highest quarter."""

    def of(scores: np.ndarray) -> np.ndarray:
        cut = scores.shape[-1] // 4
        return np.sort(scores)[..., cut : scores.shape[-1] - cut].mean(-1)

    return _estimate(of(np.concatenate(sample)), of(np.hstack(_resampled(sample, _rng()))), sample)


def chance_of_beating(ours: Sample, theirs: Sample) -> Estimate:
    """That a run of ours scores above one of theirs in the same stratum, with a tie as half."""
    rng, values, resampled = _rng(), [], []
    for first, second in zip(ours, theirs, strict=True):
        wins = (np.sign(first[:, None] - second) + 1) / 2
        weights = [rng.multinomial(size, [1 / size] * size, _RESAMPLES) / size for size in wins.shape]
        values.append(wins.mean())
        resampled.append((weights[0] @ wins * weights[1]).sum(1))
    return _estimate(np.mean(values), np.mean(resampled, 0), [*ours, *theirs])


def mean_difference(ours: Sample, theirs: Sample) -> Estimate:
    """Averaged over strata that each hold one pair of settings, alike but for the one in question."""
    rng = _rng()
    resampled = [np.mean([scores.mean(1) for scores in _resampled(side, rng)], 0) for side in (ours, theirs)]
    value = np.mean([first.mean() - second.mean() for first, second in zip(ours, theirs, strict=True)])
    return _estimate(value, resampled[0] - resampled[1], [*ours, *theirs])


def band(curves: np.ndarray) -> np.ndarray:
    """[mean, low, high] at each point of curves [seeds, points]."""
    weights = _rng().multinomial(len(curves), [1 / len(curves)] * len(curves), _RESAMPLES) / len(curves)
    return np.vstack((curves.mean(0), np.percentile(weights @ curves, [2.5, 97.5], axis=0)))


def _rng() -> np.random.Generator:
    return np.random.default_rng(0)


def _resampled(sample: Sample, rng: np.random.Generator) -> list[np.ndarray]:
    return [scores[rng.integers(len(scores), size=(_RESAMPLES, len(scores)))] for scores in sample]


def _estimate(value: np.ndarray | np.floating, resampled: np.ndarray, sample: Sample) -> Estimate:
    if all(len(scores) == 1 for scores in sample):
        return Estimate(float(value))
    return Estimate(float(value), *np.percentile(resampled, [2.5, 97.5]).tolist())
