"""Arguments and options that several commands share."""

from collections.abc import Callable, Iterable
from inspect import Parameter, Signature, signature
from typing import Annotated, Any, TypeVar

from typer import Argument, Option

from whyrl.config import train_flags

_Command = TypeVar("_Command", bound=Callable[..., Any])


def option_for(flag: train_flags.Flag) -> Any:
    """Return the Typer option of a flag that `config.train_flags` declares."""
    return Option(*flag.spellings, metavar=flag.metavar, help=flag.help)


def with_flags(*flags: train_flags.Flag, after: str) -> Callable[[_Command], _Command]:
    """Return a decorator that gives a command these options, which it receives as its `**` parameter.

    Typer reads the options from a command's signature. `--help` lists these behind the parameter `after`.
    """

    def decorate(command: _Command) -> _Command:
        *own, _ = signature(command).parameters.values()
        index = [each.name for each in own].index(after) + 1
        own[index:index] = map(_parameter_for, flags)
        command.__signature__ = Signature(own)  # type: ignore[attr-defined]
        return command

    return decorate


def _parameter_for(flag: train_flags.Flag) -> Parameter:
    value_type: Any
    if flag.metavar is None:
        value_type, default = bool, False
    else:
        value_type, default = (list[str] if flag.repeatable else flag.type) | None, None
    annotation = Annotated[value_type, option_for(flag)]
    return Parameter(flag.key, Parameter.POSITIONAL_OR_KEYWORD, default=default, annotation=annotation)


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
LOG_FLAGS = tuple(train_flags.LOG_FLAGS.values())
GAMMA = train_flags.Flag(
    "gamma", ("--gamma",), "With --data: the discount.  [default: the agent's, or 0.99]", "G"
)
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
