"""Scoring a player on a single-agent task, by the returns of seeded episodes."""

import contextlib
from collections.abc import Callable
from functools import partial

from whyrl.config.env_settings import EnvSettings
from whyrl.config.settings import Settings
from whyrl.core.errors import InputError
from whyrl.core.protocols import Policy, VecEnv, fork_policy
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.envs.factory import ENDLESS_EPISODE_STEPS, EnvFactory
from whyrl.envs.gym.checked_env import CheckedEnv
from whyrl.envs.vector.vectorization import make_vec_env
from whyrl.evaluation.episode_limit import MAX_EPISODE_STEPS, play_full_episodes, with_time_limit
from whyrl.evaluation.sample import ReturnSample, sample_from_episodes
from whyrl.evaluation.scorer import EvalRequest, EvalResult, Scorer, ScoreResult
from whyrl.evaluation.setup import EvalSetup
from whyrl.evaluation.video import VideoRecorder
from whyrl.rollout.episodes import EpisodeResults, play_episodes, play_episodes_in_turn
from whyrl.rollout.measures import EpisodeMeasures
from whyrl.system.cpu import usable_cores

_MAX_COMPILED_ENVS = 1024
_MIN_NATIVE_ENVS = 5


class EpisodeScorer(Scorer):
    """Scores a policy by `episodes` parallel episodes, in environments that stay open between scores."""

    selects_best_policy = True

    def __init__(
        self,
        env_factory: EnvFactory,
        env_spaces: Spaces,
        settings: EnvSettings,
        *,
        episodes: int,
        recommended_workers: int,
    ) -> None:
        self._env_factory, self._settings = env_factory, settings
        self._measures = EpisodeMeasures.of(env_factory, env_spaces, settings)
        self._env_spaces = self._measures.recorded_in(env_spaces)
        self._episodes, self._recommended_workers = episodes, recommended_workers
        self._envs: dict[tuple[int | None, int], VecEnv] = {}  # by time limit and num_envs
        self._known_limit: int | None = None  # the time limit that an earlier score found to be needed
        # If the environments cannot be opened, that shows before training starts.
        self._vec_env(with_time_limit(env_factory, ENDLESS_EPISODE_STEPS), episodes)

    def score(
        self, policy: Policy, *, first_seed: int, stop: Callable[[], bool], rounds: int = 1
    ) -> ScoreResult | None:
        """Return the policy's mean return, success rate and cost, or None if `stop` became true."""
        make_policy = partial(fork_policy, policy, first_seed)
        sample = self.play(make_policy, first_seed=first_seed, stop=stop, rounds=rounds)
        if sample is None:
            return None
        means = sample.summary
        metrics = {
            "eval_return": sample.mean,
            "eval_success_rate": means.success_rate,
            "eval_cost": means.mean_cost,
        }
        return ScoreResult({name: value for name, value in metrics.items() if value is not None}, sample)

    def play(
        self,
        make_policy: Callable[[], Policy],
        *,
        first_seed: int,
        stop: Callable[[], bool] = lambda: False,
        rounds: int = 1,
    ) -> ReturnSample | None:
        """Return the returns of `rounds` times this scorer's episodes, or None if `stop` became true."""

        def play(
            env_factory: EnvFactory, episodes: int, seed: int, stop: Callable[[], bool]
        ) -> EpisodeResults | None:
            env = self._vec_env(env_factory, episodes)
            return play_episodes(
                env, make_policy(), episodes=episodes, first_seed=seed, stop=stop, measures=self._measures
            )

        env_factory = self._env_factory
        if self._known_limit:
            env_factory = with_time_limit(env_factory, self._known_limit)
        results, limit = play_full_episodes(
            env_factory, play, episodes=rounds * self._episodes, first_seed=first_seed, stop=stop
        )
        if results is None:
            return None
        sample = sample_from_episodes(results, self._env_factory, first_seed=first_seed, limit=limit)
        if sample.cut_episodes or limit == MAX_EPISODE_STEPS:
            self._known_limit = limit
        return sample

    def begin_final_score(self) -> None:
        """Test again whether long episodes end, since an earlier policy may have been stuck in a loop."""
        if self._known_limit != MAX_EPISODE_STEPS:
            self._known_limit = None

    def close(self) -> None:
        """Close the environments."""
        for env in self._envs.values():
            env.close()

    def _vec_env(self, env_factory: EnvFactory, episodes: int) -> VecEnv:
        num_envs = self._num_envs(env_factory, episodes)
        key = (env_factory.max_episode_steps, num_envs)
        if key not in self._envs:
            self._envs[key] = make_vec_env(
                env_factory,
                self._env_spaces,
                self._settings,
                num_envs=num_envs,
                recommended_workers=self._recommended_workers,
            )
        return self._envs[key]

    def _num_envs(self, env_factory: EnvFactory, episodes: int) -> int:
        """Return how many environments to run. One that has played its episodes steps on until all have."""
        searches_in_simulator = env_factory.planning_rules and not env_factory.rules
        is_cheap = env_factory.is_compiled or searches_in_simulator
        num_envs = min(episodes, _MAX_COMPILED_ENVS if is_cheap else self._settings.num_envs)
        if env_factory.is_natively_vectorized:
            num_envs = min(num_envs, max(_MIN_NATIVE_ENVS, usable_cores()))
        if env_factory.max_envs and not env_factory.single_instance:
            num_envs = min(num_envs, env_factory.max_envs)
        while not is_cheap and episodes % num_envs:  # Each then plays the same number of episodes.
            num_envs -= 1
        return num_envs


def make_episode_scorer(
    env_factory: EnvFactory, env_spaces: Spaces, settings: Settings, recommended_workers: int
) -> Scorer:
    """Return the scorer of a run that is scored by `eval_episodes` episodes."""
    return EpisodeScorer(
        env_factory,
        env_spaces,
        settings,
        episodes=settings.eval_episodes,
        recommended_workers=recommended_workers,
    )


def evaluate_single_agent(eval_setup: EvalSetup, request: EvalRequest) -> EvalResult:
    """Play the requested episodes, and record the first if a video is wanted."""
    if request.opponent is not None:
        raise InputError(f"{eval_setup.settings.env} has one player, so it takes no opponent.")
    if eval_setup.plays_batches:
        sample = _play_in_parallel(eval_setup, request.episodes)
    else:
        sample = play_in_turn(eval_setup, eval_setup.make_policy, request.episodes)
    if request.video:
        recorder = VideoRecorder(
            eval_setup.env_factory, eval_setup.env_spaces, encode=eval_setup.plays_batches
        )
        recorder.record(request.video, eval_setup.make_policy(), seed=eval_setup.first_seed)
    return EvalResult(sample)


def play_in_turn(eval_setup: EvalSetup, make_policy: Callable[[], Policy], episodes: int) -> ReturnSample:
    """Return the returns of episodes that are played one after another.

    `make_policy` is called again whenever episodes are played again with a longer time limit.
    """
    measures = EpisodeMeasures.of(eval_setup.env_factory, eval_setup.env_spaces, eval_setup.settings)

    def play(
        env_factory: EnvFactory, count: int, seed: int, stop: Callable[[], bool]
    ) -> EpisodeResults | None:
        with contextlib.closing(CheckedEnv(env_factory)) as checked:
            env = eval_setup.single_env(checked)
            return play_episodes_in_turn(
                env, make_policy(), episodes=count, first_seed=seed, stop=stop, measures=measures
            )

    env_factory, first_seed = eval_setup.env_factory, eval_setup.first_seed
    results, limit = play_full_episodes(env_factory, play, episodes=episodes, first_seed=first_seed)
    assert results is not None
    return sample_from_episodes(results, env_factory, first_seed=first_seed, limit=limit)


def _play_in_parallel(eval_setup: EvalSetup, episodes: int) -> ReturnSample:
    scorer = EpisodeScorer(
        eval_setup.env_factory,
        eval_setup.env_spaces,
        eval_setup.settings,
        episodes=episodes,
        recommended_workers=eval_setup.recommended_workers,
    )
    with contextlib.closing(scorer):
        sample = scorer.play(eval_setup.make_policy, first_seed=eval_setup.first_seed)
    assert sample is not None
    return sample
