"""Asks a policy what it would do at one step, if its variables had other values."""

import numpy as np

from whyrl.explanations.context import ExplainContext
from whyrl.simulation.actor import PolicyOutputs

_MAX_BATCH_ENTRIES = 1_000_000


class WhatIf:
    """The policy at one step of the episode. Earlier frames and the action mask stay as they were.

    Attributes:
        state: The actual values of the variables.
        action: What `actions` gives for them.
        columns: The variables that may be changed. Changing an entry of a mask could leave no legal action.
    """

    def __init__(self, context: ExplainContext, step: int) -> None:
        self.context, self._step, self.state = context, step, context.state(step)
        self._obs, self._legal = context.trace.obs[step : step + 1], context.trace.legal[step : step + 1]
        self.columns = np.setdiff1d(np.arange(len(self.state)), context.vocabulary.mask_columns)
        self.action = self.actions(self.state[None])[0]

    def actions(self, states: np.ndarray) -> np.ndarray:
        """Return the action [rows, width] in each of `states` [rows, variables]."""
        context, obs, legal = self.context, self._obs, self._legal
        batches = np.array_split(states, 1 + len(states) * obs.size // _MAX_BATCH_ENTRIES)
        return np.concatenate(
            [
                context.actor.query(context.vocabulary.state.write(obs, batch), legal, self._step)
                for batch in batches
            ]
        )

    def outputs(self, state: np.ndarray) -> PolicyOutputs:
        """Return the values and probabilities that the policy computes in one state."""
        actor, obs = self.context.actor, self.context.vocabulary.state.write(self._obs, state[None])
        return actor.inspect(actor.view(obs, self._legal, self._step))

    def range_of(self, column: int, margin: float) -> tuple[float, float]:
        """Return the visited range of a variable, widened by a share `margin` within its bounds."""
        variable, value = self.context.vocabulary.variables[column], float(self.state[column])
        if variable.num_classes:
            return variable.first_index, variable.first_index + variable.num_classes - 1
        visited = np.append(self.context.visited.state[:, column], value)
        reach = margin * (np.ptp(visited) or abs(value) or 1)
        low, high = np.clip(
            [visited.min() - reach, visited.max() + reach], *self.context.vocabulary.state.bounds[:, column]
        )
        if variable.kind == "integer":
            low, high = np.floor(low), np.ceil(high)
        return min(float(low), value), max(float(high), value)

    def changes(self, actions: np.ndarray) -> np.ndarray:
        """Return how far each action is from the chosen one, from 0 to 1."""
        return self.context.actions.distance(actions, self.action)

    def variable_value(self, column: int, value: float) -> float | bool | str:
        """Return a value of a variable as an answer holds it."""
        return self.context.vocabulary.variables[column].to_json(value)
