"""A report's figures. No name is ever read as mathematics."""

import textwrap
from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from whyrl.core.colours import BLUE, GREY, INK, SERIES
from whyrl.experiments.report.statistics import confidence_band
from whyrl.viz.scene import truncate

_POINTS, _LONGEST_NAME = 200, 60
_ONE_SEED: dict[str, Any] = {"alpha": 0.3, "linewidth": 0.7, "markersize": 2}


def learning_curves(env: str, curves: Mapping[str, Sequence[np.ndarray]]) -> Figure:
    """Draw each setting's mean over its seeds' curves [step, seconds, return], with its band or its seeds."""
    figure = Figure(figsize=(10, 3.8 + 0.2 * ((len(curves) + 1) // 2)), layout="constrained")
    panels, drawn = figure.subplots(1, 2, sharey=True), {}
    colours = SERIES if len(curves) <= len(SERIES) else colormaps["Paired"].colors  # type: ignore[attr-defined]
    for (name, seeds), colour in zip(curves.items(), cycle(colours)):
        for axis, panel in enumerate(panels):
            end = max(curve[axis, -1] for curve in seeds)
            at = np.unique(np.linspace(max(curve[axis, 0] for curve in seeds), end, _POINTS))
            values = np.array([np.interp(at, curve[axis], curve[2]) for curve in seeds])
            (drawn[name],) = panel.plot(at, values.mean(0), "-o", color=colour, markevery=[-1], zorder=3)
            if (ends := confidence_band(values)) is not None:
                panel.fill_between(at, *ends, color=colour, alpha=0.15, linewidth=0)
            elif len(seeds) > 1:
                for curve in seeds:
                    panel.plot(curve[axis], curve[2], "-o", color=colour, markevery=[-1], **_ONE_SEED)
    for panel, label in zip(panels, ("environment steps", "seconds of training"), strict=True):
        _tidy(panel, xlabel=label, xlim=(0, None))
    panels[0].set_ylabel("evaluation return")
    panels[0].xaxis.set_major_formatter(EngFormatter(sep=""))
    figure.suptitle(textwrap.shorten(env, 110), x=0.01, ha="left", parse_math=False)
    legend = figure.legend(
        drawn.values(), [" "] * len(drawn), loc="outside lower left", ncols=2, frameon=False
    )
    for text, name in zip(legend.get_texts(), short_names(list(drawn)), strict=True):
        text.set(text=name, parse_math=False)
    return figure


def intervals(
    names: Sequence[str],
    rows: Sequence[Sequence[Any]],
    *,
    measure: str,
    mark: float | None = None,
    seeds: Sequence[np.ndarray] = (),
) -> Figure:
    """A row is a value and the two ends of its interval, which may be None. `seeds` are drawn as dots."""
    figure = Figure(figsize=(10, 0.9 + 0.3 * len(names)), layout="constrained")
    panel = figure.subplots()
    values, low, high = np.array(rows, float).T
    panel.hlines(range(len(names)), low, high, color=BLUE, alpha=0.35, linewidth=9)
    panel.plot(values, range(len(names)), "|", color=BLUE, markersize=13, markeredgewidth=2.5)
    for row, scores in enumerate(seeds):
        panel.plot(scores, np.full(len(scores), row), ".", color=INK, alpha=0.4)
    if mark is not None:
        panel.axvline(mark, color=GREY, linewidth=1)
    panel.set_yticks(range(len(names)), short_names(names), parse_math=False)
    _tidy(panel, xlabel=measure, ylim=(len(names) - 0.4, -0.6))
    return figure


def short_names(names: Sequence[str]) -> list[str]:
    """Return names that fit a figure and still differ: without the parts that all share, else numbered."""
    if max(map(len, names)) > _LONGEST_NAME and len(names) > 1:
        shared = set.intersection(*(set(name.split(", ")) for name in names))
        names = [", ".join(part for part in name.split(", ") if part not in shared) or name for name in names]
    short = [truncate(name, _LONGEST_NAME) for name in names]
    return short if len(set(short)) == len(short) else [f"{n}. {name}" for n, name in enumerate(short, 1)]


def _tidy(panel: Any, **properties: Any) -> None:
    panel.set(**properties)
    panel.spines[["top", "right"]].set_visible(False)
    panel.grid(alpha=0.25)
