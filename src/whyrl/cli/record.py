"""`whyrl record`: write a player's steps as a log."""

from typing import Annotated

from typer import Argument, Option

from whyrl.cli import options
from whyrl.cli.output import CommandResult
from whyrl.config.train_flags import parse_env_args


def command(
    player: Annotated[str, Argument(metavar="PLAYER", help=options.PLAYER_HELP, show_default=False)],
    steps: Annotated[str, Option(metavar="N", help="The number of rows.", show_default=False)],
    out: Annotated[str, Option(metavar="LOG", help="A new .csv or .parquet file.", show_default=False)],
    noise: Annotated[
        float,
        Option(
            metavar="P", help="Chance of a random action, or std of the noise, where 1 is half the range."
        ),
    ] = 0.0,
    env: options.OtherEnv = None,
    env_arg: options.EnvArgs = None,
    seed: Annotated[int, Option(metavar="S", help="Seeds the episodes and the noise.")] = 0,
    max_episode_steps: Annotated[
        int | None, Option(metavar="N", help="Truncate episodes after N steps.")
    ] = None,
    allow_import: options.AllowImport = False,
    as_json: options.Json = False,
) -> CommandResult:
    """Write a player's steps as a log."""
    from whyrl.config.types import parse_int
    from whyrl.evaluation.recording import record
    from whyrl.viz.formatting import format_count, format_steps
    from whyrl.viz.progress import format_return

    log = record(
        player,
        env,
        steps=parse_int(steps, name="--steps"),
        out=out,
        noise=noise,
        env_args=parse_env_args(env_arg, None),
        seed=seed,
        max_episode_steps=max_episode_steps,
        allow_import=allow_import,
    )
    ended = "No episode ended."
    if log.mean_return is not None:
        ended = (
            f"The mean return of {format_count(log.episodes, 'episode')} is {format_return(log.mean_return)}."
        )
    data = {
        "log": str(log.path),
        "steps": log.steps,
        "episodes": log.episodes,
        "mean_return": log.mean_return,
    }
    return CommandResult(data, f"Wrote {format_steps(log.steps)} to {log.path}. {ended}")
