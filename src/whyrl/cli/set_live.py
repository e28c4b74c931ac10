from pathlib import Path
from typing import Annotated

from typer import Argument

from whyrl.cli import options
from whyrl.cli.answer import Answer, respond


def command(
    run: options.RunPath,
    changes: Annotated[
        list[str], Argument(metavar="KEY=VALUE...", help="Such as learning_rate=1e-4.", show_default=False)
    ],
    as_json: options.Json = False,
) -> None:
    """Change a live setting of a running job.

    `whyrl list ALGO` marks the settings that are live. A number replaces a schedule.
    """

    def work() -> Answer:
        from whyrl.runs.folder import RunFolder
        from whyrl.runs.requests import request_change

        change, step = request_change(RunFolder(Path(run)), options.assignments(changes))
        values = ", ".join(f"{key}={value}" for key, value in change.items())
        when = "once the job, which is busy, gets to it" if step is None else f"from step {step:,}"
        return Answer({"run": run, "changed": change, "step": step}, f"{values} {when}.")

    respond(work, as_json=as_json)
