"""Estimates over seeds. Each has a 95% interval only where there are enough seeds for it to hold.

A sample is a list of strata, such as environments, each an array of scores. Strata count equally.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv

from whyrl.core.intervals import MIN_SCORES, TAIL_PROBABILITY, mean_interval, sum_interval

Sample = Sequence[np.ndarray]

MIN_SEEDS_FOR_MEAN = MIN_SCORES
MIN_SEEDS_FOR_IQM = 10  # A peak moves the IQM if it holds over a quarter. 10 seeds miss such a peak under 6%.
MIN_SEEDS_FOR_PROBABILITY = 2
_RESAMPLES = 2000


class Estimate(NamedTuple):
    value: float
    low: float | None = None  # of the 95% interval; None with too few seeds
    high: float | None = None


def interquartile_mean(sample: Sample) -> Estimate:
    """Return the mean of all scores without the lowest and highest quarter.

    The interval is found as in `core.intervals`, but by drawing the weights, within each stratum.
    """
    scores = np.concatenate(sample)
    weights = np.concatenate([np.full(len(stratum), 1 / len(stratum)) for stratum in sample])
    value = float(_trimmed_mean(scores, weights, cut=len(scores) // 4 / len(scores)))
    if min(map(len, sample)) < MIN_SEEDS_FOR_IQM:
        return Estimate(value)
    rng = np.random.default_rng(0)
    drawn = np.hstack([rng.dirichlet(np.ones(len(stratum) + 1), _RESAMPLES) for stratum in sample])
    bounds = []
    for extreme, quantile in ((scores.min(), TAIL_PROBABILITY), (scores.max(), 1 - TAIL_PROBABILITY)):
        padded = np.concatenate([np.append(stratum, extreme) for stratum in sample])
        bounds.append(float(np.quantile(_trimmed_mean(padded, drawn, cut=0.25), quantile)))
    return Estimate(value, min(value, bounds[0]), max(value, bounds[1]))


def probability_of_improvement(ours: Sample, theirs: Sample, *, correlated: bool = False) -> Estimate:
    """Return the probability that a run of ours beats one of theirs in the same stratum; a tie is half.

    The estimate varies no more than the share of wins in as many separate pairs of runs as can be formed,
    so it gets the Clopper-Pearson interval of that many trials. `correlated` strata, such as settings
    that share their seeds in one environment, add no trials.
    """
    shares = [(np.sign(a[:, None] - b).mean() + 1) / 2 for a, b in zip(ours, theirs, strict=True)]
    value, seeds = float(np.mean(shares)), min(map(len, (*ours, *theirs)))
    if seeds < MIN_SEEDS_FOR_PROBABILITY:
        return Estimate(value)
    trials = seeds if correlated else seeds * len(shares)
    wins, losses = value * trials, (1 - value) * trials
    low = betaincinv(wins, losses + 1, TAIL_PROBABILITY) if wins else 0.0
    high = betaincinv(wins + 1, losses, 1 - TAIL_PROBABILITY) if losses else 1.0
    return Estimate(value, float(low), float(high))


def mean_difference(ours: Sample, theirs: Sample) -> Estimate:
    """Return the difference of the means, averaged over strata that each hold one pair of settings.

    Strata that share their seeds may be correlated, so their intervals are averaged too.
    """
    pairs = list(zip(ours, theirs, strict=True))
    value = float(np.mean([first.mean() - second.mean() for first, second in pairs]))
    intervals = [interval for first, second in pairs if (interval := sum_interval([first, -second]))]
    return (
        Estimate(value, *np.mean(intervals, 0).tolist()) if len(intervals) == len(pairs) else Estimate(value)
    )


def confidence_band(curves: np.ndarray) -> np.ndarray | None:
    """Return the 95% band [2, points] of the mean of curves [seeds, points], or None with too few seeds."""
    if len(curves) < MIN_SEEDS_FOR_MEAN:
        return None
    return np.transpose([mean_interval(scores) for scores in curves.T])


def _trimmed_mean(scores: np.ndarray, weights: np.ndarray, *, cut: float) -> np.ndarray:
    """Return the mean of scores [n] under weights [..., n], without the share `cut` at each end."""
    order = np.argsort(scores)
    cumulative = np.cumsum(weights[..., order], -1)
    kept = np.diff(np.clip(cumulative / cumulative[..., -1:], cut, 1 - cut), prepend=cut)
    middle = np.median(scores)  # Equal scores then give exactly their value.
    return middle + kept @ (scores[order] - middle) / (1 - 2 * cut)
