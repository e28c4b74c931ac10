"""A tournament's games: one entrant's episodes, or one pair's match. Any process can play them."""

import contextlib
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

from whyrl.catalog import declare_environment, find_environment
from whyrl.config import user_code
from whyrl.core.errors import InputError
from whyrl.core.seeding import derive_seed
from whyrl.envs.factory import EnvFactory
from whyrl.envs.gym.checked_env import CheckedEnv
from whyrl.envs.rps.game import RPS
from whyrl.evaluation.api import evaluate
from whyrl.evaluation.episode_limit import play_full_episodes
from whyrl.evaluation.sample import sample_from_episodes
from whyrl.evaluation.setup import EvalSetup
from whyrl.play.entrants import Entrant
from whyrl.play.human import AskedContender, ask_for_action
from whyrl.rollout.episodes import EpisodeResults, Player, play_in_turn
from whyrl.rollout.matches import Match, play_match
from whyrl.rollout.matrix_games import match_returns, play_throws
from whyrl.rollout.openings import Openings, sample_openings
from whyrl.runs.players import LoadedPlayer, contender_for, limit_threads_for, shared_env_args, thrower_for


@dataclass(frozen=True)
class TournamentConfig:
    env: str
    env_args: dict[str, Any]
    games: int
    opponents: int | None = None
    opening_moves: int | None = None
    seed: int = 0
    keep_games: bool = False

    @staticmethod
    def for_entrants(
        entrants: Sequence[Entrant], env: str, env_args: Mapping[str, Any], **rest: Any
    ) -> "TournamentConfig":
        env = declare_environment(env)
        return TournamentConfig(
            env, shared_env_args(env, env_args, [entrant.player for entrant in entrants]), **rest
        )

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def env_factory(self) -> EnvFactory:
        user_code.allow(self.env)  # The user has named it, if perhaps on another node.
        return find_environment(self.env, self.env_args).require_no_problems()

    @cached_property
    def openings(self) -> Openings:
        assert self.env_factory.game is not None
        seed = derive_seed(self.seed, "openings")
        return sample_openings(self.env_factory.game, self.games, seed=seed, length=self.opening_moves)

    @property
    def is_single_agent(self) -> bool:
        return self.env_factory.num_players == 1 and self.env != RPS


def require_entrants_fit(terms: TournamentConfig, entrants: Sequence[Entrant]) -> None:
    """Refuses a misfit now, not an hour in."""
    if not terms.is_single_agent and len(entrants) < 2:
        raise InputError(
            f"{terms.env} has two players, so a tournament needs two entrants or more. Add random, say."
        )
    for entrant in entrants:
        try:
            if terms.is_single_agent:
                EvalSetup(
                    _solo_player(entrant), terms.env, terms.env_args, {"workers": 0}
                ).env_factory.close()
            else:
                _seated(terms, entrant, seed=0)
        except InputError as error:
            raise InputError(f"{entrant.name}: {error}") from None


def play_pair(terms: TournamentConfig, pair: Sequence[tuple[int, Entrant]]) -> Match:
    """Each entrant comes with its number. A game of rps is a whole match of throws."""
    (first, ours), (second, theirs) = pair
    seeds = [
        derive_seed(terms.seed, f"{one} meets {other}") for one, other in ((first, second), (second, first))
    ]
    sides, limit = (
        (_seated(terms, ours, seeds[0]), _seated(terms, theirs, seeds[1])),
        terms.env_factory.max_episode_steps,
    )
    if game := terms.env_factory.game:
        with limit_threads_for(ours.player, theirs.player):
            return play_match(game, sides[0].choose, sides[1].choose, terms.openings, move_limit=limit)
    assert limit is not None
    with limit_threads_for(ours.player, theirs.player):
        played = play_throws(*sides, matches=terms.games + terms.games % 2, throws=limit, first_seed=seeds[0])
    assert played is not None
    return Match(match_returns(played), played.reshape(len(played), -1).tolist())


def play_alone(terms: TournamentConfig, entrant: Entrant) -> dict[str, Any]:
    if terms.keep_games:
        return _play_and_keep(terms, _solo_player(entrant))
    options: dict[str, Any] = {"env_args": terms.env_args, "episodes": terms.games, "seed": terms.seed}
    result = evaluate(_solo_player(entrant), terms.env, **options)
    return _standing(result.returns, result.interval, result.cut_episodes)


def _play_and_keep(terms: TournamentConfig, player: LoadedPlayer) -> dict[str, Any]:
    """Return the player's standing, with every action that it took."""
    eval_setup = EvalSetup(player, terms.env, terms.env_args, {"seed": terms.seed})
    first_seed, attempts = (
        derive_seed(terms.seed, "evaluate"),
        list[tuple[EpisodeResults | None, _Recorder]](),
    )

    def play(limited: EnvFactory, count: int, seed: int, stop: Callable[[], bool]) -> EpisodeResults | None:
        recorder = _Recorder(eval_setup.single_player())
        with contextlib.closing(CheckedEnv(limited)) as env:
            attempts.append(
                (play_in_turn(env, recorder, episodes=count, first_seed=seed, stop=stop), recorder)
            )
        return attempts[-1][0]

    with contextlib.closing(eval_setup.env_factory), limit_threads_for(player):
        played, limit = play_full_episodes(
            eval_setup.env_factory, play, episodes=terms.games, first_seed=first_seed
        )
    assert played is not None
    sample = sample_from_episodes(played, eval_setup.env_factory, first_seed=first_seed, limit=limit)
    episodes = next(recorder.episodes for attempt, recorder in attempts if attempt is played)
    actions = [
        [eval_setup.env_spaces.actions.flatten(action).tolist() for action in made] for made in episodes
    ]
    standing = _standing(sample.returns, sample.interval, sample.cut_episodes)
    return standing | {"first_seed": first_seed, "actions": actions}


def _standing(returns: list[float], interval: tuple[float, float] | None, cut_off: int) -> dict[str, Any]:
    mean = statistics.fmean(returns)
    return {"mean_return": mean, "interval": interval, "returns": returns, "cut_off": cut_off}


def _solo_player(entrant: Entrant) -> LoadedPlayer:
    return ask_for_action if entrant.is_human else entrant.player


def _seated(terms: TournamentConfig, entrant: Entrant, seed: int) -> Any:
    if (game := terms.env_factory.game) is None:
        return thrower_for(_solo_player(entrant), throws=terms.env_factory.max_episode_steps or 0)
    return (
        AskedContender(game)
        if entrant.is_human
        else contender_for(entrant.player, terms.env_factory, seed=seed)
    )


class _Recorder:
    def __init__(self, player: Player) -> None:
        self._player, self.episodes = player, list[list[Any]]()

    def reset(self) -> None:
        self._player.reset()
        self.episodes.append([])

    def act(self, observation: Any, action_mask: Any = None, *, position: Any = None) -> Any:
        self.episodes[-1].append(self._player.act(observation, action_mask, position=position))
        return self.episodes[-1][-1]
