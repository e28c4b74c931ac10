import textwrap
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from whyrl.cli import options
from whyrl.cli.output import CommandResult, format_table, run_command

_MOST_ROWS = 40


def command(
    folders: Annotated[
        list[str],
        Argument(metavar="DIR...", help="Runs, experiments, or folders that hold them.", show_default=False),
    ],
    out: Annotated[
        str | None, Option(metavar="DIR", help="Where the report goes.  [default: DIR/report, or ./report]")
    ] = None,
    pdf: Annotated[bool, Option("--pdf", help="Write the figures as PDF too.")] = False,
    as_json: options.Json = False,
) -> None:
    """Compare runs: a table, and a page with curves and statistics."""

    def work() -> CommandResult:
        from whyrl.experiments.report.sections import write_report

        paths = [Path(folder) for folder in folders]
        data, tables = write_report(
            paths, Path(out or (paths[0] if len(paths) == 1 else Path()) / "report"), pdf=pdf
        )
        lines = []
        for title, (rows, notes) in tables.items():
            more = [f"  and {len(rows) - 1 - _MOST_ROWS:,} more, on the page"] * (len(rows) > _MOST_ROWS + 1)
            lines += [
                title,
                format_table(rows[: _MOST_ROWS + 1]),
                *more,
                *(textwrap.fill(note, 110, initial_indent="  ", subsequent_indent="    ") for note in notes),
                "",
            ]
        return CommandResult(data, "\n".join([*lines, f"Page: {data['page']}"]))

    run_command(work, as_json=as_json)
