"""What would change a policy's mind: the nearest plausible state in which it takes another action."""

from collections.abc import Callable

import numpy as np

from whyrl.explanations.single_agent.answer import CounterfactualState
from whyrl.explanations.single_agent.what_if import WhatIf
from whyrl.simulation.actions import MIN_DISTANCE
from whyrl.viz.formatting import round_to_scale

_NUM_CANDIDATES, _CANDIDATES_WITH_SEARCH, _BISECTIONS = 24, 4, 8
_MAX_TRIED, _TRIED_WITH_SEARCH = 2000, 64
_COST_OF_A_CHANGE = 0.25  # in standard deviations, so that fewer changes win over slightly smaller ones


def counterfactual_state(what_if: WhatIf, target: np.ndarray | None) -> CounterfactualState | None:
    """Return the nearest plausible state with the action `target`, or with any other if that is None.

    The search starts from visited states that have such an action, and moves them towards the actual state
    for as long as the policy keeps it. The result is None if there is no such visited state.
    """
    context, state = what_if.context, what_if.state
    novelty, searches = context.novelty, context.actor.searches

    def is_other(states: np.ndarray) -> np.ndarray:
        actions = what_if.actions(states)
        changes = what_if.changes(actions)
        if target is None:
            return changes >= MIN_DISTANCE
        return context.actions.distance(actions, target) < np.minimum(changes, MIN_DISTANCE)

    visited = np.tile(state, (len(context.visited.state), 1))
    visited[:, what_if.columns] = context.visited.state[:, what_if.columns]
    visited = visited[np.argsort(novelty.differences(visited, state).sum(1), kind="stable")]
    visited = visited[:: max(1, len(visited) // (_TRIED_WITH_SEARCH if searches else _MAX_TRIED))]
    starts = visited[is_other(visited)][: _CANDIDATES_WITH_SEARCH if searches else _NUM_CANDIDATES]
    if not len(starts):
        return None
    sparse = _with_fewer_changes(what_if, starts, is_other)
    candidates = np.vstack((_bisect(what_if, np.vstack((sparse, starts)), is_other), starts[:1]))
    differences = novelty.differences(candidates, state)
    order = np.argsort(differences.sum(1) + _COST_OF_A_CHANGE * (differences > 0).sum(1), kind="stable")
    # The neighbours of a state that is itself unusual cannot be expected to be usual.
    is_unusual = novelty.novelty(state) is not None
    best = next((row for row in candidates[order] if is_unusual or not novelty.novelty(row)), starts[0])
    changed = sorted(
        np.flatnonzero(best != state).tolist(), key=lambda column: -novelty.differences(best, state)[column]
    )
    return CounterfactualState(
        {
            context.vocabulary.variables[column].name: what_if.variable_value(column, best[column])
            for column in changed
        },
        context.actions.name(what_if.actions(best[None])[0]),
    )


def _with_fewer_changes(
    what_if: WhatIf, states: np.ndarray, is_other: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """Return the states with as many variables as possible back at their actual values."""
    states = states.copy()
    order = np.argsort(what_if.context.novelty.differences(states, what_if.state), axis=1, kind="stable")
    for _ in range(2):  # A variable may become needless once others are back.
        for columns in order.T:
            trial = states.copy()
            trial[np.arange(len(states)), columns] = what_if.state[columns]
            if len(rows := np.flatnonzero((trial != states).any(1))):
                rows = rows[is_other(trial[rows])]
                states[rows] = trial[rows]
    return states


def _bisect(what_if: WhatIf, states: np.ndarray, is_other: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Return each state moved straight towards the actual one, as far as the action stays the other."""
    variables, actual = what_if.context.vocabulary.variables, what_if.state
    is_real = np.array([variable.kind == "real" for variable in variables])
    is_integer = np.array([variable.kind == "integer" for variable in variables])

    def between(fractions: np.ndarray) -> np.ndarray:
        moved = actual + fractions[:, None] * (states - actual)
        rounded = np.where(is_integer, moved.round(), round_to_scale(moved, what_if.context.novelty.std))
        return np.where((is_real | is_integer) & (states != actual), rounded, states)

    best, low, high = states.copy(), np.zeros(len(states)), np.ones(len(states))
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        trial = between(middle)
        keeps = is_other(trial)
        best[keeps], low, high = trial[keeps], np.where(keeps, low, middle), np.where(keeps, middle, high)
    return best
