"""How each kind of task is scored, during training and by `whyrl.evaluate`."""

from collections.abc import Callable
from typing import NamedTuple

from whyrl.config.settings import Settings
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.task import TaskKind
from whyrl.envs.factory import EnvFactory
from whyrl.evaluation.matrix_game import evaluate_matrix_game, make_matrix_game_scorer
from whyrl.evaluation.scorer import EvalRequest, EvalResult, Scorer
from whyrl.evaluation.setup import EvalSetup
from whyrl.evaluation.single_agent import evaluate_single_agent, make_episode_scorer
from whyrl.evaluation.turn_based import MatchScorer, evaluate_turn_based


class TaskScoring(NamedTuple):
    """The functions that score one kind of task, and the opponent that it has unless another is given."""

    make_scorer: Callable[[EnvFactory, Spaces, Settings, int], Scorer]  # The int is the recommended workers.
    evaluate: Callable[[EvalSetup, EvalRequest], EvalResult]
    default_opponent: str | None = None


SCORING = {
    TaskKind.SINGLE_AGENT: TaskScoring(make_episode_scorer, evaluate_single_agent),
    TaskKind.TURN_BASED_GAME: TaskScoring(MatchScorer, evaluate_turn_based, default_opponent="random"),
    TaskKind.REPEATED_MATRIX_GAME: TaskScoring(make_matrix_game_scorer, evaluate_matrix_game),
}
