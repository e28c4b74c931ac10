"""A report's figures. Names are drawn literally, and never parsed as matplotlib's mathtext."""

import textwrap
from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.ticker import EngFormatter

from whyrl.core.colours import BLUE, GREY, INK, SERIES
from whyrl.core.errors import InputError
from whyrl.experiments.report.statistics import Estimate, align_curves, confidence_band
from whyrl.viz.curve import style_axes
from whyrl.viz.scene import truncate

_MAX_NAME_LENGTH = 60
_MAX_INTERVALS = 30
_PRINT_STYLE: dict[Any, float] = {
    "font.size": 8,
    "axes.titlesize": 8,
    "legend.fontsize": 7,
    "lines.linewidth": 1.2,
    "lines.markersize": 3,
}
_LETTERS_PER_INCH = 17  # of a panel's legend
_MIN_AXES_INCHES = 0.9  # of a panel's height, with its title and labels
# Five line styles and seven markers, so that curves still differ when printed in grey.
_LINE_STYLES = ("-", "--", ":", "-.", (0, (5, 1, 1, 1, 1, 1)))
_MARKERS = "os^Dv<>"
_SINGLE_SEED_STYLE: dict[str, Any] = {"alpha": 0.3, "linewidth": 0.7, "markersize": 2}


def learning_curves(env: str, curves: Mapping[str, Sequence[np.ndarray]]) -> Figure:
    """Plot each configuration's mean evaluation return against steps, and against training time.

    `curves` has an array [3, evaluations] of step, seconds and return for each seed of each configuration.
    """
    figure = Figure(figsize=(10, 3.8 + 0.2 * ((len(curves) + 1) // 2)), layout="constrained")
    by_steps, by_time = figure.subplots(1, 2, sharey=True)
    handles = _plot_curves(by_steps, curves, "steps")
    _plot_curves(by_time, curves, "seconds")
    by_steps.set_ylabel("evaluation return")
    figure.suptitle(textwrap.shorten(env, 110), x=0.01, ha="left", parse_math=False)
    _add_legend(figure, handles, list(curves), ncols=2)
    return figure


def panel(
    env: str, curves: Mapping[str, Sequence[np.ndarray]], *, size: tuple[float, float], x_axis: str
) -> Figure:
    """Plot the curves of `learning_curves` once, in a figure of exactly `size` inches with text for print."""
    width, height = size
    with rc_context(_PRINT_STYLE):
        figure = Figure(figsize=size, layout="constrained")
        axes = figure.subplots()
        handles = _plot_curves(axes, curves, x_axis)
        axes.set_ylabel("evaluation return")
        axes.tick_params(labelsize=_PRINT_STYLE["legend.fontsize"])
        title = [truncate(line, int(width * _LETTERS_PER_INCH * 0.7)) for line in env.splitlines()]
        axes.set_title("\n".join(title), parse_math=False)
        entry_width = (max(map(len, short_names(list(curves)))) + 7) / _LETTERS_PER_INCH
        legend = _add_legend(figure, handles, list(curves), ncols=max(1, int(width / entry_width)))
        box = legend.get_window_extent()
    if box.width > width * figure.dpi or box.height > (height - _MIN_AXES_INCHES) * figure.dpi:
        raise InputError(
            f"The legend of {' '.join(title)} does not fit a panel of {width:.3g} by {height:.3g} inches. "
            f"Give --panel at least {max(width, box.width / figure.dpi + 0.1):.1f}x"
            f"{max(height, box.height / figure.dpi + _MIN_AXES_INCHES + 0.1):.1f}, or report fewer runs."
        )
    return figure


def interval_plot(
    estimates: Mapping[str, Estimate],
    *,
    xlabel: str,
    reference: float | None = None,
    scores: Sequence[np.ndarray] = (),
) -> Figure:
    """Plot the first few named estimates with their intervals, one above the other.

    `reference` is drawn as a vertical line, and each row's `scores` as dots.
    """
    names = list(estimates)[:_MAX_INTERVALS]
    figure = Figure(figsize=(10, 0.9 + 0.3 * len(names)), layout="constrained")
    axes = figure.subplots()
    values, low, high = np.array([estimates[name] for name in names], float).T
    axes.hlines(range(len(names)), low, high, color=BLUE, alpha=0.35, linewidth=9)
    axes.plot(values, range(len(names)), "|", color=BLUE, markersize=13, markeredgewidth=2.5)
    for row, row_scores in enumerate(scores[:_MAX_INTERVALS]):
        axes.plot(row_scores, np.full(len(row_scores), row), ".", color=INK, alpha=0.4)
    if reference is not None:
        axes.axvline(reference, color=GREY, linewidth=1)
    axes.set_yticks(range(len(names)), short_names(names), parse_math=False)
    style_axes(axes, xlabel=xlabel, ylim=(len(names) - 0.4, -0.6))
    return figure


def short_names(names: Sequence[str]) -> list[str]:
    """Return names that fit a figure and still differ: without the parts that all share, or else numbered."""
    if max(map(len, names)) > _MAX_NAME_LENGTH and len(names) > 1:
        shared = set.intersection(*(set(name.split(", ")) for name in names))
        names = [", ".join(part for part in name.split(", ") if part not in shared) or name for name in names]
    short = [truncate(name, _MAX_NAME_LENGTH) for name in names]
    if len(set(short)) == len(short):
        return short
    return [f"{number}. {name}" for number, name in enumerate(short, 1)]


def _plot_curves(axes: Any, curves: Mapping[str, Sequence[np.ndarray]], x_axis: str) -> list[Any]:
    """Plot each configuration against steps or seconds, and return the lines of their means."""
    colours = SERIES if len(curves) <= len(SERIES) else colormaps["Paired"].colors  # type: ignore[attr-defined]
    row, xlabel = {"steps": (0, "environment steps"), "seconds": (1, "seconds of training")}[x_axis]
    styles = zip(cycle(colours), cycle(_LINE_STYLES), cycle(_MARKERS))
    lines = [
        _plot_mean(axes, [(curve[row], curve[2]) for curve in seeds], *style)
        for seeds, style in zip(curves.values(), styles, strict=False)
    ]
    style_axes(axes, xlabel=xlabel, xlim=(0, None))
    if x_axis == "steps":
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    return lines


def _add_legend(figure: Figure, lines: Sequence[Any], names: Sequence[str], *, ncols: int) -> Legend:
    # The names are set afterwards, since a legend would parse them, and hide any that begins with "_".
    legend = figure.legend(lines, [" "] * len(lines), loc="outside lower left", ncols=ncols, frameon=False)
    for text, name in zip(legend.get_texts(), short_names(names), strict=True):
        text.set(text=name, parse_math=False)
    return legend


def _plot_mean(
    axes: Any, seeds: Sequence[tuple[np.ndarray, np.ndarray]], colour: Any, linestyle: Any, marker: str
) -> Any:
    """Plot the mean of the seeds' (x, y) curves with its band, or else with each seed. Return its line."""
    grid, values = align_curves(seeds)
    style = {"color": colour, "linestyle": linestyle, "marker": marker, "markevery": [-1]}
    (line,) = axes.plot(grid, values.mean(0), zorder=3, **style)
    band = confidence_band(values)
    if band is not None:
        axes.fill_between(grid, *band, color=colour, alpha=0.15, linewidth=0)
    elif len(seeds) > 1:
        for x, y in seeds:
            axes.plot(x, y, **style, **_SINGLE_SEED_STYLE)
    return line
