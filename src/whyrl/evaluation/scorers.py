# ruff: noqa
from whyrl.evaluation.scorer import Metrics, Scorer, ScoreResult  # TEMP
from whyrl.evaluation.single_agent import EpisodeScorer
from whyrl.evaluation.tasks import make_scorer
from whyrl.evaluation.turn_based import POINTS_PREFIX, MatchScorer
