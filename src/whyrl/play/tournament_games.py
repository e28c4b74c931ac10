"""The units of work in a tournament: one pair's match, or one entrant's episodes. Any process can do one."""

import contextlib
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property, partial
from typing import Any

from whyrl.catalog.environments import declare_environment, find_environment
from whyrl.config import user_code
from whyrl.core.errors import InputError
from whyrl.core.protocols import Policy
from whyrl.core.seeding import derive_seed
from whyrl.core.task import TaskKind
from whyrl.envs.factory import EnvFactory
from whyrl.evaluation.api import evaluate
from whyrl.evaluation.matrix_game import matches_per_batch
from whyrl.evaluation.setup import EvalSetup
from whyrl.evaluation.single_agent import play_in_turn
from whyrl.play.entrants import Entrant
from whyrl.play.human import HumanGamePolicy, ask_for_action
from whyrl.players.raw_actions import RecordingPolicy
from whyrl.rollout.matches import Match, play_match
from whyrl.rollout.matrix_games import match_returns, play_matrix_matches
from whyrl.rollout.openings import Openings, dice_seeds, sample_openings
from whyrl.runs.players import LoadedPlayer, limit_threads_for, make_policy, shared_env_args


@dataclass(frozen=True)
class TournamentConfig:
    """The environment of a tournament, and how its games are played."""

    env: str
    env_args: dict[str, Any]
    games: int  # in each match; on a single-agent task, the episodes of each entrant
    opponents: int | None = None  # for each entrant; None for all the others
    opening_moves: int | None = None  # None for as few as make the games differ
    seed: int = 0
    keep_games: bool = False  # whether the results hold every move

    @staticmethod
    def for_entrants(
        entrants: Sequence[Entrant], env: str, env_args: Mapping[str, Any], **options: Any
    ) -> "TournamentConfig":
        """Return a config whose missing `env_args` are those that the entrants were trained with."""
        env, players = declare_environment(env), [entrant.player for entrant in entrants]
        return TournamentConfig(env, shared_env_args(env, env_args, players), **options)

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}  # without the cached values

    @cached_property
    def env_factory(self) -> EnvFactory:
        """The environment."""
        user_code.allow(self.env)  # The user has named it, though perhaps on another node.
        return find_environment(self.env, self.env_args).require_no_problems()

    @cached_property
    def openings(self) -> Openings:
        """The openings that every match of a turn-based game uses."""
        assert self.env_factory.game is not None
        seed = derive_seed(self.seed, "openings")
        return sample_openings(self.env_factory.game, self.games, seed=seed, length=self.opening_moves)

    @property
    def game_seeds(self) -> list[int]:
        """The seed of the dice in each game of a match."""
        seeds = dice_seeds(derive_seed(self.seed, "openings"), self.openings.size)
        return [seed for seed in seeds for _ in range(2)]


def require_entrants_fit(config: TournamentConfig, entrants: Sequence[Entrant]) -> None:
    """Raise InputError if an entrant cannot play, so that this shows before any game is played."""
    is_single_agent = config.env_factory.task.kind is TaskKind.SINGLE_AGENT
    if not is_single_agent and len(entrants) < 2:
        raise InputError(
            f"{config.env} has two players, so a tournament needs two entrants or more. Try adding random."
        )
    for entrant in entrants:
        try:
            if is_single_agent:
                eval_setup = EvalSetup(_player(entrant), config.env, config.env_args, {"workers": 0})
                eval_setup.env_factory.close()
                eval_setup.make_policy()
            else:
                _policy(config, entrant, [0])
        except InputError as error:
            raise InputError(f"{entrant.name}: {error}") from None


def play_turn_based_match(
    config: TournamentConfig, entrants: Sequence[Entrant], seeds: Sequence[int]
) -> Match:
    """Return the match of two entrants, each with its own seed, in a turn-based game."""
    game, move_limit = config.env_factory.game, config.env_factory.max_episode_steps
    assert game is not None
    first, second = (_policy(config, entrant, [seed]) for entrant, seed in zip(entrants, seeds, strict=True))
    return play_match(game, first, second, config.openings, move_limit=move_limit)


def play_matrix_game_match(
    config: TournamentConfig, entrants: Sequence[Entrant], seeds: Sequence[int]
) -> Match:
    """Return the match of two entrants in a repeated matrix game. One game is a whole series of throws."""
    throws = config.env_factory.max_episode_steps
    assert throws is not None
    first, second = (partial(_policy, config, entrant) for entrant in entrants)
    history = play_matrix_matches(
        first,
        second,
        matches=config.games + config.games % 2,  # A `Match` holds pairs of games.
        throws=throws,
        first_seed=seeds[0],
        batch_size=matches_per_batch(*map(_player, entrants)),
    )
    assert history is not None
    return Match(match_returns(history), history.reshape(len(history), -1).tolist())


def play_alone(config: TournamentConfig, entrant: Entrant) -> dict[str, Any]:
    """Return an entrant's standing on a single-agent task."""
    if config.keep_games:
        return _play_and_record(config, _player(entrant))
    evaluation = evaluate(
        _player(entrant), config.env, env_args=config.env_args, episodes=config.games, seed=config.seed
    )
    return _standing(evaluation.returns, evaluation.interval, evaluation.cut_episodes)


def _play_and_record(config: TournamentConfig, player: LoadedPlayer) -> dict[str, Any]:
    """Return the player's standing, with every action that it took."""
    eval_setup = EvalSetup(player, config.env, config.env_args, {"seed": config.seed})
    actions, recorders = eval_setup.env_spaces.actions, list[RecordingPolicy]()

    def make_recorder() -> RecordingPolicy:
        recorders.append(RecordingPolicy(eval_setup.make_policy(), actions))
        return recorders[-1]

    with contextlib.closing(eval_setup.env_factory), limit_threads_for(player):
        sample = play_in_turn(eval_setup, make_recorder, config.games)
    # Long episodes may have been played under two time limits. The scored ones have the sample's lengths.
    episodes = next(
        recorder.episodes for recorder in recorders if list(map(len, recorder.episodes)) == sample.lengths
    )
    return _standing(sample.returns, sample.interval, sample.cut_episodes) | {
        "first_seed": eval_setup.first_seed,
        "actions": [[actions.flatten(action).tolist() for action in episode] for episode in episodes],
    }


def _standing(returns: list[float], interval: tuple[float, float] | None, cut_off: int) -> dict[str, Any]:
    mean_return = statistics.fmean(returns)
    return {"mean_return": mean_return, "interval": interval, "returns": returns, "cut_off": cut_off}


def _player(entrant: Entrant) -> LoadedPlayer:
    """Return the entrant's player, with a person as a function that asks for each action."""
    return ask_for_action if entrant.is_human else entrant.player


def _policy(config: TournamentConfig, entrant: Entrant, seeds: Sequence[int]) -> Policy:
    if entrant.is_human and config.env_factory.game:
        return HumanGamePolicy(config.env_factory.game)
    return make_policy(_player(entrant), config.env_factory, seeds)
