import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from whyrl.cli import options
from whyrl.cli.answer import FAILED, Answer, respond, table

if TYPE_CHECKING:
    from whyrl.play.tournament import Results


def command(
    env: Annotated[str, Argument(metavar="ENV", help=options.ENV_HELP, show_default=False)],
    players: Annotated[
        list[str], Argument(metavar="PLAYER...", help=options.PLAYER_HELP, show_default=False)
    ],
    games: Annotated[
        int,
        Option(metavar="N", min=1, max=10_000, help="Games in each match, rounded up to pairs; or episodes."),
    ] = 40,
    checkpoints: Annotated[
        bool, Option("--checkpoints", help="A run enters as each of its kept policies.")
    ] = False,
    simulations: options.Simulations = None,
    opponents: Annotated[
        int | None, Option(metavar="N", min=1, help="Sample N opponents for each entrant.  [default: all]")
    ] = None,
    opening_moves: Annotated[
        int | None,
        Option(metavar="N", min=0, max=100, help="Random moves first.  [default: enough to vary the games]"),
    ] = None,
    plot: Annotated[
        str | None,
        Option(metavar="FILE", help="With --checkpoints: draw strength over training, as .png or .svg."),
    ] = None,
    seed: Annotated[int, Option(metavar="S", min=0, help="The same seed gives the same results.")] = 0,
    out: Annotated[
        str | None, Option(metavar="DIR", help="Keep the results there, for `whyrl report`.")
    ] = None,
    ray: options.Ray = None,
    env_arg: options.EnvArgs = None,
    boardsize: options.BoardSize = None,
    allow_import: options.AllowImport = False,
    as_json: options.Json = False,
) -> None:
    """Compare players by Elo, or by returns on the same episodes."""

    def work() -> Answer:
        from dataclasses import asdict

        from whyrl.core.errors import InputError, RunError
        from whyrl.core.validation import validate_fields
        from whyrl.experiments.folder import TOURNAMENT
        from whyrl.experiments.job import Tournament
        from whyrl.experiments.tournaments import entrants_of, play_out, save_results

        if plot and not (checkpoints and Path(plot).suffix.lower() in (".png", ".svg")):
            raise InputError("--plot needs --checkpoints, and a file name that ends in .png or .svg.")
        if out and Path(out, TOURNAMENT).exists():
            raise InputError(
                f"{out} already holds a tournament, which is never overwritten. Choose another --out."
            )
        asked: dict[str, Any] = {
            "env": env,
            "players": players,
            "env_args": options.env_arguments(env_arg, boardsize),
        }
        asked |= {"games": games, "checkpoints": checkpoints, "simulations": simulations, "seed": seed}
        asked |= {"opponents": opponents, "opening_moves": opening_moves}
        job = validate_fields(Tournament, asked, owner="experiment")
        say = partial(print, file=sys.stderr, flush=True)
        results = play_out(*entrants_of(job, allow_import=allow_import), ray=ray, say=say)
        if out:
            save_results(Path(out), results)
        answer = Answer(asdict(results), describe(results))
        if not plot:
            return answer
        try:
            results.plot(Path(plot))
        except RunError as error:  # The games may have taken an hour.
            return answer._replace(status=FAILED, complaint=f"Error: {error}")
        return Answer(answer.data | {"plot": plot}, f"{answer.text}\nPlot: {plot}")

    respond(work, as_json=as_json)


def describe(results: "Results") -> str:
    from whyrl.training.display import format_return

    rows: list[tuple[str, ...]]
    if results.measure == "elo":
        rows = [("player", "Elo", "95% interval", "won", "drawn", "lost", "points")]
        for row in results.standings:
            low, high = map(round, row["interval"])
            counts = (str(row[key]) for key in ("wins", "draws", "losses"))
            rows.append(
                (
                    row["player"],
                    f"{round(row['elo']):+}",
                    f"{low:+} to {high:+}",
                    *counts,
                    f"{row['points']:.0%}",
                )
            )
    else:
        rows = [("player", "mean return", "95% interval", "behind the best", "95% interval")]
        for place, row in enumerate(results.standings):
            own = format_return(row["mean_return"]), " to ".join(map(format_return, row["interval"]))
            behind = format_return(row["behind"]), " to ".join(map(format_return, row["behind_interval"]))
            rows.append((row["player"], *own, *(behind if place else ("", ""))))
    return table(rows, indent=0) + f"\nScored {results.caveat}." * bool(results.caveat)
