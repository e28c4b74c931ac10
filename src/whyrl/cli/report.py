"""`whyrl report`: compare finished runs."""

import textwrap
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from whyrl.cli import options
from whyrl.cli.output import CommandResult, format_table

_MAX_ROWS = 40


def command(
    folders: Annotated[
        list[str],
        Argument(metavar="DIR...", help="Runs, experiments, or folders that hold them.", show_default=False),
    ],
    out: Annotated[
        str | None, Option(metavar="DIR", help="The output folder.  [default: DIR/report, or ./report]")
    ] = None,
    pdf: Annotated[bool, Option("--pdf", help="Write the figures as PDF too.")] = False,
    checkpoint: Annotated[
        str, Option(metavar="best|last", help="Which checkpoint of each run the statistics compare.")
    ] = "best",
    panel: Annotated[
        str | None,
        Option(metavar="WxH", help="Also draw the curves for a paper, in so many inches, or as 8x6cm."),
    ] = None,
    x_axis: Annotated[
        str | None, Option(metavar="steps|seconds", help="The panel's horizontal axis.  [default: steps]")
    ] = None,
    as_json: options.Json = False,
) -> CommandResult:
    """Compare runs: a table, and a page with curves and statistics."""
    from whyrl.experiments.report.api import write_report
    from whyrl.experiments.report.options import parse_options

    chosen = parse_options(pdf=pdf, checkpoint=checkpoint, panel=panel, x_axis=x_axis)
    paths = [Path(folder) for folder in folders]
    default_out = paths[0] / "report" if len(paths) == 1 else Path("report")
    data, tables = write_report(paths, Path(out or default_out), chosen)
    lines = []
    for title, ((header, *rows), notes) in tables.items():
        lines += [title, format_table([header, *rows[:_MAX_ROWS]])]
        if len(rows) > _MAX_ROWS:
            lines.append(f"  and {len(rows) - _MAX_ROWS:,} more, on the page")
        lines += [textwrap.fill(note, 110, initial_indent="  ", subsequent_indent="    ") for note in notes]
        lines.append("")
    lines += [f"Panel: {file}" for file in data["files"] if Path(file).match("panel-*.pdf")]
    return CommandResult(data, "\n".join([*lines, f"Page: {data['page']}"]))
