"""`whyrl resume`: continue a run."""

import sys
from typing import Annotated

from typer import Option

from whyrl.cli import options
from whyrl.cli.output import CommandResult
from whyrl.cli.run_summary import train_and_summarize
from whyrl.config.train_flags import RAY


def command(
    run: options.RunPath,
    steps: Annotated[str | None, Option(metavar="N", help="The run's new total number of steps.")] = None,
    minutes: Annotated[float | None, Option(metavar="M", help="Train for at most M more minutes.")] = None,
    assignments: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="A live setting, or one such as workers, gpu or debug."),
    ] = None,
    moved_env: Annotated[
        str | None,
        Option(
            "--env", metavar="FILE:CLASS", help="The new location of the run's environment, if it has moved."
        ),
    ] = None,
    data: Annotated[
        str | None, Option(metavar="LOG", help="The new location of the run's log, if it has moved.")
    ] = None,
    ray: Annotated[str | None, options.option_for(RAY)] = None,
    allow_import: options.AllowImport = False,
    as_json: options.Json = False,
) -> CommandResult:
    """Continue a stopped run, or extend a finished one."""
    from whyrl.training.launch.resume import resume

    return train_and_summarize(
        lambda: resume(
            run,
            steps=options.parse_steps(steps),
            minutes=minutes,
            settings=options.parse_settings(assignments),
            env=moved_env,
            data=data,
            ray=ray,
            allow_import=allow_import,
            progress=sys.stdout,
        )
    )
