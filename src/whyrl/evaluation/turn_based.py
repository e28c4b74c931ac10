"""Scoring a player on a turn-based game, by matches against opponents."""

import operator
from collections.abc import Callable
from functools import reduce

import numpy as np

from whyrl.config.settings import GameSettings, Settings
from whyrl.core.protocols import Policy
from whyrl.core.records import View
from whyrl.core.seeding import SEED_LIMIT, derive_seed
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.envs.factory import EnvFactory
from whyrl.evaluation.sample import sample_from_match
from whyrl.evaluation.scorer import EvalRequest, EvalResult, Scorer, ScoreResult
from whyrl.evaluation.setup import EvalSetup
from whyrl.evaluation.video import VideoRecorder
from whyrl.players.games import EncodingPolicy, baseline_game_policy
from whyrl.players.raw_actions import ReplayPolicy
from whyrl.rollout.matches import play_match
from whyrl.rollout.openings import Openings, sample_openings
from whyrl.runs.players import make_policy

POINTS_PREFIX = "points/"  # Followed by an opponent's name, it names the metric against that opponent.


class _Stopped(Exception):
    pass


class _StoppablePolicy:
    """Raises `_Stopped` in place of acting once `stop` is true."""

    def __init__(self, policy: Policy, stop: Callable[[], bool]) -> None:
        self._policy, self._stop = policy, stop

    def act(self, view: View) -> np.ndarray:
        if self._stop():
            raise _Stopped
        return self._policy.act(view)


class MatchScorer(Scorer):
    """Scores a policy by `eval_episodes` games against each baseline in the setting `opponents`."""

    def __init__(self, env_factory: EnvFactory, env_spaces: Spaces, settings: Settings, _: int) -> None:
        assert isinstance(settings, GameSettings)
        self._env_factory, self._layout, self._settings = env_factory, env_spaces.observations, settings
        self._openings: dict[int, Openings] = {}  # by seed

    def score(
        self, policy: Policy, *, first_seed: int, stop: Callable[[], bool], rounds: int = 1
    ) -> ScoreResult | None:
        """Return the mean return and the points against each opponent, or None if `stop` became true."""
        game, move_limit = self._env_factory.game, self._env_factory.max_episode_steps
        assert game is not None
        if first_seed not in self._openings:
            games = rounds * self._settings.eval_episodes
            self._openings[first_seed] = sample_openings(game, games, seed=first_seed)
        openings, matches = self._openings[first_seed], {}
        player = _StoppablePolicy(EncodingPolicy(policy, self._layout), stop)
        try:
            for name in self._settings.opponents:
                opponent = baseline_game_policy(name, first_seed)
                matches[name] = play_match(game, player, opponent, openings, move_limit=move_limit)
        except _Stopped:
            return None
        sample = reduce(operator.add, (sample_from_match(match, name) for name, match in matches.items()))
        points = {f"{POINTS_PREFIX}{name}": match.points for name, match in matches.items()}
        return ScoreResult({"eval_return": sample.mean} | points, sample)


def evaluate_turn_based(eval_setup: EvalSetup, request: EvalRequest) -> EvalResult:
    """Play a match against the opponent, and record its first game if a video is wanted."""
    env_factory, seed = eval_setup.env_factory, eval_setup.first_seed
    assert env_factory.game is not None
    assert request.opponent is not None
    player = make_policy(eval_setup.player, env_factory, [derive_seed(seed, "seat 0")])
    opponent = make_policy(request.opponent, env_factory, [derive_seed(seed, "seat 1")])
    openings = sample_openings(env_factory.game, request.episodes, seed=seed)
    match = play_match(env_factory.game, player, opponent, openings, move_limit=env_factory.max_episode_steps)
    if request.video:
        recorder = VideoRecorder(env_factory, eval_setup.env_spaces)
        recorder.record(request.video, ReplayPolicy(match.moves[0]), seed=seed % SEED_LIMIT)
    return EvalResult(sample_from_match(match))
