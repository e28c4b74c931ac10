"""`whyrl play`: play a game in the terminal."""

from typing import Annotated

from typer import Option

from whyrl.cli import options
from whyrl.cli.output import CommandResult
from whyrl.config.train_flags import parse_env_args


def command(
    env: options.Env,
    first: Annotated[
        str, Option("--p1", metavar="PLAYER", help=f"The first player. {options.PLAYER_HELP} Or human.")
    ] = "human",
    second: Annotated[
        str | None,
        Option(
            "--p2",
            metavar="PLAYER",
            help="The second player.  [default: human; against a human, the pretrained agent or mcts:1000]",
        ),
    ] = None,
    simulations: options.Simulations = None,
    seed: Annotated[
        int | None,
        Option(
            metavar="S",
            min=0,
            help="Seeds the episode and stochastic players.  [default: 0; for a person in rps, random]",
        ),
    ] = None,
    env_arg: options.EnvArgs = None,
    boardsize: options.BoardSize = None,
    allow_import: options.AllowImport = False,
    as_json: options.Json = False,
) -> CommandResult:
    """Play a game, or watch players play.

    Type a move as it is written on the board (c4, or a column's number), or undo, hint, moves or quit.
    In rps, press r, p or s.
    """
    from whyrl.play.session import play

    env_args = parse_env_args(env_arg, boardsize)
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
