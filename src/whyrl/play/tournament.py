"""A tournament: matches and ratings for two players, or the same episodes for one."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from whyrl.catalog import score_caveat
from whyrl.core.errors import notice
from whyrl.core.intervals import mean_interval
from whyrl.core.seeding import derive_seed
from whyrl.envs.rps.game import RPS
from whyrl.play.entrants import Entrant, pairings
from whyrl.play.ratings import fit_elo, ratings_are_bounded
from whyrl.play.tournament_games import TournamentConfig, play_alone, play_pair
from whyrl.rollout.matches import Match
from whyrl.runs.files import atomic_write
from whyrl.viz.curve import draw_curve

_UNBOUNDED = (
    "with a side that never dropped a point, whose lead may be any amount larger than the intervals show"
)

Row = dict[str, Any]
UnorderedMap = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[tuple[int, Any]]]
"""Has some work done on each item, and gives each one's place and result."""


@dataclass(frozen=True)
class TournamentResults:
    """A standing has `player`, `run`, `steps`, the `measure`, and the measure's 95% `interval`, or None."""

    env: str
    measure: str  # elo or mean_return
    standings: list[Row]  # best first
    matches: list[Row]
    caveat: str = ""

    def plot(self, path: Path) -> None:
        lines: dict[str, list[tuple[float, ...]]] = {}
        for row in sorted((row for row in self.standings if row["run"]), key=lambda row: row["steps"]):
            point = row["steps"], row[self.measure], *(row["interval"] or ())
            lines.setdefault(row["run"], []).append(point)
        levels = {row["player"]: row[self.measure] for row in self.standings if not row["run"]}
        title = f"{Path(self.env).name} {self.caveat}"
        with atomic_write(path) as temporary:
            measure = "Elo" if self.measure == "elo" else "mean return"
            draw_curve(temporary, title=title, ylabel=measure, lines=lines, baselines=levels)


def run_tournament(
    config: TournamentConfig,
    entrants: Sequence[Entrant],
    *,
    log: Callable[[str], None] = lambda _: None,
    map_unordered: UnorderedMap = lambda work, items: enumerate(map(work, items)),
) -> TournamentResults:
    """The results are the same wherever, and in whatever order, `spread` has the games played."""
    if config.is_single_agent:
        rows = {}
        for place, row in map_unordered(partial(play_alone, config), entrants):
            rows[place] = _identity(entrants[place]) | row
            log(f"{entrants[place].name}: {row['mean_return']:.4g}")
        standings = sorted((rows[place] for place in sorted(rows)), key=lambda row: -row["mean_return"])
        standings = [row | _behind(standings[0], row) for row in standings]
        caveats = [score_caveat(config.env, config.env_args)]
        if cut_off := sum(row["cut_off"] for row in standings):
            caveats.append(
                f"with {cut_off:,} of {config.games * len(rows):,} episodes cut off before their end"
            )
        return TournamentResults(config.env, "mean_return", standings, [], ", ".join(filter(None, caveats)))

    pairs = pairings(len(entrants), opponents=config.opponents, seed=derive_seed(config.seed, "pairings"))
    seated = [tuple((place, entrants[place]) for place in pair) for pair in pairs]
    evidence, matches = np.zeros((len(entrants),) * 2), {}
    totals = [Counter[str]() for _ in entrants]
    for place, match in map_unordered(partial(play_pair, config), seated):
        first, second = pairs[place]
        distinct, record = match.without_repeats(), _record(_counts(match))
        evidence[first, second] = distinct.wins + distinct.draws / 2
        evidence[second, first] = distinct.losses + distinct.draws / 2
        totals[first].update(_counts(match))
        totals[second].update(_counts(match._replace(returns=-match.returns)))
        names = entrants[first].name, entrants[second].name
        matches[place] = {
            "player": names[0],
            "opponent": names[1],
            **record,
            "distinct_games": len(distinct.returns),
            "mean_return": float(match.returns.mean()),
        } | ({"returns": match.returns.tolist(), "moves": match.moves} if config.keep_games else {})
        result = f"{record['wins']} won, {record['draws']} drawn, {record['losses']} lost"
        result += f", {len(match.cut_off)} cut off" if match.cut_off else ""
        result += f", a mean return of {match.returns.mean():.1f}" * (config.env == RPS)
        log(f"[{len(matches)}/{len(pairs)}] {names[0]} against {names[1]}: {result}")
    if any(match["distinct_games"] < match["games"] for match in matches.values()):
        notice("Some games repeated others move for move. The ratings count each of them once.")
    standings = [
        _identity(entrant) | {"elo": elo, "interval": [elo - margin, elo + margin], **_record(counts)}
        for entrant, counts, elo, margin in zip(
            entrants, totals, *(a.tolist() for a in fit_elo(evidence)), strict=True
        )
    ]
    standings.sort(key=lambda row: -row["elo"])
    in_order = [matches[place] for place in sorted(matches)]
    caveats = [_cut_off_caveat(config, in_order), "" if ratings_are_bounded(evidence) else _UNBOUNDED]
    return TournamentResults(config.env, "elo", standings, in_order, ", and ".join(filter(None, caveats)))


def _cut_off_caveat(terms: TournamentConfig, matches: Sequence[Row]) -> str:
    cut_off, games = (sum(match[key] for match in matches) for key in ("cut_off", "games"))
    if not cut_off:
        return ""
    return (
        f"with {cut_off:,} of {games:,} games cut off at the move limit "
        f"({terms.env_factory.max_episode_steps:,} moves), which Elo and points count as they stood"
    )


def _behind(best: Row, row: Row) -> Row:
    """Episode by episode, so the luck that both had cancels."""
    gaps = np.subtract(best["returns"], row["returns"])
    interval = mean_interval(gaps) if best["interval"] and row["interval"] else None
    return {"behind": float(gaps.mean()), "behind_interval": interval}


def _identity(entrant: Entrant) -> Row:
    return {"player": entrant.name, "run": entrant.run, "steps": entrant.steps}


def _counts(match: Match) -> dict[str, int]:
    """Return a match's counts, in which a game that was cut off is no win, draw or loss."""
    finished = match.finished()
    return {
        "games": len(match.returns),
        "wins": finished.wins,
        "draws": finished.draws,
        "losses": finished.losses,
        "cut_off": len(match.cut_off),
        "half_points": 2 * match.wins + match.draws,
    }


def _record(counts: Mapping[str, int]) -> Row:
    record: Row = dict(counts)
    record["points"] = record.pop("half_points") / 2 / record["games"]
    return record
