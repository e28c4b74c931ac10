"""The `whyrl` command. Commands import the library only when they run, which keeps `--help` instant."""

import gc
import os
from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from whyrl.cli import (
    audit,
    check,
    discover,
    evaluate,
    examples,
    experiment,
    explain,
    export,
    latents,
    listing,
    names,
    play,
    record,
    report,
    resume,
    set_live,
    studio,
    tournament,
    train,
)
from whyrl.cli.output import CommandResult, PrintingCommand, error_result, print_and_exit
from whyrl.compat.command_line import CAUSAL_COMMANDS, rewrite
from whyrl.core.errors import InputError
from whyrl.core.version import __version__
from whyrl.envs.gym.watchdog import exit_if_stuck
from whyrl.system.allocator import keep_freed_memory
from whyrl.system.terminal import escape_on_standard_streams, restart_with_utf8_file_names


class _CompatGroup(TyperGroup):
    """A command group that also accepts other programs' command lines, which `compat` rewrites."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        try:
            args = rewrite(args)
        except (InputError, OSError) as error:
            print_and_exit(error_result(error), as_json="--json" in args)
        return super().parse_args(ctx, args)


app = typer.Typer(
    cls=_CompatGroup,
    epilog=f"Yu, Ruan and Xing's commands work too: {', '.join(CAUSAL_COMMANDS)}.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
_COMMANDS: dict[str, Callable[..., CommandResult]] = {
    "train": train.command,
    "resume": resume.command,
    "set": set_live.command,
    "eval": evaluate.command,
    "record": record.command,
    "play": play.command,
    "tournament": tournament.command,
    "experiment": experiment.command,
    "report": report.command,
    "discover": discover.command,
    "explain": explain.command,
    "audit": audit.command,
    "names": names.command,
    "latents": latents.command,
    "export": export.command,
    "check": check.command,
    "studio": studio.command,
    "list": listing.command,
    "examples": examples.command,
}
for _name, _command in _COMMANDS.items():
    app.command(_name, cls=PrintingCommand)(_command)


def _print_version(requested: bool) -> None:
    if requested:
        print(f"whyrl {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Train reinforcement-learning agents. Start with: whyrl train ppo cartpole"""


def main() -> None:
    """Run the `whyrl` command. The process is whyrl's own, so it is tuned here and not in the library."""
    restart_with_utf8_file_names()
    keep_freed_memory()
    # Importing torch makes a million long-lived objects. With its default thresholds the garbage collector
    # spends a second scanning them as they are made, and another at exit.
    gc.set_threshold(100_000, 50, 100)
    # Pygame draws frames for videos, and would greet the user and complain of a missing sound card.
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    exit_if_stuck()
    escape_on_standard_streams()
    try:
        app(prog_name="whyrl")
    finally:
        _shorten_exit()


def _shorten_exit() -> None:
    """Spare the interpreter most of a second of tearing down PyTorch and Numba, where nothing is lost."""
    from whyrl.config.user_code import has_imported_code

    # A frozen object is never finalised, so a file that the user's code left open would not be flushed.
    if not has_imported_code():
        gc.collect()  # ale-py reports an emulator that outlives the interpreter.
        gc.freeze()
