"""The picture of a causal graph: its edges as arrows, beside a matrix of their strengths."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from whyrl.core.colours import BLUE, GREY, INK, ORANGE
from whyrl.viz.picture_file import save_figure
from whyrl.viz.scene import truncate

_MAX_VARIABLES_WITH_ARROWS = 16
_ARROWS_WIDTH = 6  # inches
_MIN_STRENGTH, _MAX_STRENGTH = 1e-3, 3.0  # the ends of the logarithmic scale of colour and width
_MAX_NAME_LENGTH = 24


class _Graph(NamedTuple):
    inputs: list[str]
    outputs: list[str]
    strength: np.ndarray  # [outputs, inputs], as are the rest
    intensity: np.ndarray  # the strength on a logarithmic scale from 0 to 1
    present: np.ndarray
    undecided: np.ndarray


def draw_graph(
    path: Path,
    *,
    title: str,
    inputs: Sequence[str],
    outputs: Sequence[str],
    num_states: int,
    strength: np.ndarray,
    present: np.ndarray,
    undecided: np.ndarray,
) -> None:
    """Draw a causal graph into a picture file. A large graph is drawn only as a matrix.

    The arrays are [outputs, inputs]. The first `num_states` inputs and outputs are state variables.
    """
    from matplotlib.figure import Figure

    clipped = strength.clip(_MIN_STRENGTH, _MAX_STRENGTH)
    graph = _Graph(
        inputs=[truncate(name, _MAX_NAME_LENGTH) for name in inputs],
        outputs=[truncate(name, _MAX_NAME_LENGTH) for name in outputs],
        strength=strength,
        intensity=np.log(clipped / _MIN_STRENGTH) / np.log(_MAX_STRENGTH / _MIN_STRENGTH),
        present=present,
        undecided=undecided,
    )
    rows = max(strength.shape)
    if rows <= _MAX_VARIABLES_WITH_ARROWS:
        height = 2.4 + 0.42 * rows
        figure = Figure(figsize=(height + 1 + _ARROWS_WIDTH, height), dpi=110, layout="constrained")
        arrow_axes, matrix_axes = figure.subplots(1, 2, width_ratios=[_ARROWS_WIDTH, height])
        _draw_arrows(arrow_axes, graph, num_states)
        _draw_matrix(matrix_axes, graph, with_numbers=True)
    else:
        height = min(3 + 0.2 * rows, 20)
        figure = Figure(figsize=(height + 1, height), dpi=110, layout="constrained")
        _draw_matrix(figure.subplots(), graph, with_numbers=False)
    figure.suptitle(title, x=0.01, ha="left", parse_math=False)
    save_figure(figure, path)


def _draw_arrows(axes: Any, graph: _Graph, num_states: int) -> None:
    def colour_of(index: int) -> str:
        return BLUE if index < num_states else ORANGE

    for row, column in np.argwhere(graph.present | graph.undecided):
        intensity = graph.intensity[row, column]
        style = {"arrowstyle": "-|>", "shrinkB": 4, "alpha": 0.45 + 0.5 * intensity}
        if graph.present[row, column]:
            style |= {"color": colour_of(column), "linewidth": 0.7 + 2 * intensity}
        else:
            style |= {"color": GREY, "linewidth": 0.7, "linestyle": "--"}
        axes.annotate("", (1, row), (0, column), arrowprops=style)
    for x, names, align in ((-0.04, graph.inputs, "right"), (1.04, graph.outputs, "left")):
        for index, name in enumerate(names):
            box = {"boxstyle": "round,pad=0.35", "facecolor": "white", "edgecolor": colour_of(index)}
            axes.text(x, index, name, ha=align, va="center", color=INK, bbox=box, parse_math=False)
    axes.set(xlim=(-0.5, 1.5), ylim=(max(graph.present.shape) - 0.5, -0.5))
    axes.set_title("Thicker is stronger; dashed is undecided", fontsize=9, color=INK)
    axes.axis("off")


def _draw_matrix(axes: Any, graph: _Graph, *, with_numbers: bool) -> None:
    shades = np.where(graph.present, 0.15 + 0.85 * graph.intensity, np.nan)
    axes.imshow(shades, cmap="Blues", vmin=0, vmax=1.1, aspect="auto")
    for row, column in np.argwhere(graph.undecided | (graph.present & with_numbers)):
        if graph.undecided[row, column]:
            text = "?"
        elif graph.strength[row, column]:
            text = f"{graph.strength[row, column]:.2g}"
        else:
            text = "given"  # by the user, so it was not measured
        is_dark = graph.present[row, column] and graph.intensity[row, column] > 0.6
        axes.text(column, row, text, ha="center", va="center", fontsize=8, color="white" if is_dark else INK)
    size, rotation = (9, 45) if with_numbers else (7, 90)
    axes.set_xticks(
        range(len(graph.inputs)),
        graph.inputs,
        rotation=rotation,
        ha="right",
        rotation_mode="anchor",
        fontsize=size,
        parse_math=False,
    )
    axes.set_yticks(range(len(graph.outputs)), graph.outputs, fontsize=size, parse_math=False)
    axes.set_title("Information about each output in each input (nats per step)", fontsize=9, color=INK)
