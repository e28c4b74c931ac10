"""Least-squares fits of each output on a subset of the inputs, which are exact where a network is not."""

import math

import numpy as np

from whyrl.causal.encoding import InputEncoder
from whyrl.causal.transitions import Transitions

_FLOAT32_RELATIVE_ERROR = 3e-7
_MAX_STRENGTH_ROWS = 20_000


class LinearFits:
    """Linear regressions on one data set. A residual std below `resolution` [outputs] is rounding error."""

    def __init__(self, encoder: InputEncoder, data: Transitions) -> None:
        # Numeric inputs bypass `encode`, which would clip them and round them to float32.
        standardised = ((data.inputs - encoder.mean) / encoder.std)[:, encoder.column_variable]
        columns = np.where(encoder.is_one_hot, encoder.encode(data.inputs).T, standardised)
        self._data = data._replace(inputs=columns)
        self._column_variable = encoder.column_variable
        self.resolution = _FLOAT32_RELATIVE_ERROR * np.sqrt(np.square(data.outputs).mean(0))

    def predictions(self, edges: np.ndarray) -> np.ndarray:
        """Return [rows, outputs]: the fit of each output on its parents in `edges` [outputs, inputs]."""
        return np.column_stack(
            [self._fit(self._data, output, parents) for output, parents in enumerate(edges)]
        )

    def strength(self, output: int, parent: int, parents: np.ndarray, *, min_std: float = 0.0) -> float:
        """Return the information that `parent` adds to the other `parents` [inputs], in nats per step."""
        data = self._data.subsample(_MAX_STRENGTH_ROWS)
        others = parents.copy()
        others[parent] = False
        min_variance = max(min_std, self.resolution[output], 1e-150) ** 2

        def residual_variance(regressors: np.ndarray) -> float:
            return (data.outputs[:, output] - self._fit(data, output, regressors)).var() + min_variance

        return max(0.0, 0.5 * math.log(residual_variance(others) / residual_variance(parents)))

    def _fit(self, data: Transitions, output: int, parents: np.ndarray) -> np.ndarray:
        target = data.outputs[:, output]
        design = np.column_stack((np.ones(len(target)), data.inputs[:, parents[self._column_variable]]))
        return design @ np.linalg.lstsq(design, target - target.mean(), rcond=1e-10)[0] + target.mean()
