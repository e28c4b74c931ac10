"""Chooses the explainer for a player, by the kind of task and by what the player's algorithm can do."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TextIO

from whyrl.agents.algorithm import Algorithm
from whyrl.catalog.algorithms import ALGORITHMS, find_algorithm
from whyrl.causal.factorisation import Factorisation
from whyrl.causal.transitions import MAX_VARIABLES
from whyrl.config.names import NamesLike
from whyrl.core.errors import InputError, notice
from whyrl.core.task import TaskKind
from whyrl.evaluation.setup import EvalSetup
from whyrl.evaluation.staleness import EnvChangeDetector
from whyrl.explanations.board.explainer import BoardExplainer
from whyrl.explanations.context import ExplainContext
from whyrl.explanations.explainer import Explainer
from whyrl.explanations.rps.explainer import RPSExplainer
from whyrl.explanations.saliency.explainer import SaliencyExplainer
from whyrl.explanations.settings import ExplainSettings, Question
from whyrl.explanations.simulator.method import SimulatorMethod
from whyrl.explanations.simulator.paired_rollouts import MIN_PAIRS
from whyrl.explanations.single_agent.explainer import SingleAgentExplainer, parse_reward_terms
from whyrl.runs.players import LoadedPlayer, make_policy
from whyrl.runs.trained_agent import TrainedAgent
from whyrl.simulation.branches import CANNOT_BRANCH
from whyrl.simulation.simulator import Simulator
from whyrl.simulation.vocabulary import load_vocabulary
from whyrl.viz.progress import ProgressDisplay

_SIMULATOR_SETTINGS = {"max_episode_steps", "gamma", "seconds", "names"}
_TOO_SLOW_SECONDS = 120.0  # for the fewest pairs of rollouts that give a verdict
_OUTCOMES = 2  # A model also has the reward and the termination.


class ExplainRequest(NamedTuple):
    """Everything that an explainer may be built from."""

    player: LoadedPlayer
    eval_setup: EvalSetup
    detector: EnvChangeDetector
    question: Question
    settings: ExplainSettings
    user_settings: Mapping[str, Any]  # only the settings that the user gave
    names: NamesLike | None
    is_thorough: bool  # whether the important steps are asked for, and not only needed to choose one
    progress: bool | TextIO
    resources: contextlib.ExitStack  # closed when the questions are over


def make_explainer(request: ExplainRequest) -> Explainer:
    """Return an explainer that has played its episode, or raise InputError if none suits the player."""
    kind = request.eval_setup.env_factory.task.kind
    if request.question.moves and kind is TaskKind.SINGLE_AGENT:
        raise InputError(
            f"{request.eval_setup.settings.env} has one player, so it takes no moves. Choose a seed instead."
        )
    question = request.question
    if kind is not TaskKind.SINGLE_AGENT and question.method == "model":
        raise InputError(
            f"A {kind.value} is explained without a world model, so there is none to fit or to ask."
        )
    if kind is not TaskKind.SINGLE_AGENT and (question.observation is not None or question.method != "auto"):
        raise InputError(f"--observation and --method are for a single agent, and this is a {kind.value}.")
    return _EXPLAINERS[kind](request)


def _single_agent_explainer(request: ExplainRequest) -> Explainer:
    player, eval_setup, question = request.player, request.eval_setup, request.question
    vocabulary, observations = load_vocabulary(eval_setup, request.names), eval_setup.env_spaces.observations
    has_grid = any(len(leaf.space.shape) >= 3 for leaf in observations.leaves)  # It may be read as a vector.
    is_image = has_grid and observations.vector_size > MAX_VARIABLES
    is_recurrent = isinstance(player, TrainedAgent) and player.settings.is_recurrent
    has_chain = vocabulary.has_few_variables and not (is_image or is_recurrent)
    if not has_chain and (question.method == "model" or question.observation is not None):
        raise InputError(
            "A world model and a typed observation need an observation of numbers, "
            "and a policy with no memory."
        )
    simulator = request.resources.enter_context(contextlib.closing(Simulator(eval_setup)))
    context = ExplainContext(simulator, vocabulary, question, request.settings)
    if not has_chain:
        _warn_of_unused_options(request, used_settings=_SIMULATOR_SETTINGS)
        return SaliencyExplainer(context)
    variables = Factorisation(eval_setup.env_spaces, eval_setup.declared_variables, for_model=False)
    variables.rename(vocabulary.variables, vocabulary.actions.variables)
    parse_reward_terms(question.rewards, variables)
    if not _needs_model(request, context):
        if unused := sorted(set(request.user_settings) - _SIMULATOR_SETTINGS):
            notice(
                f"The simulator answers this, so {', '.join(unused)} can have an effect only with "
                "--method model."
            )
        return SingleAgentExplainer(
            context, SimulatorMethod(context, variables, is_thorough=request.is_thorough)
        )
    # These import the networks of a world model, which most questions do without.
    from whyrl.explanations.world_model.fitting.cache import ModelCache
    from whyrl.explanations.world_model.method import ModelMethod

    cache = ModelCache(context, request.detector, request.user_settings)
    with contextlib.closing(ProgressDisplay.on(request.progress)) as display:
        return SingleAgentExplainer(context, ModelMethod(cache, display))


def _needs_model(request: ExplainRequest, context: ExplainContext) -> bool:
    """Return whether a world model answers: if it is asked for, or if the simulator cannot."""
    question, can_branch = request.question, context.branches.can_branch
    asks_for_a_fit = question.refit or bool(request.settings.data or request.settings.model_folder)
    if question.method == "simulator":
        if asks_for_a_fit:
            raise InputError(
                "--data, --refit and model_folder are for a world model, so leave out --method simulator."
            )
        if not can_branch:
            raise InputError(f"{CANNOT_BRANCH} Or give --method model.")
        return False
    if question.method == "model" or asks_for_a_fit or not can_branch:
        return True
    num_variables = len(context.vocabulary.variables) + len(context.actions.variables)
    if num_variables > MAX_VARIABLES - _OUTCOMES:
        return False
    if not context.is_real:
        return question.why_not is not None or question.verify
    return request.settings.seconds is None and 2 * MIN_PAIRS * context.episode_seconds > _TOO_SLOW_SECONDS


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
            "This agent is explained without a causal chain, "
            "so options of the chain and of a world model have no effect."
        )
