"""A report's table of the resolved settings in which its configurations differ."""

from collections.abc import Mapping, Sequence

from whyrl.experiments.report.comparison import MAX_COMPARED, Comparison, Row
from whyrl.experiments.report.document import ReportDocument
from whyrl.experiments.report.pooling import differing_keys
from whyrl.experiments.report.tables import Table
from whyrl.experiments.run_spec import format_value


def add_settings(
    document: ReportDocument, comparison: Comparison, summary: Sequence[Row], env_names: Mapping[str, str]
) -> list[Row]:
    """Add the table, and return a row for each configuration that has begun, with its `values`."""
    resolved = {}
    for row in summary:
        group = comparison.groups[row["setting"], row["env"]]
        if settings := next((run.settings for run in group if run.settings), None):
            resolved[row["env"], row["setting"]] = settings
    keys = [key for key in differing_keys(resolved.values()) if key != "env"]
    if not keys:
        return []
    rows: list[Row] = [
        {"env": env, "setting": title, "values": {key: settings[key] for key in keys if key in settings}}
        for (env, title), settings in resolved.items()
    ]
    document.add_csv(
        "settings",
        [
            {"env": row["env"], "setting": row["setting"]}
            | {key: _cell(row["values"], key, missing="") for key in keys}
            for row in rows
        ],
    )
    shown = rows[:MAX_COMPARED]
    note = "These are the values that the runs used, from a preset or a default too. A dash: no such setting."
    if len(rows) > len(shown):
        note += f" settings.csv has all {len(rows):,} configurations."
    table: Table = [("", *(f"{env_names[row['env']]}: {row['setting']}" for row in shown))]
    table += [(key, *(str(_cell(row["values"], key, missing="-")) for row in shown)) for key in keys]
    document.add_section("Settings that differ", note)
    document.add_table(table)
    return rows


def _cell(values: Mapping[str, object], key: str, *, missing: str) -> object:
    if key not in values:
        return missing
    return values[key] if type(values[key]) in (int, float) else format_value(values[key])
