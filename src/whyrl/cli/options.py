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
Data = Annotated[str | None, option_for(train_flags.DATA)]
LogActions = Annotated[str | None, option_for(train_flags.LOG_FLAGS["actions"])]
LogReward = Annotated[str | None, option_for(train_flags.LOG_FLAGS["reward"])]
LogCost = Annotated[str | None, option_for(train_flags.LOG_FLAGS["cost"])]
LogTime = Annotated[str | None, option_for(train_flags.LOG_FLAGS["time"])]
LogColumns = Annotated[str | None, option_for(train_flags.LOG_FLAGS["columns"])]
LogIgnore = Annotated[str | None, option_for(train_flags.LOG_FLAGS["ignore"])]
LogLags = Annotated[str | None, option_for(train_flags.LOG_FLAGS["lags"])]
LogGamma = Annotated[
    str | None,
    Option("--gamma", metavar="G", help="With --data: the discount.  [default: the agent's, or 0.99]"),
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
