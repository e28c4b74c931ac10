"""Arguments and options that several commands share."""

from collections.abc import Iterable
from typing import Annotated, Any

from typer import Argument, Option

from whyrl.config import train_flags


def option_for(flag: train_flags.Flag) -> Any:
    """Return the Typer option of a flag that `config.train_flags` declares."""
    return Option(*flag.spellings, metavar=flag.metavar, help=flag.help)


ENV_HELP = "A built-in (see `whyrl list`), a Gymnasium id, atari:GAME, openspiel:GAME, or file.py:Class."
PLAYER_HELP = (
    "A run folder, a policy file, zoo:NAME, blind:N:RUN, random, first, mcts:N, minimax, bot:NAME "
    "or file.py:function."
)

Json = Annotated[bool, option_for(train_flags.JSON)]
AllowImport = Annotated[bool, option_for(train_flags.ALLOW_IMPORT)]
EnvArgs = Annotated[list[str] | None, option_for(train_flags.ENV_ARG)]
BoardSize = Annotated[int | None, option_for(train_flags.BOARD_SIZE)]
Env = Annotated[str, Argument(metavar="ENV", help=ENV_HELP, show_default=False)]
OtherEnv = Annotated[
    str | None, Option("--env", metavar="ENV", help=f"{ENV_HELP}  [default: the agent's own]")
]
LogActions = Annotated[
    str | None, Option("--actions", metavar="A,B", help="The log's columns that hold the action.")
]
LogReward = Annotated[
    str | None, Option("--reward", metavar="COLUMN", help="The log's column that holds the reward.")
]
LogCost = Annotated[
    str | None, Option("--cost", metavar="COLUMN", help="The log's column whose negative is the reward.")
]
LogTime = Annotated[
    str | None, Option("--time", metavar="COLUMN", help="The log's column that orders its rows.")
]
LogColumns = Annotated[
    str | None,
    Option("--columns", metavar="A,B", help="The log's columns that hold the state.  [default: all others]"),
]
LogIgnore = Annotated[str | None, Option("--ignore", metavar="A,B", help="Columns of the log to leave out.")]
LogLags = Annotated[
    str | None, Option("--lags", metavar="N", help="The longest delay to look for, in rows.  [default: 20]")
]
StateNames = Annotated[str | None, Option("--names", metavar="A,B", help="Names for the state variables.")]
Names = Annotated[
    str | None,
    Option("--names", metavar="FILE|A,B", help="Your names, as `whyrl names` shows them. A run keeps them."),
]
Simulations = Annotated[
    int | None, Option(metavar="N", help="Tree search simulations per move.  [default: each agent's own]")
]
Ray = Annotated[
    str | None,
    Option(metavar="ADDRESS", help="Run on a Ray cluster: HOST:PORT, auto, or local to start one."),
]
RunPath = Annotated[str, Argument(metavar="RUN", help="A run folder.", show_default=False)]


def parse_settings(assignments: Iterable[str] | None, **flags: Any) -> dict[str, Any]:
    """Return the settings that KEY=VALUE arguments give, overridden by those `flags` that were given."""
    from whyrl.config.files import parse_assignments

    return parse_assignments(assignments or ()) | {key: value for key, value in flags.items() if value}


def parse_steps(text: str | None) -> int | None:
    """Return the value of --steps, which may be written as 1e6 or 50_000."""
    from whyrl.config.types import parse_int

    return None if text is None else parse_int(text, name="--steps")
