"""Options that several commands share."""

from typing import Annotated, Any

from typer import Argument, BadParameter, Option


def whole_number(text: str) -> int:
    """Takes 1e6 and 50_000 too."""
    try:
        if float(text).is_integer():
            return int(float(text))
    except ValueError:
        pass
    raise BadParameter(f"{text!r} is not a whole number.")


ENV_HELP = "A built-in (see `whyrl list`), a Gymnasium id, atari:GAME, openspiel:GAME, or file.py:Class."
PLAYER_HELP = (
    "A run folder, a policy file, zoo:NAME, blind:N:RUN, random, first, mcts:N, minimax, bot:NAME "
    "or file.py:function."
)

Json = Annotated[bool, Option("--json", help="Print one JSON object; progress goes to stderr.")]
AllowImport = Annotated[
    bool, Option("--allow-import", help="Import the code that a run names, though you have never named it.")
]
EnvArgs = Annotated[
    list[str] | None,
    Option("--env-arg", metavar="KEY=VALUE", help="An argument of the environment's constructor."),
]
BoardSize = Annotated[
    int | None, Option("--boardsize", "-s", metavar="N", help="Short for --env-arg boardsize=N.")
]
Simulations = Annotated[
    int | None, Option(metavar="N", help="How far agents search for each move.  [default: each agent's own]")
]
Ray = Annotated[
    str | None,
    Option(metavar="ADDRESS", help="Work on a Ray cluster: HOST:PORT, auto, or local to start one."),
]
RunPath = Annotated[str, Argument(metavar="RUN", help="A run folder.", show_default=False)]


def assignments(pairs: list[str] | None) -> dict[str, Any]:
    from whyrl.config.files import parse_assignments

    return parse_assignments(pairs or [])


def env_arguments(pairs: list[str] | None, boardsize: int | None) -> dict[str, Any]:
    return assignments(pairs) | ({} if boardsize is None else {"boardsize": boardsize})
