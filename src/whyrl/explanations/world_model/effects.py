"""The effects in a causal chain, as the world model predicts them."""

import numpy as np

from whyrl.causal.factorisation import Factorisation
from whyrl.causal.world_model.ensemble import Prediction, WorldModel
from whyrl.explanations.single_agent.chain import Columns


class ModelEffects:
    """Predicts how each output changes when one input, or all, take their counterfactual values."""

    def __init__(self, model: WorldModel, variables: Factorisation, *, is_stochastic: bool) -> None:
        self._model, self._variables, schema = model, variables, variables.schema
        self._num_states = len(schema.state)
        self._categorical = np.flatnonzero([variable.num_classes for variable in schema.outputs])
        self._is_integer = np.array([variable.kind == "integer" for variable in schema.outputs])
        # In a deterministic environment, an integer changes by a whole unit or not at all.
        self._changes_by_integers = self._is_integer & (not is_stochastic)
        self.change_std, self.edges = model.target_std, model.present_edges
        self.resolution = np.where(self._changes_by_integers, 0.5, 1e-12)

    def attention(self, inputs: np.ndarray) -> np.ndarray | None:
        """Return the model's attention weights, if it has any."""
        return self._model.attention(inputs) if self._model.has_attention else None

    def predict(self, step: int, inputs: np.ndarray) -> Prediction:
        """Return the prediction for `inputs` [batch, inputs], so many steps after the decision."""
        return self._model.predict(inputs)

    def counterfactual_step(
        self, step: int, inputs: Columns, actual_outputs: np.ndarray
    ) -> tuple[np.ndarray, Columns]:
        """Return the effect of each changed input on each output, and the counterfactual outputs."""
        actual, counterfactual, probability = inputs
        changed, is_likely = np.flatnonzero(probability), probability >= 0.5
        all_changed = np.where(is_likely, counterfactual, actual)
        one_changed = np.where(np.arange(len(actual)) == changed[:, None], counterfactual, actual)
        prediction = self.predict(step, np.vstack((actual, all_changed, one_changed)))
        expected = self._expectations(prediction, actual_outputs)
        effects = np.zeros((len(actual), len(actual_outputs)))
        effects[changed] = probability[changed, None] * _consensus(expected[:, :1] - expected[:, 2:])
        # Likely changes are made jointly, and unlikely ones add their expected effects.
        change = (expected[:, 0] - expected[:, 1]).mean(0) + effects[~is_likely].sum(0)
        outputs = Columns(
            actual_outputs,
            actual_outputs - np.where(self._changes_by_integers, change.round(), change),
            np.ones(len(actual_outputs)),
        )
        class_probabilities = prediction.probabilities.mean(0)
        for index, output in enumerate(self._categorical.tolist()):
            # A categorical output's counterfactual is the other class that gains the most probability.
            variable = self._variables.schema.outputs[output]
            gain = (class_probabilities[1, index] - class_probabilities[0, index])[: variable.num_classes]
            gain[int(actual_outputs[output]) - variable.first_index] = -np.inf
            outputs.counterfactual[output] = variable.first_index + gain.argmax()
            # If the alternative makes the actual class more likely, that class would not have changed.
            relative_change = change[output] / max(expected[:, 0, output].mean(), 1e-9)
            outputs.change_probability[output] = np.clip(relative_change, 0, 1)
        return effects, outputs

    def state_effects(self, inputs: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """Return [states, outputs]: the effect of raising each state variable by a typical one-step change.

        It takes the forward or the backward finite difference, whichever is larger.
        """
        num_states, (low, high) = self._num_states, self._variables.bounds
        state, std = inputs[:num_states], self._model.target_std[:num_states]
        delta = np.where(self._is_integer[:num_states], np.maximum(std.round(), 1), std)
        shifted = [
            (state + sign * delta).clip(np.minimum(low, state), np.maximum(high, state)) for sign in (1, -1)
        ]
        rows = np.tile(inputs, (2, num_states, 1))
        rows[:, np.arange(num_states), np.arange(num_states)] = shifted
        expected = self._expectations(self.predict(0, np.vstack((inputs, *rows))), outputs)
        up, down = np.split(_consensus(expected[:, 1:] - expected[:, :1]), 2)
        return np.where(np.abs(up) >= np.abs(down), up, -down)

    def _expectations(self, prediction: Prediction, actual_outputs: np.ndarray) -> np.ndarray:
        """Return [members, batch, outputs]: the mean, or if categorical the actual class's probability."""
        expected, categorical = prediction.mean.copy(), self._categorical
        actual_classes = (actual_outputs - self._model.target_mean)[categorical].astype(int)
        expected[..., categorical] = prediction.probabilities[
            ..., np.arange(len(categorical)), actual_classes
        ]
        return expected


def _consensus(effects: np.ndarray) -> np.ndarray:
    """Return the mean over ensemble members (the first axis), or zero where their std exceeds it."""
    mean = effects.mean(0)
    return np.where(np.abs(mean) >= effects.std(0), mean, 0)
