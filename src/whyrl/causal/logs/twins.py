"""Finds sensors that measure the same thing. Each would look irrelevant given the other."""

import numpy as np

from whyrl.causal.logs.regression import standardize
from whyrl.causal.logs.steps import LoggedSteps

_MIN_CORRELATION, _MIN_CHANGE_CORRELATION = 0.998, 0.95
_MAX_ROWS, _MAX_LEAD = 20_000, 0.15


def find_twins(steps: LoggedSteps) -> dict[int, list[int]]:
    """Return the index of the first state variable of each group of twins, with those of the others."""
    schema = steps.schema
    usable = np.flatnonzero(steps.has_next)[:: 1 + len(steps.rows) // _MAX_ROWS]
    data, num_states = steps.transitions(steps=usable), len(schema.state)
    state = data.inputs[:, :num_states]
    changes = data.outputs[:, :num_states] - state
    correlation, change_correlation = _correlate(state, state), _correlate(changes, changes)
    # Two slow variables are alike too if both drift, or if one follows the other. Twins differ only by noise.
    relative_change = changes.std(0) / np.maximum(state.std(0), 1e-300)
    difference = np.sqrt(2 * np.maximum(1 - np.abs(correlation), 0))
    is_noise = difference < 2 * np.minimum.outer(relative_change, relative_change)
    has_past = steps.history[usable] > 0
    lead = np.zeros_like(correlation)
    if has_past.sum() > 1:
        before = steps.read([(index, 1) for index in range(num_states)], usable[has_past])
        lead = _correlate(state[has_past] - before, changes[has_past])
    are_twins = (np.abs(correlation) > _MIN_CORRELATION) & (np.abs(lead - lead.T) < _MAX_LEAD)
    are_twins &= is_noise | (np.abs(change_correlation) > _MIN_CHANGE_CORRELATION)

    groups: dict[int, list[int]] = {}
    for index, variable in enumerate(schema.state):
        if variable.num_classes <= 2:
            first = next((first for first in groups if are_twins[first, index]), index)
            groups.setdefault(first, []).append(index)
    return {first: group[1:] for first, group in groups.items() if len(group) > 1}


def _correlate(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return standardize(first).T @ standardize(second) / len(first)
