"""Conditional independence from one predictor for each output, trained with inputs hidden at random.

An edge's strength is how far hiding its input raises the held-out loss (after Wang et al. 2022). Between
rounds, inputs that tell nothing are hidden more often, so the predictor stops leaning on mere correlations.
"""

import numpy as np
import torch

from whyrl.causal.discovery.linear_fits import LinearFits
from whyrl.causal.discovery.masked_predictor import HELD_OUT, Gain, MaskedPredictor, mean_gain
from whyrl.causal.encoding import InputEncoder, changes_slowly, skip_connection
from whyrl.causal.graph import EdgeEvidence
from whyrl.causal.transitions import Schema, Transitions
from whyrl.core.variables import Variable

_MOST_ROWS, _MOST_JUDGED_ROWS, _ROWS_BETWEEN_ROUNDS = 100_000, 20_000, 2500
_ROUNDS = ((500, 2e-2), (300, 1e-2), (300, 1e-2))  # updates, learning rate
_CONFIRMING = (600, 1e-2)
_MOST_CONFIRMED = 8  # edges of one output
_STRONG = 0.3
_FINEST = 0.0025  # nats a step. Networks that are shown the same inputs differ by nearly as much.
# Errors far below this share of a spread count for nothing, so they cannot make an edge.
_LEAST_STD, _LEAST_MAGNIFIED_STD = 0.012, 0.06
_CANCELLED = 0.3
_NEARLY_LINEAR, _MOSTLY_LINEAR = 0.03, 0.2  # the share of a spread that a line leaves
_FEW_EVENTS, _SELDOM = 10, 0.1
_SURE_ERRORS, _SIGNIFICANT_ERRORS = 1.645, 2.326  # standard errors: 95% and 99% on one side
_MATTERS = 4  # thresholds. An edge that is not surely present is undecided if it may be as strong as this.


def masked_test(
    schema: Schema, data: Transitions, *, excluded: np.ndarray, threshold: float, rng: np.random.Generator
) -> EdgeEvidence:
    """`excluded` edges are not looked at."""
    threshold = max(threshold, _FINEST)
    data, code = data.subsample(_MOST_ROWS), InputEncoder(schema.inputs)
    code.fit(data.inputs)
    evidence, own = EdgeEvidence.empty(excluded.shape), np.eye(*excluded.shape) > 0
    # Of a choice that seldom changes, the changes are what there is to explain.
    is_kept_choice = np.zeros(len(own), bool)
    is_kept_choice[: len(schema.state)] = [variable.num_classes > 0 for variable in schema.state]
    changes = data.outputs != skip_connection(data.inputs, is_kept_choice)
    lasting = is_kept_choice & changes.any(0) & (changes.mean(0) < _SELDOM)

    def ask(asked: np.ndarray, offset: np.ndarray, given: np.ndarray, least_std: float) -> _Inquiry:
        """About what is left of some outputs after an `offset`, which rests on the `given` edges."""
        variables = [schema.outputs[place] for place in np.flatnonzero(asked)]
        left = data._replace(outputs=(data.outputs - offset)[:, asked])
        predictor = MaskedPredictor(variables, code, left, rng, least_std=least_std)
        news = np.where(lasting, changes, data.outputs - offset)[:, asked]
        inquiry = _Inquiry(predictor, variables, news, given=given[asked], excluded=excluded[asked])
        for whole, part in zip(evidence, inquiry.conclude(threshold), strict=True):
            whole[asked] = np.where(given[asked], whole[asked], part)
        return inquiry

    # A slow quantity is predicted by its change, which takes its own edge for granted.
    slow = changes_slowly(schema, data) & ~(excluded & own).any(1)
    granted, old = own & slow[:, None], skip_connection(data.inputs, slow)
    asked, cancelled = ~excluded.all(1) & (np.ptp(data.outputs - old, axis=0) > 0), np.zeros_like(slow)
    if asked.any():
        inquiry = ask(asked, old, granted, _LEAST_STD)
        for row in np.flatnonzero(slow & asked).tolist():
            slopes = inquiry.predictor.slopes(int(asked[:row].sum()), row, inquiry.kept)
            cancelled[row] = np.abs(1 + slopes).mean() < _CANCELLED
    evidence, lines = evidence.with_verdict(granted, True), LinearFits(code, data)
    for row in np.flatnonzero(slow).tolist():
        least = _LEAST_STD * (data.outputs - old)[:, row].std()
        evidence.strength[row, row] = lines.strength(row, row, np.ones_like(own[row]), least_std=least)
    # Where the predicted change merely undoes the old value, that edge has to be tested after all.
    if cancelled.any():
        ask(cancelled, np.zeros(data.outputs.shape), np.zeros_like(own), _LEAST_STD)

    # A network fits a line only roughly. So where a line leaves little, what it leaves is looked at alone:
    # that magnifies faint parents, and exposes the weak ones that only made up for the network's error.
    asked &= [variable.kind == "real" for variable in schema.outputs]
    suspect = evidence.present & ~granted & (evidence.strength < _STRONG) & asked[:, None]
    for row, column in np.argwhere(suspect):
        suspect[row, column] = lines.strength(row, column, evidence.present[row]) < threshold
    given = evidence.present & ~suspect
    linear = lines.predictions(given)
    left = (data.outputs - linear).std(0)
    spread = (data.outputs - skip_connection(data.inputs, slow & ~cancelled)).std(0)
    exact, little = left <= lines.resolution, np.where(suspect.any(1), _MOSTLY_LINEAR, _NEARLY_LINEAR)
    if (magnified := asked & ~exact & (left < little * spread)).any():
        ask(magnified, linear, given, _LEAST_MAGNIFIED_STD)
    return evidence.with_verdict((asked & exact)[:, None] & ~given, False)


class _Inquiry:
    def __init__(
        self,
        predictor: MaskedPredictor,
        variables: list[Variable],
        news: np.ndarray,
        *,
        given: np.ndarray,
        excluded: np.ndarray,
    ) -> None:
        self.predictor, self.kept, self._given, self._barred = predictor, ~excluded, given, excluded
        rows = len(news)
        shares = [np.unique(column, return_counts=True)[1] / rows for column in news.T]
        # A rare event holds little information, so its edges are measured against what it holds.
        entropy = np.clip([-share @ np.log(share) for share in shares], 1e-9, 1)
        self._unit = np.where([variable.kind == "real" for variable in variables], 1.0, entropy)
        events = HELD_OUT * rows * np.array([1 - share.max() for share in shares])
        self._too_rare = (events > 0) & (events < _FEW_EVENTS)

    def conclude(self, threshold: float) -> EdgeEvidence:
        given, excluded = self._given, self._barred
        shown = np.full(excluded.shape, 1 - min(0.25, 1.5 / excluded.shape[1]))
        for updates, learning_rate in _ROUNDS:
            self.predictor.train(
                np.where(given, 1, shown * ~excluded), updates=updates, learning_rate=learning_rate
            )
            strength, error = self._judge()
            passes = (strength > threshold / 4) & ~excluded
            # Of two inputs that tell the same, both fail while both are kept. So they return one at a time.
            outside = np.where(self.kept | excluded, -np.inf, strength)
            self.kept = given | (passes & (self.kept | (outside == outside.max(1, keepdims=True))))
            # A doubtful input is shown half the time, so that neither case is the more practised.
            shown = np.where(self.kept & (strength > _STRONG), 0.95, np.where(passes, 0.5, 0.05))

        self.kept |= passes
        doubtful = passes & ~given & (strength < _STRONG)
        doubtful &= np.where(doubtful, strength, np.inf).argsort(1).argsort(1) < _MOST_CONFIRMED
        if doubtful.any():
            strength[doubtful], error[doubtful] = self._confirm(doubtful)
        stability = torch.special.ndtr(torch.from_numpy((strength - threshold) / (error + 1e-12))).numpy()
        may_matter = strength + _SURE_ERRORS * error > _MATTERS * threshold
        present = strength > np.maximum(threshold, _SIGNIFICANT_ERRORS * error)
        evidence = EdgeEvidence(np.maximum(strength, 0) * ~excluded, stability, present, present | may_matter)
        return evidence.with_verdict(self._too_rare[:, None], None).with_verdict(excluded, False)

    def _judge(self) -> Gain:
        """Each input shown against hidden, with the others as they are now kept."""
        rows, kept = self.predictor.held_out.subsample(_ROWS_BETWEEN_ROUNDS), self.kept
        usual = self.predictor.losses(rows, kept)
        gains = [
            mean_gain(
                (self.predictor.losses(rows, kept ^ toggle) - usual) * np.where(kept[:, toggle], 1, -1), rows
            )
            for toggle in np.eye(kept.shape[1], dtype=bool)
        ]
        return Gain(*np.transpose(gains, (1, 2, 0)) / self._unit[:, None])

    def _confirm(self, doubtful: np.ndarray) -> Gain:
        """A bystander can ease a predictor's work. So a copy goes on learning without each weak parent."""
        output, column = np.nonzero(doubtful)
        whole, its_whole = np.unique(output, return_inverse=True)
        chosen = np.concatenate((whole, output))
        num_envs, shown = self.predictor.num_envs(chosen), self.kept[chosen]
        shown[len(whole) + np.arange(len(output)), column] = False
        num_envs.train(shown, updates=_CONFIRMING[0], learning_rate=_CONFIRMING[1])
        rows = num_envs.held_out.subsample(_MOST_JUDGED_ROWS)
        losses = num_envs.losses(rows, shown)
        return Gain(*np.array(mean_gain(losses[len(whole) :] - losses[its_whole], rows)) / self._unit[output])
