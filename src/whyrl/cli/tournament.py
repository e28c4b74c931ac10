"""`whyrl tournament`: rank several players."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from whyrl.cli import options
from whyrl.cli.output import EXIT_FAILED, CommandResult, format_table
from whyrl.config.train_flags import parse_env_args
from whyrl.core.errors import InputError, RunError

if TYPE_CHECKING:
    from whyrl.play.tournament import TournamentResults


def command(
    env: options.Env,
    players: Annotated[
        list[str], Argument(metavar="PLAYER...", help=options.PLAYER_HELP, show_default=False)
    ],
    games: Annotated[
        int,
        Option(metavar="N", min=1, max=10_000, help="Games per match, rounded up to pairs; or episodes."),
    ] = 40,
    checkpoints: Annotated[
        bool, Option("--checkpoints", help="Enter every saved policy of a run as a player.")
    ] = False,
    simulations: options.Simulations = None,
    opponents: Annotated[
        int | None, Option(metavar="N", min=1, help="Sample N opponents for each entrant.  [default: all]")
    ] = None,
    opening_moves: Annotated[
        int | None,
        Option(
            metavar="N", min=0, max=100, help="Random opening moves.  [default: enough to vary the games]"
        ),
    ] = None,
    plot: Annotated[
        str | None,
        Option(metavar="FILE", help="With --checkpoints: plot the rating over training, as .png or .svg."),
    ] = None,
    seed: Annotated[int, Option(metavar="S", min=0, help="The same seed gives the same results.")] = 0,
    out: Annotated[
        str | None, Option(metavar="DIR", help="Save the results there, for `whyrl report`.")
    ] = None,
    ray: options.Ray = None,
    env_arg: options.EnvArgs = None,
    boardsize: options.BoardSize = None,
    allow_import: options.AllowImport = False,
    as_json: options.Json = False,
) -> CommandResult:
    """Rank players by Elo, or by return on the same episodes."""
    from dataclasses import asdict

    from whyrl.experiments.tournaments import run_tournament
    from whyrl.runs.files import require_writable

    if plot:
        if not (checkpoints and Path(plot).suffix.lower() in (".png", ".svg")):
            raise InputError("--plot needs --checkpoints, and a file name that ends in .png or .svg.")
        require_writable(Path(plot), is_folder=False)
    tournament = {
        "env": env,
        "env_args": parse_env_args(env_arg, boardsize),
        "players": players,
        "games": games,
        "checkpoints": checkpoints,
        "simulations": simulations,
        "seed": seed,
        "opponents": opponents,
        "opening_moves": opening_moves,
    }
    results, error = run_tournament(
        tournament, out=Path(out) if out else None, ray=ray, allow_import=allow_import
    )
    data, text = asdict(results), describe_standings(results)
    if plot:
        try:
            results.plot(Path(plot))
            data["plot"] = plot
            text += f"\nPlot: {plot}"
        except RunError as plot_error:  # The games may have taken an hour, so show their results anyway.
            error = f"{error} {plot_error}".strip()
    return CommandResult(data, text, EXIT_FAILED, f"Error: {error}") if error else CommandResult(data, text)


def describe_standings(results: "TournamentResults") -> str:
    """Return the standings as a table, with any notes on how to read it."""
    from whyrl.core.intervals import MIN_SCORES

    rows = _elo_rows(results.standings) if results.measure == "elo" else _return_rows(results.standings)
    lines = [format_table(rows, indent=0)]
    if not all(row["interval"] for row in results.standings):
        lines.append(f"An interval takes {MIN_SCORES} distinct episodes. Give more --games.")
    if results.caveat:
        lines.append(f"Scored {results.caveat}.")
    return "\n".join(lines)


def _elo_rows(standings: list[dict[str, Any]]) -> list[tuple[str, ...]]:
    count_columns = {"wins": "won", "draws": "drawn", "losses": "lost"}
    if any(row.get("cut_off") for row in standings):
        count_columns["cut_off"] = "cut off"
    rows = [("player", "Elo", "95% interval", *count_columns.values(), "points")]
    for row in standings:
        low, high = map(round, row["interval"])
        counts = [str(row[key]) for key in count_columns]
        rows.append(
            (row["player"], f"{round(row['elo']):+}", f"{low:+} to {high:+}", *counts, f"{row['points']:.0%}")
        )
    return rows


def _return_rows(standings: list[dict[str, Any]]) -> list[tuple[str, ...]]:
    from whyrl.viz.progress import format_return

    def with_interval(value: float, interval: list[float] | None) -> tuple[str, str]:
        return format_return(value), " to ".join(map(format_return, interval)) if interval else "-"

    rows: list[tuple[str, ...]] = [
        ("player", "mean return", "95% interval", "behind the best", "95% interval")
    ]
    for rank, row in enumerate(standings):
        behind = with_interval(row["behind"], row["behind_interval"]) if rank > 0 else ("", "")
        rows.append((row["player"], *with_interval(row["mean_return"], row["interval"]), *behind))
    return rows
