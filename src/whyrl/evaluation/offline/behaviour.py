"""A model of the logged policy: it acts like it, and says which actions it hardly ever took."""

import numpy as np

from whyrl.causal.logs.trajectories import Trajectories
from whyrl.causal.transitions import Schema, Transitions
from whyrl.causal.world_model.ensemble import Prediction
from whyrl.core.variables import Variable
from whyrl.evaluation.offline.ensembles import fit_classifier

_BINS, _NEAR_RANGE = 24, 0.02
_RARE = 0.02  # of the probability that an action would have if all were equally likely


class BehaviourModel:
    """Predicts the class of each action column. A continuous one is cut into bins that hold equally many.

    Bins, unlike a Gaussian, can describe a controller that switches or saturates.
    """

    def __init__(
        self, trajectories: Trajectories, steps: np.ndarray, rng: np.random.Generator, *, updates: int
    ) -> None:
        self._columns, actions = trajectories.history.columns.action, trajectories.actions(steps)
        self._sorted = np.sort(actions, 0).T
        self._edges = [
            np.arange(1, len(column.values)) - 0.5 if column.values else _inner_edges(values)
            for column, values in zip(self._columns, self._sorted, strict=True)
        ]
        outcomes = tuple(
            Variable(f"bin of {column.name}", "categorical", tuple(map(str, range(len(edges) + 1))))
            for column, edges in zip(self._columns, self._edges, strict=True)
        )
        schema = Schema((), tuple(trajectories.history.variables), outcomes, for_model=False)
        data = Transitions(trajectories.windows(steps), self._bins(actions).astype(float), steps)
        self._model = fit_classifier(schema, data, rng, updates=updates)

    def sample(self, windows: np.ndarray, rng: np.random.Generator, *, repeats: int = 1) -> np.ndarray:
        """Return logged values from a sampled bin for each window. Runs of `repeats` share their noise."""
        return self._draw(self._model.predict(windows), rng, repeats)

    def samples(self, windows: np.ndarray, rng: np.random.Generator, count: int) -> list[np.ndarray]:
        """Return `count` results of `sample`, from one prediction."""
        prediction = self._model.predict(windows)
        return [self._draw(prediction, rng, 1) for _ in range(count)]

    def _draw(self, prediction: Prediction, rng: np.random.Generator, repeats: int) -> np.ndarray:
        noise = rng.standard_normal((1, prediction.mean.shape[1] // repeats, len(self._columns)))
        bins = self._model.sample(prediction, noise.repeat(repeats, 1))[0].astype(np.int64)
        actions = bins.astype(float)
        for index, (column, values, edges) in enumerate(
            zip(self._columns, self._sorted, self._edges, strict=True)
        ):
            if not column.values:
                firsts = np.concatenate(([0], np.searchsorted(values, edges), [len(values)]))
                actions[:, index] = values[rng.integers(firsts[bins[:, index]], firsts[bins[:, index] + 1])]
        return actions

    def is_unseen(self, windows: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Return [rows] bool: where the action is outside the log's range, or rare in that state."""
        probabilities = self._model.predict(windows).probabilities[0]
        probability = np.take_along_axis(probabilities, self._bins(actions)[..., None], 2)[..., 0]
        is_rare = probability * [len(edges) + 1 for edges in self._edges] < _RARE
        return is_rare.any(1) | (self.excess(actions) > _NEAR_RANGE)

    def excess(self, actions: np.ndarray) -> np.ndarray:
        """Return [...]: how far `actions` [..., columns] lie outside the log's range, as a share of it."""
        low, high = self._sorted[:, 0], self._sorted[:, -1]
        return (np.maximum(low - actions, actions - high) / np.where(high > low, high - low, 1)).max(-1)

    def _bins(self, actions: np.ndarray) -> np.ndarray:
        pairs = zip(self._edges, actions.T, strict=True)
        return np.column_stack([np.searchsorted(edges, values, side="right") for edges, values in pairs])


def _inner_edges(values: np.ndarray) -> np.ndarray:
    """Return the first value of every bin but the first. None of the bins is empty."""
    edges = np.unique(values[np.arange(1, _BINS) * len(values) // _BINS])
    return edges[edges > values[0]]
