"""`whyrl examples`: copy the example files out of the installed package."""

import shutil
from pathlib import Path
from typing import Annotated

from typer import Argument

from whyrl.cli import options
from whyrl.cli.output import CommandResult
from whyrl.core.errors import InputError


def command(
    folder: Annotated[str, Argument(metavar="[DIR]", help="The folder to make.")] = "examples",
    as_json: options.Json = False,
) -> CommandResult:
    """Copy the example environments, games and jobs into a new folder."""
    from importlib import metadata

    if Path(folder).exists():
        raise InputError(
            f"{folder} exists already, and is left as it is. Name a new folder for the examples."
        )
    installed = metadata.distribution("whyrl").locate_file("whyrl-examples")  # as pyproject.toml names it
    # The files must be writable, even if the install is not.
    shutil.copytree(
        str(installed), folder, ignore=shutil.ignore_patterns("__pycache__"), copy_function=shutil.copyfile
    )
    return CommandResult({"path": folder}, f"The examples are in {folder}.")
