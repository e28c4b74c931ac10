"""A report's section on the runs that learned from a log, and have a verdict in place of a score."""

import contextlib
from pathlib import Path
from typing import Any

from whyrl.core.errors import InputError
from whyrl.experiments.report.document import ReportDocument
from whyrl.experiments.report.statistics import Estimate
from whyrl.experiments.report.tables import Table, format_estimate
from whyrl.runs.files import reading
from whyrl.runs.folder import RunFolder
from whyrl.viz.progress import format_return

_NOTE = "These returns are discounted estimates from the log, and not scores in an environment."


def read_log_run(path: Path) -> dict[str, Any] | None:
    """Return the row of a finished run that had a log and no environment, and None for any other folder."""
    folder = RunFolder(path)
    with contextlib.suppress(InputError), reading(folder.run_json):
        record = folder.read_record()
        settings, estimate = record["settings"], record.get("estimate") or {}
        if record["status"] == "finished" and settings.get("data") and not settings["env"]:
            is_reliable = estimate and estimate["is_reliable"]
            values = map(float, (estimate["estimate"], *estimate["interval"])) if is_reliable else [None] * 3
            return {
                "run": str(path),
                "log": Path(settings["data"]).name,
                "algorithm": str(settings["algorithm"]),
                "seed": int(settings["seed"]),
                "verdict": str(estimate["verdict"]) if estimate else "cannot tell",
                **dict(zip(("estimate", "low", "high"), values, strict=True)),
                "logged_return": float(estimate["logged_return"]) if estimate else None,
            }
    return None


def add_log_runs(document: ReportDocument, rows: list[dict[str, Any]]) -> None:
    """Add a table of the rows that `read_log_run` gave."""
    table: Table = [("run", "log", "algorithm", "verdict", "estimate", "the log earned")]
    for row in rows:
        estimate = (
            "-"
            if row["estimate"] is None
            else format_estimate(Estimate(row["estimate"], row["low"], row["high"]))
        )
        logged = "-" if row["logged_return"] is None else format_return(row["logged_return"])
        table.append((row["run"], row["log"], row["algorithm"], row["verdict"], estimate, logged))
    document.add_table_section("Runs on a log", table, _NOTE)
