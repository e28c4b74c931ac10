"""Writes the report of `whyrl report`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from whyrl.core.errors import InputError
from whyrl.experiments.report.document import ReportDocument
from whyrl.experiments.report.log_section import add_log_runs
from whyrl.experiments.report.options import ReportOptions
from whyrl.experiments.report.output import PAGE, ReportFolder
from whyrl.experiments.report.run_sections import add_run_sections
from whyrl.experiments.report.sources import find_results
from whyrl.experiments.report.tables import TerminalTable
from whyrl.experiments.report.tournament_section import add_tournament, read_standings
from whyrl.runs.files import reading

_MAX_FOLDERS_IN_TITLE = 5


def write_report(
    paths: Sequence[Path], out: Path, options: ReportOptions
) -> tuple[dict[str, Any], dict[str, TerminalTable]]:
    """Write a report on everything under `paths` into `out`.

    Return its numbers as `--json` gives them, and the tables to print, by their headings.
    """
    for path in paths:
        if not path.is_dir():
            raise InputError(f"There is no folder {path}.")
    folder = ReportFolder(out, pdf=options.pdf)
    sources = find_results(paths)
    document = ReportDocument(pdf=folder.pdf)
    data = add_run_sections(document, sources.runs, options) if sources.runs else {"runs": [], "summary": []}
    if sources.log_runs:
        add_log_runs(document, sources.log_runs)
        data["log_runs"] = sources.log_runs
    data["tournaments"] = []
    for number, (file, results) in enumerate(sources.tournaments.items(), 1):
        with reading(file):
            standings = read_standings(results)
            table = add_tournament(document, f"tournament-{number}", results, standings)
        document.terminal_tables[f"Tournament in {file.parent}"] = table
        data["tournaments"].append({"folder": str(file.parent), "standings": standings})

    folder_names = [path.resolve().name for path in paths[:_MAX_FOLDERS_IN_TITLE]]
    if len(paths) > _MAX_FOLDERS_IN_TITLE:
        folder_names.append("...")
    document.finish(", ".join(folder_names))
    folder.write(document.files)
    data |= {"page": str(out / PAGE), "files": [str(out / name) for name in document.files]}
    return data, document.terminal_tables
