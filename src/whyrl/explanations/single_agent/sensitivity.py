"""One-at-a-time sensitivity analysis: vary each state variable alone, and ask the policy again."""

import numpy as np

from whyrl.explanations.single_agent.answer import DecisionBoundary, Sensitivity
from whyrl.explanations.single_agent.what_if import WhatIf
from whyrl.simulation.actions import MIN_DISTANCE

_SHIFTS = np.linspace(0.05, 2, 40) ** 1.5 / 2**0.5  # up to 2 standard deviations, and denser near 0
_SPARSE_STRIDE, _MANY_VARIABLES = 4, 100  # A policy that searches, or has many inputs, gets fewer shifts.
_MAX_CATEGORIES = 64


def sensitivities(what_if: WhatIf) -> list[Sensitivity]:
    """Return the sensitivity of the action to each state variable, highest first.

    A sensitivity is the fraction of trial values that change the action, with nearby values weighted most. A
    change in a continuous action counts in proportion to its size. The std and the range of the visited
    states set how far each variable is varied.
    """
    context, state = what_if.context, what_if.state
    trials = {column: _trial_values(what_if, column) for column in what_if.columns.tolist()}
    trial_columns = np.repeat(what_if.columns, [len(values) for values, _ in trials.values()])
    states = np.tile(state, (1 + len(trial_columns), 1))  # Row 0 stays as it is, so that there is one.
    for column, (values, _) in trials.items():
        states[1:][trial_columns == column, column] = values
    actions = what_if.actions(states)[1:]
    action_changes, results = what_if.changes(actions), []
    for column, (values, weights) in trials.items():
        changes, boundary = action_changes[trial_columns == column], None
        if len(flipping := np.flatnonzero(changes >= MIN_DISTANCE)):
            nearest = flipping[weights[flipping].argmax()]
            new_action = context.actions.name(actions[trial_columns == column][nearest])
            boundary = DecisionBoundary(what_if.variable_value(column, values[nearest]), new_action)
        sensitivity = float(changes @ weights / weights.sum()) if len(values) else 0.0
        name = context.vocabulary.variables[column].name
        results.append(
            Sensitivity(name, what_if.variable_value(column, state[column]), sensitivity, boundary)
        )
    return sorted(results, key=lambda entry: -entry.sensitivity)


def _trial_values(what_if: WhatIf, column: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the other values to try for one state variable, and the weight of each."""
    context, actual = what_if.context, what_if.state[column]
    variable, sample = context.vocabulary.variables[column], context.visited.state[:, column]
    if variable.num_classes:
        values = np.setdiff1d(variable.first_index + np.arange(variable.num_classes), actual)
        values = values[np.argsort(np.abs(values - actual), kind="stable")[:_MAX_CATEGORIES]]
        return values, np.ones(len(values))
    std = sample.std() or 1.0
    is_costly = context.actor.searches or len(what_if.state) > _MANY_VARIABLES
    shifts = _SHIFTS[::_SPARSE_STRIDE] if is_costly else _SHIFTS
    values = actual + std * np.concatenate((shifts, -shifts))
    if variable.kind == "integer":
        values = np.setdiff1d([*values.round(), actual - 1, actual + 1], actual)
    values = values[(min(sample.min(), actual) <= values) & (values <= max(sample.max(), actual))]
    return values, 1 / (1 + np.square((values - actual) / std))
