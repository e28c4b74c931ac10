"""A tournament: matches and ratings for two players, or the same episodes for one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from whyrl.catalog import find_environment, name_environment, score_caveat
from whyrl.core.errors import InputError, notice
from whyrl.core.seeding import derive_seed
from whyrl.envs.recipe import Recipe
from whyrl.pages.curve import draw_curve
from whyrl.play.entrants import Entrant, pairings
from whyrl.play.ratings import rate
from whyrl.rollout.matches import play_match
from whyrl.rollout.openings import draw_openings
from whyrl.runs.files import replacing
from whyrl.runs.players import contender_for, shared_env_args
from whyrl.training.evaluation import evaluate

Row = dict[str, Any]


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
    if recipe.players == 1:
        standings = [_score_alone(entrant, env, env_args, games, seed, say) for entrant in entrants]
        standings.sort(key=lambda row: -row["mean_return"])
        return Results(env, "mean_return", standings, [], score_caveat(env, env_args))
    if len(entrants) < 2:
        raise InputError(
            f"{env} has two players, so a tournament needs two entrants or more. Add mcts:100, say."
        )
    pairs = pairings(len(entrants), opponents=opponents, seed=derive_seed(seed, "pairings"))
    return _play_matches(
        recipe, entrants, pairs, games=games, opening_moves=opening_moves, seed=seed, say=say
    )


def _play_matches(
    recipe: Recipe,
    entrants: Sequence[Entrant],
    pairs: list[tuple[int, int]],
    *,
    games: int,
    opening_moves: int | None,
    seed: int,
    say: Callable[[str], None],
) -> Results:
    assert recipe.game is not None
    for entrant in entrants:  # Refuse a misfit now, not an hour in.
        try:
            contender_for(entrant.player, recipe, seed=0)
        except InputError as error:
            raise InputError(f"{entrant.name}: {error}") from None
    openings = draw_openings(recipe.game, games, seed=derive_seed(seed, "openings"), length=opening_moves)
    evidence, totals, matches = np.zeros((len(entrants),) * 2), np.zeros((len(entrants), 3), np.int64), []
    for number, (first, second) in enumerate(pairs, 1):
        ours, theirs = (
            contender_for(entrants[one].player, recipe, seed=derive_seed(seed, f"{one} meets {other}")).choose
            for one, other in ((first, second), (second, first))
        )
        match = play_match(recipe.game, ours, theirs, openings, move_limit=recipe.max_episode_steps)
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
            }
        )
        result = f"{match.wins} won, {match.draws} drawn, {match.losses} lost"
        say(f"[{number}/{len(pairs)}] {names[0]} against {names[1]}: {result}")
    if any(match["distinct_games"] < match["games"] for match in matches):
        notice("Some games repeated others move for move. The ratings count each of them once.")
    standings = [
        _identity(entrant) | {"elo": elo, "interval": [elo - margin, elo + margin], **_record(*outcomes)}
        for entrant, outcomes, elo, margin in zip(
            entrants, totals.tolist(), *(a.tolist() for a in rate(evidence)), strict=True
        )
    ]
    return Results(recipe.name, "elo", sorted(standings, key=lambda row: -row["elo"]), matches)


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
