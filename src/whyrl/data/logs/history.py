"""The state of a process with delays: the current row's readings, and some earlier readings and actions.

A *window* is one such state, as a row of codes: those of the state columns, and then the earlier ones.
"""

from collections.abc import Sequence

import numpy as np
from gymnasium import spaces

from whyrl.config.log_columns import Column, LogColumns
from whyrl.core.spaces.actions import ActionLayout
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.spaces.observations import ObservationLayout
from whyrl.core.variables import Variable


class OneHot:
    """Turns the codes of some columns into features, with each discrete one one-hot."""

    def __init__(self, columns: Sequence[Column]) -> None:
        widths = np.array([len(column.values) or 1 for column in columns], np.int64)
        self._starts = np.cumsum(widths) - widths
        self.source = np.repeat(np.arange(len(columns)), widths)  # [features]: the column of each
        self.is_class = np.array([bool(column.values) for column in columns])[self.source]
        self.classes = (np.arange(widths.sum()) - self._starts[self.source]).astype(float)
        self._has_classes = bool(self.is_class.any())

    def encode(self, codes: np.ndarray) -> np.ndarray:
        """Return the features [..., features] of `codes` [..., columns]."""
        if not self._has_classes:
            return codes
        codes = codes[..., self.source]
        return np.where(self.is_class, codes == self.classes, codes)

    def decode(self, features: np.ndarray) -> np.ndarray:
        """Return the codes [rows, columns] of `features` [rows, features]."""
        return np.add.reduceat(features * np.where(self.is_class, self.classes, 1), self._starts, axis=1)


class History:
    """Builds windows and moves them on, and converts them for a learner.

    Attributes:
        entries: For each entry of a window, the index of its column among the inputs, and its lag.
        typical: A typical window.
        shift: The entries of a window followed by an action that make up the earlier part of the next one.
        spaces: What a learner sees: the features of a window, and an action of classes and scaled numbers.
    """

    def __init__(self, columns: LogColumns) -> None:
        self.columns, inputs = columns, columns.inputs
        self.num_states = num_states = len(columns.state)
        lags = [(index, lag + 1) for index, column in enumerate(inputs) for lag in range(column.history)]
        self.entries = [(index, 0) for index in range(num_states)] + lags
        self.entry_columns = [inputs[index] for index, _ in self.entries]
        self.typical = np.array([column.typical for column in self.entry_columns])
        self.sources, self.lags = np.array(self.entries, np.int64).T
        with_action = [*self.entries, *((index, 0) for index in range(num_states, len(inputs)))]
        place = {entry: offset for offset, entry in enumerate(with_action)}
        self.shift = np.array([place[index, lag - 1] for index, lag in lags], np.int64)
        self.one_hot, self.action_one_hot = OneHot(self.entry_columns), OneHot(columns.action)

        features = spaces.Box(-np.inf, np.inf, self.one_hot.source.shape, np.float64)
        action = spaces.Tuple(
            spaces.Discrete(len(column.values))
            if column.values
            else spaces.Box(column.low, column.high, (1,), np.float64)
            for column in columns.action
        )
        self.spaces = Spaces(ObservationLayout(features), ActionLayout(action))

    @property
    def variables(self) -> list[Variable]:
        """The variable of each entry of a window. An earlier one is named like `valve[t-3]`."""
        return [
            column.variable._replace(name=f"{column.name}[t-{lag}]" if lag else column.name)
            for column, lag in zip(self.entry_columns, self.lags, strict=True)
        ]

    def start(self, state: np.ndarray) -> np.ndarray:
        """Return the first windows of episodes: the readings have been steady, and the actions typical."""
        is_reading = self.sources < self.num_states
        return np.where(is_reading, state[:, self.sources * is_reading], self.typical)

    def advance(self, window: np.ndarray, action: np.ndarray, next_state: np.ndarray) -> np.ndarray:
        """Return the windows that follow, given the codes of the action and of the next readings."""
        return np.concatenate((next_state, np.concatenate((window, action), -1)[..., self.shift]), -1)

    def action_codes(self, action: np.ndarray) -> np.ndarray:
        """Return the codes [rows, action columns] of a learner's actions, within the range of the log."""
        return self.spaces.actions.to_env_values(action)
