"""`whyrl studio`: open a folder of runs in the browser."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from whyrl.cli import options
from whyrl.cli.output import CommandResult
from whyrl.core.errors import import_extra


def command(
    folder: Annotated[str, Argument(metavar="[DIR]", help="The folder of runs.")] = "runs",
    port: Annotated[
        int | None,
        Option(
            metavar="N",
            min=0,
            max=65535,
            help="The port on 127.0.0.1.  [default: 8470, or the next free one]",
        ),
    ] = None,
    no_browser: Annotated[bool, Option("--no-browser", help="Only print the address.")] = False,
    as_json: options.Json = False,
) -> CommandResult:
    """Watch, steer, play and ask why, in a browser."""
    for module in ("fastapi", "uvicorn"):
        import_extra(module, extra="studio", purpose="The studio")
    from whyrl.studio.server import serve

    return CommandResult({"url": serve(Path(folder), port=port, open_browser=not no_browser)}, "")
