"""Compares the rollouts of two actions: the gap between their returns, and where their states diverge.

Branch 0 is the chosen action and branch 1 the alternative. Every gap is branch 0 minus branch 1.
"""

from collections.abc import Collection

import numpy as np

from whyrl.causal.factorisation import Factorisation
from whyrl.causal.transitions import Schema
from whyrl.explanations.single_agent.answer import (
    Divergence,
    GapDecomposition,
    TermGap,
    Termination,
    Trajectories,
)
from whyrl.explanations.single_agent.rollouts import Rollouts

_MIN_DIVERGENCE = 0.05  # in standard deviations of a variable
_MAX_PLOTTED_STATES = 3


def decompose_gap(
    rollouts: Rollouts, variables: Factorisation, is_counted: np.ndarray | None = None
) -> GapDecomposition:
    """Return the mean gap by reward term and by time, over the pairs that `is_counted` [members, samples]."""
    if is_counted is None:
        is_counted = np.ones(rollouts.lengths[:, 0].shape, bool)

    def gap_by_term(term_returns: np.ndarray) -> list[float]:
        return (term_returns[:, 0] - term_returns[:, 1])[is_counted].mean(0).tolist()

    within, beyond = gap_by_term(rollouts.within_horizon), gap_by_term(rollouts.beyond_horizon)
    names = [term.name for term in variables.reward_terms]
    return GapDecomposition(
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


def _termination(rollouts: Rollouts, branch: int) -> Termination:
    terminated, lengths = rollouts.terminated[:, branch], rollouts.lengths[:, branch]
    median_steps = float(np.median(lengths[terminated])) if terminated.any() else None
    return Termination(float(terminated.mean()), median_steps)


def _median(values: np.ndarray) -> np.ndarray:
    """Return the lower median over the first axis, ignoring NaN. It never averages, so categories survive."""
    middle = (np.count_nonzero(~np.isnan(values), axis=0) - 1) // 2
    return np.take_along_axis(np.sort(values, axis=0), middle[None], 0)[0]
