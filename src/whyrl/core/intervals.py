"""Confidence intervals of means that hold for scores with two peaks as well as for normal ones.

A bound is a quantile of the Bayesian bootstrap of the mean, after the most extreme score on that side has
been added once more. The quantile is taken from the beta distribution with the same range, mean and variance.
For scores of two values, the result is the Clopper-Pearson interval.
"""

from collections.abc import Sequence

import numpy as np

MIN_SCORES = 30
"""No interval allows for a peak that was never seen. 30 scores miss one of a tenth 4% of the time."""
TAIL_PROBABILITY = 0.025  # the error rate on each side of a 95% interval


def mean_interval(scores: Sequence[float] | np.ndarray) -> tuple[float, float] | None:
    """Return the 95% interval of the mean of independent scores, or None for fewer than `MIN_SCORES`."""
    return sum_interval([np.asarray(scores, float)])


def sum_interval(samples: Sequence[np.ndarray]) -> tuple[float, float] | None:
    """Return the 95% interval of the sum of independent samples' means, or None if a sample is too small."""
    if min(map(len, samples)) < MIN_SCORES:
        return None
    return lower_bound(samples), upper_bound(samples)


def lower_bound(samples: Sequence[np.ndarray], tail: float = TAIL_PROBABILITY) -> float:
    """Return a lower confidence bound on the sum of the samples' means, with the error rate `tail`."""
    from scipy.special import betaincinv

    lowest, width = sum(map(np.min, samples)), sum(map(np.ptp, samples))
    if width == 0:
        return float(lowest)
    padded = [np.append(scores - scores.min(), 0) / width for scores in samples]
    mean, variance = sum(map(np.mean, padded)), sum(scores.var() / (len(scores) + 1) for scores in padded)
    concentration = mean * (1 - mean) / variance - 1
    return float(lowest + width * betaincinv(mean * concentration, (1 - mean) * concentration, tail))


def upper_bound(samples: Sequence[np.ndarray], tail: float = TAIL_PROBABILITY) -> float:
    """Return an upper confidence bound on the sum of the samples' means, with the error rate `tail`."""
    return 0.0 - lower_bound([-scores for scores in samples], tail)
