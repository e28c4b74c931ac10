"""A greedy policy's score: on copies of the environment that training never touches, or against opponents."""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from whyrl.config.settings import GameSettings, Settings
from whyrl.core.protocols import Act, Policy, VecEnv, fork_policy
from whyrl.core.rules import PlanningState
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.envs.factory import ENDLESS_EPISODE_STEPS, EnvFactory
from whyrl.envs.rps.arguments import RPSArguments
from whyrl.envs.rps.game import RPS
from whyrl.envs.vector.vectorization import make_vec_env
from whyrl.evaluation.episode_limit import MAX_EPISODE_STEPS, play_full_episodes, with_time_limit
from whyrl.evaluation.population import POPULATION_METRICS, play_population, population_metrics
from whyrl.evaluation.sample import ReturnSample, sample_from_episodes, sample_from_match, sample_from_returns
from whyrl.players.games import PolicyContender, fixed_contender
from whyrl.rollout.episodes import EpisodeResults, play_episodes
from whyrl.rollout.matches import play_match
from whyrl.rollout.matrix_games import policy_thrower
from whyrl.rollout.openings import Openings, sample_openings
from whyrl.system.cpu import usable_cores

_MOST_COMPILED_COPIES, _FEW_COPIES = 1024, 5
POINTS_PREFIX = "points/"  # begins the name of the metric for each opponent

Metrics = dict[str, float]
"""A row of metrics, with `eval_return` among them."""


class ScoreResult(NamedTuple):
    metrics: Metrics
    sample: ReturnSample


class EpisodeScorer:
    """For one player: episodes on copies of its own, which stay open between evaluations."""

    def __init__(
        self,
        env_factory: EnvFactory,
        env_spaces: Spaces,
        settings: Settings,
        *,
        episodes: int,
        recommended_workers: int,
    ) -> None:
        self._env_factory, self._env_spaces, self._settings = env_factory, env_spaces, settings
        self._episodes, self._recommended_workers = episodes, recommended_workers
        self._envs: dict[tuple[int | None, int], VecEnv] = {}
        self._settled_limit: int | None = None
        self._batch(with_time_limit(env_factory, ENDLESS_EPISODE_STEPS), episodes)

    def score(
        self, policy: Policy, *, first_seed: int, stop: Callable[[], bool], rounds: int = 1
    ) -> ScoreResult | None:
        sample = self.play(
            lambda: fork_policy(policy, first_seed).act, first_seed=first_seed, stop=stop, rounds=rounds
        )
        return None if sample is None else ScoreResult({"eval_return": sample.mean}, sample)

    def play(
        self,
        new_actor: Callable[[], Act],
        *,
        first_seed: int,
        stop: Callable[[], bool] = lambda: False,
        rounds: int = 1,
    ) -> ReturnSample | None:
        """Return the sample of `rounds` times this scorer's episodes, or None if `stop` cut in."""

        def play(
            env_factory: EnvFactory, episodes: int, seed: int, stop: Callable[[], bool]
        ) -> EpisodeResults | None:
            env = self._batch(env_factory, episodes)
            return play_episodes(env, new_actor(), episodes=episodes, first_seed=seed, stop=stop)

        env_factory = (
            with_time_limit(self._env_factory, self._settled_limit)
            if self._settled_limit
            else self._env_factory
        )
        played, limit = play_full_episodes(
            env_factory, play, episodes=rounds * self._episodes, first_seed=first_seed, stop=stop
        )
        if played is None:
            return None
        sample = sample_from_episodes(played, self._env_factory, first_seed=first_seed, limit=limit)
        if sample.cut_episodes or limit == MAX_EPISODE_STEPS:
            self._settled_limit = limit
        return sample

    def begin_final_score(self) -> None:
        """Find out again whether long episodes end, since an earlier policy may have gone in circles."""
        if self._settled_limit != MAX_EPISODE_STEPS:
            self._settled_limit = None

    def close(self) -> None:
        for env in self._envs.values():
            env.close()

    def _batch(self, env_factory: EnvFactory, episodes: int) -> VecEnv:
        in_one_call = env_factory.physics or (env_factory.twin and not env_factory.rules)
        num_envs = min(episodes, _MOST_COMPILED_COPIES if in_one_call else self._settings.num_envs)
        if env_factory.batch:  # A copy that has played its games goes on until the longest game is over.
            num_envs = min(num_envs, max(_FEW_COPIES, usable_cores()))
        if not env_factory.single_instance:
            num_envs = min(num_envs, env_factory.max_envs or num_envs)
        while episodes % num_envs and num_envs > 1 and not in_one_call:  # Idle copies would cost steps too.
            num_envs -= 1
        if (key := (env_factory.max_episode_steps, num_envs)) not in self._envs:
            self._envs[key] = make_vec_env(
                env_factory,
                self._env_spaces,
                self._settings,
                num_envs=num_envs,
                recommended_workers=self._recommended_workers,
            )
        return self._envs[key]


class _Stopped(Exception):
    pass


class MatchScorer:
    """For two players: `eval_episodes` games against each of the fixed `opponents`."""

    def __init__(self, env_factory: EnvFactory, env_spaces: Spaces, settings: GameSettings) -> None:
        self._env_factory, self._layout, self._settings = env_factory, env_spaces.observations, settings
        self._openings: dict[int, Openings] = {}

    def score(
        self, policy: Policy, *, first_seed: int, stop: Callable[[], bool], rounds: int = 1
    ) -> ScoreResult | None:
        game, settings, matches = self._env_factory.game, self._settings, {}
        assert game is not None
        if first_seed not in self._openings:
            self._openings[first_seed] = sample_openings(
                game, rounds * settings.eval_episodes, seed=first_seed
            )
        player = PolicyContender(policy, self._layout)

        def choose(planning_state: PlanningState) -> np.ndarray:
            if stop():
                raise _Stopped
            return player.choose(planning_state)

        try:
            for name in settings.opponents:
                opponent, limit = (
                    fixed_contender(name, first_seed).choose,
                    self._env_factory.max_episode_steps,
                )
                matches[name] = play_match(
                    game, choose, opponent, self._openings[first_seed], move_limit=limit
                )
        except _Stopped:
            return None
        sample = reduce(operator.add, (sample_from_match(match, name) for name, match in matches.items()))
        points = {f"{POINTS_PREFIX}{name}": match.points for name, match in matches.items()}
        return ScoreResult({"eval_return": sample.mean} | points, sample)

    def close(self) -> None:
        pass


class PopulationScorer:
    """For rps: `eval_episodes` matches against each bot."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._arguments = (
            settings,
            RPSArguments.read(settings.env_args, settings.max_episode_steps),
        )

    def score(
        self, policy: Policy, *, first_seed: int, stop: Callable[[], bool], rounds: int = 1
    ) -> ScoreResult | None:
        player = policy_thrower(partial(fork_policy, policy), self._settings.frame_stack)
        returns = play_population(
            player,
            self._arguments,
            episodes=rounds * self._settings.eval_episodes,
            first_seed=first_seed,
            stop=stop,
        )
        if returns is None:
            return None
        figures = population_metrics(np.array([played.mean() for played in returns.values()])).tolist()
        every = np.concatenate(list(returns.values())).tolist()
        sample = sample_from_returns(every, self._arguments.throws, first_seed=first_seed)
        return ScoreResult(dict(zip(("eval_return", *POPULATION_METRICS[1:]), figures, strict=True)), sample)

    def close(self) -> None:
        pass


Scorer = EpisodeScorer | MatchScorer | PopulationScorer


def make_scorer(
    env_factory: EnvFactory, env_spaces: Spaces, settings: Settings, *, recommended_workers: int
) -> Scorer:
    if env_factory.name == RPS and RPSArguments.read(settings.env_args).generated < 1:
        return PopulationScorer(settings)
    if env_factory.num_players == 2:
        assert isinstance(settings, GameSettings)
        return MatchScorer(env_factory, env_spaces, settings)
    return EpisodeScorer(
        env_factory,
        env_spaces,
        settings,
        episodes=settings.eval_episodes,
        recommended_workers=recommended_workers,
    )
