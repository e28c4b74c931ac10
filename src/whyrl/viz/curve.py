"""Learning curves, and the style that all plots share."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from pathlib import Path
from typing import Any

from whyrl.core.colours import GREY, INK, SERIES
from whyrl.viz.picture_file import save_figure

Points = Sequence[Sequence[float]]
"""Each is (step, value), or (step, value, low, high) for a line with a band around it."""
_MAX_MARKED_POINTS = 40


def draw_curve(
    path: Path,
    *,
    title: str,
    ylabel: str,
    lines: Mapping[str, Points],
    baselines: Mapping[str, float] | None = None,
) -> None:
    """Plot `lines` against environment steps into a picture file, with `baselines` as dashed levels."""
    # A bare Figure needs no display, and leaves pyplot's state to the caller's program.
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    figure = Figure(figsize=(7, 4), dpi=120)
    figure.subplots_adjust(left=0.12, right=0.97, bottom=0.13, top=0.9)
    axes = figure.subplots()
    handles = {}
    for (label, points), colour in zip(lines.items(), cycle(SERIES)):
        if points:
            steps, values, *band = zip(*points, strict=True)
            style = "o-" if len(points) <= _MAX_MARKED_POINTS else "-"
            (handles[label],) = axes.plot(steps, values, style, color=colour, markersize=4)
            if band:
                axes.fill_between(steps, band[0], band[1], color=colour, alpha=0.15, linewidth=0)
    for label, level in (baselines or {}).items():
        axes.axhline(level, color=GREY, linestyle="--", linewidth=1)
        transform = axes.get_yaxis_transform()
        axes.text(1, level, label, transform=transform, color=INK, ha="right", va="bottom", parse_math=False)
    axes.set_title(title, loc="left", parse_math=False)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    style_axes(axes, xlabel="environment steps", ylabel=ylabel, xlim=(0, None))
    if handles:
        for text in axes.legend(handles.values(), handles, frameon=False).get_texts():
            text.set_parse_math(False)
    save_figure(figure, path)


def style_axes(axes: Any, **properties: Any) -> None:
    """Give matplotlib axes a faint grid, no top or right border, and `properties`."""
    axes.set(**properties)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
