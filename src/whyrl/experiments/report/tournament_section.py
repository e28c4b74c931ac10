"""A report's section on one tournament."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from whyrl.core.intervals import MIN_SCORES, mean_interval
from whyrl.experiments.report import figures
from whyrl.experiments.report.comparison import Row
from whyrl.experiments.report.document import ReportDocument
from whyrl.experiments.report.statistics import Estimate
from whyrl.experiments.report.tables import (
    Table,
    TerminalTable,
    cross_table,
    estimate_heading,
    format_estimate,
)

_MAX_PLAYERS_IN_CROSS_TABLE = 40
_MATCH_COLUMNS = ("player", "opponent", "wins", "draws", "losses")


def read_standings(results: Mapping[str, Any]) -> list[Row]:
    """Return the standings in a tournament.json. Format 1's intervals of a mean were too narrow."""
    if results["measure"] == "elo" or results["format_version"] > 1:
        return list(results["standings"])
    return [row | {"interval": mean_interval(row["returns"])} for row in results["standings"]]


def add_tournament(
    document: ReportDocument, name: str, results: Mapping[str, Any], standings: Sequence[Row]
) -> TerminalTable:
    """Add a tournament's section, whose files are named after `name`, and return its table of standings."""
    measure, matches = results["measure"], results["matches"]
    label = "Elo" if measure == "elo" else "mean return"
    estimates = {str(row["player"]): Estimate(row[measure], *(row["interval"] or ())) for row in standings}
    notes = []
    if measure != "elo" and any(estimate.low is None for estimate in estimates.values()):
        notes.append(f"A 95% interval takes {MIN_SCORES} episodes that differ.")
    if results["caveat"]:
        notes.append(f"These results are {results['caveat']}.")
    introduction = ["In the cross table, each cell is the row's wins, draws and losses."] if matches else []
    table: Table = [("player", estimate_heading(label, estimates.values()))]
    table += [(player, format_estimate(estimate)) for player, estimate in estimates.items()]

    document.add_section(f"Tournament in {Path(results['env']).name}", *introduction, *notes)
    document.add_figure(name, figures.interval_plot(estimates, xlabel=label), description=label)
    document.add_table(table)
    document.add_csv(
        name,
        [
            {"player": player, measure: value, "low": low, "high": high}
            for player, (value, low, high) in estimates.items()
        ],
    )
    if matches:
        cells = {}
        for match in matches:
            player, opponent, wins, draws, losses = (match[key] for key in _MATCH_COLUMNS)
            cells[player, opponent] = f"{wins}-{draws}-{losses}"
            cells[opponent, player] = f"{losses}-{draws}-{wins}"
        document.add_table(cross_table(list(estimates)[:_MAX_PLAYERS_IN_CROSS_TABLE], cells))
        document.add_csv(
            f"{name}-matches", [{key: match[key] for key in _MATCH_COLUMNS} for match in matches]
        )
    return TerminalTable(table, notes)
