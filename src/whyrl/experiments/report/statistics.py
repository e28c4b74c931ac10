"""Estimates over seeds, as in Agarwal et al. (2021). Each has a 95% interval only with enough seeds.

A sample is a list of strata, such as environments, each an array of scores. Strata count equally.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from whyrl.core.intervals import MIN_SCORES, TAIL_PROBABILITY, mean_interval, sum_interval

Sample = Sequence[np.ndarray]

MIN_SEEDS_FOR_MEAN = MIN_SCORES
# A mode moves the IQM only if it has over a quarter of the mass. Under 6% of samples of 10 miss such a mode.
MIN_SEEDS_FOR_IQM = 10
MIN_SEEDS_FOR_PROBABILITY = 2
_NUM_RESAMPLES = 2000
_CURVE_POINTS = 200


class Estimate(NamedTuple):
    """A value and its 95% interval, whose ends are None if there are too few seeds."""

    value: float
    low: float | None = None
    high: float | None = None


def interquartile_mean(sample: Sample) -> Estimate:
    """Return the mean of all scores without the lowest and highest quarter.

    The interval is a stratified Bayesian bootstrap in which the most extreme score on each side is added once
    more, as in `core.intervals`. SciPy's percentile bootstrap is too narrow for few or bimodal scores.
    """
    scores = np.concatenate(sample)
    weights = np.concatenate([np.full(len(stratum), 1 / len(stratum)) for stratum in sample])
    value = float(_weighted_trimmed_mean(scores, weights, trim=len(scores) // 4 / len(scores)))
    if min(map(len, sample)) < MIN_SEEDS_FOR_IQM:
        return Estimate(value)
    rng = np.random.default_rng(0)
    resampled_weights = np.hstack(
        [rng.dirichlet(np.ones(len(stratum) + 1), _NUM_RESAMPLES) for stratum in sample]
    )

    def bound(extreme: float, quantile: float) -> float:
        padded = np.concatenate([np.append(stratum, extreme) for stratum in sample])
        return float(np.quantile(_weighted_trimmed_mean(padded, resampled_weights, trim=0.25), quantile))

    low, high = bound(scores.min(), TAIL_PROBABILITY), bound(scores.max(), 1 - TAIL_PROBABILITY)
    return Estimate(value, min(value, low), max(value, high))


def probability_of_improvement(sample: Sample, baseline: Sample, *, correlated: bool = False) -> Estimate:
    """Return the probability that a run of `sample` beats one of `baseline` in the same stratum.

    This is the Mann-Whitney statistic, in which a tie counts half. It varies no more than the fraction of
    wins in as many disjoint pairs of runs as can be formed, so it gets the Clopper-Pearson interval of that
    many trials. `correlated` strata, such as configurations that share their seeds, add no trials.
    """
    from scipy import stats

    per_stratum = [
        stats.mannwhitneyu(scores, others, method="asymptotic").statistic / (len(scores) * len(others))
        for scores, others in zip(sample, baseline, strict=True)
    ]
    value = float(np.mean(per_stratum))
    num_seeds = min(map(len, (*sample, *baseline)))
    if num_seeds < MIN_SEEDS_FOR_PROBABILITY:
        return Estimate(value)
    trials = num_seeds if correlated else num_seeds * len(per_stratum)
    wins, losses = value * trials, (1 - value) * trials  # These are fractional, which `binomtest` refuses.
    low = stats.beta.ppf(TAIL_PROBABILITY, wins, losses + 1) if wins else 0.0
    high = stats.beta.ppf(1 - TAIL_PROBABILITY, wins + 1, losses) if losses else 1.0
    return Estimate(value, float(low), float(high))


def mean_difference(sample: Sample, baseline: Sample) -> Estimate:
    """Return the difference of the means, averaged over strata that each hold one pair of configurations.

    Strata that share their seeds may be correlated, so their intervals are averaged too, and not pooled.
    """
    pairs = list(zip(sample, baseline, strict=True))
    value = float(np.mean([scores.mean() - others.mean() for scores, others in pairs]))
    intervals = [sum_interval([scores, -others]) for scores, others in pairs]
    if None in intervals:
        return Estimate(value)
    low, high = np.array(intervals).mean(0)
    return Estimate(value, float(low), float(high))


def align_curves(seeds: Sequence[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    """Return one grid [points] for the seeds' (x, y) curves, and their values [seeds, points] on it.

    A curve that ends early keeps its last value.
    """
    start, end = max(x[0] for x, _ in seeds), max(x[-1] for x, _ in seeds)
    grid = np.unique(np.linspace(start, end, _CURVE_POINTS))
    return grid, np.array([np.interp(grid, x, y) for x, y in seeds])


def confidence_band(curves: np.ndarray) -> np.ndarray | None:
    """Return the 95% band [2, points] of the mean of curves [seeds, points], or None with too few seeds."""
    if len(curves) < MIN_SEEDS_FOR_MEAN:
        return None
    return np.array([mean_interval(scores) for scores in curves.T]).T


def _weighted_trimmed_mean(scores: np.ndarray, weights: np.ndarray, *, trim: float) -> np.ndarray:
    """Return the mean of scores [n] under weights [..., n], without the fraction `trim` at each end.

    With equal weights this is `scipy.stats.trim_mean`, which takes no weights.
    """
    order = np.argsort(scores)
    cumulative = np.cumsum(weights[..., order], -1)
    trimmed_weights = np.diff(np.clip(cumulative / cumulative[..., -1:], trim, 1 - trim), prepend=trim)
    median = np.median(scores)  # Centred on this, equal scores give exactly their value.
    return median + trimmed_weights @ (scores[order] - median) / (1 - 2 * trim)
