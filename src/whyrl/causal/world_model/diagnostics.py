"""What a fitted world model is worth, and what it says of each action."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

from whyrl.causal.encoding import skip_connection
from whyrl.causal.graph import Graph, edges_to_graph
from whyrl.causal.transitions import Transitions
from whyrl.causal.world_model.ensemble import Prediction, WorldModel

DEFAULT_SALIENCE = 0.1
_MOST_ROWS, _ROWS_FOR_AN_ACTION = 2000, 200
_SOME, _MUCH = 0.02, 0.25  # shares of a variance
_HEAVY_TAILS = 15  # a kurtosis; a Gaussian's is 3
_MOST_LEVELS = 32
_LEAST_CHANGE = 0.01  # of a probability
_NUDGE = 0.1  # of a quantity's spread


def report_on_model(
    model: WorldModel, learned: Transitions, held_out: Transitions, *, salience: float = DEFAULT_SALIENCE
) -> dict[str, Any]:
    errors, found = held_out_errors(model, held_out), measure_influences(model, learned)

    def by_name(weights: np.ndarray, parents: list[str]) -> dict[str, Any]:
        return {
            action: {
                output: {
                    parent: round(weight, 4) for parent, weight in zip(parents, row, strict=True) if weight
                }
                for output, row in zip(model.schema.output_names, table, strict=True)
            }
            for action, table in zip(found.actions, weights.tolist(), strict=True)
        }

    states = [variable.name for variable in model.schema.state]
    return {
        "held_out": errors,
        "log_likelihood": sum(row["log_likelihood"] for row in errors.values()),
        "influence_weights": by_name(found.weights, states),
        "attention": None if found.attention is None else by_name(found.attention, [*states, "(action)"]),
        "action_influence_model": found.salient(model, salience),
    }


@torch.no_grad()
def held_out_errors(model: WorldModel, held_out: Transitions) -> dict[str, dict[str, float]]:
    """For each output. An `error` is a root mean square, or for a choice the share that are wrong.

    `baseline` is the error of the mean change, or of the commonest value.
    """
    inputs, outputs, _ = held_out.subsample(_MOST_ROWS)
    prediction, variables = model.predict(inputs), model.schema.outputs
    losses = model.losses(inputs, outputs)[0]
    log_likelihood = ((-losses).logsumexp(0) - np.log(model.ensemble_size)).cpu().numpy()
    mean, naive = prediction.mean.mean(0), skip_connection(inputs, model.predicts_delta) + model.target_mean
    likeliest, errors = iter(prediction.probabilities.mean(0).argmax(-1).T), {}
    for place, (variable, counted) in enumerate(zip(variables, model.loss_mask(outputs).T, strict=True)):
        rows = counted | ~counted.any()
        truth = outputs[rows, place]
        if variable.num_classes:
            error = np.mean(next(likeliest)[rows] + variable.first_index != truth)
            baseline = 1 - np.unique(truth, return_counts=True)[1].max() / len(truth)
        else:
            error, baseline = (
                np.sqrt(np.square(guess[rows, place] - truth).mean()) for guess in (mean, naive)
            )
        in_own_units = log_likelihood[place, rows].mean() - model.log_unit(place)
        errors[variable.name] = {"error": error, "baseline": baseline, "log_likelihood": in_own_units}
    return {name: {key: float(value) for key, value in row.items()} for name, row in errors.items()}


def noise_scales(model: WorldModel, held_out: Transitions) -> np.ndarray:
    """[outputs]: a real's errors as a share of the noise that it predicts, which has a floor. At most 1."""
    inputs, outputs, _ = held_out.subsample(_MOST_ROWS)
    prediction, is_real = (
        model.predict(inputs),
        [variable.kind == "real" for variable in model.schema.outputs],
    )
    errors = (
        model.loss_mask(outputs)
        * (prediction.mean - outputs)
        / np.where(prediction.std > 0, prediction.std, np.inf)
    )
    return np.where(is_real, np.sqrt(np.square(errors).mean((0, 1))).clip(max=1), 1)


def has_learned(model: WorldModel, held_out: Transitions) -> bool:
    """Whether it explains some of what happens, and wherever a straight line explains much, half of that."""
    inputs, outputs, _ = held_out.subsample(_MOST_ROWS)
    prediction, old = model.predict(inputs), skip_connection(inputs, model.predicts_delta)
    design = np.column_stack((np.ones(len(inputs)), model.encoder.encode(inputs).T))
    mean, probabilities = prediction.mean.mean(0) - old, iter(prediction.probabilities.mean(0).swapaxes(0, 1))
    explained = []
    for place, (variable, rows) in enumerate(
        zip(model.schema.outputs, model.loss_mask(outputs).T, strict=True)
    ):
        truth, guess = (outputs - old)[rows, place, None], mean[rows, place, None]
        if variable.num_classes:
            truth = (truth == variable.first_index + np.arange(variable.num_classes)).astype(float)
            guess = next(probabilities)[rows, : variable.num_classes]
        if (truth != truth[:1]).any():
            line = design[rows] @ np.linalg.lstsq(design[rows], truth, rcond=1e-6)[0]
            left = np.square([truth - guess, truth - line]).mean(1).sum(1)
            explained.append(1 - left / truth.var(0).sum())
    ours, lines = np.reshape(explained, (-1, 2)).T
    return bool((ours > _SOME).any() and not ((lines > _MUCH) & (ours < lines / 2)).any())


def has_heavy_tailed_errors(model: WorldModel, held_out: Transitions) -> bool:
    """Whether its error about some real state is both large and due to a few steps, as at a bounce."""
    inputs, outputs, _ = held_out.select(held_out.outputs[:, model.terminal_flags].sum(1) == 0)
    if not len(inputs):
        return False
    is_real = np.flatnonzero([variable.kind == "real" for variable in model.schema.state])
    squares = np.square(model.predict(inputs).mean.mean(0) - outputs)[:, is_real]
    is_large = squares.mean(0) > _SOME * model.target_std[is_real] ** 2
    return bool((is_large & (np.square(squares).mean(0) > _HEAVY_TAILS * squares.mean(0) ** 2)).any())


class Influences(NamedTuple):
    actions: list[str]  # such as "action=left" or "throttle=0.5"
    weights: (
        np.ndarray
    )  # [actions, outputs, states]: at most 1, under the action where that parent matters most
    attention: np.ndarray | None  # [actions, outputs, states + 1]: the network's own, where it has any

    def salient(self, model: WorldModel, threshold: float) -> dict[str, Graph]:
        """The action influence model: for each action, the states that each output then depends on."""
        rest = ((0, 0), (0, len(model.schema.action)))
        return {
            action: edges_to_graph(model.schema, np.pad(weights >= threshold, rest))
            for action, weights in zip(self.actions, self.weights, strict=True)
        }


def measure_influences(model: WorldModel, data: Transitions) -> Influences:
    """Found by nudging each state in the model. A small attention can multiply a large contribution."""
    actions, effects, attention = [], [], []
    states = len(model.schema.state)
    for action, inputs in _under_each_action(model, data):
        actions.append(action)
        effects.append(np.column_stack([_effects(model, inputs, state) for state in range(states)]))
        if model.settings.world_model in ("attention", "dense"):
            attention.append(model.attention(inputs).mean(0))
    sizes = np.array(effects).reshape(len(actions), len(model.edges), states) * model.edges[:, :states]
    # An effect that is lost in an output's own noise is small under every action.
    noise = np.median(model.predict(data.subsample(_ROWS_FOR_AN_ACTION).inputs).std, axis=(0, 1))
    weights = sizes / np.maximum(sizes.max(0, initial=0), np.where(noise > 0, noise, _LEAST_CHANGE)[:, None])
    return Influences(actions, weights, np.array(attention) if attention else None)


def _under_each_action(model: WorldModel, data: Transitions) -> Iterator[tuple[str, np.ndarray]]:
    """Each value of a choice where it was taken, and a quantity set to its lowest, middle and highest."""
    for column, variable in enumerate(model.schema.action, len(model.schema.state)):
        taken = data.inputs[:, column]
        if variable.num_classes:
            values, counts = np.unique(taken, return_counts=True)
            for value in np.sort(values[np.argsort(-counts, kind="stable")[:_MOST_LEVELS]]):
                rows = data.select(taken == value).subsample(_ROWS_FOR_AN_ACTION)
                yield f"{variable.name}={variable.format_value(value)}", rows.inputs
            continue
        levels = np.linspace(taken.min(), taken.max(), 3)
        for value in np.unique(levels.round() if variable.kind == "integer" else levels.round(2) + 0.0):
            inputs = data.subsample(_ROWS_FOR_AN_ACTION).inputs.copy()
            inputs[:, column] = value
            yield f"{variable.name}={variable.format_value(value)}", inputs


def _effects(model: WorldModel, inputs: np.ndarray, state: int) -> np.ndarray:
    """[outputs]: how far each moves, on average, when this state does."""
    variable, lower, higher = model.schema.state[state], inputs.copy(), inputs.copy()
    if variable.num_classes:
        higher[:, state] = (
            variable.first_index + (inputs[:, state] - variable.first_index + 1) % variable.num_classes
        )
    else:
        nudge = max(_NUDGE * model.encoder.std[state], 1.0 if variable.kind == "integer" else 0.0)
        lower[:, state], higher[:, state] = inputs[:, state] - nudge, inputs[:, state] + nudge
    return _distance(model, model.predict(lower), model.predict(higher)).mean(0)


def _distance(model: WorldModel, one: Prediction, other: Prediction) -> np.ndarray:
    distance = np.abs((one.mean - other.mean).mean(0))
    is_choice = [variable.num_classes > 0 for variable in model.schema.outputs]
    distance[:, is_choice] = np.abs((one.probabilities - other.probabilities).mean(0)).sum(-1) / 2
    return distance
