"""The figure of a policy's action over its two main inputs."""

from typing import Any

import numpy as np

from whyrl.audits.inputs import ActionMap
from whyrl.core.colours import GREY, SERIES
from whyrl.simulation.vocabulary import Vocabulary
from whyrl.viz.picture_file import png_of
from whyrl.viz.scene import truncate

_MAX_LABEL_LENGTH = 40


def draw_action_map(action_map: ActionMap, vocabulary: Vocabulary) -> bytes:
    """Return a PNG in which the background and a dot for each visited state are coloured by action."""
    from matplotlib.colors import ListedColormap
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch

    actions = vocabulary.actions
    points = action_map.points
    figure = Figure(figsize=(6.4, 4.4), dpi=150, layout="constrained")
    axes, grid = figure.subplots(), action_map.actions.reshape(-1, action_map.actions.shape[-1])
    values = actions.layout.to_env_values(np.vstack((grid, points.action)))
    handles, label = [], ""
    style: dict[str, Any]
    if all(variable.num_classes for variable in actions.variables):
        distinct, codes, counts = np.unique(values, axis=0, return_inverse=True, return_counts=True)
        shown = np.sort(np.argsort(-counts, kind="stable")[: len(SERIES)])
        colours = np.full(len(distinct), len(SERIES))
        colours[shown] = np.arange(len(shown))
        levels = colours[codes.ravel()]
        style = {"cmap": ListedColormap([*SERIES, GREY]), "vmin": -0.5, "vmax": len(SERIES) + 0.5}
        names = [actions.name_values(distinct[index]) for index in shown]
        handles = [
            Patch(color=colour, label=truncate(name, _MAX_LABEL_LENGTH))
            for name, colour in zip(names, SERIES, strict=False)
        ]
        handles += [Patch(color=GREY, label="other actions")] if len(distinct) > len(shown) else []
    else:
        # The action that varies most is shown.
        index = int((values.std(0) / np.maximum(np.ptp(values, axis=0), 1e-300)).argmax())
        levels, label = values[:, index], _label(vocabulary, actions.variables[index].name)
        style = {"cmap": "viridis", "vmin": levels.min(), "vmax": levels.max()}

    has_two = len(action_map.columns) == 2
    edges = [_cell_edges(axis) for axis in action_map.axes] + ([] if has_two else [np.array([0.0, 1.0])])
    axes.pcolormesh(*edges, levels[: len(grid)].reshape(action_map.actions.shape[:2]), alpha=0.3, **style)
    heights = (
        points.state[:, action_map.columns[1]]
        if has_two
        else np.random.default_rng(0).uniform(0.3, 0.7, len(points.state))
    )
    dots = axes.scatter(
        points.state[:, action_map.columns[0]], heights, 7, levels[len(grid) :], linewidths=0, **style
    )
    for axis, column in zip((axes.xaxis, axes.yaxis), action_map.columns, strict=False):
        axis.set_label_text(_label(vocabulary, vocabulary.variables[column].name), parse_math=False)
    axes.yaxis.set_visible(has_two)
    if handles:
        for text in figure.legend(
            handles=handles, loc="outside upper center", ncols=min(4, len(handles)), frameon=False
        ).get_texts():
            text.set_parse_math(False)
    else:
        figure.colorbar(dots).set_label(label, parse_math=False)
    return png_of(figure)


def _label(vocabulary: Vocabulary, name: str) -> str:
    unit = vocabulary.units.get(name)
    return truncate(f"{name} ({unit})" if unit else name, _MAX_LABEL_LENGTH)


def _cell_edges(centres: np.ndarray) -> np.ndarray:
    half = np.diff(centres) / 2
    return np.concatenate(([centres[0] - half[0]], centres[:-1] + half, [centres[-1] + half[-1]]))
