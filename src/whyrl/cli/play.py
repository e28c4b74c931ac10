from typing import Annotated

from typer import Argument, Option

from whyrl.cli import options
from whyrl.cli.output import CommandResult, run_command


def command(
    env: Annotated[str, Argument(metavar="ENV", help=options.ENV_HELP, show_default=False)],
    first: Annotated[
        str, Option("--p1", metavar="PLAYER", help=f"Who moves first. {options.PLAYER_HELP} Or human.")
    ] = "human",
    second: Annotated[
        str | None,
        Option(
            "--p2",
            metavar="PLAYER",
            help="[default: human, or against a human the shipped agent or mcts:1000]",
        ),
    ] = None,
    simulations: options.Simulations = None,
    seed: Annotated[
        int | None,
        Option(
            metavar="S",
            min=0,
            help="For the episode, and for players that draw lots.  [default: 0; for a person in rps, any]",
        ),
    ] = None,
    env_arg: options.EnvArgs = None,
    boardsize: options.BoardSize = None,
    allow_import: options.AllowImport = False,
    as_json: options.Json = False,
) -> None:
    """Play a game, or watch players play.

    Type a move as it is written on the board (c4, or a column's number), or undo, hint, moves or quit.
    In rps, press r, p or s.
    """

    def work() -> CommandResult:
        from whyrl.play.session import play

        env_args = options.env_arguments(env_arg, boardsize)
        result = play(
            env,
            first,
            second,
            env_args=env_args,
            simulations=simulations,
            seed=seed,
            allow_import=allow_import,
        )
        return CommandResult(result, result["verdict"])

    run_command(work, as_json=as_json)
