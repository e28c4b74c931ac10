"""`whyrl set`: change a setting of a run in progress."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from whyrl.cli import options
from whyrl.cli.output import CommandResult


def command(
    run: options.RunPath,
    changes: Annotated[
        list[str], Argument(metavar="KEY=VALUE...", help="Such as learning_rate=1e-4.", show_default=False)
    ],
    allow_import: options.AllowImport = False,
    as_json: options.Json = False,
) -> CommandResult:
    """Change a live setting of a run in progress.

    `whyrl list ALGO` marks the settings that are live. A number replaces a schedule.
    """
    from whyrl.runs.folder import RunFolder
    from whyrl.training.change_requests import request_change

    change, step = request_change(
        RunFolder(Path(run)), options.parse_settings(changes), allow_import=allow_import
    )
    values = ", ".join(f"{key}={value}" for key, value in change.items())
    when = "as soon as the run, which is busy, reads the request" if step is None else f"from step {step:,}"
    return CommandResult({"run": run, "changed": change, "step": step}, f"{values} {when}.")
