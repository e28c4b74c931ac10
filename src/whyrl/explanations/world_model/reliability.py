"""Warnings that an answer from the world model may be unreliable."""

from collections.abc import Sequence

import numpy as np

from whyrl.core.variables import Variable
from whyrl.explanations.context import ExplainContext
from whyrl.explanations.simulator.episode import Episode
from whyrl.explanations.world_model.fitting.fitted_model import FittedModel

# A state is novel if it is _NOVELTY_FACTOR times as far from the data as this quantile of the data itself.
_NUM_REFERENCE_STATES, _REFERENCE_QUANTILE, _NOVELTY_FACTOR = 200, 0.99, 2.0
# An error in the episode is unusual above this multiple of the held-out error, and this part of the baseline.
_ERROR_FACTOR, _BASELINE_FRACTION = 4.0, 0.2
_MIN_EPISODE_LENGTH = 5


class NoveltyDetector:
    """Detects states that are out of the model's training distribution, by nearest-neighbour distance."""

    def __init__(self, variables: Sequence[Variable], state_sample: np.ndarray) -> None:
        self._variables = variables
        self._is_categorical = np.array([variable.num_classes > 0 for variable in variables])
        self._std = np.where(np.ptp(state_sample, axis=0) > 0, state_sample.std(0), 1.0)
        self._known_states = np.unique(state_sample, axis=0)
        # If all variables are categorical, any state that was never seen is novel.
        self._max_squared_distance = 0.0
        if not self._is_categorical.all():
            references = self._known_states[:: max(1, len(self._known_states) // _NUM_REFERENCE_STATES)]
            # The nearest state is the reference itself, so take the second nearest.
            distances = [np.sort(self._squared_differences(state).sum(1))[:2].max() for state in references]
            self._max_squared_distance = _NOVELTY_FACTOR**2 * np.quantile(distances, _REFERENCE_QUANTILE)

    def warning(self, state: np.ndarray) -> str | None:
        """Return a warning that names the most unusual variable, or None if the state is not novel."""
        differences = self._squared_differences(state)
        nearest = differences.sum(1).argmin()
        if differences[nearest].sum() <= self._max_squared_distance:
            return None
        column = differences[nearest].argmax()
        variable = self._variables[column]
        value, nearest_value = map(
            variable.format_value, (state[column], self._known_states[nearest, column])
        )
        return (
            f"This state is out of the model's training distribution: {variable.name} is {value}, "
            f"and in the nearest training state it is {nearest_value}."
        )

    def _squared_differences(self, state: np.ndarray) -> np.ndarray:
        """Return [known states, variables], standardized. Two different categories differ by 1."""
        standardized = (self._known_states - state) / self._std
        return np.where(self._is_categorical, self._known_states != state, np.square(standardized))


def episode_warnings(context: ExplainContext, fitted: FittedModel, episode: Episode) -> list[str]:
    """Return the warnings that apply to every step of the episode."""
    warnings = []
    if not fitted.has_learned:
        warnings.append("The model has not learned this environment, so do not rely on its predictions.")
    elif outputs := _mispredicted_outputs(fitted, episode):
        names = ", ".join(outputs)
        warnings.append(f"In this episode, the prediction error for {names} is far above its held-out error.")
    if fitted.forecaster:
        warnings.append(
            "Actions are compared here by short rollouts and a learned value function, so the size of a gap "
            "is less certain than its sign."
        )
    if context.env_spaces.observations.frames > 1:
        warnings.append("The agent observes several stacked frames, but the model only the latest.")
    if context.plans_from_snapshots:
        warnings.append(
            "The agent cannot search from an imagined state, so in imagined rollouts it acts without search."
        )
    if context.function_policy and not context.function_policy.is_deterministic:
        warnings.append(
            "The policy gives different actions for the same observation. If it keeps a state between "
            "calls, the rollouts do not follow that state."
        )
    return warnings


def _mispredicted_outputs(fitted: FittedModel, episode: Episode) -> list[str]:
    """Return the numeric outputs whose median error in the episode is far above their held-out error."""
    if episode.length < _MIN_EPISODE_LENGTH:
        return []
    predicted = fitted.model.predict(episode.transitions.inputs).mean.mean(0)
    errors = np.median(np.abs(predicted - episode.transitions.outputs), axis=0)
    names = []
    for variable, error in zip(fitted.model.schema.outputs, errors, strict=True):
        held_out = fitted.held_out_errors[variable.name]
        tolerance = max(_ERROR_FACTOR * held_out["error"], _BASELINE_FRACTION * held_out["baseline"], 1e-6)
        if not variable.num_classes and error > tolerance:
            names.append(variable.name)
    return names
