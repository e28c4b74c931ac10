"""The output of every command: text or JSON on stdout, errors on stderr, and the exit status."""

import contextlib
import json
import os
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

import typer
from typer.core import TyperCommand

from whyrl.core.errors import InputError, RunError

EXIT_OK, EXIT_FAILED, EXIT_BAD_INPUT = 0, 1, 2


class CommandResult(NamedTuple):
    """What a command prints, and its exit status."""

    data: dict[str, Any]  # printed with --json
    text: str  # printed without it
    status: int = EXIT_OK
    stderr: str = ""  # printed either way


class PrintingCommand(TyperCommand):
    """A command whose function returns a `CommandResult`, and has the parameter `as_json`."""

    def invoke(self, ctx: Any) -> NoReturn:
        """Call the function, print its result or its error, and exit."""
        from whyrl.config.user_code import temporary_import_paths

        as_json = ctx.params["as_json"]
        with stdout_to_stderr(enabled=as_json), temporary_import_paths():
            try:
                result = super().invoke(ctx)
            except (InputError, RunError, OSError) as error:
                result = error_result(error)
            except KeyboardInterrupt:
                result = CommandResult({"error": "Interrupted."}, "", EXIT_FAILED, "Interrupted.")
        print_and_exit(result, as_json=as_json)


def error_result(error: Exception) -> CommandResult:
    """Return the result of a command that raised `error`."""
    status = EXIT_BAD_INPUT if isinstance(error, InputError) else EXIT_FAILED
    return CommandResult({"error": str(error)}, "", status, f"Error: {error}")


def print_and_exit(result: CommandResult, *, as_json: bool) -> NoReturn:
    """Print a command's result, and exit with its status."""
    output = json.dumps(result.data) if as_json else result.text
    if output:
        print(output, flush=True)
    if result.stderr:
        print(result.stderr, file=sys.stderr)
    raise typer.Exit(result.status)


def format_table(rows: Sequence[Sequence[str]], *, indent: int = 2) -> str:
    """Return the rows as plain text in left-aligned columns.

    rich's `Table` would cut cells short on a dumb terminal, and take seconds over the runs of a large grid.
    """
    from rich.cells import cell_len, set_cell_size

    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(" " * indent + "  ".join(map(set_cell_size, row, widths)).rstrip() for row in rows)


@contextlib.contextmanager
def stdout_to_stderr(*, enabled: bool) -> Iterator[None]:
    """Keep stdout clean for a program that reads it, even of what workers and C code print."""
    if not enabled:
        yield
        return
    sys.stdout.flush()
    original = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(original, 1)
        os.close(original)
