"""Converts between the rows of a log, as dicts, and the observations and actions of a policy from it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from whyrl.config.log_columns import LogColumns
from whyrl.core.errors import InputError, join_truncated, short_repr
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.spaces.observed_variables import StateVariables
from whyrl.data.logs.columns import key


class RowCodec:
    """The conversions for one policy. One that `has_env` takes that environment's observations too."""

    def __init__(self, columns: LogColumns, env_spaces: Spaces, *, has_env: bool) -> None:
        self._columns, self._actions, self._has_env = columns, env_spaces.actions, has_env
        self._state = StateVariables(env_spaces.observations)

    def is_row(self, observation: Any) -> bool:
        """Return whether an observation is to be read as a row of the log."""
        is_keyed = hasattr(observation, "keys") and not isinstance(self._state.layout.space, spaces.Dict)
        return is_keyed or not self._has_env

    def encode(self, row: Any) -> np.ndarray:
        """Return a flat observation [1, size] for a dict or a pandas Series. Other columns are ignored."""
        names = join_truncated((column.name for column in self._columns.state), limit=30)
        if not hasattr(row, "keys"):
            raise InputError(f"This policy comes from a log, and acts on a dict with a value for {names}.")
        cells: Mapping[str, Any] = dict(row)
        if not all(column.name in cells for column in self._columns.state):
            by_key = {key(str(name)): cell for name, cell in cells.items()}
            cells = {
                each.name: by_key[key(each.name)] for each in self._columns.state if key(each.name) in by_key
            }
        state = np.zeros((1, len(self._state.variables)))
        for column in self._columns.state:
            if column.name not in cells:
                raise InputError(f"The row has no {column.name}. The policy reads {names}.")
            try:
                state[0, column.entry] = column.read_cell(cells[column.name])
            except (TypeError, ValueError):
                expected = " or ".join(column.labels) or "a number"
                raise InputError(
                    f"{column.name} should be {expected}, not {short_repr(cells[column.name])}."
                ) from None
        return self._state.encode(state)

    def decode(self, action: np.ndarray) -> dict[str, Any]:
        """Return a batch of one action as the value of each action column, within the range of the log."""
        values, cells = self._actions.to_env_values(action)[0], {}
        for column in self._columns.action:
            value = values[[column.entry]]
            if self._columns.keeps_range and not column.labels:
                value = value.clip(column.low, column.high)
            (cells[column.name],) = column.to_cells(column.encode(value))
        return cells
