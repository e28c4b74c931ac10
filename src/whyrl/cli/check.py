from typing import TYPE_CHECKING, Annotated

from typer import Argument

from whyrl.cli import options
from whyrl.cli.answer import BAD_INPUT, DONE, Answer, respond, table
from whyrl.core.errors import listed

if TYPE_CHECKING:
    from whyrl.training.checkup import Checkup

_MOST_NAMES = 12


def command(
    env: Annotated[str, Argument(metavar="ENV", help=options.ENV_HELP, show_default=False)],
    env_arg: options.EnvArgs = None,
    boardsize: options.BoardSize = None,
    as_json: options.Json = False,
) -> None:
    """Try an environment out: spaces, speed, seeding and faults."""

    def work() -> Answer:
        from dataclasses import asdict

        from whyrl.training.checkup import check

        checkup = check(env, options.env_arguments(env_arg, boardsize))
        complaint = "\n".join(f"Problem: {problem}" for problem in checkup.problems)
        data = {"ok": not checkup.problems} | asdict(checkup)
        return Answer(data, _describe(checkup), BAD_INPUT if checkup.problems else DONE, complaint)

    respond(work, as_json=as_json)


def _describe(checkup: "Checkup") -> str:
    speed, works = checkup.steps_per_second, {True: "works", False: "does not work", None: None}
    facts = {
        "players": checkup.players if checkup.players > 1 else None,
        "observation space": checkup.observation_space,
        "  seen as": checkup.observations,
        "  variables": listed(checkup.variables or [], most=_MOST_NAMES),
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
    lines = [checkup.env, table(list(rows)), *(f"Warning: {warning}" for warning in checkup.warnings)]
    return "\n".join(filter(None, [*lines, "" if checkup.problems else "Ready to train."]))
