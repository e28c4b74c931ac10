"""A conditional independence test with one predictor per output, trained with inputs masked at random.

An edge's strength is how much masking its input raises the held-out loss (after Wang et al. 2022). Between
rounds, uninformative inputs are masked more often, so that the predictor stops relying on correlations.
Masks of edges are [outputs, inputs], and strengths are in nats per step.
"""

import numpy as np
import torch

from whyrl.causal.discovery.linear_fits import LinearFits
from whyrl.causal.discovery.masked_predictor import (
    HELD_OUT_FRACTION,
    MIN_STD,
    Z_99,
    Gain,
    MaskedPredictor,
    mean_gain,
)
from whyrl.causal.encoding import InputEncoder, changes_slowly, skip_connection
from whyrl.causal.graph import EdgeEvidence, self_edges
from whyrl.causal.transitions import Schema, Transitions
from whyrl.core.variables import Variable

_MAX_ROWS = 100_000
_ROUNDS = ((500, 2e-2), (300, 1e-2), (300, 1e-2))  # updates, learning rate
_ROUND_EVAL_ROWS = 2500
_CONFIRM_UPDATES = 600
_CONFIRM_LEARNING_RATE = 1e-2
_CONFIRM_EVAL_ROWS = 20_000
_MAX_CONFIRMED_EDGES = 8  # per output

_STRONG_EDGE = 0.3
_MIN_THRESHOLD = 0.0025  # Two networks with the same inputs differ by nearly this much.
_UNDECIDED_THRESHOLDS = 4  # An edge that is not significant is undecided if it may be this many thresholds.
_Z_95 = 1.645  # the one-sided 95% quantile of the normal distribution
_MIN_EVENTS = 10  # of a rare outcome, among the held-out rows
_RARE_CHANGE_FRACTION = 0.1
_MIN_SELF_DERIVATIVE = 0.3  # Below this, a next state barely depends on its own current value.
# An output counts as linear if the residual std of a linear fit is below this fraction of its std.
_LINEAR_RESIDUAL = 0.03
_LINEAR_RESIDUAL_WITH_SUSPECT_EDGE = 0.2
_MIN_RESIDUAL_STD = 0.06  # in place of MIN_STD, when the target is the residual of a linear fit


def masked_test(
    schema: Schema, data: Transitions, *, excluded: np.ndarray, threshold: float, rng: np.random.Generator
) -> EdgeEvidence:
    """Return the evidence for every edge. The `excluded` edges are not tested, and count as absent."""
    threshold = max(threshold, _MIN_THRESHOLD)
    data = data.subsample(_MAX_ROWS)
    encoder = InputEncoder(schema.inputs)
    encoder.fit(data.inputs)
    evidence = EdgeEvidence.empty(excluded.shape)
    # Of a discrete state that seldom changes, the changes are the events to explain.
    is_discrete_state = np.zeros(len(schema.outputs), bool)
    is_discrete_state[: len(schema.state)] = [variable.num_classes > 0 for variable in schema.state]
    changed = data.outputs != skip_connection(data.inputs, is_discrete_state)
    seldom_changes = is_discrete_state & changed.any(0) & (changed.mean(0) < _RARE_CHANGE_FRACTION)

    def test_outputs(
        outputs: np.ndarray, offset: np.ndarray, assumed: np.ndarray, min_std: float
    ) -> _EdgeTest:
        """Test the masked `outputs` less an `offset` that uses the `assumed` edges, and update `evidence`."""
        variables = [schema.outputs[index] for index in np.flatnonzero(outputs)]
        residuals = data._replace(outputs=(data.outputs - offset)[:, outputs])
        predictor = MaskedPredictor(variables, encoder, residuals, rng, min_std=min_std)
        events = np.where(seldom_changes, changed, data.outputs - offset)[:, outputs]
        test = _EdgeTest(predictor, variables, events, assumed=assumed[outputs], excluded=excluded[outputs])
        for field, update in zip(evidence, test.run(threshold), strict=True):
            field[outputs] = np.where(assumed[outputs], field[outputs], update)
        return test

    # Pass 1. A slowly changing state is predicted by its change, which assumes the edge from itself.
    is_slow = changes_slowly(schema, data) & ~(excluded & self_edges(schema)).any(1)
    assumed = self_edges(schema) & is_slow[:, None]
    current = skip_connection(data.inputs, is_slow)
    tested = ~excluded.all(1) & (np.ptp(data.outputs - current, axis=0) > 0)
    forgets_itself = np.zeros_like(is_slow)
    if tested.any():
        test = test_outputs(tested, current, assumed, MIN_STD)
        for state in np.flatnonzero(is_slow & tested).tolist():
            derivatives = test.predictor.derivatives(int(tested[:state].sum()), state, test.visible)
            forgets_itself[state] = np.abs(1 + derivatives).mean() < _MIN_SELF_DERIVATIVE
    evidence = evidence.with_verdict(assumed, True)
    linear_fits, all_inputs = LinearFits(encoder, data), np.ones(len(schema.inputs), bool)
    for state in np.flatnonzero(is_slow).tolist():
        min_std = MIN_STD * (data.outputs - current)[:, state].std()
        evidence.strength[state, state] = linear_fits.strength(state, state, all_inputs, min_std=min_std)

    # Pass 2. Where the predicted change just cancels the current value, that edge needs a test after all.
    if forgets_itself.any():
        test_outputs(forgets_itself, np.zeros(data.outputs.shape), np.zeros_like(assumed), MIN_STD)

    # Pass 3. A network fits a linear function only roughly, so a nearly linear output is tested again on its
    # linear residual. That reveals faint parents, and weak ones that only made up for the network's error.
    tested &= [variable.kind == "real" for variable in schema.outputs]
    suspect = evidence.present & ~assumed & (evidence.strength < _STRONG_EDGE) & tested[:, None]
    for output, parent in np.argwhere(suspect):
        suspect[output, parent] = linear_fits.strength(output, parent, evidence.present[output]) < threshold
    trusted = evidence.present & ~suspect
    linear_prediction = linear_fits.predictions(trusted)
    residual_std = (data.outputs - linear_prediction).std(0)
    target_std = (data.outputs - skip_connection(data.inputs, is_slow & ~forgets_itself)).std(0)
    max_residual = np.where(suspect.any(1), _LINEAR_RESIDUAL_WITH_SUSPECT_EDGE, _LINEAR_RESIDUAL)
    exactly_linear = tested & (residual_std <= linear_fits.resolution)
    nearly_linear = tested & ~exactly_linear & (residual_std < max_residual * target_std)
    if nearly_linear.any():
        test_outputs(nearly_linear, linear_prediction, trusted, _MIN_RESIDUAL_STD)
    return evidence.with_verdict(exactly_linear[:, None] & ~trusted, False)


class _EdgeTest:
    """The rounds of training and masking for some outputs. `visible` marks the inputs that each uses."""

    def __init__(
        self,
        predictor: MaskedPredictor,
        variables: list[Variable],
        events: np.ndarray,
        *,
        assumed: np.ndarray,
        excluded: np.ndarray,
    ) -> None:
        self.predictor, self.visible = predictor, ~excluded
        self._assumed, self._excluded = assumed, excluded
        num_rows = len(events)
        frequencies = [np.unique(column, return_counts=True)[1] / num_rows for column in events.T]
        # A rare event holds little information, so its edges are measured as a fraction of its entropy.
        entropy = np.clip([-frequency @ np.log(frequency) for frequency in frequencies], 1e-9, 1)
        self._strength_unit = np.where([variable.kind == "real" for variable in variables], 1.0, entropy)
        event_rate = np.array([1 - frequency.max() for frequency in frequencies])
        held_out_events = HELD_OUT_FRACTION * num_rows * event_rate
        self._too_rare = (held_out_events > 0) & (held_out_events < _MIN_EVENTS)

    def run(self, threshold: float) -> EdgeEvidence:
        """Train the predictor, and return the evidence for the edges into its outputs."""
        assumed, excluded = self._assumed, self._excluded
        visibility = np.full(excluded.shape, 1 - min(0.25, 1.5 / excluded.shape[1]))
        for updates, learning_rate in _ROUNDS:
            self.predictor.train(
                np.where(assumed, 1, visibility * ~excluded), updates=updates, learning_rate=learning_rate
            )
            strength, error = self._masking_gains()
            helps = (strength > threshold / 4) & ~excluded
            # Two redundant inputs both fail while both are visible, so masked inputs return one at a time.
            masked_strength = np.where(self.visible | excluded, -np.inf, strength)
            is_best_masked = masked_strength == masked_strength.max(1, keepdims=True)
            self.visible = assumed | (helps & (self.visible | is_best_masked))
            # A weak input is visible half the time, so that the predictor is trained equally on both cases.
            visibility = np.where(self.visible & (strength > _STRONG_EDGE), 0.95, np.where(helps, 0.5, 0.05))

        self.visible |= helps
        weak = helps & ~assumed & (strength < _STRONG_EDGE)
        rank = np.where(weak, strength, np.inf).argsort(1).argsort(1)
        weak &= rank < _MAX_CONFIRMED_EDGES
        if weak.any():
            strength[weak], error[weak] = self._retraining_gains(weak)
        stability = torch.special.ndtr(torch.from_numpy((strength - threshold) / (error + 1e-12))).numpy()
        may_matter = strength + _Z_95 * error > _UNDECIDED_THRESHOLDS * threshold
        present = strength > np.maximum(threshold, Z_99 * error)
        evidence = EdgeEvidence(np.maximum(strength, 0) * ~excluded, stability, present, present | may_matter)
        return evidence.with_verdict(self._too_rare[:, None], None).with_verdict(excluded, False)

    def _masking_gains(self) -> Gain:
        """Return [outputs, inputs]: the gain from seeing each input, with the others as in `visible`."""
        data, visible = self.predictor.held_out.subsample(_ROUND_EVAL_ROWS), self.visible
        base_losses = self.predictor.losses(data, visible)
        gains = []
        for toggled in np.eye(visible.shape[1], dtype=bool):
            increase = self.predictor.losses(data, visible ^ toggled) - base_losses
            gains.append(mean_gain(increase * np.where(visible[:, toggled], 1, -1), data))
        return Gain(*np.transpose(gains, (1, 2, 0)) / self._strength_unit[:, None])

    def _retraining_gains(self, weak: np.ndarray) -> Gain:
        """Return the gain of each `weak` edge over a copy of the network that is trained on without it.

        An input that is no cause can still make a predictor's work easier, until the predictor adapts.
        """
        output, parent = np.nonzero(weak)
        controls, control_of_edge = np.unique(output, return_inverse=True)  # copies that keep every input
        networks = np.concatenate((controls, output))
        predictor, mask = self.predictor.clone(networks), self.visible[networks]
        mask[len(controls) + np.arange(len(output)), parent] = False
        predictor.train(mask, updates=_CONFIRM_UPDATES, learning_rate=_CONFIRM_LEARNING_RATE)
        data = predictor.held_out.subsample(_CONFIRM_EVAL_ROWS)
        losses = predictor.losses(data, mask)
        gain = mean_gain(losses[len(controls) :] - losses[control_of_edge], data)
        return Gain(*np.array(gain) / self._strength_unit[output])
