"""A player on a log, as explanations and audits examine it: in the log's own units and words."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from whyrl.core.spaces.actions import ActionLayout
from whyrl.core.spaces.observations import ObservationLayout
from whyrl.core.spaces.observed_variables import StateVariables
from whyrl.data.logs.history import History
from whyrl.simulation.actions import NamedActions


class LogVocabulary:
    """What the entries of a window and of an action are called.

    Attributes:
        variables: Those of a window. Text is categorical, and any other column is a number.
        state: Where each is in a dict by name.
        actions: An action whose values are its codes.
        inputs: A name for each column that a window holds, with all of its earlier values.
        input_of_entry: [entries] the index among those of each entry of a window.
    """

    def __init__(self, history: History) -> None:
        self._history, self.units = history, dict[str, str]()
        self.variables = tuple(
            variable
            if column.labels
            else variable._replace(kind="integer" if column.is_integer else "real", categories=())
            for variable, column in zip(history.variables, history.entry_columns, strict=True)
        )
        number = spaces.Box(-np.inf, np.inf, (), np.float64)
        self.state = StateVariables(
            ObservationLayout(spaces.Dict([(each.name, number) for each in self.variables]))
        )
        columns = history.columns.action
        parts = [
            (
                each.name,
                spaces.Discrete(len(each.values))
                if each.values
                else spaces.Box(each.low, each.high, (), np.float64),
            )
            for each in columns
        ]
        self.actions = NamedActions(
            ActionLayout(spaces.Dict(parts)), tuple(each.variable for each in columns)
        )
        present, self.input_of_entry = np.unique(history.sources, return_inverse=True)
        self.inputs = [
            f"{'' if index < history.num_states else 'earlier '}{history.columns.inputs[index].name}"
            for index in present
        ]

    def values(self, windows: np.ndarray) -> np.ndarray:
        """Return windows as values of `variables`."""
        pairs = zip(self._history.entry_columns, windows.T, strict=True)
        return np.column_stack([codes if column.labels else column.decode(codes) for column, codes in pairs])

    def cells(self, window: np.ndarray) -> dict[str, Any]:
        """Return one window as the log would hold it, by the name of each entry."""
        entries = zip(self.variables, self._history.entry_columns, window, strict=True)
        return {variable.name: column.to_cells(np.array([code]))[0] for variable, column, code in entries}

    def action_cells(self, codes: np.ndarray) -> Mapping[str, Any]:
        """Return one action as the log would hold it."""
        pairs = zip(self._history.columns.action, codes, strict=True)
        return {column.name: column.to_cells(np.array([code]))[0] for column, code in pairs}

    def distance(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return how much rows of action codes differ, from 0 to 1. A value the log lacks gives 1."""
        scale = [1.0 if each.values else (each.high - each.low) / 2 for each in self._history.columns.action]
        return np.nan_to_num(np.abs(first - second) / scale, nan=1.0).clip(max=1).max(-1)
