"""What a decision rests on: each input is moved alone, and the policy is asked again."""

from typing import Any

import numpy as np

from whyrl.core.records import View
from whyrl.explanations.actions import action_name
from whyrl.explanations.context import ExplainContext
from whyrl.explanations.explainer import preferences

_SHIFTS = np.linspace(0.05, 2, 40) ** 1.5 / 2**0.5  # spreads, closer together near the state
_MOST_VALUES = 64
_SLIGHT = 0.1  # of half a continuous action's range


def sensitivities(subject: ExplainContext, view: View, seen: np.ndarray) -> list[dict[str, Any]]:
    """Strongest first. `seen` are states, whose spread and range say how far to move.

    A `sensitivity` is the share of those moves that change the action, with near ones counting most. For a
    continuous action, a change counts as a share of half its range.
    """
    variables, state = subject.variables, subject.variables.obs_to_state(view.obs)[0]
    trials = [_trials(subject, place, state[place], seen[:, place]) for place in range(len(state))]
    moved = np.concatenate([np.full(len(values), place) for place, (values, _) in enumerate(trials)])
    states = np.tile(state, (1 + len(moved), 1))
    states[1 + np.arange(len(moved)), moved] = np.concatenate([values for values, _ in trials])
    frames = variables.state_to_obs(states)
    obs = np.hstack((np.tile(view.obs[:, : -frames.shape[1]], (len(states), 1)), frames))
    actions = subject.policy.act(subject.view(obs, np.tile(view.legal, (len(obs), 1))))

    groups = len(subject.actions.discrete_sizes)
    units = subject.actions.from_env_values(subject.actions.to_env_values(actions)).astype(
        float
    )  # clipped as the actions are
    change = np.abs(units[1:] - units[0]).clip(max=1).max(1, initial=0)
    found = []
    for place, (variable, (values, weights)) in enumerate(zip(subject.schema.state, trials, strict=True)):
        if place in variables.mask_entries:
            continue
        changes = change[moved == place]
        entry: dict[str, Any] = {"variable": variable.name, "value": variable.to_json(state[place])}
        entry["sensitivity"] = float(changes @ weights / weights.sum()) if len(values) else 0.0
        if (tips := np.flatnonzero(changes >= (1 if groups == units.shape[1] else _SLIGHT))).size:
            nearest = tips[weights[tips].argmax()]
            action = action_name(subject, actions[1:][moved == place][nearest])
            entry["tips_at"] = {"value": variable.to_json(values[nearest]), "action": action}
        found.append(entry)
    return sorted(found, key=lambda entry: -entry["sensitivity"])


def _trials(
    subject: ExplainContext, place: int, now: float, seen: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Other values of one variable, and the weight of each."""
    variable, spread = subject.schema.state[place], seen.std() or 1.0
    if place in subject.variables.mask_entries:  # It says what is legal, and could be left allowing nothing.
        return np.empty(0), np.empty(0)
    if variable.num_classes:
        values = np.setdiff1d(variable.first_index + np.arange(variable.num_classes), now)
        values = values[np.argsort(np.abs(values - now), kind="stable")[:_MOST_VALUES]]
        return values, np.ones(len(values))
    shifts = _SHIFTS[:: 4 if subject.searches else 1]
    values = now + spread * np.concatenate((shifts, -shifts))
    if variable.kind == "integer":
        values = np.setdiff1d([*values.round(), now - 1, now + 1], now)
    values = values[(min(seen.min(), now) <= values) & (values <= max(seen.max(), now))]
    return values, 1 / (1 + np.square((values - now) / spread))


def named_preferences(subject: ExplainContext, found: dict[str, Any], legal: np.ndarray) -> dict[str, Any]:
    """What a policy's `inspect` found, by the names of the legal actions."""
    actions, allowed = subject.actions, np.flatnonzero(legal).tolist()
    if actions.width == 1 and not actions.num_continuous:
        names = {at: action_name(subject, np.array([at])) for at in allowed}
    else:
        names = {at: name for at, name in enumerate(_names_of_choices(subject)) if legal[at]}
    return preferences(found, names) | {key: found[key].tolist() for key in ("mean", "std") if key in found}


def _names_of_choices(subject: ExplainContext) -> list[str]:
    """Of the entries of a mask, where the action has several variables."""
    actions, names = subject.actions, []
    for group, size in enumerate(actions.discrete_sizes.tolist()):
        rows = np.zeros((size, actions.width), actions.dtype)
        rows[:, group] = np.arange(size)
        values = subject.actions.to_env_values(rows)
        variable = subject.schema.action[column := np.ptp(values, axis=0).argmax()]
        names += [f"{variable.name}={variable.format_value(value)}" for value in values[:, column]]
    return names
