"""The steps of a log that have no missing value, as typed variables."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from whyrl.causal.logs.regression import Regression
from whyrl.causal.transitions import Schema, Transitions, block_indices
from whyrl.core.errors import InputError
from whyrl.core.variables import Variable
from whyrl.data.logs.cells import label_key
from whyrl.data.logs.log import Log

Lag = tuple[int, int]
"""The index of a state or action variable among the inputs, and how many rows earlier it is read."""

MAX_STEPS = 200_000
_MAX_NUMBERED_ACTIONS = 32  # An integer action with a wider range is a count, not a category.


class LoggedSteps:
    """The usable steps of a log. The next state is in the same row or, failing that, in the following one.

    Args:
        log: The log.
        names: Other names for its state variables.
        first: Use only so many steps, from the start.
        among: [rows] bool: use only the steps of these rows.
        max_steps: Of more steps than this, an even sample is used.
        for_model: Whether there may be only as many variables as a causal model can take.

    Attributes:
        rows: [steps] the row of each.
        history: [steps] the number of steps directly before each one that have all their inputs.
        has_next: [steps] bool: false where an episode terminates, and its last state is not in the log.
        num_usable: The number of steps before any were left out by `first` or `max_steps`.
    """

    def __init__(
        self,
        log: Log,
        *,
        names: Sequence[str] = (),
        first: int | None = None,
        among: np.ndarray | bool = True,
        max_steps: int = MAX_STEPS,
        for_model: bool = True,
    ) -> None:
        roles, table = log.roles, log.table
        if names and len(names) != len(roles.state):
            raise InputError(
                f"The state has {len(roles.state)} entries ({', '.join(roles.state)}), "
                f"but {len(names)} are named."
            )
        state, self._inputs, self._next = [], [], []
        for column, name in zip(roles.state, names or roles.state, strict=True):
            both = [table[column], *([table[roles.next_state[column]]] if roles.next_state else [])]
            variable, values = _infer_variable(name, both)
            state.append(variable)
            self._inputs.append(values[0])
            self._next.append(values[-1])
        action = [_infer_variable(name, [table[name]], is_action=True) for name in roles.action]
        outcomes = [_infer_variable(name, [table[name]]) for name in roles.outcomes]
        self._inputs += [values[0] for _, values in action]
        self._outcomes, self._shift = [values[0] for _, values in outcomes], 0 if roles.next_state else 1
        self.schema = Schema(
            tuple(state), tuple(each for each, _ in action), tuple(each for each, _ in outcomes), for_model
        )

        has_state, ends = log.is_complete(roles.state), np.zeros(len(log.continues), bool)
        has_inputs = has_state & log.is_complete(roles.action)
        if roles.next_state:
            has_next = log.is_complete(list(roles.next_state.values()))
        else:
            has_next = log.continues & np.roll(has_state, -1)
            if "terminated" in table:
                # A last row with no action shows the state that the step before it ended in.
                ends = (table["terminated"] == 1) | (
                    has_next & np.roll((table["terminated"] == 1) & ~has_inputs, -1)
                )
                self._outcomes[roles.outcomes.index("terminated")] = ends.astype(float)
        rows = np.flatnonzero(has_inputs & log.is_complete(roles.outcomes) & (has_next | ends) & among)
        self.num_usable, rows = len(rows), rows[:first]
        self.rows = rows if len(rows) <= max_steps else rows[np.arange(max_steps) * len(rows) // max_steps]
        self.has_next = has_next[self.rows]
        breaks = np.append(-1, np.flatnonzero(~(log.continues & has_inputs)))
        self.history = self.rows - breaks[np.searchsorted(breaks, self.rows) - 1] - 1

    def input_column(self, index: int) -> np.ndarray:
        """Return [rows]: the values of an input in every row of the log, with NaN where one is missing."""
        return self._inputs[index]

    def output_column(self, index: int, steps: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return [steps]: the values of an output. Without `has_next`, a state's is unknown and arbitrary."""
        rows, num_states = self.rows[steps], len(self._next)
        if index >= num_states:
            return self._outcomes[index - num_states][rows]
        return self._next[index][rows + self._shift * self.has_next[steps]]

    def read(self, lags: Sequence[Lag], steps: np.ndarray) -> np.ndarray:
        """Return [steps, lags]: the value of each input at its lag. The steps must have that much history."""
        rows = self.rows[steps]
        return np.reshape([self._inputs[index][rows - lag] for index, lag in lags], (len(lags), len(rows))).T

    def schema_with(self, lags: Sequence[Lag]) -> Schema:
        """Return the schema with an input for each lag, named like `valve[t-3]`."""
        inputs = self.schema.inputs
        lagged = (inputs[index]._replace(name=f"{inputs[index].name}[t-{lag}]") for index, lag in lags)
        return replace(self.schema, lagged=tuple(lagged))

    def steps_with(self, lags: Sequence[Lag]) -> np.ndarray:
        """Return the indices of the steps whose history reaches all the lags."""
        return np.flatnonzero(self.history >= max((lag for _, lag in lags), default=0))

    def transitions(self, lags: Sequence[Lag] = (), steps: np.ndarray | None = None) -> Transitions:
        """Return the transitions of `steps`, by default those with the lags in their history.

        Without `has_next`, the next state is predicted.
        """
        steps = self.steps_with(lags) if steps is None else steps
        is_known = self.has_next[steps]
        inputs = self.read([*((index, 0) for index in range(len(self._inputs))), *lags], steps)
        outputs = np.column_stack(
            [self.output_column(index, steps) for index in range(len(self.schema.outputs))]
        )
        is_real = np.flatnonzero([variable.kind == "real" for variable in self.schema.state])
        if is_known.any() and not is_known.all():
            regression = Regression(self.schema_with(lags).inputs, inputs[is_known])
            predicted = regression.predict(outputs[is_known][:, is_real], inputs[~is_known])
            outputs[np.ix_(~is_known, is_real)] = predicted
        return Transitions(inputs, outputs, block_indices(np.arange(len(steps)), num_envs=1))


def _infer_variable(
    name: str, columns: list[np.ndarray], *, is_action: bool = False
) -> tuple[Variable, list[np.ndarray]]:
    """Return the variable that the values imply, and each column as numbers."""
    if len({column.dtype.kind for column in columns}) > 1:
        raise InputError(f"{name} is text on one side of a step and a number on the other.")
    if columns[0].dtype.kind == "O":
        spellings = {
            label_key(label): label for column in columns[::-1] for label in pd.unique(column) if label
        }
        labels = sorted(spellings.values())
        numbers = {label_key(label): float(number) for number, label in enumerate(labels)}
        coded = [pd.factorize(column) for column in columns]
        values = [
            np.array([numbers.get(label_key(each), np.nan) for each in found])[codes]
            for codes, found in coded
        ]
        return Variable(name, "categorical", tuple(labels)), values
    if any((part % 1 > 0).any() for column in columns for part in (column[:1000], column)):
        return Variable(name), columns
    joined = np.concatenate(columns)
    low, high = np.fmin.reduce(joined, initial=np.inf), np.fmax.reduce(joined, initial=-np.inf)
    if is_action and 0 <= high - low < _MAX_NUMBERED_ACTIONS:
        whole = range(int(low), int(high) + 1)
        return Variable(name, "categorical", tuple(map(str, whole)), whole[0]), columns
    return Variable(name, "boolean" if (low, high) == (0, 1) else "integer"), columns
