"""How every command ends: text or JSON on stdout, errors on stderr, and the exit status."""

import contextlib
import json
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import typer

EXIT_OK, EXIT_FAILED, EXIT_BAD_INPUT = 0, 1, 2


class CommandResult(NamedTuple):
    data: dict[str, Any]
    text: str
    status: int = EXIT_OK
    stderr: str = ""  # for stderr, with or without --json


def run_command(work: Callable[[], CommandResult], *, as_json: bool, machine_readable: bool = False) -> None:
    """Do the work, print its answer and exit. If a program reads the answer, the work prints to stderr."""
    from whyrl.config.user_code import temporary_import_paths
    from whyrl.core.errors import InputError, RunError

    with _stdout_to_stderr() if as_json or machine_readable else contextlib.nullcontext():
        try:
            with temporary_import_paths():
                answer = work()
        except (InputError, RunError, OSError) as error:
            status = EXIT_BAD_INPUT if isinstance(error, InputError) else EXIT_FAILED
            answer = CommandResult({"error": str(error)}, "", status, f"Error: {error}")
        except KeyboardInterrupt:
            answer = CommandResult({"error": "Interrupted."}, "", EXIT_FAILED, "Interrupted.")
    if output := json.dumps(answer.data) if as_json else answer.text:
        print(output, flush=True)
    if answer.stderr:
        print(answer.stderr, file=sys.stderr)
    raise typer.Exit(answer.status)


def format_table(rows: list[tuple[str, ...]], *, indent: int = 2) -> str:
    widths = [max(len(cell) for cell in column) for column in zip(*rows, strict=True)]
    lines = ("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)) for row in rows)
    return "\n".join(" " * indent + line.rstrip() for line in lines)


@contextlib.contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """At the level of file descriptors too, so that it covers workers and an environment's C code."""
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
