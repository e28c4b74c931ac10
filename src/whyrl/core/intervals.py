"""Confidence intervals of means.

`mean_interval` holds for bimodal scores, such as those of runs that either solve a task or fail, as well as
for normal ones. Each bound is a quantile of the Bayesian bootstrap of the mean, after the most extreme score
on that side has been added once more. The quantile is taken from the beta distribution with the same range,
mean and variance. For scores of two values, the result is the Clopper-Pearson interval.

`t_margin` assumes normal scores, and needs only two of them.
"""

from collections.abc import Sequence

import numpy as np

MIN_SCORES = 30
"""No interval allows for a mode that was never seen. 30 scores miss a mode of mass 0.1 in 4% of samples."""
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
    # Each sample gets its minimum once more, and is scaled so that the sum lies between 0 and 1.
    padded = [np.append(scores - scores.min(), 0) / width for scores in samples]
    mean = sum(map(np.mean, padded))
    variance = sum(scores.var() / (len(scores) + 1) for scores in padded)
    concentration = mean * (1 - mean) / variance - 1
    return float(lowest + width * betaincinv(mean * concentration, (1 - mean) * concentration, tail))


def upper_bound(samples: Sequence[np.ndarray], tail: float = TAIL_PROBABILITY) -> float:
    """Return an upper confidence bound on the sum of the samples' means, with the error rate `tail`."""
    return 0.0 - lower_bound([-scores for scores in samples], tail)  # A plain minus could give -0.0.


def t_critical_value(confidence: float, degrees_of_freedom: int) -> float:
    """Return how many standard errors a two-sided Student's t interval reaches to each side."""
    from scipy.special import stdtrit  # `scipy.stats.t.ppf`, without the slow import of `scipy.stats`

    return float(stdtrit(degrees_of_freedom, (1 + confidence) / 2))


def t_margin(values: np.ndarray, *, confidence: float = 0.95) -> float:
    """Return the half-width of the Student's t interval of the mean of `values`, or 0 for a single value."""
    count = len(values)
    if count < 2:
        return 0.0
    return float(t_critical_value(confidence, count - 1) * values.std(ddof=1) / count**0.5)
