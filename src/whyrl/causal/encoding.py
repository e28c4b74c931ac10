"""Variables as a network's inputs and targets, each in units of its own spread."""

from collections.abc import Sequence

import numpy as np

from whyrl.causal.transitions import Schema, Transitions
from whyrl.core.state import stateful
from whyrl.core.variables import Variable

_LIMIT = 10.0  # spreads; a network has nothing sensible to say beyond
_CROWD = 0.1  # of the data. A Gaussian's densest tenth is 0.25 spreads wide.
_CROWDED, _FINEST = 0.04, 0.003  # spreads


@stateful("mode", "log_scale", "mean", "std")
class InputEncoder:
    """A column for each quantity and flag, and one for each value of a choice.

    The first `magnified` variables have a second column if they are real. Where the data crowds around one
    value, as heights do at the ground, it is the logarithm of the distance from there. Elsewhere it is zero.
    """

    def __init__(self, variables: Sequence[Variable], *, magnified: int = 0) -> None:
        self._magnified = np.flatnonzero([variable.kind == "real" for variable in variables[:magnified]])
        widths = [max(1, len(v.categories)) + (place in self._magnified) for place, v in enumerate(variables)]
        self._owner = np.repeat(np.arange(len(variables)), widths)
        self._second_columns = np.cumsum(widths)[self._magnified] - 1
        self.mode, self.log_scale = np.zeros((2, len(self._magnified)))
        self._level = np.concatenate(
            [v.first_index + np.arange(w) for v, w in zip(variables, widths, strict=True)]
        )
        self._is_level = np.array([bool(variable.categories) for variable in variables])[self._owner]
        self._is_flag = np.array([variable.kind == "boolean" for variable in variables])
        self.mean, self.std = np.zeros(len(variables)), np.ones(len(variables))

    @property
    def column_variable(self) -> np.ndarray:
        """[columns]: the variable that each belongs to."""
        return self._owner

    @property
    def is_one_hot(self) -> np.ndarray:
        """[columns]: those that stand for one value of a choice."""
        return self._is_level

    def fit(self, values: np.ndarray) -> None:
        spread = np.where(np.ptp(values, axis=0) > 0, values.std(0), 1.0)
        self.mean[:] = np.where(self._is_flag, 0.5, values.mean(0))
        self.std[:] = np.where(self._is_flag, 0.5, spread)
        if len(self._magnified):
            ordered = np.sort(values[:, self._magnified], axis=0)
            count, every = int(_CROWD * len(ordered)), np.arange(len(self._magnified))
            widths = ordered[count:] - ordered[: len(ordered) - count]
            first, narrowest = widths.argmin(0), widths.min(0) / spread[self._magnified]
            self.mode[:] = ordered[first + count // 2, every]
            self.log_scale[:] = (
                (narrowest < _CROWDED) / np.maximum(narrowest, _FINEST) / spread[self._magnified]
            )

    def encode(self, values: np.ndarray) -> np.ndarray:
        """[..., batch, variables] as [..., columns, batch]."""
        owner = self._owner
        columns = values.swapaxes(-1, -2)[..., owner, :]
        scaled = ((columns - self.mean[owner, None]) / self.std[owner, None]).clip(-_LIMIT, _LIMIT)
        coded = np.where(self._is_level[:, None], columns == self._level[:, None], scaled)
        distance = (columns[..., self._second_columns, :] - self.mode[:, None]) * self.log_scale[:, None]
        coded[..., self._second_columns, :] = np.arcsinh(distance.astype(np.float32)) / 3
        return np.ascontiguousarray(coded, np.float32)


def target_mean_and_std(variables: Sequence[Variable], values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of targets. They turn a choice into its index. A constant quantity has a spread of 0."""
    is_choice = np.array([variable.num_classes > 0 for variable in variables])
    varies = np.ptp(values, axis=0) > 0
    centre = np.where(varies, values.mean(0), values[0])
    firsts = [variable.first_index for variable in variables]
    return np.where(is_choice, firsts, centre), np.where(is_choice, 1.0, values.std(0) * varies)


def changes_slowly(schema: Schema, data: Transitions) -> np.ndarray:
    """[outputs] bool: the quantities whose change is easier to predict than their next value."""
    slow, states = np.zeros(len(schema.outputs), bool), len(schema.state)
    before, after = data.inputs[:, :states], data.outputs[:, :states]
    is_quantity = np.array([not variable.num_classes for variable in schema.state], bool)
    slow[:states] = is_quantity & ((after - before).var(0) <= after.var(0))
    return slow


def skip_connection(inputs: np.ndarray, carries: np.ndarray) -> np.ndarray:
    """[..., outputs]: the old value of each state that `carries` marks, and zero for the other outputs."""
    old = np.zeros((*inputs.shape[:-1], len(carries)))
    states = np.flatnonzero(carries)
    old[..., states] = inputs[..., states]
    return old
