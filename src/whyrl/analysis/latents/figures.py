"""The matplotlib figures of a latent space.

`embedded` is [states, 3]: the latent states of a `StatePlane` along their principal components. `explained`
is the fraction of the variance that each component explains.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from whyrl.analysis.latents.measurements import GRID_SIDE, Drift, StatePlane
from whyrl.core.colours import BLUE, GREY, INK, ORANGE

_COLOUR_BANDS = 8
MAX_DECODED_ENTRIES = 12


def regions_figure(plane: StatePlane, embedded: np.ndarray, explained: np.ndarray) -> Figure:
    """Plot the states beside their latent states, with hue for the first axis and shade for the second."""
    if plane.is_grid:
        y_band, x_band = np.indices((GRID_SIDE, GRID_SIDE)).reshape(2, -1) * _COLOUR_BANDS // GRID_SIDE
    else:
        ranks = plane.coordinates.argsort(0, kind="stable").argsort(0)
        x_band, y_band = (ranks * _COLOUR_BANDS // len(ranks)).T
    whiteness = (0.6 * (1 - y_band / (_COLOUR_BANDS - 1)))[:, None]
    colours = (
        colormaps["turbo"](0.05 + 0.9 * x_band / (_COLOUR_BANDS - 1))[:, :3] * (1 - whiteness) + whiteness
    )
    figure, (left, middle, right) = _make_figure(1, 3, three_d=[1], widths=[1, 1.25, 0.55])
    _draw_plane(left, plane, colours, "States, coloured by region")
    _draw_embedding(middle, embedded, explained, "Their latent states", c=colours)
    leading = explained[:8]
    right.bar([str(number + 1) for number in range(len(leading))], 100 * leading, color=BLUE)
    _set_labels(right, "Variance explained", "component", "%")
    return figure


def values_figure(
    plane: StatePlane, embedded: np.ndarray, explained: np.ndarray, value: np.ndarray
) -> Figure:
    """Plot the states and their latent states, coloured by `value` [states]."""
    figure, (left, middle, right) = _make_figure(1, 3, three_d=[1], widths=[1, 1.25, 1])
    image = _draw_plane(left, plane, value, "Value, and real episodes")
    for trajectory in plane.trajectories[:5]:
        left.plot(*trajectory.T, color="white" if plane.is_grid else GREY, linewidth=1)
        left.plot(*trajectory[0], "o", color="white", markeredgecolor=INK)
    _draw_embedding(middle, embedded, explained, "Latent states by value", c=value)
    right.scatter(*embedded[:, :2].T, c=value, s=_marker_size(embedded))
    _set_labels(right, "The same, from above", *_component_names(explained)[:2])
    figure.colorbar(image, ax=right, label="value")
    return figure


def trajectories_figure(
    embedded: np.ndarray,
    explained: np.ndarray,
    trajectories: Sequence[tuple[np.ndarray, np.ndarray]],
    titles: list[str],
) -> Figure:
    """Plot each episode's encoded and imagined latent states, which are both [steps + 1, 3]."""
    figure, panels = _make_figure(1, len(trajectories))
    for axes, (real, imagined), title in zip(panels, trajectories, titles, strict=True):
        axes.scatter(*embedded[:, :2].T, color=GREY, s=_marker_size(embedded), alpha=0.15, linewidth=0)
        axes.plot(*real[:, :2].T, ".-", color=BLUE, markersize=3, label="encoded from each observation")
        axes.plot(
            *imagined[:, :2].T, ".-", color=ORANGE, markersize=3, linewidth=1, label="imagined from the first"
        )
        axes.plot(*real[0, :2], "o", color="white", markeredgecolor=INK, label="start")
        _set_labels(axes, title, *_component_names(explained)[:2])
        if len(embedded) > GRID_SIDE:  # Zoom in, because an episode may cover little of the grid.
            points = np.concatenate((real, imagined))[:, :2]
            margin = 0.15 * np.ptp(points, axis=0) + 1e-3
            low, high = points.min(0) - margin, points.max(0) + margin
            axes.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    _add_legend(figure, panels[0])
    return figure


def drift_figure(drift: Drift, *, unroll_steps: int) -> Figure:
    """Plot the errors of the latent state and of the value against the steps without an observation."""
    figure, (left, right) = _make_figure(1, 2)
    steps = np.arange(1, drift.latent.shape[1] + 1)
    lines = [
        (left, drift.standing_still, GREY, "a constant latent state"),
        (left, drift.latent, ORANGE, "this model"),
        (right, drift.value, ORANGE, None),
    ]
    for axes, (low, middle, high), colour, label in lines:
        axes.plot(steps, middle, ".-" if len(steps) < 20 else "-", color=colour, label=label)
        axes.fill_between(steps, low, high, color=colour, alpha=0.2, linewidth=0)
    for axes in (left, right):
        axes.axvline(unroll_steps, color=INK, linestyle=":", linewidth=1, label="unroll_steps in training")
        axes.set(xlim=(0, None), ylim=(0, None))
    _set_labels(
        left,
        "Distance from the real latent state",
        "steps without an observation",
        "in stds of the visited latent states",
    )
    _set_labels(right, "Error of the value", "steps without an observation", "reward")
    _add_legend(figure, left)
    return figure


def decoded_figure(
    names: Sequence[str], real: np.ndarray, encoded: np.ndarray, imagined: np.ndarray
) -> Figure:
    """Plot real observations beside those decoded from latent states. Each array is [steps, entries]."""
    entries = np.flatnonzero(np.ptp(real, axis=0) > 0)[:MAX_DECODED_ENTRIES].tolist() or [0]
    columns = 2 if len(entries) == 4 else min(len(entries), 3)
    figure, panels = _make_figure(math.ceil(len(entries) / columns), columns, height=2.8, count=len(entries))
    for axes, entry in zip(panels, entries, strict=True):
        axes.plot(real[:, entry], color=INK, linewidth=3, alpha=0.3, label="real")
        axes.plot(encoded[:, entry], color=BLUE, linewidth=1.3, label="decoded from each observation")
        axes.plot(imagined[:, entry], color=ORANGE, linewidth=1.3, label="imagined from the first")
        _set_labels(axes, names[entry], "step", "")
    _add_legend(figure, panels[0])
    return figure


def _make_figure(
    rows: int,
    columns: int,
    *,
    three_d: Sequence[int] = (),
    widths: Sequence[float] | None = None,
    height: float = 4.2,
    count: int | None = None,
) -> tuple[Figure, list[Any]]:
    figure = Figure(figsize=(12 if columns > 1 else 6, rows * height + 0.3), dpi=110, layout="constrained")
    grid = figure.add_gridspec(rows, columns, width_ratios=widths)
    cells = range(count or rows * columns)
    return figure, [
        figure.add_subplot(grid[cell], projection="3d" if cell in three_d else None) for cell in cells
    ]


def _draw_plane(axes: Any, plane: StatePlane, colours: np.ndarray, title: str) -> Any:
    _set_labels(axes, title, *plane.labels)
    if not plane.is_grid:
        return axes.scatter(*plane.coordinates.T, c=colours, s=_marker_size(plane.coordinates))
    (left, bottom), (right, top) = plane.coordinates[0], plane.coordinates[-1]
    image = colours.reshape(GRID_SIDE, GRID_SIDE, *colours.shape[1:])
    return axes.imshow(image, origin="lower", extent=(left, right, bottom, top), aspect="auto")


def _draw_embedding(
    axes: Any, embedded: np.ndarray, explained: np.ndarray, title: str, **colours: Any
) -> None:
    axes.scatter(*embedded.T, s=_marker_size(embedded), depthshade=False, linewidth=0, **colours)
    first, second, third = _component_names(explained)
    axes.set(
        title=title, xlabel=first, ylabel=second, zlabel=third, xticklabels=[], yticklabels=[], zticklabels=[]
    )
    for axis in (axes.xaxis, axes.yaxis, axes.zaxis):
        axis.labelpad = -10
    axes.view_init(elev=40, azim=-65)


def _set_labels(axes: Any, title: str, x_label: str, y_label: str) -> None:
    """Label a panel. The text may be the user's, so it is not parsed as mathtext."""
    axes.set_title(title, loc="left", parse_math=False)
    axes.set_xlabel(x_label, parse_math=False)
    axes.set_ylabel(y_label, parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)


def _add_legend(figure: Figure, axes: Any) -> None:
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)


def _component_names(explained: np.ndarray) -> list[str]:
    ratios = np.pad(explained, (0, 3))[:3]
    return [f"component {number} ({ratio:.0%})" for number, ratio in enumerate(ratios, 1)]


def _marker_size(points: np.ndarray) -> float:
    return 9 if len(points) > 200 else 50
