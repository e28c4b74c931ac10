"""How accurate a fitted world model is, and how much each state influences each output under each action."""

from collections.abc import Iterator
from typing import NamedTuple, NotRequired, TypedDict

import numpy as np
import torch

from whyrl.causal.encoding import skip_connection
from whyrl.causal.graph import Graph, edges_to_graph
from whyrl.causal.transitions import Transitions
from whyrl.causal.world_model.ensemble import Prediction, WorldModel

DEFAULT_SALIENCE = 0.1
_MAX_ROWS = 2000
_ROWS_PER_ACTION = 200
_MAX_ACTION_VALUES = 32
_SMALL_VARIANCE_FRACTION = 0.02
_LARGE_VARIANCE_FRACTION = 0.25
_HEAVY_TAIL_KURTOSIS = 15  # A Gaussian's is 3.
_MIN_PROBABILITY_CHANGE = 0.01
_PERTURBATION = 0.1  # in stds of the state

WeightsByName = dict[str, dict[str, dict[str, float]]]
"""Action -> output -> parent -> weight."""


class OutputError(TypedDict):
    """The held-out accuracy of one output."""

    error: float  # the root mean square error, or for a discrete output the error rate
    baseline: float  # the same for always predicting the mean change, or the most common value
    log_likelihood: float  # per step, in the environment's units


class ModelReport(TypedDict):
    """The contents of world-model.json."""

    held_out: dict[str, OutputError]
    log_likelihood: float
    influence_weights: WeightsByName
    attention: WeightsByName | None
    action_influence_model: dict[str, Graph]
    stages: NotRequired[list[dict[str, float]]]  # from `whyrl discover`: a summary of each stage


class Influences(NamedTuple):
    """How much each state influences each output, under each action."""

    actions: list[str]  # such as "action=left" or "throttle=0.5"
    weights: np.ndarray  # [actions, outputs, states]: relative to that edge's largest effect under any action
    attention: np.ndarray | None  # [actions, outputs, states + 1], if the network has attention

    def action_influence_model(self, model: WorldModel, threshold: float) -> dict[str, Graph]:
        """Return a graph for each action, of the states whose weight reaches `threshold`."""
        action_columns = ((0, 0), (0, len(model.schema.inputs) - len(model.schema.state)))
        return {
            action: edges_to_graph(model.schema, np.pad(weights >= threshold, action_columns))
            for action, weights in zip(self.actions, self.weights, strict=True)
        }


def report_on_model(
    model: WorldModel, train_data: Transitions, held_out: Transitions, *, salience: float = DEFAULT_SALIENCE
) -> ModelReport:
    """Return the model's held-out errors and its influences, by variable name."""
    errors, influences = held_out_errors(model, held_out), measure_influences(model, train_data)

    def nonzero_weights(row: list[float], parents: list[str]) -> dict[str, float]:
        return {parent: round(weight, 4) for parent, weight in zip(parents, row, strict=True) if weight}

    def by_name(weights: np.ndarray, parents: list[str]) -> WeightsByName:
        named: WeightsByName = {}
        for action, table in zip(influences.actions, weights.tolist(), strict=True):
            rows = zip(model.schema.output_names, table, strict=True)
            named[action] = {output: nonzero_weights(row, parents) for output, row in rows}
        return named

    states, attention = [variable.name for variable in model.schema.state], influences.attention
    return ModelReport(
        held_out=errors,
        log_likelihood=sum(error["log_likelihood"] for error in errors.values()),
        influence_weights=by_name(influences.weights, states),
        attention=None if attention is None else by_name(attention, [*states, "(action)"]),
        action_influence_model=influences.action_influence_model(model, salience),
    )


@torch.no_grad()
def held_out_errors(model: WorldModel, held_out: Transitions) -> dict[str, OutputError]:
    """Return the accuracy of the ensemble's mean prediction for each output, by name."""
    inputs, outputs, _ = held_out.subsample(_MAX_ROWS)
    prediction = model.predict(inputs)
    losses, _ = model.losses(inputs, outputs)
    log_likelihood = ((-losses).logsumexp(0) - np.log(model.ensemble_size)).cpu().numpy()  # of the mixture
    mean = prediction.mean.mean(0)
    baseline_mean = skip_connection(inputs, model.predicts_delta) + model.target_mean
    predicted_classes = iter(prediction.probabilities.mean(0).argmax(-1).T)
    errors = {}
    for index, (variable, mask) in enumerate(
        zip(model.schema.outputs, model.loss_mask(outputs).T, strict=True)
    ):
        rows = mask if mask.any() else np.ones_like(mask)
        target = outputs[rows, index]
        if variable.num_classes:
            error = np.mean(next(predicted_classes)[rows] + variable.first_index != target)
            baseline = 1 - np.unique(target, return_counts=True)[1].max() / len(target)
        else:
            error = np.sqrt(np.square(mean[rows, index] - target).mean())
            baseline = np.sqrt(np.square(baseline_mean[rows, index] - target).mean())
        errors[variable.name] = OutputError(
            error=float(error),
            baseline=float(baseline),
            log_likelihood=float(log_likelihood[index, rows].mean() - model.log_jacobian(index)),
        )
    return errors


def noise_scales(model: WorldModel, held_out: Transitions) -> np.ndarray:
    """Return [outputs]: each real output's actual error over its predicted std, at most 1.

    The predicted std has a lower bound, so it overstates the noise of a deterministic output.
    """
    inputs, outputs, _ = held_out.subsample(_MAX_ROWS)
    prediction = model.predict(inputs)
    std = np.where(prediction.std > 0, prediction.std, np.inf)
    z_scores = model.loss_mask(outputs) * (prediction.mean - outputs) / std
    is_real = [variable.kind == "real" for variable in model.schema.outputs]
    return np.where(is_real, np.sqrt(np.square(z_scores).mean((0, 1))).clip(max=1), 1)


def has_learned(model: WorldModel, held_out: Transitions) -> bool:
    """Return whether the model explains some variance, and at least half of what a good linear fit does."""
    inputs, outputs, _ = held_out.subsample(_MAX_ROWS)
    prediction = model.predict(inputs)
    current = skip_connection(inputs, model.predicts_delta)
    design = np.column_stack((np.ones(len(inputs)), model.encoder.encode(inputs).T))
    mean = prediction.mean.mean(0) - current
    probabilities = iter(prediction.probabilities.mean(0).swapaxes(0, 1))
    r_squared = []
    for index, (variable, rows) in enumerate(
        zip(model.schema.outputs, model.loss_mask(outputs).T, strict=True)
    ):
        target, predicted = (outputs - current)[rows, index, None], mean[rows, index, None]
        if variable.num_classes:
            target = (target == variable.first_index + np.arange(variable.num_classes)).astype(float)
            predicted = next(probabilities)[rows, : variable.num_classes]
        if (target != target[:1]).any():
            linear = design[rows] @ np.linalg.lstsq(design[rows], target, rcond=1e-6)[0]
            squared_errors = np.square([target - predicted, target - linear]).mean(1).sum(1)
            r_squared.append(1 - squared_errors / target.var(0).sum())
    model_r2, linear_r2 = np.reshape(r_squared, (-1, 2)).T
    loses_to_linear = (linear_r2 > _LARGE_VARIANCE_FRACTION) & (model_r2 < linear_r2 / 2)
    return bool((model_r2 > _SMALL_VARIANCE_FRACTION).any() and not loses_to_linear.any())


def has_heavy_tailed_errors(model: WorldModel, held_out: Transitions) -> bool:
    """Return whether the error in some real state is large and comes from a few steps, as at a bounce."""
    inputs, outputs, _ = held_out.select(held_out.outputs[:, model.terminal_flags].sum(1) == 0)
    if not len(inputs):
        return False
    reals = np.flatnonzero([variable.kind == "real" for variable in model.schema.state])
    squared_errors = np.square(model.predict(inputs).mean.mean(0) - outputs)[:, reals]
    is_large = squared_errors.mean(0) > _SMALL_VARIANCE_FRACTION * model.target_std[reals] ** 2
    is_heavy_tailed = np.square(squared_errors).mean(0) > _HEAVY_TAIL_KURTOSIS * squared_errors.mean(0) ** 2
    return bool((is_large & is_heavy_tailed).any())


def measure_influences(model: WorldModel, data: Transitions) -> Influences:
    """Return the influence of each state, found by perturbing it in the model.

    Attention alone would mislead, because a small weight can multiply a large contribution.
    """
    num_states = len(model.schema.state)
    actions, effects, attention = [], [], []
    for action, inputs in _inputs_by_action(model, data):
        actions.append(action)
        effects.append(np.column_stack([_effects(model, inputs, state) for state in range(num_states)]))
        if model.has_attention:
            attention.append(model.attention(inputs).mean(0))
    sizes = (
        np.array(effects).reshape(len(actions), len(model.edges), num_states) * model.edges[:, :num_states]
    )
    # An effect that is lost in an output's own noise gets a small weight under every action.
    std = np.median(model.predict(data.subsample(_ROWS_PER_ACTION).inputs).std, axis=(0, 1))
    noise_floor = np.where(std > 0, std, _MIN_PROBABILITY_CHANGE)[:, None]
    weights = sizes / np.maximum(sizes.max(0, initial=0), noise_floor)
    return Influences(actions, weights, np.array(attention) if attention else None)


def _inputs_by_action(model: WorldModel, data: Transitions) -> Iterator[tuple[str, np.ndarray]]:
    """Yield a label and sample inputs for each value of each action variable.

    A discrete value gets the rows where it was taken. A numeric action is set to its low, middle and high.
    """
    for column, variable in enumerate(model.schema.action, len(model.schema.state)):
        taken = data.inputs[:, column]
        if variable.num_classes:
            values, counts = np.unique(taken, return_counts=True)
            most_common = values[np.argsort(-counts, kind="stable")[:_MAX_ACTION_VALUES]]
            for value in np.sort(most_common):
                inputs = data.select(taken == value).subsample(_ROWS_PER_ACTION).inputs
                yield f"{variable.name}={variable.format_value(value)}", inputs
        else:
            levels = np.linspace(taken.min(), taken.max(), 3).round(0 if variable.kind == "integer" else 2)
            for value in np.unique(levels + 0.0):  # Adding zero turns -0.0 into 0.0.
                inputs = data.subsample(_ROWS_PER_ACTION).inputs.copy()
                inputs[:, column] = value
                yield f"{variable.name}={variable.format_value(value)}", inputs


def _effects(model: WorldModel, inputs: np.ndarray, state: int) -> np.ndarray:
    """Return [outputs]: the mean change of each prediction when one state variable is perturbed."""
    variable, lower, higher = model.schema.state[state], inputs.copy(), inputs.copy()
    if variable.num_classes:
        first = variable.first_index
        higher[:, state] = first + (inputs[:, state] - first + 1) % variable.num_classes
    else:
        delta = max(_PERTURBATION * model.encoder.std[state], 1.0 if variable.kind == "integer" else 0.0)
        lower[:, state] -= delta
        higher[:, state] += delta
    return _distance(model, model.predict(lower), model.predict(higher)).mean(0)


def _distance(model: WorldModel, first: Prediction, second: Prediction) -> np.ndarray:
    """Return [batch, outputs]: the difference of the means, or the total variation for a discrete output."""
    distance = np.abs((first.mean - second.mean).mean(0))
    is_discrete = [variable.num_classes > 0 for variable in model.schema.outputs]
    distance[:, is_discrete] = np.abs((first.probabilities - second.probabilities).mean(0)).sum(-1) / 2
    return distance
