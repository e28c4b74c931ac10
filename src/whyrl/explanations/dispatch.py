"""Chooses the explainer for a player, by the kind of task and by what the player's algorithm can do."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TextIO

from whyrl.agents.algorithm import Algorithm
from whyrl.catalog.algorithms import ALGORITHMS, find_algorithm
from whyrl.causal.transitions import MAX_VARIABLES
from whyrl.core.errors import InputError, notice
from whyrl.core.task import TaskKind
from whyrl.evaluation.setup import EvalSetup
from whyrl.evaluation.staleness import EnvChangeDetector
from whyrl.explanations.board.explainer import BoardExplainer
from whyrl.explanations.context import ExplainedPlayer
from whyrl.explanations.explainer import Explainer
from whyrl.explanations.rps.explainer import RPSExplainer
from whyrl.explanations.saliency.explainer import SaliencyExplainer
from whyrl.explanations.settings import ExplainSettings, Question
from whyrl.explanations.world_model.explainer import WorldModelExplainer
from whyrl.explanations.world_model.fitting.cache import ModelCache
from whyrl.runs.players import make_policy
from whyrl.runs.trained_agent import TrainedAgent
from whyrl.viz.progress import ProgressDisplay


class ExplainRequest(NamedTuple):
    """Everything that an explainer may be built from."""

    player: ExplainedPlayer
    eval_setup: EvalSetup
    detector: EnvChangeDetector
    question: Question
    settings: ExplainSettings
    user_settings: Mapping[str, Any]  # only the settings that the user gave
    progress: bool | TextIO


def make_explainer(request: ExplainRequest) -> Explainer:
    """Return an explainer that has played its episode, or raise InputError if none suits the player."""
    kind = request.eval_setup.env_factory.task.kind
    if request.question.moves and kind is not TaskKind.TURN_BASED_GAME:
        raise InputError(
            f"{request.eval_setup.settings.env} has one player, so it takes no moves. Choose a seed instead."
        )
    return _EXPLAINERS[kind](request)


def _single_agent_explainer(request: ExplainRequest) -> Explainer:
    player, eval_setup = request.player, request.eval_setup
    observations = eval_setup.env_spaces.observations
    has_grid = any(len(leaf.space.shape) >= 3 for leaf in observations.leaves)  # It may be read as a vector.
    is_image = bool(observations.images) or (has_grid and observations.vector_size > MAX_VARIABLES)
    has_fixed_variables = not is_image and not any(leaf.convert for leaf in observations.leaves)
    if isinstance(player, TrainedAgent) and (player.settings.has_memory or not has_fixed_variables):
        _warn_of_unused_options(request, used_settings={"max_episode_steps", "gamma"})
        return SaliencyExplainer(player, eval_setup, request.question, request.settings)
    cache = ModelCache(
        player, eval_setup, request.detector, request.user_settings, refit=request.question.refit
    )
    with contextlib.closing(ProgressDisplay.on(request.progress)) as display:
        return WorldModelExplainer(cache, request.question, display)


def _turn_based_explainer(request: ExplainRequest) -> Explainer:
    agent = _require_agent(
        request, lambda algorithm: algorithm.searches, "In a two-player game, the answers come from a search."
    )
    _warn_of_unused_options(request, used_settings={"max_episode_steps"})
    eval_setup = request.eval_setup
    return BoardExplainer(
        make_policy(agent, eval_setup.env_factory, [0]),
        eval_setup,
        request.question,
        has_stale_values=request.detector.stale_values_warning is not None,
    )


def _matrix_game_explainer(request: ExplainRequest) -> Explainer:
    agent = _require_agent(
        request,
        lambda algorithm: algorithm.predicts_opponent,
        f"In {request.eval_setup.settings.env}, the answers come from an agent's attention.",
    )
    _warn_of_unused_options(request, used_settings={"max_episode_steps", "gamma"})
    return RPSExplainer(agent, request.eval_setup, request.question)


_EXPLAINERS: dict[TaskKind, Callable[[ExplainRequest], Explainer]] = {
    TaskKind.SINGLE_AGENT: _single_agent_explainer,
    TaskKind.TURN_BASED_GAME: _turn_based_explainer,
    TaskKind.REPEATED_MATRIX_GAME: _matrix_game_explainer,
}


def _require_agent(
    request: ExplainRequest, has_ability: Callable[[Algorithm], bool], reason: str
) -> TrainedAgent:
    """Return the player if its algorithm has the ability, or raise an error that names those which do."""
    player = request.player
    if isinstance(player, TrainedAgent) and has_ability(find_algorithm(player.settings.algorithm)):
        return player
    names = [name for name, algorithm in ALGORITHMS.items() if has_ability(algorithm)]
    raise InputError(f"{reason} Give {' or '.join(names)}.")


def _warn_of_unused_options(request: ExplainRequest, *, used_settings: set[str]) -> None:
    question = request.question
    if question.rewards or question.minimal or question.refit or set(request.user_settings) - used_settings:
        notice(
            "This agent is explained without a world model, "
            "so options of the model and of the causal chain have no effect."
        )
