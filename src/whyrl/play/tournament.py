"""A tournament: matches and ratings for two players, or the same episodes for one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from whyrl.catalog import find_environment, name_environment, score_caveat
from whyrl.core.errors import InputError, notice
from whyrl.core.seeding import derive_seed
from whyrl.core.throws import RPS
from whyrl.envs.recipe import Recipe
from whyrl.pages.curve import draw_curve
from whyrl.play.entrants import Entrant, pairings
from whyrl.play.ratings import rate
from whyrl.rollout.matches import Match, play_match
from whyrl.rollout.openings import draw_openings
from whyrl.rollout.throwers import play_throws, returns_of
from whyrl.runs.files import replacing
from whyrl.runs.players import OpenPlayer, contender_for, shared_env_args, thrower_for
from whyrl.training.evaluation import evaluate

Row = dict[str, Any]
Meet = Callable[[int, int], Match]
"""Plays the match of two entrants."""


@dataclass(frozen=True)
class Results:
    """A standing has `player`, `run`, `steps`, the `measure`, and the measure's 95% `interval`."""

    env: str
    measure: str  # elo or mean_return
    standings: list[Row]  # best first
    matches: list[Row]
    caveat: str = ""

    def plot(self, path: Path) -> None:
        lines: dict[str, list[tuple[float, ...]]] = {}
        for row in sorted((row for row in self.standings if row["run"]), key=lambda row: row["steps"]):
            lines.setdefault(row["run"], []).append((row["steps"], row[self.measure], *row["interval"]))
        levels = {row["player"]: row[self.measure] for row in self.standings if not row["run"]}
        title = f"{Path(self.env).name} {self.caveat}"
        with replacing(path) as temporary:
            measure = "Elo" if self.measure == "elo" else "mean return"
            draw_curve(temporary, title=title, measure=measure, lines=lines, levels=levels)


def hold_tournament(
    env: str,
    entrants: Sequence[Entrant],
    *,
    env_args: Mapping[str, Any],
    games: int,
    opponents: int | None = None,
    opening_moves: int | None = None,
    seed: int = 0,
    say: Callable[[str], None] = lambda _: None,
) -> Results:
    env = name_environment(env)
    env_args = shared_env_args(env, env_args, [entrant.player for entrant in entrants])
    recipe = find_environment(env, env_args)
    if recipe.players == 1 and env != RPS:
        standings = [_score_alone(entrant, env, env_args, games, seed, say) for entrant in entrants]
        standings.sort(key=lambda row: -row["mean_return"])
        return Results(env, "mean_return", standings, [], score_caveat(env, env_args))
    if len(entrants) < 2:
        raise InputError(
            f"{env} has two players, so a tournament needs two entrants or more. Add mcts:100, say."
        )
    pairs = pairings(len(entrants), opponents=opponents, seed=derive_seed(seed, "pairings"))
    if env == RPS:
        return _play_matches(env, entrants, pairs, _throwing(recipe, entrants, games, seed), say)
    return _play_matches(env, entrants, pairs, _on_a_board(recipe, entrants, games, opening_moves, seed), say)


def _on_a_board(
    recipe: Recipe, entrants: Sequence[Entrant], games: int, opening_moves: int | None, seed: int
) -> Meet:
    game = recipe.game
    assert game is not None
    _seat_all(entrants, partial(contender_for, recipe=recipe, seed=0))
    openings = draw_openings(game, games, seed=derive_seed(seed, "openings"), length=opening_moves)

    def meet(first: int, second: int) -> Match:
        ours, theirs = (
            contender_for(entrants[one].player, recipe, seed=derive_seed(seed, f"{one} meets {other}")).choose
            for one, other in ((first, second), (second, first))
        )
        return play_match(game, ours, theirs, openings, move_limit=recipe.max_episode_steps)

    return meet


def _throwing(recipe: Recipe, entrants: Sequence[Entrant], games: int, seed: int) -> Meet:
    """A game of rps is a whole match of throws, won by whoever wins more of them."""
    throws = recipe.max_episode_steps
    assert throws is not None
    throwers = _seat_all(entrants, partial(thrower_for, throws=throws))

    def meet(first: int, second: int) -> Match:
        first_seed, matches = derive_seed(seed, f"{first} meets {second}"), games + games % 2
        played = play_throws(
            throwers[first], throwers[second], matches=matches, throws=throws, first_seed=first_seed
        )
        assert played is not None
        return Match(returns_of(played), played.reshape(matches, -1).tolist())

    return meet


def _seat_all(entrants: Sequence[Entrant], seat: Callable[[OpenPlayer], Any]) -> list[Any]:
    """Refuses a misfit now, not an hour in."""
    seated = []
    for entrant in entrants:
        try:
            seated.append(seat(entrant.player))
        except InputError as error:
            raise InputError(f"{entrant.name}: {error}") from None
    return seated


def _play_matches(
    env: str,
    entrants: Sequence[Entrant],
    pairs: list[tuple[int, int]],
    meet: Meet,
    say: Callable[[str], None],
) -> Results:
    evidence, totals, matches = np.zeros((len(entrants),) * 2), np.zeros((len(entrants), 3), np.int64), []
    for number, (first, second) in enumerate(pairs, 1):
        match = meet(first, second)
        distinct, outcomes = match.without_repeats(), (match.wins, match.draws, match.losses)
        evidence[first, second] = distinct.wins + distinct.draws / 2
        evidence[second, first] = distinct.losses + distinct.draws / 2
        totals[first] += outcomes
        totals[second] += outcomes[::-1]
        names = entrants[first].name, entrants[second].name
        matches.append(
            {
                "player": names[0],
                "opponent": names[1],
                **_record(*outcomes),
                "distinct_games": len(distinct.returns),
                "mean_return": float(match.returns.mean()),
            }
        )
        result = f"{match.wins} won, {match.draws} drawn, {match.losses} lost"
        result += f", a mean return of {match.returns.mean():.1f}" * (env == RPS)
        say(f"[{number}/{len(pairs)}] {names[0]} against {names[1]}: {result}")
    if any(match["distinct_games"] < match["games"] for match in matches):
        notice("Some games repeated others move for move. The ratings count each of them once.")
    standings = [
        _identity(entrant) | {"elo": elo, "interval": [elo - margin, elo + margin], **_record(*outcomes)}
        for entrant, outcomes, elo, margin in zip(
            entrants, totals.tolist(), *(a.tolist() for a in rate(evidence)), strict=True
        )
    ]
    return Results(env, "elo", sorted(standings, key=lambda row: -row["elo"]), matches)


def _score_alone(
    entrant: Entrant,
    env: str,
    env_args: Mapping[str, Any],
    episodes: int,
    seed: int,
    say: Callable[[str], None],
) -> Row:
    try:
        result = evaluate(entrant.player, env, env_args=env_args, episodes=episodes, seed=seed)
    except InputError as error:
        raise InputError(f"{entrant.name}: {error}") from None
    mean, margin = result.mean_return, 1.96 * (result.standard_error or 0.0)
    say(f"{entrant.name}: {mean:.4g}")
    return _identity(entrant) | {
        "mean_return": mean,
        "interval": [mean - margin, mean + margin],
        "returns": result.returns,
    }


def _identity(entrant: Entrant) -> Row:
    return {"player": entrant.name, "run": entrant.run, "steps": entrant.steps}


def _record(wins: int, draws: int, losses: int) -> Row:
    games = wins + draws + losses
    return {
        "games": games,
        "wins": wins,
        "draws": draws,
        "losses": losses,
        "points": (wins + draws / 2) / games,
    }
