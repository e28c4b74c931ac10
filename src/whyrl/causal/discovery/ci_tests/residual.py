"""A second look at the weak edges of noisy reals, which a held-out loss is too coarse to judge.

Each output is fitted afresh from its strong parents, and the other inputs are tested on what that leaves. A
clear winner joins the parents and the fit is repeated, or its stand-ins would be credited with its finer
effects.
"""

from collections.abc import Iterator
from statistics import NormalDist

import numpy as np
import torch

from whyrl.causal.discovery.ci_tests.score_test import ResidualScoreTest
from whyrl.causal.discovery.linear_fits import LinearFits
from whyrl.causal.discovery.masked_predictor import MaskedPredictor, mean_gain
from whyrl.causal.encoding import InputEncoder
from whyrl.causal.graph import EdgeEvidence
from whyrl.causal.transitions import Schema, Transitions

_LEAST_ROWS, _MOST_ROWS = 2000, 40_000  # With fewer, this test sees no finer than the held-out loss.
_MOST_ROUNDS, _LEARNING_RATE, _LEAST_STD = 5, 1.5e-2, 0.012
_UPDATES, _MORE_UPDATES, _ROUGH = 500, 1500, 0.0015  # A fit is rough if its misfit is over this.
_STRONG, _CLEAR = 0.05, 0.002  # nats a step
_SHARE_OF_THE_BEST = 0.6
# Beyond either, what a fit leaves is its own error or a rare event, and the scores would be miscalibrated.
_MOST_MISFIT, _MOST_KURTOSIS = 0.03, 10.0
_FALSE_ALARM, _LEAST_TESTS = 0.01, 20  # the chance of a false parent for an output, shared among its inputs
_SIGNIFICANT_ERRORS = 2.326


def residual_test(
    schema: Schema,
    data: Transitions,
    found: EdgeEvidence,
    *,
    excluded: np.ndarray,
    threshold: float,
    rng: np.random.Generator,
) -> EdgeEvidence:
    """`found`, with faint edges added, and those that only stood in for others left undecided."""
    if len(data.block) < _LEAST_ROWS:
        return found
    fits = _Refits(schema, data.subsample(_MOST_ROWS), rng)
    is_choice = np.array([bool(variable.categories) for variable in schema.inputs])
    is_own = (np.eye(*excluded.shape) > 0) & (np.arange(len(excluded)) < len(schema.state))[:, None]
    parents = found.present & ((found.strength > _STRONG) | is_choice | is_own)
    untested = excluded | is_choice
    # Each input has two tries: as a line, and as a curve.
    surprise = -NormalDist().inv_cdf(_FALSE_ALARM / max(excluded.shape[1], _LEAST_TESTS) / 2)
    strength, stability, present = found.strength.copy(), found.stability.copy(), found.present.copy()
    misfit = np.zeros(len(excluded))
    due = fits.leave_something(parents) & [variable.kind == "real" for variable in schema.outputs]
    due &= ~(parents | untested).all(1)
    for _ in range(_MOST_ROUNDS):
        outputs, due = np.flatnonzero(due), np.zeros_like(due)
        misfit[outputs] = np.inf
        for row, residuals in fits.residuals(outputs, parents):
            misfit[row] = max(residuals.misfit, 0.0)
            columns = np.flatnonzero(~parents[row] & ~untested[row])
            if not len(columns):
                continue
            chosen, scores = residuals.choose(fits.columns(columns), surprise=surprise)
            chosen &= scores.strength > threshold
            present[row, columns], strength[row, columns] = chosen, scores.strength
            stability[row, columns] = torch.special.ndtr(
                torch.from_numpy((scores.strength - threshold) / scores.error)
            ).numpy()
            gains = scores.strength * chosen
            clear = gains > max(_CLEAR, _SHARE_OF_THE_BEST * gains.max())
            parents[row, columns[clear]], due[row] = True, clear.any()

    # A missing parent can pass for noise. If none is left once it has joined, the earlier rounds are void.
    noisy = np.isfinite(misfit)[:, None]
    present = np.where(noisy, present, found.present)
    # The scores see only a shift of the mean, of a simple shape. Edges that act otherwise show in a refit.
    dropped = found.present & ~present
    outputs = np.flatnonzero(dropped.any(1))
    if len(outputs):
        gain = fits.gain(outputs, present | dropped, present)
        dropped[outputs] &= (gain - misfit[outputs])[:, None] > found.strength[outputs] / 2
    revised = EdgeEvidence(strength, stability, present, found.possible | present)
    return EdgeEvidence(
        *(np.where(dropped | ~noisy, old, new) for old, new in zip(found, revised, strict=True))
    )


class _Refits:
    """Networks that learn what a line leaves, each from a fixed set of inputs."""

    def __init__(self, schema: Schema, data: Transitions, rng: np.random.Generator) -> None:
        self._schema, self._data, self._rng = schema, data.select(data.block.argsort(kind="stable")), rng
        self._code = InputEncoder(schema.inputs)
        self._code.fit(data.inputs)
        self._lines, self._coded = LinearFits(self._code, self._data), self._code.encode(self._data.inputs)

    def columns(self, inputs: np.ndarray) -> np.ndarray:
        return self._coded[np.isin(self._code.column_variable, inputs)]

    def leave_something(self, parents: np.ndarray) -> np.ndarray:
        """[outputs]: those that are not a line of their parents."""
        return (self._data.outputs - self._lines.predictions(parents)).std(0) > self._lines.resolution

    def residuals(self, outputs: np.ndarray, parents: np.ndarray) -> Iterator[tuple[int, ResidualScoreTest]]:
        """Of those `outputs` whose fit leaves mostly noise."""
        if not len(outputs):
            return
        predictor, targets = self._untrained(outputs, parents)
        for updates, good_enough in ((_UPDATES, _ROUGH), (_MORE_UPDATES, _MOST_MISFIT)):
            predictor.train(parents[outputs], updates=updates, learning_rate=_LEARNING_RATE)
            rough = []
            for network, row in enumerate(outputs.tolist()):
                units, std = predictor.insides(network, self._coded, parents[outputs])
                inputs = self.columns(np.flatnonzero(parents[row]))
                left = ResidualScoreTest(
                    targets[network], inputs, units, std, block=self._data.block, rng=self._rng
                )
                if left.kurtosis < _MOST_KURTOSIS and left.misfit < good_enough:
                    yield row, left
                elif left.kurtosis < _MOST_KURTOSIS and left.misfit < _MOST_MISFIT:
                    rough.append(network)
            if not rough:
                return
            # A bystander can make up for a rough fit, so those few go on learning.
            predictor, outputs, targets = predictor.num_envs(np.array(rough)), outputs[rough], targets[rough]

    def gain(self, outputs: np.ndarray, more: np.ndarray, fewer: np.ndarray) -> np.ndarray:
        """[outputs]: the held-out gain from `more` inputs, or zero where it may be chance."""
        predictor = self._untrained(outputs, fewer)[0].num_envs(np.tile(np.arange(len(outputs)), 2))
        shown = np.concatenate((fewer[outputs], more[outputs]))
        predictor.train(shown, updates=2 * _UPDATES, learning_rate=_LEARNING_RATE)
        without, with_them = np.split(predictor.losses(predictor.held_out, shown), 2)
        mean, error = mean_gain(without - with_them, predictor.held_out)
        return np.where(mean > _SIGNIFICANT_ERRORS * error, mean, 0.0)

    def _untrained(self, outputs: np.ndarray, parents: np.ndarray) -> tuple[MaskedPredictor, np.ndarray]:
        targets = (self._data.outputs - self._lines.predictions(parents))[:, outputs]
        variables, left = [self._schema.outputs[row] for row in outputs], self._data._replace(outputs=targets)
        return MaskedPredictor(variables, self._code, left, self._rng, least_std=_LEAST_STD), targets.T
