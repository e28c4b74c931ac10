"""One-at-a-time sensitivity analysis: vary each state variable alone, and ask the policy again."""

import numpy as np

from whyrl.core.records import View
from whyrl.explanations.context import ExplainContext
from whyrl.explanations.world_model.answer import DecisionBoundary, Sensitivity

_SHIFTS = np.linspace(0.05, 2, 40) ** 1.5 / 2**0.5  # up to 2 standard deviations, and denser near 0
_SHIFT_STRIDE_WITH_SEARCH = 4  # A policy that searches is slow, so it gets fewer shifts.
_MAX_CATEGORIES = 64
_MIN_CONTINUOUS_CHANGE = 0.1  # as a fraction of half the range of a continuous action


def sensitivities(context: ExplainContext, view: View, state_sample: np.ndarray) -> list[Sensitivity]:
    """Return the sensitivity of the action to each state variable, highest first.

    A sensitivity is the fraction of trial values that change the action, with nearby values weighted most. A
    change in a continuous action counts in proportion to its size. The std and the range of `state_sample`
    [states, variables] set how far each variable is varied.
    """
    variables, layout = context.variables, context.actions.layout
    state = variables.obs_to_state(view.obs)[0]
    # The entries of an action mask are left alone, since changing one could leave no legal action.
    columns = [column for column in range(len(state)) if column not in variables.mask_entries]
    trials = {
        column: _trial_values(context, column, state[column], state_sample[:, column]) for column in columns
    }

    # Row 0 is the actual state, and each other row has one variable changed.
    trial_columns = np.repeat(columns, [len(values) for values, _ in trials.values()]).astype(int)
    states = np.tile(state, (1 + len(trial_columns), 1))
    for column, (values, _) in trials.items():
        states[1:][trial_columns == column, column] = values
    frames = variables.state_to_obs(states)
    earlier_frames = np.tile(view.obs[:, : -frames.shape[1]], (len(states), 1))
    obs = np.hstack((earlier_frames, frames))
    actions = context.policy.act(context.imagined_view(obs, np.tile(view.legal, (len(obs), 1))))

    clipped = layout.from_env_values(layout.to_env_values(actions)).astype(float)
    action_changes = np.abs(clipped[1:] - clipped[0]).clip(max=1).max(1, initial=0)
    min_change = _MIN_CONTINUOUS_CHANGE if layout.num_continuous else 1
    results = []
    for column, (values, weights) in trials.items():
        variable, changes = context.schema.state[column], action_changes[trial_columns == column]
        boundary = None
        if len(flipping := np.flatnonzero(changes >= min_change)):
            nearest = flipping[weights[flipping].argmax()]
            new_action = actions[1:][trial_columns == column][nearest]
            boundary = DecisionBoundary(variable.to_json(values[nearest]), context.actions.name(new_action))
        sensitivity = float(changes @ weights / weights.sum()) if len(values) else 0.0
        results.append(Sensitivity(variable.name, variable.to_json(state[column]), sensitivity, boundary))
    return sorted(results, key=lambda entry: -entry.sensitivity)


def _trial_values(
    context: ExplainContext, column: int, actual: float, sample: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the other values to try for one state variable, and the weight of each."""
    variable = context.schema.state[column]
    if variable.num_classes:
        values = np.setdiff1d(variable.first_index + np.arange(variable.num_classes), actual)
        values = values[np.argsort(np.abs(values - actual), kind="stable")[:_MAX_CATEGORIES]]
        return values, np.ones(len(values))
    std = sample.std() or 1.0
    shifts = _SHIFTS[::_SHIFT_STRIDE_WITH_SEARCH] if context.policy_searches else _SHIFTS
    values = actual + std * np.concatenate((shifts, -shifts))
    if variable.kind == "integer":
        values = np.setdiff1d([*values.round(), actual - 1, actual + 1], actual)
    values = values[(min(sample.min(), actual) <= values) & (values <= max(sample.max(), actual))]
    return values, 1 / (1 + np.square((values - actual) / std))
