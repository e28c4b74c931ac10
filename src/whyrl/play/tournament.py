"""Running a tournament: matches and Elo ratings for two players, or the same episodes for each of one."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from whyrl.catalog.environments import score_caveat
from whyrl.config import user_code
from whyrl.core.errors import notice
from whyrl.core.intervals import mean_interval
from whyrl.core.seeding import derive_seed
from whyrl.play.entrants import Entrant, pairings
from whyrl.play.ratings import fit_elo, ratings_are_bounded
from whyrl.play.tasks import PLAY
from whyrl.play.tournament_games import TournamentConfig, play_alone
from whyrl.rollout.matches import Match
from whyrl.runs.files import atomic_write
from whyrl.runs.players import limit_threads_for
from whyrl.viz.curve import draw_curve

_UNBOUNDED_CAVEAT = (
    "with a side that never dropped a point, whose lead may be any amount larger than the intervals show"
)

Row = dict[str, Any]
UnorderedMap = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[tuple[int, Any]]]
"""Applies a function to each item, perhaps elsewhere, and yields each index and result in any order."""


@dataclass(frozen=True)
class TournamentResults:
    """The standings and the matches of a tournament.

    Each standing has `player`, `run`, `steps`, the value of the `measure`, and its 95% `interval` or None.
    """

    env: str
    measure: str  # "elo" or "mean_return"
    standings: list[Row]  # best first
    matches: list[Row]
    caveat: str = ""

    def plot(self, path: Path) -> None:
        """Plot each run's checkpoints against their training steps, with the other players as levels."""
        lines: dict[str, list[tuple[float, ...]]] = {}
        checkpoints = [row for row in self.standings if row["run"]]
        for row in sorted(checkpoints, key=lambda row: row["steps"]):
            point = row["steps"], row[self.measure], *(row["interval"] or ())
            lines.setdefault(row["run"], []).append(point)
        baselines = {row["player"]: row[self.measure] for row in self.standings if not row["run"]}
        title = f"{Path(self.env).name} {self.caveat}"
        ylabel = "Elo" if self.measure == "elo" else "mean return"
        with atomic_write(path) as temporary:
            draw_curve(temporary, title=title, ylabel=ylabel, lines=lines, baselines=baselines)


def run_tournament(
    config: TournamentConfig,
    entrants: Sequence[Entrant],
    *,
    log: Callable[[str], None] = lambda _: None,
    map_unordered: UnorderedMap = lambda function, items: enumerate(map(function, items)),
) -> TournamentResults:
    """Play a tournament. The results do not depend on where, or in what order, `map_unordered` works."""
    if PLAY[config.env_factory.task.kind].has_opponent:
        return _rank_by_elo(config, entrants, log, map_unordered)
    return _rank_by_return(config, entrants, log, map_unordered)


def _rank_by_return(
    config: TournamentConfig,
    entrants: Sequence[Entrant],
    log: Callable[[str], None],
    map_unordered: UnorderedMap,
) -> TournamentResults:
    rows = {}
    for index, row in map_unordered(partial(play_alone, config), entrants):
        rows[index] = _player_fields(entrants[index]) | row
        log(f"{entrants[index].name}: {row['mean_return']:.4g}")
    standings = sorted((rows[index] for index in sorted(rows)), key=lambda row: -row["mean_return"])
    standings = [row | _gap_to_best(standings[0], row) for row in standings]
    caveats = [score_caveat(config.env, config.env_args)]
    if cut_off := sum(row["cut_off"] for row in standings):
        caveats.append(f"with {cut_off:,} of {config.games * len(rows):,} episodes cut off before their end")
    return TournamentResults(config.env, "mean_return", standings, [], ", ".join(filter(None, caveats)))


def _rank_by_elo(
    config: TournamentConfig,
    entrants: Sequence[Entrant],
    log: Callable[[str], None],
    map_unordered: UnorderedMap,
) -> TournamentResults:
    pairs = pairings(len(entrants), opponents=config.opponents, seed=derive_seed(config.seed, "pairings"))
    points = np.zeros((len(entrants), len(entrants)))  # [scorer, opponent], from distinct games only
    totals, rows = [Counter[str]() for _ in entrants], {}
    work = [{first: entrants[first], second: entrants[second]} for first, second in pairs]
    for index, match in map_unordered(partial(_play_pair, config), work):
        first, second = pairs[index]
        distinct = match.without_repeats()
        points[first, second] = distinct.wins + distinct.draws / 2
        points[second, first] = distinct.losses + distinct.draws / 2
        totals[first].update(_counts(match))
        totals[second].update(_counts(match._replace(returns=-match.returns)))
        rows[index] = {
            "player": entrants[first].name,
            "opponent": entrants[second].name,
            **_with_points(_counts(match)),
            "distinct_games": len(distinct.returns),
            "mean_return": float(match.returns.mean()),
        }
        if config.keep_games:
            rows[index] |= {"returns": match.returns.tolist(), "moves": match.moves}
            rows[index] |= {"seeds": config.game_seeds} if match.has_dice else {}
        log(f"[{len(rows)}/{len(pairs)}] {_describe_match(config, rows[index])}")
    matches = [rows[index] for index in sorted(rows)]
    if any(row["distinct_games"] < row["games"] for row in matches):
        notice("Some games repeated others move for move. The ratings count each of them once.")
    ratings = fit_elo(points)
    standings: list[Row] = [
        _player_fields(entrant)
        | {"elo": elo, "interval": [elo - margin, elo + margin], **_with_points(counts)}
        for entrant, counts, elo, margin in zip(
            entrants, totals, ratings.elo.tolist(), ratings.margin.tolist(), strict=True
        )
    ]
    standings.sort(key=lambda row: -row["elo"])
    caveats = [_cut_off_caveat(config, matches), "" if ratings_are_bounded(points) else _UNBOUNDED_CAVEAT]
    return TournamentResults(config.env, "elo", standings, matches, ", and ".join(filter(None, caveats)))


@user_code.temporary_import_paths()
def _play_pair(config: TournamentConfig, pair: Mapping[int, Entrant]) -> Match:
    """Return the match of two entrants. Their indices in the tournament, the keys, decide their seeds."""
    first, second = pair
    labels = f"{first} meets {second}", f"{second} meets {first}"
    play_match = PLAY[config.env_factory.task.kind].play_match
    assert play_match is not None
    with limit_threads_for(pair[first].player, pair[second].player):
        return play_match(config, list(pair.values()), [derive_seed(config.seed, label) for label in labels])


def _describe_match(config: TournamentConfig, row: Row) -> str:
    parts = [f"{row['wins']} won", f"{row['draws']} drawn", f"{row['losses']} lost"]
    if row["cut_off"]:
        parts.append(f"{row['cut_off']} cut off")
    if PLAY[config.env_factory.task.kind].reports_return:
        parts.append(f"a mean return of {row['mean_return']:.1f}")
    return f"{row['player']} against {row['opponent']}: {', '.join(parts)}"


def _cut_off_caveat(config: TournamentConfig, matches: Sequence[Row]) -> str:
    cut_off, games = sum(row["cut_off"] for row in matches), sum(row["games"] for row in matches)
    if not cut_off:
        return ""
    return (
        f"with {cut_off:,} of {games:,} games cut off at the move limit "
        f"({config.env_factory.max_episode_steps:,} moves), which Elo and points count as they stood"
    )


def _gap_to_best(best: Row, row: Row) -> Row:
    """Return how far a standing is behind the best, paired by episode so that their shared noise cancels."""
    gaps = np.subtract(best["returns"], row["returns"])
    interval = mean_interval(gaps) if best["interval"] and row["interval"] else None
    return {"behind": float(gaps.mean()), "behind_interval": interval}


def _player_fields(entrant: Entrant) -> Row:
    return {"player": entrant.name, "run": entrant.run, "steps": entrant.steps}


def _counts(match: Match) -> dict[str, int]:
    """Return a match's counts. A game that was cut off earns points, but is not a win, a draw or a loss."""
    finished = match.finished()
    return {
        "games": len(match.returns),
        "wins": finished.wins,
        "draws": finished.draws,
        "losses": finished.losses,
        "cut_off": len(match.cut_off),
        "half_points": 2 * match.wins + match.draws,
    }


def _with_points(counts: Mapping[str, int]) -> Row:
    """Return the counts with `points`, the fraction of all points, in place of `half_points`."""
    row: Row = dict(counts)
    row["points"] = row.pop("half_points") / 2 / row["games"]
    return row
