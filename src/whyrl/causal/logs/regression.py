"""A quick non-linear regression: ridge on the inputs, hinges of each, and random features of all."""

from collections.abc import Sequence

import numpy as np

from whyrl.core.variables import Variable

_KNOTS, _MAX_RANDOM_FEATURES, _ROWS_PER_FEATURE = (-1.0, 0.0, 1.0), 200, 25
_LINEAR_PENALTY, _PENALTY = 1e-8, 1e-4  # for each row


def encode(variables: Sequence[Variable], values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return [rows, features], with each categorical variable one-hot, and the variable of each feature."""
    parts = [
        column[:, None] == variable.first_index + np.arange(variable.num_classes)
        if variable.num_classes > 2
        else column[:, None]
        for variable, column in zip(variables, values.T, strict=True)
    ]
    owners = np.repeat(np.arange(len(parts)), [part.shape[1] for part in parts])
    return np.hstack([np.empty((len(values), 0)), *parts]), owners


def standardize(values: np.ndarray) -> np.ndarray:
    """Return the columns with a mean of 0 and a std of 1, or all 0 where they are constant."""
    return (values - values.mean(0)) / np.where(np.ptp(values, axis=0) > 0, values.std(0), np.inf)


class Regression:
    """Predicts any targets from the same `inputs` [rows, variables]."""

    def __init__(self, variables: Sequence[Variable], inputs: np.ndarray) -> None:
        self._variables, encoded = variables, encode(variables, inputs)[0]
        self._mean, self._std = encoded.mean(0), np.where(np.ptp(encoded, axis=0) > 0, encoded.std(0), np.inf)
        rng, width = np.random.default_rng(0), encoded.shape[1]
        count = min(_MAX_RANDOM_FEATURES, len(inputs) // _ROWS_PER_FEATURE)
        # Each random feature reads about three inputs, since most interactions involve few.
        is_read = rng.random((width, count)) < 3 / width
        self._weights = rng.standard_normal((width, count)) * is_read / np.sqrt(np.maximum(is_read.sum(0), 1))
        self._biases = rng.uniform(-1.5, 1.5, count)
        self._features = self._expand(inputs)
        penalty = np.where(np.arange(self._features.shape[1]) <= width, _LINEAR_PENALTY, _PENALTY)
        self._gram = self._features.T @ self._features + np.diag(len(inputs) * penalty)

    def predict(self, targets: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """Return the predictions for other inputs, from a fit to `targets` [rows, targets]."""
        return self._expand(inputs) @ self._fit(targets)

    def residuals(self, targets: np.ndarray) -> np.ndarray:
        """Return what the inputs leave unexplained of `targets` [rows, targets]."""
        return targets - self._features @ self._fit(targets)

    def _fit(self, targets: np.ndarray) -> np.ndarray:
        return np.linalg.solve(self._gram, self._features.T @ targets)

    def _expand(self, inputs: np.ndarray) -> np.ndarray:
        scaled = (encode(self._variables, inputs)[0] - self._mean) / self._std
        hinges = [np.maximum(scaled - knot, 0) for knot in _KNOTS]
        random_features = np.logaddexp(0, 3 * (scaled @ self._weights + self._biases)) / 3
        return np.hstack([np.ones((len(inputs), 1)), scaled, *hinges, random_features])
