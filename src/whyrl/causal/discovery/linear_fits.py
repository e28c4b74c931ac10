"""Least squares of each output on some of the inputs, which is exact where a network is only close."""

import math

import numpy as np

from whyrl.causal.encoding import InputEncoder
from whyrl.causal.transitions import Transitions

_FLOAT32_ERROR = 3e-7
_MOST_ROWS_FOR_A_STRENGTH = 20_000


class LinearFits:
    def __init__(self, code: InputEncoder, data: Transitions) -> None:
        # Quantities are taken whole, since the code clips and rounds them.
        standardised = ((data.inputs - code.mean) / code.std)[:, code.column_variable]
        self._data = data._replace(inputs=np.where(code.is_one_hot, code.encode(data.inputs).T, standardised))
        self._owner = code.column_variable
        self.resolution = _FLOAT32_ERROR * np.sqrt(np.square(data.outputs).mean(0))

    def predictions(self, edges: np.ndarray) -> np.ndarray:
        """[rows, outputs]"""
        return np.column_stack([self._fit(self._data, row, parents) for row, parents in enumerate(edges)])

    def strength(self, output: int, parent: int, parents: np.ndarray, *, least_std: float = 0.0) -> float:
        """What one of the `parents` tells beyond the others, in nats a step."""
        data, others = self._data.subsample(_MOST_ROWS_FOR_A_STRENGTH), parents.copy()
        others[parent] = False
        floor = max(least_std, self.resolution[output], 1e-150) ** 2
        with_it, without = (
            (data.outputs[:, output] - self._fit(data, output, shown)).var() + floor
            for shown in (parents, others)
        )
        return max(0.0, 0.5 * math.log(without / with_it))

    def _fit(self, data: Transitions, output: int, parents: np.ndarray) -> np.ndarray:
        target = data.outputs[:, output]
        design = np.column_stack((np.ones(len(target)), data.inputs[:, parents[self._owner]]))
        return design @ np.linalg.lstsq(design, target - target.mean(), rcond=1e-10)[0] + target.mean()
