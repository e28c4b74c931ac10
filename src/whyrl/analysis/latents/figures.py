"""The pictures of a latent space."""

import math
from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from whyrl.analysis.latents.measurements import GRID_SIDE, Drift, StatePlane
from whyrl.core.colours import BLUE, GREY, INK, ORANGE

_STRIPES = 8
MOST_DECODED = 12


def regions_figure(plane: StatePlane, embedded: np.ndarray, explained: np.ndarray) -> Figure:
    """Hue follows the first axis and shade the second, so that both can be traced in the embedding."""
    across, up = (
        (np.argsort(np.argsort(side, kind="stable")) * _STRIPES) // len(side) for side in plane.places.T
    )
    if plane.is_grid:
        up, across = np.indices((GRID_SIDE, GRID_SIDE)).reshape(2, -1) * _STRIPES // GRID_SIDE
    whiteness = (0.6 * (1 - up / (_STRIPES - 1)))[:, None]
    colours = colormaps["turbo"](0.05 + 0.9 * across / (_STRIPES - 1))[:, :3] * (1 - whiteness) + whiteness
    figure, (left, middle, right) = _figure(1, 3, three_d=[1], widths=[1, 1.25, 0.55])
    _draw_plane(left, plane, colours, "States, painted by region")
    _draw_embedding(middle, embedded, explained, "Their latent states", c=colours)
    shown = explained[:8]
    right.bar([str(number + 1) for number in range(len(shown))], 100 * shown, color=BLUE)
    _label(right, "Variance explained", "component", "%")
    return figure


def values_figure(
    plane: StatePlane, embedded: np.ndarray, explained: np.ndarray, value: np.ndarray
) -> Figure:
    figure, (left, middle, right) = _figure(1, 3, three_d=[1], widths=[1, 1.25, 1])
    drawn = _draw_plane(left, plane, value, "Value, and real episodes")
    for path in plane.paths[:5]:
        left.plot(*path.T, color="white" if plane.is_grid else GREY, linewidth=1)
        left.plot(*path[0], "o", color="white", markeredgecolor=INK)
    _draw_embedding(middle, embedded, explained, "Latent states by value", c=value)
    right.scatter(*embedded[:, :2].T, c=value, s=_dot(embedded))
    _label(right, "The same, from above", *_component_names(explained)[:2])
    figure.colorbar(drawn, ax=right, label="value")
    return figure


def trajectories_figure(
    embedded: np.ndarray,
    explained: np.ndarray,
    pairs: Sequence[tuple[np.ndarray, np.ndarray]],
    titles: list[str],
) -> Figure:
    figure, panels = _figure(1, len(pairs))
    for axes, (real, imagined), title in zip(panels, pairs, titles, strict=True):
        axes.scatter(*embedded[:, :2].T, color=GREY, s=_dot(embedded), alpha=0.15, linewidth=0)
        axes.plot(*real[:, :2].T, ".-", color=BLUE, markersize=3, label="encoded from each observation")
        axes.plot(
            *imagined[:, :2].T, ".-", color=ORANGE, markersize=3, linewidth=1, label="imagined from the first"
        )
        axes.plot(*real[0, :2], "o", color="white", markeredgecolor=INK, label="start")
        _label(axes, title, *_component_names(explained)[:2])
        if len(embedded) > GRID_SIDE:  # Episodes may keep to a small part of the grid.
            both = np.concatenate((real, imagined))[:, :2]
            margin = 0.15 * np.ptp(both, axis=0) + 1e-3
            low, high = both.min(0) - margin, both.max(0) + margin
            axes.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    _legend(figure, panels[0])
    return figure


def drift_figure(drift: Drift, *, unroll_steps: int) -> Figure:
    figure, (left, right) = _figure(1, 2)
    steps = np.arange(1, drift.latent.shape[1] + 1)
    lines = [
        (left, drift.standing_still, GREY, "a model that stood still"),
        (left, drift.latent, ORANGE, "this model"),
        (right, drift.value, ORANGE, None),
    ]
    for axes, (low, middle, high), colour, label in lines:
        axes.plot(steps, middle, ".-" if len(steps) < 20 else "-", color=colour, label=label)
        axes.fill_between(steps, low, high, color=colour, alpha=0.2, linewidth=0)
    for axes in (left, right):
        axes.axvline(
            unroll_steps, color=INK, linestyle=":", linewidth=1, label="as far as it was trained to unroll"
        )
        axes.set(xlim=(0, None), ylim=(0, None))
    _label(
        left,
        "Distance from the real latent state",
        "steps without an observation",
        "in spreads of the visited ones",
    )
    _label(right, "Error of the value", "steps without an observation", "reward")
    _legend(figure, left)
    return figure


def decoded_figure(
    names: Sequence[str], real: np.ndarray, encoded: np.ndarray, imagined: np.ndarray
) -> Figure:
    """Each is [steps, entries]."""
    shown = np.flatnonzero(np.ptp(real, axis=0) > 0)[:MOST_DECODED].tolist() or [0]
    columns = len(shown) if len(shown) < 4 else 2 if len(shown) == 4 else 3
    figure, panels = _figure(math.ceil(len(shown) / columns), columns, height=2.8, count=len(shown))
    styles = {"real": INK, "decoded from each observation": BLUE, "imagined from the first": ORANGE}
    for axes, entry in zip(panels, shown, strict=True):
        for (label, colour), series, width in zip(
            styles.items(), (real, encoded, imagined), cycle((3, 1.3, 1.3))
        ):
            axes.plot(
                series[:, entry], color=colour, linewidth=width, label=label, alpha=1 if width < 3 else 0.3
            )
        _label(axes, names[entry], "step", "")
    _legend(figure, panels[0])
    return figure


def _figure(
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
    _label(axes, title, *plane.labels)
    if not plane.is_grid:
        return axes.scatter(*plane.places.T, c=colours, s=_dot(plane.places))
    (left, bottom), (right, top) = plane.places[0], plane.places[-1]
    image = colours.reshape(GRID_SIDE, GRID_SIDE, *colours.shape[1:])
    return axes.imshow(image, origin="lower", extent=(left, right, bottom, top), aspect="auto")


def _draw_embedding(
    axes: Any, embedded: np.ndarray, explained: np.ndarray, title: str, **colours: Any
) -> None:
    axes.scatter(*embedded.T, s=_dot(embedded), depthshade=False, linewidth=0, **colours)
    first, second, third = _component_names(explained)
    axes.set(
        title=title, xlabel=first, ylabel=second, zlabel=third, xticklabels=[], yticklabels=[], zticklabels=[]
    )
    for axis in (axes.xaxis, axes.yaxis, axes.zaxis):
        axis.labelpad = -10
    axes.view_init(elev=40, azim=-65)


def _label(axes: Any, title: str, across: str, up: str) -> None:
    """The names may be the user's, and are not to be read as mathematics."""
    axes.set_title(title, loc="left", parse_math=False)
    axes.set_xlabel(across, parse_math=False)
    axes.set_ylabel(up, parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)


def _legend(figure: Figure, axes: Any) -> None:
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)


def _component_names(explained: np.ndarray) -> list[str]:
    shares = np.pad(explained, (0, 3))[:3]
    return [f"component {number} ({share:.0%})" for number, share in enumerate(shares, 1)]


def _dot(points: np.ndarray) -> float:
    return 9 if len(points) > 200 else 50
