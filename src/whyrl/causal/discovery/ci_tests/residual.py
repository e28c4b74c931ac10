"""A second test for the weak edges of noisy real outputs, which a held-out loss is too coarse to judge.

Each output is refitted on its strong parents, and every other input gets a score test on the residuals. A
clear winner joins the parents and the fit is repeated, or its proxies would be credited with its nonlinear
effects. Masks of edges are [outputs, inputs], and strengths and misfits are in nats per step.
"""

import copy
from collections.abc import Iterator
from statistics import NormalDist

import numpy as np
import torch

from whyrl.causal.discovery.ci_tests.score_test import ResidualScoreTest
from whyrl.causal.discovery.linear_fits import LinearFits
from whyrl.causal.discovery.masked_predictor import Z_99, MaskedPredictor, mean_gain
from whyrl.causal.encoding import InputEncoder
from whyrl.causal.graph import EdgeEvidence, self_edges
from whyrl.causal.transitions import Schema, Transitions

_MIN_ROWS = 2000  # With fewer, this test resolves no more than the held-out loss does.
_MAX_ROWS = 40_000
_MAX_ROUNDS = 5
_LEARNING_RATE = 1.5e-2
_UPDATES = 500
_EXTRA_UPDATES = 1500  # for a fit whose misfit is above _GOOD_MISFIT
_GOOD_MISFIT = 0.0015
# Beyond either limit, the residuals are fitting error or rare events, and the scores would be miscalibrated.
_MAX_MISFIT = 0.03
_MAX_KURTOSIS = 10.0
_STRONG_EDGE = 0.05
# An input joins the parents if its strength is above _CLEAR_EDGE, and near that of the best candidate.
_CLEAR_EDGE = 0.002
_FRACTION_OF_BEST = 0.6
_FAMILYWISE_ERROR_RATE = 0.01  # per output, with a Bonferroni correction for at least _MIN_TESTS inputs
_MIN_TESTS = 20


def residual_test(
    schema: Schema,
    data: Transitions,
    evidence: EdgeEvidence,
    *,
    excluded: np.ndarray,
    threshold: float,
    rng: np.random.Generator,
) -> EdgeEvidence:
    """Return `evidence` with faint edges added, and with edges that were only proxies made undecided."""
    if len(data.block) < _MIN_ROWS:
        return evidence
    fits = _Refits(schema, data.subsample(_MAX_ROWS), rng)
    is_categorical = np.array([bool(variable.categories) for variable in schema.inputs])
    parents = evidence.present & ((evidence.strength > _STRONG_EDGE) | is_categorical | self_edges(schema))
    untested = excluded | is_categorical
    # Each input is tested twice: for a linear effect, and for a nonlinear one.
    min_z_score = -NormalDist().inv_cdf(_FAMILYWISE_ERROR_RATE / max(len(schema.inputs), _MIN_TESTS) / 2)
    strength, stability, present, _ = copy.deepcopy(evidence)
    misfit = np.zeros(len(schema.outputs))
    needs_fit = fits.has_linear_residual(parents) & [variable.kind == "real" for variable in schema.outputs]
    needs_fit &= ~(parents | untested).all(1)
    for _ in range(_MAX_ROUNDS):
        outputs, needs_fit = np.flatnonzero(needs_fit), np.zeros_like(needs_fit)
        misfit[outputs] = np.inf
        for output, test in fits.score_tests(outputs, parents):
            misfit[output] = max(test.misfit, 0.0)
            candidates = np.flatnonzero(~parents[output] & ~untested[output])
            if not len(candidates):
                continue
            selected, scores = test.select(fits.encoded_columns(candidates), min_z_score=min_z_score)
            selected &= scores.strength > threshold
            present[output, candidates], strength[output, candidates] = selected, scores.strength
            margin = (scores.strength - threshold) / scores.standard_error
            stability[output, candidates] = torch.special.ndtr(torch.from_numpy(margin)).numpy()
            gains = scores.strength * selected
            is_clear = gains > max(_CLEAR_EDGE, _FRACTION_OF_BEST * gains.max())
            parents[output, candidates[is_clear]] = True
            needs_fit[output] = is_clear.any()

    # A missing parent can pass for noise. If none is left once it has joined, the earlier rounds are void.
    is_noisy = np.isfinite(misfit)[:, None]
    present = np.where(is_noisy, present, evidence.present)
    # The score test sees only simple shifts of the mean. An edge that acts otherwise shows in a refit.
    dropped = evidence.present & ~present
    restored = np.zeros_like(dropped)
    outputs = np.flatnonzero(dropped.any(1))
    if len(outputs):
        gain = fits.held_out_gain(outputs, present | dropped, present) - misfit[outputs]
        # The gain is that of all the dropped edges together, so the strongest use it up first.
        claimed = (evidence.strength * dropped)[outputs]
        with_stronger = (claimed[:, None] * (claimed[:, None] >= claimed[..., None])).sum(2)
        restored[outputs] = dropped[outputs] & (gain[:, None] > with_stronger / 2)
    revised = EdgeEvidence(strength, stability, present, evidence.possible | present)
    unchanged = restored | ~is_noisy
    return EdgeEvidence(*(np.where(unchanged, old, new) for old, new in zip(evidence, revised, strict=True)))


class _Refits:
    """Networks that each learn the residual of a linear fit, from a fixed set of inputs."""

    def __init__(self, schema: Schema, data: Transitions, rng: np.random.Generator) -> None:
        self._schema, self._rng = schema, rng
        self._data = data.select(data.block.argsort(kind="stable"))
        self._encoder = InputEncoder(schema.inputs)
        self._encoder.fit(data.inputs)
        self._linear_fits = LinearFits(self._encoder, self._data)
        self._encoded = self._encoder.encode(self._data.inputs)

    def encoded_columns(self, inputs: np.ndarray) -> np.ndarray:
        """Return [columns, rows]: the encoding of the inputs at these indices."""
        return self._encoded[np.isin(self._encoder.column_variable, inputs)]

    def has_linear_residual(self, parents: np.ndarray) -> np.ndarray:
        """Return [outputs] bool: the outputs that are not exactly linear in their parents."""
        return self._linear_residuals(parents).std(0) > self._linear_fits.resolution

    def score_tests(
        self, outputs: np.ndarray, parents: np.ndarray
    ) -> Iterator[tuple[int, ResidualScoreTest]]:
        """Fit the `outputs`, and yield the index and the test of each whose residuals are mostly noise."""
        if not len(outputs):
            return
        predictor, targets = self._new_predictor(outputs, parents)
        for updates, max_misfit in ((_UPDATES, _GOOD_MISFIT), (_EXTRA_UPDATES, _MAX_MISFIT)):
            predictor.train(parents[outputs], updates=updates, learning_rate=_LEARNING_RATE)
            underfit = []
            for network, output in enumerate(outputs.tolist()):
                activations, std = predictor.activations_and_std(network, self._encoded, parents[outputs])
                inputs = self.encoded_columns(np.flatnonzero(parents[output]))
                test = ResidualScoreTest(
                    targets[network], inputs, activations, std, block=self._data.block, rng=self._rng
                )
                if test.kurtosis < _MAX_KURTOSIS and test.misfit < max_misfit:
                    yield output, test
                elif test.kurtosis < _MAX_KURTOSIS and test.misfit < _MAX_MISFIT:
                    underfit.append(network)
            if not underfit:
                return
            # An input that is no cause can make up for a rough fit, so those networks train further.
            predictor = predictor.clone(np.array(underfit))
            outputs, targets = outputs[underfit], targets[underfit]

    def held_out_gain(self, outputs: np.ndarray, more: np.ndarray, fewer: np.ndarray) -> np.ndarray:
        """Return [outputs]: the gain of the edges `more` over `fewer`, or zero if it is not significant."""
        predictor = self._new_predictor(outputs, fewer)[0].clone(np.tile(np.arange(len(outputs)), 2))
        mask = np.concatenate((fewer[outputs], more[outputs]))
        predictor.train(mask, updates=2 * _UPDATES, learning_rate=_LEARNING_RATE)
        losses_with_fewer, losses_with_more = np.split(predictor.losses(predictor.held_out, mask), 2)
        gain = mean_gain(losses_with_fewer - losses_with_more, predictor.held_out)
        return np.where(gain.mean > Z_99 * gain.standard_error, gain.mean, 0.0)

    def _linear_residuals(self, parents: np.ndarray) -> np.ndarray:
        return self._data.outputs - self._linear_fits.predictions(parents)

    def _new_predictor(self, outputs: np.ndarray, parents: np.ndarray) -> tuple[MaskedPredictor, np.ndarray]:
        """Return an untrained predictor of the linear residuals, and those residuals [outputs, rows]."""
        targets = self._linear_residuals(parents)[:, outputs]
        variables = [self._schema.outputs[output] for output in outputs]
        residuals = self._data._replace(outputs=targets)
        return MaskedPredictor(variables, self._encoder, residuals, self._rng), targets.T
