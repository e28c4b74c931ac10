"""The world model's estimate of a gap, and its own uncertainty about it, before any calibration."""

from typing import NamedTuple

import numpy as np

from whyrl.explanations.single_agent.rollouts import Rollouts, paired_gaps

_IQR_IN_STDS = 1.349  # of a normal distribution


class GapEstimate(NamedTuple):
    """An estimate of the gap in return."""

    mean: float
    std: float
    is_counted: np.ndarray  # [members, samples] bool: the pairs of rollouts that it is the mean of


def estimate_gap(gaps: np.ndarray, *, is_stochastic: bool) -> GapEstimate:
    """Estimate the gap from paired rollouts, given as `gaps` [members, samples].

    In a stochastic environment, that is the expected gap, and the members differ in it. In a deterministic
    one, the model's noise is only its own uncertainty, and any one rollout may be the true one. That noise
    can throw a rollout far enough to flip a mean, so the estimate is the interquartile mean.
    """
    if is_stochastic:
        variance = gaps.var(1, ddof=1).mean() / gaps.size + gaps.mean(1).var()
        return GapEstimate(float(gaps.mean()), float(np.sqrt(variance)), np.ones(gaps.shape, bool))
    low, high = np.quantile(gaps, (0.25, 0.75), method="nearest")
    is_counted = (low <= gaps) & (gaps <= high)
    return GapEstimate(float(gaps[is_counted].mean()), float(high - low) / _IQR_IN_STDS, is_counted)


def estimate_from_rollouts(rollouts: Rollouts, *, is_stochastic: bool) -> tuple[GapEstimate, Rollouts]:
    """Return the gap between two branches, and the rollouts with the returns that it is made of."""
    n_step_returns = rollouts.n_step_returns
    if n_step_returns is None:
        return estimate_gap(paired_gaps(rollouts.returns), is_stochastic=is_stochastic), rollouts
    # Each n is weighted by its inverse variance over the members, as in STEVE (Buckman et al. 2018). A few
    # members can agree by luck, so each variance is pooled with the mean of all.
    gaps = (n_step_returns[:, :, 0] - n_step_returns[:, :, 1]).sum(-1).mean(-1)  # [n, members]
    variances = gaps.var(1, ddof=1)
    weights = 1 / (variances / (variances.mean() or 1) + 1)
    weights /= weights.sum()
    mean = weights @ gaps.mean(1)
    variance = (weights @ gaps).var(ddof=1) + weights @ (gaps.mean(1) - mean) ** 2
    combined = np.tensordot(weights, n_step_returns, 1)
    estimate = GapEstimate(float(mean), float(np.sqrt(variance)), np.ones(rollouts.lengths[:, 0].shape, bool))
    return estimate, rollouts._replace(beyond_horizon=combined - rollouts.within_horizon)
