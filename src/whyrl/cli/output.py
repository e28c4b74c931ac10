"""The output of every command: text or JSON on stdout, errors on stderr, and the exit status."""

import contextlib
import json
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import typer

from whyrl.core.errors import InputError, RunError

EXIT_OK, EXIT_FAILED, EXIT_BAD_INPUT = 0, 1, 2

_UNLIMITED_WIDTH = 10**6  # A wrapped cell would break a command that the user is meant to copy.


class CommandResult(NamedTuple):
    """What a command prints, and its exit status."""

    data: dict[str, Any]  # printed with --json
    text: str  # printed without it
    status: int = EXIT_OK
    stderr: str = ""  # printed either way


def run_command(work: Callable[[], CommandResult], *, as_json: bool, machine_readable: bool = False) -> None:
    """Call `work`, print its result or its error, and exit.

    If stdout is meant for a program, whatever `work` itself prints goes to stderr.
    """
    from whyrl.config.user_code import temporary_import_paths

    redirect = _stdout_to_stderr() if as_json or machine_readable else contextlib.nullcontext()
    with redirect, temporary_import_paths():
        try:
            result = work()
        except (InputError, RunError, OSError) as error:
            status = EXIT_BAD_INPUT if isinstance(error, InputError) else EXIT_FAILED
            result = CommandResult({"error": str(error)}, "", status, f"Error: {error}")
        except KeyboardInterrupt:
            result = CommandResult({"error": "Interrupted."}, "", EXIT_FAILED, "Interrupted.")
    output = json.dumps(result.data) if as_json else result.text
    if output:
        print(output, flush=True)
    if result.stderr:
        print(result.stderr, file=sys.stderr)
    raise typer.Exit(result.status)


def format_table(rows: Sequence[Sequence[str]], *, indent: int = 2) -> str:
    """Return the rows as plain text in left-aligned columns. Cells are never read as markup."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table.grid(padding=(0, 2))
    for row in rows:
        table.add_row(*map(Text, row))
    lines = Console(width=_UNLIMITED_WIDTH).render_lines(table, pad=False)
    return "\n".join(" " * indent + "".join(segment.text for segment in line).rstrip() for line in lines)


@contextlib.contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Redirect stdout's file descriptor too, which covers workers and an environment's C code."""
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
