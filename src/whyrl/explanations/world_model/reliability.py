"""Warnings that an answer from the world model may be unreliable."""

import numpy as np

from whyrl.explanations.single_agent.episode import Episode
from whyrl.explanations.world_model.context import ModelContext
from whyrl.explanations.world_model.fitting.fitted_model import FittedModel
from whyrl.simulation.visited import NoveltyDetector
from whyrl.viz.formatting import quote_action

# An error in the episode is unusual above this multiple of the held-out error, and this part of the baseline.
_ERROR_FACTOR, _BASELINE_FRACTION = 4.0, 0.2
_MIN_EPISODE_LENGTH = 5


class DataSupport:
    """Tells whether the model was fitted to states and actions like those of a question."""

    def __init__(self, context: ModelContext, fitted: FittedModel) -> None:
        self._context, self._num_states = context, len(context.schema.state)
        known, block = fitted.known_inputs[:, :-1], fitted.known_inputs[:, -1]
        self._states = NoveltyDetector(context.schema.state, known[:, : self._num_states], block)
        self._inputs = NoveltyDetector(context.schema.inputs, known, block)
        self._block, self._by_choice = block, dict[tuple[int, float], NoveltyDetector | None]()
        self._is_choice = np.array([variable.num_classes > 0 for variable in context.schema.action])

    def novel_state(self, state: np.ndarray) -> str | None:
        """Return a sentence that names the most unusual variable, or None if the state is not novel."""
        novelty = self._states.novelty(state)
        if novelty is None:
            return None
        column, nearest = novelty
        variable = self._context.schema.state[column]
        return (
            f"This state is outside the data that the model was fitted to: {variable.name} is "
            f"{variable.format_value(state[column])}, and in the nearest state of the data it is "
            f"{variable.format_value(nearest)}."
        )

    def novel_action(self, state: np.ndarray, action: np.ndarray) -> str | None:
        """Return a sentence if the data has no such action in any state like this one, else None."""
        values = self._context.actions.values(action)
        # Each choice of a many-part action must have been seen, though not all of them together.
        detectors = [
            self._states_with(column, values[column]) for column in np.flatnonzero(self._is_choice).tolist()
        ]
        is_novel = any(detector is None or detector.novelty(state) for detector in detectors)
        if is_novel or (not self._is_choice.all() and self._inputs.novelty(np.concatenate((state, values)))):
            name = quote_action(self._context.actions.name(action))
            return f"The data that the model was fitted to has nothing like {name} in a state like this one."
        return None

    def _states_with(self, column: int, value: float) -> NoveltyDetector | None:
        """Return the detector for the states in which a choice had this value, or None if it never had."""
        if (column, value) not in self._by_choice:
            rows = self._inputs.known[:, self._num_states + column] == value
            states, block = self._states.known[rows], self._block[rows]
            self._by_choice[column, value] = (
                NoveltyDetector(self._context.schema.state, states, block) if rows.any() else None
            )
        return self._by_choice[column, value]


def episode_warnings(context: ModelContext, fitted: FittedModel, episode: Episode) -> list[str]:
    """Return the warnings that apply to every step of the episode."""
    warnings = []
    if not fitted.has_learned:
        warnings.append("The model has not learned this environment, so do not rely on its predictions.")
    elif outputs := _mispredicted_outputs(fitted, episode):
        names = ", ".join(outputs)
        warnings.append(f"In this episode, the prediction error for {names} is far above its held-out error.")
    if context.env_spaces.observations.frames > 1:
        warnings.append("The agent observes several stacked frames, but the model only the latest.")
    if context.actor.plans_from_snapshots:
        warnings.append(
            "The agent cannot search from an imagined state, so in imagined rollouts it acts without search."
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
