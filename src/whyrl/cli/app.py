"""The `whyrl` command. Commands import the library only when they run, which keeps `--help` instant."""

import gc
from functools import partial
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from whyrl.cli import (
    check,
    discover,
    evaluate,
    experiment,
    explain,
    export,
    latents,
    listing,
    play,
    report,
    resume,
    set_live,
    tournament,
    train,
)
from whyrl.cli.output import CommandResult, run_command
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
            run_command(partial(_reraise, error), as_json="--json" in args)
        return super().parse_args(ctx, args)


def _reraise(error: Exception) -> CommandResult:
    raise error


app = typer.Typer(
    cls=_CompatGroup,
    epilog=f"Yu, Ruan and Xing's commands work too: {', '.join(CAUSAL_COMMANDS)}.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
app.command("train")(train.command)
app.command("resume")(resume.command)
app.command("set")(set_live.command)
app.command("eval")(evaluate.command)
app.command("play")(play.command)
app.command("tournament")(tournament.command)
app.command("experiment")(experiment.command)
app.command("report")(report.command)
app.command("discover")(discover.command)
app.command("explain")(explain.command)
app.command("latents")(latents.command)
app.command("export")(export.command)
app.command("check")(check.command)
app.command("list")(listing.command)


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
    exit_if_stuck()
    escape_on_standard_streams()
    try:
        app(prog_name="whyrl")
    finally:
        gc.freeze()
