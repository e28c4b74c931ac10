"""Compares the rollouts of two actions: the gap between their returns, and where their states diverge.

Branch 0 is the chosen action and branch 1 the alternative. Every gap is branch 0 minus branch 1.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from whyrl.causal.factorisation import Factorisation
from whyrl.causal.transitions import Schema
from whyrl.core.intervals import t_critical_value
from whyrl.explanations.rollouts import Rollouts
from whyrl.explanations.world_model.answer import (
    Divergence,
    GapDecomposition,
    TermGap,
    Termination,
    Trajectories,
)

_Z_90 = 1.645  # standard errors on each side of a 90% interval

# Errors that do not average out over rollouts, as tuned on LunarLander. Part of the predicted variance
# comes from unobserved state that stays fixed, such as the terrain. All ensemble members also share a bias,
# which is a fraction of the gap.
_HIDDEN_STATE_FRACTION, _SHARED_BIAS = 0.15, 0.1

# The fraction of rollouts that is trimmed from each side in a deterministic environment. Noise that is
# resampled at every step spreads them too far: on CartPole and Build-Marine, trimming 0.1 gave intervals that
# covered 99% of real gaps.
_TRIM = 0.27

# The half-width of a forecaster's interval, as tuned on LunarLander: in standard deviations over members, and
# as a fraction of the gap, whose size is far less certain than its sign.
_MEMBER_STDS, _RELATIVE_ERROR = 2.0, 0.8
_VARIANCE_FLOOR = 0.3  # as a fraction of the mean variance, since a few members can agree by luck

_ROUNDING_ERROR = 1e-9
_MIN_DIVERGENCE = 0.05  # in standard deviations of a variable
_MAX_PLOTTED_STATES = 3


class GapEstimate(NamedTuple):
    """An estimate of the gap in return, and its 90% interval."""

    mean: float
    low: float
    high: float


def estimate_gap(gaps: np.ndarray, *, is_stochastic: bool) -> GapEstimate:
    """Estimate the gap from paired rollouts, given as `gaps` [members, samples].

    In a stochastic environment, the interval is for the expected gap. In a deterministic one, the model's
    noise is only its own uncertainty, and any one rollout may be the true one, so the interval is their range
    after trimming.
    """
    if not is_stochastic:
        inliers = gaps[_is_inlier(gaps)]
        low, high = inliers.min(), inliers.max()
        return GapEstimate(float(inliers.mean().clip(low, high)), float(low), float(high))
    mean, (num_members, num_samples) = gaps.mean(), gaps.shape
    noise_variance = gaps.var(1, ddof=1).mean()
    member_variance = 0.0
    if num_members > 1:
        member_variance = max(0.0, gaps.mean(1).var(ddof=1) - noise_variance / num_samples)
    other_variance = noise_variance * (1 / gaps.size + _HIDDEN_STATE_FRACTION**2) + (_SHARED_BIAS * mean) ** 2
    # A prediction interval, which treats the true environment as one more member of the ensemble.
    t_value = t_critical_value(0.9, max(num_members - 1, 1))
    margin = np.sqrt(t_value**2 * member_variance * (1 + 1 / num_members) + _Z_90**2 * other_variance)
    return GapEstimate(float(mean), float(mean - margin), float(mean + margin))


def compare_returns(
    rollouts: Rollouts, variables: Factorisation, *, is_stochastic: bool
) -> tuple[GapEstimate, GapDecomposition]:
    """Return the estimated gap between two branches, and its parts by reward term and by time."""
    is_counted = np.ones(rollouts.lengths[:, 0].shape, bool)  # [members, samples]
    if (n_step_returns := rollouts.n_step_returns) is not None:
        n_step_gaps = (n_step_returns[:, :, 0] - n_step_returns[:, :, 1]).sum(-1).mean(-1)
        weights, estimate = _combine_n_step_gaps(n_step_gaps)
        combined = np.tensordot(weights, n_step_returns, 1)
        rollouts = rollouts._replace(beyond_horizon=combined - rollouts.within_horizon)
    else:
        returns = rollouts.returns
        gaps = returns[:, 0] - returns[:, 1]
        gaps[np.abs(gaps) <= _ROUNDING_ERROR * np.abs(returns).max()] = 0
        estimate = estimate_gap(gaps, is_stochastic=is_stochastic)
        if not is_stochastic:
            is_counted = _is_inlier(gaps)

    def gap_by_term(term_returns: np.ndarray) -> list[float]:
        return (term_returns[:, 0] - term_returns[:, 1])[is_counted].mean(0).tolist()

    within, beyond = gap_by_term(rollouts.within_horizon), gap_by_term(rollouts.beyond_horizon)
    names = [term.name for term in variables.reward_terms]
    return estimate, GapDecomposition(
        terms=dict(zip(names, map(TermGap, within, beyond), strict=True)),
        beyond_horizon=sum(beyond),
        returns=rollouts.returns.swapaxes(1, 2)[is_counted].mean(0).tolist(),
        terminations=[_termination(rollouts, branch) for branch in range(2)],
    )


def compare_trajectories(
    rollouts: Rollouts, schema: Schema, input_std: np.ndarray, relevant_states: Collection[int]
) -> Trajectories:
    """Return where two branches diverge, and the median trajectories of a few state variables.

    Those are the `relevant_states` if there are any, and among them the ones that differ most.
    """
    num_states = len(schema.state)
    # [2, steps, pairs, inputs]
    inputs = np.moveaxis(rollouts.inputs, 2, 0).reshape(2, len(rollouts.inputs), -1, len(schema.inputs))
    is_running = ~np.isnan(inputs[..., 0])
    both_running = is_running.all(0)
    differences = np.where(both_running[..., None], inputs[0] - inputs[1], 0) / input_std
    num_pairs = np.maximum(both_running.sum(1), 1)  # [steps]
    distances = np.abs(differences[..., :num_states].sum(1) / num_pairs[:, None])  # [steps, states]

    divergence = None
    diverged_steps = np.flatnonzero((distances > min(_MIN_DIVERGENCE, distances.max() / 2)).any(1))
    if len(diverged_steps):
        step = int(diverged_steps[0])
        column = int(distances[step].argmax())
        # A boolean may differ in only a few of the pairs, and the median of all would hide that.
        values = _median(inputs[:, step][:, differences[step, :, column] != 0, column].T)
        variable = schema.state[column]
        divergence = Divergence(step, variable.name, [variable.to_json(value) for value in values])

    actions_differ = (np.abs(differences[..., num_states:]) > _MIN_DIVERGENCE).any(-1)  # [steps, pairs]
    steps_with_other_actions = np.flatnonzero(actions_differ.sum(1) / num_pairs > 0.5).tolist()

    ranked = sorted(
        range(num_states), key=lambda column: (column not in relevant_states, -distances[:, column].max())
    )
    plotted = ranked[: min(_MAX_PLOTTED_STATES, len(relevant_states) or _MAX_PLOTTED_STATES)]
    medians, cumulative_returns = [], []
    for branch in range(2):
        median_length = int((is_running[branch].mean(1) >= 0.5).sum())
        medians.append(_median(inputs[branch, :median_length].swapaxes(0, 1)))  # [steps, inputs]
        length = int(np.quantile(rollouts.lengths[:, branch], 0.9))
        cumulative_returns.append([0.0, *rollouts.mean_rewards[:length, branch].cumsum().tolist()])
    return Trajectories(
        divergence=divergence,
        first_action_change=next((step for step in steps_with_other_actions if step > 0), None),
        median_states={
            schema.state[column].name: [median[:, column].tolist() for median in medians]
            for column in plotted
        },
        cumulative_returns=cumulative_returns,
    )


def _combine_n_step_gaps(gaps: np.ndarray) -> tuple[np.ndarray, GapEstimate]:
    """Return a weight for each n, and the weighted estimate, from n-step `gaps` [n, members].

    The weights are inverse variances over the members, as in STEVE (Buckman et al. 2018).
    """
    variances = gaps.var(1, ddof=1)
    weights = 1 / (variances / (variances.mean() or 1) + _VARIANCE_FLOOR)
    weights /= weights.sum()
    mean = weights @ gaps.mean(1)
    member_variance, n_step_variance = (weights @ gaps).var(ddof=1), weights @ (gaps.mean(1) - mean) ** 2
    margin = np.sqrt(_MEMBER_STDS**2 * member_variance + n_step_variance + (_RELATIVE_ERROR * mean) ** 2)
    return weights, GapEstimate(float(mean), float(mean - margin), float(mean + margin))


def _is_inlier(gaps: np.ndarray) -> np.ndarray:
    """Return which gaps survive trimming. The model's noise can throw a rollout far enough to flip a mean."""
    ordered, num_trimmed = np.sort(gaps, axis=None), int(_TRIM * gaps.size)
    return (ordered[num_trimmed] <= gaps) & (gaps <= ordered[-1 - num_trimmed])


def _termination(rollouts: Rollouts, branch: int) -> Termination:
    terminated, lengths = rollouts.terminated[:, branch], rollouts.lengths[:, branch]
    median_steps = float(np.median(lengths[terminated])) if terminated.any() else None
    return Termination(float(terminated.mean()), median_steps)


def _median(values: np.ndarray) -> np.ndarray:
    """Return the lower median over the first axis, ignoring NaN. It never averages, so categories survive."""
    middle = (np.count_nonzero(~np.isnan(values), axis=0) - 1) // 2
    return np.take_along_axis(np.sort(values, axis=0), middle[None], 0)[0]
