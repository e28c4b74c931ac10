"""`whyrl.evaluate`: any player's returns on seeded episodes."""

import contextlib
import os
import statistics
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np

from whyrl.catalog import score_caveat
from whyrl.core.errors import InputError, notice
from whyrl.core.protocols import Act
from whyrl.core.seeding import derive_seed
from whyrl.envs.factory import EnvFactory
from whyrl.envs.gym.checked_env import CheckedEnv
from whyrl.envs.inspection.fingerprint import same_behaviour
from whyrl.envs.rps.arguments import RPSArguments
from whyrl.envs.rps.game import RPS
from whyrl.envs.rps.generated import GeneratedOpponents
from whyrl.evaluation.episode_limit import cut_off_notice, play_full_episodes
from whyrl.evaluation.population import play_population, summarize_population
from whyrl.evaluation.sample import ReturnSample, sample_from_episodes, sample_from_match, sample_from_returns
from whyrl.evaluation.scorers import EpisodeScorer
from whyrl.evaluation.setup import EvalSetup
from whyrl.evaluation.video import VideoRecorder
from whyrl.players.baselines import Retracing
from whyrl.rollout.episodes import EpisodeResults, Player, play_in_turn
from whyrl.rollout.matches import play_match
from whyrl.rollout.matrix_games import match_returns, play_throws
from whyrl.rollout.openings import sample_openings
from whyrl.runs.files import require_writable
from whyrl.runs.players import (
    LoadedPlayer,
    PlayerLike,
    contender_for,
    limit_threads_for,
    load_player,
    thrower_for,
)
from whyrl.runs.trained_agent import TrainedAgent, run_folder_of, saved_policy_of
from whyrl.viz.video import require_video_format


@dataclass(frozen=True)
class Evaluation:
    """What `whyrl.evaluate` returns: a return and a length for each episode, in the order of their seeds."""

    env: str
    returns: list[float]
    lengths: list[int]
    opponent: str | None = None
    """Who had the other seat, in a two-player game."""
    caveat: str = ""
    """What must be said beside these scores, such as that they are a simulator's."""
    population: dict[str, Any] | None = None
    """In rps: the return against all `bots` singly, `population_return`, `exploitability` and `aggregate`."""
    interval: tuple[float, float] | None = None
    """The 95% interval of the mean. None for fewer than 30 independent scores."""
    independent: int | None = None
    """How many scores count as evidence: a repeated Atari game does not, and a pair of games counts once."""
    cut_episodes: int = 0
    """How many episodes had not ended when whyrl cut them off."""

    @property
    def mean_return(self) -> float:
        return statistics.fmean(self.returns)

    @property
    def standard_error(self) -> float | None:
        """Of the mean; None for a single independent episode."""
        count = self.independent or len(self.returns)
        return statistics.stdev(self.returns) / count**0.5 if count > 1 else None


def evaluate(
    player: PlayerLike,
    env: object = None,
    *,
    env_args: Mapping[str, Any] | None = None,
    opponent: PlayerLike | None = None,
    simulations: int | None = None,
    refresh: int | None = None,
    episodes: int = 100,
    seed: int = 0,
    max_episode_steps: int | None = None,
    video: str | os.PathLike[str] | None = None,
    allow_import: bool = False,
) -> Evaluation:
    """Plays `episodes` greedy episodes. With the same `seed`, every player meets the same ones.

    `player` is a run, a policy file, a loaded agent, a name such as "random" or "mcts:100", or a function
    from an observation to an action (itself, or as "file.py:function"). `env` defaults to the one that an
    agent was trained on. A two-player game is played against `opponent` ("random" unless given), in pairs
    of games that share an opening. `simulations` sets the strength of agents that search. `refresh` shows
    a MuZero player a real observation only every so many steps. `video`, a .gif or .mp4 file, gets the first
    episode. In rps, `episodes` are played against each bot, or against `opponent` if one is given.
    """
    if video is not None:
        require_video_format(Path(video))
        require_writable(Path(video), is_folder=False)
    opened = load_player(player, simulations=simulations, refresh=refresh, allow_import=allow_import)
    chosen = {"eval_episodes": episodes, "seed": seed}
    chosen |= {} if max_episode_steps is None else {"max_episode_steps": max_episode_steps}
    eval_setup = EvalSetup(opened, env, env_args or {}, chosen, allow_import=allow_import)
    _say_if_edited(opened, eval_setup)
    first_seed = derive_seed(eval_setup.settings.seed, "evaluate")
    if eval_setup.env_factory.num_players == 2 and opponent is None:
        opponent = "random"
    elif (
        opponent is not None
        and eval_setup.env_factory.num_players == 1
        and eval_setup.env_factory.name != RPS
    ):
        raise InputError(f"{eval_setup.settings.env} has one player, so there is no seat for an opponent.")
    strength = (
        None if isinstance(opponent, TrainedAgent) or eval_setup.env_factory.name == RPS else simulations
    )
    rival = (
        None if opponent is None else load_player(opponent, simulations=strength, allow_import=allow_import)
    )

    population = None
    with contextlib.closing(eval_setup.env_factory), limit_threads_for(opened, rival):
        if eval_setup.env_factory.name == RPS:
            played, population = _throw_against(
                eval_setup, opened, rival, first_seed, filming=video is not None
            )
        elif rival is not None:
            played, filmed = _play_against(eval_setup, opened, rival, first_seed)
        else:
            played, filmed = _play_alone(eval_setup, first_seed), eval_setup.single_player()
        if video is not None:
            VideoRecorder(eval_setup.env_factory, eval_setup.env_spaces.observations).record(
                Path(video), filmed, seed=first_seed
            )
    name = None if opponent is None else getattr(opponent, "__name__", str(opponent))
    caveat = score_caveat(eval_setup.settings.env, eval_setup.settings.env_args)
    if played.cut_episodes and not eval_setup.env_factory.is_atari:
        notice(cut_off_notice(played.cut_episodes, len(played.returns)))
    evidence = (played.interval, len(played.independent), played.cut_episodes)
    return Evaluation(
        eval_setup.settings.env, played.returns, played.lengths, name, caveat, population, *evidence
    )


def _say_if_edited(player: LoadedPlayer, eval_setup: EvalSetup) -> None:
    if not isinstance(player, TrainedAgent) or (folder := run_folder_of(player)) is None:
        return
    task = ("env", "env_args", "max_episode_steps")
    is_own_task = all(getattr(player.settings, key) == getattr(eval_setup.settings, key) for key in task)
    if not is_own_task or saved_policy_of(player).path != folder.best_policy:
        return
    if same_behaviour(folder.read()[1].get("fingerprint"), eval_setup.fingerprint) is False:
        notice(
            "The environment has changed since this policy was chosen as the run's best. "
            f"To choose again: whyrl resume {folder}"
        )


def _throw_against(
    eval_setup: EvalSetup, player: LoadedPlayer, opponent: LoadedPlayer | None, seed: int, *, filming: bool
) -> tuple[ReturnSample, dict[str, Any] | None]:
    if filming:
        raise InputError("A match of rps is not filmed. `whyrl explain --html` shows one throw by throw.")
    settings, population = eval_setup.settings, None
    arguments, episodes = (
        RPSArguments.read(settings.env_args, settings.max_episode_steps),
        settings.eval_episodes,
    )
    ours = thrower_for(player, throws=arguments.throws)
    if opponent is None and arguments.generated < 1:
        by_bot = play_population(ours, arguments, episodes=episodes, first_seed=seed)
        assert by_bot is not None
        returns, population = np.concatenate(list(by_bot.values())), summarize_population(by_bot)
    else:
        theirs = GeneratedOpponents if opponent is None else thrower_for(opponent, throws=arguments.throws)
        played = play_throws(ours, theirs, matches=episodes, throws=arguments.throws, first_seed=seed)
        assert played is not None
        returns = match_returns(played)
    return sample_from_returns(returns.tolist(), arguments.throws, first_seed=seed), population


def _play_alone(eval_setup: EvalSetup, first_seed: int) -> ReturnSample:
    env_factory, episodes = eval_setup.env_factory, eval_setup.settings.eval_episodes
    if eval_setup.batched_player():
        scorer = EpisodeScorer(
            env_factory,
            eval_setup.env_spaces,
            eval_setup.settings,
            episodes=episodes,
            recommended_workers=eval_setup.recommended_workers,
        )
        with contextlib.closing(scorer):
            sample = scorer.play(lambda: cast(Act, eval_setup.batched_player()), first_seed=first_seed)
        assert sample is not None
        return sample

    def play(limited: EnvFactory, count: int, seed: int, stop: Callable[[], bool]) -> EpisodeResults | None:
        with contextlib.closing(CheckedEnv(limited)) as env:
            return play_in_turn(env, eval_setup.single_player(), episodes=count, first_seed=seed, stop=stop)

    played, limit = play_full_episodes(env_factory, play, episodes=episodes, first_seed=first_seed)
    assert played is not None
    return sample_from_episodes(played, env_factory, first_seed=first_seed, limit=limit)


def _play_against(
    eval_setup: EvalSetup, player: LoadedPlayer, opponent: LoadedPlayer, seed: int
) -> tuple[ReturnSample, Player]:
    """And a player that makes the moves of the first game again."""
    env_factory = eval_setup.env_factory
    assert env_factory.game is not None
    ours, theirs = (
        contender_for(one, env_factory, seed=derive_seed(seed, f"seat {seat}")).choose
        for seat, one in enumerate((player, opponent))
    )
    openings = sample_openings(env_factory.game, eval_setup.settings.eval_episodes, seed=seed)
    match = play_match(env_factory.game, ours, theirs, openings, move_limit=env_factory.max_episode_steps)
    return sample_from_match(match), Retracing(match.moves[0])
