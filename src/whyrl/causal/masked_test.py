"""Conditional independence from one predictor for each output, trained with inputs hidden at random.

An edge's strength is how far hiding its input raises the held-out loss (after Wang et al. 2022). Between
rounds, inputs that tell nothing are hidden more often, so the predictor stops leaning on mere correlations.
"""

import math

import numpy as np
import torch

from whyrl.causal.coding import InputCode, carried, changes_slowly
from whyrl.causal.graph import Evidence
from whyrl.causal.masked_predictor import HELD_OUT, Gain, MaskedPredictor, mean_gain
from whyrl.causal.transitions import Schema, Transitions
from whyrl.core.variables import Variable

_MOST_ROWS, _MOST_JUDGED_ROWS, _ROWS_BETWEEN_ROUNDS = 100_000, 20_000, 2500
_ROUNDS = ((500, 2e-2), (300, 1e-2), (300, 1e-2))  # updates, learning rate
_CONFIRMING = (600, 1e-2)
_MOST_CONFIRMED = 8  # edges of one output
_STRONG = 0.3
# Errors far below this share of a spread count for nothing, so they cannot make an edge.
_LEAST_STD, _LEAST_MAGNIFIED_STD = 0.012, 0.06
_CANCELLED = 0.3
_NEARLY_LINEAR = 0.03
_FLOAT32_ERROR = 3e-7
_FEW_EVENTS = 10
_SURE_ERRORS = 1.645  # standard errors: 95% on one side
_MATTERS = 4  # thresholds. An edge that is not surely present is undecided if it may be as strong as this.


def masked_test(
    schema: Schema, data: Transitions, *, barred: np.ndarray, threshold: float, rng: np.random.Generator
) -> Evidence:
    """`barred` edges are not looked at."""
    data, code = data.at_most(_MOST_ROWS), InputCode(schema.inputs)
    code.adapt(data.inputs)
    evidence, own = Evidence.none(barred.shape), np.eye(*barred.shape, dtype=bool)

    def ask(asked: np.ndarray, offset: np.ndarray, given: np.ndarray, least_std: float) -> _Inquiry:
        """About what is left of some outputs after an `offset`, which rests on the `given` edges."""
        variables = [schema.outputs[place] for place in np.flatnonzero(asked)]
        left = data._replace(outputs=(data.outputs - offset)[:, asked])
        predictor = MaskedPredictor(variables, code, left, rng, least_std=least_std)
        inquiry = _Inquiry(predictor, variables, left, given=given[asked], barred=barred[asked])
        for whole, part in zip(evidence, inquiry.conclude(threshold), strict=True):
            whole[asked] = np.where(given[asked], whole[asked], part)
        return inquiry

    asked = ~barred.all(1)
    if not asked.any():
        return evidence
    # A slow quantity is predicted by its change, which takes its own edge for granted.
    slow = changes_slowly(schema, data) & ~(barred & own).any(1)
    inquiry = ask(asked, carried(data.inputs, slow), own & slow[:, None], _LEAST_STD)
    evidence, cancelled = evidence.overruled(own & slow[:, None], True), np.zeros_like(slow)
    for row in np.flatnonzero(slow):
        evidence.strength[row, row] = _own_strength(code, data, row)
        slopes = inquiry.predictor.slopes(int(asked[:row].sum()), row, inquiry.kept)
        cancelled[row] = np.abs(1 + slopes).mean() < _CANCELLED
    # Where the predicted change merely undoes the old value, that edge has to be tested after all.
    if cancelled.any():
        ask(cancelled, np.zeros(data.outputs.shape), np.zeros_like(own), _LEAST_STD)

    # Where a linear fit leaves almost nothing, what it leaves is looked at alone, and so magnified.
    linear = _linear_fits(schema, code, data, evidence.present)
    left = (data.outputs - linear).std(0)
    spread = (data.outputs - carried(data.inputs, slow & ~cancelled)).std(0)
    resolution = _FLOAT32_ERROR * np.sqrt(np.square(data.outputs).mean(0))
    magnified = asked & (resolution < left) & (left < _NEARLY_LINEAR * spread)
    magnified &= [variable.kind == "real" for variable in schema.outputs]
    if magnified.any():
        ask(magnified, linear, evidence.present, _LEAST_MAGNIFIED_STD)
    return evidence


class _Inquiry:
    def __init__(
        self,
        predictor: MaskedPredictor,
        variables: list[Variable],
        data: Transitions,
        *,
        given: np.ndarray,
        barred: np.ndarray,
    ) -> None:
        self.predictor, self.kept, self._given, self._barred = predictor, ~barred, given, barred
        rows = len(data.block)
        shares = [np.unique(column, return_counts=True)[1] / rows for column in data.outputs.T]
        # A rare event holds little information, so its edges are measured against what it holds.
        entropy = np.clip([-share @ np.log(share) for share in shares], 1e-9, 1)
        self._unit = np.where([variable.kind == "real" for variable in variables], 1.0, entropy)
        events = HELD_OUT * rows * np.array([1 - share.max() for share in shares])
        self._too_rare = (events > 0) & (events < _FEW_EVENTS)

    def conclude(self, threshold: float) -> Evidence:
        given, barred = self._given, self._barred
        shown = np.full(barred.shape, 1 - min(0.25, 1.5 / barred.shape[1]))
        for updates, learning_rate in _ROUNDS:
            self.predictor.train(
                np.where(given, 1, shown * ~barred), updates=updates, learning_rate=learning_rate
            )
            strength, error = self._judge()
            passes = (strength > threshold / 4) & ~barred
            # Of two inputs that tell the same, both fail while both are kept. So they return one at a time.
            outside = np.where(self.kept | barred, -np.inf, strength)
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
        present = strength - _SURE_ERRORS * error > threshold
        evidence = Evidence(np.maximum(strength, 0) * ~barred, stability, present, present | may_matter)
        return evidence.overruled(self._too_rare[:, None], None).overruled(barred, False)

    def _judge(self) -> Gain:
        """Each input shown against hidden, with the others as they are now kept."""
        rows, kept = self.predictor.held_out.at_most(_ROWS_BETWEEN_ROUNDS), self.kept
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
        copies, shown = self.predictor.copies(chosen), self.kept[chosen]
        shown[len(whole) + np.arange(len(output)), column] = False
        copies.train(shown, updates=_CONFIRMING[0], learning_rate=_CONFIRMING[1])
        rows = copies.held_out.at_most(_MOST_JUDGED_ROWS)
        losses = copies.losses(rows, shown)
        return Gain(*np.array(mean_gain(losses[len(whole) :] - losses[its_whole], rows)) / self._unit[output])


def _own_strength(code: InputCode, data: Transitions, state: int) -> float:
    """From linear fits with and without its old value."""
    rows = data.at_most(_MOST_JUDGED_ROWS)
    columns, target = code.encode(rows.inputs).T, rows.outputs[:, state]
    with_it, without = (
        (target - _fitted(part, target)).var() for part in (columns, columns[:, code.owner != state])
    )
    least = (_LEAST_STD * (target - rows.inputs[:, state]).std()) ** 2 + 1e-12 * target.var() + 1e-300
    return max(0.0, 0.5 * math.log((without + least) / (with_it + least)))


def _linear_fits(schema: Schema, code: InputCode, data: Transitions, parents: np.ndarray) -> np.ndarray:
    """[rows, outputs]: each real's fit to its parents."""
    is_level = np.array([bool(schema.inputs[owner].categories) for owner in code.owner])
    # Quantities are taken whole, since the code clips and rounds them.
    standardised = ((data.inputs - code.centre) / code.spread)[:, code.owner]
    columns, fits = np.where(is_level, code.encode(data.inputs).T, standardised), np.zeros(data.outputs.shape)
    for row, variable in enumerate(schema.outputs):
        if variable.kind == "real":
            fits[:, row] = _fitted(columns[:, parents[row, code.owner]], data.outputs[:, row])
    return fits


def _fitted(columns: np.ndarray, target: np.ndarray) -> np.ndarray:
    design = np.column_stack((np.ones(len(target)), columns))
    return design @ np.linalg.lstsq(design, target - target.mean(), rcond=1e-10)[0] + target.mean()
