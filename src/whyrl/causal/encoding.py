"""Standardising variables as the inputs and targets of a network."""

from collections.abc import Sequence

import numpy as np

from whyrl.causal.transitions import Schema, Transitions
from whyrl.core.state import stateful
from whyrl.core.variables import Variable

_CLIP = 10.0  # standard deviations
# A variable has a sharp mode if its densest tenth is narrower than _SHARP_MODE_WIDTH standard deviations.
# A Gaussian's densest tenth is 0.25 wide.
_MODE_FRACTION = 0.1
_SHARP_MODE_WIDTH = 0.04
_MIN_MODE_WIDTH = 0.003


@stateful("mode", "log_scale", "mean", "std")
class InputEncoder:
    """Encodes a numeric or boolean variable as one standardised column, and a categorical one as one-hot.

    Each real among the first `num_log_scaled` variables gets a second column. If it has a sharp mode, as a
    height has at the ground, that column is the signed log distance from the mode. Otherwise it is zero.
    """

    def __init__(self, variables: Sequence[Variable], *, num_log_scaled: int = 0) -> None:
        self._log_variables = np.flatnonzero(
            [variable.kind == "real" for variable in variables[:num_log_scaled]]
        )
        widths = np.array([max(1, len(variable.categories)) for variable in variables], np.int64)
        widths[self._log_variables] = 2
        self._column_variable = np.repeat(np.arange(len(variables)), widths)
        self._log_columns = np.cumsum(widths)[self._log_variables] - 1
        self._column_category = np.concatenate(
            [
                variable.first_index + np.arange(width)
                for variable, width in zip(variables, widths, strict=True)
            ]
        )
        is_categorical = np.array([bool(variable.categories) for variable in variables])
        self._is_one_hot = is_categorical[self._column_variable]
        self._is_boolean = np.array([variable.kind == "boolean" for variable in variables])
        self.mode, self.log_scale = np.zeros((2, len(self._log_variables)))
        self.mean, self.std = np.zeros(len(variables)), np.ones(len(variables))

    @property
    def column_variable(self) -> np.ndarray:
        """[columns]: the index of the variable that each column encodes."""
        return self._column_variable

    @property
    def is_one_hot(self) -> np.ndarray:
        """[columns] bool: the columns that stand for one category."""
        return self._is_one_hot

    def fit(self, values: np.ndarray) -> None:
        """Set the means, standard deviations and modes from `values` [rows, variables]."""
        std = np.where(np.ptp(values, axis=0) > 0, values.std(0), 1.0)
        self.mean[:] = np.where(self._is_boolean, 0.5, values.mean(0))
        self.std[:] = np.where(self._is_boolean, 0.5, std)
        if len(self._log_variables):
            self._fit_modes(values[:, self._log_variables], std[self._log_variables])

    def encode(self, values: np.ndarray) -> np.ndarray:
        """Return float32 [..., columns, batch] for `values` [..., batch, variables]."""
        variable = self._column_variable
        columns = values.swapaxes(-1, -2)[..., variable, :]
        scaled = ((columns - self.mean[variable, None]) / self.std[variable, None]).clip(-_CLIP, _CLIP)
        encoded = np.where(self._is_one_hot[:, None], columns == self._column_category[:, None], scaled)
        distance = (columns[..., self._log_columns, :] - self.mode[:, None]) * self.log_scale[:, None]
        encoded[..., self._log_columns, :] = np.arcsinh(distance.astype(np.float32)) / 3
        return np.ascontiguousarray(encoded, np.float32)

    def _fit_modes(self, values: np.ndarray, std: np.ndarray) -> None:
        """Take the middle of each column's narrowest window of `_MODE_FRACTION` of the rows as its mode."""
        ordered = np.sort(values, axis=0)
        window = int(_MODE_FRACTION * len(ordered))
        widths = ordered[window:] - ordered[: len(ordered) - window]
        narrowest = widths.min(0) / std
        self.mode[:] = ordered[widths.argmin(0) + window // 2, np.arange(len(std))]
        scale = 1 / np.maximum(narrowest, _MIN_MODE_WIDTH) / std
        self.log_scale[:] = np.where(narrowest < _SHARP_MODE_WIDTH, scale, 0.0)


def target_mean_and_std(variables: Sequence[Variable], values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and std [variables] that standardise the targets `values` [rows, variables].

    For a discrete variable they map its value to a class index. A constant numeric variable has a std of 0.
    """
    is_discrete = np.array([variable.num_classes > 0 for variable in variables])
    varies = np.ptp(values, axis=0) > 0
    mean = np.where(varies, values.mean(0), values[0])
    first_indices = [variable.first_index for variable in variables]
    return np.where(is_discrete, first_indices, mean), np.where(is_discrete, 1.0, values.std(0) * varies)


def changes_slowly(schema: Schema, data: Transitions) -> np.ndarray:
    """Return [outputs] bool: the numeric states whose change varies less than their next value does."""
    num_states = len(schema.state)
    state, next_state = data.inputs[:, :num_states], data.outputs[:, :num_states]
    is_numeric = np.array([not variable.num_classes for variable in schema.state], bool)
    is_slow = np.zeros(len(schema.outputs), bool)
    is_slow[:num_states] = is_numeric & ((next_state - state).var(0) <= next_state.var(0))
    return is_slow


def skip_connection(inputs: np.ndarray, predicts_delta: np.ndarray) -> np.ndarray:
    """Return [..., outputs]: the current value of each state that is predicted by its change, else zero."""
    offset = np.zeros((*inputs.shape[:-1], len(predicts_delta)))
    states = np.flatnonzero(predicts_delta)
    offset[..., states] = inputs[..., states]
    return offset
