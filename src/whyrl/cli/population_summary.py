"""The table and chart that `whyrl eval` shows for a player scored against a population of bots."""

import sys
from pathlib import Path
from typing import Any

from whyrl.cli.output import format_table
from whyrl.core.intervals import MIN_SCORES
from whyrl.evaluation.population import POPULATION_METRICS
from whyrl.runs.files import atomic_write
from whyrl.viz.bars import bars_scene, text_bar
from whyrl.viz.picture_file import save_scene
from whyrl.viz.scene import stack_scenes

_BAR_WIDTH = 30


def describe(population: dict[str, Any], *, episodes: int) -> str:
    """Return a table of the mean return against each bot, followed by the aggregate metrics."""
    bots = _bots_by_return(population)
    largest = max(1.0, *(abs(estimate["value"]) for estimate in bots.values()))
    rows = [("bot", "return", "95% interval" if episodes >= MIN_SCORES else "", "")]
    for name, estimate in bots.items():
        value = estimate["value"]
        rows.append((name, f"{value:6.1f}", _format_interval(estimate), _bar(value / largest)))
    lines = [
        format_table(rows, indent=0),
        "",
        f"Over {episodes:,} matches per bot:",
        *_metric_lines(population),
    ]
    if adaptive_bots := population.get("without_fixed_sequences"):
        lines.append("Without the bots that play a fixed sequence, which can be memorised:")
        lines += _metric_lines(adaptive_bots)
    if episodes < MIN_SCORES:
        lines.append(f"A 95% interval takes --episodes {MIN_SCORES} or more.")
    return "\n".join(lines)


def draw_chart(path: Path, population: dict[str, Any], *, player: str) -> None:
    """Save a bar chart of the mean return against each bot."""
    bots = _bots_by_return(population)
    values = {name: estimate["value"] for name, estimate in bots.items()}
    intervals = {name: estimate["interval"] for name, estimate in bots.items()}
    note = (
        "with 95% intervals" if any(intervals.values()) else f"too few for intervals, which take {MIN_SCORES}"
    )
    captions = [f"{player}: mean return of the matches against each bot, {note}", *_metric_lines(population)]
    bars = bars_scene(values, format_value="{:.0f}".format, intervals=intervals)
    with atomic_write(path) as temporary:
        save_scene(temporary, stack_scenes(captions, [bars]))


def _bots_by_return(population: dict[str, Any]) -> dict[str, Any]:
    return dict(sorted(population["bots"].items(), key=lambda item: -item[1]["value"]))


def _bar(fraction: float) -> str:
    """Return a bar for a fraction from -1 to 1: dashes if it is negative, and ASCII if stdout needs that."""
    bar = text_bar(abs(fraction), _BAR_WIDTH)
    if fraction < 0:
        return "-" * len(bar)
    return bar if (sys.stdout.encoding or "").lower().startswith("utf") else "#" * len(bar)


def _metric_lines(metrics: dict[str, Any]) -> list[str]:
    lines = []
    for name in POPULATION_METRICS:
        line = f"  {name.replace('_', ' ')} {metrics[name]['value']:.1f}"
        lines.append(f"{line} ({_format_interval(metrics[name])})" if metrics[name]["interval"] else line)
    return lines


def _format_interval(estimate: dict[str, Any]) -> str:
    return "{:.1f} to {:.1f}".format(*estimate["interval"]) if estimate["interval"] else ""
