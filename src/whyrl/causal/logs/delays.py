"""Finds the earlier values that an output depends on, beyond what the current state and action explain.

Outputs and candidates are both reduced to their residuals, as in the generalised covariance measure (Shah and
Peters 2020). Lags are then chosen by stepwise regression. Discovery makes the final test of each.
"""

from collections import defaultdict
from collections.abc import Collection
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from whyrl.causal.logs.regression import Regression, encode, standardize
from whyrl.causal.logs.steps import Lag, LoggedSteps
from whyrl.core.sparse_regression import residual_sum

_MIN_STEPS, _MIN_SHARE_OF_STEPS = 500, 0.25  # that must have the longest lag in their history
_MAX_VALUES, _MIN_ROWS, _MAX_ROWS = 2 * 10**7, 3000, 20_000
_FAMILYWISE_ERROR_RATE = 0.001
# A lag must explain this much of the residual, and of the output's change. The second keeps the error of the
# regression itself from passing for a delay where there is no noise.
_MIN_SHARE_OF_RESIDUAL, _MIN_SHARE_OF_CHANGE = 0.005, 0.002
_MAX_PER_OUTPUT = 12


class Delays(NamedTuple):
    """The lags that matter, most important first, and the longest that the log allowed a search for."""

    lags: dict[Lag, float]  # with the largest share that each explains of what all else leaves of an output
    max_lag: int


def find_delays(steps: LoggedSteps, max_lag: int, *, excluded: Collection[int] = ()) -> Delays:
    """Return the delays of up to `max_lag` rows, of every input that is not `excluded`."""
    schema, needed = steps.schema, max(_MIN_STEPS, int(_MIN_SHARE_OF_STEPS * len(steps.rows)))
    max_lag = min(max_lag, int(np.sort(steps.history)[-needed])) if len(steps.rows) >= needed else 0
    inputs = [index for index in range(len(schema.inputs)) if index not in excluded]
    lags = [(index, lag) for lag in range(1, max_lag + 1) for index in inputs]
    if not lags:
        return Delays({}, max_lag)
    usable = np.flatnonzero(steps.history >= max_lag)
    count = min(len(usable), int(np.clip(_MAX_VALUES // (3 * len(lags)), _MIN_ROWS, _MAX_ROWS)))
    usable = usable[np.arange(count) * len(usable) // count]
    data = steps.transitions(steps=usable)

    linear, owners = encode([schema.inputs[index] for index, _ in lags], steps.read(lags, usable))
    linear, varies = standardize(linear), [not schema.inputs[lags[owner][0]].num_classes for owner in owners]
    # Beside a straight line, an effect may be the same on both sides of the mean, or may saturate.
    features = np.hstack((linear, np.abs(linear[:, varies]), np.tanh(2 * linear[:, varies])))
    owners = np.concatenate((owners, owners[varies], owners[varies]))
    regression = Regression(schema.inputs, data.inputs)
    candidates = regression.residuals(features)
    is_informative = candidates.var(0) > 1e-8
    candidates, owners = standardize(candidates[:, is_informative]), owners[is_informative]

    targets, outputs = encode(schema.outputs, data.outputs)
    scales = targets.var(0)
    for column, output in enumerate(outputs):
        if output < len(schema.state) and schema.state[output].num_classes <= 2:
            scales[column] = min(scales[column], (targets[:, column] - data.inputs[:, output]).var())
    min_z = -NormalDist().inv_cdf(_FAMILYWISE_ERROR_RATE / 2 / max(1, len(owners) * len(outputs)))
    importance, shares = defaultdict[Lag, float](float), defaultdict[Lag, float](float)
    for residual, scale in zip(regression.residuals(targets).T, scales, strict=True):
        gains = _select(candidates, residual, scale, min_z)
        left = residual_sum(candidates[:, list(gains)], residual)[0] / len(residual)
        for column, gain in gains.items():
            lag = lags[owners[column]]
            importance[lag] = max(gain, importance[lag])
            shares[lag] = max(gain * scale / (gain * scale + left), shares[lag])
    return Delays({lag: shares[lag] for lag in sorted(importance, key=lambda lag: -importance[lag])}, max_lag)


def _select(candidates: np.ndarray, target: np.ndarray, scale: float, min_z: float) -> dict[int, float]:
    """Return the columns that stepwise regression keeps, each with the share of `scale` that it explains."""
    if not (scale and candidates.size) or target.var() < _MIN_SHARE_OF_CHANGE * scale:
        return {}

    def gain(column: int, others: list[int]) -> float:
        """Return the share that a column explains beyond the others, or 0 if that is negligible or luck."""
        basis, pair = candidates[:, others], np.column_stack((target, candidates[:, column]))
        residual, innovation = (pair - basis @ np.linalg.lstsq(basis, pair, rcond=None)[0]).T
        products = residual * innovation
        explained = products.mean() ** 2 / max(innovation.var(), 1e-12)
        # This z-score holds even if the noise varies, or comes from a few rare events.
        z_score = abs(products.sum()) / max(np.sqrt(products @ products), 1e-300)
        is_large = explained > max(_MIN_SHARE_OF_RESIDUAL * residual.var(), _MIN_SHARE_OF_CHANGE * scale)
        return explained / scale if is_large and z_score > min_z else 0.0

    chosen: list[int] = []
    for _ in range(2 * _MAX_PER_OUTPUT):
        basis = np.linalg.qr(candidates[:, chosen])[0]
        residual = target - basis @ (basis.T @ target)
        unexplained = len(target) - ((basis.T @ candidates) ** 2).sum(0)
        scores = (residual @ candidates) ** 2 / np.where(
            unexplained > 1e-6 * len(target), unexplained, np.inf
        )
        if len(chosen) == _MAX_PER_OUTPUT or not gain(best := int(scores.argmax()), chosen):
            break
        chosen.append(best)
        for column in chosen[:-1]:  # A neighbouring lag may only have stood in for the new one.
            if not gain(column, [other for other in chosen if other != column]):
                chosen.remove(column)
    return {column: gain(column, [other for other in chosen if other != column]) for column in chosen}
