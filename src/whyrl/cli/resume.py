import sys
from typing import Annotated

from typer import Option

from whyrl.cli import options
from whyrl.cli.output import CommandResult, run_command
from whyrl.cli.run_summary import summarize


def command(
    run: options.RunPath,
    steps: Annotated[
        int | None, Option(metavar="N", parser=options.whole_number, help="The run's new total of steps.")
    ] = None,
    minutes: Annotated[float | None, Option(metavar="M", help="Train for at most M more minutes.")] = None,
    set_: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="A live setting, or one such as workers, gpu or debug."),
    ] = None,
    moved_env: Annotated[
        str | None,
        Option("--env", metavar="FILE:CLASS", help="Where the run's environment is now, if it has moved."),
    ] = None,
    allow_import: options.AllowImport = False,
    as_json: options.Json = False,
) -> None:
    """Go on with a stopped run, or extend a finished one."""

    def work() -> CommandResult:
        from whyrl.training.resume import resume

        return summarize(
            lambda: resume(
                run,
                steps=steps,
                minutes=minutes,
                settings=options.assignments(set_),
                env=moved_env,
                allow_import=allow_import,
                progress=sys.stdout,
            )
        )

    run_command(work, as_json=as_json)
