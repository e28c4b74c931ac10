"""A report's figures. Names are drawn literally, and never parsed as matplotlib's mathtext."""

import textwrap
from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from whyrl.core.colours import BLUE, GREY, INK, SERIES
from whyrl.experiments.report.statistics import Estimate, align_curves, confidence_band
from whyrl.viz.curve import style_axes
from whyrl.viz.scene import truncate

_MAX_NAME_LENGTH = 60
_MAX_INTERVALS = 30
_SINGLE_SEED_STYLE: dict[str, Any] = {"alpha": 0.3, "linewidth": 0.7, "markersize": 2}


def learning_curves(env: str, curves: Mapping[str, Sequence[np.ndarray]]) -> Figure:
    """Plot each configuration's mean evaluation return against steps, and against training time.

    `curves` has an array [3, evaluations] of step, seconds and return for each seed of each configuration.
    """
    figure = Figure(figsize=(10, 3.8 + 0.2 * ((len(curves) + 1) // 2)), layout="constrained")
    by_steps, by_time = figure.subplots(1, 2, sharey=True)
    colours = SERIES if len(curves) <= len(SERIES) else colormaps["Paired"].colors  # type: ignore[attr-defined]
    handles = []
    for seeds, colour in zip(curves.values(), cycle(colours)):
        handles.append(_plot_mean(by_steps, [(steps, returns) for steps, _, returns in seeds], colour))
        _plot_mean(by_time, [(seconds, returns) for _, seconds, returns in seeds], colour)
    style_axes(by_steps, xlabel="environment steps", ylabel="evaluation return", xlim=(0, None))
    style_axes(by_time, xlabel="seconds of training", xlim=(0, None))
    by_steps.xaxis.set_major_formatter(EngFormatter(sep=""))
    figure.suptitle(textwrap.shorten(env, 110), x=0.01, ha="left", parse_math=False)
    # The names are set afterwards, since a legend would parse them, and hide any that begins with "_".
    legend = figure.legend(handles, [" "] * len(handles), loc="outside lower left", ncols=2, frameon=False)
    for text, name in zip(legend.get_texts(), short_names(list(curves)), strict=True):
        text.set(text=name, parse_math=False)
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


def _plot_mean(axes: Any, seeds: Sequence[tuple[np.ndarray, np.ndarray]], colour: Any) -> Any:
    """Plot the mean of the seeds' (x, y) curves with its band, or else with each seed. Return its line."""
    grid, values = align_curves(seeds)
    (line,) = axes.plot(grid, values.mean(0), "-o", color=colour, markevery=[-1], zorder=3)
    band = confidence_band(values)
    if band is not None:
        axes.fill_between(grid, *band, color=colour, alpha=0.15, linewidth=0)
    elif len(seeds) > 1:
        for x, y in seeds:
            axes.plot(x, y, "-o", color=colour, markevery=[-1], **_SINGLE_SEED_STYLE)
    return line
