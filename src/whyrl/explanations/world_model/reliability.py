"""Reasons to doubt an answer."""

import numpy as np

from whyrl.explanations.context import ExplainContext
from whyrl.explanations.simulator.episode import Episode
from whyrl.explanations.world_model.fitting.fitted_model import FittedModel
from whyrl.players.function_policy import FunctionPolicy

_PROBES, _RARE, _FAR = 200, 0.99, 2.0
_MUCH_WORSE, _SOME_OF_THE_BASELINE, _LEAST_STEPS = 4.0, 0.2, 5


class Familiarity:
    """A state is strange if it is much farther from the model's data than its rare ones are from the rest."""

    def __init__(self, subject: ExplainContext, knowledge: FittedModel) -> None:
        self._variables, seen = subject.schema.state, knowledge.model.state_sample
        self._is_choice = np.array([variable.num_classes > 0 for variable in self._variables])
        self._spread = np.where(np.ptp(seen, axis=0) > 0, seen.std(0), 1.0)
        self._seen = np.unique(seen, axis=0)
        probes = self._seen[:: max(1, len(self._seen) // _PROBES)]
        others = [np.sort(self._squares(probe).sum(1))[:2].max() for probe in probes]
        self._limit = _FAR**2 * np.quantile(others, _RARE)

    def caution(self, state: np.ndarray) -> str | None:
        squares = self._squares(state)
        nearest = squares.sum(1).argmin()
        # Of a world of choices alone, any state that was never seen is strange.
        if squares[nearest].sum() <= (0 if self._is_choice.all() else self._limit):
            return None
        variable = self._variables[place := squares[nearest].argmax()]
        return (
            f"This state is unlike the model's data: {variable.name} is {variable.format_value(state[place])}, "
            f"and in the nearest one there it is {variable.format_value(self._seen[nearest, place])}."
        )

    def _squares(self, state: np.ndarray) -> np.ndarray:
        return np.where(self._is_choice, self._seen != state, np.square((self._seen - state) / self._spread))


def cautions_for(subject: ExplainContext, knowledge: FittedModel, episode: Episode) -> list[str]:
    """Those that hold at every step."""
    said = []
    if not knowledge.has_learned:
        said.append("The model has not learned this environment, so nothing that rests on it counts.")
    elif wrong := _mispredicted(subject, knowledge, episode):
        said.append(f"In this episode the model is far more wrong than usual about {', '.join(wrong)}.")
    if knowledge.forecaster:
        said.append(
            "A why-not here follows the futures only a short way, and estimates the rest, so the size of a "
            "gap is less sure than its sign."
        )
    if subject.env_spaces.observations.frames > 1:
        said.append("The agent sees several frames, and the model only the latest.")
    if subject.searches_only_for_real:
        said.append("The agent cannot search from an imagined state, so there its network acts alone.")
    if isinstance(subject.policy, FunctionPolicy) and not subject.policy.is_deterministic:
        said.append(
            "The policy answers the same observation differently. A memory of its own is not followed."
        )
    return said


def _mispredicted(subject: ExplainContext, knowledge: FittedModel, episode: Episode) -> list[str]:
    inputs, outputs, _ = episode.steps
    errors = np.median(np.abs(knowledge.model.predict(inputs).mean.mean(0) - outputs), axis=0)
    usual = [knowledge.errors[variable.name] for variable in subject.schema.outputs]
    return [
        variable.name
        for variable, error, held_out in zip(subject.schema.outputs, errors, usual, strict=True)
        if len(inputs) >= _LEAST_STEPS
        and not variable.num_classes
        and error > max(_MUCH_WORSE * held_out["error"], _SOME_OF_THE_BASELINE * held_out["baseline"], 1e-6)
    ]
