"""What `eval` prints and draws of a player of rps."""

import sys
from pathlib import Path
from typing import Any

from whyrl.cli.output import format_table
from whyrl.core.intervals import MIN_SCORES
from whyrl.evaluation.population import POPULATION_METRICS
from whyrl.runs.files import atomic_write
from whyrl.viz.bars import bars_scene, text_bar
from whyrl.viz.scene import save_scene, stack_scenes

_BAR_WIDTH = 30


def describe(population: dict[str, Any], *, episodes: int) -> str:
    bots = _ranked(population)
    highest = max(1.0, *(abs(figure["value"]) for figure in bots.values()))
    can_draw = (sys.stdout.encoding or "").lower().startswith("utf")
    rows: list[tuple[str, ...]] = [("bot", "return", "95% interval" if episodes >= MIN_SCORES else "", "")]
    for name, figure in bots.items():
        bar = text_bar(abs(figure["value"]) / highest, _BAR_WIDTH)
        bar = "-" * len(bar) if figure["value"] < 0 else bar if can_draw else "#" * len(bar)
        rows.append((name, f"{figure['value']:6.1f}", _interval(figure), bar))
    lines = [format_table(rows, indent=0), "", f"Over {episodes:,} matches a bot:", *_totals(population)]
    if without := population.get("without_fixed_sequences"):
        lines += ["Without the bots that play a fixed sequence, which can be memorised:", *_totals(without)]
    if episodes < MIN_SCORES:
        lines.append(f"A 95% interval takes --episodes {MIN_SCORES} or more.")
    return "\n".join(lines)


def draw(path: Path, population: dict[str, Any], *, player: str) -> None:
    bots = _ranked(population)
    values, intervals = (
        {name: figure[key] for name, figure in bots.items()} for key in ("value", "interval")
    )
    about = (
        "with 95% intervals" if any(intervals.values()) else f"too few for intervals, which take {MIN_SCORES}"
    )
    captions = [f"{player}: mean return of the matches against each bot, {about}", *_totals(population)]
    with atomic_write(path) as temporary:
        save_scene(
            temporary,
            stack_scenes(captions, [bars_scene(values, format_value="{:.0f}".format, intervals=intervals)]),
        )


def _ranked(population: dict[str, Any]) -> dict[str, Any]:
    return dict(sorted(population["bots"].items(), key=lambda item: -item[1]["value"]))


def _totals(figures: dict[str, Any]) -> list[str]:
    return [
        f"  {name.replace('_', ' ')} {figures[name]['value']:.1f}"
        + f" ({_interval(figures[name])})" * bool(figures[name]["interval"])
        for name in POPULATION_METRICS
    ]


def _interval(figure: dict[str, Any]) -> str:
    return "{:.1f} to {:.1f}".format(*figure["interval"]) if figure["interval"] else ""
