"""Asks a policy what it would do at one step, if its variables had other values."""

import numpy as np

from whyrl.explanations.context import ExplainContext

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
        self.columns = np.setdiff1d(np.arange(len(self.state)), context.vocabulary.mask_columns)
        self.action = self.actions(self.state[None])[0]

    def actions(self, states: np.ndarray) -> np.ndarray:
        """Return the action [rows, width] in each of `states` [rows, variables]."""
        context, rows = self.context, slice(self._step, self._step + 1)
        obs, legal = context.trace.obs[rows], context.trace.legal[rows]
        batches = np.array_split(states, 1 + len(states) * obs.size // _MAX_BATCH_ENTRIES)
        return np.concatenate(
            [
                context.actor.query(context.vocabulary.state.write(obs, batch), legal, self._step)
                for batch in batches
            ]
        )

    def changes(self, actions: np.ndarray) -> np.ndarray:
        """Return how far each action is from the chosen one, from 0 to 1."""
        return self.context.actions.distance(actions, self.action)

    def variable_value(self, column: int, value: float) -> float | bool | str:
        """Return a value of a variable as an answer holds it."""
        return self.context.vocabulary.variables[column].to_json(value)
