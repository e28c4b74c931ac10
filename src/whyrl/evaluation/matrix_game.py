"""Scoring a player on a repeated matrix game, against a population of bots or against one opponent."""

from collections.abc import Callable
from functools import partial

import numpy as np

from whyrl.config.settings import Settings
from whyrl.core.errors import InputError
from whyrl.core.protocols import Policy, fork_policy
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.envs.factory import EnvFactory
from whyrl.envs.rps.arguments import RPSArguments
from whyrl.envs.rps.generated import GeneratedOpponents
from whyrl.evaluation.population import play_population, population_metrics, summarize_population
from whyrl.evaluation.sample import sample_from_returns
from whyrl.evaluation.scorer import EvalRequest, EvalResult, Scorer, ScoreResult
from whyrl.evaluation.setup import EvalSetup
from whyrl.evaluation.single_agent import make_episode_scorer
from whyrl.players.matrix_games import learned_throw_policy
from whyrl.rollout.matrix_games import MATCHES_PER_BATCH, PolicyFactory, match_returns, play_matrix_matches
from whyrl.runs.players import LoadedPlayer, make_policy


class PopulationScorer(Scorer):
    """Scores a policy by `eval_episodes` matches against each bot."""

    def __init__(self, settings: Settings, arguments: RPSArguments) -> None:
        self._settings, self._arguments = settings, arguments

    def score(
        self, policy: Policy, *, first_seed: int, stop: Callable[[], bool], rounds: int = 1
    ) -> ScoreResult | None:
        """Return the population's metrics, or None if `stop` became true."""
        returns_by_bot = play_population(
            partial(learned_throw_policy, partial(fork_policy, policy), self._settings.frame_stack),
            self._arguments,
            episodes=rounds * self._settings.eval_episodes,
            first_seed=first_seed,
            stop=stop,
        )
        if returns_by_bot is None:
            return None
        means = np.array([returns.mean() for returns in returns_by_bot.values()])
        population_return, exploitability, aggregate = population_metrics(means).tolist()
        metrics = {"eval_return": population_return, "exploitability": exploitability, "aggregate": aggregate}
        returns = np.concatenate(list(returns_by_bot.values())).tolist()
        return ScoreResult(
            metrics, sample_from_returns(returns, self._arguments.throws, first_seed=first_seed)
        )


def make_matrix_game_scorer(
    env_factory: EnvFactory, env_spaces: Spaces, settings: Settings, recommended_workers: int
) -> Scorer:
    """Return the scorer against the bots or, if the run meets none, by episodes of its own environment."""
    arguments = RPSArguments.read(settings.env_args, settings.max_episode_steps)
    if arguments.has_bots:
        return PopulationScorer(settings, arguments)
    return make_episode_scorer(env_factory, env_spaces, settings, recommended_workers)


def evaluate_matrix_game(eval_setup: EvalSetup, request: EvalRequest) -> EvalResult:
    """Play against the requested opponent, or else against each bot, or else against generated opponents."""
    settings, env_factory, first_seed = eval_setup.settings, eval_setup.env_factory, eval_setup.first_seed
    if request.video:
        raise InputError(
            f"A match of {settings.env} cannot be recorded. `whyrl explain --html` shows one throw by throw."
        )
    arguments = RPSArguments.read(settings.env_args, settings.max_episode_steps)
    player = partial(make_policy, eval_setup.player, env_factory)
    batch_size = matches_per_batch(eval_setup.player, request.opponent)
    population = None
    if request.opponent is None and arguments.has_bots:
        returns_by_bot = play_population(
            player, arguments, episodes=request.episodes, first_seed=first_seed, batch_size=batch_size
        )
        assert returns_by_bot is not None
        returns = np.concatenate(list(returns_by_bot.values()))
        population = summarize_population(returns_by_bot)
    else:
        opponent: PolicyFactory = GeneratedOpponents
        if request.opponent is not None:
            opponent = partial(make_policy, request.opponent, env_factory)
        history = play_matrix_matches(
            player,
            opponent,
            matches=request.episodes,
            throws=arguments.throws,
            first_seed=first_seed,
            batch_size=batch_size,
        )
        assert history is not None
        returns = match_returns(history)
    sample = sample_from_returns(returns.tolist(), arguments.throws, first_seed=first_seed)
    return EvalResult(sample, population)


def matches_per_batch(*players: LoadedPlayer | None) -> int:
    """Return how many matches can be played at once. A function may have a memory, so it plays only one."""
    return 1 if any(map(callable, players)) else MATCHES_PER_BATCH
