from typing import TYPE_CHECKING, Annotated

from typer import Argument

from whyrl.cli import options
from whyrl.cli.output import EXIT_BAD_INPUT, EXIT_OK, CommandResult, format_table, run_command
from whyrl.core.errors import join_truncated

if TYPE_CHECKING:
    from whyrl.analysis.env_checker import EnvCheckReport

_MOST_NAMES = 12


def command(
    env: Annotated[str, Argument(metavar="ENV", help=options.ENV_HELP, show_default=False)],
    env_arg: options.EnvArgs = None,
    boardsize: options.BoardSize = None,
    as_json: options.Json = False,
) -> None:
    """Try an environment out: spaces, speed, seeding and faults."""

    def work() -> CommandResult:
        from dataclasses import asdict

        from whyrl.analysis.env_checker import check_env

        checkup = check_env(env, options.env_arguments(env_arg, boardsize))
        complaint = "\n".join(f"Problem: {problem}" for problem in checkup.problems)
        data = {"ok": not checkup.problems} | asdict(checkup)
        return CommandResult(
            data, _describe(checkup), EXIT_BAD_INPUT if checkup.problems else EXIT_OK, complaint
        )

    run_command(work, as_json=as_json)


def _describe(checkup: "EnvCheckReport") -> str:
    speed, works = checkup.steps_per_second, {True: "works", False: "does not work", None: None}
    facts = {
        "players": checkup.players if checkup.players > 1 else None,
        "observation space": checkup.observation_space,
        "  seen as": checkup.observations,
        "  variables": join_truncated(checkup.variables or [], limit=_MOST_NAMES),
        "action space": checkup.action_space,
        "  taken as": checkup.actions,
        "  names": ", ".join(checkup.action_names or []),
        "action masks": {True: "yes", False: "no", None: None}[checkup.action_masks],
        "speed": speed and f"{speed:,.0f} steps/s",
        "seeding": works[checkup.seeding_works],
        "algorithms that fit": ", ".join(checkup.algorithms),
        **{f"  not {name}": reason for name, reason in checkup.unfit_algorithms.items()},
    }
    rows = [(label, " ".join(str(fact).split())) for label, fact in facts.items() if fact]
    lines = [checkup.env, format_table(list(rows)), *(f"Warning: {warning}" for warning in checkup.warnings)]
    return "\n".join(filter(None, [*lines, "" if checkup.problems else "Ready to train."]))
