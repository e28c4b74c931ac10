"""A tournament: matches and ratings for two players, or the same episodes for one."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from whyrl.catalog import score_caveat
from whyrl.core.errors import notice
from whyrl.core.seeding import derive_seed
from whyrl.core.student import margin_of
from whyrl.core.throws import RPS
from whyrl.pages.curve import draw_curve
from whyrl.play.entrants import Entrant, pairings
from whyrl.play.meetings import Terms, play_alone, play_pair
from whyrl.play.ratings import rate
from whyrl.runs.files import replacing

Row = dict[str, Any]
Spread = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[tuple[int, Any]]]
"""Has some work done on each item, and gives each one's place and result."""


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
    terms: Terms,
    entrants: Sequence[Entrant],
    *,
    say: Callable[[str], None] = lambda _: None,
    spread: Spread = lambda work, items: enumerate(map(work, items)),
) -> Results:
    """The results are the same wherever, and in whatever order, `spread` has the games played."""
    if terms.is_solo:
        rows = {}
        for place, row in spread(partial(play_alone, terms), entrants):
            rows[place] = _identity(entrants[place]) | row
            say(f"{entrants[place].name}: {row['mean_return']:.4g}")
        standings = sorted((rows[place] for place in sorted(rows)), key=lambda row: -row["mean_return"])
        standings = [row | _behind(standings[0], row) for row in standings]
        return Results(terms.env, "mean_return", standings, [], score_caveat(terms.env, terms.env_args))

    pairs = pairings(len(entrants), opponents=terms.opponents, seed=derive_seed(terms.seed, "pairings"))
    seated = [tuple((place, entrants[place]) for place in pair) for pair in pairs]
    evidence, totals, matches = np.zeros((len(entrants),) * 2), np.zeros((len(entrants), 3), np.int64), {}
    for place, match in spread(partial(play_pair, terms), seated):
        first, second = pairs[place]
        distinct, outcomes = match.without_repeats(), (match.wins, match.draws, match.losses)
        evidence[first, second] = distinct.wins + distinct.draws / 2
        evidence[second, first] = distinct.losses + distinct.draws / 2
        totals[first] += outcomes
        totals[second] += outcomes[::-1]
        names = entrants[first].name, entrants[second].name
        matches[place] = {
            "player": names[0],
            "opponent": names[1],
            **_record(*outcomes),
            "distinct_games": len(distinct.returns),
            "mean_return": float(match.returns.mean()),
        } | ({"returns": match.returns.tolist(), "moves": match.moves} if terms.keep_games else {})
        result = f"{match.wins} won, {match.draws} drawn, {match.losses} lost"
        result += f", a mean return of {match.returns.mean():.1f}" * (terms.env == RPS)
        say(f"[{len(matches)}/{len(pairs)}] {names[0]} against {names[1]}: {result}")
    if any(match["distinct_games"] < match["games"] for match in matches.values()):
        notice("Some games repeated others move for move. The ratings count each of them once.")
    standings = [
        _identity(entrant) | {"elo": elo, "interval": [elo - margin, elo + margin], **_record(*outcomes)}
        for entrant, outcomes, elo, margin in zip(
            entrants, totals.tolist(), *(a.tolist() for a in rate(evidence)), strict=True
        )
    ]
    standings.sort(key=lambda row: -row["elo"])
    return Results(terms.env, "elo", standings, [matches[place] for place in sorted(matches)])


def _behind(best: Row, row: Row) -> Row:
    """Episode by episode, so the luck that both had cancels."""
    gaps = np.subtract(best["returns"], row["returns"])
    gap, margin = float(gaps.mean()), margin_of(gaps)
    return {"behind": gap, "behind_interval": [gap - margin, gap + margin]}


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
