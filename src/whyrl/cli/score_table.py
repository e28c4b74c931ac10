"""The table below a single agent's score: how its episodes ended, beside those of the baselines."""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import Any

from whyrl.cli.output import format_table
from whyrl.core.errors import join_truncated


def describe_episodes(result: Mapping[str, Any]) -> list[str]:
    """Return the table and the remarks for the JSON of `train` or `eval`. A game has no such lines."""
    from whyrl.evaluation.baselines import Baselines
    from whyrl.viz.progress import format_return

    if result["terminated_rate"] is None:
        return []
    baselines = Baselines.from_record(result)
    action = join_truncated((f"{value:.3g}" for value in baselines.constant_action or ()), limit=4)
    summaries = {
        "random actions": baselines.random,
        "doing nothing": baselines.zero,
        f"best constant ({action})": baselines.constant,
    }
    rows = {"this policy": result} | {name: asdict(summary) for name, summary in summaries.items() if summary}
    columns: list[tuple[str, str, Callable[[float], str]]] = [
        ("return", "mean_return", format_return),
        ("std error", "standard_error", format_return),
        ("episodes", "episodes", str),
        ("success", "success_rate", "{:.0%}".format),
        ("cost", "mean_cost", format_return),
        ("terminated", "terminated_rate", "{:.0%}".format),
        ("time limit", "terminated_rate", lambda rate: f"{1 - rate:.0%}"),
        ("mean length", "mean_length", "{:,.0f}".format),
    ]
    columns = [column for column in columns if any(row[column[1]] is not None for row in rows.values())]
    table = [("", *(heading for heading, _, _ in columns))]
    for name, row in rows.items():
        table.append((name, *("-" if row[key] is None else show(row[key]) for _, key, show in columns)))
    lines = [format_table(table)]
    if result["baselines"] and not baselines.constant:
        missing = "The best constant action was" if baselines.random else "The baselines were"
        lines.append(f"{missing} not measured. The setting baseline_steps allows more steps for that.")
    return [*lines, *result["remarks"]]
