"""A tournament's games: one entrant's episodes, or one pair's match. Any process can play them."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from whyrl.catalog import find_environment, name_environment
from whyrl.core import user_code
from whyrl.core.errors import InputError
from whyrl.core.seeding import derive_seed
from whyrl.core.student import margin_of
from whyrl.core.throws import RPS
from whyrl.envs.checked import CheckedEnv
from whyrl.envs.recipe import Recipe
from whyrl.play.asking import AskedContender, ask_for_action
from whyrl.play.entrants import Entrant
from whyrl.rollout.episodes import Player, play_in_turn
from whyrl.rollout.matches import Match, play_match
from whyrl.rollout.openings import Openings, draw_openings
from whyrl.rollout.throwers import play_throws, returns_of
from whyrl.runs.players import OpenPlayer, contender_for, shared_env_args, thrower_for
from whyrl.training.evaluation import Evaluation, evaluate
from whyrl.training.scoring import with_an_end
from whyrl.training.venue import Venue


@dataclass(frozen=True)
class Terms:
    env: str
    env_args: dict[str, Any]
    games: int
    opponents: int | None = None
    opening_moves: int | None = None
    seed: int = 0
    keep_games: bool = False

    @staticmethod
    def among(entrants: Sequence[Entrant], env: str, env_args: Mapping[str, Any], **rest: Any) -> "Terms":
        env = name_environment(env)
        return Terms(env, shared_env_args(env, env_args, [entrant.player for entrant in entrants]), **rest)

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def recipe(self) -> Recipe:
        user_code.allow(self.env)  # The user has named it, if perhaps on another node.
        return find_environment(self.env, self.env_args)

    @cached_property
    def openings(self) -> Openings:
        assert self.recipe.game is not None
        seed = derive_seed(self.seed, "openings")
        return draw_openings(self.recipe.game, self.games, seed=seed, length=self.opening_moves)

    @property
    def is_solo(self) -> bool:
        return self.recipe.players == 1 and self.env != RPS


def require_fit(terms: Terms, entrants: Sequence[Entrant]) -> None:
    """Refuses a misfit now, not an hour in."""
    if not terms.is_solo and len(entrants) < 2:
        raise InputError(
            f"{terms.env} has two players, so a tournament needs two entrants or more. Add random, say."
        )
    for entrant in entrants:
        try:
            if terms.is_solo:
                Venue(_solo_player(entrant), terms.env, terms.env_args, {"workers": 0})
            else:
                _seated(terms, entrant, seed=0)
        except InputError as error:
            raise InputError(f"{entrant.name}: {error}") from None


def play_pair(terms: Terms, pair: Sequence[tuple[int, Entrant]]) -> Match:
    """Each entrant comes with its number. A game of rps is a whole match of throws."""
    (first, ours), (second, theirs) = pair
    seeds = [
        derive_seed(terms.seed, f"{one} meets {other}") for one, other in ((first, second), (second, first))
    ]
    sides, limit = (
        (_seated(terms, ours, seeds[0]), _seated(terms, theirs, seeds[1])),
        terms.recipe.max_episode_steps,
    )
    if game := terms.recipe.game:
        return play_match(game, sides[0].choose, sides[1].choose, terms.openings, move_limit=limit)
    assert limit is not None
    played = play_throws(*sides, matches=terms.games + terms.games % 2, throws=limit, first_seed=seeds[0])
    assert played is not None
    return Match(returns_of(played), played.reshape(len(played), -1).tolist())


def play_alone(terms: Terms, entrant: Entrant) -> dict[str, Any]:
    player, kept = _solo_player(entrant), {}
    if terms.keep_games:
        venue = Venue(player, terms.env, terms.env_args, {"seed": terms.seed})
        recorder, first_seed = _Recorder(venue.single_player()), derive_seed(terms.seed, "evaluate")
        with contextlib.closing(CheckedEnv(with_an_end(venue.recipe))) as env:
            result = Evaluation(
                terms.env, *play_in_turn(env, recorder, episodes=terms.games, first_seed=first_seed)
            )
        entries = venue.interface.actions.entries_of
        kept = {
            "first_seed": first_seed,
            "actions": [[entries(a).tolist() for a in made] for made in recorder.episodes],
        }
    else:
        result = evaluate(player, terms.env, env_args=terms.env_args, episodes=terms.games, seed=terms.seed)
    mean, margin = result.mean_return, margin_of(np.array(result.returns))
    return {"mean_return": mean, "interval": [mean - margin, mean + margin], "returns": result.returns} | kept


def _solo_player(entrant: Entrant) -> OpenPlayer:
    return ask_for_action if entrant.is_human else entrant.player


def _seated(terms: Terms, entrant: Entrant, seed: int) -> Any:
    if (game := terms.recipe.game) is None:
        return thrower_for(_solo_player(entrant), throws=terms.recipe.max_episode_steps or 0)
    return (
        AskedContender(game) if entrant.is_human else contender_for(entrant.player, terms.recipe, seed=seed)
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
